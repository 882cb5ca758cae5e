/* Whole-array passes that need no packed matrix. */
#include "view.h"

bool fb_cast(const fb_kernel_set *set, const fb_view *source, fb_type type, bool saturate, void *target) {
    if (!source->rows || !source->cols)
        return true;
    float *buffer = fb_scratch_acquire();
    if (!buffer)
        return false;
    const fb_read_mode mode = fb_read_mode_for(type);
    const bool transposes = fb_view_is_column_major(source);
    const int tile_rows = transposes ? 256 : 1, tile_cols = transposes ? 128 : 4096, stride = tile_cols + 16;

    for (int64_t row = 0; row < source->rows; row += tile_rows) {
        for (int64_t col = 0; col < source->cols; col += tile_cols) {
            fb_window tile = {row, col, (int)fb_min(tile_rows, source->rows - row),
                              (int)fb_min(tile_cols, source->cols - col)};
            const float *floats = buffer;
            if (transposes)
                fb_read_window(set, source, tile, mode, buffer, stride);
            else
                floats = fb_read_row(set, source, row, col, tile.cols, mode, buffer);
            for (int i = 0; i < tile.rows; i++)
                set->encode(type, saturate, floats + i * stride, tile.cols,
                            (char *)target + ((row + i) * source->cols + col) * fb_formats[type].size);
        }
    }
    fb_scratch_release(buffer);
    return true;
}

static void raise_peak(float *peak, uint32_t bits) {
    uint32_t old;
    memcpy(&old, peak, sizeof old);
    if (bits > old)
        memcpy(peak, &bits, sizeof bits);
}

void fb_block_peaks(const fb_kernel_set *set, const fb_view *source, int64_t block_rows, int64_t block_cols,
                    float *peaks) {
    enum { BUFFERED = 1024 };
    const int run = fb_view_has_float_rows(source) ? 1 << 20 : BUFFERED;
    const int64_t grid_cols = fb_ceil_div(source->cols, block_cols);
    for (int64_t row = 0; grid_cols && row < source->rows; row++) {
        float *row_peaks = peaks + row / block_rows * grid_cols;
        for (int64_t col = 0; col < source->cols; col += run) {
            float buffer[BUFFERED];
            int count = (int)fb_min(run, source->cols - col);
            const float *floats = fb_read_row(set, source, row, col, count, FB_READ_NEAREST, buffer);
            if (block_cols == 1) {
                set->raise_peaks(floats, count, row_peaks + col);
                continue;
            }
            float *peak = row_peaks + col / block_cols;
            int64_t left_in_block = block_cols - col % block_cols;
            for (int64_t done = 0; done < count; done += left_in_block, left_in_block = block_cols)
                raise_peak(peak++, set->peak(floats + done, fb_min(left_in_block, count - done)));
        }
    }
}
