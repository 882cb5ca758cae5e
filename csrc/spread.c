/* A few rows by float32 weights that come from memory.
 *
 * A narrow tile reads one panel at a time, but memory serves four long streams a third faster than one. So
 * each group takes a panel from every quarter of the task, and its tiles prefetch in all four. */
#include "cpu.h"
#include "gemm.h"

enum {
    FEWEST_ROWS = 3,
    PAGE = 4096,
    SKEW = 17 * FB_LINE, /* between the streams' places in their pages */
    DISTANCE = FB_CHUNK * FB_PANEL * sizeof(float),
};

typedef char a_group_is_spread[(int)FB_SPREAD_PANELS == FB_GROUP ? 1 : -1];

/* A lone tile reads a matrix of up to four times L2 more quickly from end to end. */
bool fb_suits_spreading(const fb_worker *worker, const fb_row_tiles *tiles) {
    const fb_matrix *b = worker->product->b;
    return worker->set->multiply_spread && b->type == FB_FLOAT32 && !worker->slab.is_plain &&
           worker->slab.window.rows >= FEWEST_ROWS && tiles->count <= 2 && b->k >= FB_CHUNK &&
           fb_is_likely_in_memory(worker) && (tiles->count > 1 || b->n * b->k > fb_cpu.l2_bytes);
}

static void multiply_chunk(const fb_worker *worker, const fb_row_tiles *tiles, fb_plain p, bool is_last) {
    fb_streams streams = {
        .address = (uintptr_t)p.weights + (is_last ? 0 : DISTANCE),
        .stride = (p.panel_stride - SKEW + PAGE / 2) / PAGE * PAGE + SKEW,
        .piece = FB_SPREAD_PANELS * tiles->count,
    };
    for (int kind = 0; kind < 2; kind++) {
        for (int i = 0; i < tiles->counts[kind]; i++) {
            p.rows = tiles->heights[kind];
            worker->set->multiply_spread(&p, &streams);
            fb_skip_rows(&p, p.rows);
        }
    }
}

void fb_multiply_spread(const fb_worker *worker, const fb_row_tiles *tiles, int64_t first, int64_t groups) {
    const fb_matrix *b = worker->product->b;
    const fb_window window = worker->slab.window;
    for (int64_t group = 0; group < groups; group++) {
        const fb_rows sums = fb_group_sums(worker, group * FB_GROUP, FB_GROUP);
        for (int done = 0; done < window.cols; done += FB_CHUNK) {
            const fb_rows a = fb_slab_rows(worker, window.col + done);
            const fb_plain p = {
                .a = a.data,
                .a_stride = a.stride,
                .weights = fb_panel_at(b, first + group, window.col + done),
                .panel_stride = (ptrdiff_t)(groups * b->panel_stride),
                .scales = fb_no_scales,
                .addend = window.col + done ? sums : fb_no_sums,
                .sums = sums,
                .result = sums,
                .depth = (int)fb_round_up(fb_min(window.cols - done, FB_CHUNK), FB_STEP),
            };
            multiply_chunk(worker, tiles, p, group == groups - 1 && done + FB_CHUNK >= window.cols);
        }
        for (int i = 0; i < FB_GROUP && window.col + window.cols == b->k; i++) {
            const fb_columns columns = fb_columns_with_bias(worker, first + group + i * groups, 1);
            fb_finish_tile(worker, (fb_rows){sums.data + i * FB_PANEL, sums.stride}, &columns, window.row,
                           window.rows);
        }
    }
}
