/* The plain kernel adds to `out` in place. It so goes without the variants that store some sums twice. */
#include "gemm.h"

enum { MOST_RAGGED_DEPTH = 96 };

/* A long K would miss the variants for an edge. In short rows, a masked load waits for the
 * store to the row before. */
static bool adds_ragged_panel(const fb_worker *worker, const fb_plain *p) {
    const int fewest_panels = p->rows <= FB_PANEL ? 1 : p->depth <= FB_MOST_HELD_DEPTH ? 2 : FB_GROUP;
    return worker->set->has_masks && !worker->slab.is_dot &&
           worker->product->b->n > fewest_panels * FB_PANEL && p->depth <= MOST_RAGGED_DEPTH;
}

/* A few rows are quicker in tiles that lie apart. */
int fb_columns_to_add(const fb_worker *worker, const fb_plain *p) {
    if (!p->is_bare || worker->product->beta == 0 || !worker->slab.absorbs_epilogue ||
        worker->slab.lacks_pairs || (p->is_lean && p->rows <= 3))
        return 0;
    if (p->cols % FB_PANEL == 0 || adds_ragged_panel(worker, p))
        return p->cols;
    return p->cols >= 2 * fb_max(p->depth, FB_PANEL / 2) + FB_PANEL ? p->cols & -FB_PANEL : 0;
}

/* The loops for a K of a few sweep anyway. */
static bool suits_adding_in_sweep(const fb_worker *worker, const fb_plain *p) {
    return p->swept_rows && p->rows >= worker->set->tile_rows && p->cols >= FB_GROUP * FB_PANEL &&
           fb_has_wide_tiles(worker->set) && (p->depth > FB_MOST_HELD_DEPTH || worker->slab.is_dot);
}

/* Takes the rows of whole tiles, and moves `p` on to the rest. */
static void add_in_sweep(const fb_worker *worker, fb_plain *p) {
    const fb_plain_kernels *kernels = fb_plain_kernels_of(worker);
    const int panels = p->cols / FB_PANEL & -FB_GROUP;
    fb_plain part = *p;
    part.rows -= p->rows % worker->set->tile_rows;
    fb_skip_rows(p, part.rows);
    kernels->multiply_swept_in_place(&part, panels);
    fb_skip_panels(&part, panels);
    if (part.cols)
        kernels->multiply(&part);
}

void fb_add_to_out(const fb_worker *worker, const fb_plain *plain, int cols) {
    fb_plain p = *plain;
    p.cols = cols;
    p.scales = fb_alpha_as_scales(worker);
    p.addend = p.sums = p.result;
    p.is_first = p.is_bare = p.is_lean = false;
    p.prefetches_result = p.prefetches_result || fb_result_exceeds_l2(worker->product, 8);
    if (suits_adding_in_sweep(worker, &p))
        add_in_sweep(worker, &p);
    if (p.rows)
        (worker->slab.has_adjacent_rows ? worker->set->multiply_adjacent_rows
                                        : fb_plain_kernels_of(worker)->multiply)(&p);
}
