/* The parts of packing. A source is read in lines, which are its rows or its columns, and those in pieces:
 * windows of whole vectors, with many lines if they are short. */
#ifndef FB_PACK_H
#define FB_PACK_H

#include "view.h"

enum {
    FB_PIECE_FLOATS = 4096, /* unless its lines are long */
    FB_LONGEST_PIECE = 12288,
    FB_FEWEST_TRANSPOSED_LINES = 3, /* fewer are as quick an element at a time */
    FB_MOST_PIECE_FLOATS = FB_MOST_NARROW_COLUMNS * (FB_LONGEST_PIECE + FB_PANEL),
};

typedef struct {
    const fb_kernel_set *set;
    fb_matrix *matrix;
    fb_view lines; /* as rows */
    bool by_columns;
    fb_read_mode mode;
    int most_cols;  /* of a piece; a multiple of FB_PANEL */
    float *floats;  /* FB_MOST_PIECE_FLOATS, for pieces that can't be used in place */
    fb_window held; /* by them */
    /* So many first lines, which are whole steps, are used in place though their ends are ragged. Their
     * padding is then the start of the lines after them. */
    int64_t run_on_lines;
    bool has_all_scales; /* so no band needs to be read by itself */
} fb_packer;

/* The width of the piece that starts here, if lines are read up to `end`. It includes any padding. */
int fb_piece_cols(const fb_packer *packer, int64_t start, int64_t end);

/* The height of a piece of this width: a power of two. */
int fb_piece_rows(int cols);

/* Whether a window, of whatever height, needs no room in scratch. */
FB_INLINE bool fb_is_in_place(const fb_packer *packer, fb_window piece) {
    const fb_view *lines = &packer->lines;
    return fb_view_has_float_rows(lines) && piece.row + piece.rows <= lines->rows &&
           (piece.col + piece.cols <= lines->cols || piece.row + piece.rows <= packer->run_on_lines);
}

/* Where a piece that starts at this line had better end, at the latest. */
FB_INLINE int64_t fb_end_in_place(const fb_packer *packer, int64_t line) {
    return line < packer->run_on_lines ? packer->run_on_lines : packer->lines.rows;
}

/* For rows of so many bytes in scratch, which would crowd into a few cache sets if they lay whole KiB apart.
 */
FB_INLINE ptrdiff_t fb_uncrowded(ptrdiff_t bytes) { return bytes % 1024 ? bytes : bytes + FB_LINE; }

/* Makes `floats` hold a piece, and perhaps the lines after it. */
void fb_hold_piece(fb_packer *packer, const fb_window *piece);

/* Up to FB_QUANTIZE_ROWS or fb_piece_rows lines as floats, with zeros beyond the source's ends unless
 * they run on. They last until the next call. */
FB_INLINE fb_rows fb_read_piece(fb_packer *packer, fb_window piece) {
    if (fb_is_in_place(packer, piece))
        return (fb_rows){(float *)fb_view_at(&packer->lines, piece.row, piece.col),
                         (ptrdiff_t)(packer->lines.row_stride / 4)};
    const fb_window *held = &packer->held;
    if (piece.col != held->col || piece.cols != held->cols || piece.row < held->row ||
        piece.row + piece.rows > held->row + held->rows)
        fb_hold_piece(packer, &piece);
    const ptrdiff_t stride = fb_uncrowded(4 * (ptrdiff_t)piece.cols) / 4;
    return (fb_rows){packer->floats + (piece.row - held->row) * stride, stride};
}

/* Puts the codes of a piece's lines, which are `stride` bytes apart, into their panels. It pads them to whole
 * panels and steps first. */
void fb_place_codes(const fb_packer *packer, fb_window piece, uint8_t *codes, ptrdiff_t stride);

/* A band is the lines that share their scales. */
FB_INLINE int64_t fb_band_lines(const fb_packer *packer) {
    return packer->by_columns ? packer->matrix->block_n : packer->matrix->block_k;
}

/* How many elements of a line share one. */
FB_INLINE int64_t fb_block_length(const fb_packer *packer) {
    return packer->by_columns ? packer->matrix->block_k : packer->matrix->block_n;
}

typedef struct {
    float of_elements[FB_LONGEST_PIECE], of_blocks[FB_LONGEST_PIECE];
} fb_peaks;

/* Sets the scales of a band's blocks from element `first` to `end`, by their largest magnitudes. Returns
 * false if one of those is not finite. */
bool fb_find_scales(fb_packer *packer, int64_t band, int64_t first, int64_t end, fb_peaks *peaks);

#endif
