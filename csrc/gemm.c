/* The loops of a product; gemm.h names them. */
#include "gemm.h"
#include "atomic.h"
#include "pool.h"

typedef char scratch_is_large_enough[sizeof(fb_gemm_scratch) <= FB_SCRATCH_BYTES ? 1 : -1];

/* How far a lone tile prefetches down its own panels, in bytes. */
enum { STREAM_DISTANCE = 512 };

static const float zeros[FB_PANEL] = {0};

/* The task's rows, cut into tiles whose heights differ by at most one. */
typedef struct {
    int count, short_height, tall_count;
} row_tiles;

/* A few panels, with where their sums are kept. */
typedef struct {
    int64_t panel;
    int panels;
    fb_strips sums;
} group;

/* Several tiles read a slice, but only the first waits for memory. So together they fetch the next slice. */
static void aim_prefetch(const fb_worker *worker, const group *g, int64_t k, int tiles, fb_tile *tile) {
    const fb_matrix *b = worker->product->b;
    const fb_slab *slab = &worker->slab;
    tile->ahead_panel_stride = (ptrdiff_t)b->panel_stride;
    if (tiles == 1 && !slab->widens) {
        tile->ahead = (uintptr_t)tile->weights + STREAM_DISTANCE;
        tile->ahead_step = 64;
        return;
    }
    const bool is_last = k + FB_CHUNK >= slab->window.col + slab->window.cols;
    tile->ahead = is_last ? (uintptr_t)fb_panel_at(b, g->panel, slab->window.col) +
                                (uintptr_t)(g->panels * b->panel_stride)
                          : (uintptr_t)fb_panel_at(b, g->panel, k + FB_CHUNK);
    const int read_size = !slab->widens ? fb_formats[b->type].size : slab->is_dot ? 2 : 4;
    tile->ahead_step = (ptrdiff_t)fb_ceil_div(64 * fb_formats[b->type].size, read_size * tiles);
}

static void multiply_slice(const fb_worker *worker, const row_tiles *tiles, const group *g, int64_t k) {
    const fb_product *product = worker->product;
    const fb_slab *slab = &worker->slab;
    const bool is_last = k + FB_CHUNK >= product->b->k;
    const bool stores_result = is_last && fb_sums_are_result(product, g->panel, g->panels);
    const float *bias = is_last ? fb_load_bias(worker, g->panel, g->panels) : NULL;
    const fb_strips nothing = {(float *)zeros, 0, 0};

    fb_tile tile;
    fb_multiply_kernel *multiply = fb_prepare_slice(worker, g->panel, g->panels, k, &tile);
    aim_prefetch(worker, g, k, tiles->count, &tile);
    const int64_t depth = fb_min(FB_CHUNK, product->b->k - k);
    const int64_t slice_bytes = depth * FB_PANEL * fb_formats[product->b->type].size;
    const int64_t bytes_per_tile = tile.ahead_step * depth / FB_STEP *
                                   (!slab->widens  ? fb_formats[product->b->type].size
                                    : slab->is_dot ? 2
                                                   : 4);
    const uintptr_t ahead_end = tile.ahead + (uintptr_t)slice_bytes;
    tile.a_stride = slab->stride;

    for (int index = 0, row = 0; index < tiles->count; index++) {
        const int rows = tiles->short_height + (index < tiles->tall_count);
        const fb_strips kept = {g->sums.data + row * FB_PANEL, FB_PANEL, g->sums.panel_stride};
        const fb_strips before = k ? kept : nothing;
        const fb_strips after =
            stores_result ? fb_out_strips(&product->out, slab->window.row + row, g->panel) : kept;
        tile.a = slab->data + row * slab->stride + (k - slab->window.col) / (slab->is_dot ? 2 : 1);

        if (tile.segments == 1) {
            tile.addend = before;
            tile.sums = after;
            multiply(&tile, rows, g->panels);
        } else { /* adding in two levels keeps the error small however many segments K has */
            tile.addend = nothing;
            tile.sums = (fb_strips){worker->scratch->segment_sums, FB_PANEL, FB_MAX_ROWS * FB_PANEL};
            multiply(&tile, rows, g->panels);
            worker->set->add(&before, &tile.sums, &after, rows, g->panels);
        }
        if (is_last && !stores_result)
            fb_finish_tile(worker, kept, bias, slab->window.row + row, rows, g->panel, g->panels);

        row += rows;
        tile.ahead += (uintptr_t)bytes_per_tile;
        if (tile.ahead >= ahead_end) {
            tile.ahead = ahead_end - 1;
            tile.ahead_step = 0;
        }
    }
}

/* With a short K, more panels fit in L1, and the rows of `out` are written in longer runs. */
static int group_panels(const fb_kernel_set *set, const row_tiles *tiles, int64_t depth) {
    const int tile_panels = set->tile_panels[tiles->short_height + (tiles->tall_count > 0)];
    const int64_t repeats = depth >= FB_CHUNK ? 1 : FB_CHUNK / fb_round_up(fb_max(depth, 1), FB_STEP);
    return (int)fb_min(tile_panels * repeats, FB_MAX_GROUP);
}

static void run_task(fb_worker *worker, const fb_plan *plan, int64_t row_block, int64_t col_block) {
    const fb_matrix *b = worker->product->b;
    const int64_t row = row_block * plan->block_rows, first = col_block * plan->block_panels;
    const int64_t end = fb_min(first + plan->block_panels, fb_ceil_div(b->n, FB_PANEL));
    const int rows = (int)fb_min(plan->block_rows, worker->product->a.rows - row);
    const int count = (rows - 1) / worker->set->tile_rows + 1;
    const row_tiles tiles = {count, rows / count, rows % count};
    const int width = group_panels(worker->set, &tiles, b->k);
    const bool keeps_all_sums = b->k > plan->slab_depth;

    /* With K = 0 there is still one slab and one slice, both empty, for the epilogue's sake. */
    for (int64_t slab_k = 0; slab_k == 0 || slab_k < b->k; slab_k += plan->slab_depth) {
        const int depth = (int)fb_min(plan->slab_depth, b->k - slab_k);
        fb_load_slab(worker, (fb_window){row, slab_k, rows, depth});
        for (int64_t panel = first; panel < end; panel += width) {
            float *sums = worker->scratch->sums + (keeps_all_sums ? (panel - first) * rows * FB_PANEL : 0);
            const group g = {panel, (int)fb_min(width, end - panel), {sums, FB_PANEL, rows * FB_PANEL}};
            for (int64_t k = slab_k; k == 0 || k < slab_k + depth; k += FB_CHUNK)
                multiply_slice(worker, &tiles, &g, k);
        }
    }
}

typedef struct {
    const fb_kernel_set *set;
    const fb_product *product;
    fb_plan plan;
    char gap_before[128]; /* the counter is the only thing that threads write, so it has a cache line to
                             itself */
    fb_atomic next_task;
    char gap_after[128];
} shared_job;

static void run_tasks(void *context, void *scratch) {
    shared_job *job = context;
    const fb_plan plan = job->plan;
    const fb_product product = *job->product;
    fb_worker worker = {.set = job->set, .product = &product, .scratch = scratch};
    for (int64_t task; (task = fb_atomic_add(&job->next_task, 1)) < plan.row_blocks * plan.col_blocks;)
        run_task(&worker, &plan, task / plan.col_blocks, task % plan.col_blocks);
}

bool fb_gemm(const fb_kernel_set *set, const fb_product *product) {
    if (!product->a.rows || !product->b->n)
        return true;
    void *scratch = fb_scratch_acquire();
    if (!scratch)
        return false;
    shared_job job;
    job.set = set;
    job.product = product;
    job.plan = fb_plan_product(set, product);
    job.next_task = 0;
    if (product->team && job.plan.threads > 1)
        fb_team_run(product->team, run_tasks, &job, scratch, product->threads);
    else
        fb_pool_run(run_tasks, &job, scratch, job.plan.threads, job.plan.is_brief);
    fb_scratch_release(scratch);
    return true;
}
