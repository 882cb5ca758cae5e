/* The plain kernel; fb_plain states what it computes. It has no segments, decoding or prefetching, and loops
 * over the tiles itself, so a tile costs little more than its FMAs. */

/* Compilers then drop the FMAs of the other half. */
FB_INLINE void keep_first_halves(tile_sums *c) {
#ifdef HAS_HALF_PANELS
    c->r0.p0 = vec_first_half(c->r0.p0);
    c->r1.p0 = vec_first_half(c->r1.p0);
    c->r2.p0 = vec_first_half(c->r2.p0);
    c->r3.p0 = vec_first_half(c->r3.p0);
    c->r4.p0 = vec_first_half(c->r4.p0);
    c->r5.p0 = vec_first_half(c->r5.p0);
#else
    (void)c;
#endif
}

/* Multiplies the first panels of `p`, and moves it on past them. */
FB_INLINE void plain_tile(int rows, int panels, bool only_half, fb_plain *p) {
    cursor at = {
        .a = p->a, .a_stride = p->a_stride, .weights = p->weights, .weights_stride = p->panel_stride};
    tile_sums c;
    row_clear(&c.r0);
    c.r1 = c.r2 = c.r3 = c.r4 = c.r5 = c.r0;
    add_dense_operands(FB_DECODE_F32, rows, panels, p->depth, &at, &c);
    if (only_half)
        keep_first_halves(&c);
    tile_fold(rows, panels, 0, 1, &p->scales, 0, p->addend, p->sums, &c);
    fb_skip_panels(p, panels);
}

FB_INLINE void plain_rows(int rows, fb_plain p) {
    if (rows > TILE_ROWS)
        return;
    const int width = TILE_PANELS(TILE_ROWS);
#ifdef HAS_HALF_PANELS
    const int least_cols = FB_PANEL / 2;
#else
    const int least_cols = 0;
#endif
    while (p.cols > (width - 1) * FB_PANEL + least_cols)
        plain_tile(rows, width, false, &p);
    if (width > 2 && p.cols > FB_PANEL)
        plain_tile(rows, 2, false, &p);
    if ((width > 1 || least_cols > 0) && p.cols > 0)
        plain_tile(rows, 1, least_cols > 0, &p);
}

static void multiply_plain(const fb_plain *plain) {
    for (fb_plain p = *plain; p.rows > 0;) {
        /* The last two tiles share their rows, since a very short one waits for its own sums. */
        const int rows = p.rows <= TILE_ROWS ? p.rows : p.rows < 2 * TILE_ROWS ? (p.rows + 1) / 2 : TILE_ROWS;
        /* clang-format off */
        switch (rows) {
        case 1: plain_rows(1, p); break;
        case 2: plain_rows(2, p); break;
        case 3: plain_rows(3, p); break;
        case 4: plain_rows(4, p); break;
        case 5: plain_rows(5, p); break;
        default: plain_rows(6, p); break;
        }
        /* clang-format on */
        fb_skip_rows(&p, rows);
    }
}
