/* The scales that make each block's largest magnitude the largest value of its type. */
#include "pack.h"

/* Floats with the largest magnitude at each place in the lines from `line` to `end`. */
static const float *peaks_of_elements(fb_packer *p, int64_t line, int64_t end, int64_t start, int cols,
                                      float *peaks) {
    if (end - line == 1)
        return fb_read_piece(p, (fb_window){line, start, 1, cols}).data;
    memset(peaks, 0, (size_t)cols * sizeof *peaks);
    const int most_copied = (int)fb_max(fb_piece_rows(cols), FB_PEAK_ROWS);
    for (fb_window piece = {line, start, 0, cols}; piece.row < end; piece.row += piece.rows) {
        piece.rows = (int)fb_min(fb_min(end, fb_end_in_place(p, piece.row)) - piece.row, INT32_MAX);
        if (!fb_is_in_place(p, piece))
            piece.rows = (int)fb_min(piece.rows, most_copied);
        p->set->raise_peaks(fb_read_piece(p, piece), piece.rows, cols, peaks);
    }
    return peaks;
}

/* A block that may go on in the next piece. */
typedef struct {
    int64_t left;
    uint32_t peak;
} open_block;

/* Returns how many blocks end within these floats. */
static int find_peaks_of_blocks(const fb_packer *p, const float *floats, int count, bool is_last,
                                open_block *block, float *peaks) {
    const int64_t length = fb_block_length(p);
    const int head = (int)fb_min(block->left, count);
    block->peak = (uint32_t)fb_max(block->peak, p->set->peak(floats, head));
    if ((block->left -= head) && !is_last)
        return 0;
    peaks[0] = fb_float_from_bits(block->peak);

    const int whole = (int)fb_div(count - head, length), tail = count - head - (int)(whole * length);
    if (whole)
        p->set->peaks_of_runs(floats + head, (int)length, whole, peaks + 1);
    *block = (open_block){length - tail, tail ? p->set->peak(floats + count - tail, tail) : 0};
    if (!tail || !is_last)
        return 1 + whole;
    peaks[1 + whole] = fb_float_from_bits(block->peak);
    return 2 + whole;
}

/* It compares bits, since the CPU may be in a mode that takes subnormals as zero. */
static bool scales_for(const float *peaks, int count, float largest_code, float *scales) {
    const int32_t smallest_normal = (int32_t)fb_power_of_two_bits(-126), one = (int32_t)fb_bits_of(1);
    int is_finite = -1;
    for (int i = 0; i < count; i++) {
        const int32_t peak = (int32_t)(fb_bits_of(peaks[i]) & ~FB_SIGN_BIT);
        const int32_t scale = (int32_t)fb_bits_of(fb_float_from_bits((uint32_t)peak) / largest_code);
        const int32_t least = peak ? smallest_normal : one;
        is_finite &= -(peak < (int32_t)FB_INFINITY_BITS);
        scales[i] = fb_float_from_bits((uint32_t)(scale < least ? least : scale));
    }
    return is_finite;
}

bool fb_find_scales(fb_packer *p, int64_t band, int64_t first, int64_t end, fb_peaks *peaks) {
    const int64_t length = fb_block_length(p), line = band * fb_band_lines(p);
    const int64_t end_line = fb_min(line + fb_band_lines(p), p->lines.rows);
    const float largest_code = fb_largest_value(p->matrix->type);
    int64_t block = fb_div(first, length);
    open_block open = {length, 0};
    for (int64_t start = first, cols; start < end; start += cols) {
        cols = fb_piece_cols(p, start, end);
        const float *found = peaks_of_elements(p, line, end_line, start, (int)cols, peaks->of_elements);
        int count = (int)fb_min(cols, end - start);
        if (length > 1) {
            if (open.left >= cols && !p->run_on_lines) /* the padding is zeros; whole vectors are quicker */
                count = (int)cols;
            count = find_peaks_of_blocks(p, found, count, start + cols >= end, &open, peaks->of_blocks);
            found = peaks->of_blocks;
        }
        float *scales = length > 1 ? peaks->of_elements : peaks->of_blocks;
        if (!scales_for(found, count, largest_code, scales))
            return false;
        if (p->by_columns)
            fb_set_scales_down(p->matrix, block, band, count, scales);
        else
            fb_set_scales_across(p->matrix, band, block, count, scales);
        block += count;
    }
    return true;
}
