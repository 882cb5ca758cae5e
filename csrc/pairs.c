/* Brings rows of `a` into the form that the dot decoders take: pairs of bfloat16. */
#include "cpu.h"
#include "gemm.h"

enum { NEGATIVE_ZERO = 0x8000, CONVERTED_FLOATS = FB_WIDENED_SLICES * FB_SLICE_FLOATS };

typedef char a_block_of_rows_fits[CONVERTED_FLOATS >= FB_MAX_BLOCK_ROWS * FB_CHUNK ? 1 : -1];
typedef char a_tiny_block_fits[CONVERTED_FLOATS >= FB_MAX_TINY_BLOCK_ROWS * FB_TINY_SIDE ? 1 : -1];

static bool has_rows_of_pairs(const fb_view *a) {
    return a->type == FB_BFLOAT16 && !a->swapped && a->col_stride == 2 &&
           ((uintptr_t)a->data | (uintptr_t)a->row_stride) % 4 == 0;
}

/* By way of floats, which take twice the room, and so a few chunks at a time. */
static void convert_rows(const fb_worker *worker, fb_window window, float *pairs, ptrdiff_t stride) {
    const int width = (int)fb_max(CONVERTED_FLOATS / FB_CHUNK / window.rows, 1) * FB_CHUNK;
    float *floats = worker->scratch->widened;
    for (int col = 0; col < window.cols; col += width) {
        const fb_window part = {window.row, window.col + col, window.rows,
                                (int)fb_min(width, window.cols - col)};
        fb_read_window(worker->set, &worker->product->a, part, FB_READ_NEAREST, floats, part.cols);
        worker->set->round_for_dot(floats, part.cols, part.rows, part.cols, false, pairs + col / 2, stride);
    }
}

void fb_load_pairs(const fb_worker *worker, fb_slab *slab, int step, bool may_stay) {
    const fb_view *a = &worker->product->a;
    const fb_window window = slab->window;
    if (may_stay && has_rows_of_pairs(a) && window.cols && !(window.cols & (step - 1))) {
        slab->data = (const float *)fb_view_at(a, window.row, window.col);
        slab->stride = (ptrdiff_t)(a->row_stride / 4);
        return;
    }

    float *pairs = worker->scratch->slab;
    const ptrdiff_t stride = fb_slab_stride((window.cols + 1) / 2);
    slab->data = pairs;
    slab->stride = stride;
    if (!window.cols)
        return;
    const bool is_far = a->rows > fb_div(fb_cpu.l2_bytes / 4, a->cols);
    if (fb_view_has_float_rows(a))
        worker->set->round_for_dot((const float *)fb_view_at(a, window.row, window.col),
                                   (ptrdiff_t)(a->row_stride / 4), window.rows, window.cols, is_far, pairs,
                                   stride);
    else if (a->type == FB_BFLOAT16 && a->col_stride == 2)
        fb_copy_window(a, window, pairs, 2 * stride);
    else
        convert_rows(worker, window, pairs, stride);

    const uint16_t padding = NEGATIVE_ZERO; /* which changes no sum */
    const int end = (window.cols + step - 1) & -step;
    for (int row = 0; end > window.cols && row < window.rows; row++)
        for (int col = window.cols; col < end; col++)
            memcpy((char *)(pairs + row * stride) + col * sizeof padding, &padding, sizeof padding);
}
