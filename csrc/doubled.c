/* Slabs of 9 to 20 rows that one tile streams; see kernels/doubled.h and interleaved.h. They have been timed
 * only on a CPU that fetches ahead. */
#include "cpu.h"
#include "gemm.h"

enum { LEAST_FP8_DEPTH = 32, CONVERTED_STRIDE = FB_CHUNK + FB_PANEL };

typedef char a_chunk_of_rows_fits[FB_MOST_INTERLEAVED_ROWS * CONVERTED_STRIDE <= FB_TILE_FLOATS ? 1 : -1];

/* Interleaving the rows takes a third as long as multiplying them by a panel, and more with pairs. With few
 * columns, it pays only if other tiles would spend much of their time waiting for their first slice. From a
 * cache, it gains little with blocks or beyond 16 rows. */
static bool interleaving_pays(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    const int64_t cols = worker->slab_uses;
    const bool is_slow_to_pay = worker->slab.is_dot || b->grid_rows > 1 || worker->slab.window.rows > 16;
    if (worker->is_repeat)
        return cols >= (is_slow_to_pay ? 768 : 256);
    return cols >= 256 || (cols >= 32 && b->k <= 8 * fb_formats[b->type].size * cols);
}

/* The plain kernel widens fp8 beforehand, and its tiles of a panel or two have too few sums for the dot
 * instructions. */
static bool beats_plain_kernel_from_l2(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    const int rows = worker->slab.window.rows;
    if (fb_formats[b->type].size == 1)
        return rows <= 12 && b->k >= LEAST_FP8_DEPTH && (b->n <= 2 * FB_PANEL || b->n > FB_GROUP * FB_PANEL);
    return worker->slab.is_dot && b->k >= FB_CHUNK / 2 && b->n <= (rows > 12 ? 6 : 2) * FB_PANEL;
}

/* It beats the plain kernel from L3 too, unless K is short. */
static bool suits_one_tile(const fb_worker *worker, bool suits_plain) {
    const fb_matrix *b = worker->product->b;
    if (!fb_cpu.fetches_ahead || worker->pairs_in_tiles || fb_scales_each_weight(b))
        return false;
    return !suits_plain || beats_plain_kernel_from_l2(worker) ||
           (fb_weight_bytes(b) > fb_cpu.l2_bytes && b->k >= fb_chunk_of(&worker->slab) / 2);
}

void fb_choose_doubled_tile(const fb_worker *worker, bool suits_plain, fb_slab *slab) {
    const fb_matrix *b = worker->product->b;
    const int rows = slab->window.rows;
    if (rows <= FB_MAX_ROWS || rows > FB_MOST_INTERLEAVED_ROWS || !suits_one_tile(worker, suits_plain))
        return;
    const fb_format *format = &fb_formats[b->type];
    const fb_decoder decoder = slab->is_dot ? format->dot : fb_general_route(worker->set, b->type).decoder;
    const fb_decoder_kernels *kernels = &worker->set->decoders[decoder];
    slab->is_interleaved = rows >= kernels->fewest_interleaved_rows &&
                           rows <= kernels->most_interleaved_rows && interleaving_pays(worker);
    if (slab->is_interleaved)
        slab->doubled = kernels->multiply_interleaved;
    else if (rows <= kernels->most_doubled_rows && (format->size > 1 || b->k >= LEAST_FP8_DEPTH))
        slab->doubled = kernels->multiply_doubled;
}

/* A `step` of operands from each of `count` rows in turn. */
FB_INLINE void interleave(int step, fb_rows rows, int count, int operands, float *target) {
    for (int k = 0; k < operands; k += step)
        for (int row = 0; row < count; row++, target += step)
            memcpy(target, rows.data + row * rows.stride + k, step * sizeof *target);
}

/* Up to a chunk, in scratch unless it is floats in whole steps. The padding is -0, as in any slab. */
static fb_rows padded_floats(const fb_worker *worker, fb_window part, fb_rows scratch) {
    const fb_view *a = &worker->product->a;
    if (fb_view_has_float_rows(a) && part.cols % FB_STEP == 0)
        return (fb_rows){(float *)fb_view_at(a, part.row, part.col), (ptrdiff_t)(a->row_stride / 4)};
    for (int col = part.cols; col % FB_STEP; col++)
        for (int row = 0; row < part.rows; row++)
            scratch.data[row * scratch.stride + col] = -0.0f;
    fb_read_window(worker->set, a, part, FB_READ_NEAREST, scratch.data, scratch.stride);
    return scratch;
}

void fb_load_interleaved(const fb_worker *worker, fb_slab *slab) {
    const fb_window window = slab->window;
    const int chunk = fb_chunk_of(slab);
    const fb_rows scratch = {worker->scratch->result, CONVERTED_STRIDE};
    float *target = worker->scratch->slab;
    slab->data = target;
    slab->stride = slab->is_dot ? FB_STEP / 2 : FB_STEP;
    slab->step = window.rows;
    for (int done = 0; done < window.cols; done += chunk, target += window.rows * FB_CHUNK) {
        const fb_window part = {window.row, window.col + done, window.rows,
                                (int)fb_min(window.cols - done, chunk)};
        if (slab->is_dot) {
            fb_make_pairs(worker, part, scratch);
            interleave(FB_STEP / 2, scratch, part.rows, (part.cols + 1) / 2, target);
        } else {
            interleave(FB_STEP, padded_floats(worker, part, scratch), part.rows, part.cols, target);
        }
    }
}

/* Interleaved rows look about a chunk ahead. If the slice is only part of K, they must leap to the next panel
 * as a segment starts. */
void fb_aim_doubled_prefetch(const fb_worker *worker, const fb_slice *s, fb_prefetch *prefetch) {
    const fb_matrix *b = worker->product->b;
    const uintptr_t here = (uintptr_t)fb_panel_at(b, s->panel, s->k);
    if (!worker->slab.is_interleaved) {
        prefetch->address = here + (uintptr_t)(fb_cpu.bytes_in_flight * 3 / 4);
        return;
    }
    const int64_t steps = fb_ceil_div(s->end - s->k, FB_STEP), chunk = fb_chunk_of(&worker->slab) / FB_STEP;
    const bool leaps = s->end - s->k < b->k;
    const int64_t ahead = leaps ? (steps + chunk / 2) % chunk + chunk / 2 : chunk;
    prefetch->address = here + (uintptr_t)(ahead * prefetch->step);
    prefetch->left = (steps - ahead) * prefetch->step;
    prefetch->leap = leaps ? (ptrdiff_t)(b->panel_stride - steps * prefetch->step) : 0;
}
