/* Slices for the plain kernel, which suits a small K or N, and the ways from its sums to `out`. */
#include "cpu.h"
#include "gemm.h"

enum { MOST_ROWS_AT_ONCE = 96 };

typedef char dense_rows_fit[(FB_MAX_TINY_BLOCK_ROWS + 1) * FB_PANEL / 2 <= FB_TILE_FLOATS ? 1 : -1];

/* For sets without masks. Whole panels go straight into `out`, and the ragged one by way of scratch. */
static void store_ragged(const fb_worker *worker, fb_plain part, int64_t row, int64_t panel) {
    const int direct = part.cols / FB_PANEL;
    const fb_window window = {row, (panel + direct) * FB_PANEL, part.rows, part.cols % FB_PANEL};
    fb_plain edge = part;
    fb_skip_panels(&edge, direct);
    edge.is_far = edge.is_far && !direct;
    const fb_rows edge_sums = {worker->scratch->segment_sums, FB_PANEL};
    edge.sums = edge_sums;

    part.cols -= window.cols;
    part.sums = part.result;
    if (part.cols)
        fb_run_plain(worker, &part);
    fb_run_plain(worker, &edge);
    fb_write_window(&worker->product->out, window, edge_sums.data, edge_sums.stride);
}

/* If the rows of `out` lie end to end and are shorter than a panel, each whole store runs on into rows that
 * are stored later. That takes all rows but the last few, and moves `p` on to those. With a long K, their
 * short tile would cost more than this saves. */
static int store_overrunning(const fb_worker *worker, fb_plain *p) {
    const int64_t n = worker->product->b->n;
    if (n >= FB_PANEL || p->result.stride != n || p->rows < 2 * FB_PANEL ||
        worker->product->b->k > FB_CHUNK / 2)
        return 0;
    const int rows = p->rows - (int)fb_div(FB_PANEL - 1, n);
    fb_plain part = *p;
    part.rows = rows;
    part.sums = part.result;
    fb_run_plain(worker, &part);
    fb_skip_rows(p, rows);
    return rows;
}

/* The epilogue then takes several rows with each vector. */
static void finish_densely(const fb_worker *worker, fb_plain *p) {
    float *sums = worker->scratch->segment_sums;
    p->cols = fb_dense_width(p->cols);
    int64_t row = worker->slab.window.row;
    for (int rows; p->rows > 0; fb_skip_rows(p, rows), row += rows) {
        fb_plain part = *p;
        part.rows = rows = (int)fb_min(p->rows, FB_MAX_TINY_BLOCK_ROWS);
        part.sums = (fb_rows){sums, p->cols};
        fb_run_plain(worker, &part);
        fb_finish_dense_rows(worker, sums, row, rows);
    }
}

/* Rows that go by way of scratch are taken a few at a time, while their sums are in L1. Most loops of
 * kernels/shallow.h take four rows, and would leave any others to slower tiles. */
static int rows_at_once(const fb_worker *worker, int panels) {
    const int64_t k = worker->product->b->k;
    const int rows = (int)fb_min(FB_MAX_GROUP / panels * worker->set->tile_rows, MOST_ROWS_AT_ONCE);
    return k >= 3 && k <= 6 ? (int)fb_max(rows / 4 * 4, FB_MAX_ROWS) : rows;
}

/* A bare chain, or the sum of the first blocks, is only added to zero, so the bias can take that place and
 * give the same bits. It has zero added first, as they would have. */
static void start_from_bias(const fb_worker *worker, const fb_slice *s, fb_plain *p) {
    p->addend = (fb_rows){worker->scratch->bias, 0};
    p->is_bare = false;
    p->has_bias = true;
    const fb_epilogue addition = {.sums = fb_no_sums,
                                  .result = p->addend,
                                  .bias = fb_load_bias(worker, s->panel, s->panels),
                                  .alpha = 1};
    worker->set->finish(&addition, 1, s->panels);
}

/* Returns false if the kernel can't, or is slower. With a K of a few, its loops for a first segment take no
 * scales, and the others are slow with a few columns, or one row of narrow tiles. */
static bool take_alpha(const fb_worker *worker, fb_plain *p) {
    const fb_product *product = worker->product;
    if (!p->is_bare || product->beta != 0 || !worker->slab.absorbs_epilogue)
        return false;
    if (product->b->k <= FB_MOST_HELD_DEPTH) {
        if (product->b->n <= FB_PANEL / 2 || (p->rows == 1 && !fb_has_wide_tiles(worker->set)))
            return false;
        p->is_first = p->is_lean = false;
    }
    p->scales = fb_alpha_as_scales(worker);
    p->is_bare = false;
    return true;
}

/* For sums that need no epilogue, but perhaps a bias for which they have room. */
FB_INLINE void store_result(const fb_worker *worker, const fb_slice *s, fb_plain *p) {
    if (worker->product->bias.data)
        start_from_bias(worker, s, p);
    if (worker->set->has_masks || p->cols % FB_PANEL == 0) {
        p->sums = p->result;
        fb_run_plain(worker, p);
        return;
    }
    int64_t row = worker->slab.window.row + store_overrunning(worker, p);
    for (int rows; p->rows > 0; fb_skip_rows(p, rows), row += rows) {
        fb_plain part = *p;
        part.rows = rows = (int)fb_min(p->rows, MOST_ROWS_AT_ONCE);
        store_ragged(worker, part, row, s->panel);
    }
}

/* Returns how many of the first panels it took. */
static int finish_in_tiles(const fb_worker *worker, const fb_slice *s, fb_plain p) {
    p.sums = p.result;
    p.has_relu = worker->product->activation == FB_RELU;
    p.has_bias = worker->product->bias.data != NULL;
    if (p.has_bias)
        p.addend.data = (float *)fb_load_bias(worker, s->panel, s->panels);
    return fb_plain_kernels_of(worker)->multiply_and_finish(&p);
}

static void finish_in_parts(const fb_worker *worker, fb_plain *p, int64_t panel, int panels) {
    const fb_columns columns = fb_columns_with_bias(worker, panel, panels);
    const fb_rows sums = {worker->scratch->segment_sums, panels * FB_PANEL};
    const int most_rows = rows_at_once(worker, panels);
    int64_t row = worker->slab.window.row;
    for (int rows; p->rows > 0; fb_skip_rows(p, rows), row += rows) {
        fb_plain part = *p;
        part.rows = rows = (int)fb_min(p->rows, most_rows);
        part.sums = sums;
        fb_run_plain(worker, &part);
        fb_finish_tile(worker, sums, &columns, row, rows);
    }
}

static void finish_result(const fb_worker *worker, const fb_slice *s, fb_plain *p) {
    const fb_matrix *b = worker->product->b;
    const int added = fb_columns_to_add(worker, p);
    if (added < p->cols && fb_suits_sums_end_to_end(worker, p)) {
        fb_multiply_end_to_end(worker, p);
        return;
    }
    if (b->n <= FB_PANEL / 2 && !b->has_nan) {
        finish_densely(worker, p);
        return;
    }
    int done = (int)fb_ceil_div(added, FB_PANEL);
    if (added)
        fb_add_to_out(worker, p, added);
    else if (p->is_lean && !p->block && fb_finishes_in_tiles(worker))
        done = finish_in_tiles(worker, s, *p);
    if (done == s->panels)
        return;
    fb_skip_panels(p, done);
    p->is_far = p->is_far && !done;
    finish_in_parts(worker, p, s->panel + done, s->panels - done);
}

/* Such a tile is slower to round, and has no others with which to share its rows' addresses. */
FB_INLINE bool has_one_lean_tile_across(const fb_plain *p) {
    return fb_cpu.fetches_ahead && p->cols < 2 * FB_GROUP * FB_PANEL && p->rows >= 32 && p->depth > FB_STEP;
}

/* The tiles of kernels/apart.h can't round. */
FB_INLINE bool is_quicker_apart(const fb_plain *p) {
    return p->is_lean && p->rows <= 2 && p->cols >= 512 && p->depth <= FB_CHUNK / 4;
}

/* Stores a bfloat16 result straight from the dot kernel. If it returns false, all of it is still to do. */
static bool try_rounding(const fb_worker *worker, const fb_slice *s, const fb_plain *plain) {
    const fb_view *out = &worker->product->out;
    if (out->type != FB_BFLOAT16 || out->col_stride != 2 || out->swapped || is_quicker_apart(plain))
        return false;
    bool is_spoiled = false;
    fb_plain p = *plain;
    p.rounded = (fb_rounded_rows){(uintptr_t)fb_view_at(out, worker->slab.window.row, s->panel * FB_PANEL),
                                  (ptrdiff_t)out->row_stride, &is_spoiled};
    if (worker->product->bias.data)
        start_from_bias(worker, s, &p);
    p.prefetches_result = false;
    if (!p.is_far)
        p.is_lean = p.is_first && !has_one_lean_tile_across(&p);
    fb_run_plain(worker, &p);
    return !is_spoiled;
}

/* It names every member, since GCC would otherwise clear them all first, and slowly. */
FB_INLINE fb_plain describe_slice(const fb_worker *worker, const fb_slice *s, const fb_tile *tile) {
    const fb_view *a = &worker->product->a;
    const int depth = (int)(s->end - s->k), step = worker->slab.is_dot ? FB_STEP / 2 : FB_STEP;
    const bool has_blocks = tile->segment_count > 1 && worker->product->b->scales;
    const char *unpaired = worker->slab.lacks_pairs ? fb_view_at(a, worker->slab.window.row, s->k) : NULL;
    return (fb_plain){
        .a = tile->a,
        .a_stride = tile->a_stride,
        .a_step = worker->slab.step,
        .unpaired = {(uintptr_t)unpaired, (ptrdiff_t)a->row_stride, a->type, depth,
                     worker->pairs_in_tiles ? worker->scratch->slab : NULL},
        .weights = tile->weights,
        .panel_stride = tile->panel_stride,
        .scales = tile->scales,
        .addend = tile->addend,
        .sums = tile->sums,
        .rounded = {0, 0, NULL},
        .result = tile->sums,
        .rows = worker->slab.window.rows,
        .cols = fb_columns_in(worker->product, s->panel, s->panels),
        .depth = (int)fb_min(worker->slab.is_dot ? (depth + 1) / 2 : depth, FB_CHUNK),
        .first_block = has_blocks ? tile->segments[0].steps * step : 0,
        .block = has_blocks ? tile->segments[1].steps * step : 0,
        .is_first = !s->k,
        .has_bias = false,
        .has_relu = false,
        .is_bare = !s->k && tile->scales.data == fb_no_scales.data,
        .prefetches_result = false,
        .swept_rows = 0,
        .is_far = false,
        .far_rows = 0,
        .lead = 0,
        .is_lean = false,
    };
}

/* Unscaled float32 needs no preparing, so its slices can be deep. This leaves `p` at the last chunk. */
static void multiply_leading_chunks(const fb_worker *worker, int64_t depth, fb_plain *p) {
    for (; depth > FB_CHUNK; depth -= FB_CHUNK) {
        fb_plain chunk = *p;
        fb_run_plain(worker, &chunk);
        p->a += FB_CHUNK * p->a_step;
        p->weights += FB_CHUNK * FB_LINE;
        p->addend = p->sums;
        p->is_first = p->is_bare = p->is_lean = false;
    }
    p->depth = (int)depth;
}

void fb_multiply_plain(const fb_worker *worker, const fb_slice *s, const fb_tile *tile) {
    const fb_product *product = worker->product;
    fb_plain rest = describe_slice(worker, s, tile);
    if (!worker->slab.has_adjacent_rows)
        fb_aim_plain_prefetch(worker, &rest);
    if (tile->segment_count > 1 && !rest.block)
        multiply_leading_chunks(worker, s->end - s->k, &rest);
    if (s->end < product->b->k) {
        fb_run_plain(worker, &rest);
        return;
    }

    const bool has_room_for_bias = rest.is_bare || (rest.is_first && rest.block);
    const bool needs_no_epilogue =
        fb_has_at_most_a_bias(product) && (has_room_for_bias || !product->bias.data);
    if (needs_no_epilogue && worker->slab.is_dot && !rest.block && try_rounding(worker, s, &rest))
        return;

    if (fb_view_has_float_rows(&product->out))
        rest.result = fb_out_rows(&product->out, worker->slab.window.row, s->panel);
    if (fb_view_has_float_rows(&product->out) && (needs_no_epilogue || take_alpha(worker, &rest)))
        store_result(worker, s, &rest);
    else
        finish_result(worker, s, &rest);
}
