/* Activations use only operations that IEEE 754 defines exactly, so all ISAs agree on them.
 *
 * Each is a long chain of operations that wait for each other, and a CPU looks only so far ahead. So `count`
 * vectors, a constant of at most IN_STEP, take each operation in turn. */

/* Where tiles have one panel, a vector is several registers, which take turns anyway. */
enum { IN_STEP = TILE_PANELS(TILE_ROWS) };

#define EACH_VECTOR for (int i = 0; i < count; i++)

/* The coefficients start with the highest. */
FB_INLINE void polynomial(int count, const vec x[], const float coefficients[], int terms, vec p[]) {
    EACH_VECTOR p[i] = vec_splat(coefficients[0]);
    for (int term = 1; term < terms; term++)
        EACH_VECTOR p[i] = vec_fma(p[i], x[i], vec_splat(coefficients[term]));
}

/* y becomes 2^y, for y from -125 to 0. The polynomial is a minimax fit on [-0.5, 0.5], with relative error
 * 1e-7. */
FB_INLINE void raise_two(int count, vec y[]) {
    static const float fit[6] = {0.0013264739f, 0.00967151672f, 0.0555073358f,
                                 0.240222424f,  0.693147004f,   1.0f};
    const vec rounder = vec_splat(12582912.0f); /* 1.5 * 2^23: adding it leaves an integer in the low bits */
    vec whole[IN_STEP], x[IN_STEP];
    EACH_VECTOR whole[i] = vec_add(y[i], rounder);
    EACH_VECTOR x[i] = vec_sub(y[i], vec_sub(whole[i], rounder));
    polynomial(count, x, fit, 6, y);
    EACH_VECTOR y[i] = vec_add_bits(y[i], vec_shift_left(whole[i], 23));
}

/* The normal distribution's Phi(-t) for t from 0 to 6. The polynomial is a minimax fit to its log2, weighted
 * so that t * Phi(-t) is within 1e-7. */
FB_INLINE void normal_tail(int count, const vec t[], vec tail[]) {
    static const float fit[7] = {3.1392643e-05f, -0.000750513049f, 0.00800564699f, -0.0532717854f,
                                 -0.458898038f,  -1.15115023f,     -1.0f};
    polynomial(count, t, fit, 7, tail);
    raise_two(count, tail);
}

/* y becomes sigmoid(y * ln 2). */
FB_INLINE void sigmoid_base_two(int count, vec y[]) {
    raise_two(count, y);
    EACH_VECTOR y[i] = vec_div(y[i], vec_add(y[i], vec_splat(1.0f)));
}

/* |x|, or zero where that is beyond `limit` or NaN. */
FB_INLINE vec magnitude_up_to(vec x, float limit) {
    vec t = vec_abs(x);
    return vec_if_greater_bits(t, vec_splat(limit), vec_splat(0), t);
}

FB_INLINE vec relu(vec x) { return relu_if(true, x); }

/* -2 * sqrt(2 / pi) * (t + 0.044715 * t^3) / ln 2 */
FB_INLINE vec tanh_exponent(vec t) {
    return vec_mul(t, vec_fma(vec_splat(-0.10294324f), vec_mul(t, t), vec_splat(-2.3022082f)));
}

/* The smooth activations are x * F(x) with F(x) = 1 - F(-x), which is relu(x) - |x| * F(-|x|). The second
 * term is dropped where it is negligible, so relu alone decides what becomes of infinity and NaN. */
FB_INLINE void activate(fb_activation activation, int count, vec x[]) {
    vec t[IN_STEP], tail[IN_STEP];
    switch (activation) {
    case FB_GELU:
        EACH_VECTOR t[i] = magnitude_up_to(x[i], 6.0f);
        normal_tail(count, t, tail);
        break;
    case FB_GELU_TANH:
        EACH_VECTOR t[i] = magnitude_up_to(x[i], 9.0f);
        EACH_VECTOR tail[i] = tanh_exponent(t[i]);
        sigmoid_base_two(count, tail);
        break;
    case FB_SILU:
        EACH_VECTOR t[i] = magnitude_up_to(x[i], 80.0f);
        EACH_VECTOR tail[i] = vec_mul(t[i], vec_splat(-1.44269504f));
        sigmoid_base_two(count, tail);
        break;
    case FB_RELU:
        EACH_VECTOR x[i] = relu(x[i]);
        return;
    default:
        return;
    }
    EACH_VECTOR x[i] = vec_sub(relu(x[i]), vec_mul(t[i], tail[i]));
}
