/* The primitives for AVX2 with FMA and F16C. generic.h says what they mean. */
#ifndef FB_SIMD_AVX2_H
#define FB_SIMD_AVX2_H

#include "simd/x86.h"

/* A panel's row takes two of the 16 registers. Eight to twelve sums keep both FMA units busy. */
#define TILE_ROWS 6
#define TILE_PANELS(rows) ((rows) == 1 ? 4 : (rows) == 2 ? 2 : 1)
/* Up to here, decoding again for each tile is quicker than widening. Staged halves spill in six rows. */
#define MOST_ROWS_IN_REGISTERS(decoder)                                                                      \
    (FB_IS_HALF(decoder) ? 5 : FB_IS_SHIFT(decoder) ? 18 : (decoder) == FB_DECODE_BF16 ? 30 : 48)
#define SINGLE_ROWS_FROM 5   /* such tiles must have one panel, and be taller than one that widens */
#define TWIN_TILES           /* see crowded.h */
#define SPREADS              /* see spread.c; tiles of three to six rows must have one panel */
#define MOST_SHALLOW_DEPTH 5 /* see shallow.h; beyond it, the registers are too few */
#define QUAD_ROWS(quads) ((quads) == 1 ? 12 : 0) /* see quads.h */
#define HAS_HALF_PANELS
#define HALF_PANEL_ROWS 8 /* of a plain tile of half a panel, since six sums would wait for each other */
#define HAS_SQUARES       /* see squares.h */
#define HAS_TRIOS         /* see trios.h */
#define HAS_RELAY         /* see relay.h */
#define PACKS_BYTES       /* see bytes.h */
#define HAS_SHIFT
#define SHIFT_REORDERS_LANES

typedef struct {
    __m256 low, high;
} vec;

FB_PRIMITIVE vec join(__m256 low, __m256 high) {
    vec x;
    x.low = low;
    x.high = high;
    return x;
}

FB_PRIMITIVE __m256i bits(__m256 x) { return _mm256_castps_si256(x); }
FB_PRIMITIVE vec join_bits(__m256i low, __m256i high) {
    return join(_mm256_castsi256_ps(low), _mm256_castsi256_ps(high));
}

FB_PRIMITIVE vec vec_load(const void *p) {
    return join_bits(load_32_bytes(p), load_32_bytes((const char *)p + 32));
}

#ifdef HAS_LOAD_ONCE
FB_PRIMITIVE vec vec_load_once(const void *p) {
    const volatile __m256_u *eights = p;
    return join(eights[0], eights[1]);
}
#endif

FB_PRIMITIVE void vec_store(void *p, vec x) {
    _mm256_storeu_si256((__m256i *)p, bits(x.low));
    _mm256_storeu_si256((__m256i *)((char *)p + 32), bits(x.high));
}

FB_PRIMITIVE vec vec_splat(float x) { return join(_mm256_set1_ps(x), _mm256_set1_ps(x)); }
FB_PRIMITIVE vec vec_splat_bits(uint32_t x) {
    return join_bits(_mm256_set1_epi32((int)x), _mm256_set1_epi32((int)x));
}

/* The other half is for compilers to drop, with all that is computed from it. They can't repeat this load
 * for each FMA, and a volatile one would cost GCC an instruction for its address. */
FB_PRIMITIVE vec vec_load_first_half(const void *p) {
    const __m256 half = _mm256_castsi256_ps(_mm256_lddqu_si256((const __m256i *)p));
    return join(half, half);
}

FB_PRIMITIVE vec vec_join_first_halves(vec a, vec b) { return join(a.low, b.low); }

FB_PRIMITIVE void vec_store_first_half(void *p, vec x) { _mm256_storeu_si256((__m256i *)p, bits(x.low)); }

/* avx512.h says what the primitives for quads mean. */
FB_PRIMITIVE __m256 load_quad_pair(const float *p, ptrdiff_t stride, int count) {
    return _mm256_insertf128_ps(_mm256_castps128_ps256(load_quad(p, count)), load_quad(p + stride, count), 1);
}
FB_PRIMITIVE vec vec_load_quads(const float *p, ptrdiff_t stride, int count) {
    return join(load_quad_pair(p, stride, count), load_quad_pair(p + 2 * stride, stride, count));
}
FB_PRIMITIVE void vec_store_quads(float *p, ptrdiff_t stride, int count, vec x) {
    (void)count;
    _mm_storeu_ps(p, _mm256_castps256_ps128(x.low));
    _mm_storeu_ps(p + stride, _mm256_extractf128_ps(x.low, 1));
    _mm_storeu_ps(p + 2 * stride, _mm256_castps256_ps128(x.high));
    _mm_storeu_ps(p + 3 * stride, _mm256_extractf128_ps(x.high, 1));
}
FB_PRIMITIVE vec vec_splat_quad(const float *p) {
    const __m256 both = _mm256_castsi256_ps(_mm256_broadcastsi128_si256(load_16_bytes(p)));
    return join(both, both);
}
/* Ice Lake and later have two units for this shuffle of integers, but one for that of floats. */
FB_PRIMITIVE __m256i splat_in_quad_pair(__m256i x, int lane) {
    return lane == 0   ? _mm256_shuffle_epi32(x, 0x00)
           : lane == 1 ? _mm256_shuffle_epi32(x, 0x55)
           : lane == 2 ? _mm256_shuffle_epi32(x, 0xaa)
                       : _mm256_shuffle_epi32(x, 0xff);
}
FB_PRIMITIVE vec vec_splat_in_quads(vec x, int lane) {
    return join_bits(splat_in_quad_pair(bits(x.low), lane), splat_in_quad_pair(bits(x.high), lane));
}
FB_PRIMITIVE vec vec_pick_in_quads(vec a, vec b, bool odd) {
    return odd ? join(_mm256_shuffle_ps(a.low, b.low, 0xdd), _mm256_shuffle_ps(a.high, b.high, 0xdd))
               : join(_mm256_shuffle_ps(a.low, b.low, 0x88), _mm256_shuffle_ps(a.high, b.high, 0x88));
}

FB_PRIMITIVE vec vec_add(vec a, vec b) {
    return join(_mm256_add_ps(a.low, b.low), _mm256_add_ps(a.high, b.high));
}
FB_PRIMITIVE vec vec_sub(vec a, vec b) {
    return join(_mm256_sub_ps(a.low, b.low), _mm256_sub_ps(a.high, b.high));
}
FB_PRIMITIVE vec vec_mul(vec a, vec b) {
    return join(_mm256_mul_ps(a.low, b.low), _mm256_mul_ps(a.high, b.high));
}
FB_PRIMITIVE vec vec_div(vec a, vec b) {
    return join(_mm256_div_ps(a.low, b.low), _mm256_div_ps(a.high, b.high));
}

FB_PRIMITIVE vec vec_fma(vec a, vec b, vec c) {
    return join(_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high));
}

FB_PRIMITIVE vec vec_fma_scalar(float a, vec b, vec c) { return vec_fma(vec_splat(a), b, c); }

FB_PRIMITIVE __m128 fours(vec x) { return add_halves(_mm256_add_ps(x.low, x.high)); }
FB_PRIMITIVE __m128 add_pairs(__m128 a, __m128 b) {
    return _mm_add_ps(_mm_unpacklo_ps(a, b), _mm_unpackhi_ps(a, b));
}
FB_PRIMITIVE void vec_sum_lanes(vec a, vec b, vec c, vec d, float sums[4]) {
    _mm_storeu_ps(sums, add_pairs(add_pairs(fours(a), fours(c)), add_pairs(fours(b), fours(d))));
}

FB_PRIMITIVE vec vec_and(vec a, vec b) {
    return join_bits(_mm256_and_si256(bits(a.low), bits(b.low)),
                     _mm256_and_si256(bits(a.high), bits(b.high)));
}
FB_PRIMITIVE vec vec_or(vec a, vec b) {
    return join_bits(_mm256_or_si256(bits(a.low), bits(b.low)), _mm256_or_si256(bits(a.high), bits(b.high)));
}
FB_PRIMITIVE vec vec_add_bits(vec a, vec b) {
    return join_bits(_mm256_add_epi32(bits(a.low), bits(b.low)),
                     _mm256_add_epi32(bits(a.high), bits(b.high)));
}
FB_PRIMITIVE vec vec_sub_bits(vec a, vec b) {
    return join_bits(_mm256_sub_epi32(bits(a.low), bits(b.low)),
                     _mm256_sub_epi32(bits(a.high), bits(b.high)));
}
FB_PRIMITIVE vec vec_min_bits(vec a, vec b) {
    return join_bits(_mm256_min_epi32(bits(a.low), bits(b.low)),
                     _mm256_min_epi32(bits(a.high), bits(b.high)));
}
FB_PRIMITIVE vec vec_max_bits(vec a, vec b) {
    return join_bits(_mm256_max_epi32(bits(a.low), bits(b.low)),
                     _mm256_max_epi32(bits(a.high), bits(b.high)));
}
FB_PRIMITIVE uint32_t largest_lane(vec x) {
    return largest_of_eight(_mm256_max_epi32(bits(x.low), bits(x.high)));
}
FB_PRIMITIVE vec vec_shift_left(vec a, int count) {
    return join_bits(_mm256_slli_epi32(bits(a.low), count), _mm256_slli_epi32(bits(a.high), count));
}
FB_PRIMITIVE vec vec_shift_right(vec a, int count) {
    return join_bits(_mm256_srli_epi32(bits(a.low), count), _mm256_srli_epi32(bits(a.high), count));
}

FB_PRIMITIVE vec vec_if_greater_bits(vec a, vec b, vec yes, vec no) {
    vec mask = join_bits(_mm256_cmpgt_epi32(bits(a.low), bits(b.low)),
                         _mm256_cmpgt_epi32(bits(a.high), bits(b.high)));
    return join(_mm256_blendv_ps(no.low, yes.low, mask.low), _mm256_blendv_ps(no.high, yes.high, mask.high));
}

FB_PRIMITIVE vec vec_load_u8(const void *p) {
    __m128i bytes = load_16_bytes(p);
    return join_bits(_mm256_cvtepu8_epi32(bytes), _mm256_cvtepu8_epi32(_mm_srli_si128(bytes, 8)));
}

FB_PRIMITIVE vec vec_load_u16(const void *p) {
    return join_bits(_mm256_cvtepu16_epi32(load_16_bytes(p)),
                     _mm256_cvtepu16_epi32(load_16_bytes((const char *)p + 16)));
}

typedef __m256i halves;

FB_PRIMITIVE halves halves_load(const void *p) { return load_32_bytes(p); }
FB_PRIMITIVE void halves_store(void *p, halves h) { _mm256_storeu_si256((__m256i *)p, h); }
FB_PRIMITIVE halves halves_splat(uint16_t x) { return _mm256_set1_epi16((short)x); }
FB_PRIMITIVE halves halves_and(halves a, halves b) { return _mm256_and_si256(a, b); }
FB_PRIMITIVE halves halves_sub(halves a, halves b) { return _mm256_sub_epi16(a, b); }
FB_PRIMITIVE halves halves_min_bytes(halves a, halves b) { return _mm256_min_epu8(a, b); }
FB_PRIMITIVE halves halves_shift_left(halves a, int count) { return _mm256_slli_epi16(a, count); }
FB_PRIMITIVE halves halves_shift_right_signed(halves a, int count) { return _mm256_srai_epi16(a, count); }

FB_PRIMITIVE halves halves_low_byte_signed(halves a, int count) {
    return _mm256_maddubs_epi16(halves_splat((uint16_t)(256 >> count)), a);
}

FB_PRIMITIVE halves halves_high_byte_signed(halves a, int count) {
    return _mm256_maddubs_epi16(halves_splat((uint16_t)(65536 >> count)), a);
}

FB_PRIMITIVE halves narrow(vec x) {
    return _mm256_permute4x64_epi64(_mm256_packus_epi32(bits(x.low), bits(x.high)), 0xd8);
}
FB_PRIMITIVE void vec_store_u16(void *p, vec x) { _mm256_storeu_si256((__m256i *)p, narrow(x)); }

FB_PRIMITIVE void vec_store_u8(void *p, vec x) {
    halves quads = _mm256_packus_epi32(bits(x.low), bits(x.high));
    __m128i bytes = _mm_packus_epi16(_mm256_castsi256_si128(quads), _mm256_extracti128_si256(quads, 1));
    _mm_storeu_si128((__m128i *)p, _mm_shuffle_epi32(bytes, 0xd8));
}

/* For bytes.h. Each lane's upper half plus its lower half, which is shifted left first. Both are signed. */
FB_PRIMITIVE vec vec_add_halves(vec x, int count) {
    const __m256i weights = _mm256_set1_epi32(0x10000 | 1 << count);
    return join_bits(_mm256_madd_epi16(bits(x.low), weights), _mm256_madd_epi16(bits(x.high), weights));
}

/* These two make a byte of each lane, in an order of their own: one that holds the lane shifted right, or 255
 * if that is more, and one with the lane's sign. */
FB_PRIMITIVE halves saturated(vec x) { return _mm256_packs_epi32(bits(x.low), bits(x.high)); }
FB_PRIMITIVE halves halves_pack_bytes(vec a, vec b, int count) {
    return _mm256_packus_epi16(_mm256_srli_epi16(saturated(a), count),
                               _mm256_srli_epi16(saturated(b), count));
}
FB_PRIMITIVE halves halves_pack_signs(vec a, vec b) { return _mm256_packs_epi16(saturated(a), saturated(b)); }

/* Such bytes with those of `a` first, or in turns with those of `b`. */
FB_PRIMITIVE halves halves_order_bytes(halves h, bool in_turns) {
    if (!in_turns)
        return _mm256_permutevar8x32_epi32(h, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    const __m128i turns = _mm_setr_epi8(0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15);
    return _mm256_permute4x64_epi64(_mm256_shuffle_epi8(h, _mm256_broadcastsi128_si256(turns)), 0xd8);
}

FB_PRIMITIVE halves halves_or(halves a, halves b) { return _mm256_or_si256(a, b); }
FB_PRIMITIVE void halves_stream(void *p, halves h) { _mm256_stream_si256((__m256i *)p, h); }

FB_PRIMITIVE __m128 load_four_doubles(const void *p) { return _mm256_cvtpd_ps(_mm256_loadu_pd(p)); }
FB_PRIMITIVE __m256 load_eight_doubles(const char *p) {
    return _mm256_insertf128_ps(_mm256_castps128_ps256(load_four_doubles(p)), load_four_doubles(p + 32), 1);
}
#define LOADS_FLOAT64
FB_PRIMITIVE vec vec_load_float64(const void *p) {
    return join(load_eight_doubles(p), load_eight_doubles((const char *)p + 64));
}

FB_PRIMITIVE vec vec_load_float16(const void *p) {
    return join(_mm256_cvtph_ps(load_16_bytes(p)), _mm256_cvtph_ps(load_16_bytes((const char *)p + 16)));
}

FB_PRIMITIVE void vec_store_float16(void *p, vec x) {
    _mm_storeu_si128((__m128i *)p, _mm256_cvtps_ph(x.low, _MM_FROUND_TO_NEAREST_INT));
    _mm_storeu_si128((__m128i *)p + 1, _mm256_cvtps_ph(x.high, _MM_FROUND_TO_NEAREST_INT));
}

/* For the shift decoders: each lane, masked, as the upper half of a float. Putting the even lanes first needs
 * no shuffle, and vec_in_lane_order undoes it on the sums. */
FB_PRIMITIVE vec halves_to_upper_bits(halves h, uint16_t mask) {
    return vec_and(join_bits(_mm256_slli_epi32(h, 16), h), vec_splat_bits((uint32_t)mask << 16));
}

FB_PRIMITIVE vec vec_in_lane_order(vec x) {
    __m256 first = _mm256_unpacklo_ps(x.low, x.high), second = _mm256_unpackhi_ps(x.low, x.high);
    return join(_mm256_permute2f128_ps(first, second, 0x20), _mm256_permute2f128_ps(first, second, 0x31));
}

#endif
