/* Filling a packed matrix with values that need no new scales. A few lines at a time become codes in scratch,
 * and only those smaller codes are rearranged. */
#include "pack.h"

enum { MOST_LINES = 32, LINE_BYTES = 4096, LINE_STRIDE = LINE_BYTES + 64 };

typedef struct {
    uint8_t codes[MOST_LINES * LINE_STRIDE];
    float floats[LINE_BYTES];
} pack_scratch;

/* Records the NaN and infinity in part of a line of codes. */
static void note_specials(const fb_packer *p, const uint8_t *codes, int64_t line, int64_t start, int count,
                          float *values) {
    fb_matrix *matrix = p->matrix;
    p->set->decode(matrix->type, codes, count, values);
    if (p->set->peak(values, count) < FB_INFINITY_BITS)
        return;
    for (int i = 0; i < count; i++) {
        const uint32_t bits = fb_bits_of(values[i]) & ~FB_SIGN_BIT;
        if (bits == FB_INFINITY_BITS) {
            matrix->has_infinity = true;
        } else if (bits > FB_INFINITY_BITS && fb_formats[matrix->type].size == 1) {
            const int64_t col = p->by_columns ? line : start + i;
            matrix->has_nan = true;
            matrix->nan_columns[col / FB_PANEL] |= (uint16_t)(1 << col % FB_PANEL);
        }
    }
}

static void make_codes(const fb_packer *p, fb_window tile, pack_scratch *scratch) {
    const fb_type type = p->matrix->type;
    for (int i = 0; i < tile.rows; i++) {
        const int64_t line = tile.row + i;
        uint8_t *codes = scratch->codes + i * LINE_STRIDE;
        if (p->lines.type == type) {
            fb_copy_row(&p->lines, line, tile.col, tile.cols, codes);
        } else {
            const float *floats = fb_read_row(p->set, &p->lines, line, tile.col, tile.cols,
                                              fb_read_mode_for(type), scratch->floats);
            p->set->encode(type, false, floats, tile.cols, codes);
        }
        note_specials(p, codes, line, tile.col, tile.cols, scratch->floats);
    }
}

void fb_place_codes(const fb_packer *p, fb_window tile, uint8_t *codes, ptrdiff_t stride) {
    const fb_matrix *m = p->matrix;
    const int size = fb_formats[m->type].size;
    if (m->is_narrow) {
        const int padded = (int)fb_round_up(tile.cols, FB_STEP * FB_PANEL);
        for (int i = 0; i < tile.rows; i++, codes += stride) {
            memset(codes + tile.cols * size, 0, (size_t)((padded - tile.cols) * size));
            p->set->pack_rows(m->type, codes, FB_PANEL * size, padded / FB_PANEL,
                              fb_narrow_column_at(m, tile.row + i, tile.col), 0);
        }
        return;
    }

    const int lines = (int)fb_round_up(tile.rows, p->by_columns ? FB_PANEL : FB_STEP);
    const int length = (int)fb_round_up(tile.cols, p->by_columns ? FB_STEP : FB_PANEL);
    for (int i = 0; i < lines; i++) {
        const int filled = i < tile.rows ? tile.cols : 0;
        memset(codes + i * stride + filled * size, 0, (size_t)((length - filled) * size));
    }

    if (p->by_columns) {
        for (int col = 0; col < lines; col += FB_PANEL)
            p->set->pack_columns(m->type, codes + col * stride, stride, length,
                                 fb_panel_at(m, (tile.row + col) / FB_PANEL, tile.col));
    } else {
        for (int col = 0; col < length; col += FB_PANEL)
            p->set->pack_rows(m->type, codes + col * size, stride, lines,
                              fb_panel_at(m, (tile.col + col) / FB_PANEL, tile.row),
                              (ptrdiff_t)(3 * m->panel_stride));
    }
}

bool fb_matrix_fill(const fb_kernel_set *set, fb_matrix *matrix, const fb_view *source) {
    if (!matrix->k || !matrix->n)
        return true;
    pack_scratch *scratch = fb_scratch_acquire();
    if (!scratch)
        return false;
    const fb_packer p = fb_packer_for(set, matrix, source);
    const int length = LINE_BYTES / fb_formats[matrix->type].size;
    for (int64_t line = 0; line < p.lines.rows; line += MOST_LINES) {
        for (int64_t start = 0; start < p.lines.cols; start += length) {
            const fb_window tile = {line, start, (int)fb_min(MOST_LINES, p.lines.rows - line),
                                    (int)fb_min(length, p.lines.cols - start)};
            make_codes(&p, tile, scratch);
            fb_place_codes(&p, tile, scratch->codes, LINE_STRIDE);
        }
    }
    fb_scratch_release(scratch);
    return true;
}
