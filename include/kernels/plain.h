/* The plain kernel; fb_plain states what it computes. It has no segments, decoding or prefetching, and loops
 * over the tiles itself, so a tile costs little more than its FMAs. */

FB_INLINE void plain_fold(bool is_half, vec chain, vec scale, const float *from, float *to) {
#ifdef HAS_HALF_PANELS
    if (is_half) /* compilers then drop the FMAs of the other half */
        chain = vec_first_half(chain);
#else
    (void)is_half;
#endif
    fold(chain, scale, from, to);
}

FB_INLINE void plain_panel_fold(int rows, int panel, bool is_half, const tile_sums *c, const fb_plain *p) {
    const vec scale = vec_load(strip_at(&p->scales, 0, panel));
    const float *x = strip_at(&p->addend, 0, panel);
    float *y = strip_at(&p->sums, 0, panel);
    const ptrdiff_t x_stride = p->addend.row_stride, y_stride = p->sums.row_stride;
    /* clang-format off */
    plain_fold(is_half, panel_of(&c->r0, panel), scale, x, y);
    if (rows > 1) plain_fold(is_half, panel_of(&c->r1, panel), scale, x + x_stride, y + y_stride);
    if (rows > 2) plain_fold(is_half, panel_of(&c->r2, panel), scale, x + 2 * x_stride, y + 2 * y_stride);
    if (rows > 3) plain_fold(is_half, panel_of(&c->r3, panel), scale, x + 3 * x_stride, y + 3 * y_stride);
    if (rows > 4) plain_fold(is_half, panel_of(&c->r4, panel), scale, x + 4 * x_stride, y + 4 * y_stride);
    if (rows > 5) plain_fold(is_half, panel_of(&c->r5, panel), scale, x + 5 * x_stride, y + 5 * y_stride);
    /* clang-format on */
}

/* Multiplies the first panels of `p`, and moves it on past them. */
FB_INLINE void plain_tile(int rows, int panels, bool is_half, fb_plain *p) {
    cursor at = {
        .a = p->a, .a_stride = p->a_stride, .weights = p->weights, .weights_stride = p->panel_stride};
    tile_sums c;
    row_clear(&c.r0);
    c.r1 = c.r2 = c.r3 = c.r4 = c.r5 = c.r0;
    add_dense_operands(FB_DECODE_F32, rows, panels, p->depth, &at, &c);
    /* clang-format off */
    plain_panel_fold(rows, 0, is_half, &c, p);
    if (panels > 1) plain_panel_fold(rows, 1, is_half, &c, p);
    if (panels > 2) plain_panel_fold(rows, 2, is_half, &c, p);
    if (panels > 3) plain_panel_fold(rows, 3, is_half, &c, p);
    /* clang-format on */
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
    if ((width > 1 || least_cols) && p.cols > 0)
        plain_tile(rows, 1, least_cols, &p);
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
