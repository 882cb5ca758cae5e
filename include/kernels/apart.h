/* The plain kernel's lean tiles for a few rows, which wait for L2. It serves long streams best, so a tile
 * takes panels that lie far apart, and each of them runs on into the next tile's. */

enum { MOST_TWO_STREAM_DEPTH = 12 };

/* Wide tiles are as quick side by side if there is only one, or if their panels are tiny. Narrow ones would
 * take a panel at a time. */
FB_INLINE bool suits_tiles_apart(const fb_plain *p) {
    if (!p->is_lean || p->rows > 3 || p->rounded.is_spoiled)
        return false;
    return TILE_PANELS(TILE_ROWS) > 1 ? p->cols >= 8 * FB_PANEL && p->depth > 8 : p->cols >= 4 * FB_PANEL;
}

/* Returns how many of the first panels it took. */
FB_INLINE int tiles_apart(int rows, int width, fb_plain p) {
    const int passes = p.cols / (width * FB_PANEL);
    cursor at = {.a_stride = p.a_stride, .weights = p.weights, .weights_stride = passes * p.panel_stride};
    for (int pass = 0; pass < passes; pass++) {
        tile_sums c;
        tile_clear(&c);
        at.a = p.a;
        at.weights = p.weights + pass * p.panel_stride;
        do
            add_dense_operand(PLAIN_DECODER, rows, width, &at, &c);
        while (at.a != p.a + p.depth);
        if (p.is_bare)
            tile_fold(rows, width, pass, passes, &p.scales, 0, p.addend, p.sums, 0, true, &c);
        else
            tile_fold(rows, width, pass, passes, &p.scales, 0, p.addend, p.sums, 0, false, &c);
    }
    return passes * width;
}

/* Very short panels are quicker in two streams than in four. */
FB_INLINE int rows_apart(int rows, const fb_plain *p) {
    const int width = TILE_PANELS(rows);
    if (width == 1)
        return 0;
    return width > 2 && p->depth <= MOST_TWO_STREAM_DEPTH ? tiles_apart(rows, 2, *p)
                                                          : tiles_apart(rows, width, *p);
}

static FB_NEVER_INLINE int multiply_apart(const fb_plain *p) {
    return p->rows == 1 ? rows_apart(1, p) : p->rows == 2 ? rows_apart(2, p) : rows_apart(3, p);
}
