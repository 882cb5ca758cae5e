/* The loops of one task; gemm.h names them. */
#include "gemm.h"

typedef char
    a_group_of_sums_fits[FB_MAX_TINY_BLOCK_ROWS * FB_MAX_GROUP * FB_PANEL <= FB_SUMS_FLOATS ? 1 : -1];
typedef char a_tiny_slab_fits[FB_MAX_TINY_BLOCK_ROWS * (FB_TINY_SIDE + FB_PANEL) <= FB_SLAB_FLOATS ? 1 : -1];

/* Takes a group through the slab, from the end of `s` on. */
FB_INLINE void multiply_group(const fb_worker *worker, const fb_row_tiles *tiles, fb_slice s, int depth) {
    do {
        s.k = s.end;
        s.end = fb_slice_end(worker, s.k, depth);
        fb_multiply_slice(worker, tiles, &s);
    } while (s.end < worker->slab.window.col + worker->slab.window.cols);
}

static void multiply_plainly(const fb_worker *worker, const fb_row_tiles *tiles, fb_slice s) {
    fb_worker plain = *worker;
    fb_make_plain(&plain);
    multiply_group(&plain, tiles, s, fb_chunk_of(&plain.slab));
}

/* How many of five last panels go first. One alone would wait for its few sums, unless its rows fill a tall
 * tile or quads, and the dot instructions wait even then. If sums outlast a slab, all slabs must agree. */
FB_INLINE int first_of_five(const fb_worker *worker, int64_t panel) {
    const fb_window *slab = &worker->slab.window;
    const bool has_plain_dots = worker->slab.is_dot && worker->slab.is_plain;
    if ((has_plain_dots || fb_has_dense_dots(worker)) && slab->rows >= FB_FEWEST_EDGE_ROWS)
        return fb_halves_five(worker, fb_columns_in(worker->product, panel, FB_GROUP + 1)) ? 2 : 3;
    if (!worker->slab.is_plain || slab->cols < worker->product->b->k || !fb_has_wide_tiles(worker->set))
        return FB_GROUP;
    if (fb_halves_five(worker, fb_columns_in(worker->product, panel, FB_GROUP + 1)))
        return 2;
    return slab->rows == 4 || (slab->rows > FB_MAX_ROWS && slab->rows < 2 * FB_MAX_ROWS) ? 3 : FB_GROUP;
}

void fb_multiply_slab(fb_worker *worker, int64_t first, int64_t last) {
    const int64_t n = worker->product->b->n, k = worker->slab.window.col;
    const fb_row_tiles tiles = fb_cut_rows(worker);
    const int width = fb_slice_panels(worker, &tiles), depth = fb_slice_depth(worker, &tiles);
    const int64_t spread_groups = fb_suits_spreading(worker, &tiles) ? (last - first) / FB_GROUP : 0;
    if (spread_groups)
        fb_multiply_spread(worker, &tiles, first, spread_groups);
    int64_t place = spread_groups * FB_GROUP; /* of the next sums */
    for (int64_t panel = first + place, panels; panel < last; panel += panels, place += width) {
        const bool has_five = last - panel == FB_GROUP + 1 && width == FB_GROUP;
        panels = has_five ? first_of_five(worker, panel) : fb_min(width, last - panel);
        const fb_slice s = {panel, (int)panels, k, k, fb_group_sums(worker, place, width)};
        if (fb_edge_suits_plain_kernel(worker, n - panel * FB_PANEL) || worker->slab.lacks_pairs)
            multiply_plainly(worker, &tiles, s);
        else
            multiply_group(worker, &tiles, s, depth);
        worker->slab.is_new = false;
        worker->slab.lacks_pairs = worker->pairs_in_tiles; /* or else the first group has made them */
    }
}

void fb_run_task(fb_worker *worker, const fb_plan *plan, fb_task task) {
    const fb_matrix *b = worker->product->b;
    const int64_t across = plan->split.across, block = fb_div(task.unit, across);
    const int64_t row = block * plan->block_rows, first = (task.unit - block * across) * plan->unit_panels;
    const int64_t last = fb_min(first + task.units * plan->unit_panels, fb_ceil_div(b->n, FB_PANEL));
    const int rows = (int)fb_min(plan->block_rows, worker->product->a.rows - row);
    if (plan->is_mirrored) {
        fb_multiply_mirrored(worker, row, rows, first, last);
        return;
    }
    if (plan->is_columnwise && rows >= FB_PANEL) {
        fb_multiply_columnwise(worker, row, rows);
        return;
    }
    if (b->is_narrow) {
        fb_multiply_narrow(worker, row, rows);
        return;
    }
    if (plan->takes_long_rows && rows >= FB_FEWEST_LONG_ROWS) {
        fb_multiply_long_rows(worker, row, rows);
        return;
    }

    const int64_t units =
        b->k > plan->slab_depth ? task.units : fb_ceil_div(plan->split.units, plan->split.threads);
    worker->slab_uses = fb_min(units * plan->unit_panels * FB_PANEL, b->n);

    /* With K = 0 there is still one slab and one slice, both empty, for the epilogue's sake. */
    for (int64_t slab_k = 0; slab_k == 0 || slab_k < b->k; slab_k += plan->slab_depth) {
        const int64_t slab_end = fb_min(slab_k + plan->slab_depth, b->k);
        fb_load_slab(worker, row, slab_k, rows, (int)(slab_end - slab_k));
        if (worker->takes_amx)
            fb_multiply_with_amx(worker, first, last);
        else
            fb_multiply_slab(worker, first, last);
    }
}

/* Weights that need widening then stay in L1. */
FB_INLINE bool is_one_plain_slice(const fb_worker *worker, int64_t panels) {
    const fb_matrix *b = worker->product->b;
    const int most_floats = b->type == FB_FLOAT32 ? FB_SLICE_FLOATS : FB_SLICE_FLOATS / 2;
    return worker->slab.is_plain && b->k <= FB_CHUNK && panels <= FB_MAX_GROUP &&
           !fb_has_long_columns(&worker->product->out) &&
           panels * FB_PANEL * fb_round_up(b->k, FB_STEP) <= most_floats;
}

void fb_multiply_small(fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    const int rows = (int)worker->product->a.rows, panels = (int)fb_ceil_div(b->n, FB_PANEL);
    if (b->is_narrow) {
        fb_multiply_narrow(worker, 0, rows);
        return;
    }
    worker->slab_uses = b->n;
    fb_load_slab(worker, 0, 0, rows, (int)b->k);
    if (is_one_plain_slice(worker, panels))
        fb_multiply_slice(worker, NULL, &(fb_slice){0, panels, 0, b->k, fb_group_sums(worker, 0, panels)});
    else
        fb_multiply_slab(worker, 0, panels);
}
