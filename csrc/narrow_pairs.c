/* A narrow matrix by the dot instructions, which take K a piece at a time so that its columns stay in L1. */
#include "gemm.h"

enum {
    PIECE = 4 * FB_CHUNK, /* changing it changes the results' bits */
    STEP_DEPTH = FB_STEP * FB_PANEL,
    COLUMN_STRIDE = PIECE / 2 + FB_PANEL,
    ROW_STRIDE = PIECE + FB_PANEL,
    CONVERTED_ROWS = 16,
    ROWS_IN_TWO_PASSES = 64, /* whose pieces stay in L2 */
};

/* With fewer columns or a short K, float32 is about as quick. Blocks would need their weights rounded. */
bool fb_takes_pair_dots(const fb_kernel_set *set, const fb_product *product) {
    const fb_matrix *b = product->b;
    return set->multiply_pair_dots && product->allow_bfloat16 && fb_formats[b->type].dot != FB_DECODE_NONE &&
           b->grid_rows <= 1 && b->n > 6 && b->k >= FB_CHUNK;
}

static void load_weights(const fb_worker *worker, int64_t k, fb_pair_dots *dots) {
    const fb_matrix *b = worker->product->b;
    if (b->type == FB_BFLOAT16) {
        dots->weights = fb_narrow_column_at(b, 0, k);
        dots->column_stride = (ptrdiff_t)b->panel_stride;
        return;
    }
    float *pairs = worker->scratch->widened;
    dots->weights = (const uint8_t *)pairs;
    dots->column_stride = COLUMN_STRIDE * sizeof(float);
    for (int col = 0; col < b->n; col++, pairs += COLUMN_STRIDE) {
        worker->set->decoders[fb_formats[b->type].dot].widen(
            fb_narrow_column_at(b, col, k), fb_code_table_of(b->type),
            (int)fb_ceil_div(dots->depth, STEP_DEPTH), 1, pairs);
        if (fb_column_has_nan(b, col))
            *pairs = fb_float_from_bits(FB_NAN_BITS);
    }
}

static void load_rows(const fb_worker *worker, fb_window window, fb_pair_dots *dots) {
    const fb_view *a = &worker->product->a;
    dots->rows = window.rows;
    if (fb_has_pairable_rows(a)) {
        dots->a = fb_view_at(a, window.row, window.col);
        dots->a_stride = (ptrdiff_t)a->row_stride;
        dots->type = a->type;
        return;
    }
    fb_read_window(worker->set, a, window, FB_READ_NEAREST, worker->scratch->slab, ROW_STRIDE);
    dots->a = (const char *)worker->scratch->slab;
    dots->a_stride = ROW_STRIDE * sizeof(float);
    dots->type = FB_FLOAT32;
}

/* Too many columns for a tile go in two passes, the first of them even. */
static void multiply_columns(const fb_worker *worker, fb_pair_dots dots) {
    const int cols = (int)worker->product->b->n;
    dots.cols = cols <= FB_MOST_PAIR_COLUMNS ? cols : (cols + 3) / 4 * 2;
    worker->set->multiply_pair_dots(&dots);
    if (dots.cols == cols)
        return;
    dots.weights += dots.cols * dots.column_stride;
    dots.sums.data += dots.cols;
    dots.cols = cols - dots.cols;
    worker->set->multiply_pair_dots(&dots);
}

void fb_add_pair_dots(const fb_worker *worker, int64_t row, int rows, fb_rows sums) {
    const fb_matrix *b = worker->product->b;
    const int at_once = !fb_has_pairable_rows(&worker->product->a) ? CONVERTED_ROWS
                        : b->n > FB_MOST_PAIR_COLUMNS              ? ROWS_IN_TWO_PASSES
                                                                   : rows;
    fb_pair_dots dots;
    for (int64_t k = 0; k < b->k; k += PIECE) {
        dots.depth = (int)fb_min(PIECE, b->k - k);
        load_weights(worker, k, &dots);
        for (int done = 0; done < rows; done += at_once) {
            load_rows(worker, (fb_window){row + done, k, (int)fb_min(at_once, rows - done), dots.depth},
                      &dots);
            dots.sums = (fb_rows){sums.data + done * sums.stride, sums.stride};
            multiply_columns(worker, dots);
        }
    }
}
