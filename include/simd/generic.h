/* The primitives in plain C. This file defines what each one means; the other ISAs only do it faster.
 *
 * A `vec` is 16 lanes of 32 bits, read as floats or, by the `_bits` functions, as signed integers.
 * A `halves` is 16 lanes of 16 bits, or 32 in an ISA that defines STAGES_HALVES. Such an ISA has halves_store
 * instead of halves_to_floats. Loads and stores need no alignment. */
#ifndef FB_SIMD_GENERIC_H
#define FB_SIMD_GENERIC_H

#include "compiler.h"

/* Two rows of one panel fill half of SSE2's registers. */
#define TILE_ROWS 2
#define TILE_PANELS(rows) 1
#define MOST_ROWS_IN_REGISTERS(decoder) 0
#define ONLY_WIDENS /* no decoder but the dense one multiplies */
#define TRANSPOSE_SIZE 4

typedef union {
    float f[16];
    uint32_t u[16];
    int32_t i[16];
} vec;

typedef struct {
    uint16_t u[16];
} halves;

/* clang-format off */
#define LANEWISE(type, field, value) type r; for (int n = 0; n < 16; n++) r.field[n] = (value); return r

FB_INLINE vec vec_load(const void *p) { vec r; memcpy(&r, p, sizeof r); return r; }
FB_INLINE void vec_store(void *p, vec x) { memcpy(p, &x, sizeof x); }
FB_INLINE vec vec_splat(float x) { LANEWISE(vec, f, x); }
FB_INLINE vec vec_splat_bits(uint32_t x) { LANEWISE(vec, u, x); }

FB_INLINE vec vec_add(vec a, vec b) { LANEWISE(vec, f, a.f[n] + b.f[n]); }
FB_INLINE vec vec_sub(vec a, vec b) { LANEWISE(vec, f, a.f[n] - b.f[n]); }
FB_INLINE vec vec_mul(vec a, vec b) { LANEWISE(vec, f, a.f[n] * b.f[n]); }
FB_INLINE vec vec_div(vec a, vec b) { LANEWISE(vec, f, a.f[n] / b.f[n]); }
/* Fused in every other set. A software fmaf would be tens of times slower on the CPUs that need this one. */
FB_INLINE vec vec_fma(vec a, vec b, vec c) { LANEWISE(vec, f, a.f[n] * b.f[n] + c.f[n]); }
FB_INLINE vec vec_fma_scalar(float a, vec b, vec c) { LANEWISE(vec, f, a * b.f[n] + c.f[n]); }

FB_INLINE vec vec_and(vec a, vec b) { LANEWISE(vec, u, a.u[n] & b.u[n]); }
FB_INLINE vec vec_or(vec a, vec b) { LANEWISE(vec, u, a.u[n] | b.u[n]); }
FB_INLINE vec vec_add_bits(vec a, vec b) { LANEWISE(vec, u, a.u[n] + b.u[n]); }
FB_INLINE vec vec_sub_bits(vec a, vec b) { LANEWISE(vec, u, a.u[n] - b.u[n]); }
FB_INLINE vec vec_min_bits(vec a, vec b) { LANEWISE(vec, i, a.i[n] < b.i[n] ? a.i[n] : b.i[n]); }
FB_INLINE vec vec_max_bits(vec a, vec b) { LANEWISE(vec, i, a.i[n] > b.i[n] ? a.i[n] : b.i[n]); }
FB_INLINE vec vec_shift_left(vec a, int count) { LANEWISE(vec, u, a.u[n] << count); }
FB_INLINE vec vec_shift_right(vec a, int count) { LANEWISE(vec, u, a.u[n] >> count); }
FB_INLINE vec vec_if_greater_bits(vec a, vec b, vec yes, vec no) {
    LANEWISE(vec, u, no.u[n] ^ ((yes.u[n] ^ no.u[n]) & (0u - (a.i[n] > b.i[n]))));
}

FB_INLINE halves halves_load(const void *p) { halves r; memcpy(&r, p, sizeof r); return r; }

/* Loads extend with zeros. Stores take lanes that already fit. */
FB_INLINE vec vec_load_u8(const void *p) { LANEWISE(vec, u, ((const uint8_t *)p)[n]); }
FB_INLINE vec vec_load_u16(const void *p) { halves h = halves_load(p); LANEWISE(vec, u, h.u[n]); }
FB_INLINE void vec_store_u8(void *p, vec x) { for (int n = 0; n < 16; n++) ((uint8_t *)p)[n] = (uint8_t)x.u[n]; }
FB_INLINE void vec_store_u16(void *p, vec x) {
    halves h;
    for (int n = 0; n < 16; n++) h.u[n] = (uint16_t)x.u[n];
    memcpy(p, &h, sizeof h);
}

/* A store to an aligned address that may bypass the cache. Other threads are sure to see it after the fence.
 * An ISA that defines PACKS_BYTES has the primitives of bytes.h instead. */
FB_INLINE void vec_stream_u16(void *p, vec x) { vec_store_u16(p, x); }
FB_INLINE void fence_streams(void) {}

FB_INLINE halves halves_splat(uint16_t x) { LANEWISE(halves, u, x); }
FB_INLINE halves halves_and(halves a, halves b) { LANEWISE(halves, u, a.u[n] & b.u[n]); }
FB_INLINE halves halves_sub(halves a, halves b) { LANEWISE(halves, u, (uint16_t)(a.u[n] - b.u[n])); }
FB_INLINE halves halves_min_bytes(halves a, halves b) { LANEWISE(halves, u, (uint16_t)(fb_min(a.u[n] & 0xff00, b.u[n] & 0xff00) | fb_min(a.u[n] & 0xff, b.u[n] & 0xff))); }
FB_INLINE halves halves_shift_left(halves a, int count) { LANEWISE(halves, u, (uint16_t)(a.u[n] << count)); }
FB_INLINE halves halves_shift_right_signed(halves a, int count) { LANEWISE(halves, u, (uint16_t)((int16_t)a.u[n] >> count)); }
/* The same as shifting left by 8 and then right by `count`, which is 1 to 7. */
FB_INLINE halves halves_low_byte_signed(halves a, int count) { return halves_shift_right_signed(halves_shift_left(a, 8), count); }
/* The same as clearing the low byte, and then shifting right by `count`. */
FB_INLINE halves halves_high_byte_signed(halves a, int count) { return halves_shift_right_signed(halves_and(a, halves_splat(0xff00)), count); }
/* clang-format on */

/* Reads the lanes as float16. */
FB_INLINE vec halves_to_floats(halves h) {
    vec r;
    for (int n = 0; n < 16; n++) {
        uint32_t magnitude = h.u[n] & 0x7fffu;
        uint32_t is_subnormal = 0u - (magnitude < 0x400), is_special = 0u - (magnitude >= 0x7c00);
        uint32_t bits =
            (magnitude << 13) + (112u << 23) + (is_subnormal & 1u << 23) + (is_special & 112u << 23);
        r.f[n] = fb_float_from_bits(bits) - fb_float_from_bits(is_subnormal & fb_power_of_two_bits(-14));
        r.u[n] |= (h.u[n] & 0x8000u) << 16;
    }
    return r;
}

/* An ISA that defines ROUNDS_TO_FLOAT16 also has the reverse, vec_store_float16, with ties to even.
 * One that defines LOADS_FLOAT64 has vec_load_float64, which rounds as a cast does. With NEON, clang would
 * spill around it. */
FB_INLINE vec vec_load_float16(const void *p) { return halves_to_floats(halves_load(p)); }

FB_INLINE float sum_of_lanes(vec x) {
    for (int half = 8; half; half /= 2)
        for (int n = 0; n < half; n++)
            x.f[n] += x.f[n + half];
    return x.f[0];
}

/* The sum of each vector's lanes, in the order above. */
FB_INLINE void vec_sum_lanes(vec a, vec b, vec c, vec d, float sums[4]) {
    sums[0] = sum_of_lanes(a);
    sums[1] = sum_of_lanes(b);
    sums[2] = sum_of_lanes(c);
    sums[3] = sum_of_lanes(d);
}

/* The bits of the largest lane. None may be negative. */
FB_INLINE uint32_t largest_lane(vec x) {
    int32_t largest = 0;
    for (int n = 0; n < 16; n++)
        largest = x.i[n] > largest ? x.i[n] : largest;
    return (uint32_t)largest;
}

FB_INLINE void prefetch(uintptr_t address) { (void)address; }
/* For what is needed later, and should not crowd L1 meanwhile. */
FB_INLINE void prefetch_to_l2(uintptr_t address) { (void)address; }

/* One square of TRANSPOSE_SIZE. The source's stride is in bytes. */
FB_INLINE void transpose_square(const char *source, int64_t source_stride, float *target, ptrdiff_t stride) {
    for (int row = 0; row < TRANSPOSE_SIZE; row++)
        for (int col = 0; col < TRANSPOSE_SIZE; col++)
            memcpy(target + col * stride + row, source + row * source_stride + 4 * col, 4);
}

#endif
