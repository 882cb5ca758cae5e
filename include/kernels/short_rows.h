/* The plain kernel for a K of a few by so few panels that all weights stay in registers. It stores the rows
 * in order. */

enum { SHORT_ROWS_LEAD = 3072 }; /* floats of a result in memory */

/* Beyond the last panel, it holds that again. */
FB_INLINE void hold_panel(int depth, int panel, const fb_plain *p, tile_sums *weights) {
    const ptrdiff_t place = fb_min(panel, (p->cols - 1) / FB_PANEL) * p->panel_stride;
    hold(false, depth, 1, (const float *)(p->weights + place), 0, weights);
}

/* Returns whether the row goes on. */
FB_INLINE bool store_short_panel(int depth, int panel, const tile_sums *a, const tile_sums *w,
                                 const fb_plain *p) {
    /* clang-format off */
    vec chain = vec_fma(a->r0.p0, w->r0.p0, vec_splat(0));
    if (depth > 1) chain = vec_fma(a->r1.p0, w->r1.p0, chain);
    if (depth > 2) chain = vec_fma(a->r2.p0, w->r2.p0, chain);
    if (depth > 3) chain = vec_fma(a->r3.p0, w->r3.p0, chain);
    if (depth > 4) chain = vec_fma(a->r4.p0, w->r4.p0, chain);
    if (depth > 5) chain = vec_fma(a->r5.p0, w->r5.p0, chain);
    if (depth > 6) chain = vec_fma(a->r6.p0, w->r6.p0, chain);
    if (depth > 7) chain = vec_fma(a->r7.p0, w->r7.p0, chain);
    /* clang-format on */
    const vec sum = vec_add(chain, shallow_term(ADDS_BIAS, p, panel)); /* zeros, if there is no bias */
    if (panel + 1 == fb_held_panels(depth) || p->cols <= (panel + 1) * FB_PANEL) {
        vec_store_first(row_at(p->sums, 0, panel), (p->cols - 1) % FB_PANEL + 1, sum);
        return false;
    }
    vec_store(row_at(p->sums, 0, panel), sum);
    return true;
}

FB_INLINE void short_rows(int depth, fb_plain p) {
    tile_sums w0, w1, w2, w3, w4, w5, w6, w7;
    hold_panel(depth, 0, &p, &w0);
    hold_panel(depth, 1, &p, &w1);
    hold_panel(depth, 2, &p, &w2);
    hold_panel(depth, 3, &p, &w3);
    hold_panel(depth, 4, &p, &w4);
    hold_panel(depth, 5, &p, &w5);
    hold_panel(depth, 6, &p, &w6);
    hold_panel(depth, 7, &p, &w7);
    const uintptr_t ahead = (uintptr_t)(SHORT_ROWS_LEAD / p.cols * p.result.stride) * sizeof(float);
    for (; p.rows > 0; fb_skip_rows(&p, 1)) {
        if (p.prefetches_result)
            for (int col = 0; col < p.cols; col += FB_PANEL)
                prefetch((uintptr_t)(p.result.data + col) + ahead);
        tile_sums a;
        hold(true, depth, 1, p.a, 0, &a);
        (void)(store_short_panel(depth, 0, &a, &w0, &p) && store_short_panel(depth, 1, &a, &w1, &p) &&
               store_short_panel(depth, 2, &a, &w2, &p) && store_short_panel(depth, 3, &a, &w3, &p) &&
               store_short_panel(depth, 4, &a, &w4, &p) && store_short_panel(depth, 5, &a, &w5, &p) &&
               store_short_panel(depth, 6, &a, &w6, &p) && store_short_panel(depth, 7, &a, &w7, &p));
    }
}

static FB_NEVER_INLINE void multiply_held_panels(const fb_plain *p) {
    /* clang-format off */
    switch (p->depth) {
    case 1: short_rows(1, *p); break;
    case 2: short_rows(2, *p); break;
    case 3: short_rows(3, *p); break;
    case 4: short_rows(4, *p); break;
    case 5: short_rows(5, *p); break;
    case 6: short_rows(6, *p); break;
    case 7: short_rows(7, *p); break;
    default: short_rows(8, *p); break;
    }
    /* clang-format on */
}

/* More panels than it holds take several passes, of nearly equal width. */
static void multiply_short_rows(const fb_plain *plain) {
    const int most = fb_held_panels(plain->depth), all = (int)fb_ceil_div(plain->cols, FB_PANEL);
    if (all <= most) {
        multiply_held_panels(plain);
        return;
    }
    const int panels = (int)fb_ceil_div(all, fb_ceil_div(all, most));
    fb_plain p = *plain;
    for (int left = p.cols; left > 0; left -= panels * FB_PANEL, fb_skip_panels(&p, panels)) {
        p.cols = (int)fb_min(left, panels * FB_PANEL);
        multiply_held_panels(&p);
    }
}
