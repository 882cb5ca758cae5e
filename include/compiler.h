/* What differs between cl.exe, GCC and clang, apart from threads (see os.h). */
#ifndef FB_COMPILER_H
#define FB_COMPILER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define FB_X86 1
#elif defined(__aarch64__) || defined(_M_ARM64)
#define FB_ARM 1
#endif

/* AMX needs the system's help, which has been tested only on Linux, and GCC 11 or clang 12. */
#if defined(FB_X86) && defined(__linux__) && (__GNUC__ >= 11 || __clang_major__ >= 12) &&                    \
    !defined(FB_WITHOUT_AMX)
#define FB_AMX 1
#endif

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The packed layout assumes a little-endian CPU"
#endif

#ifdef _MSC_VER
#define FB_INLINE static __forceinline
#define FB_NEVER_INLINE __declspec(noinline)
#define FB_CACHE_ALIGNED __declspec(align(128))
#else
#define FB_INLINE static inline __attribute__((always_inline))
#define FB_NEVER_INLINE __attribute__((noinline))
#define FB_CACHE_ALIGNED __attribute__((aligned(128)))
#endif

enum { FB_LINE = 64 }; /* the bytes of a cache line */

/* For the SIMD primitives. Clang inlines them anyway, and takes much longer to compile if it is forced to. */
#ifdef __clang__
#define FB_PRIMITIVE static inline
#else
#define FB_PRIMITIVE FB_INLINE
#endif

/* Functions that have it are emitted in the order of the source. Only the wheel's size depends on that. */
#if defined(__GNUC__) && !defined(__clang__)
#define FB_IN_SOURCE_ORDER __attribute__((no_reorder))
#else
#define FB_IN_SOURCE_ORDER
#endif

/* Only hints: cl.exe has no such pragma, and runs the loop as written. */
#if defined(__clang__)
#define FB_UNROLL_4 _Pragma("clang loop unroll_count(4)")
#define FB_NO_UNROLLING _Pragma("clang loop unroll(disable)")
#elif defined(__GNUC__)
#define FB_UNROLL_4 _Pragma("GCC unroll 4")
#define FB_NO_UNROLLING _Pragma("GCC unroll 1")
#else
#define FB_UNROLL_4
#define FB_NO_UNROLLING
#endif

/* Equal bits everywhere need FMA only where the source says so. GCC takes a flag, in setup.py. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(_MSC_VER)
#pragma fp_contract(off)
#endif

FB_INLINE int64_t fb_min(int64_t a, int64_t b) { return a < b ? a : b; }
FB_INLINE int64_t fb_max(int64_t a, int64_t b) { return a > b ? a : b; }

/* For a >= 0 and b > 0. Before Ice Lake, an Intel CPU takes up to 90 cycles to divide 64 bits. */
FB_INLINE int64_t fb_div(int64_t a, int64_t b) {
    return a < b ? 0 : a <= UINT32_MAX ? (uint32_t)a / (uint32_t)b : a / b;
}

FB_INLINE int64_t fb_ceil_div(int64_t a, int64_t b) { return a > 0 ? fb_div(a - 1, b) + 1 : 0; }
FB_INLINE int64_t fb_round_up(int64_t a, int64_t b) { return fb_ceil_div(a, b) * b; }

#define FB_SIGN_BIT 0x80000000u
#define FB_INFINITY_BITS 0x7f800000u
#define FB_NAN_BITS 0x7fc00000u

FB_INLINE float fb_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

FB_INLINE uint32_t fb_bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

FB_INLINE uint32_t fb_power_of_two_bits(int exponent) { return (uint32_t)(127 + exponent) << 23; }

#endif
