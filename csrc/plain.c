/* Slices for the plain kernel, which suits a small K or N. */
#include "gemm.h"

enum { MOST_ROWS_AT_ONCE = 96 };

/* Stores straight into `out`. Without masks, a ragged panel goes by way of scratch. */
static void store_result(const fb_worker *worker, fb_plain part, int64_t row, int64_t panel) {
    const int direct = (part.cols + (worker->set->has_masks ? FB_PANEL - 1 : 0)) / FB_PANEL;
    fb_plain edge = part;
    fb_skip_panels(&edge, direct);

    part.cols = (int)fb_min(part.cols, direct * FB_PANEL);
    part.sums = part.result;
    if (part.cols)
        worker->set->multiply_plain(&part);
    if (edge.cols > 0) {
        worker->set->multiply_plain(&edge);
        fb_write_window(&worker->product->out,
                        (fb_window){row, (panel + direct) * FB_PANEL, edge.rows, edge.cols}, edge.sums.data,
                        edge.sums.stride);
    }
}

/* If the rows of `out` lie end to end and are shorter than a panel, each whole store runs on into rows that
 * are stored later. That takes all rows but the last few, and moves `p` on to those. With a long K, their
 * short tile would cost more than this saves. */
static int store_overrunning(const fb_worker *worker, fb_plain *p) {
    const int64_t n = worker->product->b->n;
    if (n >= FB_PANEL || p->result.stride != n || p->rows < 2 * FB_PANEL ||
        worker->product->b->k > FB_CHUNK / 2)
        return 0;
    fb_plain part = *p;
    part.rows -= (int)fb_div(FB_PANEL - 1, n);
    part.sums = part.result;
    worker->set->multiply_plain(&part);
    fb_skip_rows(p, part.rows);
    return part.rows;
}

void fb_multiply_plain(const fb_worker *worker, const fb_slice *s, const fb_tile *tile) {
    const fb_product *product = worker->product;
    fb_plain rest = {
        .a = tile->a,
        .a_stride = tile->a_stride,
        .weights = tile->weights,
        .panel_stride = tile->panel_stride,
        .scales = tile->scales,
        .addend = tile->addend,
        .sums = tile->sums,
        .result = tile->sums,
        .rows = worker->slab.window.rows,
        .cols = fb_columns_in(product, s->panel, s->panels),
        .depth = (int)(s->end - s->k),
        .is_first = !s->k,
        .is_bare = !s->k && tile->scales.data == fb_no_scales.data,
    };
    if (s->end < product->b->k) {
        worker->set->multiply_plain(&rest);
        return;
    }

    if (fb_view_has_float_rows(&product->out))
        rest.result = fb_out_rows(&product->out, worker->slab.window.row, s->panel);
    const bool stores_result = fb_has_no_epilogue(product) && fb_view_has_float_rows(&product->out);
    /* Rows that go by way of scratch are finished a few at a time, while their sums are in L1. */
    const int most_rows =
        stores_result && (worker->set->has_masks || rest.cols % FB_PANEL == 0)
            ? rest.rows
            : (int)fb_min(FB_MAX_GROUP / s->panels * worker->set->tile_rows, MOST_ROWS_AT_ONCE);
    const float *bias = fb_load_bias(worker, s->panel, s->panels);
    int64_t row = worker->slab.window.row;
    if (stores_result && !worker->set->has_masks)
        row += store_overrunning(worker, &rest);
    while (rest.rows > 0) {
        fb_plain part = rest;
        part.rows = (int)fb_min(rest.rows, most_rows);
        part.sums = (fb_rows){worker->scratch->segment_sums, s->panels * FB_PANEL};
        if (stores_result) {
            store_result(worker, part, row, s->panel);
        } else {
            worker->set->multiply_plain(&part);
            fb_finish_tile(worker, part.sums, bias, row, part.rows, s->panel, s->panels);
        }
        fb_skip_rows(&rest, part.rows);
        row += part.rows;
    }
}
