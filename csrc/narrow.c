/* A float32 matrix of a few long columns would leave most of a panel's lanes idle, so its lanes run along k.
 * That is another order of summation, but like the usual one it is fixed by the matrix alone. */
#include "gemm.h"

enum {
    MOST_COLUMNS = 4,
    DEPTH = 8 * FB_CHUNK,
    TRANSPOSED_COLUMNS = 8, /* a whole square on every ISA */
    COLUMN_STRIDE = DEPTH + FB_PANEL,
};

bool fb_is_narrow(const fb_matrix *b) {
    return b->type == FB_FLOAT32 && b->n <= MOST_COLUMNS && b->k >= 64 * b->n;
}

static void add_dots(const fb_worker *worker, fb_window window, const float *columns, float *sums) {
    const float *rows[FB_DOT_ROWS];
    for (int i = 0; i < FB_DOT_ROWS; i++)
        rows[i] = i >= window.rows
                      ? rows[0]
                      : fb_read_row(worker->set, &worker->product->a, window.row + i, window.col, window.cols,
                                    FB_READ_NEAREST, worker->scratch->widened + i * DEPTH);
    for (int col = 0; col < worker->product->b->n; col++) {
        float results[FB_DOT_ROWS];
        worker->set->dots(rows, columns + col * COLUMN_STRIDE, window.cols, results);
        for (int i = 0; i < window.rows; i++)
            sums[i * FB_PANEL + col] += results[i];
    }
}

void fb_multiply_narrow(const fb_worker *worker, int64_t row, int rows) {
    const fb_matrix *b = worker->product->b;
    float *columns = worker->scratch->slab, *sums = worker->scratch->sums;
    memset(sums, 0, (size_t)rows * FB_PANEL * sizeof *sums);
    for (int64_t k = 0; k < b->k; k += DEPTH) {
        const int depth = (int)fb_min(DEPTH, b->k - k);
        worker->set->transpose((const char *)fb_panel_at(b, 0, k), FB_PANEL * sizeof(float), depth,
                               TRANSPOSED_COLUMNS, columns, COLUMN_STRIDE);
        for (int i = 0; i < rows; i += FB_DOT_ROWS)
            add_dots(worker, (fb_window){row + i, k, (int)fb_min(FB_DOT_ROWS, rows - i), depth}, columns,
                     sums + i * FB_PANEL);
    }
    const float *bias = fb_load_bias(worker, 0, 1);
    enum { ROWS_AT_ONCE = FB_TILE_FLOATS / FB_PANEL };
    for (int i = 0; i < rows; i += ROWS_AT_ONCE)
        fb_finish_tile(worker, (fb_strips){sums + i * FB_PANEL, FB_PANEL, 0}, bias, row + i,
                       (int)fb_min(ROWS_AT_ONCE, rows - i), 0, 1);
}
