/* A packed matrix's memory and scales. */
#include "view.h"

#include <stdlib.h>

/* More than any machine has, and small enough that sums and paddings of such sizes can't overflow. */
#define MOST_BYTES ((int64_t)(SIZE_MAX >> 4))

static bool product_fits(int64_t a, int64_t b) { return !b || a <= MOST_BYTES / b; }

static int64_t panel_count(const fb_matrix *matrix) { return fb_ceil_div(matrix->n, FB_PANEL); }
static int64_t code_bytes(const fb_matrix *matrix) {
    return (matrix->is_narrow ? matrix->n : panel_count(matrix)) * matrix->panel_stride;
}

static int64_t folded_bytes(const fb_matrix *matrix) {
    return (int64_t)matrix->folded_quads * matrix->folds * FB_CHUNK * FB_LINE;
}

static int64_t scale_bytes(const fb_matrix *matrix) {
    int64_t cols = fb_has_scale_vectors(matrix) ? panel_count(matrix) * FB_PANEL : matrix->grid_cols;
    return matrix->grid_rows * cols * (int64_t)sizeof(float);
}

static int64_t nan_mask_bytes(const fb_matrix *matrix) {
    return fb_formats[matrix->type].size == 1 && matrix->k ? panel_count(matrix) * (int64_t)sizeof(uint16_t)
                                                           : 0;
}

int64_t fb_matrix_bytes(const fb_matrix *matrix) {
    return code_bytes(matrix) + folded_bytes(matrix) + scale_bytes(matrix) + nan_mask_bytes(matrix);
}

/* Adding up a dot product's lanes pays from this K on, for each N; never if that nearly fills a panel. */
static bool suits_narrow_layout(const fb_matrix *matrix) {
    static const int least_k[] = {0, 16, 16, 32, 64, 80, 96, 112, 128};
    const int64_t n = matrix->n;
    if (fb_scales_each_weight(matrix) || (n >= FB_PANEL - 2 && n <= FB_PANEL) ||
        n > (fb_formats[matrix->type].size == 2 ? FB_FEW_NARROW_COLUMNS : FB_MOST_NARROW_COLUMNS))
        return false;
    return matrix->k >= (n <= 8 ? least_k[n] : FB_CHUNK);
}

static bool suits_folding(const fb_matrix *matrix) {
    enum { MOST_PANELS = 7 }; /* with more, the padding hardly shows */
    const int64_t cols = matrix->n % FB_PANEL;
    return matrix->type == FB_FLOAT32 && !matrix->is_narrow && cols && cols <= FB_PANEL / 2 &&
           panel_count(matrix) <= MOST_PANELS && matrix->k >= 2 * FB_FOLD &&
           matrix->k <= FB_MOST_FEW_ROWS_DEPTH;
}

fb_matrix *fb_matrix_create(fb_type type, int64_t k, int64_t n, int64_t block_k, int64_t block_n) {
    if (k > MOST_BYTES / 128 || n > MOST_BYTES / 128 ||
        !product_fits(4 * (k + FB_STEP), n ? n + FB_PANEL : 0))
        return NULL;
    fb_matrix *matrix = calloc(1, sizeof *matrix);
    if (!matrix)
        return NULL;
    matrix->type = type;
    matrix->k = k;
    matrix->n = n;
    if (block_k) {
        matrix->block_k = block_k;
        matrix->block_n = block_n;
        matrix->grid_rows = fb_ceil_div(k, block_k);
        matrix->grid_cols = fb_ceil_div(n, block_n);
    }
    matrix->is_narrow = suits_narrow_layout(matrix);
    const int64_t panel_rows = matrix->is_narrow ? fb_ceil_div(k, FB_PANEL) : k;
    matrix->panel_stride = fb_staggered(fb_round_up(panel_rows, FB_STEP) * FB_PANEL * fb_formats[type].size);
    if (suits_folding(matrix)) {
        matrix->folds = (int)(k / FB_FOLD);
        matrix->folded_quads = (int)fb_ceil_div(n % FB_PANEL, 4);
    }

    /* The half decoders look ahead, and the tiles that take single rows look back. */
    matrix->region = fb_region_allocate((size_t)fb_matrix_bytes(matrix) + (FB_RELAY_LEAD + 1) * FB_LINE);
    if (!matrix->region.data) {
        free(matrix);
        return NULL;
    }
    matrix->codes = (uint8_t *)matrix->region.data + FB_LINE;
    matrix->folded = (float *)(matrix->codes + code_bytes(matrix));
    uint8_t *after_codes = (uint8_t *)matrix->folded + folded_bytes(matrix);
    matrix->scales = scale_bytes(matrix) ? (float *)after_codes : NULL;
    matrix->nan_columns = (uint16_t *)(after_codes + scale_bytes(matrix));
    return matrix;
}

void fb_matrix_destroy(fb_matrix *matrix) {
    if (matrix)
        fb_region_free(matrix->region);
    free(matrix);
}

void fb_fold_edge(fb_matrix *matrix) {
    float *target = matrix->folded;
    for (int quad = 0; quad < matrix->folded_quads; quad++) {
        for (int fold = 0; fold < matrix->folds; fold++) {
            const float *source =
                (const float *)fb_panel_at(matrix, matrix->n / FB_PANEL, fold * FB_FOLD) + 4 * quad;
            for (int k = 0; k < FB_CHUNK; k++)
                for (int chunk = 0; chunk < 4; chunk++, target += 4)
                    memcpy(target, source + (chunk * FB_CHUNK + k) * FB_PANEL, 4 * sizeof *target);
        }
    }
}

bool fb_matrix_has_infinity(const fb_matrix *matrix) { return matrix->has_infinity; }

static void note_huge_scales(fb_matrix *matrix, const float *scales, int64_t count) {
    const int32_t least_huge = (int32_t)fb_power_of_two_bits(128 - FB_HEADROOM);
    int found = 0;
    for (int64_t i = 0; i < count; i++)
        found |= (int32_t)(fb_bits_of(scales[i]) & ~FB_SIGN_BIT) >= least_huge;
    matrix->has_huge_scale |= found;
}

void fb_set_scales_down(fb_matrix *matrix, int64_t grid_row, int64_t grid_col, int64_t count,
                        const float *scales) {
    note_huge_scales(matrix, scales, count);
    for (int64_t i = 0; i < count; i++)
        matrix->scales[fb_scale_index(matrix, grid_row + i, grid_col)] = scales[i];
}

void fb_set_scales_across(fb_matrix *matrix, int64_t grid_row, int64_t grid_col, int64_t count,
                          const float *scales) {
    note_huge_scales(matrix, scales, count);
    int64_t i = 0;
    for (; fb_has_scale_vectors(matrix) && grid_col % FB_PANEL == 0 && i + FB_PANEL <= count; i += FB_PANEL)
        memcpy(matrix->scales + fb_scale_index(matrix, grid_row, grid_col + i), scales + i,
               FB_PANEL * sizeof *scales);
    for (; i < count; i++)
        matrix->scales[fb_scale_index(matrix, grid_row, grid_col + i)] = scales[i];
}

void fb_matrix_set_scales(fb_matrix *matrix, const float *grid) {
    for (int64_t row = 0; matrix->grid_cols && row < matrix->grid_rows; row++)
        fb_set_scales_across(matrix, row, 0, matrix->grid_cols, grid + row * matrix->grid_cols);
}

void fb_matrix_get_scales(const fb_matrix *matrix, float *grid) {
    for (int64_t row = 0; matrix->grid_cols && row < matrix->grid_rows; row++)
        for (int64_t col = 0; col < matrix->grid_cols; col++)
            *grid++ = matrix->scales[fb_scale_index(matrix, row, col)];
}

/* A column's block, and how many of its columns are left. */
typedef struct {
    int64_t grid_col, left;
} block_place;

FB_INLINE void skip_columns(const fb_matrix *matrix, int cols, block_place *at) {
    if ((at->left -= cols) == 0)
        *at = (block_place){fb_min(at->grid_col + 1, matrix->grid_cols - 1), matrix->block_n};
}

/* Takes `cols` columns, a constant, of so many panels in one block, and moves `at` on. */
FB_INLINE void repeat_scales(const fb_matrix *matrix, int cols, int panels, int64_t grid_row, int count,
                             block_place *at, float *target) {
    const float *scales = matrix->scales + fb_scale_index(matrix, grid_row, at->grid_col);
    for (int row = 0; row < count; row++) {
        const float scale = scales[row];
        for (ptrdiff_t panel = 0; panel < panels; panel++)
            for (int col = 0; col < cols; col++)
                target[(panel * count + row) * FB_PANEL + col] = scale;
    }
    skip_columns(matrix, cols * panels, at);
}

void fb_panel_scales(const fb_matrix *matrix, int64_t panel, int panels, int64_t grid_row, int count,
                     float *target) {
    const int floats = count * FB_PANEL;
    if (fb_has_scale_vectors(matrix)) {
        for (int i = 0; i < panels; i++, target += floats)
            memcpy(target, matrix->scales + fb_scale_index(matrix, grid_row, (panel + i) * FB_PANEL),
                   (size_t)floats * sizeof *target);
        return;
    }
    const int64_t first = fb_div(panel * FB_PANEL, matrix->block_n);
    block_place at = {first, matrix->block_n - (panel * FB_PANEL - first * matrix->block_n)};
    for (int taken; panels > 0; panels -= taken, target += taken * floats) {
        taken = (int)fb_max(fb_min(at.left / FB_PANEL, panels), 1);
        if (at.left >= FB_PANEL) {
            repeat_scales(matrix, FB_PANEL, taken, grid_row, count, &at, target);
            continue;
        }
        FB_NO_UNROLLING
        for (int col = 0; col < FB_PANEL; col++)
            repeat_scales(matrix, 1, 1, grid_row, count, &at, target + col);
    }
}

void fb_scale_weights(const fb_kernel_set *set, const fb_matrix *matrix, int64_t panel, int64_t k,
                      int64_t end, float *weights) {
    while (k < end) {
        const int rows = (int)fb_min(end - k, matrix->block_k - k % matrix->block_k);
        float scales[FB_PANEL];
        fb_panel_scales(matrix, panel, 1, k / matrix->block_k, 1, scales);
        set->scale_rows((fb_rows){weights, FB_PANEL}, rows, scales);
        weights += rows * FB_PANEL;
        k += rows;
    }
}
