/* Prepares a slice for the tiles: its weights, its segments and their scales. */
#include "gemm.h"

enum { MOST_UNSTAGGERED_DEPTH = FB_LEAST_STAGGERED_BYTES / FB_LINE - FB_STEP };

static FB_CACHE_ALIGNED const float zeros[FB_MAX_BARE_GROUP * FB_PANEL] = {0};
const fb_rows fb_no_sums = {(float *)zeros, 0};

static FB_CACHE_ALIGNED const float ones[FB_PANEL] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
const fb_strips fb_no_scales = {(float *)ones, 0, 0};

/* Segments end where a chunk or a block does. Summing a chunk's segments apart keeps the error small, however
 * many blocks K has. */
static void cut_segments(int64_t depth, int64_t first_block, int64_t block, int chunk, fb_tile *tile) {
    const fb_rows *total = &tile->addend;
    fb_segment *segment = tile->segments;
    int64_t k = 0, left_in_block = first_block;
    int scale_row = 0;
    do {
        const int64_t length = fb_min(fb_min(left_in_block, depth - k), chunk - (k & (chunk - 1)));
        const bool opens_chunk = !(k & (chunk - 1));
        k += length;
        const bool closes_chunk = !(k & (chunk - 1)) || k == depth, is_alone = opens_chunk && closes_chunk;
        *segment++ = (fb_segment){
            .steps = (int)fb_ceil_div(length, FB_STEP),
            .scale_row = scale_row,
            .from = is_alone      ? total
                    : opens_chunk ? &fb_no_sums
                                  : &tile->partial,
            .to = is_alone ? &tile->sums : &tile->partial,
            .total = closes_chunk && !is_alone ? total : NULL,
        };
        if (closes_chunk)
            total = &tile->sums;
        if ((left_in_block -= length) == 0) {
            scale_row++;
            left_in_block = block;
        }
    } while (k < depth);
    tile->segment_count = (int)(segment - tile->segments);
}

static int scale_rows_of(const fb_tile *tile) {
    return tile->segments[tile->segment_count - 1].scale_row + 1;
}

void fb_find_segments(const fb_worker *worker, int64_t panel, int panels, int64_t k, int64_t end,
                      fb_tile *tile) {
    const fb_matrix *b = worker->product->b;
    const bool has_scales = b->scales && !fb_scales_each_weight(b),
               scales_change = has_scales && b->grid_rows > 1;
    const int64_t grid_row = scales_change ? fb_div(k, b->block_k) : 0;
    cut_segments(end - k, scales_change ? (grid_row + 1) * b->block_k - k : INT64_MAX, b->block_k,
                 fb_chunk_of(&worker->slab), tile);
    /* Long rows lie an odd number of lines apart, or they would share a few cache sets. */
    tile->partial = (fb_rows){worker->scratch->segment_sums, (panels > 8 ? panels | 1 : panels) * FB_PANEL};

    if (!has_scales) {
        tile->scales = fb_no_scales;
    } else if (b->block_n == 1) {
        float *in_place = b->scales + fb_scale_index(b, grid_row, panel * FB_PANEL);
        tile->scales = (fb_strips){in_place, FB_PANEL, (ptrdiff_t)b->grid_rows * FB_PANEL};
    } else {
        const bool is_one_block =
            fb_div(panel * FB_PANEL, b->block_n) == fb_div((panel + panels) * FB_PANEL - 1, b->block_n);
        const ptrdiff_t panel_stride = is_one_block ? 0 : scale_rows_of(tile) * FB_PANEL;
        tile->scales = (fb_strips){worker->scratch->scales, FB_PANEL, panel_stride};
        fb_panel_scales(b, panel, is_one_block ? 1 : panels, grid_row, scale_rows_of(tile),
                        tile->scales.data);
    }
}

static void raise_scales(const fb_worker *worker, int panels, fb_tile *tile) {
    const fb_strips from = tile->scales;
    const int count = scale_rows_of(tile) * FB_PANEL;
    const fb_strips to = {worker->scratch->raised_scales, FB_PANEL, from.panel_stride ? count : 0};
    for (int panel = 0; panel < (from.panel_stride ? panels : 1); panel++)
        for (int i = 0; i < count; i++)
            to.data[panel * to.panel_stride + i] =
                from.data[panel * from.panel_stride + i] * (1 << FB_HEADROOM);
    tile->scales = to;
}

fb_multiply_kernel *fb_use_widened(const fb_worker *worker, fb_tile *tile) {
    tile->weights = (const uint8_t *)tile->widened.data;
    tile->panel_stride = tile->widened.panel_stride * (ptrdiff_t)sizeof(float);
    tile->widened_by = worker->slab.route.decoder;
    return worker->set->decoders[fb_dense_decoder(&worker->slab)].multiply;
}

/* Short panels lie end to end, and so does their room in scratch. */
static void widen_slice(const fb_worker *worker, int64_t panel, int panels, int64_t k, int64_t end,
                        fb_tile *tile) {
    const fb_matrix *b = worker->product->b;
    const fb_decoder_kernels *kernels = &worker->set->decoders[worker->slab.route.decoder];
    const int steps = (int)fb_ceil_div(end - k, FB_STEP);
    const float factor = fb_gain_factor(worker->slab.route);
    const fb_strips to = tile->widened;
    if (fb_scales_short_panels(worker)) {
        kernels->widen_panels(tile->weights, tile->table, steps, panels, factor, &tile->scales, to.data);
        tile->scales = fb_no_scales;
    } else if (b->k <= MOST_UNSTAGGERED_DEPTH && !fb_scales_each_weight(b)) {
        kernels->widen(tile->weights, tile->table, steps * panels, factor, to.data);
    } else {
        for (int i = 0; i < panels; i++) {
            float *widened = to.data + i * to.panel_stride;
            kernels->widen(fb_panel_at(b, panel + i, k), tile->table, steps, factor, widened);
            if (fb_scales_each_weight(b))
                fb_scale_weights(worker->set, b, panel + i, k, end, widened);
        }
    }
}

const float *fb_load_panel(const fb_worker *worker, int64_t panel, int64_t k, int depth) {
    const fb_matrix *b = worker->product->b;
    if (b->type == FB_FLOAT32)
        return (const float *)fb_panel_at(b, panel, k);
    const fb_route route = fb_general_route(worker->set, b->type);
    worker->set->decoders[route.decoder].widen(fb_panel_at(b, panel, k), fb_code_table_of(b->type),
                                               (int)fb_ceil_div(depth, FB_STEP), fb_gain_factor(route),
                                               worker->scratch->widened);
    return worker->scratch->widened;
}

/* See kernels/abreast.h. From memory, a panel's first segments come late, unless the tile has no other. */
static bool suits_abreast(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    if (worker->slab.window.rows > 1 || worker->is_repeat)
        return worker->slab.window.rows == 1;
    const bool has_long_segments = b->grid_rows <= 1 || b->block_k >= FB_CHUNK / 2;
    return fb_formats[b->type].size == 1 && !worker->slab.is_dot && has_long_segments &&
           (b->k >= 16 * FB_CHUNK || b->n <= FB_PANEL);
}

fb_multiply_kernel *fb_prepare_slice(const fb_worker *worker, int64_t panel, int panels, int64_t k,
                                     int64_t end, fb_tile *tile) {
    const fb_matrix *b = worker->product->b;
    const fb_slab *slab = &worker->slab;
    const fb_decoder_kernels *kernels = &worker->set->decoders[slab->route.decoder];
    fb_find_segments(worker, panel, panels, k, end, tile);
    if (slab->has_headroom)
        raise_scales(worker, panels, tile);
    tile->table = fb_code_table_of(b->type);
    tile->weights = fb_panel_at(b, panel, k);
    tile->panel_stride = (ptrdiff_t)b->panel_stride;
    tile->widened_by = FB_DECODE_NONE;
    if (slab->doubled)
        return slab->doubled;
    if (slab->decoding == FB_IN_REGISTERS)
        return suits_abreast(worker) ? kernels->multiply_one_row : kernels->multiply;

    const int steps = (int)fb_ceil_div(end - k, FB_STEP);
    const int panel_floats =
        (int)fb_staggered(steps * FB_PANEL * (slab->is_dot ? FB_STEP / 2 : FB_STEP) * 4) / 4;
    tile->widened = (fb_strips){worker->scratch->widened, FB_PANEL, panel_floats};
    if (slab->decoding == FB_IN_RELAY)
        return kernels->relay;
    if (slab->decoding == FB_BY_FIRST_TILE)
        return kernels->multiply_and_widen;

    widen_slice(worker, panel, panels, k, end, tile);
    return fb_use_widened(worker, tile);
}
