/* Filling a packed matrix, one cache-sized tile of the source at a time. */
#include "view.h"

/* A tile is long in the direction in which the source is contiguous. */
enum { SHORT_SIDE = 32, LONG_SIDE = 512 };

typedef struct {
    float lanes[SHORT_SIDE * (LONG_SIDE + FB_PANEL)];
    float divisors[LONG_SIDE * FB_PANEL];
    float decoded[LONG_SIDE * FB_PANEL];
} pack_scratch;

/* Records NaN and infinity among `rows` rows that were just packed. */
static void note_specials(const fb_kernel_set *set, fb_matrix *matrix, int64_t panel, int64_t k, int rows,
                          float *decoded) {
    const fb_format *format = &fb_formats[matrix->type];
    const int count = rows * FB_PANEL;
    set->decode(matrix->type, fb_panel_at(matrix, panel, k), count, decoded);
    if (set->peak(decoded, count) < FB_INFINITY_BITS)
        return;
    for (int i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, decoded + i, sizeof bits);
        bits &= ~FB_SIGN_BIT;
        if (bits == FB_INFINITY_BITS) {
            matrix->has_infinity = true;
        } else if (bits > FB_INFINITY_BITS && format->size == 1) {
            matrix->has_nan = true;
            matrix->nan_columns[panel] |= (uint16_t)(1 << (i / format->run % FB_PANEL));
        }
    }
}

/* Gives the piece one row of divisors if it lies within a row of blocks, else one for each of its rows. */
static void find_divisors(const fb_matrix *matrix, int64_t panel, int64_t k, fb_panel_piece *piece,
                          float *divisors) {
    int64_t grid_row = k / matrix->block_k, left_in_block = matrix->block_k - k % matrix->block_k;
    const bool is_uniform = left_in_block >= fb_min(piece->rows, matrix->k - k);
    piece->divisors = divisors;
    piece->divisor_stride = is_uniform ? 0 : FB_PANEL;
    fb_panel_scales(matrix, panel, grid_row, 1, divisors);
    for (int row = 1; !is_uniform && row < piece->rows; row++) {
        float *next = divisors + row * FB_PANEL;
        if (--left_in_block == 0 && ++grid_row < matrix->grid_rows) {
            left_in_block = matrix->block_k;
            fb_panel_scales(matrix, panel, grid_row, 1, next);
        } else {
            memcpy(next, next - FB_PANEL, FB_PANEL * sizeof *next);
        }
    }
}

static void pack_tile(const fb_kernel_set *set, fb_matrix *matrix, const fb_view *source, fb_window tile,
                      fb_window next, bool quantize, pack_scratch *scratch) {
    const int panels = (int)fb_ceil_div(tile.cols, FB_PANEL);
    fb_panel_piece piece = {
        .stride = (panels | 1) * FB_PANEL, /* an odd number of cache lines */
        .rows = (int)fb_round_up(tile.rows, FB_STEP),
        .are_codes = !quantize && source->type == matrix->type,
    };
    const bool is_ragged = tile.cols % FB_PANEL || tile.rows % FB_STEP;
    const float *lanes = scratch->lanes;
    if (!is_ragged && fb_view_has_float_rows(source)) {
        lanes = (const float *)fb_view_at(source, tile.row, tile.col);
        piece.stride = (ptrdiff_t)(source->row_stride / 4);
    } else {
        if (is_ragged)
            memset(scratch->lanes, 0, (size_t)(piece.rows * piece.stride) * sizeof(float));
        fb_read_mode mode =
            piece.are_codes ? FB_READ_CODES : fb_read_mode_for(quantize ? FB_FLOAT32 : matrix->type);
        fb_read_window(set, source, tile, mode, scratch->lanes, piece.stride);
    }

    /* While this tile is rounded, the next one comes from memory. */
    piece.ahead_strides[0] = fb_view_is_column_major(source) ? source->col_stride : source->row_stride;
    piece.ahead_strides[1] = 16 * source->row_stride;
    for (int i = 0; i < panels; i++) {
        const int64_t panel = tile.col / FB_PANEL + i;
        piece.lanes = lanes + i * FB_PANEL;
        piece.ahead = (uintptr_t)fb_view_at(source, next.row, next.col) +
                      (uintptr_t)(i * FB_PANEL * source->col_stride);
        if (quantize)
            find_divisors(matrix, panel, tile.row, &piece, scratch->divisors);
        set->pack_panel(matrix->type, &piece, fb_panel_at(matrix, panel, tile.row));
        if (!quantize)
            note_specials(set, matrix, panel, tile.row, piece.rows, scratch->decoded);
    }
}

/* The tile after `tile` in the order of the source's memory. It is empty after the last. */
static fb_window next_tile(const fb_view *source, fb_window tile) {
    const bool by_columns = fb_view_is_column_major(source);
    const bool is_at_bottom = tile.row + tile.rows == source->rows,
               is_at_right = tile.col + tile.cols == source->cols;
    if (is_at_bottom && is_at_right)
        return (fb_window){0};
    fb_window next = tile;
    if (by_columns) {
        next.row = is_at_bottom ? 0 : tile.row + tile.rows;
        next.col += is_at_bottom ? tile.cols : 0;
    } else {
        next.col = is_at_right ? 0 : tile.col + tile.cols;
        next.row += is_at_right ? tile.rows : 0;
    }
    next.rows = (int)fb_min(by_columns ? LONG_SIDE : SHORT_SIDE, source->rows - next.row);
    next.cols = (int)fb_min(by_columns ? FB_PANEL : LONG_SIDE, source->cols - next.col);
    return next;
}

bool fb_matrix_fill(const fb_kernel_set *set, fb_matrix *matrix, const fb_view *source, bool quantize) {
    if (!matrix->k || !matrix->n)
        return true;
    pack_scratch *scratch = fb_scratch_acquire();
    if (!scratch)
        return false;
    for (fb_window tile = next_tile(source, (fb_window){0}), next; tile.rows; tile = next) {
        next = next_tile(source, tile);
        pack_tile(set, matrix, source, tile, next, quantize, scratch);
    }
    fb_scratch_release(scratch);
    return true;
}
