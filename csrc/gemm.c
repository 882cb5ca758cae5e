/* The loops of a product; gemm.h names them. */
#include "gemm.h"
#include "atomic.h"
#include "cpu.h"
#include "pool.h"

typedef char scratch_is_large_enough[sizeof(fb_gemm_scratch) <= FB_SCRATCH_BYTES ? 1 : -1];
typedef char a_group_of_sums_fits[FB_MAX_BLOCK_ROWS * FB_MAX_GROUP * FB_PANEL <= FB_SUMS_FLOATS ? 1 : -1];

static void run_task(fb_worker *worker, const fb_plan *plan, int64_t unit, int64_t units) {
    const fb_matrix *b = worker->product->b;
    const int64_t block = fb_div(unit, plan->groups);
    const int64_t row = block * plan->block_rows, first = (unit - block * plan->groups) * FB_GROUP;
    const int64_t last = fb_min(first + units * FB_GROUP, fb_ceil_div(b->n, FB_PANEL));
    const int rows = (int)fb_min(plan->block_rows, worker->product->a.rows - row);
    if (b->is_narrow) {
        fb_multiply_narrow(worker, row, rows);
        return;
    }

    /* With K = 0 there is still one slab and one slice, both empty, for the epilogue's sake. */
    for (int64_t slab_k = 0; slab_k == 0 || slab_k < b->k; slab_k += plan->slab_depth) {
        const int64_t slab_end = fb_min(slab_k + plan->slab_depth, b->k);
        fb_load_slab(worker, (fb_window){row, slab_k, rows, (int)(slab_end - slab_k)});
        const fb_row_tiles tiles = fb_cut_rows(worker);
        const int width = fb_slice_panels(worker, &tiles), depth = fb_slice_depth(worker, &tiles);
        const int64_t spread_groups = fb_suits_spreading(worker, &tiles) ? (last - first) / FB_GROUP : 0;
        if (spread_groups)
            fb_multiply_spread(worker, &tiles, first, spread_groups);
        for (int64_t panel = first + spread_groups * FB_GROUP; panel < last; panel += width) {
            const fb_rows sums = fb_group_sums(worker, panel - first, width);
            fb_slice s = {panel, (int)fb_min(width, last - panel), slab_k, slab_k, sums};
            do {
                s.k = s.end;
                s.end = fb_min(s.k + depth, slab_end);
                fb_multiply_slice(worker, &tiles, &s);
            } while (s.end < slab_end);
        }
    }
}

typedef struct {
    const fb_kernel_set *set;
    const fb_product *product;
    fb_plan plan;
    bool is_repeat;
    /* The counters are all that threads write, so they have a cache line to themselves. */
    char gap_before[128];
    fb_atomic has_first, units_left, units_from_end;
    char gap_after[128];
} shared_job;

/* The first thread to come works from the start, and the others from the end. So a thread tends to keep its
 * rows from task to task, and from call to call the weights and the part of `out` that its cache holds. */
static void run_tasks(void *context, void *scratch) {
    shared_job *job = context;
    const fb_plan plan = job->plan;
    const fb_product product = *job->product;
    fb_worker worker = {
        .set = job->set, .product = &product, .scratch = scratch, .is_repeat = job->is_repeat};
    const bool is_first = plan.threads == 1 || !fb_atomic_exchange(&job->has_first, 1);
    for (int64_t left, from_start = 0; (left = fb_atomic_peek(&job->units_left)) > 0;) {
        const int64_t edge = is_first ? from_start : plan.units - fb_atomic_peek(&job->units_from_end);
        const int64_t units = fb_claim_units(&plan, left, edge, is_first);
        if (!fb_atomic_replace(&job->units_left, left, left - units))
            continue;
        const int64_t end =
            is_first ? (from_start += units) : plan.units - fb_atomic_add(&job->units_from_end, units);
        /* If another thread has moved the edge meanwhile, the units may lie in two blocks of rows. */
        for (int64_t unit = end - units, next; unit < end; unit = next) {
            next = fb_min(end, fb_round_up(unit + 1, plan.groups));
            run_task(&worker, &plan, unit, next - unit);
        }
    }
}

/* Slow tables still win for a row or two, and for few columns, since they need no gain. With many rows, the
 * decoder hardly matters. */
static const fb_kernel_set *quickest_set(const fb_kernel_set *set, const fb_product *product) {
    const fb_decoder other = fb_formats[product->b->type].general.decoder;
    const bool may_dot = product->allow_bfloat16 && set->decoders[FB_DECODE_DOT_TABLE].multiply;
    const bool suits_halves = fb_cpu.slow_tables && set->without_tables && !may_dot &&
                              fb_formats[product->b->type].size == 1 && product->b->n >= 128 &&
                              product->a.rows > 2 &&
                              product->a.rows <= set->without_tables->decoders[other].most_rows;
    return suits_halves ? set->without_tables : set;
}

/* Only a guess at what the caches hold, so it does not matter if threads race or an address is reused. */
static bool repeats_last_matrix(const fb_matrix *b) {
    static fb_atomic last;
    return fb_atomic_peek(&last) == (intptr_t)b || fb_atomic_exchange(&last, (intptr_t)b) == (intptr_t)b;
}

bool fb_gemm(const fb_kernel_set *set, const fb_product *product) {
    if (!product->a.rows || !product->b->n)
        return true;
    void *scratch = fb_scratch_acquire();
    if (!scratch)
        return false;
    shared_job job;
    job.set = quickest_set(set, product);
    job.product = product;
    job.plan = fb_plan_product(set, product);
    job.is_repeat = repeats_last_matrix(product->b);
    job.has_first = job.units_from_end = 0;
    job.units_left = job.plan.units;
    if (product->team && job.plan.threads > 1)
        fb_team_run(product->team, run_tasks, &job, scratch, product->threads);
    else
        fb_pool_run(run_tasks, &job, scratch, job.plan.threads, job.plan.is_brief);
    fb_scratch_release(scratch);
    return true;
}
