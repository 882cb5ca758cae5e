/* What the tiles prefetch. */
#include "cpu.h"
#include "gemm.h"

enum {
    ROW_STEPS = 6,              /* in which a wide tile's row of the result can come from memory */
    FP8_BYTES_IN_FLIGHT = 4096, /* at least, for narrow tiles that decode at about memory's pace */
    SHORT_DEPTH = 2048,         /* of K; see wants_l2_stream */
};

/* How far a streaming tile looks ahead in each of the panels that it reads at once. Tiles that only wait for
 * memory do better with less. */
static int64_t stream_distance(const fb_worker *worker, int panels) {
    const int rows = worker->slab.window.rows, size = fb_formats[worker->product->b->type].size;
    const bool only_waits =
        fb_cpu.likes_far_prefetches ? size == 4 && rows == 1 : size == 4 || (size == 2 && rows == 1);
    int64_t bytes = fb_cpu.bytes_in_flight / (only_waits ? 2 : 1);
    if (size == 1 && !fb_cpu.slow_float16 && !fb_has_wide_tiles(worker->set))
        bytes = fb_max(bytes, FP8_BYTES_IN_FLIGHT);
    return fb_div(bytes, fb_min(panels, fb_tile_panels(worker, rows)));
}

static int64_t l2_stream_distance(const fb_worker *worker) {
    const int rows = worker->slab.window.rows, size = fb_formats[worker->product->b->type].size;
    return fb_div(fb_cpu.l2_bytes_in_flight / (rows < size ? 2 : 1), fb_tile_panels(worker, rows));
}

bool fb_is_likely_in_memory(const fb_worker *worker) {
    return fb_weight_bytes(worker->product->b) > fb_cpu.l2_bytes * (worker->is_repeat ? fb_cpu.l3_share : 1);
}

/* L2 can wait for more lines at once than L1. That gains nothing from a cache, nor in the long streams of
 * narrow weights that a row or two of a short K make. */
static bool wants_l2_stream(const fb_worker *worker, int panels) {
    const fb_matrix *b = worker->product->b;
    const int rows = worker->slab.window.rows;
    return fb_cpu.l2_bytes_in_flight && worker->set->decoders[worker->slab.route.decoder].streams_to_l2 &&
           panels >= fb_tile_panels(worker, rows) && fb_is_likely_in_memory(worker) &&
           (b->type == FB_FLOAT32 || rows > 2 || b->k > SHORT_DEPTH);
}

static bool can_prefetch_twice(const fb_worker *worker) {
    const int size = fb_formats[worker->product->b->type].size;
    return worker->product->b->k >= FB_CHUNK &&
           (size == 4 || (size == 2 && worker->slab.window.rows <= FB_MOST_TWO_STREAM_ROWS));
}

/* Memory serves two streams a fifth faster than one, unless they share a page. From the cache they are a
 * tenth slower. */
static bool wants_second_stream(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    return fb_tile_panels(worker, worker->slab.window.rows) == 1 && b->n * b->k > fb_cpu.l2_bytes &&
           fb_is_likely_in_memory(worker) && can_prefetch_twice(worker);
}

/* The same goes for eight streams beside four on some CPUs. The loss from L3 is then a twentieth. */
static bool wants_split_chunks(const fb_worker *worker) {
    return fb_cpu.likes_many_streams && fb_is_likely_in_memory(worker) && can_prefetch_twice(worker);
}

/* Other CPUs read two streams up to a tenth faster than four. Two panels of fp8 would wait for each FMA. From
 * L3 so would two of 16 bits, and taller tiles lose there too, so those must be sure of a miss. */
static bool wants_twos(const fb_worker *worker, int panels) {
    const fb_matrix *b = worker->product->b;
    const int rows = worker->slab.window.rows;
    if (!fb_cpu.likes_two_streams || panels < FB_GROUP || fb_tile_panels(worker, rows) < FB_GROUP ||
        fb_formats[b->type].size == 1)
        return false;
    if (b->type == FB_FLOAT32 && rows <= 4)
        return fb_is_likely_in_memory(worker);
    return fb_weight_bytes(b) > fb_cpu.l2_bytes * fb_cpu.l3_share * (worker->is_repeat ? 4 : 1);
}

static int64_t distance_in_twos(const fb_worker *worker) {
    return fb_cpu.bytes_in_flight / 8 * (worker->product->b->type == FB_FLOAT32 ? 3 : 5);
}

/* It stays within the matrix, since each prefetch from a page that is not mapped walks the page tables. */
uintptr_t fb_next_slice(const fb_worker *worker, int64_t panel, int panels, int64_t end) {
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
    const fb_slab *slab = &worker->slab;
    const int64_t start = end < slab->window.col + slab->window.cols ? end : slab->window.col;
    return (int)fb_ceil_div(fb_slice_end(worker, start, fb_shared_depth(worker)) - start, FB_STEP);
}

/* Unless the product is small, `out` is not in L2. Nor are the sums that an earlier slab left. */
static void aim_at_sums(const fb_worker *worker, const fb_slice *s, fb_prefetch *prefetch) {
    const fb_view *out = &worker->product->out;
    const fb_matrix *b = worker->product->b;
    fb_rows rows = s->sums;
    if (s->end == b->k && fb_view_has_float_rows(out) && fb_is_out_far(worker->product))
        rows = fb_out_rows(out, worker->slab.window.row, s->panel);
    else if (!s->k || s->k > worker->slab.window.col)
        return;
    prefetch->sums_stride = rows.stride * (ptrdiff_t)sizeof(float);
    prefetch->sums = (uintptr_t)rows.data + (uintptr_t)(worker->set->tile_rows * prefetch->sums_stride);
}

/* Each stream runs through a part of the group's panels. Short ones make that so brief that starting it would
 * show, so they are prefetched whole, and the last tiles turn to the next group. Returns the distance. */
static int64_t lead_streams(const fb_worker *worker, int64_t panel, int panels, int64_t distance,
                            fb_prefetch *prefetch) {
    const fb_matrix *b = worker->product->b;
    const int64_t stride = b->panel_stride;
    const int64_t longest = distance * (fb_formats[b->type].size == 1 ? 2 : 1) + FB_LINE;
    if ((panel + panels) * FB_PANEL >= b->n || stride > longest || !stride)
        return distance;
    const int64_t passes =
        fb_div(panels, prefetch->takes_twos ? 2 : fb_tile_panels(worker, worker->slab.window.rows));
    const int64_t lead = fb_max(fb_min(fb_div(distance + stride / 2, stride), passes), 1);
    prefetch->late_panel = (int)(passes - lead);
    prefetch->late_jump = (ptrdiff_t)((panels - passes) * stride);
    return lead * stride;
}

FB_INLINE uintptr_t start_of(const fb_worker *worker, const fb_slice *s) {
    return (uintptr_t)fb_panel_at(worker->product->b, s->panel, s->k);
}

/* A tile prefetches only beyond `distance`, and would get the lines before that a few at a time. That shows
 * with a small cold matrix. Float32 loses as much by this in a cache as it gains from memory. */
static void start_streams(const fb_worker *worker, const fb_slice *s, int64_t distance, bool takes_twos) {
    const fb_matrix *b = worker->product->b;
    if (s->panel || s->k || !fb_cpu.likes_l1_prefetches || worker->is_repeat || b->type == FB_FLOAT32 ||
        fb_weight_bytes(b) < fb_cpu.l2_bytes / 32)
        return;
    const int streams =
        takes_twos ? 2 : (int)fb_min(s->panels, fb_tile_panels(worker, worker->slab.window.rows));
    const int64_t length = s->panels / streams * (int64_t)b->panel_stride;
    worker->set->prefetch_streams(start_of(worker, s), (ptrdiff_t)length, streams,
                                  (int)fb_min(distance, length));
}

static void aim_stream(const fb_worker *worker, const fb_slice *s, fb_prefetch *prefetch) {
    const uintptr_t here = start_of(worker, s);
    if (wants_second_stream(worker)) {
        prefetch->address = fb_next_slice(worker, s->panel, 1, s->end);
        prefetch->second_line = fb_ceil_div(s->end - s->k, FB_STEP) * prefetch->step / 2;
        prefetch->step /= 2;
    } else if (wants_split_chunks(worker)) {
        /* One stream for each half of the chunk that starts a little over half a chunk ahead. */
        prefetch->step /= 2;
        prefetch->second_line = prefetch->leap = prefetch->step * (fb_chunk_of(&worker->slab) / FB_STEP);
        prefetch->address = here + (uintptr_t)(prefetch->leap + prefetch->leap / 4);
    } else if (wants_l2_stream(worker, s->panels)) {
        prefetch->address = here + (uintptr_t)l2_stream_distance(worker);
        prefetch->to_l2 = true;
    } else {
        prefetch->takes_twos = wants_twos(worker, s->panels);
        const int64_t distance =
            prefetch->takes_twos ? distance_in_twos(worker) : stream_distance(worker, s->panels);
        start_streams(worker, s, distance, prefetch->takes_twos);
        prefetch->address = here + (uintptr_t)lead_streams(worker, s->panel, s->panels, distance, prefetch);
    }
}

static int steps_of(const fb_slice *s) { return (int)fb_max(fb_ceil_div(s->end - s->k, FB_STEP), 1); }

FB_INLINE void set_step(const fb_slab *slab, int bytes, fb_prefetch *prefetch) {
    prefetch->step = bytes;
    prefetch->second_line = (bytes << slab->is_dot) / FB_STEP;
}

FB_INLINE int bytes_of_step(const fb_matrix *b) { return FB_STEP * FB_PANEL * fb_formats[b->type].size; }

void fb_aim_at_own_slice(const fb_worker *worker, const fb_slice *s, int rows, fb_prefetch *prefetch) {
    const int64_t distance =
        fb_div(fb_cpu.bytes_in_flight / 2, fb_min(s->panels, fb_tile_panels(worker, rows)));
    set_step(&worker->slab, bytes_of_step(worker->product->b), prefetch);
    prefetch->address = start_of(worker, s) + (uintptr_t)distance;
    worker->set->prefetch_streams(start_of(worker, s), prefetch->panel_stride, s->panels,
                                  (int)fb_min(distance, steps_of(s) * prefetch->step));
}

void fb_aim_prefetch(const fb_worker *worker, const fb_slice *s, int tiles, fb_prefetch *prefetch) {
    const fb_matrix *b = worker->product->b;
    const fb_slab *slab = &worker->slab;
    const int step_bytes = bytes_of_step(b);
    *prefetch = (fb_prefetch){.panel_stride = (ptrdiff_t)b->panel_stride};
    set_step(slab, step_bytes, prefetch);
    if (slab->doubled) {
        fb_aim_doubled_prefetch(worker, s, prefetch);
        if (!slab->is_interleaved)
            start_streams(worker, s, prefetch->address - start_of(worker, s), true);
        return;
    }
    if (fb_is_streaming(slab, tiles)) {
        aim_stream(worker, s, prefetch);
        return;
    }

    /* Only the first pass over a slice would wait for memory, so each tile fetches a share of the next one.
     */
    const int steps = steps_of(s), exempt = fb_fetches_own_slice(worker, s, tiles);
    prefetch->address = fb_next_slice(worker, s->panel, s->panels, s->end);
    prefetch->left = next_steps(worker, s->end) * step_bytes;
    set_step(slab, (int)fb_min(fb_ceil_div(prefetch->left, steps * (tiles - exempt)), step_bytes), prefetch);
    prefetch->share = prefetch->step * steps;
    prefetch->address -= (uintptr_t)(exempt * prefetch->share);
    prefetch->left += exempt * prefetch->share;
    aim_at_sums(worker, s, prefetch);
}

void fb_spread_prefetch(const fb_worker *worker, const fb_slice *s, int64_t row, int tiles, fb_tile *tile) {
    const int rows = worker->set->tile_rows, width = worker->set->tile_panels, steps = steps_of(s);
    fb_prefetch *prefetch = &tile->prefetch;
    const fb_view *out = &worker->product->out;
    if (s->end == worker->product->b->k && out->col_stride == fb_formats[out->type].size) {
        prefetch->sums = (uintptr_t)fb_view_at(out, row, s->panel * FB_PANEL);
        prefetch->sums_stride = (ptrdiff_t)out->row_stride;
    } else {
        prefetch->sums = (uintptr_t)tile->sums.data;
        prefetch->sums_stride = tile->sums.stride * (ptrdiff_t)sizeof(float);
    }
    const int steps_to_store = (int)fb_min(steps, fb_chunk_of(&worker->slab) / FB_STEP);
    prefetch->piece_steps = (int)fb_min(steps_to_store / rows, ROW_STEPS);
    prefetch->first_steps = steps_to_store - rows * prefetch->piece_steps;

    /* A core that is shared with another thread is short of instruction slots, so if a line for each step is
     * enough, the tiles take turns at the panels. */
    const int64_t rounds = fb_div(tiles, width);
    if (prefetch->step && prefetch->left <= rounds * steps * FB_LINE) {
        prefetch->step = (ptrdiff_t)fb_ceil_div(prefetch->left, rounds * steps);
        prefetch->share = prefetch->step * steps;
        prefetch->lone_panels = width;
    }
}
