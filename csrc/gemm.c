/* The loops of a product; gemm.h names them. */
#include "gemm.h"
#include "atomic.h"
#include "cpu.h"
#include "pool.h"

typedef char scratch_is_large_enough[sizeof(fb_gemm_scratch) <= FB_SCRATCH_BYTES ? 1 : -1];
typedef char
    a_group_of_sums_fits[FB_MAX_TINY_BLOCK_ROWS * FB_MAX_GROUP * FB_PANEL <= FB_SUMS_FLOATS ? 1 : -1];
typedef char a_tiny_slab_fits[FB_MAX_TINY_BLOCK_ROWS * (FB_TINY_SIDE + FB_PANEL) <= FB_SLAB_FLOATS ? 1 : -1];

static void run_task(fb_worker *worker, const fb_plan *plan, fb_task task) {
    const fb_matrix *b = worker->product->b;
    const int64_t groups = plan->split.groups, block = fb_div(task.unit, groups);
    const int64_t row = block * plan->block_rows, first = (task.unit - block * groups) * FB_GROUP;
    const int64_t last = fb_min(first + task.units * FB_GROUP, fb_ceil_div(b->n, FB_PANEL));
    const int rows = (int)fb_min(plan->block_rows, worker->product->a.rows - row);
    if (b->is_narrow) {
        fb_multiply_narrow(worker, row, rows);
        return;
    }

    /* With K = 0 there is still one slab and one slice, both empty, for the epilogue's sake. */
    for (int64_t slab_k = 0; slab_k == 0 || slab_k < b->k; slab_k += plan->slab_depth) {
        const int64_t slab_end = fb_min(slab_k + plan->slab_depth, b->k);
        fb_load_slab(worker, (fb_window){row, slab_k, rows, (int)(slab_end - slab_k)});
        if (worker->takes_amx) {
            fb_multiply_with_amx(worker, first, last);
            continue;
        }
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
    fb_share *shares;
    bool is_repeat, is_reversed;
} shared_job;

static void run_tasks(void *context, int thread, void *scratch) {
    const shared_job job = *(const shared_job *)context;
    const fb_product product = *job.product;
    fb_worker worker = {.set = job.set,
                        .product = &product,
                        .scratch = scratch,
                        .is_repeat = job.is_repeat,
                        .takes_amx = job.plan.takes_amx};
    fb_claims claims = fb_start_claims(&job.plan.split, job.shares, thread, job.is_reversed);
    for (fb_task task; fb_claim_task(&claims, &task);)
        run_task(&worker, &job.plan, task);
}

/* Slow tables still win for a row or two, and for few columns, since they need no gain. With many rows, the
 * decoder hardly matters. The half decoder of e5m2fnuz is slower, and wins only where tables crowd a tile. */
static const fb_kernel_set *quickest_set(const fb_kernel_set *set, const fb_product *product) {
    const fb_format *format = &fb_formats[product->b->type];
    const bool may_dot = product->allow_bfloat16 && set->decoders[FB_DECODE_DOT_TABLE].multiply;
    if (!fb_cpu.slow_tables || !set->without_tables || may_dot || format->size != 1 || product->b->n < 128)
        return set;
    const fb_decoder other = format->general.decoder;
    const int64_t rows = product->a.rows;
    const bool suits_halves = other == FB_DECODE_E5FNUZ_HALF
                                  ? rows == 4 || rows == 5
                                  : rows > 2 && rows <= set->without_tables->decoders[other].most_rows;
    return suits_halves ? set->without_tables : set;
}

/* Only a guess at what the caches hold, so it does not matter if threads race or an address is reused. */
static bool repeats_last_matrix(const fb_matrix *b) {
    static fb_atomic last;
    return fb_atomic_peek(&last) == (intptr_t)b || fb_atomic_exchange(&last, (intptr_t)b) == (intptr_t)b;
}

static bool every_other_time(void) {
    static fb_atomic times;
    return fb_atomic_add(&times, 1) % 2 == 0;
}

static void share_out(shared_job *job, fb_gemm_scratch *scratch) {
    const fb_split *split = &job->plan.split;
    job->is_reversed = job->plan.alternates && every_other_time();
    job->shares = scratch->shares;
    fb_deal_shares(split, job->shares);
    if (job->product->team && split->threads > 1)
        fb_team_run(job->product->team, run_tasks, job, scratch, job->product->threads);
    else
        fb_pool_run(run_tasks, job, scratch, split->threads, job->plan.is_brief);
}

bool fb_gemm(const fb_kernel_set *set, const fb_product *product) {
    if (!product->a.rows || !product->b->n)
        return true;
    fb_gemm_scratch *scratch = fb_scratch_acquire();
    if (!scratch)
        return false;
    shared_job job;
    job.product = product;
    job.is_repeat = repeats_last_matrix(product->b);
    fb_plan_product(set, product, job.is_repeat, &job.plan);
    job.set = job.plan.takes_amx ? set : quickest_set(set, product);
    const fb_split *split = &job.plan.split;
    if (split->threads == 1 && split->units == split->most_groups) { /* one task, which may be very brief */
        fb_worker worker = {.set = job.set,
                            .product = product,
                            .scratch = scratch,
                            .is_repeat = job.is_repeat,
                            .takes_amx = job.plan.takes_amx};
        run_task(&worker, &job.plan, (fb_task){0, split->units});
    } else {
        share_out(&job, scratch);
    }
    fb_scratch_release(scratch);
    return true;
}
