/* Brings rows of `a` into the form that the dot decoders take: pairs of bfloat16. */
#include "cpu.h"
#include "gemm.h"

enum {
    SHORT_ROW = 32,
    RUN_AHEAD = 2048,
    CONVERTED_FLOATS = FB_WIDENED_SLICES * FB_SLICE_FLOATS,
    FEWEST_PAIRING_ROWS = 18, /* more than a doubled tile of two panels has */
    FEWEST_WIDENING_ROWS = 48,
    LEAST_PAIRING_DEPTH = 96,
    LEAST_PAIRED_FLOATS = 5000,
};

typedef char a_block_of_rows_fits[CONVERTED_FLOATS >= FB_MAX_BLOCK_ROWS * FB_CHUNK ? 1 : -1];
typedef char a_tiny_block_fits[CONVERTED_FLOATS >= FB_MAX_TINY_BLOCK_ROWS * FB_TINY_SIDE ? 1 : -1];

static bool has_rows_of_pairs(const fb_view *a) {
    return a->type == FB_BFLOAT16 && !a->swapped && a->col_stride == 2 &&
           ((uintptr_t)a->data | (uintptr_t)a->row_stride) % 4 == 0;
}

/* The pairing kernel hides the making of pairs. But it is slow to start a tile, does not prefetch weights,
 * and needs fp8 widened beforehand. */
static int64_t fewest_pairing_rows(const fb_matrix *b, bool is_repeat) {
    if (!is_repeat || fb_weight_bytes(b) > fb_cpu.l2_bytes * fb_cpu.l3_share)
        return 2 * fb_min(fb_max(b->n, 2 * FB_PANEL), FB_GROUP * FB_PANEL);
    if (b->type == FB_BFLOAT16 || b->n <= FB_PANEL)
        return FEWEST_PAIRING_ROWS;
    return FEWEST_WIDENING_ROWS / (b->n <= 3 * FB_PANEL ? 2 : 1); /* narrower tiles wait for their sums */
}

/* The pairing kernel has no halved tile, which on Zen 5 saves more than making pairs of short, cached rows
 * costs. */
static bool is_better_halved(const fb_product *product) {
    const int64_t n = product->b->n, k = product->b->k;
    if (!fb_cpu.decodes_beside_fmas || n <= 2 * FB_PANEL || n > FB_GROUP * FB_PANEL ||
        !fb_leaves_half_a_panel(n))
        return false;
    const bool is_plain = product->b->type == FB_BFLOAT16 || product->a.rows >= 2 * n;
    return is_plain && k <= (product->a.type == FB_FLOAT32 ? 200 : 768) &&
           product->a.rows * k <= fb_cpu.l2_bytes;
}

static bool suits_pairing(const fb_product *product, int64_t rows, bool is_repeat) {
    return rows >= fewest_pairing_rows(product->b, is_repeat) && fb_has_pairable_rows(&product->a) &&
           !is_better_halved(product);
}

bool fb_suits_pairing_in_tiles(const fb_product *product, bool is_repeat) {
    const fb_view *a = &product->a;
    const fb_matrix *b = product->b;
    if (b->n > FB_GROUP * FB_PANEL || b->k < LEAST_PAIRING_DEPTH || (has_rows_of_pairs(a) && b->k % 2 == 0))
        return false;
    return a->rows >= fb_div(LEAST_PAIRED_FLOATS, b->k) && suits_pairing(product, a->rows, is_repeat);
}

/* By way of floats, which take twice the room, and so a few chunks at a time. */
static void convert_rows(const fb_worker *worker, fb_window window, float *pairs, ptrdiff_t stride) {
    const int width = (int)fb_max(CONVERTED_FLOATS / FB_CHUNK / window.rows, 1) * FB_CHUNK;
    float *floats = worker->scratch->widened;
    for (int col = 0; col < window.cols; col += width) {
        const fb_window part = {window.row, window.col + col, window.rows,
                                (int)fb_min(width, window.cols - col)};
        fb_read_window(worker->set, &worker->product->a, part, FB_READ_NEAREST, floats, part.cols);
        worker->set->make_pairs(FB_FLOAT32, (const char *)floats, 4 * part.cols, part.rows, part.cols, 0,
                                (fb_rows){pairs + col / 2, stride});
    }
}

void fb_make_pairs(const fb_worker *worker, fb_window window, fb_rows pairs) {
    const fb_view *a = &worker->product->a;
    if (fb_has_pairable_rows(a))
        worker->set->make_pairs(a->type, fb_view_at(a, window.row, window.col), (ptrdiff_t)a->row_stride,
                                window.rows, window.cols, 0, pairs);
    else
        convert_rows(worker, window, pairs.data, pairs.stride);
}

void fb_load_pairs(const fb_worker *worker, fb_slab *slab, int step, bool may_stay) {
    const fb_view *a = &worker->product->a;
    const fb_window window = slab->window;
    if (worker->pairs_in_tiles) {
        slab->data = worker->scratch->slab;
        slab->stride = 0;
        slab->lacks_pairs = true;
        return;
    }
    const bool is_whole = !(window.cols & (step - 1));
    if (may_stay && has_rows_of_pairs(a) && is_whole) {
        slab->data = (const float *)fb_view_at(a, window.row, window.col);
        slab->stride = (ptrdiff_t)(a->row_stride / 4);
        return;
    }

    const bool is_direct = fb_has_pairable_rows(a);
    /* Short rows that need no padding are quicker as one. */
    const bool is_one_run =
        is_direct && is_whole && window.cols < SHORT_ROW && a->row_stride == window.cols * a->col_stride;
    const fb_rows pairs = {worker->scratch->slab,
                           is_one_run ? window.cols / 2 : fb_slab_stride((window.cols + 1) / 2)};
    slab->data = pairs.data;
    slab->stride = pairs.stride;
    if (!is_direct) {
        convert_rows(worker, window, pairs.data, pairs.stride);
        return;
    }
    /* A longer slab is taken a group at a time, so the first group can make its pairs. */
    slab->lacks_pairs = !worker->takes_amx && window.cols > FB_CHUNK &&
                        suits_pairing(worker->product, window.rows, worker->is_repeat);
    if (slab->lacks_pairs)
        return;
    const bool is_far = a->rows > fb_div(fb_cpu.l2_bytes / 4, a->cols);
    const uintptr_t ahead = !is_far ? 0 : is_one_run ? RUN_AHEAD : (uintptr_t)a->row_stride;
    worker->set->make_pairs(a->type, fb_view_at(a, window.row, window.col), (ptrdiff_t)a->row_stride,
                            is_one_run ? 1 : window.rows,
                            is_one_run ? window.rows * window.cols : window.cols, ahead, pairs);
}
