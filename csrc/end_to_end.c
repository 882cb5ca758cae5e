/* The epilogue for short rows of `out` that lie end to end. If their sums lie so too, FB_PANEL rows are whole
 * vectors, and count as one long row. So no lanes are idle, and no load overlaps the store before it. */
#include "gemm.h"

enum {
    CACHED_FLOATS = 6144, /* of sums, which stay in L1 */
    WHOLE_TILE_ROWS = 48, /* whatever the tiles' height */
};

typedef char a_long_row_has_room_for_its_bias[FB_GROUP * FB_PANEL <= FB_MAX_GROUP ? 1 : -1];

/* Whole panels save only the start and end of each row, and a bias must be repeated first. */
bool fb_suits_finishing_end_to_end(const fb_product *product, int rows) {
    const fb_view *out = &product->out;
    const int fewest_rows = out->cols % FB_PANEL == 0 ? 64 : product->bias.data ? FB_PANEL : 2;
    return out->cols < FB_GROUP * FB_PANEL && rows >= fewest_rows && !product->b->has_nan &&
           out->col_stride == fb_formats[out->type].size && out->row_stride == out->cols * out->col_stride;
}

static const float *load_repeated_bias(const fb_worker *worker) {
    const fb_view *source = &worker->product->bias;
    if (!source->data)
        return NULL;
    float *bias = worker->scratch->bias;
    const int cols = (int)source->cols;
    fb_read_window(worker->set, source, (fb_window){0, 0, 1, cols}, FB_READ_NEAREST, bias, 0);
    for (int done = cols; done < FB_PANEL * cols; done *= 2)
        memcpy(bias + done, bias, (size_t)done * sizeof *bias);
    return bias;
}

/* Any rows that are left over make a shorter row of their own. */
static void finish_joined_rows(const fb_worker *worker, float *sums, const float *bias, int64_t row,
                               int rows) {
    const fb_view *out = &worker->product->out;
    fb_product joined = *worker->product;
    fb_worker finisher;
    fb_start_worker(&finisher, worker->set, &joined, worker->scratch, false);
    for (int done = 0; done < rows;) {
        const int each = (int)fb_min(rows - done, FB_PANEL), count = (int)fb_max((rows - done) / FB_PANEL, 1);
        const int cols = each * (int)out->cols;
        joined.out.data = fb_view_at(out, row + done, 0);
        joined.out.rows = count;
        joined.out.cols = cols;
        joined.out.row_stride = each * out->row_stride;
        const fb_columns columns = {0, (int)fb_ceil_div(cols, FB_PANEL), bias};
        fb_finish_tile(&finisher, (fb_rows){sums + done * out->cols, cols}, &columns, 0, count);
        done += each * count;
    }
}

void fb_finish_end_to_end(const fb_worker *worker, float *sums, int64_t row, int rows) {
    finish_joined_rows(worker, sums, load_repeated_bias(worker), row, rows);
}

/* Without masks, a ragged panel runs on into the next row, which only a lone one stores later. */
bool fb_suits_sums_end_to_end(const fb_worker *worker, const fb_plain *p) {
    return p->cols == worker->product->b->n &&
           (worker->set->has_masks || p->cols < FB_PANEL || p->cols % FB_PANEL == 0) &&
           fb_suits_finishing_end_to_end(worker->product, p->rows);
}

void fb_multiply_end_to_end(const fb_worker *worker, fb_plain *p) {
    float *sums = worker->scratch->segment_sums;
    const float *bias = load_repeated_bias(worker);
    const int most_rows = WHOLE_TILE_ROWS * (int)fb_div(CACHED_FLOATS / WHOLE_TILE_ROWS, p->cols);
    int64_t row = worker->slab.window.row;
    for (int rows; p->rows > 0; fb_skip_rows(p, rows), row += rows) {
        fb_plain part = *p;
        part.rows = rows = (int)fb_min(p->rows, most_rows);
        part.sums = (fb_rows){sums, p->cols};
        fb_run_plain(worker, &part);
        finish_joined_rows(worker, sums, bias, row, rows);
    }
}
