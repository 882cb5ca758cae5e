/* The spread kernel, for a few rows by float32 weights that come from memory; see spread.c. */

FB_INLINE void spread_rows(int rows, const fb_plain *plain, fb_streams *streams) {
    const fb_plain p = *plain;
    const fb_streams plan = *streams;
    cursor at = {.a_stride = p.a_stride, .ahead = plan.address};
    for (int panel = 0; panel < FB_SPREAD_PANELS; panel++) {
        at.a = p.a;
        at.weights = p.weights + panel * p.panel_stride;
        tile_sums c;
        tile_clear(&c);
        for (int left = p.depth; left > 0; left -= plan.piece) {
            /* Zen runs further ahead by itself, but only if each instruction moves on by a line each time. */
            tile_prefetch(FB_SPREAD_PANELS, at.ahead, plan.stride);
            at.ahead += FB_LINE;
            add_dense_operands(FB_DECODE_F32, rows, 1, (int)fb_min(left, plan.piece) & -FB_STEP, &at, &c);
        }
        tile_fold(rows, 1, panel, 1, &p.scales, 0, p.addend, p.sums, 0, false, &c);
    }
    streams->address = at.ahead;
}

static void multiply_spread(const fb_plain *plain, fb_streams *streams) {
    /* clang-format off */
    switch (plain->rows) {
    case 3: spread_rows(3, plain, streams); break;
    case 4: spread_rows(4, plain, streams); break;
    case 5: spread_rows(5, plain, streams); break;
    default: spread_rows(6, plain, streams); break;
    }
    /* clang-format on */
}
