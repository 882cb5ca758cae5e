#include "view.h"
#include "cpu.h"

/* Elements converted at a time. Buffers of this size are on the stack, which may be small. */
enum { PIECE = 64 };

static int64_t magnitude(int64_t x) { return x < 0 ? -x : x; }

bool fb_view_is_column_major(const fb_view *view) {
    return view->rows > 1 && (view->cols == 1 || magnitude(view->row_stride) < magnitude(view->col_stride));
}

FB_INLINE void copy_each(int size, char *to, int64_t to_stride, const char *from, int64_t from_stride,
                         int count) {
    for (int i = 0; i < count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, (size_t)size);
}

static void copy_elements(int size, bool swap, char *to, int64_t to_stride, const char *from,
                          int64_t from_stride, int count) {
    if (swap)
        for (int byte = 0; byte < size; byte++)
            copy_each(1, to + byte, to_stride, from + size - 1 - byte, from_stride, count);
    else if (to_stride == size && from_stride == size)
        memcpy(to, from, (size_t)count * (size_t)size);
    else if (size == 1)
        copy_each(1, to, to_stride, from, from_stride, count);
    else if (size == 2)
        copy_each(2, to, to_stride, from, from_stride, count);
    else if (size == 4)
        copy_each(4, to, to_stride, from, from_stride, count);
    else
        copy_each(8, to, to_stride, from, from_stride, count);
}

FB_INLINE void copy_piece(int size, char *to, int64_t to_stride, const char *from, int64_t from_stride,
                          int bytes, int rows) {
    const int larger_pieces = bytes & -2 * size;
    if (bytes & size)
        copy_each(size, to + larger_pieces, to_stride, from + larger_pieces, from_stride, rows);
}

/* Rows of less than 256 bytes are quicker in pieces of constant size than with a call to memcpy for each. */
static void copy_short_rows(char *to, int64_t to_stride, const char *from, int64_t from_stride, int bytes,
                            int rows) {
    if (to_stride == bytes && from_stride == bytes) {
        memcpy(to, from, (size_t)rows * (size_t)bytes);
        return;
    }
    copy_piece(128, to, to_stride, from, from_stride, bytes, rows);
    copy_piece(64, to, to_stride, from, from_stride, bytes, rows);
    copy_piece(32, to, to_stride, from, from_stride, bytes, rows);
    copy_piece(16, to, to_stride, from, from_stride, bytes, rows);
    copy_piece(8, to, to_stride, from, from_stride, bytes, rows);
    copy_piece(4, to, to_stride, from, from_stride, bytes, rows);
    copy_piece(2, to, to_stride, from, from_stride, bytes, rows);
    copy_piece(1, to, to_stride, from, from_stride, bytes, rows);
}

typedef union {
    double f64[PIECE];
    int32_t i32[PIECE];
    int64_t i64[PIECE];
    uint32_t u32[PIECE];
    uint64_t u64[PIECE];
} piece;

/* clang-format off */
#define EACH_INTEGER(value) for (int i = 0; i < count; i++) doubles[i] = (double)(value)

static void integers_to_doubles(fb_type type, const piece *p, int count, double *doubles) {
    switch (type) {
    case FB_INT32: EACH_INTEGER(p->i32[i]); break;
    case FB_INT64: EACH_INTEGER(p->i64[i]); break;
    case FB_UINT32: EACH_INTEGER(p->u32[i]); break;
    default: EACH_INTEGER(p->u64[i]); break;
    }
}
/* clang-format on */

/* For narrowing, rounds to odd at 13 bits: two more than float16 has, and few enough to be exact in a float32
 * down to the smallest bfloat16. The last bit then stands for all that were cut, so no false tie arises. */
static uint64_t bits_to_cut(fb_read_mode mode) {
    return mode == FB_READ_FOR_NARROWING ? ((uint64_t)1 << 40) - 1 : 0;
}

/* How far ahead a run of a large view is prefetched. If it is a short part of a row, the rows below come
 * next. */
static uintptr_t bytes_ahead(const fb_view *view, int64_t stride, int count) {
    enum { ALONG = 1536, ACROSS = 4096, LONGEST_PART = 16384 };
    if (view->rows * view->cols <= fb_cpu.l2_bytes / 4)
        return 0;
    const int64_t bytes = count * stride;
    if (view->rows == 1 || stride != view->col_stride || count >= view->cols || !count ||
        bytes > LONGEST_PART)
        return fb_formats[view->type].size < 8 ? ALONG : 0; /* so many loads keep enough lines in flight */
    return (uintptr_t)fb_ceil_div(ACROSS, bytes) * (uintptr_t)view->row_stride;
}

/* Integers of more than 16 bits may need rounding, which for narrowing takes doubles. */
static bool goes_by_doubles(fb_type type, fb_read_mode mode) {
    return type == FB_UINT64 ||
           (type > FB_FLOAT64 && fb_formats[type].size > 2 && mode == FB_READ_FOR_NARROWING);
}

/* Contiguous, native-endian elements that do not go by way of doubles. */
static void convert(const fb_kernel_set *set, fb_type type, const char *source, int count, uintptr_t ahead,
                    fb_read_mode mode, float *target) {
    if (type == FB_FLOAT64)
        set->round_doubles(source, count, bits_to_cut(mode), ahead, target);
    else if (type > FB_FLOAT64)
        set->convert_integers(type, source, count, ahead, target);
    else
        set->decode(type, source, count, ahead, target);
}

static void read_run(const fb_kernel_set *set, const fb_view *view, const char *source, int64_t stride,
                     int count, fb_read_mode mode, float *target) {
    const int size = fb_formats[view->type].size;
    const bool needs_doubles = goes_by_doubles(view->type, mode);
    if (stride == size && !view->swapped && !needs_doubles) {
        convert(set, view->type, source, count, bytes_ahead(view, stride, count), mode, target);
        return;
    }
    for (int done = 0; done < count; done += PIECE) {
        int length = (int)fb_min(PIECE, count - done);
        piece gathered, doubles;
        copy_elements(size, view->swapped, (char *)&gathered, size, source + done * stride, stride, length);
        if (needs_doubles) {
            integers_to_doubles(view->type, &gathered, length, doubles.f64);
            convert(set, FB_FLOAT64, (const char *)&doubles, length, 0, mode, target + done);
        } else {
            convert(set, view->type, (const char *)&gathered, length, 0, mode, target + done);
        }
    }
}

/* Reads down the columns, a few at a time, and transposes. */
static void read_by_columns(const fb_kernel_set *set, const fb_view *view, fb_window window,
                            fb_read_mode mode, float *target, ptrdiff_t target_stride) {
    enum { COLUMNS = 8, ROWS = 2 * PIECE };
    if (view->type == FB_FLOAT32 && !view->swapped && view->row_stride == 4) {
        set->transpose(fb_view_at(view, window.row, window.col), view->col_stride, window.cols, window.rows,
                       target, target_stride);
        return;
    }
    if (window.rows <= PIECE && view->col_stride == window.rows * view->row_stride) { /* many as one run */
        const int most_cols = COLUMNS * ROWS / window.rows;
        for (int col = 0; col < window.cols; col += most_cols) {
            const int cols = (int)fb_min(most_cols, window.cols - col);
            float run[COLUMNS * ROWS];
            read_run(set, view, fb_view_at(view, window.row, window.col + col), view->row_stride,
                     cols * window.rows, mode, run);
            set->transpose((const char *)run, 4 * window.rows, cols, window.rows, target + col,
                           target_stride);
        }
        return;
    }
    for (int col = 0; col < window.cols; col += COLUMNS) {
        for (int row = 0; row < window.rows; row += ROWS) {
            int rows = (int)fb_min(ROWS, window.rows - row), cols = (int)fb_min(COLUMNS, window.cols - col);
            float columns[COLUMNS][ROWS];
            for (int i = 0; i < cols; i++)
                read_run(set, view, fb_view_at(view, window.row + row, window.col + col + i),
                         view->row_stride, rows, mode, columns[i]);
            set->transpose((const char *)columns, sizeof *columns, cols, rows,
                           target + row * target_stride + col, target_stride);
        }
    }
}

/* Starting and ending a run takes longer than converting a short row, so many are taken as one. */
static void read_end_to_end(const fb_kernel_set *set, const fb_view *view, fb_window window,
                            fb_read_mode mode, float *target, ptrdiff_t target_stride) {
    float run[16 * PIECE];
    const int most_rows = 16 * PIECE / window.cols, bytes = window.cols * (int)sizeof(float);
    for (int row = 0; row < window.rows; row += most_rows) {
        const int rows = (int)fb_min(most_rows, window.rows - row);
        read_run(set, view, fb_view_at(view, window.row + row, window.col), view->col_stride,
                 rows * window.cols, mode, run);
        copy_short_rows((char *)(target + row * target_stride), target_stride * (ptrdiff_t)sizeof(float),
                        (const char *)run, bytes, bytes, rows);
    }
}

void fb_read_window(const fb_kernel_set *set, const fb_view *view, fb_window window, fb_read_mode mode,
                    float *target, ptrdiff_t target_stride) {
    const bool is_run_of_pairs = window.cols >= 32 && view->col_stride == 2 * view->row_stride;
    if (window.rows >= (is_run_of_pairs ? 2 : 3) && view->row_stride && fb_view_is_column_major(view)) {
        read_by_columns(set, view, window, mode, target, target_stride);
        return;
    }
    if (view->type == FB_FLOAT32) {
        fb_copy_window(view, window, target, target_stride);
        return;
    }
    const bool lie_end_to_end = view->row_stride == window.cols * view->col_stride;
    if (lie_end_to_end && target_stride == window.cols) {
        read_run(set, view, fb_view_at(view, window.row, window.col), view->col_stride,
                 window.rows * window.cols, mode, target);
        return;
    }
    if (lie_end_to_end && window.rows >= 8 && window.cols > 0 && window.cols < PIECE && window.cols % 16) {
        read_end_to_end(set, view, window, mode, target, target_stride);
        return;
    }
    for (int row = 0; row < window.rows; row++)
        read_run(set, view, fb_view_at(view, window.row + row, window.col), view->col_stride, window.cols,
                 mode, target + row * target_stride);
}

const float *fb_read_row(const fb_kernel_set *set, const fb_view *view, int64_t row, int64_t col, int count,
                         fb_read_mode mode, float *buffer) {
    const char *source = fb_view_at(view, row, col);
    if (fb_view_has_float_rows(view))
        return (const float *)source;
    read_run(set, view, source, view->col_stride, count, mode, buffer);
    return buffer;
}

void fb_copy_window(const fb_view *view, fb_window window, void *elements, ptrdiff_t stride) {
    const int size = fb_formats[view->type].size;
    if (view->col_stride == size && !view->swapped && window.cols * size < 256 && window.rows >= 4) {
        copy_short_rows(elements, stride * size, fb_view_at(view, window.row, window.col), view->row_stride,
                        window.cols * size, window.rows);
        return;
    }
    for (int row = 0; row < window.rows; row++)
        copy_elements(size, view->swapped, (char *)elements + row * stride * size, size,
                      fb_view_at(view, window.row + row, window.col), view->col_stride, window.cols);
}

void fb_write_window(const fb_view *view, fb_window window, const void *elements, ptrdiff_t stride) {
    const int size = fb_formats[view->type].size;
    if (fb_view_is_column_major(view)) {
        for (int col = 0; col < window.cols; col++)
            copy_elements(size, view->swapped, fb_view_at(view, window.row, window.col + col),
                          view->row_stride, (const char *)elements + col * size, stride * size, window.rows);
        return;
    }
    if (view->col_stride == size && !view->swapped && window.cols * size < 64) {
        copy_short_rows(fb_view_at(view, window.row, window.col), view->row_stride, elements, stride * size,
                        window.cols * size, window.rows);
        return;
    }
    for (int row = 0; row < window.rows; row++)
        copy_elements(size, view->swapped, fb_view_at(view, window.row + row, window.col), view->col_stride,
                      (const char *)elements + row * stride * size, size, window.cols);
}
