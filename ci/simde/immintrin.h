/* For tests only: AVX-512 on AVX2, from SIMDe. Below are the intrinsics that SIMDe 0.7 lacks or gets wrong,
 * written from Intel's pseudocode. One that neither has is a compile error. */
#include_next <immintrin.h>

#ifndef FB_SIMDE_IMMINTRIN_H
#define FB_SIMDE_IMMINTRIN_H

#if defined(__AVX512F__) || !defined(__FMA__)
#error "Compile with -mavx2 -mfma -mf16c only. Without FMA, SIMDe would round twice."
#endif

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* With real bfloat16 vectors, clang converts their lanes to float and back, by a function that libgcc may
 * lack. */
#define __m512bh __m512i

#define EMULATED static inline __attribute__((always_inline))

typedef union {
    __m512 floats;
    __m512d doubles;
    __m512i integers;
    __m512bh pairs;
    __m256 float_halves[2];
    __m256d double_halves[2];
    __m256i integer_halves[2];
} zmm;

EMULATED __m512 emulated_cvtph_ps(__m256i x) {
    return (zmm){.float_halves = {_mm256_cvtph_ps(_mm256_castsi256_si128(x)),
                                  _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1))}}
        .floats;
}

/* Only to nearest. */
EMULATED __m256i emulated_cvtps_ph(__m512 x) {
    const zmm whole = {.floats = x};
    return _mm256_setr_m128i(_mm256_cvtps_ph(whole.float_halves[0], 0),
                             _mm256_cvtps_ph(whole.float_halves[1], 0));
}

EMULATED __m256 emulated_cvtpd_ps(__m512d x) {
    const zmm whole = {.doubles = x};
    return _mm256_setr_m128(_mm256_cvtpd_ps(whole.double_halves[0]), _mm256_cvtpd_ps(whole.double_halves[1]));
}

EMULATED __m512i emulated_cvtepu8_epi32(__m128i x) {
    return (zmm){.integer_halves = {_mm256_cvtepu8_epi32(x), _mm256_cvtepu8_epi32(_mm_srli_si128(x, 8))}}
        .integers;
}

EMULATED __m512i emulated_cvtepu16_epi32(__m256i x) {
    return (zmm){.integer_halves = {_mm256_cvtepu16_epi32(_mm256_castsi256_si128(x)),
                                    _mm256_cvtepu16_epi32(_mm256_extracti128_si256(x, 1))}}
        .integers;
}

EMULATED __m512i emulated_cvtepi16_epi32(__m256i x) {
    return (__m512i) __builtin_convertvector((__v16hi)x, __v16si);
}

/* It reads all of the elements, so it is stricter than the real one about memory. */
EMULATED __m512i emulated_maskz_loadu_epi16(uint32_t mask, const void *p) {
    return _mm512_maskz_mov_epi16(mask, _mm512_loadu_si512(p));
}

static __attribute__((noinline, unused)) void copy_lanes(void *to, const void *from, int size,
                                                         uint32_t mask) {
    for (int lane = 0; mask; lane++, mask >>= 1)
        if (mask & 1)
            __builtin_memcpy((char *)to + size * lane, (const char *)from + size * lane, size);
}

EMULATED __m512 emulated_mask_loadu_ps(__m512 x, uint16_t mask, const void *p) {
    copy_lanes(&x, p, 4, mask);
    return x;
}

EMULATED __m512i emulated_mask_loadu_epi16(__m512i x, uint32_t mask, const void *p) {
    copy_lanes(&x, p, 2, mask);
    return x;
}

static __attribute__((noinline, unused)) void emulated_mask_storeu_ps(void *p, uint16_t mask, __m512 x) {
    copy_lanes(p, &x, 4, mask);
}
static __attribute__((noinline, unused)) void emulated_wide_mask_storeu_epi16(void *p, uint32_t mask,
                                                                              __m512i x) {
    copy_lanes(p, &x, 2, mask);
}
static __attribute__((noinline, unused)) void emulated_mask_storeu_epi16(void *p, uint8_t mask, __m128i x) {
    copy_lanes(p, &x, 2, mask);
}

static __attribute__((noinline, unused)) __m512 emulated_maskz_compress_ps(uint16_t mask, __m512 x) {
    __m512 kept = {0};
    for (int lane = 0, count = 0; lane < 16; lane++)
        if (mask >> lane & 1)
            kept[count++] = x[lane];
    return kept;
}

/* These two truncate. */
EMULATED __m128i emulated_cvtepi32_epi8(__m512i x) {
    return (__m128i) __builtin_convertvector((__v16su)x, __v16qu);
}

EMULATED __m256i emulated_cvtepi32_epi16(__m512i x) {
    return (__m256i) __builtin_convertvector((__v16su)x, __v16hu);
}

EMULATED __m256 subnormals_to_zero(__m256i x) {
    __m256i is_tiny = _mm256_cmpeq_epi32(_mm256_and_si256(x, _mm256_set1_epi32(0x7f800000)), (__m256i){0});
    return (__m256)_mm256_andnot_si256(_mm256_srli_epi32(is_tiny, 1), x);
}

EMULATED __m256i flushing_fma(__m256i a, __m256i b, __m256i c) {
    __m256 sum = _mm256_fmadd_ps(subnormals_to_zero(a), subnormals_to_zero(b), subnormals_to_zero(c));
    return (__m256i)subnormals_to_zero((__m256i)sum);
}

/* The upper elements of the pairs are added first. Not inlined, which keeps the build quick. */
static __attribute__((noinline, unused)) __m256i half_dpbf16(__m256i sums, __m256i a, __m256i b) {
    const __m256i upper = _mm256_set1_epi32((int)0xffff0000u);
    sums = flushing_fma(_mm256_and_si256(a, upper), _mm256_and_si256(b, upper), sums);
    return flushing_fma(_mm256_slli_epi32(a, 16), _mm256_slli_epi32(b, 16), sums);
}

EMULATED __m512 emulated_dpbf16_ps(__m512 sums, __m512bh a, __m512bh b) {
    zmm c = {.floats = sums}, x = {.pairs = a}, y = {.pairs = b};
    for (int half = 0; half < 2; half++)
        c.integer_halves[half] =
            half_dpbf16(c.integer_halves[half], x.integer_halves[half], y.integer_halves[half]);
    return c.floats;
}

static __attribute__((noinline, unused)) __m256i rounded_to_bfloat16(__m512 x) {
    __v16hu codes;
    for (int lane = 0; lane < 16; lane++) {
        uint32_t bits;
        __builtin_memcpy(&bits, (const char *)&x + 4 * lane, 4);
        const uint32_t magnitude = bits & 0x7fffffff;
        codes[lane] = magnitude < 0x00800000   ? bits >> 16 & 0x8000
                      : magnitude > 0x7f800000 ? bits >> 16 | 0x40
                                               : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    return (__m256i)codes;
}

EMULATED __m512bh emulated_cvtne2ps_pbh(__m512 upper, __m512 lower) {
    return (zmm){.integer_halves = {rounded_to_bfloat16(lower), rounded_to_bfloat16(upper)}}.pairs;
}

/* It knows the classes of quiet NaN, subnormal and signalling NaN. */
static __attribute__((noinline, unused)) uint16_t emulated_fpclass_ps_mask(__m512 x, int classes) {
    if (classes & ~0xa1)
        __builtin_trap();
    uint16_t mask = 0;
    for (int lane = 0; lane < 16; lane++) {
        const uint32_t magnitude = ((__v16su)x)[lane] & 0x7fffffff;
        const int class = magnitude >= 0x7fc00000               ? 0x01
                          : magnitude > 0x7f800000              ? 0x80
                          : magnitude && magnitude < 0x00800000 ? 0x20
                                                                : 0;
        mask |= (uint16_t)(!!(class & classes) << lane);
    }
    return mask;
}

#include "amx.h"

#undef _mm512_cvtne2ps_pbh
#undef _mm512_fpclass_ps_mask
#undef _mm_mask_storeu_epi16
#undef _mm512_maskz_compress_ps
#undef _mm512_mask_loadu_ps
#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_loadu_epi16
#undef _mm512_mask_storeu_epi16
#undef _mm512_cvtpd_ps
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepi16_epi32
#undef _mm512_cvtepi32_epi8
#undef _mm512_cvtepi32_epi16
#undef _mm512_dpbf16_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_maskz_loadu_epi16
#undef _mm512_shuffle_f32x4
#define _mm512_cvtne2ps_pbh emulated_cvtne2ps_pbh
#define _mm512_fpclass_ps_mask emulated_fpclass_ps_mask
#define _mm_mask_storeu_epi16 emulated_mask_storeu_epi16
#define _mm512_maskz_compress_ps emulated_maskz_compress_ps
#define _mm512_mask_loadu_ps emulated_mask_loadu_ps
#define _mm512_maskz_loadu_ps(mask, p) emulated_mask_loadu_ps(_mm512_setzero_ps(), mask, p)
#define _mm512_mask_loadu_epi16 emulated_mask_loadu_epi16
#define _mm512_mask_storeu_epi16 emulated_wide_mask_storeu_epi16
#define _mm512_cvtpd_ps emulated_cvtpd_ps
#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_cvtps_ph(x, rounding) ((void)sizeof(char[(rounding) == 0 ? 1 : -1]), emulated_cvtps_ph(x))
#define _mm512_cvtepu8_epi32 emulated_cvtepu8_epi32
#define _mm512_cvtepu16_epi32 emulated_cvtepu16_epi32
#define _mm512_cvtepi16_epi32 emulated_cvtepi16_epi32
#define _mm512_cvtepi32_epi8 emulated_cvtepi32_epi8
#define _mm512_cvtepi32_epi16 emulated_cvtepi32_epi16
#define _mm512_dpbf16_ps emulated_dpbf16_ps
#define _mm512_mask_storeu_ps emulated_mask_storeu_ps
#define _mm512_maskz_loadu_epi16 emulated_maskz_loadu_epi16
#define _mm512_shuffle_f32x4 simde_mm512_shuffle_f32x4 /* SIMDe has it, but not the alias */

#endif
