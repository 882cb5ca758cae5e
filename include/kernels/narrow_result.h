/* A finished tile to 16 bits. */

#ifdef HAS_MASKS
FB_INLINE void store_first_16_bits(code_kind kind, const code_limits *limits, int cols, vec x, char *target) {
#ifdef HAS_DOT
    if (kind == AS_BFLOAT16 && !(lanes_that_bfloat16_alters(x, x) & ((1u << cols) - 1))) {
        vec_store_first_as_bfloat16(target, cols, x, x);
        return;
    }
#endif
    if (kind == AS_FLOAT16)
        vec_store_first_float16(target, cols, ready_for_float16(limits, x));
    else
        vec_store_first_u16(target, cols, floats_to_codes(kind, true, limits, x));
}
#endif

/* One more panel, after those that go in twos. */
FB_INLINE void narrow_panel(code_kind kind, const code_limits *limits, int cols, vec x, char *target) {
#ifdef HAS_MASKS
    store_first_16_bits(kind, limits, cols, x, target);
#else
    (void)cols;
    store_16_bits(kind, limits, 1, &x, target);
#endif
}

FB_INLINE void narrow_as(code_kind kind, code_limits limits, fb_rows floats, int rows, int cols, char *target,
                         ptrdiff_t stride) {
    const ptrdiff_t in_twos = cols & -(2 * FB_PANEL);
    for (int row = 0; in_twos && row < rows; row++) {
        const float *source = row_at(floats, row, 0);
        for (ptrdiff_t col = 0; col < in_twos; col += 2 * FB_PANEL) {
            const vec x[2] = {vec_load(source + col), vec_load(source + col + FB_PANEL)};
            store_16_bits(kind, &limits, 2, x, target + row * stride + 2 * col);
        }
    }
    for (ptrdiff_t col = in_twos; col < cols; col += FB_PANEL)
        for (int row = 0; row < rows; row++)
            narrow_panel(kind, &limits, (int)fb_min(cols - col, FB_PANEL),
                         vec_load(row_at(floats, row, 0) + col), target + row * stride + 2 * col);
}

static void narrow_result(fb_type type, fb_rows floats, int rows, int cols, char *target, ptrdiff_t stride) {
    if (type == FB_FLOAT16)
        narrow_as(AS_FLOAT16, limits_of(type, false), floats, rows, cols, target, stride);
    else
        narrow_as(AS_BFLOAT16, limits_of(type, false), floats, rows, cols, target, stride);
}
