/* What the plain kernel prefetches, and how many columns then fit in L1. */
#include "cpu.h"
#include "gemm.h"

enum {
    SHORT_ROW = 48, /* floats of `a`; a tile reads shorter ones almost in order */
    MOST_SWEPT_DEPTH = 32,
    L1_FLOATS = 9216, /* that Zen 5 keeps there beside what is on its way in and out */
};

/* Its prefetches into L1 reach far enough for L3. On a CPU that fetches ahead they mostly do for long rows of
 * float32 in memory too. There, more gain only with two to four panels, and rows that don't crowd L2. */
static bool pairing_needs_l2_prefetches(const fb_view *a, int64_t n) {
    const bool is_long = fb_cpu.fetches_ahead && a->type == FB_FLOAT32 && a->cols >= 8 * FB_CHUNK;
    if (is_long && (n <= FB_PANEL || n > FB_GROUP * FB_PANEL || a->row_stride % 16384 == 0))
        return false;
    return a->rows > fb_div((is_long ? 20 : 8) * fb_cpu.l2_bytes, a->cols * a->col_stride);
}

/* A CPU's prefetching is slow to follow a row. That shows most with few columns, where reading `a` is much of
 * the work. */
static bool has_far_rows(const fb_worker *worker) {
    const int64_t k = worker->product->b->k, n = worker->product->b->n;
    const bool is_wide = n > FB_GROUP * FB_PANEL;
    if (worker->slab.lacks_pairs)
        return pairing_needs_l2_prefetches(&worker->product->a, n);
    const bool is_in_l2 = worker->slab.data == worker->scratch->slab || !worker->slab.is_new;
    if (is_in_l2 || (is_wide && (!fb_cpu.fetches_ahead || k < SHORT_ROW)))
        return false;
    /* A whole lone panel has no loads to spare, so it leaves L3 to a CPU that fetches ahead. */
    const int caches = fb_cpu.fetches_ahead && n > 12 && n <= FB_PANEL ? 16 : 4;
    return fb_exceeds_l2(worker->product, is_wide ? k + n : k, caches);
}

/* Even a CPU that fetches ahead is too slow at it for short rows of `out` in memory. */
static bool result_needs_prefetches(const fb_product *product) {
    return !fb_cpu.fetches_ahead ||
           (product->out.cols < FB_MAX_GROUP * FB_PANEL && fb_result_exceeds_l2(product, 8));
}

/* No sweep goes on during an epilogue, which a K of a few waits for. */
static bool can_sweep(const fb_worker *worker) {
    const fb_product *product = worker->product;
    const int64_t k = product->b->k;
    return fb_cpu.fetches_ahead && k <= MOST_SWEPT_DEPTH && fb_view_has_float_rows(&product->out) &&
           (k >= FB_STEP || fb_has_at_most_a_bias(product) || fb_finishes_in_tiles(worker) ||
            worker->slab.absorbs_epilogue);
}

/* Parts of long rows gain less than whole ones. */
static bool is_worth_sweeping(const fb_product *product) {
    return fb_result_exceeds_l2(product, product->out.cols > FB_MAX_GROUP * FB_PANEL ? 16 : 8);
}

static int64_t operands_of(const fb_worker *worker) {
    return (worker->product->b->k + worker->slab.is_dot) >> worker->slab.is_dot;
}

/* The weights of so many columns fit in L1 beside the rows of two tiles. */
static int columns_in_l1(const fb_worker *worker) {
    return (int)fb_div(L1_FLOATS, operands_of(worker) + 2 * worker->set->tile_rows);
}

/* The loops of kernels/shallow.h load a weight for every three or four FMAs, and so feel any that leave L1.
 * A 16-bit result takes room there twice. */
static bool crowds_shallow_loops(const fb_worker *worker) {
    const int64_t k = worker->product->b->k;
    if (worker->slab.is_dot || worker->slab.window.rows < 16)
        return false;
    return worker->product->out.type == FB_FLOAT32 ? k == 5 || k == 6 : k > 2 && k <= FB_MOST_HELD_DEPTH;
}

/* So few rows gain nothing from weights that stay in L1, and with a short K setting up a slice shows. */
static bool suits_bare_groups(const fb_worker *worker) {
    const fb_product *product = worker->product;
    return worker->slab.window.rows <= 4 && product->b->k <= 12 && product->b->type == FB_FLOAT32 &&
           !product->b->scales && fb_has_no_epilogue(product) && fb_view_has_float_rows(&product->out);
}

/* Whole rows are one run, which makes up for crowding L1 a little. */
int fb_most_plain_columns(const fb_worker *worker) {
    const fb_product *product = worker->product;
    const int64_t n = product->b->n, most = FB_MAX_GROUP * FB_PANEL;
    if (n > most && suits_bare_groups(worker))
        return FB_MAX_BARE_GROUP * FB_PANEL;
    if (n <= most / 4 || !fb_cpu.fetches_ahead)
        return (int)most;
    const bool is_cut = is_worth_sweeping(product) && can_sweep(worker)
                            ? n > most || n * operands_of(worker) > L1_FLOATS * 2 / 3
                            : n > most && crowds_shallow_loops(worker);
    return (int)(is_cut ? fb_min(columns_in_l1(worker), most) : most);
}

/* If `out` is in L3 after all, it costs up to a third unless whole rows fit in L1, and a tenth with the dot
 * instructions even then. */
static bool sweeping_pays(const fb_worker *worker, const fb_plain *p) {
    const fb_view *out = &worker->product->out;
    if (!can_sweep(worker) || p->cols < FB_GROUP * FB_PANEL)
        return false;
    const bool is_cheap = p->cols == out->cols && p->cols <= columns_in_l1(worker) && !worker->slab.is_dot;
    return is_cheap ? fb_result_exceeds_l2(worker->product, 1) : is_worth_sweeping(worker->product);
}

void fb_aim_plain_prefetch(const fb_worker *worker, fb_plain *p) {
    p->is_far = has_far_rows(worker);
    p->far_rows = (int)fb_div(fb_cpu.bytes_in_flight / 4, fb_max(p->depth, 1));
    p->prefetches_result = result_needs_prefetches(worker->product);
    if (!p->is_far && sweeping_pays(worker, p))
        p->swept_rows = (int)fb_max(worker->set->tile_rows, fb_div(fb_cpu.bytes_in_flight / 16, p->cols));
    if (p->is_far && !worker->slab.lacks_pairs)
        p->is_lean = fb_cpu.fetches_ahead && p->is_first && p->depth >= SHORT_ROW && p->a_stride == p->depth;
    else
        p->is_lean = p->is_first && p->depth && (!p->prefetches_result || p->swept_rows);
}
