/* Small helpers on top of the primitives. */

#ifndef LOADS_WHOLE_LINES
#define LOADS_WHOLE_LINES false
#endif

FB_INLINE vec vec_abs(vec x) { return vec_and(x, vec_splat_bits(~FB_SIGN_BIT)); }

/* As integers, the negative numbers are at most -infinity, and the negative NaNs are above it. Only -0 is at
 * most -0, so leaving relu out takes no branch. */
FB_INLINE vec relu_if(bool is_wanted, vec x) {
    return vec_if_greater_bits(x, vec_splat_bits(is_wanted ? FB_SIGN_BIT | FB_INFINITY_BITS : FB_SIGN_BIT), x,
                               vec_splat_bits(is_wanted ? 0 : FB_SIGN_BIT));
}

/* For a vector that goes into several FMAs, if it `is_shared`. */
FB_INLINE vec load_operand(bool is_shared, const void *source) {
#ifdef HAS_LOAD_ONCE
    if (is_shared)
        return vec_load_once(source);
#else
    (void)is_shared;
#endif
    return vec_load(source);
}

/* Loads `count` elements of `size` bytes, at most 16, with zeros after them. */
FB_INLINE vec load_lanes(int size, const void *source, int64_t count) {
    uint8_t padded[64];
    if (count < 16) {
        memset(padded, 0, sizeof padded);
        source = memcpy(padded, source, (size_t)(count * size));
    }
    return size == 4 ? vec_load(source) : size == 2 ? vec_load_u16(source) : vec_load_u8(source);
}

FB_INLINE void store_lanes(int size, void *target, int64_t count, vec x) {
    uint8_t padded[64];
    void *whole = count < 16 ? padded : target;
    if (size == 4)
        vec_store(whole, x);
    else if (size == 2)
        vec_store_u16(whole, x);
    else
        vec_store_u8(whole, x);
    if (count < 16)
        memcpy(target, padded, (size_t)(count * size));
}
