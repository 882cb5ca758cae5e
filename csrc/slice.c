/* Prepares one chunk of a few panels for the tiles: its weights, its segments and their scales. */
#include "gemm.h"

static const float ones[FB_PANEL] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

/* Cuts the chunk where a row of blocks ends, and returns the first segment's row in the grid. */
static int64_t cut_segments(const fb_matrix *b, int64_t k, fb_tile *tile) {
    const int64_t grid_row = k / b->block_k;
    int64_t steps = tile->steps[0], left_in_block = (b->block_k - k % b->block_k) / FB_STEP;
    for (tile->segments = 0; steps > 0; steps -= left_in_block, left_in_block = b->block_k / FB_STEP)
        tile->steps[tile->segments++] = (int)fb_min(steps, left_in_block);
    return grid_row;
}

static void find_scales(const fb_worker *worker, int64_t panel, int panels, int64_t k, fb_tile *tile) {
    const fb_matrix *b = worker->product->b;
    if (!b->scales || fb_scales_each_weight(b)) {
        tile->scales = (fb_strips){(float *)ones, 0, 0};
        return;
    }
    const int64_t grid_row = b->grid_rows > 1 ? cut_segments(b, k, tile) : 0;
    if (b->block_n == 1) {
        float *in_place = b->scales + fb_scale_index(b, grid_row, panel * FB_PANEL);
        tile->scales = (fb_strips){in_place, FB_PANEL, (ptrdiff_t)b->grid_rows * FB_PANEL};
        return;
    }
    const bool is_one_block = panel * FB_PANEL % b->block_n + panels * FB_PANEL <= b->block_n;
    tile->scales =
        (fb_strips){worker->scratch->scales, FB_PANEL, is_one_block ? 0 : FB_MAX_SEGMENTS * FB_PANEL};
    for (int i = 0; i < (is_one_block ? 1 : panels); i++)
        fb_panel_scales(b, panel + i, grid_row, tile->segments,
                        tile->scales.data + i * tile->scales.panel_stride);
}

static void scale_each_weight(const fb_worker *worker, int64_t panel, int64_t k, int64_t end,
                              float *weights) {
    const fb_matrix *b = worker->product->b;
    while (k < end) {
        int rows = (int)fb_min(end - k, b->block_k - k % b->block_k);
        fb_panel_scales(b, panel, k / b->block_k, 1, worker->scratch->scales);
        worker->set->scale_rows(weights, rows, worker->scratch->scales);
        weights += rows * FB_PANEL;
        k += rows;
    }
}

fb_multiply_kernel *fb_prepare_slice(const fb_worker *worker, int64_t panel, int panels, int64_t k,
                                     fb_tile *tile) {
    const fb_matrix *b = worker->product->b;
    const fb_slab *slab = &worker->slab;
    const fb_decoder_kernels *kernels = &worker->set->decoders[slab->route.decoder];
    const int64_t end = fb_min(k + FB_CHUNK, b->k);
    const int steps = (int)fb_ceil_div(end - k, FB_STEP);

    tile->table = fb_code_table_of(b->type);
    tile->segments = 1;
    tile->steps[0] = steps;
    if (!slab->widens) {
        tile->weights = fb_panel_at(b, panel, k);
        tile->panel_stride = (ptrdiff_t)b->panel_stride;
        find_scales(worker, panel, panels, k, tile);
        return kernels->multiply;
    }

    const int panel_floats = steps * FB_PANEL * (slab->is_dot ? FB_STEP / 2 : FB_STEP);
    const float factor = fb_float_from_bits(fb_power_of_two_bits(slab->route.gain));
    for (int i = 0; i < panels; i++) {
        float *widened = worker->scratch->widened + i * panel_floats;
        kernels->widen(fb_panel_at(b, panel + i, k), tile->table, steps, factor, widened);
        if (fb_scales_each_weight(b))
            scale_each_weight(worker, panel + i, k, end, widened);
    }
    tile->weights = (const uint8_t *)worker->scratch->widened;
    tile->panel_stride = panel_floats * (ptrdiff_t)sizeof(float);
    find_scales(worker, panel, panels, k, tile);
    return worker->set->decoders[slab->is_dot ? FB_DECODE_DOT_BF16 : FB_DECODE_F32].multiply;
}
