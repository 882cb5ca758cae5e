/* The plain kernel for a K of one or two and no bias, a row at a time. Zen 5 takes a result's lines sooner
 * in order than in several rows side by side. */

FB_INLINE vec sum_of_panel(int depth, int panel, const tile_sums *a, const fb_plain *p) {
    tile_row c;
    shallow_chains(false, depth, (const float *)(p->weights + panel * p->panel_stride), a, &c);
    return bare_sum(c.p0);
}

/* A loop of one panel would lose a quarter if its code happened to span two lines. */
FB_INLINE void rows_in_order(int depth, fb_plain p) {
    const int last = (p.cols - 1) / FB_PANEL, last_cols = p.cols - last * FB_PANEL;
    for (; p.rows > 0; fb_skip_rows(&p, 1)) {
        tile_sums a;
        hold(true, depth, 1, p.a, 0, &a);
        int panel = 0;
        for (; panel + 1 < last; panel += 2) {
            const vec first = sum_of_panel(depth, panel, &a, &p);
            const vec second = sum_of_panel(depth, panel + 1, &a, &p);
            float *target = row_at(p.sums, 0, panel);
            vec_store(target, first);
            vec_store(target + FB_PANEL, second);
        }
        for (; panel < last; panel++)
            vec_store(row_at(p.sums, 0, panel), sum_of_panel(depth, panel, &a, &p));
        store_columns(row_at(p.sums, 0, last), last_cols > MOST_EDGE_COLS ? 0 : last_cols,
                      sum_of_panel(depth, last, &a, &p));
    }
}

static void multiply_in_order(const fb_plain *p) {
    if (p->depth == 1)
        rows_in_order(1, *p);
    else
        rows_in_order(2, *p);
}
