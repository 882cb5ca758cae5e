/* Filling a packed matrix. The source is read in lines, which are rows or columns, whichever lie in order in
 * memory. A few lines at a time become codes in scratch, and only those smaller codes are rearranged. */
#include "view.h"

enum { MOST_LINES = 32, LINE_BYTES = 4096, LINE_STRIDE = LINE_BYTES + 64 };

typedef struct {
    uint8_t codes[MOST_LINES * LINE_STRIDE];
    float floats[LINE_BYTES];
    float divisors[LINE_BYTES + FB_PANEL];
} pack_scratch;

typedef struct {
    const fb_kernel_set *set;
    fb_matrix *matrix;
    fb_view lines;
    bool by_columns, quantize;
    pack_scratch *scratch;
} packer;

/* The scale of each element in part of a line, and of the padding after it. */
static void expand_scales(const packer *p, int64_t line, int64_t start, int count) {
    const fb_matrix *m = p->matrix;
    float *divisors = p->scratch->divisors;
    if (!p->by_columns) {
        for (int done = 0; done < count; done += FB_PANEL)
            fb_panel_scales(m, (start + done) / FB_PANEL, line / m->block_k, 1, divisors + done);
        return;
    }
    const int64_t grid_col = line / m->block_n;
    int64_t grid_row = start / m->block_k, block_end = (grid_row + 1) * m->block_k - start;
    for (int done = 0; done < count; grid_row++, block_end += m->block_k) {
        const float scale = m->scales[fb_scale_index(m, grid_row, grid_col)];
        const int end = block_end < count ? (int)block_end : count + FB_PANEL;
        for (; done < end; done++)
            divisors[done] = scale;
    }
}

/* Records the NaN and infinity in part of a line of codes. */
static void note_specials(const packer *p, const uint8_t *codes, int64_t line, int64_t start, int count) {
    fb_matrix *matrix = p->matrix;
    float *values = p->scratch->floats;
    p->set->decode(matrix->type, codes, count, values);
    if (p->set->peak(values, count) < FB_INFINITY_BITS)
        return;
    for (int i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, values + i, sizeof bits);
        bits &= ~FB_SIGN_BIT;
        if (bits == FB_INFINITY_BITS) {
            matrix->has_infinity = true;
        } else if (bits > FB_INFINITY_BITS && fb_formats[matrix->type].size == 1) {
            const int64_t col = p->by_columns ? line : start + i;
            matrix->has_nan = true;
            matrix->nan_columns[col / FB_PANEL] |= (uint16_t)(1 << col % FB_PANEL);
        }
    }
}

static void make_codes(const packer *p, fb_window tile) {
    const fb_type type = p->matrix->type;
    const int64_t lines_per_block = p->by_columns ? p->matrix->block_n : p->matrix->block_k;
    const bool is_one_block = (p->by_columns ? p->matrix->grid_rows : p->matrix->grid_cols) == 1;
    for (int i = 0; i < tile.rows; i++) {
        const int64_t line = tile.row + i;
        uint8_t *codes = p->scratch->codes + i * LINE_STRIDE;
        if (p->quantize) {
            if (i == 0 || line % lines_per_block == 0)
                expand_scales(p, line, tile.col, is_one_block ? 1 : tile.cols);
            const float *floats = fb_read_row(p->set, &p->lines, line, tile.col, tile.cols, FB_READ_NEAREST,
                                              p->scratch->floats);
            p->set->quantize(type, floats, p->scratch->divisors, is_one_block ? 0 : FB_PANEL, tile.cols,
                             codes);
            continue;
        }
        if (p->lines.type == type) {
            fb_copy_row(&p->lines, line, tile.col, tile.cols, codes);
        } else {
            const float *floats = fb_read_row(p->set, &p->lines, line, tile.col, tile.cols,
                                              fb_read_mode_for(type), p->scratch->floats);
            p->set->encode(type, false, floats, tile.cols, codes);
        }
        note_specials(p, codes, line, tile.col, tile.cols);
    }
}

/* `tile` is a window on the lines. */
static void pack_tile(const packer *p, fb_window tile) {
    const fb_matrix *m = p->matrix;
    const int size = fb_formats[m->type].size;
    const int lines = (int)fb_round_up(tile.rows, p->by_columns ? FB_PANEL : FB_STEP);
    const int length = (int)fb_round_up(tile.cols, p->by_columns ? FB_STEP : FB_PANEL);
    uint8_t *codes = p->scratch->codes;
    make_codes(p, tile);
    for (int i = 0; i < lines; i++) {
        const int filled = i < tile.rows ? tile.cols : 0;
        memset(codes + i * LINE_STRIDE + filled * size, 0, (size_t)((length - filled) * size));
    }

    if (p->by_columns) {
        for (int col = 0; col < lines; col += FB_PANEL)
            p->set->pack_columns(m->type, codes + col * LINE_STRIDE, LINE_STRIDE, length,
                                 fb_panel_at(m, (tile.row + col) / FB_PANEL, tile.col));
    } else {
        for (int col = 0; col < length; col += FB_PANEL)
            p->set->pack_rows(m->type, codes + col * size, LINE_STRIDE, lines,
                              fb_panel_at(m, (tile.col + col) / FB_PANEL, tile.row),
                              (ptrdiff_t)(3 * m->panel_stride));
    }
}

bool fb_matrix_fill(const fb_kernel_set *set, fb_matrix *matrix, const fb_view *source, bool quantize) {
    if (!matrix->k || !matrix->n)
        return true;
    const bool by_columns = fb_view_is_column_major(source);
    const packer p = {set,        matrix,   by_columns ? fb_view_transposed(source) : *source,
                      by_columns, quantize, fb_scratch_acquire()};
    if (!p.scratch)
        return false;
    const int length = LINE_BYTES / fb_formats[matrix->type].size;
    for (int64_t line = 0; line < p.lines.rows; line += MOST_LINES)
        for (int64_t start = 0; start < p.lines.cols; start += length)
            pack_tile(&p, (fb_window){line, start, (int)fb_min(MOST_LINES, p.lines.rows - line),
                                      (int)fb_min(length, p.lines.cols - start)});
    fb_scratch_release(p.scratch);
    return true;
}
