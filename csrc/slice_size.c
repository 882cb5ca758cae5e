/* How wide and deep a slab's slices are. */
#include "cpu.h"
#include "gemm.h"

typedef char a_group_of_scales_fits[FB_MAX_SEGMENTS * FB_GROUP <= FB_SCALE_ROWS ? 1 : -1];

/* A relay or a streaming tile takes as many segments as it can hold, which end where a chunk or a block does.
 * A tile that has a single panel is given little, since it may prefetch a whole slice ahead. */
int fb_slice_depth(const fb_worker *worker, const fb_row_tiles *tiles) {
    const fb_matrix *b = worker->product->b;
    const bool is_relay = worker->slab.decoding == FB_IN_RELAY;
    if (worker->slab.is_plain && b->type == FB_FLOAT32 && !b->scales)
        return FB_MAX_SEGMENTS * FB_CHUNK;
    if (!is_relay && !fb_is_streaming(&worker->slab, tiles->count))
        return fb_shared_depth(worker);
    if (!is_relay && fb_tile_panels(worker, tiles->heights[0]) == 1)
        return FB_MAX_SEGMENTS / 2 * FB_TUNED_BLOCK;
    const int64_t ends = b->grid_rows > 1 ? b->block_k | FB_CHUNK : FB_CHUNK, shortest = ends & -ends;
    return FB_MAX_SEGMENTS * (int)shortest;
}

/* How many panels are multiplied together if K is long. */
static int fewest_panels(const fb_worker *worker, const fb_row_tiles *tiles) {
    const fb_matrix *b = worker->product->b;
    /* A narrow slice stays in L1 for a second tile, but would come from memory more slowly. */
    const bool is_small = b->type == FB_FLOAT32 && fb_weight_bytes(b) <= fb_cpu.l2_bytes;
    return !worker->slab.is_plain && tiles->count <= (is_small ? 2 : 1)
               ? fb_tile_panels(worker, tiles->heights[0])
               : FB_GROUP;
}

int fb_slice_panels(const fb_worker *worker, const fb_row_tiles *tiles) {
    const fb_matrix *b = worker->product->b;
    const bool copies_scales = b->block_n != 1 || worker->slab.has_headroom;
    const int64_t depth = b->k, scale_rows = copies_scales ? b->grid_rows : 1;
    /* Panels that are read whole lie end to end, and memory serves long streams best. */
    if (fb_is_streaming(&worker->slab, tiles->count) && depth == worker->slab.window.cols &&
        depth <= fb_slice_depth(worker, tiles))
        return (int)fb_min(FB_MAX_GROUP, fb_div(FB_SCALE_ROWS / FB_GROUP, fb_max(scale_rows, 1)) * FB_GROUP);

    if (worker->slab.decoding == FB_IN_RELAY || fb_has_long_columns(&worker->product->out))
        return FB_GROUP;

    /* With a short K, more panels fit in the cache, and the rows of `out` are written in longer runs. The
     * plain kernel is often bound by those writes, so its weights may fill a quarter of L2. */
    const bool is_wide = worker->slab.is_plain && depth <= FB_CHUNK;
    const int64_t slices = is_wide ? fb_min(fb_cpu.l2_bytes / 16 / FB_SLICE_FLOATS, FB_WIDENED_SLICES) : 1;
    /* Even a lone row reads scaled weights from scratch, so those must stay in L1. */
    const int64_t room = fb_scales_short_panels(worker) ? FB_CHUNK / 2 : slices * FB_CHUNK;
    const int64_t fitting = fb_div(room, fb_round_up(fb_max(depth, 1), FB_STEP));
    const int most = is_wide ? fb_most_plain_columns(worker) / (FB_GROUP * FB_PANEL) : FB_MOST_SHORT_GROUPS;
    return fewest_panels(worker, tiles) * (int)fb_max(1, fb_min(fitting, most));
}
