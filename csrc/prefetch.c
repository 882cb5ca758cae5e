/* What the tiles prefetch. */
#include "cpu.h"
#include "gemm.h"

/* How far a streaming tile looks ahead, in bytes, shared among the panels that it reads at once. */
enum { STREAM_DISTANCE = 2048, LINE = 64 };

/* Memory serves two streams a fifth faster than one. From the cache they are a tenth slower. */
static bool wants_second_stream(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    return b->type == FB_FLOAT32 && worker->set->tile_panels[worker->slab.window.rows] == 1 &&
           b->n * b->k > fb_cpu.l2_bytes;
}

static uintptr_t next_slice(const fb_worker *worker, int64_t panel, int panels, int64_t end) {
    const fb_matrix *b = worker->product->b;
    const fb_window *slab = &worker->slab.window;
    if (end < slab->col + slab->cols)
        return (uintptr_t)fb_panel_at(b, panel, end);
    return (uintptr_t)fb_panel_at(b, panel, slab->col) + (uintptr_t)(panels * b->panel_stride);
}

fb_prefetch_shares fb_aim_prefetch(const fb_worker *worker, int64_t panel, int panels, int64_t k, int64_t end,
                                   int tiles, fb_prefetch *prefetch) {
    const fb_matrix *b = worker->product->b;
    const fb_slab *slab = &worker->slab;
    const int packed_size = fb_formats[b->type].size, dense_size = slab->is_dot ? 2 : 4;
    const int read_size = slab->widens ? dense_size : packed_size;
    const int64_t bytes = (end - k) * FB_PANEL * packed_size;

    /* Only the first pass over a slice would wait for memory, so each tile fetches a share of the next one.
     */
    const ptrdiff_t per_line = (ptrdiff_t)fb_ceil_div(LINE * packed_size, read_size * tiles);
    prefetch->address = next_slice(worker, panel, panels, end);
    prefetch->step = read_size == dense_size ? 2 * per_line : per_line;
    prefetch->second_line = per_line;
    prefetch->panel_stride = (ptrdiff_t)b->panel_stride;

    if (fb_is_streaming(slab, tiles)) {
        if (wants_second_stream(worker)) {
            prefetch->step = LINE;
            prefetch->second_line = (ptrdiff_t)bytes / 2;
        } else {
            prefetch->address =
                (uintptr_t)fb_panel_at(b, panel, k) + (uintptr_t)(STREAM_DISTANCE / fb_min(panels, FB_GROUP));
        }
    }
    return (fb_prefetch_shares){per_line * read_size * (end - k) / FB_STEP, bytes};
}
