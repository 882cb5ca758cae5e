/* Slices for the plain kernel, which suits a small K or N. */
#include "cpu.h"
#include "gemm.h"

enum { MOST_ROWS_AT_ONCE = 96, LEAST_HALVED_DEPTH = 20, LEAST_DEPTH_OF_FIVE = 96 };

typedef char dense_rows_fit[(FB_MAX_TINY_BLOCK_ROWS + 1) * FB_PANEL / 2 <= FB_TILE_FLOATS ? 1 : -1];

FB_INLINE void multiply_panels(const fb_plain_kernels *kernels, const fb_plain *p) {
    (p->block ? kernels->multiply_blocks : kernels->multiply)(p);
}

/* Takes so many last columns by a kernel of their own, and the others as usual. */
static void multiply_with_edge(const fb_plain_kernels *kernels, void (*multiply_edge)(fb_plain *),
                               int edge_cols, fb_plain *p) {
    const int whole_cols = p->cols - edge_cols;
    if (whole_cols) {
        p->cols = whole_cols;
        multiply_panels(kernels, p);
        p->cols += edge_cols;
        p->is_far = false;
        fb_skip_panels(p, whole_cols / FB_PANEL);
    }
    if (edge_cols)
        multiply_edge(p);
    if (edge_cols && p->rows)
        multiply_panels(kernels, p);
}

/* See kernels/halved.h, which must make up for one more call and for its slower end. Two panels have only its
 * tall tile, and save less, as do three for the dot instructions. */
FB_INLINE bool suits_halved_edge(const fb_worker *worker, const fb_plain *p) {
    if (p->depth < LEAST_HALVED_DEPTH || !fb_can_halve(worker, p->cols))
        return false;
    if (worker->slab.is_dot)
        return p->rows * p->depth >= 6 * FB_CHUNK;
    if (fb_edge_columns(worker->set, p->cols) < 2 * FB_PANEL)
        return p->rows * p->depth >= 10 * FB_CHUNK;
    return (p->rows == 4 || p->rows > 5) && p->rows * p->depth >= FB_CHUNK;
}

FB_INLINE bool suits_shuffled_edge(const fb_worker *worker, const fb_plain *p) {
    return p->rows >= 2 * FB_SHUFFLED_TILE_ROWS && fb_edge_columns(worker->set, p->cols - 1) < FB_PANEL &&
           !worker->slab.is_dot && fb_suits_shuffling(worker->set, worker->product);
}

/* See kernels/in_order.h. Each line loads its own weights, which pays only for long rows or a large result,
 * least for narrow sets, and not if it would load a bias too. A large result's long rows are better swept. */
FB_INLINE bool suits_storing_in_order(const fb_worker *worker, const fb_plain *p) {
    const fb_matrix *b = worker->product->b;
    if ((b->k != 1 && b->k != 2) || p->rows < worker->set->tile_rows || worker->slab.is_dot || p->has_bias ||
        !fb_cpu.fetches_ahead || !worker->set->multiply_in_order)
        return false;
    if (!fb_has_wide_tiles(worker->set))
        return b->k == 1 && b->n >= 256 && b->n <= FB_MAX_GROUP * FB_PANEL;
    return p->swept_rows ? b->n < 384 : b->n >= 256;
}

/* See kernels/short_rows.h. With a K of 2 or 3, a few passes over a cached result pay too, unless its rows
 * crowd the caches. */
FB_INLINE bool suits_short_rows(const fb_worker *worker, const fb_plain *p) {
    const int64_t k = worker->product->b->k;
    if (k > FB_MOST_HELD_DEPTH || !k || p->rows < 2 || p->cols <= FB_PANEL || worker->slab.is_dot ||
        !fb_cpu.fetches_ahead || !worker->set->multiply_short_rows)
        return false;
    const int passes = (k == 2 || k == 3) && p->rows >= 32 && !p->swept_rows && p->cols % 256 ? 3 : 1;
    return p->cols <= passes * fb_held_panels((int)k) * FB_PANEL;
}

/* Zen 5's memory serves one stream better than many short ones. A lone column has a quicker tile. */
FB_INLINE bool suits_quads_in_run(const fb_plain *p) {
    return p->is_far && fb_cpu.likes_l1_prefetches && p->a_stride == p->depth && !p->block && p->cols > 1 &&
           p->cols <= 4 * FB_MOST_RUN_QUADS;
}

/* It may use `p` up. A task that ends or starts in mid-group can have an edge too wide for quads. */
static void multiply(const fb_worker *worker, fb_plain *p) {
    const fb_kernel_set *set = worker->set;
    const fb_plain_kernels *kernels = fb_plain_kernels_of(worker);
    const int edge_cols = fb_edge_columns(set, p->cols);
    if (worker->slab.lacks_pairs)
        set->multiply_pairing(p);
    else if (suits_short_rows(worker, p))
        set->multiply_short_rows(p);
    else if (suits_storing_in_order(worker, p))
        set->multiply_in_order(p);
    else if (p->depth >= LEAST_DEPTH_OF_FIVE && fb_halves_five(worker, p->cols))
        multiply_with_edge(kernels, kernels->multiply_halved, 2 * FB_PANEL + edge_cols, p);
    else if (worker->slab.takes_quads && edge_cols <= 4 * FB_MOST_QUADS)
        multiply_with_edge(kernels, suits_quads_in_run(p) ? set->multiply_quads_in_run : set->multiply_quads,
                           edge_cols, p);
    else if (suits_halved_edge(worker, p))
        multiply_with_edge(kernels, kernels->multiply_halved, edge_cols, p);
    else if (suits_shuffled_edge(worker, p))
        multiply_with_edge(kernels, set->multiply_shuffled, edge_cols, p);
    else
        multiply_panels(kernels, p);
}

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
        multiply(worker, &part);
    multiply(worker, &edge);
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
    multiply(worker, &part);
    fb_skip_rows(p, rows);
    return rows;
}

static void store_in_parts(const fb_worker *worker, const fb_slice *s, fb_plain *p) {
    int64_t row = worker->slab.window.row + store_overrunning(worker, p);
    for (int rows; p->rows > 0; fb_skip_rows(p, rows), row += rows) {
        fb_plain part = *p;
        part.rows = rows = (int)fb_min(p->rows, MOST_ROWS_AT_ONCE);
        store_ragged(worker, part, row, s->panel);
    }
}

/* The epilogue then takes several rows with each vector. */
static void finish_densely(const fb_worker *worker, fb_plain *p) {
    float *sums = worker->scratch->segment_sums;
    p->cols = fb_dense_width(p->cols);
    p->sums = (fb_rows){sums, p->cols};
    multiply(worker, p);
    fb_finish_dense_rows(worker, sums, worker->slab.window.row, worker->slab.window.rows);
}

/* Rows that go by way of scratch are taken a few at a time, while their sums are in L1. Most loops of
 * kernels/shallow.h take four rows, and would leave any others to slower tiles. */
static int rows_at_once(const fb_worker *worker, const fb_slice *s) {
    const int64_t k = worker->product->b->k;
    const int rows = (int)fb_min(FB_MAX_GROUP / s->panels * worker->set->tile_rows, MOST_ROWS_AT_ONCE);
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

/* Moves `s` and `p` on past the panels that it takes, if any. */
static void finish_in_tiles(const fb_worker *worker, fb_slice *s, fb_plain *p) {
    fb_plain part = *p;
    part.sums = part.result;
    part.has_relu = worker->product->activation == FB_RELU;
    part.has_bias = worker->product->bias.data != NULL;
    if (part.has_bias)
        part.addend.data = (float *)fb_load_bias(worker, s->panel, s->panels);
    const int panels = fb_plain_kernels_of(worker)->multiply_and_finish(&part);
    fb_skip_panels(p, panels);
    p->is_far = p->is_far && !panels;
    s->panel += panels;
    s->panels -= panels;
}

static void finish_in_parts(const fb_worker *worker, const fb_slice *s, fb_plain *p) {
    const fb_columns columns = fb_columns_with_bias(worker, s->panel, s->panels);
    const fb_rows sums = {worker->scratch->segment_sums, s->panels * FB_PANEL};
    const int most_rows = rows_at_once(worker, s);
    int64_t row = worker->slab.window.row;
    for (int rows; p->rows > 0; fb_skip_rows(p, rows), row += rows) {
        fb_plain part = *p;
        part.rows = rows = (int)fb_min(p->rows, most_rows);
        part.sums = sums;
        multiply(worker, &part);
        fb_finish_tile(worker, sums, &columns, row, rows);
    }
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
    multiply(worker, &p);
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
        multiply(worker, &chunk);
        p->a += FB_CHUNK;
        p->weights += FB_CHUNK * FB_LINE;
        p->addend = p->sums;
        p->is_first = p->is_bare = p->is_lean = false;
    }
    p->depth = (int)depth;
}

void fb_multiply_plain(const fb_worker *worker, const fb_slice *s, const fb_tile *tile) {
    const fb_product *product = worker->product;
    fb_plain rest = describe_slice(worker, s, tile);
    fb_aim_plain_prefetch(worker, &rest);
    if (tile->segment_count > 1 && !rest.block)
        multiply_leading_chunks(worker, s->end - s->k, &rest);
    if (s->end < product->b->k) {
        multiply(worker, &rest);
        return;
    }

    const bool has_room_for_bias = rest.is_bare || (rest.is_first && rest.block);
    const bool needs_no_epilogue =
        fb_has_at_most_a_bias(product) && (has_room_for_bias || !product->bias.data);
    if (needs_no_epilogue && worker->slab.is_dot && !rest.block && try_rounding(worker, s, &rest))
        return;

    if (fb_view_has_float_rows(&product->out))
        rest.result = fb_out_rows(&product->out, worker->slab.window.row, s->panel);
    const bool stores_result = needs_no_epilogue && fb_view_has_float_rows(&product->out);
    if (stores_result && product->bias.data)
        start_from_bias(worker, s, &rest);
    if (!stores_result && product->b->n <= FB_PANEL / 2 && !product->b->has_nan) {
        finish_densely(worker, &rest);
        return;
    }

    if (stores_result && (worker->set->has_masks || rest.cols % FB_PANEL == 0)) {
        rest.sums = rest.result;
        multiply(worker, &rest);
        return;
    }

    if (stores_result) {
        store_in_parts(worker, s, &rest);
        return;
    }
    fb_slice left = *s;
    if (rest.is_lean && !rest.block && fb_finishes_in_tiles(worker))
        finish_in_tiles(worker, &left, &rest);
    if (left.panels)
        finish_in_parts(worker, &left, &rest);
}
