/* A finished tile to 16 bits. */

FB_INLINE void narrow_as(code_kind kind, code_limits limits, fb_rows floats, int rows, int panels,
                         char *target, ptrdiff_t stride) {
    for (int row = 0; row < rows; row++, target += stride) {
        int panel = 0;
        for (; panel + 2 <= panels; panel += 2) {
            const vec x[2] = {vec_load(row_at(floats, row, panel)), vec_load(row_at(floats, row, panel + 1))};
            store_16_bits(kind, &limits, 2, x, target + 2 * FB_PANEL * panel);
        }
        if (panel < panels) {
            const vec x = vec_load(row_at(floats, row, panel));
            store_16_bits(kind, &limits, 1, &x, target + 2 * FB_PANEL * panel);
        }
    }
}

static void narrow_result(fb_type type, fb_rows floats, int rows, int panels, char *target,
                          ptrdiff_t stride) {
    if (type == FB_FLOAT16)
        narrow_as(AS_FLOAT16, limits_of(type, false), floats, rows, panels, target, stride);
    else
        narrow_as(AS_BFLOAT16, limits_of(type, false), floats, rows, panels, target, stride);
}
