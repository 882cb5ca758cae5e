/* The primitives for AVX-512, with VBMI if HAS_TABLE is defined and BF16 if HAS_DOT is.
 * generic.h says what they mean. */
#ifndef FB_SIMD_AVX512_H
#define FB_SIMD_AVX512_H

#include "formats.h"
#include "simd/x86.h"

/* 24 sums, four vectors of weights and an activation nearly fill the 32 registers. */
#define TILE_ROWS 6
/* Two tiles of four rows would each read and decode the weights. */
#define SLIM_TILE_ROWS 8
#define TILE_PANELS(rows) ((rows) <= TILE_ROWS ? 4 : 2)
#define MOST_SHALLOW_DEPTH 8                      /* see shallow.h */
#define QUAD_ROWS(quads) ((quads) <= 4 ? 16 : 12) /* see quads.h */
#define HAS_LEAN_TILES                            /* see lean.h */
#define HAS_MASKS
#define CAN_STREAM_TO_L2
#define LOADS_WHOLE_LINES true
/* A widened slice is too large for L1, so decoding it again pays for several tiles. */
#define MOST_ROWS_IN_REGISTERS(decoder)                                                                      \
    ((decoder) == FB_DECODE_F16 || (decoder) == FB_DECODE_BF16 ? 30                                          \
     : FB_IS_SHIFT(decoder)                                    ? 36                                          \
                                                               : MOST_FP8_ROWS)
#ifdef HAS_TABLE
#define MOST_FP8_ROWS 8
extern const struct fb_kernel_set fb_set_avx512;
#else
#define MOST_FP8_ROWS 12
#define HAS_SHIFT
#define SHIFTS_IN_LANES
#endif

typedef __m512 vec;

FB_PRIMITIVE __m512i bits(vec x) { return _mm512_castps_si512(x); }
FB_PRIMITIVE vec from_bits(__m512i x) { return _mm512_castsi512_ps(x); }

FB_PRIMITIVE vec vec_load(const void *p) { return _mm512_loadu_ps(p); }
#ifdef HAS_LOAD_ONCE
FB_PRIMITIVE vec vec_load_once(const void *p) { return *(const volatile __m512_u *)p; }
#endif
FB_PRIMITIVE void vec_store(void *p, vec x) { _mm512_storeu_ps(p, x); }
FB_PRIMITIVE vec vec_splat(float x) { return _mm512_set1_ps(x); }
FB_PRIMITIVE vec vec_splat_bits(uint32_t x) { return from_bits(_mm512_set1_epi32((int)x)); }

FB_PRIMITIVE vec vec_add(vec a, vec b) { return _mm512_add_ps(a, b); }
FB_PRIMITIVE vec vec_sub(vec a, vec b) { return _mm512_sub_ps(a, b); }
FB_PRIMITIVE vec vec_mul(vec a, vec b) { return _mm512_mul_ps(a, b); }
FB_PRIMITIVE vec vec_div(vec a, vec b) { return _mm512_div_ps(a, b); }
FB_PRIMITIVE vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
FB_PRIMITIVE vec vec_fma_scalar(float a, vec b, vec c) { return vec_fma(vec_splat(a), b, c); }

/* The eight sums of `a`, and then those of `b`. */
FB_PRIMITIVE vec eights(vec a, vec b) {
    return vec_add(_mm512_shuffle_f32x4(a, b, 0x44), _mm512_shuffle_f32x4(a, b, 0xee));
}
/* The first two rounds of vec_sum_lanes, which leave a quad of each. */
FB_PRIMITIVE vec vec_sum_to_quads(vec a, vec b, vec c, vec d) {
    const vec ab = eights(a, b), cd = eights(c, d);
    return vec_add(_mm512_shuffle_f32x4(ab, cd, 0x88), _mm512_shuffle_f32x4(ab, cd, 0xdd));
}
FB_PRIMITIVE void vec_sum_lanes(vec a, vec b, vec c, vec d, float sums[4]) {
    const vec fours = vec_sum_to_quads(a, b, c, d);
    const vec sorted =
        _mm512_permutexvar_ps(_mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0), fours);
    const __m256 twos = _mm256_add_ps(_mm512_castps512_ps256(sorted),
                                      _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(sorted), 1)));
    _mm_storeu_ps(sums, add_halves(twos));
}

FB_PRIMITIVE vec vec_and(vec a, vec b) { return from_bits(_mm512_and_si512(bits(a), bits(b))); }
FB_PRIMITIVE vec vec_or(vec a, vec b) { return from_bits(_mm512_or_si512(bits(a), bits(b))); }
FB_PRIMITIVE vec vec_add_bits(vec a, vec b) { return from_bits(_mm512_add_epi32(bits(a), bits(b))); }
FB_PRIMITIVE vec vec_sub_bits(vec a, vec b) { return from_bits(_mm512_sub_epi32(bits(a), bits(b))); }
FB_PRIMITIVE vec vec_min_bits(vec a, vec b) { return from_bits(_mm512_min_epi32(bits(a), bits(b))); }
FB_PRIMITIVE vec vec_max_bits(vec a, vec b) { return from_bits(_mm512_max_epi32(bits(a), bits(b))); }
FB_PRIMITIVE uint32_t largest_lane(vec x) {
    const vec eight = vec_max_bits(x, _mm512_shuffle_f32x4(x, x, 0xee));
    return largest_of_eight(_mm256_castps_si256(_mm512_castps512_ps256(eight)));
}
FB_PRIMITIVE vec vec_shift_left(vec a, int count) { return from_bits(_mm512_slli_epi32(bits(a), count)); }
FB_PRIMITIVE vec vec_shift_right(vec a, int count) {
    return from_bits(_mm512_srlv_epi32(bits(a), _mm512_set1_epi32(count)));
}

FB_PRIMITIVE vec vec_if_greater_bits(vec a, vec b, vec yes, vec no) {
    return _mm512_mask_blend_ps(_mm512_cmpgt_epi32_mask(bits(a), bits(b)), no, yes);
}

FB_PRIMITIVE vec vec_load_u8(const void *p) { return from_bits(_mm512_cvtepu8_epi32(load_16_bytes(p))); }
FB_PRIMITIVE vec vec_load_u16(const void *p) { return from_bits(_mm512_cvtepu16_epi32(load_32_bytes(p))); }
/* The lower 16 bits of each lane become zero. */
FB_PRIMITIVE vec vec_load_upper_halves(const void *p) {
    return from_bits(_mm512_maskz_loadu_epi16(0xaaaaaaaau, p));
}
/* Loads `count` elements, at least one, and touches no others. The other lanes get -0. */
FB_PRIMITIVE vec vec_load_first(const void *p, int count) {
    return count == 16 ? vec_load(p)
                       : _mm512_mask_loadu_ps(vec_splat(-0.0f), (__mmask16)((1u << count) - 1), p);
}
FB_PRIMITIVE vec vec_load_only(const void *p, int count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), p);
}
/* Stores `count` lanes, 1 to 16, and touches no memory beyond them. */
FB_PRIMITIVE void vec_store_first(void *p, int count, vec x) {
    _mm512_mask_storeu_ps(p, (__mmask16)((1u << count) - 1), x);
}
FB_PRIMITIVE void vec_store_u8(void *p, vec x) {
    _mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8(bits(x)));
}
FB_PRIMITIVE void vec_store_u16(void *p, vec x) {
    _mm256_storeu_si256((__m256i *)p, _mm512_cvtepi32_epi16(bits(x)));
}
FB_PRIMITIVE void vec_stream_u16(void *p, vec x) {
    _mm256_stream_si256((__m256i *)p, _mm512_cvtepi32_epi16(bits(x)));
}

/* The first `count` floats of four rows, where that is 1, 2 or 4. It touches no others. */
FB_PRIMITIVE vec vec_load_quads(const float *p, ptrdiff_t stride, int count) {
    vec x = _mm512_castps128_ps512(load_quad(p, count));
    x = _mm512_insertf32x4(x, load_quad(p + stride, count), 1);
    x = _mm512_insertf32x4(x, load_quad(p + 2 * stride, count), 2);
    return _mm512_insertf32x4(x, load_quad(p + 3 * stride, count), 3);
}
/* The mask is for 16-bit lanes. GCC would merge one for floats into vextractf32x4, which faults in the lanes
 * that it skips. */
FB_PRIMITIVE void store_quad(float *p, int count, __m128 x) {
    _mm_mask_storeu_epi16(p, (__mmask8)((1u << 2 * count) - 1), _mm_castps_si128(x));
}
/* The reverse, for any `count` up to 4. A set without masks stores all four floats of each row, in order. */
FB_PRIMITIVE void vec_store_quads(float *p, ptrdiff_t stride, int count, vec x) {
    if (stride == count) {
        vec_store_first(p, 4 * count, _mm512_maskz_compress_ps((__mmask16)(((1u << count) - 1) * 0x1111), x));
        return;
    }
    store_quad(p, count, _mm512_castps512_ps128(x));
    store_quad(p + stride, count, _mm512_extractf32x4_ps(x, 1));
    store_quad(p + 2 * stride, count, _mm512_extractf32x4_ps(x, 2));
    store_quad(p + 3 * stride, count, _mm512_extractf32x4_ps(x, 3));
}
/* Four floats, in each quad of lanes. */
FB_PRIMITIVE vec vec_splat_quad(const float *p) { return _mm512_broadcast_f32x4(_mm_loadu_ps(p)); }
/* Each quad is filled with its own `lane`. */
FB_PRIMITIVE vec vec_splat_in_quads(vec x, int lane) {
    return lane == 0   ? _mm512_shuffle_ps(x, x, 0x00)
           : lane == 1 ? _mm512_shuffle_ps(x, x, 0x55)
           : lane == 2 ? _mm512_shuffle_ps(x, x, 0xaa)
                       : _mm512_shuffle_ps(x, x, 0xff);
}
/* Each quad gets the even lanes of that quad of `a` and then of `b`, or the odd ones. */
FB_PRIMITIVE vec vec_pick_in_quads(vec a, vec b, bool odd) {
    return odd ? _mm512_shuffle_ps(a, b, 0xdd) : _mm512_shuffle_ps(a, b, 0x88);
}

/* Each lane gets the one of these 32 that its `places` name, modulo 32. */
FB_PRIMITIVE vec vec_pick(vec low, vec high, vec places) {
    return _mm512_permutex2var_ps(low, bits(places), high);
}
/* The first `count` lanes of `a`, and the others of `b`. */
FB_PRIMITIVE vec vec_splice(int count, vec a, vec b) {
    return _mm512_mask_blend_ps((__mmask16)(0xffff << count), a, b);
}

/* vec_store_u16 for the first `count` lanes. It touches no memory beyond them. */
FB_PRIMITIVE void vec_store_first_u16(void *p, int count, vec x) {
    _mm512_mask_storeu_epi16(p, (1u << count) - 1, _mm512_castsi256_si512(_mm512_cvtepi32_epi16(bits(x))));
}

/* For halved.h: eight floats twice; the lower half of `a` with the upper of `b`; the upper half twice. */
FB_PRIMITIVE vec vec_splat_half(const float *p) { return _mm512_broadcast_f32x8(_mm256_loadu_ps(p)); }
FB_PRIMITIVE vec vec_blend_halves(vec a, vec b) { return _mm512_mask_blend_ps(0xff00, a, b); }
FB_PRIMITIVE vec vec_blend_quads(vec a, vec b) { return _mm512_mask_blend_ps(0xf0f0, a, b); }
FB_PRIMITIVE vec vec_second_quad(vec x) { return _mm512_shuffle_f32x4(x, x, 0x55); }
FB_PRIMITIVE vec vec_upper_half(vec x) { return _mm512_shuffle_f32x4(x, x, 0xee); }

FB_PRIMITIVE __m256 load_eight_doubles(const void *p) { return _mm512_cvtpd_ps(_mm512_loadu_pd(p)); }
#define LOADS_FLOAT64
FB_PRIMITIVE vec vec_load_float64(const void *p) {
    const vec first = _mm512_castps256_ps512(load_eight_doubles(p));
    return _mm512_insertf32x8(first, load_eight_doubles((const char *)p + 64), 1);
}

FB_PRIMITIVE vec vec_load_float16(const void *p) { return _mm512_cvtph_ps(load_32_bytes(p)); }
FB_PRIMITIVE __m256i as_float16(vec x) { return _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
FB_PRIMITIVE void vec_store_float16(void *p, vec x) { _mm256_storeu_si256((__m256i *)p, as_float16(x)); }
FB_PRIMITIVE void vec_store_first_float16(void *p, int count, vec x) {
    _mm512_mask_storeu_epi16(p, (1u << count) - 1, _mm512_castsi256_si512(as_float16(x)));
}

typedef __m512i halves;

FB_PRIMITIVE halves halves_load(const void *p) { return _mm512_loadu_si512(p); }
FB_PRIMITIVE void halves_store(void *p, halves h) { _mm512_storeu_si512(p, h); }
FB_PRIMITIVE halves halves_splat(uint16_t x) { return _mm512_set1_epi16((short)x); }
FB_PRIMITIVE halves halves_and(halves a, halves b) { return _mm512_and_si512(a, b); }
FB_PRIMITIVE halves halves_sub(halves a, halves b) { return _mm512_sub_epi16(a, b); }
FB_PRIMITIVE halves halves_min_bytes(halves a, halves b) { return _mm512_min_epu8(a, b); }
FB_PRIMITIVE halves halves_shift_left(halves a, int count) { return _mm512_slli_epi16(a, count); }
FB_PRIMITIVE halves halves_shift_right_signed(halves a, int count) { return _mm512_srai_epi16(a, count); }

FB_PRIMITIVE halves halves_low_byte_signed(halves a, int count) {
    return _mm512_maddubs_epi16(halves_splat((uint16_t)(256 >> count)), a);
}

FB_PRIMITIVE halves halves_high_byte_signed(halves a, int count) {
    return _mm512_maddubs_epi16(halves_splat((uint16_t)(65536 >> count)), a);
}

/* For the shift decoders. These two extend the signs of 32 bytes to 16 bits, and of 16 pairs to 32 bits. */
FB_PRIMITIVE vec vec_load_signed_bytes(const void *p) {
    return from_bits(_mm512_cvtepi8_epi16(load_32_bytes(p)));
}
FB_PRIMITIVE vec vec_load_signed_pairs(const void *p) {
    return from_bits(_mm512_cvtepi16_epi32(load_32_bytes(p)));
}

/* Lanes 0 to 15 in turns with lanes 16 to 31. */
FB_PRIMITIVE halves halves_interleaved(halves h) {
    static const uint16_t order[32] = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                                       8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    return _mm512_permutexvar_epi16(halves_load(order), h);
}
FB_PRIMITIVE vec halves_as_pairs(halves h) { return from_bits(h); }

#ifdef HAS_TABLE
/* If it `reloads`, GCC must not keep the table in registers, where it would crowd sums out. */
FB_PRIMITIVE __m512i load_table(bool reloads, const uint8_t *table) {
#ifdef HAS_LOAD_ONCE
    if (reloads)
        return bits(vec_load_once(table));
#else
    (void)reloads;
#endif
    return _mm512_loadu_si512(table);
}

/* It reloads so many of the table's two halves. */
FB_PRIMITIVE __m512i look_up_bytes(int reloads, __m512i codes, const uint8_t *table) {
    return _mm512_permutex2var_epi8(load_table(reloads > 0, table), codes,
                                    load_table(reloads > 1, table + 64));
}

/* Turns one step of fp8 codes into its two rows of bfloat16 pairs. */
FB_PRIMITIVE void look_up_pairs(int reloads, const uint8_t *step, const fb_code_table *table, vec *first,
                                vec *second) {
    /* Unpacking works within 128 bits, so give each such lane eight codes of either row. */
    __m512i codes =
        _mm512_permutexvar_epi64(_mm512_set_epi64(7, 3, 6, 2, 5, 1, 4, 0), _mm512_loadu_si512(step));
    __m512i low = look_up_bytes(reloads, codes, table->low);
    __m512i signs = _mm512_and_si512(codes, _mm512_set1_epi32((int)0x80808080u));
    __m512i high = _mm512_or_si512(look_up_bytes(reloads, codes, table->high), signs);
    *first = from_bits(_mm512_unpacklo_epi8(low, high));
    *second = from_bits(_mm512_unpackhi_epi8(low, high));
}
#endif

#ifdef HAS_DOT
/* MSVC has no casts between vector types, and there is no intrinsic for this one. */
FB_PRIMITIVE __m512bh as_bfloat16(vec x) {
    __m512bh pairs;
    memcpy(&pairs, &x, sizeof pairs);
    return pairs;
}

/* Rounds to the nearest, ties to even. Subnormals become zero, as the dot product would take them. */
FB_PRIMITIVE vec vec_two_as_bfloat16(vec first, vec second) {
    const __m512bh rounded = _mm512_cvtne2ps_pbh(second, first);
    vec pairs;
    memcpy(&pairs, &rounded, sizeof pairs);
    return pairs;
}

/* As vec_load_first. */
FB_PRIMITIVE vec vec_load_first_16_bits(const void *p, int count) {
    return count == 32 ? vec_load(p)
                       : from_bits(_mm512_mask_loadu_epi16(halves_splat(0x8000), (1u << count) - 1, p));
}

/* Their first `count` lanes, 1 to 32. It touches no memory beyond them. */
FB_PRIMITIVE void vec_store_first_as_bfloat16(void *p, int count, vec first, vec second) {
    _mm512_mask_storeu_epi16(p, ~0u >> (32 - count), bits(vec_two_as_bfloat16(first, second)));
}

/* 0 unless they hold a NaN or a subnormal, which that rounding would alter. */
FB_PRIMITIVE unsigned lanes_that_bfloat16_alters(vec first, vec second) {
    enum { NAN_OR_SUBNORMAL = 0xa1 };
    return _mm512_fpclass_ps_mask(first, NAN_OR_SUBNORMAL) | _mm512_fpclass_ps_mask(second, NAN_OR_SUBNORMAL);
}

/* Adds the dot products of the bfloat16 pairs in each lane. */
FB_PRIMITIVE vec vec_dot(vec a, vec b, vec c) { return _mm512_dpbf16_ps(c, as_bfloat16(a), as_bfloat16(b)); }
/* The same with one pair for all lanes. */
FB_PRIMITIVE vec vec_dot_pairs(const float *a, vec b, vec c) {
    uint32_t pair;
    memcpy(&pair, a, sizeof pair);
    return vec_dot(vec_splat_bits(pair), b, c);
}

/* For couples.h: two lanes over and over; the even or odd lanes, each twice; the even lanes of `a` with the
 * odd ones of `b`; and the lower or upper halves of both, in turns. */
FB_PRIMITIVE vec vec_splat_two(const float *p) {
    int64_t two;
    memcpy(&two, p, sizeof two);
    return from_bits(_mm512_set1_epi64(two));
}
FB_PRIMITIVE vec vec_duplicate(vec x, bool odd) {
    return odd ? _mm512_shuffle_ps(x, x, 0xf5) : _mm512_shuffle_ps(x, x, 0xa0);
}
FB_PRIMITIVE vec vec_alternate(vec a, vec b) { return _mm512_mask_blend_ps(0xaaaa, a, b); }
FB_PRIMITIVE vec vec_interleave(vec a, vec b, int half) {
    const __m512i lower = _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    return _mm512_permutex2var_ps(a, _mm512_add_epi32(lower, _mm512_set1_epi32(8 * half)), b);
}
#endif

#endif
