/* Two vectors of floats to 32 fp8 codes, one after the other or in pairs. They must be below LEAST_UNROUNDED.
 */

enum { LEAST_UNROUNDED = (127 + 100) << 23 }; /* as bits; the number that rounds them would soon overflow */

#ifdef PACKS_BYTES
/* Rounds as round_magnitude does, but the rounder's low bits are a constant. The sum's exponent and low bits
 * then add up to the code, shifted left until its exponent lies where a bfloat16 has it. */
FB_INLINE vec shifted_codes(code_kind kind, const code_limits *limits, vec x) {
    const int dropped = dropped_bits(kind);
    const uint32_t raise = (uint32_t)dropped << 23, first_code = (limits->smallest_normal + raise) >> dropped;
    const vec binade =
        vec_max_bits(vec_and(x, vec_splat_bits(FB_INFINITY_BITS)), vec_splat_bits(limits->smallest_normal));
    const vec rounder = vec_add_bits(binade, vec_splat_bits(raise + 0x10000 - first_code));
    return vec_add_halves(vec_add(vec_abs(x), rounder), dropped - 16);
}

/* Overflow and signs are left until the codes are bytes, when they take a quarter of the work. */
FB_INLINE void store_fp8(code_kind kind, const code_limits *limits, vec first, vec second, bool in_pairs,
                         bool streams, uint8_t *target) {
    const halves unbounded = halves_pack_bytes(shifted_codes(kind, limits, first),
                                               shifted_codes(kind, limits, second), dropped_bits(kind) - 16);
    const halves codes = halves_min_bytes(unbounded, halves_splat((uint16_t)(limits->ceiling_code * 0x0101)));
    const halves may_have_sign = halves_sub(codes, halves_splat(limits->has_negative_zero ? 0x7f80 : 0x8081));
    const halves signs = halves_and(halves_pack_signs(first, second), halves_splat(0x8080));
    const halves bytes = halves_order_bytes(halves_or(codes, halves_and(signs, may_have_sign)), in_pairs);
    if (streams)
        halves_stream(target, bytes);
    else
        halves_store(target, bytes);
}
#else
FB_INLINE void store_fp8(code_kind kind, const code_limits *limits, vec first, vec second, bool in_pairs,
                         bool streams, uint8_t *target) {
    const vec low = floats_to_codes(kind, false, limits, first),
              high = floats_to_codes(kind, false, limits, second);
    if (!in_pairs) {
        vec_store_u8(target, low);
        vec_store_u8(target + 16, high);
    } else if (streams) {
        vec_stream_u16(target, vec_or(low, vec_shift_left(high, 8)));
    } else {
        vec_store_u16(target, vec_or(low, vec_shift_left(high, 8)));
    }
}
#endif
