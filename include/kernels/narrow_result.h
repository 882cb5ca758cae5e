/* A finished tile to 16 bits. */

#ifdef HAS_MASKS
FB_INLINE void store_first_16_bits(code_kind kind, const code_limits *limits, int cols, vec x, char *target) {
#ifdef HAS_DOT
    if (kind == AS_BFLOAT16 && !(lanes_that_bfloat16_alters(x, x) & ((1u << cols) - 1))) {
        vec_store_first_as_bfloat16(target, cols, x, x);
        return;
    }
#endif
    vec_store_first_u16(target, cols, floats_to_codes(kind, true, limits, x));
}
#endif

FB_INLINE void narrow_as(code_kind kind, code_limits limits, fb_rows floats, int rows, int cols, char *target,
                         ptrdiff_t stride) {
    const ptrdiff_t whole = cols & -FB_PANEL;
    for (int row = 0; whole && row < rows; row++) {
        const float *source = row_at(floats, row, 0);
        ptrdiff_t col = 0;
        for (; col + 2 * FB_PANEL <= whole; col += 2 * FB_PANEL) {
            const vec x[2] = {vec_load(source + col), vec_load(source + col + FB_PANEL)};
            store_16_bits(kind, &limits, 2, x, target + row * stride + 2 * col);
        }
        if (col < whole) {
            const vec x = vec_load(source + col);
            store_16_bits(kind, &limits, 1, &x, target + row * stride + 2 * col);
        }
    }
#ifdef HAS_MASKS
    for (int row = 0; whole < cols && row < rows; row++)
        store_first_16_bits(kind, &limits, cols % FB_PANEL, vec_load(row_at(floats, row, 0) + whole),
                            target + row * stride + 2 * whole);
#endif
}

static void narrow_result(fb_type type, fb_rows floats, int rows, int cols, char *target, ptrdiff_t stride) {
    if (type == FB_FLOAT16)
        narrow_as(AS_FLOAT16, limits_of(type, false), floats, rows, cols, target, stride);
    else
        narrow_as(AS_BFLOAT16, limits_of(type, false), floats, rows, cols, target, stride);
}
