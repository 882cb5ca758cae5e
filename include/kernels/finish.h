/* The epilogue. Activations use only operations that IEEE 754 defines exactly, so all ISAs agree on them. */

FB_INLINE vec horner(vec x, vec higher_terms, float coefficient) {
    return vec_fma(higher_terms, x, vec_splat(coefficient));
}

/* 2^y for y from -125 to 0. The polynomial is a minimax fit on [-0.5, 0.5], with relative error 1e-7. */
FB_INLINE vec power_of_two(vec y) {
    const vec rounder = vec_splat(12582912.0f); /* 1.5 * 2^23: adding it leaves an integer in the low bits */
    vec whole = vec_add(y, rounder);
    vec x = vec_sub(y, vec_sub(whole, rounder));
    vec p = horner(x, vec_splat(0.0013264739f), 0.00967151672f);
    p = horner(x, p, 0.0555073358f);
    p = horner(x, p, 0.240222424f);
    p = horner(x, p, 0.693147004f);
    p = horner(x, p, 1.0f);
    return vec_add_bits(p, vec_shift_left(whole, 23));
}

/* The normal distribution's Phi(-t) for t from 0 to 6. The polynomial is a minimax fit to its log2, weighted
 * so that t * Phi(-t) is within 1e-7. */
FB_INLINE vec normal_tail(vec t) {
    vec p = horner(t, vec_splat(3.1392643e-05f), -0.000750513049f);
    p = horner(t, p, 0.00800564699f);
    p = horner(t, p, -0.0532717854f);
    p = horner(t, p, -0.458898038f);
    p = horner(t, p, -1.15115023f);
    return power_of_two(horner(t, p, -1.0f));
}

/* sigmoid(y * ln 2) */
FB_INLINE vec sigmoid_base_two(vec y) {
    vec e = power_of_two(y);
    return vec_div(e, vec_add(e, vec_splat(1.0f)));
}

/* |x|, or zero where that is beyond `limit` or NaN. */
FB_INLINE vec magnitude_up_to(vec x, float limit) {
    vec t = vec_abs(x);
    return vec_if_greater_bits(t, vec_splat(limit), vec_splat(0), t);
}

/* As integers, the negative numbers are at most -infinity, and the negative NaNs are above it. */
FB_INLINE vec relu(vec x) {
    return vec_if_greater_bits(x, vec_splat_bits(FB_SIGN_BIT | FB_INFINITY_BITS), x, vec_splat(0));
}

/* The smooth activations are x * F(x) with F(x) = 1 - F(-x), which is relu(x) - |x| * F(-|x|). The second
 * term is dropped where it is negligible, so relu alone decides what becomes of infinity and NaN. */
FB_INLINE vec activate(fb_activation activation, vec x) {
    vec t, tail;
    switch (activation) {
    case FB_GELU:
        t = magnitude_up_to(x, 6.0f);
        tail = normal_tail(t);
        break;
    case FB_GELU_TANH: /* -2 * sqrt(2 / pi) * (t + 0.044715 * t^3) / ln 2 */
        t = magnitude_up_to(x, 9.0f);
        tail = sigmoid_base_two(vec_mul(t, horner(vec_mul(t, t), vec_splat(-0.10294324f), -2.3022082f)));
        break;
    case FB_SILU:
        t = magnitude_up_to(x, 80.0f);
        tail = sigmoid_base_two(vec_mul(t, vec_splat(-1.44269504f)));
        break;
    case FB_RELU:
        return relu(x);
    default:
        return x;
    }
    return vec_sub(relu(x), vec_mul(t, tail));
}

FB_INLINE void finish_with(fb_activation activation, const fb_epilogue *epilogue, int rows, int panels) {
    const fb_epilogue e = *epilogue; /* a copy, which no store can alias */
    for (int row = 0; row < rows; row++) {
        for (int panel = 0; panel < panels; panel++) {
            float *result = row_at(e.result, row, panel);
            vec x = vec_mul(vec_load(row_at(e.sums, row, panel)), vec_splat(e.alpha));
            if (e.beta != 0)
                x = vec_fma_scalar(e.beta, vec_load(result), x);
            if (e.bias)
                x = vec_add(x, vec_load(e.bias + FB_PANEL * panel));
            vec_store(result, activate(activation, x));
        }
    }
}

static void finish(const fb_epilogue *epilogue, int rows, int panels) {
    /* clang-format off */
    switch (epilogue->activation) {
    case FB_RELU: finish_with(FB_RELU, epilogue, rows, panels); break;
    case FB_GELU: finish_with(FB_GELU, epilogue, rows, panels); break;
    case FB_GELU_TANH: finish_with(FB_GELU_TANH, epilogue, rows, panels); break;
    case FB_SILU: finish_with(FB_SILU, epilogue, rows, panels); break;
    default: finish_with(FB_IDENTITY, epilogue, rows, panels); break;
    }
    /* clang-format on */
}
