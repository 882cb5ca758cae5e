/* The primitives for AMX, whose registers hold 16 lines each: four are sums, two rows of `a`, and two
 * weights. `is_tall` (more than 16 rows) and `is_wide` (two panels) are constants. */
#ifndef FB_SIMD_AMX_H
#define FB_SIMD_AMX_H

#include "simd/avx512.h"

typedef struct {
    uint8_t palette, unused[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} amx_shapes;

/* GCC's intrinsics don't tell it which memory they read, so it would delay or drop the stores before them. */
FB_PRIMITIVE void amx_publish(const void *data) {
    const void *volatile escaped = data;
    (void)escaped;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

/* From now on, the registers of sums and of `a` have so many rows, up to 16. */
FB_PRIMITIVE void amx_start(int rows) {
    const uint8_t r = (uint8_t)rows;
    const amx_shapes shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {r, r, r, r, r, r, 16, 16}};
    amx_publish(&shapes);
    _tile_loadconfig(&shapes);
    amx_publish(&shapes);
}

/* Otherwise the system would save 8 KiB more whenever it switches threads. */
FB_PRIMITIVE void amx_stop(void) { _tile_release(); }

/* clang-format off */
FB_PRIMITIVE void amx_clear(bool is_tall, bool is_wide) {
    _tile_zero(0);
    if (is_wide) _tile_zero(1);
    if (is_tall) _tile_zero(2);
    if (is_tall && is_wide) _tile_zero(3);
}

/* Adds the products of 32 k. The rows of `a` bypass L1, so that the weights stay there. */
FB_PRIMITIVE void amx_add(bool is_tall, bool is_wide, const float *a, ptrdiff_t stride, const void *left,
                          const void *right) {
    amx_publish(left);
    if (is_tall) _tile_stream_loadd(4, a, 4 * stride);
    else _tile_loadd(4, a, 4 * stride);
    _tile_loadd(6, left, 64);
    _tile_dpbf16ps(0, 4, 6);
    if (is_wide) _tile_loadd(7, right, 64);
    if (is_wide) _tile_dpbf16ps(1, 4, 7);
    if (is_tall) _tile_stream_loadd(5, a + 16 * stride, 4 * stride);
    if (is_tall) _tile_dpbf16ps(2, 5, 6);
    if (is_tall && is_wide) _tile_dpbf16ps(3, 5, 7);
}

/* As rows of 32 floats. */
FB_PRIMITIVE void amx_store(bool is_tall, bool is_wide, float *sums) {
    _tile_stored(0, sums, 128);
    if (is_wide) _tile_stored(1, sums + 16, 128);
    if (is_tall) _tile_stored(2, sums + 16 * 32, 128);
    if (is_tall && is_wide) _tile_stored(3, sums + 16 * 32 + 16, 128);
}
/* clang-format on */

#endif
