/* Reads a source for packing, so that the kernels see only whole vectors of floats. */
#include "pack.h"

enum { SQUARE = 8 }; /* no set transposes larger ones */

typedef char a_square_fits[(int)SQUARE <= (int)FB_MOST_NARROW_COLUMNS ? 1 : -1];
typedef char a_tall_piece_fits[(int)FB_QUANTIZE_ROWS <= (int)FB_MOST_NARROW_COLUMNS ? 1 : -1];

int fb_piece_cols(const fb_packer *p, int64_t start, int64_t end) {
    const int cols = (int)fb_min(p->most_cols, end - start);
    const int unit = p->matrix->is_narrow && p->by_columns ? FB_STEP * FB_PANEL : FB_PANEL;
    /* Only a ragged end needs copying, so it is a piece of its own. */
    const bool leaves_end = cols > unit && fb_view_has_float_rows(&p->lines) && !p->run_on_lines;
    return (leaves_end ? cols : cols + unit - 1) & -unit;
}

int fb_piece_rows(int cols) {
    int rows = 1;
    while (2 * rows * cols <= FB_PIECE_FLOATS)
        rows *= 2;
    return rows;
}

/* More lines are held than were asked for if they are short. Those that lie across memory are all taken at
 * once if they fit: the rows of short columns, and the columns of a narrow matrix. */
static int64_t lines_to_hold(const fb_packer *p, const fb_window *piece) {
    const int64_t left = p->lines.rows - piece->row, padded = fb_round_up(left, FB_STEP);
    const bool lie_across = fb_view_is_column_major(&p->lines);
    if (lie_across && !p->by_columns)
        return padded;
    if (lie_across && p->matrix->is_narrow && (piece->cols >= p->lines.cols || p->has_all_scales))
        return left;
    return fb_min(fb_piece_rows(piece->cols), padded);
}

/* Fewer lines than a square has would be transposed an element at a time. If they are interleaved, a square
 * can run on into later elements instead, and fill some spare lines. Returns how far it got. */
static int transpose_running_on(const fb_packer *p, fb_window window, ptrdiff_t stride) {
    const fb_view across = fb_view_transposed(&p->lines);
    if (window.rows != across.cols || across.cols < FB_FEWEST_TRANSPOSED_LINES || across.cols >= SQUARE ||
        !fb_view_has_rows_end_to_end(&across))
        return 0;
    const int count = (int)fb_max(fb_min(window.cols, across.rows - window.col - SQUARE), 0);
    p->set->transpose(fb_view_at(&across, window.col, 0), across.row_stride, count, SQUARE, p->floats,
                      stride);
    return count;
}

void fb_hold_piece(fb_packer *p, const fb_window *piece) {
    const fb_view *lines = &p->lines;
    const int rows = (int)fb_max(piece->rows, lines_to_hold(p, piece)), cols = piece->cols;
    const int64_t left = lines->rows - piece->row;
    p->held = (fb_window){piece->row, piece->col, rows, cols};

    const fb_window known = {piece->row, piece->col, (int)fb_min(rows, left),
                             (int)fb_min(cols, lines->cols - piece->col)};
    const ptrdiff_t stride = fb_uncrowded(4 * (ptrdiff_t)cols) / 4;
    float *floats = p->floats;
    for (int col = known.cols & -FB_PANEL; col < cols; col += FB_PANEL)
        for (int row = 0; row < known.rows; row++)
            memset(floats + row * stride + col, 0, FB_PANEL * sizeof *floats);
    const int done = transpose_running_on(p, known, stride);
    const fb_window rest = {known.row, known.col + done, known.rows, known.cols - done};
    fb_read_window(p->set, lines, rest, p->mode, floats + done, stride);
    memset(floats + known.rows * stride, 0, (size_t)((rows - known.rows) * stride) * sizeof *floats);
}
