/* Decodes a narrow matrix's columns: into scratch, or in registers for a lone row. */
#include "gemm.h"

enum { STEP_DEPTH = FB_STEP * FB_PANEL, MOST_LEAD = 1024 };

static fb_blocks blocks_from(const fb_matrix *b, int col, int64_t k) {
    const int64_t grid_row = fb_div(k, b->block_k);
    return (fb_blocks){b->scales + fb_scale_index(b, grid_row, fb_div(col, b->block_n)),
                       (grid_row + 1) * b->block_k - k, b->block_k};
}

/* A block has only a few steps of each chain, so its weights are scaled instead of their sums. */
static void widen_column(const fb_worker *worker, int col, int64_t k, int steps, float *values) {
    const fb_matrix *b = worker->product->b;
    const uint8_t *codes = fb_narrow_column_at(b, col, k);
    if (b->type == FB_FLOAT32) {
        memcpy(values, codes, (size_t)steps * STEP_DEPTH * sizeof *values);
        return;
    }
    const fb_route route = fb_general_route(worker->set, b->type);
    const fb_decoder_kernels *kernels = &worker->set->decoders[route.decoder];
    if (b->grid_rows <= 1) {
        kernels->widen(codes, fb_code_table_of(b->type), steps, fb_gain_factor(route), values);
        return;
    }
    const fb_blocks blocks = blocks_from(b, col, k);
    kernels->widen_blocks(codes, fb_code_table_of(b->type), steps, fb_gain_factor(route), &blocks, values);
}

fb_runs fb_load_columns(const fb_worker *worker, int first, int count, int64_t k, int depth,
                        bool end_to_end) {
    const fb_matrix *b = worker->product->b;
    if (b->type == FB_FLOAT32 && !end_to_end)
        return (fb_runs){(const float *)fb_narrow_column_at(b, first, k), (ptrdiff_t)b->panel_stride / 4, 1,
                         count};
    const int steps = (int)fb_ceil_div(depth, STEP_DEPTH);
    const ptrdiff_t stride = end_to_end ? steps * STEP_DEPTH : fb_slab_stride(steps * STEP_DEPTH);
    float *values = worker->scratch->widened;
    for (int col = first; col < first + count; col++, values += stride) {
        widen_column(worker, col, k, steps, values);
        if (fb_column_has_nan(b, col))
            *values = fb_float_from_bits(FB_NAN_BITS);
    }
    return (fb_runs){worker->scratch->widened, stride, 1, count};
}

/* With a short K, starting and ending the columns costs as much as this saves. */
bool fb_can_decode_for_row(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    return b->n >= 4 && b->k >= 2 * FB_CHUNK && !b->has_nan &&
           worker->set->decoders[fb_general_route(worker->set, b->type).decoder].row_dots;
}

/* The last four columns overlap those before them. */
void fb_add_row_dots(const fb_worker *worker, const float *a, int64_t k, int depth, float *sums) {
    const fb_matrix *b = worker->product->b;
    const fb_route route = fb_general_route(worker->set, b->type);
    const int steps = (depth % FB_PANEL ? depth - FB_PANEL : depth) / STEP_DEPTH;
    fb_row_dots dots = {.a = a,
                        .stride = (ptrdiff_t)b->panel_stride,
                        .lead = worker->is_repeat ? 0 : (int)fb_min(fb_piece_depth(b), MOST_LEAD),
                        .table = fb_code_table_of(b->type),
                        .factor = fb_gain_factor(route),
                        .steps = steps,
                        .rest_depth = depth - steps * STEP_DEPTH};
    if (!k && fb_cpu.likes_l1_prefetches) /* or the lines before the lead would come a few at a time */
        worker->set->prefetch_streams((uintptr_t)fb_narrow_column_at(b, 0, 0), dots.stride, (int)b->n,
                                      dots.lead);
    if (dots.rest_depth)
        dots.rest = fb_load_columns(worker, 0, (int)b->n, k + steps * STEP_DEPTH, dots.rest_depth, false);
    for (int col = 0; col < b->n; col += 4) {
        const int first = (int)fb_min(col, b->n - 4);
        dots.unwanted = col - first;
        dots.weights = fb_narrow_column_at(b, first, k);
        dots.rest.data = worker->scratch->widened + first * dots.rest.stride;
        if (b->grid_rows > 1) {
            dots.blocks = blocks_from(b, first, k);
            for (int i = 1; i < 4; i++)
                dots.scale_places[i] = blocks_from(b, first + i, k).scales - dots.blocks.scales;
        }
        float totals[4];
        worker->set->decoders[route.decoder].row_dots(&dots, totals);
        for (int i = dots.unwanted; i < 4; i++)
            sums[first + i] += totals[i];
    }
}
