/* The primitives for NEON on 64-bit Arm. generic.h says what they mean. */
#ifndef FB_SIMD_NEON_H
#define FB_SIMD_NEON_H

#include "compiler.h"

#include <arm_neon.h>
#ifdef _MSC_VER
#include <intrin.h>
#endif

/* A panel's row takes four of the 32 registers. Sixteen sums keep four FMA units busy; a single
 * row waits for decoding or memory instead. */
#define TILE_ROWS 4
#define TILE_PANELS(rows) ((rows) <= 2 ? 2 : 1)
#define MOST_ROWS_IN_REGISTERS(decoder) 4
#define HAS_HALF_PANELS
#define HAS_SQUARES /* see squares.h */
#define HAS_SHIFT
#define LOADS_SHIFTED      /* see vec_load_shifted */
#define MULTIPLIES_BY_LANE /* see vec_fma_two */
#define TRANSPOSE_SIZE 4

typedef struct {
    float32x4_t q0, q1, q2, q3;
} vec;

typedef struct {
    uint16x8_t low, high;
} halves;

FB_PRIMITIVE vec join(float32x4_t q0, float32x4_t q1, float32x4_t q2, float32x4_t q3) {
    vec x;
    x.q0 = q0;
    x.q1 = q1;
    x.q2 = q2;
    x.q3 = q3;
    return x;
}

FB_PRIMITIVE halves join_halves(uint16x8_t low, uint16x8_t high) {
    halves h;
    h.low = low;
    h.high = high;
    return h;
}

FB_PRIMITIVE uint32x4_t bits(float32x4_t x) { return vreinterpretq_u32_f32(x); }
FB_PRIMITIVE int32x4_t ints(float32x4_t x) { return vreinterpretq_s32_f32(x); }
FB_PRIMITIVE float32x4_t from_bits(uint32x4_t x) { return vreinterpretq_f32_u32(x); }
FB_PRIMITIVE float32x4_t from_ints(int32x4_t x) { return vreinterpretq_f32_s32(x); }

/* Memory goes through bytes, which need no alignment and may alias anything. */
FB_PRIMITIVE uint8x16_t load_bytes(const void *p, int part) {
    return vld1q_u8((const uint8_t *)p + 16 * part);
}
FB_PRIMITIVE void store_bytes(void *p, int part, uint8x16_t x) { vst1q_u8((uint8_t *)p + 16 * part, x); }
FB_PRIMITIVE float32x4_t load_quad(const void *p, int part) {
    return vreinterpretq_f32_u8(load_bytes(p, part));
}
FB_PRIMITIVE void store_quad(void *p, int part, float32x4_t x) {
    store_bytes(p, part, vreinterpretq_u8_f32(x));
}

FB_PRIMITIVE vec vec_load(const void *p) {
    return join(load_quad(p, 0), load_quad(p, 1), load_quad(p, 2), load_quad(p, 3));
}

FB_PRIMITIVE void vec_store(void *p, vec x) {
    store_quad(p, 0, x.q0);
    store_quad(p, 1, x.q1);
    store_quad(p, 2, x.q2);
    store_quad(p, 3, x.q3);
}

/* These three are as in avx512.h, except that `count` is always 4. */
FB_PRIMITIVE vec vec_load_quads(const float *p, ptrdiff_t stride, int count) {
    (void)count;
    return join(load_quad(p, 0), load_quad(p + stride, 0), load_quad(p + 2 * stride, 0),
                load_quad(p + 3 * stride, 0));
}

FB_PRIMITIVE void vec_store_quads(float *p, ptrdiff_t stride, int count, vec x) {
    (void)count;
    store_quad(p, 0, x.q0);
    store_quad(p + stride, 0, x.q1);
    store_quad(p + 2 * stride, 0, x.q2);
    store_quad(p + 3 * stride, 0, x.q3);
}

FB_PRIMITIVE float32x4_t splat_in_quad(float32x4_t x, int lane) {
    return lane == 0   ? vdupq_laneq_f32(x, 0)
           : lane == 1 ? vdupq_laneq_f32(x, 1)
           : lane == 2 ? vdupq_laneq_f32(x, 2)
                       : vdupq_laneq_f32(x, 3);
}

FB_PRIMITIVE vec vec_splat_in_quads(vec x, int lane) {
    return join(splat_in_quad(x.q0, lane), splat_in_quad(x.q1, lane), splat_in_quad(x.q2, lane),
                splat_in_quad(x.q3, lane));
}

FB_PRIMITIVE void vec_store_first_half(void *p, vec x) {
    store_quad(p, 0, x.q0);
    store_quad(p, 1, x.q1);
}

FB_PRIMITIVE vec repeat(float32x4_t q) { return join(q, q, q, q); }
FB_PRIMITIVE vec vec_splat(float x) { return repeat(vdupq_n_f32(x)); }
FB_PRIMITIVE vec vec_splat_bits(uint32_t x) { return repeat(from_bits(vdupq_n_u32(x))); }

/* Applies a function of two registers to each quarter. */
#define QUARTERWISE(f, a, b) join(f(a.q0, b.q0), f(a.q1, b.q1), f(a.q2, b.q2), f(a.q3, b.q3))

FB_PRIMITIVE float32x4_t quad_and(float32x4_t a, float32x4_t b) {
    return from_bits(vandq_u32(bits(a), bits(b)));
}
FB_PRIMITIVE float32x4_t quad_or(float32x4_t a, float32x4_t b) {
    return from_bits(vorrq_u32(bits(a), bits(b)));
}
FB_PRIMITIVE float32x4_t quad_add(float32x4_t a, float32x4_t b) {
    return from_bits(vaddq_u32(bits(a), bits(b)));
}
FB_PRIMITIVE float32x4_t quad_sub(float32x4_t a, float32x4_t b) {
    return from_bits(vsubq_u32(bits(a), bits(b)));
}
FB_PRIMITIVE float32x4_t quad_min(float32x4_t a, float32x4_t b) {
    return from_ints(vminq_s32(ints(a), ints(b)));
}
FB_PRIMITIVE float32x4_t quad_max(float32x4_t a, float32x4_t b) {
    return from_ints(vmaxq_s32(ints(a), ints(b)));
}
FB_PRIMITIVE float32x4_t quad_shift(float32x4_t a, float32x4_t b) {
    return from_bits(vshlq_u32(bits(a), ints(b)));
}

FB_PRIMITIVE vec vec_add(vec a, vec b) { return QUARTERWISE(vaddq_f32, a, b); }
FB_PRIMITIVE vec vec_sub(vec a, vec b) { return QUARTERWISE(vsubq_f32, a, b); }
FB_PRIMITIVE vec vec_mul(vec a, vec b) { return QUARTERWISE(vmulq_f32, a, b); }
FB_PRIMITIVE vec vec_div(vec a, vec b) { return QUARTERWISE(vdivq_f32, a, b); }
FB_PRIMITIVE vec vec_and(vec a, vec b) { return QUARTERWISE(quad_and, a, b); }
FB_PRIMITIVE vec vec_or(vec a, vec b) { return QUARTERWISE(quad_or, a, b); }
FB_PRIMITIVE vec vec_add_bits(vec a, vec b) { return QUARTERWISE(quad_add, a, b); }
FB_PRIMITIVE vec vec_sub_bits(vec a, vec b) { return QUARTERWISE(quad_sub, a, b); }
FB_PRIMITIVE vec vec_min_bits(vec a, vec b) { return QUARTERWISE(quad_min, a, b); }
FB_PRIMITIVE vec vec_max_bits(vec a, vec b) { return QUARTERWISE(quad_max, a, b); }
FB_PRIMITIVE uint32_t largest_lane(vec x) {
    return (uint32_t)vmaxvq_s32(ints(quad_max(quad_max(x.q0, x.q1), quad_max(x.q2, x.q3))));
}

FB_PRIMITIVE vec vec_shift_left(vec a, int count) {
    vec counts = vec_splat_bits((uint32_t)count);
    return QUARTERWISE(quad_shift, a, counts);
}

FB_PRIMITIVE vec vec_shift_right(vec a, int count) { return vec_shift_left(a, -count); }

FB_PRIMITIVE vec vec_fma(vec a, vec b, vec c) {
    return join(vfmaq_f32(c.q0, a.q0, b.q0), vfmaq_f32(c.q1, a.q1, b.q1), vfmaq_f32(c.q2, a.q2, b.q2),
                vfmaq_f32(c.q3, a.q3, b.q3));
}

/* By lane, so that the scalar needs no broadcast. */
FB_PRIMITIVE vec vec_fma_scalar(float a, vec b, vec c) {
    return join(vfmaq_n_f32(c.q0, b.q0, a), vfmaq_n_f32(c.q1, b.q1, a), vfmaq_n_f32(c.q2, b.q2, a),
                vfmaq_n_f32(c.q3, b.q3, a));
}

/* GCC would split a plain load into two scalars. */
FB_PRIMITIVE float32x2_t load_two(const float *p) {
#if defined(__GNUC__) && !defined(__clang__)
    typedef float32x2_t two_floats __attribute__((aligned(4), may_alias));
    return *(const volatile two_floats *)p;
#else
    return vreinterpret_f32_u8(vld1_u8((const uint8_t *)p));
#endif
}

/* vec_fma_scalar with a[0] and `first`, and then with a[1] and `second`. Compilers would broadcast some of
 * those scalars as they load them, which takes an FMA's turn. */
FB_PRIMITIVE vec vec_fma_two(const float *a, vec first, vec second, vec c) {
    const float32x2_t two = load_two(a);
    c = join(vfmaq_lane_f32(c.q0, first.q0, two, 0), vfmaq_lane_f32(c.q1, first.q1, two, 0),
             vfmaq_lane_f32(c.q2, first.q2, two, 0), vfmaq_lane_f32(c.q3, first.q3, two, 0));
    return join(vfmaq_lane_f32(c.q0, second.q0, two, 1), vfmaq_lane_f32(c.q1, second.q1, two, 1),
                vfmaq_lane_f32(c.q2, second.q2, two, 1), vfmaq_lane_f32(c.q3, second.q3, two, 1));
}

FB_PRIMITIVE float32x4_t fours(vec x) { return vaddq_f32(vaddq_f32(x.q0, x.q2), vaddq_f32(x.q1, x.q3)); }
FB_PRIMITIVE float32x4_t add_pairs(float32x4_t a, float32x4_t b) {
    return vaddq_f32(vzip1q_f32(a, b), vzip2q_f32(a, b));
}
FB_PRIMITIVE void vec_sum_lanes(vec a, vec b, vec c, vec d, float sums[4]) {
    store_quad(sums, 0, add_pairs(add_pairs(fours(a), fours(c)), add_pairs(fours(b), fours(d))));
}

FB_PRIMITIVE float32x4_t quad_if_greater(float32x4_t a, float32x4_t b, float32x4_t yes, float32x4_t no) {
    return vbslq_f32(vcgtq_s32(ints(a), ints(b)), yes, no);
}

FB_PRIMITIVE vec vec_if_greater_bits(vec a, vec b, vec yes, vec no) {
    return join(quad_if_greater(a.q0, b.q0, yes.q0, no.q0), quad_if_greater(a.q1, b.q1, yes.q1, no.q1),
                quad_if_greater(a.q2, b.q2, yes.q2, no.q2), quad_if_greater(a.q3, b.q3, yes.q3, no.q3));
}

FB_PRIMITIVE halves halves_load(const void *p) {
    return join_halves(vreinterpretq_u16_u8(load_bytes(p, 0)), vreinterpretq_u16_u8(load_bytes(p, 1)));
}

FB_PRIMITIVE halves halves_splat(uint16_t x) { return join_halves(vdupq_n_u16(x), vdupq_n_u16(x)); }
FB_PRIMITIVE halves halves_and(halves a, halves b) {
    return join_halves(vandq_u16(a.low, b.low), vandq_u16(a.high, b.high));
}
FB_PRIMITIVE halves halves_sub(halves a, halves b) {
    return join_halves(vsubq_u16(a.low, b.low), vsubq_u16(a.high, b.high));
}

FB_PRIMITIVE uint16x8_t min_bytes(uint16x8_t a, uint16x8_t b) {
    return vreinterpretq_u16_u8(vminq_u8(vreinterpretq_u8_u16(a), vreinterpretq_u8_u16(b)));
}

FB_PRIMITIVE halves halves_min_bytes(halves a, halves b) {
    return join_halves(min_bytes(a.low, b.low), min_bytes(a.high, b.high));
}

FB_PRIMITIVE uint16x8_t shift_signed(uint16x8_t a, int count) {
    return vreinterpretq_u16_s16(vshlq_s16(vreinterpretq_s16_u16(a), vdupq_n_s16((int16_t)count)));
}

FB_PRIMITIVE halves halves_shift_left(halves a, int count) {
    return join_halves(shift_signed(a.low, count), shift_signed(a.high, count));
}
FB_PRIMITIVE halves halves_shift_right_signed(halves a, int count) { return halves_shift_left(a, -count); }
FB_PRIMITIVE halves halves_low_byte_signed(halves a, int count) {
    return halves_shift_right_signed(halves_shift_left(a, 8), count);
}

FB_PRIMITIVE halves halves_high_byte_signed(halves a, int count) {
    return halves_shift_right_signed(halves_and(a, halves_splat(0xff00)), count);
}

/* Lanes of 32 bits from their lower and upper halves. */
FB_PRIMITIVE vec zip(halves lower, halves upper) {
    return join(vreinterpretq_f32_u16(vzip1q_u16(lower.low, upper.low)),
                vreinterpretq_f32_u16(vzip2q_u16(lower.low, upper.low)),
                vreinterpretq_f32_u16(vzip1q_u16(lower.high, upper.high)),
                vreinterpretq_f32_u16(vzip2q_u16(lower.high, upper.high)));
}

FB_PRIMITIVE vec vec_load_u16(const void *p) { return zip(halves_load(p), halves_splat(0)); }

FB_PRIMITIVE vec vec_load_u8(const void *p) {
    uint8x16_t bytes = load_bytes(p, 0);
    return zip(join_halves(vmovl_u8(vget_low_u8(bytes)), vmovl_u8(vget_high_u8(bytes))), halves_splat(0));
}

FB_PRIMITIVE uint8x16_t narrow(float32x4_t a, float32x4_t b) {
    return vreinterpretq_u8_u16(vuzp1q_u16(vreinterpretq_u16_f32(a), vreinterpretq_u16_f32(b)));
}

FB_PRIMITIVE void vec_store_u8(void *p, vec x) {
    store_bytes(p, 0, vuzp1q_u8(narrow(x.q0, x.q1), narrow(x.q2, x.q3)));
}

FB_PRIMITIVE void vec_store_u16(void *p, vec x) {
    store_bytes(p, 0, narrow(x.q0, x.q1));
    store_bytes(p, 1, narrow(x.q2, x.q3));
}

FB_PRIMITIVE void vec_stream_u16(void *p, vec x) { vec_store_u16(p, x); }
FB_PRIMITIVE void fence_streams(void) {}

FB_PRIMITIVE float32x4_t convert_low(uint16x8_t h) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vget_low_u16(h)));
}
FB_PRIMITIVE float32x4_t convert_high(uint16x8_t h) { return vcvt_high_f32_f16(vreinterpretq_f16_u16(h)); }

FB_PRIMITIVE vec halves_to_floats(halves h) {
    return join(convert_low(h.low), convert_high(h.low), convert_low(h.high), convert_high(h.high));
}

FB_PRIMITIVE vec vec_load_float16(const void *p) { return halves_to_floats(halves_load(p)); }

#if defined(__GNUC__) || defined(__clang__) /* cl.exe may lack these intrinsics */
#define ROUNDS_TO_FLOAT16
FB_PRIMITIVE uint8x16_t as_float16(float32x4_t a, float32x4_t b) {
    return vreinterpretq_u8_f16(vcvt_high_f16_f32(vcvt_f16_f32(a), b));
}

FB_PRIMITIVE void vec_store_float16(void *p, vec x) {
    store_bytes(p, 0, as_float16(x.q0, x.q1));
    store_bytes(p, 1, as_float16(x.q2, x.q3));
}
#endif

FB_PRIMITIVE float32x4_t shifted_quad(int8x8_t codes, bool odd, int count, uint16_t mask) {
    const int16x8_t widened = count == 4 ? vshll_n_s8(codes, 4) : vshll_n_s8(codes, 5);
    const uint16x8_t pairs = vandq_u16(vreinterpretq_u16_s16(widened), vdupq_n_u16(mask)),
                     zeros = vdupq_n_u16(0);
    return vreinterpretq_f32_u16(odd ? vtrn2q_u16(zeros, pairs) : vtrn1q_u16(zeros, pairs));
}

/* For the shift decoders: the even or odd ones of 32 bytes, each as the upper byte of a float, shifted right
 * by 3 or 4 with its sign, and masked. The two share all but their last operation. */
FB_PRIMITIVE vec vec_load_shifted(const void *p, bool odd, int count, uint16_t mask) {
    const int8x16_t left = vreinterpretq_s8_u8(load_bytes(p, 0)),
                    right = vreinterpretq_s8_u8(load_bytes(p, 1));
    return join(shifted_quad(vget_low_s8(left), odd, count, mask),
                shifted_quad(vget_high_s8(left), odd, count, mask),
                shifted_quad(vget_low_s8(right), odd, count, mask),
                shifted_quad(vget_high_s8(right), odd, count, mask));
}

#ifdef _MSC_VER
FB_PRIMITIVE void prefetch(uintptr_t address) { __prefetch((const void *)address); }
#else
FB_PRIMITIVE void prefetch(uintptr_t address) { __builtin_prefetch((const void *)address); }
#endif
FB_PRIMITIVE void prefetch_to_l2(uintptr_t address) { prefetch(address); }

FB_PRIMITIVE void transpose_square(const char *source, int64_t source_stride, float *target,
                                   ptrdiff_t stride) {
    float32x4_t r0 = load_quad(source, 0), r1 = load_quad(source + source_stride, 0);
    float32x4_t r2 = load_quad(source + 2 * source_stride, 0), r3 = load_quad(source + 3 * source_stride, 0);
    float32x4_t left02 = vzip1q_f32(r0, r2), right02 = vzip2q_f32(r0, r2);
    float32x4_t left13 = vzip1q_f32(r1, r3), right13 = vzip2q_f32(r1, r3);
    store_quad(target, 0, vzip1q_f32(left02, left13));
    store_quad(target + stride, 0, vzip2q_f32(left02, left13));
    store_quad(target + 2 * stride, 0, vzip1q_f32(right02, right13));
    store_quad(target + 3 * stride, 0, vzip2q_f32(right02, right13));
}

#endif
