/* Reading and writing the caller's arrays, whatever their type, strides, alignment and byte order. */
#ifndef FB_VIEW_H
#define FB_VIEW_H

#include "kernel_set.h"

typedef enum {
    FB_READ_NEAREST,       /* the nearest float32 */
    FB_READ_FOR_NARROWING, /* a float32 that rounds to any narrower type as the exact value would */
} fb_read_mode;

typedef struct {
    int64_t row, col;
    int rows, cols;
} fb_window;

FB_INLINE char *fb_view_at(const fb_view *view, int64_t row, int64_t col) {
    return view->data + row * view->row_stride + col * view->col_stride;
}

/* Whether rows can be used where they are, as arrays of float. */
FB_INLINE bool fb_view_has_float_rows(const fb_view *view) {
    return view->type == FB_FLOAT32 && !view->swapped && view->col_stride == 4 &&
           ((uintptr_t)view->data | (uintptr_t)view->row_stride) % 4 == 0;
}

/* Of such floats. */
FB_INLINE bool fb_view_has_rows_end_to_end(const fb_view *view) {
    return fb_view_has_float_rows(view) && view->row_stride == 4 * view->cols;
}

FB_INLINE fb_view fb_view_transposed(const fb_view *view) {
    return (fb_view){view->data,       view->cols, view->rows,   view->col_stride,
                     view->row_stride, view->type, view->swapped};
}

/* Whether memory is better walked down the columns. */
bool fb_view_is_column_major(const fb_view *view);

/* The mode that makes rounding to `type` a single rounding. */
FB_INLINE fb_read_mode fb_read_mode_for(fb_type type) {
    return type == FB_FLOAT32 ? FB_READ_NEAREST : FB_READ_FOR_NARROWING;
}

void fb_read_window(const fb_kernel_set *set, const fb_view *view, fb_window window, fb_read_mode mode,
                    float *target, ptrdiff_t target_stride);

/* Part of one row as floats: in place if it can be, else in `buffer`. */
const float *fb_read_row(const fb_kernel_set *set, const fb_view *view, int64_t row, int64_t col, int count,
                         fb_read_mode mode, float *buffer);

/* Loads rows of native elements of the view's type. The stride is in elements. */
void fb_copy_window(const fb_view *view, fb_window window, void *elements, ptrdiff_t stride);

/* Stores them. */
void fb_write_window(const fb_view *view, fb_window window, const void *elements, ptrdiff_t stride);

#endif
