/* The primitives that AVX2 and AVX-512 share. generic.h says what they mean. */
#ifndef FB_SIMD_X86_H
#define FB_SIMD_X86_H

#include "compiler.h"

#include <immintrin.h>

#define TRANSPOSE_SIZE 8
#define STAGES_HALVES
#define ROUNDS_TO_FLOAT16
#define MULTIPLIES_BYTES true /* halves_high_byte_signed is then one instruction, and no shift */

/* GCC 12 repeats a plain load for each of two or three FMAs that use it, which costs up to half the speed. */
#if defined(__GNUC__) && !defined(__clang__)
#define HAS_LOAD_ONCE
#endif

FB_PRIMITIVE __m128i load_16_bytes(const void *p) { return _mm_loadu_si128((const __m128i *)p); }

FB_PRIMITIVE __m256i load_32_bytes(const void *p) { return _mm256_loadu_si256((const __m256i *)p); }

/* `count` is 1, 2 or 4. A mask would do, but AMD does not promise that AVX2's keeps it from faulting. */
FB_PRIMITIVE __m128 load_quad(const float *p, int count) {
    return count == 1 ? _mm_load_ss(p)
                      : _mm_castsi128_ps(count == 2 ? _mm_loadl_epi64((const __m128i *)p) : load_16_bytes(p));
}

FB_PRIMITIVE void prefetch(uintptr_t address) { _mm_prefetch((const char *)address, _MM_HINT_T0); }

FB_PRIMITIVE void prefetch_to_l2(uintptr_t address) { _mm_prefetch((const char *)address, _MM_HINT_T1); }

FB_PRIMITIVE void fence_streams(void) { _mm_sfence(); }

FB_PRIMITIVE __m128 add_halves(__m256 x) {
    return _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
}

FB_PRIMITIVE uint32_t largest_of_eight(__m256i x) {
    const __m128i four = _mm_max_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
    const __m128i two = _mm_max_epi32(four, _mm_shuffle_epi32(four, 0x4e));
    return (uint32_t)_mm_cvtsi128_si32(_mm_max_epi32(two, _mm_shuffle_epi32(two, 0xb1)));
}

/* Four floats of a row, beside the same four of the row that is four further down. */
FB_PRIMITIVE __m256 load_two_quads(const char *source, int64_t stride) {
    __m256i upper = _mm256_castsi128_si256(load_16_bytes(source));
    return _mm256_castsi256_ps(_mm256_inserti128_si256(upper, load_16_bytes(source + 4 * stride), 1));
}

FB_PRIMITIVE void transpose_8x4(const char *source, int64_t source_stride, float *target, ptrdiff_t stride) {
    __m256 r0 = load_two_quads(source, source_stride);
    __m256 r1 = load_two_quads(source + source_stride, source_stride);
    __m256 r2 = load_two_quads(source + 2 * source_stride, source_stride);
    __m256 r3 = load_two_quads(source + 3 * source_stride, source_stride);
    __m256 left01 = _mm256_unpacklo_ps(r0, r1), right01 = _mm256_unpackhi_ps(r0, r1);
    __m256 left23 = _mm256_unpacklo_ps(r2, r3), right23 = _mm256_unpackhi_ps(r2, r3);
    _mm256_storeu_ps(target, _mm256_shuffle_ps(left01, left23, 0x44));
    _mm256_storeu_ps(target + stride, _mm256_shuffle_ps(left01, left23, 0xee));
    _mm256_storeu_ps(target + 2 * stride, _mm256_shuffle_ps(right01, right23, 0x44));
    _mm256_storeu_ps(target + 3 * stride, _mm256_shuffle_ps(right01, right23, 0xee));
}

FB_PRIMITIVE void transpose_square(const char *source, int64_t source_stride, float *target,
                                   ptrdiff_t stride) {
    transpose_8x4(source, source_stride, target, stride);
    transpose_8x4(source + 16, source_stride, target + 4 * stride, stride);
}

#endif
