/* Brings rows of `a` into the form that the tiles take, and picks the decoder that suits them.
 * All decoders but the dot ones give the same bits, so the choice may depend on the rows. */
#include "cpu.h"
#include "gemm.h"

/* Some libraries put the CPU into a mode that takes subnormals as zero, and leave it so. */
static bool subnormals_are_kept(void) {
    volatile float smallest = fb_float_from_bits(1);
    return smallest > 0;
}

static bool has(const fb_worker *worker, fb_decoder decoder) {
    return worker->set->decoders[decoder].multiply;
}

static void take_route(const fb_worker *worker, fb_slab *slab, fb_route route) {
    slab->route = route;
    slab->widens = fb_scales_each_weight(worker->product->b) ||
                   slab->window.rows > worker->set->decoders[route.decoder].most_rows;
}

static ptrdiff_t scratch_stride(fb_window window) {
    return (ptrdiff_t)(fb_ceil_div(window.cols, FB_PANEL) | 1) * FB_PANEL;
}

/* Points the slab at floats, padded with zeros to whole steps. */
static void load_floats(const fb_worker *worker, fb_slab *slab, bool may_stay_in_place) {
    const fb_view *a = &worker->product->a;
    const fb_window window = slab->window;
    if (may_stay_in_place && fb_view_has_float_rows(a) && window.cols && window.cols % FB_STEP == 0) {
        slab->data = (const float *)fb_view_at(a, window.row, window.col);
        slab->stride = (ptrdiff_t)(a->row_stride / 4);
        return;
    }
    float *copy = worker->scratch->slab;
    slab->data = copy;
    slab->stride = scratch_stride(window);
    fb_read_window(worker->set, a, window, FB_READ_NEAREST, copy, slab->stride);
    for (int col = window.cols; col % FB_STEP; col++)
        for (int row = 0; row < window.rows; row++)
            copy[row * slab->stride + col] = 0;
}

/* Loads the rows times 2^gain of the slab's route. Returns false if that overflows. */
static bool load_amplified(const fb_worker *worker, fb_slab *slab) {
    load_floats(worker, slab, true);
    const ptrdiff_t stride = scratch_stride(slab->window);
    const float factor = fb_gain_factor(slab->route);
    const int64_t count = fb_round_up(slab->window.cols, FB_STEP);
    for (int row = 0; row < slab->window.rows; row++)
        if (worker->set->amplify(slab->data + row * slab->stride, count, factor,
                                 worker->scratch->slab + row * stride) >=
            fb_power_of_two_bits(128 - slab->route.gain))
            return false;
    slab->data = worker->scratch->slab;
    slab->stride = stride;
    return true;
}

static bool try_dot(const fb_worker *worker, fb_slab *slab) {
    const fb_decoder dot = fb_formats[worker->product->b->type].dot;
    if (!worker->product->allow_bfloat16 || !has(worker, dot) || fb_scales_each_weight(worker->product->b))
        return false;
    take_route(worker, slab, (fb_route){dot, 0});
    load_floats(worker, slab, true);
    const ptrdiff_t stride = scratch_stride(slab->window);
    for (int row = 0; row < slab->window.rows; row++)
        worker->set->encode(FB_BFLOAT16, false, slab->data + row * slab->stride,
                            fb_round_up(slab->window.cols, FB_STEP), worker->scratch->slab + row * stride);
    slab->data = worker->scratch->slab;
    slab->stride = stride;
    return true;
}

/* With many rows or few columns, amplifying `a` would cost more than quicker decoding saves. */
static bool try_shift(const fb_worker *worker, fb_slab *slab) {
    const fb_matrix *b = worker->product->b;
    const fb_route shift = fb_formats[b->type].shift;
    if (!fb_cpu.fast_subnormals || !has(worker, shift.decoder) || b->has_infinity ||
        fb_scales_each_weight(b) || slab->window.rows > fb_min(96, b->n / 2) || !subnormals_are_kept())
        return false;
    take_route(worker, slab, shift);
    return load_amplified(worker, slab);
}

/* In place, rows that lie whole pages apart crowd into a few cache sets, and any others cost more TLB
 * entries. */
static bool copying_pays(const fb_product *product, int rows) {
    return rows > 4 && product->b->n > (product->a.row_stride % 4096 ? 2048 : 128);
}

/* This works for any activations: when they can't be amplified, widening applies the gain to the weights. */
static void take_general_route(const fb_worker *worker, fb_slab *slab) {
    take_route(worker, slab, fb_general_route(worker->set, worker->product->b->type));
    if (slab->route.gain && !slab->widens) {
        if (load_amplified(worker, slab))
            return;
        slab->widens = true;
    }
    load_floats(worker, slab, !copying_pays(worker->product, slab->window.rows));
}

void fb_load_slab(fb_worker *worker, fb_window window) {
    fb_slab *slab = &worker->slab;
    if (slab->window.rows && slab->window.row == window.row && slab->window.col == window.col)
        return; /* this thread's last task had the same rows */
    slab->window = window;
    slab->is_dot = try_dot(worker, slab);
    if (!slab->is_dot && !try_shift(worker, slab))
        take_general_route(worker, slab);
}
