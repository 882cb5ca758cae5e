/* What the tiles prefetch. */
#include "cpu.h"
#include "gemm.h"

enum { LINE = 64 };
/* A burst has at most this many lines, in all and in a panel, and at least so many k times panels follow it.
 */
enum { BURST_LINES = 16, PANEL_BURST_LINES = 8, SHORTEST_BURST = 64 };

/* How far a streaming tile looks ahead in each of the panels that it reads at once. Tiles that only wait for
 * memory do better with less. */
static int64_t stream_distance(const fb_worker *worker, int panels) {
    const int rows = worker->slab.window.rows, size = fb_formats[worker->product->b->type].size;
    const int bytes = fb_cpu.bytes_in_flight / (size == 4 || (size == 2 && rows == 1) ? 2 : 1);
    return fb_div(bytes, fb_min(panels, worker->set->tile_panels[rows]));
}

/* Memory serves two streams a fifth faster than one, unless they share a page. From the cache they are a
 * tenth slower. */
static bool wants_second_stream(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    return b->type == FB_FLOAT32 && worker->set->tile_panels[worker->slab.window.rows] == 1 &&
           b->n * b->k > fb_cpu.l2_bytes && b->k >= FB_CHUNK;
}

/* The same goes for eight streams beside four on some CPUs. The loss from L3 is then a twentieth. */
static bool wants_split_chunks(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    const int size = fb_formats[b->type].size;
    return fb_cpu.likes_many_streams && b->n * b->k * size > fb_cpu.l2_bytes && b->k >= FB_CHUNK &&
           (size == 4 || (size == 2 && worker->slab.window.rows <= FB_MOST_TWO_STREAM_ROWS));
}

/* It stays within the matrix, since each prefetch from a page that is not mapped walks the page tables. */
static uintptr_t next_slice(const fb_worker *worker, int64_t panel, int panels, int64_t end) {
    const fb_matrix *b = worker->product->b;
    const fb_window *slab = &worker->slab.window;
    const int64_t last_group = fb_ceil_div(b->n, FB_PANEL) - panels;
    if (end < slab->col + slab->cols)
        return (uintptr_t)fb_panel_at(b, panel, end);
    if (panel < last_group)
        return (uintptr_t)fb_panel_at(b, fb_min(panel + panels, last_group), slab->col);
    return (uintptr_t)fb_panel_at(b, 0, end < b->k ? end : 0);
}

static int next_steps(const fb_worker *worker, int64_t end) {
    const fb_window *slab = &worker->slab.window;
    const int64_t left = slab->col + slab->cols - end;
    return (int)fb_ceil_div(fb_min(left ? left : slab->cols, FB_CHUNK), FB_STEP);
}

/* Cuts a tile's share into bursts that the CPU can have in flight, unless they would come too often to pay.
 */
static void plan_bursts(const fb_worker *worker, int64_t share, int operands, fb_prefetch *prefetch) {
    const int panels = worker->set->tile_panels[worker->set->tile_rows];
    const int most_lines = (int)fb_min(BURST_LINES / panels, PANEL_BURST_LINES);
    int lines = (int)fb_ceil_div(share, LINE);
    for (; lines > most_lines; operands = (operands + 1) / 2)
        lines = (lines + 1) / 2;
    if (operands * panels < SHORTEST_BURST)
        return;
    prefetch->burst_lines = lines;
    prefetch->burst_depth = (int)fb_round_up(operands, FB_STEP);
}

/* A large `out` is not in L2, and stores that wait for it would hold the next tile up. */
static void aim_at_out(const fb_worker *worker, int64_t panel, fb_prefetch *prefetch) {
    const fb_view *out = &worker->product->out;
    if (!fb_view_has_float_rows(out) || out->rows * out->cols * 4 < fb_cpu.l2_bytes / 2)
        return;
    const fb_rows rows = fb_out_rows(out, worker->slab.window.row, panel);
    prefetch->out = (uintptr_t)rows.data + (uintptr_t)(worker->set->tile_rows * out->row_stride);
    prefetch->out_stride = rows.stride;
}

static void aim_stream(const fb_worker *worker, int64_t panel, int panels, int64_t k, int64_t end,
                       fb_prefetch *prefetch) {
    const uintptr_t here = (uintptr_t)fb_panel_at(worker->product->b, panel, k);
    if (wants_second_stream(worker)) {
        prefetch->address = next_slice(worker, panel, 1, end);
        prefetch->second_line = fb_ceil_div(end - k, FB_STEP) * prefetch->step / 2;
        prefetch->step /= 2;
    } else if (wants_split_chunks(worker)) {
        /* One stream for each half of the chunk that starts a little over half a chunk ahead. */
        prefetch->step /= 2;
        prefetch->second_line = prefetch->leap = prefetch->step * (FB_CHUNK / FB_STEP);
        prefetch->address = here + (uintptr_t)(prefetch->leap + prefetch->leap / 4);
    } else {
        prefetch->address = here + (uintptr_t)stream_distance(worker, panels);
    }
}

fb_prefetch_shares fb_aim_prefetch(const fb_worker *worker, int64_t panel, int panels, int64_t k, int64_t end,
                                   int tiles, fb_prefetch *prefetch) {
    const fb_matrix *b = worker->product->b;
    const fb_slab *slab = &worker->slab;
    const int step_bytes = FB_STEP * FB_PANEL * fb_formats[b->type].size,
              step_operands = slab->is_dot ? FB_STEP / 2 : FB_STEP;
    *prefetch = (fb_prefetch){.step = step_bytes,
                              .second_line = step_bytes / step_operands,
                              .panel_stride = (ptrdiff_t)b->panel_stride};
    if (fb_is_streaming(slab, tiles)) {
        aim_stream(worker, panel, panels, k, end, prefetch);
        return (fb_prefetch_shares){0, 0};
    }

    /* Only the first pass over a slice would wait for memory, so each tile fetches a share of the next one.
     */
    const int steps = (int)fb_max(fb_ceil_div(end - k, FB_STEP), 1),
              bytes = next_steps(worker, end) * step_bytes;
    prefetch->address = next_slice(worker, panel, panels, end);
    prefetch->step = (ptrdiff_t)fb_min(fb_ceil_div(bytes, steps * tiles), step_bytes);
    prefetch->second_line = (int)prefetch->step / step_operands;
    const fb_prefetch_shares shares = {prefetch->step * steps, bytes};
    plan_bursts(worker, shares.each, steps * step_operands, prefetch);
    if (end == b->k)
        aim_at_out(worker, panel, prefetch);
    return shares;
}
