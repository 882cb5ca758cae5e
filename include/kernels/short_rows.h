/* The plain kernel for a K of a few by so few panels that all weights stay in registers. It stores the rows
 * in order. */

enum { SHORT_ROWS_LEAD = 3072 }; /* floats of a result in memory */

/* A panel's weights, and its bias or zeros. */
typedef struct {
    tile_sums weights;
    vec term;
} held_panel;

/* Beyond the last panel, it holds that again. */
FB_INLINE void hold_panel(int depth, int panel, const fb_plain *p, held_panel *held) {
    panel = (int)fb_min(panel, (p->cols - 1) / FB_PANEL);
    hold(false, depth, 1, (const float *)(p->weights + panel * p->panel_stride), 0, &held->weights);
    held->term = shallow_term(ADDS_BIAS, p, panel);
}

FB_INLINE vec short_sum(int depth, const tile_sums *a, const held_panel *held) {
    const tile_sums *w = &held->weights;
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
    return vec_add(chain, held->term);
}

/* For rows of `fewest` to `most` panels, which are constants. */
FB_INLINE void short_rows_of(int depth, int fewest, int most, fb_plain p) {
    if (fewest > most)
        return;
    const int last = (int)fb_min(fb_max((p.cols - 1) / FB_PANEL, fewest - 1), most - 1);
    held_panel w0, w1, w2, w3, w4, w5, w6, edge;
    hold_panel(depth, 0, &p, &w0);
    hold_panel(depth, 1, &p, &w1);
    hold_panel(depth, 2, &p, &w2);
    hold_panel(depth, 3, &p, &w3);
    hold_panel(depth, 4, &p, &w4);
    hold_panel(depth, 5, &p, &w5);
    hold_panel(depth, 6, &p, &w6);
    hold_panel(depth, last, &p, &edge);
    const uintptr_t ahead = (uintptr_t)(SHORT_ROWS_LEAD / p.cols * p.result.stride) * sizeof(float);
    for (; p.rows > 0; fb_skip_rows(&p, 1)) {
        if (p.prefetches_result) {
            tile_prefetch(most, (uintptr_t)p.result.data + ahead, FB_LINE);
            if (last >= 4)
                tile_prefetch(most - 4, (uintptr_t)p.result.data + ahead + 4 * FB_LINE, FB_LINE);
        }
        tile_sums a;
        hold(true, depth, 1, p.a, 0, &a);
        /* clang-format off */
        vec_store(row_at(p.sums, 0, 0), short_sum(depth, &a, &w0));
        if (last > 1) vec_store(row_at(p.sums, 0, 1), short_sum(depth, &a, &w1));
        if (last > 2) vec_store(row_at(p.sums, 0, 2), short_sum(depth, &a, &w2));
        if (last > 3) vec_store(row_at(p.sums, 0, 3), short_sum(depth, &a, &w3));
        if (last > 4) vec_store(row_at(p.sums, 0, 4), short_sum(depth, &a, &w4));
        if (last > 5) vec_store(row_at(p.sums, 0, 5), short_sum(depth, &a, &w5));
        if (last > 6) vec_store(row_at(p.sums, 0, 6), short_sum(depth, &a, &w6));
        /* clang-format on */
        vec_store_first(row_at(p.sums, 0, last), p.cols - last * FB_PANEL, short_sum(depth, &a, &edge));
    }
}

/* Two panels have a loop of their own, or asking where a row ends would take a fifth of the time. */
FB_INLINE void short_rows(int depth, fb_plain p) {
    if (p.cols <= 2 * FB_PANEL)
        short_rows_of(depth, 2, 2, p);
    else
        short_rows_of(depth, 3, fb_held_panels(depth), p);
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

/* More panels than it holds take several passes, of nearly equal width, so each still has at least two. */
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
