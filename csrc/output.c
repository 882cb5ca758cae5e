/* From a tile's finished sums to `out`. */
#include "gemm.h"

const float *fb_load_bias(const fb_worker *worker, int64_t panel, int panels) {
    const fb_product *product = worker->product;
    if (!product->bias.data)
        return NULL;
    float *buffer = worker->scratch->bias;
    const int cols = fb_columns_in(product, panel, panels);
    if (cols == panels * FB_PANEL)
        return fb_read_row(worker->set, &product->bias, 0, panel * FB_PANEL, cols, FB_READ_NEAREST, buffer);
    memset(buffer, 0, (size_t)panels * FB_PANEL * sizeof *buffer);
    fb_read_window(worker->set, &product->bias, (fb_window){0, panel * FB_PANEL, 1, cols}, FB_READ_NEAREST,
                   buffer, 0);
    return buffer;
}

static void restore_nan_columns(const fb_matrix *b, fb_rows sums, int rows, int64_t panel, int panels) {
    for (int i = 0; i < panels; i++)
        for (int col = 0; col < FB_PANEL; col++)
            if (b->nan_columns[panel + i] >> col & 1)
                for (int row = 0; row < rows; row++)
                    sums.data[i * FB_PANEL + row * sums.stride + col] = fb_float_from_bits(FB_NAN_BITS);
}

static void finish(const fb_worker *worker, fb_rows sums, const float *bias, fb_rows result, int rows,
                   int panels, int edge_cols) {
    const fb_product *product = worker->product;
    const fb_epilogue epilogue = {sums,     result, bias, product->alpha, product->beta, product->activation,
                                  edge_cols};
    worker->set->finish(&epilogue, rows, panels);
}

/* Long columns go a few at a time, since their lines may all fall into the same cache sets. */
static void write_result(const fb_worker *worker, fb_window window, const float *result, int stride) {
    const fb_view *out = &worker->product->out, transposed = fb_view_transposed(out);
    if (!fb_view_has_float_rows(&transposed) || window.cols == 1) {
        fb_write_window(out, window, result, stride);
        return;
    }
    const int at_once =
        out->col_stride > 4 * FB_LINE || out->col_stride < 0 ? (int)fb_min(window.cols, 8) : window.cols;
    for (int next = 0; next < window.cols; next += at_once) {
        const int col = (int)fb_min(next, window.cols - at_once);
        worker->set->transpose((const char *)(result + col), stride * (int64_t)sizeof *result, window.rows,
                               at_once, (float *)fb_view_at(out, window.row, window.col + col),
                               (ptrdiff_t)(out->col_stride / 4));
    }
}

/* For any `out`. The `rows` by `panels` vectors of sums, end to end, hold `window` with this stride. */
static void finish_in_scratch(const fb_worker *worker, fb_rows sums, const float *bias, int rows, int panels,
                              fb_window window, int stride) {
    const fb_view *out = &worker->product->out;
    float *result = worker->scratch->result;
    const int width = panels * FB_PANEL;
    if (worker->product->beta != 0) {
        memset(result, 0, (size_t)(rows * width) * sizeof *result);
        fb_read_window(worker->set, out, window, FB_READ_NEAREST, result, stride);
    }
    finish(worker, sums, bias, (fb_rows){result, width}, rows, panels, 0);
    if (out->type != FB_FLOAT32)
        worker->set->encode(out->type, false, result, rows * width, result);
    write_result(worker, window, result, stride);
}

/* Returns how many of the panels it took. It overwrites their sums. */
static int finish_in_16_bits(const fb_worker *worker, fb_rows sums, const float *bias, int64_t row, int rows,
                             int64_t panel, int panels) {
    const fb_product *product = worker->product;
    const fb_view *out = &product->out;
    if (out->type == FB_FLOAT32 || out->col_stride != 2 || out->swapped || product->beta != 0)
        return 0;
    const int taken = worker->set->has_masks ? panels : fb_whole_panels(product, panel, panels);
    const int cols = fb_columns_in(product, panel, taken);
    /* Idle lanes are left alone, since finishing them over and over would make them subnormal, and slow. */
    if (!fb_has_no_epilogue(product))
        finish(worker, sums, bias, sums, rows, cols / FB_PANEL, cols % FB_PANEL);
    worker->set->narrow_result(out->type, sums, rows, cols, fb_view_at(out, row, panel * FB_PANEL),
                               (ptrdiff_t)out->row_stride);
    return taken;
}

void fb_finish_tile(const fb_worker *worker, fb_rows sums, const fb_columns *columns, int64_t row, int rows) {
    const fb_product *product = worker->product;
    const int64_t panel = columns->panel;
    const int panels = columns->panels;
    const float *bias = columns->bias;
    if (product->b->has_nan)
        restore_nan_columns(product->b, sums, rows, panel, panels);
    const int direct = fb_direct_panels(product, panel, panels);
    /* With shorter rows, each one's masked load would wait for the last one's store. */
    const bool masks_edge = direct < panels && worker->set->has_masks &&
                            fb_view_has_float_rows(&product->out) &&
                            (product->beta == 0 || product->out.cols > FB_PANEL);
    if (direct || masks_edge)
        finish(worker, sums, bias, fb_out_rows(&product->out, row, panel), rows, direct,
               masks_edge ? fb_columns_in(product, panel + direct, 1) : 0);
    const int done = direct ? direct : finish_in_16_bits(worker, sums, bias, row, rows, panel, panels);
    const int rest = panels - done;
    if (!rest || masks_edge)
        return;
    sums.data += done * FB_PANEL;
    const int most_rows = FB_TILE_FLOATS / FB_PANEL / rest;
    for (int first = 0; first < rows; first += most_rows, sums.data += most_rows * sums.stride) {
        const fb_window window = {row + first, (panel + done) * FB_PANEL,
                                  (int)fb_min(rows - first, most_rows),
                                  fb_columns_in(product, panel + done, rest)};
        finish_in_scratch(worker, sums, bias ? bias + done * FB_PANEL : NULL, window.rows, rest, window,
                          rest * FB_PANEL);
    }
}

const float *fb_repeated(const float *values, int width, float *lanes) {
    for (int lane = 0; values && lane < FB_PANEL; lane++)
        lanes[lane] = values[lane & (width - 1)];
    return values ? lanes : NULL;
}

void fb_finish_dense_rows(const fb_worker *worker, float *sums, int64_t row, int rows) {
    const int cols = (int)worker->product->b->n, width = fb_dense_width(cols), most = FB_TILE_FLOATS / width;
    if (fb_has_no_epilogue(worker->product) && worker->product->out.type == FB_FLOAT32) {
        write_result(worker, (fb_window){row, 0, rows, cols}, sums, width);
        return;
    }
    if (width == cols && fb_suits_finishing_end_to_end(worker->product, rows)) {
        fb_finish_end_to_end(worker, sums, row, rows);
        return;
    }
    float lanes[FB_PANEL];
    const float *bias = fb_repeated(fb_load_bias(worker, 0, 1), width, lanes);
    for (int done = 0; done < rows; done += most) {
        const fb_window window = {row + done, 0, (int)fb_min(rows - done, most), cols};
        finish_in_scratch(worker, (fb_rows){sums + done * width, FB_PANEL}, bias,
                          (int)fb_ceil_div(window.rows * width, FB_PANEL), 1, window, width);
    }
}
