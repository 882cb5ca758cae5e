/* The primitives for SSE2, which every x86-64 CPU has. They give the bits of generic.h, whose loops compilers
 * vectorize in some kernels and not in others. */
#ifndef FB_SIMD_SSE2_H
#define FB_SIMD_SSE2_H

#include "compiler.h"

#include <emmintrin.h>

/* Two rows of one panel fill half of the registers. */
#define TILE_ROWS 2
#define TILE_PANELS(rows) 1
#define MOST_ROWS_IN_REGISTERS(decoder) 0
#define ONLY_WIDENS
#define TRANSPOSE_SIZE 4

typedef struct {
    __m128 q0, q1, q2, q3;
} vec;

typedef struct {
    __m128i low, high;
} halves;

FB_PRIMITIVE vec join(__m128 q0, __m128 q1, __m128 q2, __m128 q3) {
    vec x;
    x.q0 = q0;
    x.q1 = q1;
    x.q2 = q2;
    x.q3 = q3;
    return x;
}

FB_PRIMITIVE halves join_halves(__m128i low, __m128i high) {
    halves h;
    h.low = low;
    h.high = high;
    return h;
}

FB_PRIMITIVE __m128i bits(__m128 x) { return _mm_castps_si128(x); }
FB_PRIMITIVE __m128 from_bits(__m128i x) { return _mm_castsi128_ps(x); }

FB_PRIMITIVE __m128i load_bytes(const void *p, int part) {
    return _mm_loadu_si128((const __m128i *)((const char *)p + 16 * part));
}
FB_PRIMITIVE void store_bytes(void *p, int part, __m128i x) {
    _mm_storeu_si128((__m128i *)((char *)p + 16 * part), x);
}
FB_PRIMITIVE __m128 load_quad(const void *p, int part) { return from_bits(load_bytes(p, part)); }

FB_PRIMITIVE vec vec_load(const void *p) {
    return join(load_quad(p, 0), load_quad(p, 1), load_quad(p, 2), load_quad(p, 3));
}

FB_PRIMITIVE void vec_store(void *p, vec x) {
    store_bytes(p, 0, bits(x.q0));
    store_bytes(p, 1, bits(x.q1));
    store_bytes(p, 2, bits(x.q2));
    store_bytes(p, 3, bits(x.q3));
}

FB_PRIMITIVE vec four_times(__m128 x) { return join(x, x, x, x); }
FB_PRIMITIVE vec vec_splat(float x) { return four_times(_mm_set1_ps(x)); }
FB_PRIMITIVE vec vec_splat_bits(uint32_t x) { return four_times(from_bits(_mm_set1_epi32((int)x))); }

FB_PRIMITIVE __m128 add_bits(__m128 a, __m128 b) { return from_bits(_mm_add_epi32(bits(a), bits(b))); }
FB_PRIMITIVE __m128 sub_bits(__m128 a, __m128 b) { return from_bits(_mm_sub_epi32(bits(a), bits(b))); }

FB_PRIMITIVE __m128 if_greater_bits(__m128 a, __m128 b, __m128 yes, __m128 no) {
    const __m128 is_greater = from_bits(_mm_cmpgt_epi32(bits(a), bits(b)));
    return _mm_or_ps(_mm_and_ps(is_greater, yes), _mm_andnot_ps(is_greater, no));
}

FB_PRIMITIVE __m128 min_bits(__m128 a, __m128 b) { return if_greater_bits(a, b, b, a); }
FB_PRIMITIVE __m128 max_bits(__m128 a, __m128 b) { return if_greater_bits(a, b, a, b); }

#define QUADWISE(name, operation)                                                                            \
    FB_PRIMITIVE vec name(vec a, vec b) {                                                                    \
        return join(operation(a.q0, b.q0), operation(a.q1, b.q1), operation(a.q2, b.q2),                     \
                    operation(a.q3, b.q3));                                                                  \
    }

QUADWISE(vec_add, _mm_add_ps)
QUADWISE(vec_sub, _mm_sub_ps)
QUADWISE(vec_mul, _mm_mul_ps)
QUADWISE(vec_div, _mm_div_ps)
QUADWISE(vec_and, _mm_and_ps)
QUADWISE(vec_or, _mm_or_ps)
QUADWISE(vec_add_bits, add_bits)
QUADWISE(vec_sub_bits, sub_bits)
QUADWISE(vec_min_bits, min_bits)
QUADWISE(vec_max_bits, max_bits)

FB_PRIMITIVE vec vec_fma(vec a, vec b, vec c) { return vec_add(vec_mul(a, b), c); }
FB_PRIMITIVE vec vec_fma_scalar(float a, vec b, vec c) { return vec_fma(vec_splat(a), b, c); }

FB_PRIMITIVE __m128 shift_left(__m128 a, int count) { return from_bits(_mm_slli_epi32(bits(a), count)); }
FB_PRIMITIVE __m128 shift_right(__m128 a, int count) { return from_bits(_mm_srli_epi32(bits(a), count)); }

FB_PRIMITIVE vec vec_shift_left(vec a, int count) {
    return join(shift_left(a.q0, count), shift_left(a.q1, count), shift_left(a.q2, count),
                shift_left(a.q3, count));
}

FB_PRIMITIVE vec vec_shift_right(vec a, int count) {
    return join(shift_right(a.q0, count), shift_right(a.q1, count), shift_right(a.q2, count),
                shift_right(a.q3, count));
}

FB_PRIMITIVE vec vec_if_greater_bits(vec a, vec b, vec yes, vec no) {
    return join(if_greater_bits(a.q0, b.q0, yes.q0, no.q0), if_greater_bits(a.q1, b.q1, yes.q1, no.q1),
                if_greater_bits(a.q2, b.q2, yes.q2, no.q2), if_greater_bits(a.q3, b.q3, yes.q3, no.q3));
}

FB_PRIMITIVE halves halves_load(const void *p) { return join_halves(load_bytes(p, 0), load_bytes(p, 1)); }
FB_PRIMITIVE halves halves_splat(uint16_t x) {
    return join_halves(_mm_set1_epi16((short)x), _mm_set1_epi16((short)x));
}

#define HALFWISE(name, operation)                                                                            \
    FB_PRIMITIVE halves name(halves a, halves b) {                                                           \
        return join_halves(operation(a.low, b.low), operation(a.high, b.high));                              \
    }

HALFWISE(halves_and, _mm_and_si128)
HALFWISE(halves_add, _mm_add_epi16)
HALFWISE(halves_sub, _mm_sub_epi16)
HALFWISE(halves_min_bytes, _mm_min_epu8)
HALFWISE(halves_are_greater, _mm_cmpgt_epi16)

FB_PRIMITIVE halves halves_shift_left(halves a, int count) {
    return join_halves(_mm_slli_epi16(a.low, count), _mm_slli_epi16(a.high, count));
}

FB_PRIMITIVE halves halves_shift_right_signed(halves a, int count) {
    return join_halves(_mm_srai_epi16(a.low, count), _mm_srai_epi16(a.high, count));
}

FB_PRIMITIVE halves halves_low_byte_signed(halves a, int count) {
    return halves_shift_right_signed(halves_shift_left(a, 8), count);
}

FB_PRIMITIVE halves halves_high_byte_signed(halves a, int count) {
    return halves_shift_right_signed(halves_and(a, halves_splat(0xff00)), count);
}

FB_PRIMITIVE vec lanes_of(halves upper, halves lower) {
    return join(from_bits(_mm_unpacklo_epi16(lower.low, upper.low)),
                from_bits(_mm_unpackhi_epi16(lower.low, upper.low)),
                from_bits(_mm_unpacklo_epi16(lower.high, upper.high)),
                from_bits(_mm_unpackhi_epi16(lower.high, upper.high)));
}

/* A subnormal is given the smallest exponent, and so a leading one, which is then subtracted. */
FB_PRIMITIVE vec halves_to_floats(halves h) {
    const halves magnitude = halves_and(h, halves_splat(0x7fff)), bias = halves_splat(112 << 7),
                 none = halves_splat(0);
    const halves is_subnormal = halves_are_greater(halves_splat(0x400), magnitude);
    const halves is_special = halves_are_greater(magnitude, halves_splat(0x7bff));
    const halves excess =
        halves_add(halves_and(is_subnormal, halves_splat(1 << 7)), halves_and(is_special, bias));
    const halves upper = halves_add(halves_add(halves_shift_right_signed(magnitude, 3), bias), excess);
    const vec leading_one = lanes_of(halves_and(is_subnormal, halves_splat(113 << 7)), none);
    return vec_or(vec_sub(lanes_of(upper, halves_shift_left(h, 13)), leading_one),
                  lanes_of(halves_sub(h, magnitude), none));
}

FB_PRIMITIVE vec vec_load_float16(const void *p) { return halves_to_floats(halves_load(p)); }
FB_PRIMITIVE vec vec_load_u16(const void *p) { return lanes_of(halves_splat(0), halves_load(p)); }

FB_PRIMITIVE vec vec_load_u8(const void *p) {
    const __m128i bytes = load_bytes(p, 0), none = _mm_setzero_si128();
    return lanes_of(halves_splat(0),
                    join_halves(_mm_unpacklo_epi8(bytes, none), _mm_unpackhi_epi8(bytes, none)));
}

FB_PRIMITIVE void vec_store_u8(void *p, vec x) {
    store_bytes(
        p, 0,
        _mm_packus_epi16(_mm_packs_epi32(bits(x.q0), bits(x.q1)), _mm_packs_epi32(bits(x.q2), bits(x.q3))));
}

/* Packing saturates, and takes only signed lanes. */
FB_PRIMITIVE __m128i as_signed_16(__m128 x) { return _mm_srai_epi32(_mm_slli_epi32(bits(x), 16), 16); }

FB_PRIMITIVE void vec_store_u16(void *p, vec x) {
    store_bytes(p, 0, _mm_packs_epi32(as_signed_16(x.q0), as_signed_16(x.q1)));
    store_bytes(p, 1, _mm_packs_epi32(as_signed_16(x.q2), as_signed_16(x.q3)));
}

FB_PRIMITIVE void vec_stream_u16(void *p, vec x) { vec_store_u16(p, x); }
FB_PRIMITIVE void fence_streams(void) {}

FB_PRIMITIVE vec transposed(vec x) {
    const __m128 left01 = _mm_unpacklo_ps(x.q0, x.q1), right01 = _mm_unpackhi_ps(x.q0, x.q1);
    const __m128 left23 = _mm_unpacklo_ps(x.q2, x.q3), right23 = _mm_unpackhi_ps(x.q2, x.q3);
    return join(_mm_movelh_ps(left01, left23), _mm_movehl_ps(left23, left01), _mm_movelh_ps(right01, right23),
                _mm_movehl_ps(right23, right01));
}

FB_PRIMITIVE __m128 sum_of_quads(vec x) { return _mm_add_ps(_mm_add_ps(x.q0, x.q2), _mm_add_ps(x.q1, x.q3)); }

FB_PRIMITIVE void vec_sum_lanes(vec a, vec b, vec c, vec d, float sums[4]) {
    const vec quads = join(sum_of_quads(a), sum_of_quads(b), sum_of_quads(c), sum_of_quads(d));
    _mm_storeu_ps(sums, sum_of_quads(transposed(quads)));
}

FB_PRIMITIVE uint32_t largest_lane(vec x) {
    const __m128 four = max_bits(max_bits(x.q0, x.q1), max_bits(x.q2, x.q3));
    const __m128 two = max_bits(four, _mm_movehl_ps(four, four));
    return (uint32_t)_mm_cvtsi128_si32(bits(max_bits(two, _mm_shuffle_ps(two, two, 1))));
}

FB_PRIMITIVE void prefetch(uintptr_t address) { _mm_prefetch((const char *)address, _MM_HINT_T0); }
FB_PRIMITIVE void prefetch_to_l2(uintptr_t address) { _mm_prefetch((const char *)address, _MM_HINT_T1); }

FB_PRIMITIVE void transpose_square(const char *source, int64_t source_stride, float *target,
                                   ptrdiff_t stride) {
    const vec x =
        transposed(join(load_quad(source, 0), load_quad(source + source_stride, 0),
                        load_quad(source + 2 * source_stride, 0), load_quad(source + 3 * source_stride, 0)));
    store_bytes(target, 0, bits(x.q0));
    store_bytes(target + stride, 0, bits(x.q1));
    store_bytes(target + 2 * stride, 0, bits(x.q2));
    store_bytes(target + 3 * stride, 0, bits(x.q3));
}

#endif
