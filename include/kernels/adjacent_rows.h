/* The plain kernel for a column-major `a`, which it reads in place. A tile's activations for each k lie side
 * by side, so they need only one address, and the tile can be twice as tall as the usual ones. */

enum { ADJACENT_LEAD = 4 * FB_LINE }; /* it prefetches so far down each column */

/* clang-format off */
FB_INLINE void fold_rows_from(int first, int rows, int panels, const tile_sums *c, folding *f) {
    if (first < 1) row_fold(panels, &c->r0, f);
    if (first < 2) row_fold(panels, &c->r1, f);
    if (first < 3) row_fold(panels, &c->r2, f);
    if (first < 4) row_fold(panels, &c->r3, f);
    if (first < 5) row_fold(panels, &c->r4, f);
    if (first < 6) row_fold(panels, &c->r5, f);
    if (first < 7 && rows > 6) row_fold(panels, &c->r6, f);
    if (first < 8 && rows > 7) row_fold(panels, &c->r7, f);
}
/* clang-format on */

/* If too few rows are left, the last tile starts among earlier ones, and drops their sums. */
FB_INLINE void adjacent_tiles(int half, int panels, fb_plain p) {
    folding f = start_folding(panels, 0, 1, &p.scales, 0, p.addend, p.sums);
    f.last_cols = (int)fb_min(last_columns(panels, p.cols), FB_PANEL);
    for (int row = 0; row < p.rows; row += 2 * half) {
        const int dropped = (int)fb_max(row + 2 * half - p.rows, 0);
        const float *a = p.a + row - dropped, *weights = (const float *)p.weights;
        tile_sums upper, lower;
        tile_clear(&upper);
        tile_clear(&lower);
        int left = p.depth;
        do {
            tile_row w;
            row_load(panels, weights, p.panel_stride / 4, &w);
            prefetch_to_l2((uintptr_t)a + ADJACENT_LEAD);
            rows_add(FB_DECODE_F32, half, panels, a, 1, &w, &upper);
            rows_add(FB_DECODE_F32, half, panels, a + half, 1, &w, &lower);
            a += p.a_step;
            weights += FB_PANEL;
        } while (--left);
        row_load(panels, p.scales.data, p.scales.panel_stride,
                 &f.scales); /* they had no registers meanwhile */
        fold_rows_from(dropped, half, panels, &upper, &f);
        fold_rows_from(dropped - half, half, panels, &lower, &f);
    }
}

static void multiply_adjacent_rows(const fb_plain *plain) {
    fb_plain p = *plain;
    for (; p.cols > FB_PANEL; fb_skip_panels(&p, 2))
        adjacent_tiles(TILE_ROWS, 2, p);
    if (p.cols > 0)
        adjacent_tiles(SLIM_TILE_ROWS, 1, p);
}
