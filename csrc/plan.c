/* How a product is cut into tasks, and how many threads share them. */
#include "cpu.h"
#include "gemm.h"

enum {
    /* Column blocks are multiples of the widest tile, so threads also share few cache lines of `out`. */
    PANEL_GRAIN = 4,
    /* Work is counted in multiply-adds, of which a core does 40,000 to 100,000 in a microsecond. */
    WORK_PER_THREAD = 400000,
    BRIEF_WORK = 12000000,
    /* Spare tasks even out threads that start late or run slowly. */
    TASKS_PER_THREAD = 8,
};

/* With few rows the time goes into fetching the weights, which costs about two rows for each byte. */
static double work_of(const fb_product *product) {
    const fb_matrix *b = product->b;
    double rows = (double)fb_max(product->a.rows, 2 * fb_formats[b->type].size);
    return rows * (double)(fb_is_narrow(b) ? b->n + 1 : fb_round_up(b->n, FB_PANEL)) * (double)b->k;
}

/* The size of each of `parts` nearly equal parts, as a multiple of `grain`. */
static int64_t part_size(int64_t total, int64_t parts, int64_t grain) {
    return fb_round_up(fb_ceil_div(total, parts), grain);
}

/* Each row block reads all of its weights again, and each column block copies its part of `a` again unless
 * that is a single slab. So cut finely enough for every thread to have a task, but further only while it is
 * cheap. */
static void split_for_threads(const fb_kernel_set *set, int64_t rows, int64_t panels, bool is_one_slab,
                              fb_plan *plan) {
    const int64_t most_col_blocks = fb_ceil_div(panels, PANEL_GRAIN),
                  most_row_blocks = fb_ceil_div(rows, set->tile_rows);
    for (;;) {
        const int64_t tasks = plan->row_blocks * plan->col_blocks;
        if (tasks >= (int64_t)TASKS_PER_THREAD * plan->threads)
            return;
        const bool is_needed = tasks < plan->threads || tasks % plan->threads;
        const int64_t block_rows = rows / plan->row_blocks, block_cols = panels * FB_PANEL / plan->col_blocks;
        const bool can_cut_cols =
            plan->col_blocks < most_col_blocks && (is_needed || is_one_slab || block_cols >= 1024);
        const bool can_cut_rows = plan->row_blocks < most_row_blocks && (is_needed || block_rows >= 192);
        if (can_cut_cols && (!can_cut_rows || block_cols >= 2 * block_rows))
            plan->col_blocks++;
        else if (can_cut_rows)
            plan->row_blocks++;
        else
            return;
    }
}

fb_plan fb_plan_product(const fb_kernel_set *set, const fb_product *product) {
    const int64_t rows = product->a.rows, depth = product->b->k,
                  panels = fb_ceil_div(product->b->n, FB_PANEL);
    const double work = work_of(product);
    fb_plan plan = {
        .row_blocks = 1, .col_blocks = 1, .threads = product->threads, .is_brief = work < BRIEF_WORK};
    if (work < (double)WORK_PER_THREAD * plan.threads)
        plan.threads = (int)fb_max(1, (int64_t)(work / WORK_PER_THREAD));

    /* The slab gets half of L2; weights and sums stream through the rest. */
    const int64_t slab_floats = fb_min(fb_max(fb_cpu.l2_bytes / 8, 32 * 1024), FB_SLAB_FLOATS);
    const int64_t most_rows =
        fb_min(slab_floats / FB_CHUNK, FB_MAX_BLOCK_ROWS) / set->tile_rows * set->tile_rows;
    plan.row_blocks = fb_ceil_div(rows, most_rows);
    plan.block_rows = (int)fb_min(rows, part_size(rows, plan.row_blocks, set->tile_rows));
    plan.slab_depth = (int)(slab_floats / FB_CHUNK / plan.block_rows * FB_CHUNK);

    /* Between slabs, the sums of a whole task wait in scratch. */
    const bool is_one_slab = depth <= plan.slab_depth;
    if (!is_one_slab)
        plan.col_blocks =
            fb_ceil_div(panels, FB_SUMS_FLOATS / FB_PANEL / PANEL_GRAIN / plan.block_rows * PANEL_GRAIN);

    plan.block_panels = panels;
    if (plan.threads > 1)
        split_for_threads(set, rows, panels, is_one_slab, &plan);
    if (plan.row_blocks * plan.col_blocks > 1) {
        plan.block_rows = (int)fb_min(rows, part_size(rows, plan.row_blocks, set->tile_rows));
        plan.block_panels = part_size(panels, plan.col_blocks, PANEL_GRAIN);
        plan.row_blocks = fb_ceil_div(rows, plan.block_rows);
        plan.col_blocks = fb_ceil_div(panels, plan.block_panels);
    }
    plan.threads = (int)fb_min(plan.threads, plan.row_blocks * plan.col_blocks);
    return plan;
}
