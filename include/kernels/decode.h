/* Packed weights to operands. `decoder` and `row` are always constants, so each call folds to one case. */

/* A step is FB_STEP k of one panel. */
typedef struct {
    const uint8_t *bytes;
#ifdef HAS_TABLE
    vec first_pairs, second_pairs;
#endif
} step;

FB_INLINE bool is_dot(fb_decoder decoder) {
    return decoder == FB_DECODE_DOT_BF16 || decoder == FB_DECODE_DOT_TABLE;
}
FB_INLINE bool is_table(fb_decoder decoder) {
    return decoder == FB_DECODE_TABLE || decoder == FB_DECODE_DOT_TABLE;
}
FB_INLINE bool is_shift(fb_decoder decoder) {
    return decoder == FB_DECODE_E4_SHIFT || decoder == FB_DECODE_E5_SHIFT;
}

/* Cache lines in a step, which is also the size of a weight in bytes. */
FB_INLINE int step_lines(fb_decoder decoder) {
    if (decoder == FB_DECODE_F32)
        return 4;
    return decoder == FB_DECODE_F16 || decoder == FB_DECODE_BF16 || decoder == FB_DECODE_DOT_BF16 ? 2 : 1;
}

/* Operands in a step: a dot instruction takes two k at once. */
FB_INLINE int step_rows(fb_decoder decoder) { return is_dot(decoder) ? FB_STEP / 2 : FB_STEP; }

FB_INLINE void step_load(fb_decoder decoder, const uint8_t *bytes, const fb_code_table *table, step *s) {
    s->bytes = bytes;
#ifdef HAS_TABLE
    s->first_pairs = s->second_pairs = vec_splat(0);
    if (is_table(decoder))
        look_up_pairs(bytes, table, &s->first_pairs, &s->second_pairs);
#else
    (void)decoder;
    (void)table;
#endif
}

FB_INLINE vec bfloat16_pairs(fb_decoder decoder, const step *s, int pair) {
#ifdef HAS_TABLE
    if (is_table(decoder))
        return pair ? s->second_pairs : s->first_pairs;
#else
    (void)decoder;
#endif
    return vec_load(s->bytes + 64 * pair);
}

/* One row of fp8 codes, each in the upper byte of a lane and then shifted right by `count` with its sign.
 * The bits below the code are arbitrary. */
FB_INLINE halves fp8_row(const step *s, int row, int count) {
    halves pairs = halves_load(s->bytes + 32 * (row / 2));
    if (row % 2)
        return count ? halves_shift_right_signed(pairs, count) : pairs;
    return count ? halves_low_byte_signed(pairs, count) : halves_shift_left(pairs, 8);
}

FB_INLINE halves e5_as_float16(const step *s, int row) {
    return row % 2 ? halves_and(fp8_row(s, row, 0), halves_splat(0xff00)) : fp8_row(s, row, 0);
}

/* Read as float16, e5m2fnuz would be twice too large and its top exponent infinite. So halve it: take one
 * from the exponent, or among the subnormals half of the bits. */
FB_INLINE halves e5fnuz_as_float16(const step *s, int row) {
    halves half_magnitude = halves_and(fp8_row(s, row, 1), halves_splat(0x3f80));
    return halves_sub(e5_as_float16(s, row), halves_min(half_magnitude, halves_splat(0x0400)));
}

FB_INLINE vec step_row(fb_decoder decoder, const step *s, int row) {
    switch (decoder) {
    case FB_DECODE_F16:
        return halves_to_floats(halves_load(s->bytes + 32 * row));
    case FB_DECODE_BF16:
    case FB_DECODE_TABLE:
        if (row % 2)
            return vec_and(bfloat16_pairs(decoder, s, row / 2), vec_splat_bits(0xffff0000u));
        return vec_shift_left(bfloat16_pairs(decoder, s, row / 2), 16);
    case FB_DECODE_DOT_BF16:
    case FB_DECODE_DOT_TABLE:
        return bfloat16_pairs(decoder, s, row);
    case FB_DECODE_E4_HALF:
        return halves_to_floats(halves_and(fp8_row(s, row, 1), halves_splat(0xbf80)));
    case FB_DECODE_E5_HALF:
        return halves_to_floats(e5_as_float16(s, row));
    case FB_DECODE_E5FNUZ_HALF:
        return halves_to_floats(e5fnuz_as_float16(s, row));
#ifdef MOST_ROWS_BY_SHIFT
    case FB_DECODE_E4_SHIFT:
        return halves_to_upper_bits(fp8_row(s, row, 4), 0x87f0);
    case FB_DECODE_E5_SHIFT:
        return halves_to_upper_bits(fp8_row(s, row, 3), 0x8fe0);
#endif
    default:
        return vec_load(s->bytes + 64 * row);
    }
}

FB_INLINE void widen_row(fb_decoder decoder, const step *s, int row, vec factor, float *target) {
    if (row >= step_rows(decoder))
        return;
    vec operand = step_row(decoder, s, row);
    vec_store(target + FB_PANEL * row, decoder == FB_DECODE_E4_HALF ? vec_mul(operand, factor) : operand);
}

FB_INLINE void widen(fb_decoder decoder, const uint8_t *weights, const fb_code_table *table, int steps,
                     float factor, float *target) {
    vec factors = vec_splat(factor);
    for (; steps > 0; steps--) {
        step s;
        step_load(decoder, weights, table, &s);
        widen_row(decoder, &s, 0, factors, target);
        widen_row(decoder, &s, 1, factors, target);
        widen_row(decoder, &s, 2, factors, target);
        widen_row(decoder, &s, 3, factors, target);
        weights += 64 * step_lines(decoder);
        target += FB_PANEL * step_rows(decoder);
    }
}
