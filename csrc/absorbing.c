/* A lone segment without scales leaves a kernel's scales free for alpha, and its addend for `out`. That saves
 * the epilogue's pass, but must give the same bits, down to the sign of a zero. */
#include "atomic.h"
#include "gemm.h"

enum {
    /* The last bit of a value is at least 2^-23 of its first. So if no operand but zero is below this power
     * of two, every chain is a multiple of the smallest normal number, and none underflows in any mode. */
    LEAST_SAFE_EXPONENT = (-126 + 2 * 23) / 2,
    CONVERTED_FLOATS = 4096,
};

typedef char converted_floats_fit[CONVERTED_FLOATS * 4 <= sizeof((fb_gemm_scratch *)0)->widened ? 1 : -1];

static bool has_tiny_floats(const fb_worker *worker, const float *floats, ptrdiff_t stride, int rows,
                            int cols) {
    const bool is_one_run = stride == cols;
    return worker->set->has_value_below(fb_power_of_two_bits(LEAST_SAFE_EXPONENT), floats, stride,
                                        is_one_run ? 1 : rows, is_one_run ? rows * cols : cols);
}

/* Few matrices are ever asked, so packing does not look. */
static bool has_tiny_weights(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    fb_atomic *answer = (fb_atomic *)&b->has_tiny_weights;
    if (!fb_atomic_peek(answer)) {
        bool found = false;
        for (int64_t panel = 0; !found && panel * FB_PANEL < b->n; panel++)
            found = has_tiny_floats(worker, fb_load_panel(worker, panel, 0, (int)b->k), FB_PANEL, (int)b->k,
                                    FB_PANEL);
        fb_atomic_poke(answer, found ? 1 : -1);
    }
    return fb_atomic_peek(answer) > 0;
}

static bool has_tiny_activations(const fb_worker *worker, int64_t row, int rows) {
    const fb_view *a = &worker->product->a;
    const int k = (int)a->cols;
    if (fb_view_has_float_rows(a))
        return has_tiny_floats(worker, (const float *)fb_view_at(a, row, 0), a->row_stride / 4, rows, k);
    const fb_view columns = fb_view_transposed(a);
    if (fb_view_has_float_rows(&columns))
        return has_tiny_floats(worker, (const float *)fb_view_at(a, row, 0), a->col_stride / 4, k, rows);
    float *floats = worker->scratch->widened;
    for (int count; rows > 0; rows -= count, row += count) {
        count = (int)fb_min(rows, fb_div(CONVERTED_FLOATS, k));
        fb_read_window(worker->set, a, (fb_window){row, 0, count, k}, FB_READ_NEAREST, floats, k);
        if (has_tiny_floats(worker, floats, k, count, k))
            return true;
    }
    return false;
}

/* A chain that underflows to -0 would keep its sign beside an `out` of -0, where the epilogue's sum is +0.
 * Ruling that out takes a pass over `a`, which must cost less than the one that it saves. A set that rounds
 * twice has no such chains, but would lose the sign where alpha alone underflows. */
bool fb_can_absorb_epilogue(const fb_worker *worker, int64_t row, int rows) {
    const fb_matrix *b = worker->product->b;
    if (worker->product->beta == 0)
        return !worker->set->rounds_twice;
    const int chunk = fb_takes_dot(worker->set, worker->product) ? FB_DOT_CHUNK : FB_CHUNK;
    return b->k > 0 && b->k <= fb_min(chunk, b->n) && !b->scales && !has_tiny_weights(worker) &&
           !has_tiny_activations(worker, row, rows);
}

fb_strips fb_alpha_as_scales(const fb_worker *worker) {
    float *lanes = worker->scratch->raised_scales;
    for (int lane = 0; lane < FB_PANEL; lane++)
        lanes[lane] = worker->product->alpha;
    return (fb_strips){lanes, 0, 0};
}
