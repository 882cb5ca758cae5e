/* Brings rows of `a` into the form that the tiles take, and picks the decoder that suits them.
 * All decoders but the dot ones give the same bits, so the choice may depend on the rows. */
#include "cpu.h"
#include "gemm.h"

static bool can_run(const fb_kernel_set *set, fb_decoder decoder, int rows) {
    return rows <= set->decoders[decoder].most_rows;
}

/* Some libraries put the CPU into a mode that takes subnormals as zero, and leave it so. */
static bool subnormals_are_kept(void) {
    volatile float smallest = fb_float_from_bits(1);
    return smallest > 0;
}

static bool can_shift(const fb_worker *worker, int rows) {
    const fb_matrix *b = worker->product->b;
    return fb_cpu.fast_subnormals && can_run(worker->set, fb_formats[b->type].shift.decoder, rows) &&
           !b->has_infinity && !fb_scales_each_weight(b) && subnormals_are_kept();
}

/* The route that works for any activations. */
static void choose_general_route(const fb_worker *worker, fb_slab *slab) {
    const fb_kernel_set *set = worker->set;
    const fb_matrix *b = worker->product->b;
    const fb_format *format = &fb_formats[b->type];
    slab->is_dot =
        worker->product->allow_bfloat16 && set->decoders[format->dot].multiply && !fb_scales_each_weight(b);
    if (slab->is_dot)
        slab->route = (fb_route){format->dot, 0};
    else if (format->size == 1 && set->decoders[FB_DECODE_TABLE].multiply)
        slab->route = (fb_route){FB_DECODE_TABLE, 0};
    else
        slab->route = format->general;
    slab->widens = fb_scales_each_weight(b) || !can_run(set, slab->route.decoder, slab->window.rows);
}

/* Copying pays when the rows are used for many panels: in place they may crowd into a few cache sets. */
static bool can_use_in_place(const fb_worker *worker, fb_window window) {
    return fb_view_has_float_rows(&worker->product->a) && window.cols % FB_STEP == 0 &&
           (window.rows <= 4 || worker->product->b->n <= 4 * FB_PANEL);
}

static ptrdiff_t scratch_stride(fb_window window) {
    return (ptrdiff_t)(fb_ceil_div(window.cols, FB_PANEL) | 1) * FB_PANEL;
}

static void load_floats(const fb_worker *worker, fb_slab *slab) {
    const fb_view *a = &worker->product->a;
    const fb_window window = slab->window;
    if (can_use_in_place(worker, window)) {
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

/* Multiplies the slab by 2^gain. If that overflows, it leaves the slab as it was and returns false. */
static bool amplify(const fb_worker *worker, fb_slab *slab, int gain) {
    const ptrdiff_t stride = scratch_stride(slab->window);
    const float factor = fb_float_from_bits(fb_power_of_two_bits(gain));
    for (int row = 0; row < slab->window.rows; row++) {
        uint32_t peak =
            worker->set->amplify(slab->data + row * slab->stride, fb_round_up(slab->window.cols, FB_STEP),
                                 factor, worker->scratch->slab + row * stride);
        if (peak >= fb_power_of_two_bits(128 - gain)) {
            load_floats(worker, slab);
            return false;
        }
    }
    slab->data = worker->scratch->slab;
    slab->stride = stride;
    return true;
}

static void round_to_bfloat16(const fb_worker *worker, fb_slab *slab) {
    const ptrdiff_t stride = scratch_stride(slab->window);
    for (int row = 0; row < slab->window.rows; row++)
        worker->set->encode(FB_BFLOAT16, false, slab->data + row * slab->stride,
                            fb_round_up(slab->window.cols, FB_STEP), worker->scratch->slab + row * stride);
    slab->data = worker->scratch->slab;
    slab->stride = stride;
}

void fb_load_slab(fb_worker *worker, fb_window window) {
    fb_slab *slab = &worker->slab;
    if (slab->window.rows && slab->window.row == window.row && slab->window.col == window.col)
        return; /* this thread's last task had the same rows */
    slab->window = window;
    choose_general_route(worker, slab);
    load_floats(worker, slab);

    const fb_route shift = fb_formats[worker->product->b->type].shift;
    if (slab->is_dot) {
        round_to_bfloat16(worker, slab);
    } else if (can_shift(worker, window.rows) && amplify(worker, slab, shift.gain)) {
        slab->route = shift;
        slab->widens = false;
    } else if (!slab->widens && slab->route.gain) {
        slab->widens = !amplify(worker, slab, slab->route.gain);
    }
}
