/* Filling a packed matrix, one cache-sized tile of the source at a time. */
#include "view.h"

/* A tile is long in the direction in which the source is contiguous. */
enum { SHORT_SIDE = 16, LONG_SIDE = 1024 };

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
                      bool quantize, pack_scratch *scratch) {
    const int panels = (int)fb_ceil_div(tile.cols, FB_PANEL);
    fb_panel_piece piece = {
        .stride = (panels | 1) * FB_PANEL, /* an odd number of cache lines */
        .rows = (int)fb_round_up(tile.rows, FB_STEP),
        .are_codes = !quantize && source->type == matrix->type,
    };
    if (tile.cols % FB_PANEL || tile.rows % FB_STEP)
        memset(scratch->lanes, 0, (size_t)(piece.rows * piece.stride) * sizeof(float));
    fb_read_mode mode =
        piece.are_codes ? FB_READ_CODES : fb_read_mode_for(quantize ? FB_FLOAT32 : matrix->type);
    fb_read_window(set, source, tile, mode, scratch->lanes, piece.stride);

    for (int i = 0; i < panels; i++) {
        const int64_t panel = tile.col / FB_PANEL + i;
        piece.lanes = scratch->lanes + i * FB_PANEL;
        if (quantize)
            find_divisors(matrix, panel, tile.row, &piece, scratch->divisors);
        set->pack_panel(matrix->type, &piece, fb_panel_at(matrix, panel, tile.row));
        if (!quantize)
            note_specials(set, matrix, panel, tile.row, piece.rows, scratch->decoded);
    }
}

bool fb_matrix_fill(const fb_kernel_set *set, fb_matrix *matrix, const fb_view *source, bool quantize) {
    if (!matrix->k || !matrix->n)
        return true;
    pack_scratch *scratch = fb_scratch_acquire();
    if (!scratch)
        return false;
    const bool by_columns = fb_view_is_column_major(source);
    const int tile_rows = by_columns ? LONG_SIDE : SHORT_SIDE,
              tile_cols = by_columns ? SHORT_SIDE : LONG_SIDE;
    const int64_t down = fb_ceil_div(matrix->k, tile_rows), across = fb_ceil_div(matrix->n, tile_cols);
    for (int64_t index = 0; index < down * across; index++) {
        int64_t row = (by_columns ? index % down : index / across) * tile_rows;
        int64_t col = (by_columns ? index / down : index % across) * tile_cols;
        fb_window tile = {row, col, (int)fb_min(tile_rows, matrix->k - row),
                          (int)fb_min(tile_cols, matrix->n - col)};
        pack_tile(set, matrix, source, tile, quantize, scratch);
    }
    fb_scratch_release(scratch);
    return true;
}
