/* Which variants of the plain kernel take which of a slice's columns. All give the same bits. */
#include "cpu.h"
#include "gemm.h"

enum { LEAST_HALVED_DEPTH = 20, LEAST_DEPTH_OF_FIVE = 96 };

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
        !p->is_first || !fb_cpu.fetches_ahead || !worker->set->multiply_in_order)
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
        !p->is_first || !fb_cpu.fetches_ahead || !worker->set->multiply_short_rows)
        return false;
    const int passes = (k == 2 || k == 3) && p->rows >= 32 && !p->swept_rows && p->cols % 256 ? 3 : 1;
    return p->cols <= passes * fb_held_panels((int)k) * FB_PANEL;
}

/* Zen 5's memory serves one stream better than many short ones. A lone column has a quicker tile. */
FB_INLINE bool suits_quads_in_run(const fb_plain *p) {
    return p->is_far && fb_cpu.likes_l1_prefetches && p->a_stride == p->depth && !p->block && p->cols > 1 &&
           p->cols <= 4 * FB_MOST_RUN_QUADS;
}

/* Quads store a tile's rows out of order, which the CPU's prefetching can't follow. So they take a few tiles
 * at a time, between prefetches of later rows. This moves `p` on to the last few. */
static void sweep_quads(const fb_kernel_set *set, void (*multiply_quads)(fb_plain *), fb_plain *p) {
    enum { LEAD = 2048, BURST = 768 }; /* bytes */
    const int row_bytes = p->cols * (int)sizeof(float), height = set->quad_rows[(p->cols + 3) / 4];
    const int rows = height * (int)fb_ceil_div(BURST, height * row_bytes);
    while (p->rows >= rows) {
        const int left = p->rows - rows;
        set->prefetch_streams((uintptr_t)p->result.data + LEAD, 0, 1, rows * row_bytes);
        p->rows = rows;
        multiply_quads(p);
        p->rows += left;
    }
}

FB_INLINE void multiply_with_quads(const fb_worker *worker, int edge_cols, fb_plain *p) {
    const fb_kernel_set *set = worker->set;
    void (*multiply_quads)(fb_plain *) =
        suits_quads_in_run(p) ? set->multiply_quads_in_run : set->multiply_quads;
    if (fb_sweeps_quads(set, worker->product))
        sweep_quads(set, multiply_quads, p);
    multiply_with_edge(&set->plain, multiply_quads, edge_cols, p);
}

/* A task that ends or starts in mid-group can have an edge too wide for quads. */
void fb_run_plain(const fb_worker *worker, fb_plain *p) {
    const fb_kernel_set *set = worker->set;
    const fb_plain_kernels *kernels = fb_plain_kernels_of(worker);
    const int edge_cols = fb_edge_columns(set, p->cols);
    if (worker->slab.lacks_pairs)
        set->multiply_pairing(p);
    else if (worker->slab.has_adjacent_rows)
        set->multiply_adjacent_rows(p);
    else if (suits_short_rows(worker, p))
        set->multiply_short_rows(p);
    else if (suits_storing_in_order(worker, p))
        set->multiply_in_order(p);
    else if (p->depth >= LEAST_DEPTH_OF_FIVE && fb_halves_five(worker, p->cols))
        multiply_with_edge(kernels, kernels->multiply_halved, 2 * FB_PANEL + edge_cols, p);
    else if (worker->slab.takes_quads && edge_cols <= 4 * FB_MOST_QUADS)
        multiply_with_quads(worker, edge_cols, p);
    else if (suits_halved_edge(worker, p))
        multiply_with_edge(kernels, kernels->multiply_halved, edge_cols, p);
    else if (suits_shuffled_edge(worker, p))
        multiply_with_edge(kernels, set->multiply_shuffled, edge_cols, p);
    else
        multiply_panels(kernels, p);
}
