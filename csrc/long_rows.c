/* A lone panel by long rows of a large `a`, which memory serves faster whole than a chunk at a time. So each
 * tile of kernels/shuffled.h goes a long way along K, and takes the weights from L2. */
#include "cpu.h"
#include "gemm.h"

enum { SPAN = FB_WIDENED_SLICES * FB_SLICE_FLOATS / FB_PANEL }; /* of K, which scratch holds widened */

/* From L3, or with shorter rows, slices that stay in L1 are quicker. */
bool fb_suits_long_rows(const fb_kernel_set *set, const fb_product *product) {
    const fb_matrix *b = product->b;
    if (b->n > FB_PANEL || b->is_narrow || b->grid_rows > 1 || !fb_has_long_rows_in_memory(product))
        return false;
    return fb_can_shuffle(set) && fb_view_has_float_rows(&product->a) && !fb_quad_rows(set, product) &&
           !fb_takes_dot(set, product) && !fb_takes_amx(set, product);
}

/* Each chunk prefetches the next, and the last what follows the `gap`. */
static void multiply_tile(const fb_kernel_set *set, fb_plain tile, int depth, ptrdiff_t gap) {
    for (int left = depth; left > 0; left -= FB_CHUNK) {
        fb_plain chunk = tile;
        chunk.depth = (int)fb_min(left, FB_CHUNK);
        chunk.lead = FB_CHUNK + (left > FB_CHUNK ? 0 : gap);
        set->multiply_shuffled(&chunk);
        tile.a += chunk.depth;
        tile.weights += chunk.depth * FB_LINE;
    }
}

/* A tile's rows lie far apart, so that each stream runs on into a row of the next tile. */
void fb_multiply_long_rows(const fb_worker *worker, int64_t row, int rows) {
    const fb_view *a = &worker->product->a;
    const fb_matrix *b = worker->product->b;
    const ptrdiff_t stride = (ptrdiff_t)(a->row_stride / 4);
    const int tiles = (int)fb_ceil_div(rows, FB_SHUFFLED_TILE_ROWS);
    float *sums = memset(worker->scratch->sums, 0, (size_t)rows * FB_LINE);
    fb_plain tile = {.a_stride = tiles * stride, .scales = fb_no_scales, .cols = FB_PANEL, .is_far = true};
    if (b->scales) {
        tile.scales.data = worker->scratch->scales;
        fb_panel_scales(b, 0, 1, 0, 1, tile.scales.data);
    }
    for (int64_t k = 0; k < b->k; k += SPAN) {
        const int depth = (int)fb_min(b->k - k, SPAN);
        tile.weights = (const uint8_t *)fb_load_panel(worker, 0, k, depth);
        for (int first = 0; first < tiles; first++) {
            tile.a = (const float *)fb_view_at(a, row + first, k);
            tile.rows = (int)fb_ceil_div(rows - first, tiles);
            tile.addend = tile.sums = tile.result = (fb_rows){sums + first * FB_PANEL, tiles * FB_PANEL};
            multiply_tile(worker->set, tile, depth, stride - depth);
        }
    }
    const fb_columns columns = fb_columns_with_bias(worker, 0, 1);
    fb_finish_tile(worker, (fb_rows){sums, FB_PANEL}, &columns, row, rows);
}
