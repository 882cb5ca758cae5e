/* A matrix of a few long columns would leave most of a panel's lanes idle, so its lanes run along k.
 * That is another order of summation, but like the usual one it is fixed by the matrix alone. */
#include "gemm.h"

enum {
    MOST_COLUMNS = 4,
    DEPTH = 8 * FB_CHUNK,
    TRANSPOSED_COLUMNS = 8, /* a whole square on every ISA */
    COLUMN_STRIDE = DEPTH + FB_PANEL,
};

bool fb_is_narrow(const fb_matrix *b) {
    return b->grid_rows <= 1 && b->n <= MOST_COLUMNS && b->k >= 64 * b->n;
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

static void load_columns(const fb_worker *worker, int64_t k, int depth, float *columns) {
    const fb_matrix *b = worker->product->b;
    const fb_route route = fb_general_route(worker->set, b->type);
    fb_widen_kernel *widen = worker->set->decoders[route.decoder].widen;
    for (int done = 0; done < depth; done += FB_CHUNK) {
        const int rows = (int)fb_min(FB_CHUNK, depth - done);
        const uint8_t *weights = fb_panel_at(b, 0, k + done);
        if (widen) {
            widen(weights, fb_code_table_of(b->type), (int)fb_ceil_div(rows, FB_STEP), fb_gain_factor(route),
                  worker->scratch->widened);
            weights = (const uint8_t *)worker->scratch->widened;
        }
        worker->set->transpose((const char *)weights, FB_PANEL * sizeof(float), rows, TRANSPOSED_COLUMNS,
                               columns + done, COLUMN_STRIDE);
    }
}

void fb_multiply_narrow(const fb_worker *worker, int64_t row, int rows) {
    const fb_matrix *b = worker->product->b;
    float *columns = worker->scratch->slab, *sums = worker->scratch->sums;
    memset(sums, 0, (size_t)rows * FB_PANEL * sizeof *sums);
    for (int64_t k = 0; k < b->k; k += DEPTH) {
        const int depth = (int)fb_min(DEPTH, b->k - k);
        load_columns(worker, k, depth, columns);
        for (int i = 0; i < rows; i += FB_DOT_ROWS)
            add_dots(worker, (fb_window){row + i, k, (int)fb_min(FB_DOT_ROWS, rows - i), depth}, columns,
                     sums + i * FB_PANEL);
    }
    if (b->scales) {
        fb_panel_scales(b, 0, 0, 1, worker->scratch->scales);
        worker->set->scale_rows(sums, rows, worker->scratch->scales);
    }
    const float *bias = fb_load_bias(worker, 0, 1);
    enum { ROWS_AT_ONCE = FB_TILE_FLOATS / FB_PANEL };
    for (int i = 0; i < rows; i += ROWS_AT_ONCE)
        fb_finish_tile(worker, (fb_strips){sums + i * FB_PANEL, FB_PANEL, 0}, bias, row + i,
                       (int)fb_min(ROWS_AT_ONCE, rows - i), 0, 1);
}
