/* Reading a packed matrix back. */
#include "view.h"

/* Rows at a time. The buffers are on the stack, which may be small. */
enum { BAND = 32 };

static void gather_narrow_rows(const fb_kernel_set *set, const fb_matrix *matrix, int64_t panel, int64_t k,
                               int rows, uint8_t *codes) {
    const int size = fb_formats[matrix->type].size;
    memset(codes, 0, (size_t)(rows * FB_PANEL * size));
    for (int col = 0; col < fb_min(FB_PANEL, matrix->n - panel * FB_PANEL); col++) {
        uint8_t column[BAND * sizeof(float)];
        set->unpack_rows(matrix->type, fb_narrow_column_at(matrix, panel * FB_PANEL + col, k),
                         BAND / FB_PANEL, column);
        for (int row = 0; row < rows; row++)
            memcpy(codes + (row * FB_PANEL + col) * size, column + row * size, (size_t)size);
    }
}

/* Copies one band of one panel, of which `window` is the part in the target. */
static void read_band(const fb_kernel_set *set, const fb_matrix *matrix, int64_t col, bool as_values,
                      const fb_view *target, fb_window window) {
    const int64_t panel = col / FB_PANEL;
    float codes[BAND * FB_PANEL], values[BAND * FB_PANEL];
    if (matrix->is_narrow)
        gather_narrow_rows(set, matrix, panel, window.row, window.rows, (uint8_t *)codes);
    else
        set->unpack_rows(matrix->type, fb_panel_at(matrix, panel, window.row), window.rows + window.rows % 2,
                         codes);
    if (as_values) {
        set->decode(matrix->type, codes, window.rows * FB_PANEL, 0, values);
        if (matrix->scales)
            fb_scale_weights(set, matrix, panel, window.row, window.row + window.rows, values);
    }
    const char *elements = (const char *)(as_values ? values : codes);
    fb_write_window(target, window, elements + col % FB_PANEL * fb_formats[target->type].size, FB_PANEL);
}

void fb_matrix_read(const fb_kernel_set *set, const fb_matrix *matrix, int64_t first, bool as_values,
                    const fb_view *target) {
    /* Walk in the order of the target's memory. */
    const int64_t height = fb_view_is_column_major(target) ? matrix->k : BAND;
    for (int64_t top = 0; target->cols && top < matrix->k; top += height) {
        for (int64_t col = 0, cols; col < target->cols; col += cols) {
            cols = fb_min(FB_PANEL - (first + col) % FB_PANEL, target->cols - col);
            for (int64_t k = top; k < fb_min(top + height, matrix->k); k += BAND)
                read_band(set, matrix, first + col, as_values, target,
                          (fb_window){k, col, (int)fb_min(BAND, matrix->k - k), (int)cols});
        }
    }
}
