/* Slabs of 9 to 16 rows that one tile streams; see kernels/doubled.h and sixteen.h. They have been timed only
 * on a CPU that fetches ahead. */
#include "cpu.h"
#include "gemm.h"

typedef char a_chunk_of_rows_fits[FB_INTERLEAVED_ROWS * FB_CHUNK <= FB_TILE_FLOATS ? 1 : -1];

/* Interleaving the rows takes a third as long as multiplying them by a panel. With few columns, that pays
 * only if other tiles would spend much of their time waiting for their first slice. */
static bool interleaving_pays(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    const int64_t cols = worker->slab_uses;
    return cols >= 256 || (!worker->is_repeat && cols >= 32 && b->k <= 8 * fb_formats[b->type].size * cols);
}

/* They beat the plain kernel from L3 too. */
fb_multiply_kernel *fb_choose_doubled_tile(const fb_worker *worker, bool suits_plain) {
    const fb_matrix *b = worker->product->b;
    const int rows = worker->slab.window.rows;
    if (rows <= FB_MAX_ROWS || rows > FB_INTERLEAVED_ROWS || !fb_cpu.fetches_ahead || b->grid_rows > 1 ||
        worker->pairs_in_tiles ||
        (suits_plain && (fb_weight_bytes(b) <= fb_cpu.l2_bytes || b->k < FB_CHUNK / 2)))
        return NULL;
    const fb_decoder decoder =
        worker->slab.is_dot ? fb_formats[b->type].dot : fb_general_route(worker->set, b->type).decoder;
    const fb_decoder_kernels *kernels = &worker->set->decoders[decoder];
    if (rows == FB_INTERLEAVED_ROWS)
        return interleaving_pays(worker) ? kernels->multiply_sixteen : NULL;
    return rows <= kernels->most_doubled_rows ? kernels->multiply_doubled : NULL;
}

static float *interleave(const float *rows, ptrdiff_t stride, int depth, float *target) {
    for (int k = 0; k < depth; k += FB_STEP)
        for (int row = 0; row < FB_INTERLEAVED_ROWS; row++, target += FB_STEP)
            memcpy(target, rows + row * stride + k, FB_STEP * sizeof *target);
    return target;
}

/* The padding is -0, as in any slab. */
void fb_load_interleaved(const fb_worker *worker, fb_slab *slab) {
    const fb_view *a = &worker->product->a;
    float *target = worker->scratch->slab, *converted = worker->scratch->result;
    slab->data = target;
    slab->stride = FB_STEP;
    for (int done = 0; done < slab->window.cols; done += FB_CHUNK) {
        const fb_window part = {slab->window.row, slab->window.col + done, FB_INTERLEAVED_ROWS,
                                (int)fb_min(slab->window.cols - done, FB_CHUNK)};
        if (fb_view_has_float_rows(a) && part.cols % FB_STEP == 0) {
            target = interleave((const float *)fb_view_at(a, part.row, part.col),
                                (ptrdiff_t)(a->row_stride / 4), part.cols, target);
            continue;
        }
        for (int col = part.cols; col % FB_STEP; col++)
            for (int row = 0; row < FB_INTERLEAVED_ROWS; row++)
                converted[row * FB_CHUNK + col] = -0.0f;
        fb_read_window(worker->set, a, part, FB_READ_NEAREST, converted, FB_CHUNK);
        target = interleave(converted, FB_CHUNK, part.cols, target);
    }
}

/* Sixteen rows look about a chunk ahead. If the slab is only part of K, they must leap to the next panel as a
 * segment starts. */
void fb_aim_doubled_prefetch(const fb_worker *worker, const fb_slice *s, fb_prefetch *prefetch) {
    const fb_matrix *b = worker->product->b;
    const uintptr_t here = (uintptr_t)fb_panel_at(b, s->panel, s->k);
    if (worker->slab.window.rows < FB_INTERLEAVED_ROWS) {
        prefetch->address = here + (uintptr_t)(fb_cpu.bytes_in_flight * 3 / 4);
        return;
    }
    const int64_t steps = fb_ceil_div(s->end - s->k, FB_STEP), chunk = FB_CHUNK / FB_STEP;
    const bool leaps = s->end - s->k < b->k;
    const int64_t ahead = leaps ? (steps + chunk / 2) % chunk + chunk / 2 : chunk;
    prefetch->address = here + (uintptr_t)(ahead * prefetch->step);
    prefetch->left = (steps - ahead) * prefetch->step;
    prefetch->leap = leaps ? (ptrdiff_t)(b->panel_stride - steps * prefetch->step) : 0;
}
