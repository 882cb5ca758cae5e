/* Runs of the types that are only read, to floats. */

enum { WIDE_PIECE = 64 }; /* elements of eight bytes, between prefetches */

/* A plain loop, which compilers widen to the set's vectors. */
FB_INLINE void round_each(bool is_integer, const char *source, int count, uint64_t cut, float *target) {
    for (int i = 0; i < count; i++) {
        uint64_t code;
        double value;
        memcpy(&code, source + (ptrdiff_t)8 * i, 8);
        code = (code | ((code & cut) + cut)) & ~cut;
        memcpy(&value, &code, 8);
        target[i] = (float)(is_integer ? (double)(int64_t)code : value);
    }
}

FB_INLINE void round_in_pieces(bool is_integer, const char *source, int count, uint64_t cut, uintptr_t ahead,
                               float *target) {
    for (int piece; count > 0; count -= piece, source += (ptrdiff_t)8 * piece, target += piece) {
        piece = ahead ? (int)fb_min(count, WIDE_PIECE) : count;
        for (int line = 0; ahead && line < 8 * WIDE_PIECE; line += FB_LINE)
            prefetch((uintptr_t)source + line + ahead);
        round_each(is_integer, source, piece, cut, target);
    }
}

static void round_doubles(const char *doubles, int count, uint64_t cut, uintptr_t ahead, float *target) {
    if (cut)
        round_in_pieces(false, doubles, count, cut, ahead, target);
    else
        round_in_pieces(false, doubles, count, 0, ahead, target);
}

/* Lanes of up to 16 bits go into the mantissa of 2^23, which is then subtracted. Moving a signed one up by
 * half its range makes it unsigned. */
FB_INLINE vec small_integers_to_floats(vec lanes, uint32_t half_range, uint32_t mask) {
    const uint32_t large = fb_power_of_two_bits(23);
    const vec moved = vec_and(vec_add_bits(lanes, vec_splat_bits(half_range)), vec_splat_bits(mask));
    return vec_sub(vec_or(moved, vec_splat_bits(large)), vec_splat_bits(large + half_range));
}

/* `most` is 1 for bool. The halves of 32 bits are exact, so only their sum is rounded. */
FB_INLINE vec integers_to_floats(int size, bool is_signed, uint32_t most, vec lanes) {
    if (size == 1)
        return small_integers_to_floats(vec_min_bits(lanes, vec_splat_bits(most)), is_signed << 7, 0xff);
    if (size == 2)
        return small_integers_to_floats(lanes, is_signed << 15, 0xffff);
    return vec_fma_scalar(65536,
                          small_integers_to_floats(vec_shift_right(lanes, 16), is_signed << 15, 0xffff),
                          small_integers_to_floats(lanes, 0, 0xffff));
}

/* The last vector overlaps the one before it, if there is one. */
FB_INLINE void convert_integers_of(int size, fb_type type, const char *source, int count, uintptr_t ahead,
                                   float *target) {
    const bool is_signed = type < FB_UINT8;
    const uint32_t most = type == FB_BOOL ? 1 : 0xff;
    const int64_t last = fb_max(count - 16, 0);
    for (int64_t first = 0; first < last; first += 16) {
        if (ahead)
            prefetch((uintptr_t)(source + first * size) + ahead);
        vec_store(target + first,
                  integers_to_floats(size, is_signed, most, load_lanes(size, source + first * size, 16)));
    }
    if (count)
        store_lanes(4, target + last, count,
                    integers_to_floats(size, is_signed, most, load_lanes(size, source + last * size, count)));
}

static void convert_integers(fb_type type, const char *source, int count, uintptr_t ahead, float *target) {
    /* clang-format off */
    switch (fb_formats[type].size) {
    case 1: convert_integers_of(1, type, source, count, ahead, target); break;
    case 2: convert_integers_of(2, type, source, count, ahead, target); break;
    case 4: convert_integers_of(4, type, source, count, ahead, target); break;
    default: round_in_pieces(true, source, count, 0, ahead, target); break;
    }
    /* clang-format on */
}
