/* A vector of floats to codes and back, exactly, for every storage type. */

/* The ways to convert. `kind` is a constant wherever it is a parameter. Only dots.h takes the last. */
typedef enum { AS_FLOAT32, AS_BFLOAT16, AS_FLOAT16, AS_E4M3, AS_E5M2, AS_FLOAT64 } code_kind;

static inline code_kind kind_of(fb_type type) {
    const fb_format *format = &fb_formats[type];
    if (format->size == 1)
        return format->mantissa_bits == 3 ? AS_E4M3 : AS_E5M2;
    return type == FB_FLOAT32 ? AS_FLOAT32 : type == FB_BFLOAT16 ? AS_BFLOAT16 : AS_FLOAT16;
}

FB_INLINE int kind_size(code_kind kind) {
    return kind == AS_FLOAT64 ? 8 : kind == AS_FLOAT32 ? 4 : kind <= AS_FLOAT16 ? 2 : 1;
}

/* Bits of a float32's mantissa that the kind lacks. */
FB_INLINE int dropped_bits(code_kind kind) {
    return kind == AS_FLOAT32    ? 0
           : kind == AS_BFLOAT16 ? 16
           : kind == AS_FLOAT16  ? 13
           : kind == AS_E4M3     ? 20
                                 : 21;
}

/* A format's constants, in the form that the loops want. */
typedef struct {
    uint32_t smallest_normal; /* as float32 bits */
    uint32_t ceiling;         /* larger magnitudes are rounded as if they were this one */
    uint32_t ceiling_code, max_code, nan_code;
    uint32_t first_special; /* the float32 bits of the code after max_code */
    bool has_negative_zero;
} code_limits;

static inline code_limits limits_of(fb_type type, bool saturate) {
    const fb_format *format = &fb_formats[type];
    code_limits limits;
    limits.smallest_normal = fb_power_of_two_bits(1 - format->bias);
    /* Had the exponents no end, the code after the largest would be a number: the one that overflow rounds
     * to. */
    limits.ceiling_code = format->max_code + !saturate;
    limits.ceiling =
        (limits.ceiling_code << (23 - format->mantissa_bits)) + limits.smallest_normal - (1u << 23);
    limits.max_code = format->max_code;
    limits.nan_code = format->nan_code;
    limits.first_special = format->has_infinity ? FB_INFINITY_BITS : FB_NAN_BITS;
    limits.has_negative_zero = format->nan_code != 1u << (8 * format->size - 1);
    return limits;
}

/* Rounds a magnitude that is at most the ceiling to the nearest code, ties to even. */
FB_INLINE vec round_magnitude(code_kind kind, const code_limits *limits, vec magnitude) {
    const int dropped = dropped_bits(kind);
    if (kind == AS_FLOAT32)
        return magnitude;
    if (kind == AS_BFLOAT16) {
        vec odd = vec_and(vec_shift_right(magnitude, 16), vec_splat_bits(1));
        return vec_shift_right(vec_add_bits(vec_add_bits(magnitude, odd), vec_splat_bits(0x7fff)), 16);
    }
    /* Adding a number whose last bit is worth the code's last bit lets the FPU round, subnormals included.
     * Its low bits hold the code of the binade below, so the sum's low bits are the whole code. */
    vec binade = vec_max_bits(vec_and(magnitude, vec_splat_bits(FB_INFINITY_BITS)),
                              vec_splat_bits(limits->smallest_normal));
    vec offset = vec_splat_bits(((uint32_t)dropped << 23) - (limits->smallest_normal >> dropped));
    vec rounder = vec_add_bits(vec_add_bits(binade, offset), vec_shift_right(binade, dropped));
    return vec_and(vec_add(magnitude, rounder), vec_splat_bits(0xffff));
}

FB_INLINE vec floats_to_codes(code_kind kind, bool may_be_nan, const code_limits *limits, vec x) {
    vec magnitude = vec_abs(x);
    vec code = round_magnitude(kind, limits, vec_min_bits(magnitude, vec_splat_bits(limits->ceiling)));
    if (may_be_nan)
        code = vec_if_greater_bits(magnitude, vec_splat_bits(FB_INFINITY_BITS),
                                   vec_splat_bits(limits->nan_code), code);
    vec sign = vec_shift_right(vec_sub_bits(x, magnitude), 32 - 8 * kind_size(kind));
    if (kind_size(kind) == 1 && !limits->has_negative_zero)
        sign = vec_min_bits(sign, vec_shift_left(code, 7));
    return vec_or(code, sign);
}

/* The CPU rounds to float16 more quickly, but would keep a NaN's payload, and can't saturate. */
FB_INLINE vec ready_for_float16(const code_limits *limits, vec x) {
    const vec magnitude = vec_abs(x), bounded = vec_min_bits(magnitude, vec_splat_bits(limits->ceiling));
    return vec_or(vec_if_greater_bits(magnitude, vec_splat_bits(FB_INFINITY_BITS),
                                      vec_splat_bits(FB_NAN_BITS), bounded),
                  vec_and(x, vec_splat_bits(FB_SIGN_BIT)));
}

FB_INLINE void store_codes(code_kind kind, const code_limits *limits, vec x, char *target) {
#ifdef ROUNDS_TO_FLOAT16
    if (kind == AS_FLOAT16) {
        vec_store_float16(target, ready_for_float16(limits, x));
        return;
    }
#endif
    store_lanes(kind_size(kind), target, FB_PANEL, floats_to_codes(kind, true, limits, x));
}

/* One or two vectors, to float16 or bfloat16. */
FB_INLINE void store_16_bits(code_kind kind, const code_limits *limits, int count, const vec x[],
                             char *target) {
#ifdef HAS_DOT
    if (kind == AS_BFLOAT16 && count == 2 && !lanes_that_bfloat16_alters(x[0], x[1])) {
        vec_store(target, vec_two_as_bfloat16(x[0], x[1]));
        return;
    }
#endif
    store_codes(kind, limits, x[0], target);
    if (count == 2)
        store_codes(kind, limits, x[1], target + 2 * FB_PANEL);
}

FB_INLINE vec codes_to_floats(code_kind kind, const code_limits *limits, vec code) {
    vec shifted = vec_shift_left(code, 32 - 8 * kind_size(kind));
    if (kind == AS_FLOAT32 || kind == AS_BFLOAT16)
        return shifted;
    vec magnitude = vec_and(code, vec_splat_bits((1u << (8 * kind_size(kind) - 1)) - 1));
    vec smallest_normal = vec_splat_bits(limits->smallest_normal);
    /* One exponent too high for a normal number; for a subnormal one, too large by the implicit bit. */
    vec raised = vec_add_bits(vec_shift_left(magnitude, dropped_bits(kind)), smallest_normal);
    vec x = vec_min_bits(vec_sub_bits(raised, vec_splat_bits(1u << 23)), vec_sub(raised, smallest_normal));
    x = vec_if_greater_bits(magnitude, vec_splat_bits(limits->max_code),
                            vec_splat_bits(limits->first_special), x);
    x = vec_if_greater_bits(magnitude, vec_splat_bits(limits->max_code + 1), vec_splat_bits(FB_NAN_BITS), x);
    if (!limits->has_negative_zero) /* the sign bit alone, the lowest integer, is NaN */
        x = vec_if_greater_bits(shifted, vec_splat_bits(FB_SIGN_BIT), x, vec_splat_bits(FB_NAN_BITS));
    return vec_or(x, vec_and(shifted, vec_splat_bits(FB_SIGN_BIT)));
}
