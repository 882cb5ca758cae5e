/* The plain kernel for a product with a K of a few. A tile would spend as long on clearing and storing
 * its sums as on FMAs. So one operand stays in registers, a tile_row for each k, and sums are stored at once.
 * A first segment has any scales in its weights already. */

/* Of activations, or of a panel. */
FB_INLINE vec shallow_operand(bool is_a, const float *floats, int k) {
    return is_a ? vec_splat(floats[k]) : load_operand(true, floats + k * FB_PANEL);
}

/* clang-format off */
FB_INLINE void hold_row(bool is_a, int count, const float *floats, ptrdiff_t stride, int k, tile_row *x) {
    x->p0 = x->p1 = x->p2 = x->p3 = shallow_operand(is_a, floats, k);
    if (count > 1) x->p1 = shallow_operand(is_a, floats + stride, k);
    if (count > 2) x->p2 = shallow_operand(is_a, floats + 2 * stride, k);
    if (count > 3) x->p3 = shallow_operand(is_a, floats + 3 * stride, k);
}

FB_INLINE void hold(bool is_a, int depth, int count, const float *floats, ptrdiff_t stride, tile_sums *x) {
    hold_row(is_a, count, floats, stride, 0, &x->r0);
    if (depth > 1) hold_row(is_a, count, floats, stride, 1, &x->r1);
    if (depth > 2) hold_row(is_a, count, floats, stride, 2, &x->r2);
    if (depth > 3) hold_row(is_a, count, floats, stride, 3, &x->r3);
    if (depth > 4) hold_row(is_a, count, floats, stride, 4, &x->r4);
    if (depth > 5) hold_row(is_a, count, floats, stride, 5, &x->r5);
    if (depth > 6) hold_row(is_a, count, floats, stride, 6, &x->r6);
    if (depth > 7) hold_row(is_a, count, floats, stride, 7, &x->r7);
}

/* Compilers drop the chains that are not stored. */
FB_INLINE void shallow_chains(bool is_a, int depth, const float *floats, const tile_sums *held, tile_row *c) {
    c->p0 = c->p1 = c->p2 = c->p3 = vec_splat(0);
    add_products(&held->r0, shallow_operand(is_a, floats, 0), c);
    if (depth > 1) add_products(&held->r1, shallow_operand(is_a, floats, 1), c);
    if (depth > 2) add_products(&held->r2, shallow_operand(is_a, floats, 2), c);
    if (depth > 3) add_products(&held->r3, shallow_operand(is_a, floats, 3), c);
    if (depth > 4) add_products(&held->r4, shallow_operand(is_a, floats, 4), c);
    if (depth > 5) add_products(&held->r5, shallow_operand(is_a, floats, 5), c);
    if (depth > 6) add_products(&held->r6, shallow_operand(is_a, floats, 6), c);
    if (depth > 7) add_products(&held->r7, shallow_operand(is_a, floats, 7), c);
}

/* What becomes of a chain. Only the last takes an FMA's turn, and an addend for each row. */
typedef enum { ADDS_ZERO, ADDS_BIAS, FOLDS } shallow_ending;

/* What all rows of a panel share: their addend, or their scales if it folds. */
FB_INLINE vec shallow_term(shallow_ending ending, const fb_plain *p, int panel) {
    if (ending == FOLDS) return vec_load(p->scales.data + panel * p->scales.panel_stride);
    return ending == ADDS_BIAS ? vec_load(row_at(p->addend, 0, panel)) : vec_splat(0);
}

FB_INLINE vec shallow_sum(shallow_ending ending, vec chain, vec term, const float *addend, int cols) {
    return ending == FOLDS ? vec_fma(chain, term, load_columns(addend, cols)) : vec_add(chain, term);
}

FB_INLINE void shallow_store(shallow_ending ending, bool prefetches, int row, int panel, vec chain, vec term,
                             const fb_plain *p) {
    float *target = row_at(p->sums, row, panel);
    if (prefetches) prefetch((uintptr_t)target + 4 * FB_LINE);
    vec_store(target, shallow_sum(ending, chain, term, row_at(p->addend, row, panel), 0));
}

/* Holds the first three or four rows of `p`, and takes its first panels. `s` may be NULL. */
FB_INLINE void shallow_rows(shallow_ending ending, int depth, int rows, int panels, sweep *s,
                            const fb_plain *p) {
    tile_sums a;
    hold(true, depth, rows, p->a, p->a_stride, &a);
    if (s) start_sweep(p, 0, s);
    for (int panel = 0; panel < panels; panel++) {
        if (s) sweep_lines(rows, s);
        tile_row c;
        shallow_chains(false, depth, (const float *)(p->weights + panel * p->panel_stride), &a, &c);
        const vec term = shallow_term(ending, p, panel);
        shallow_store(ending, !s, 0, panel, c.p0, term, p);
        shallow_store(ending, !s, 1, panel, c.p1, term, p);
        shallow_store(ending, !s, 2, panel, c.p2, term, p);
        if (rows > 3) shallow_store(ending, !s, 3, panel, c.p3, term, p);
    }
}
/* clang-format on */

/* Holds a last panel that is ragged or alone. */
FB_INLINE void shallow_edge(shallow_ending ending, int depth, int cols, const fb_plain *p) {
    tile_sums weights;
    hold(false, depth, 1, (const float *)p->weights, 0, &weights);
    const vec term = shallow_term(ending, p, 0);
    const float *a = p->a, *addend = p->addend.data;
    float *sums = p->sums.data;
    for (const float *end = row_at(p->sums, p->rows, 0); sums != end; sums += p->sums.stride) {
        tile_row c;
        shallow_chains(true, depth, a, &weights, &c);
        store_columns(sums, cols, shallow_sum(ending, c.p0, term, addend, cols));
        a += p->a_stride;
        addend += p->addend.stride;
    }
}

FB_INLINE int shallow_height(int depth) { return depth <= 6 ? 4 : 3; }

FB_INLINE void shallow_panels(shallow_ending ending, int depth, int panels, sweep s, fb_plain p) {
    const int rows = shallow_height(depth);
    if (p.swept_rows)
        for (; p.rows > 0; fb_skip_rows(&p, rows))
            shallow_rows(ending, depth, rows, panels, &s, &p);
    else
        for (; p.rows > 0; fb_skip_rows(&p, rows))
            shallow_rows(ending, depth, rows, panels, NULL, &p);
}

/* Without masks, half a panel has a loop of its own. */
FB_INLINE void shallow_last_panel(shallow_ending ending, int depth, fb_plain p) {
    if ((int)MOST_EDGE_COLS < FB_PANEL && (ending == FOLDS || p.cols > MOST_EDGE_COLS))
        shallow_edge(ending, depth, 0, &p);
    else
        shallow_edge(ending, depth, (int)fb_min(fb_max(p.cols, 1), FB_PANEL), &p);
}

/* Takes so many whole panels, or if that is 0 a last one, for which zeros are as good as a bias. */
FB_INLINE void shallow(shallow_ending ending, int depth, int panels, const sweep *s, const fb_plain *p) {
    if (depth > MOST_SHALLOW_DEPTH)
        return;
    if (panels || ending == ADDS_ZERO)
        shallow_panels(ending, depth, panels, *s, *p);
    else
        shallow_last_panel(ending, depth, *p);
}

/* clang-format off */
#define SHALLOW_KERNEL(name, ending) \
    static FB_NEVER_INLINE void name(int panels, const sweep *s, const fb_plain *p) { \
        switch (p->depth) { \
        case 1: shallow(ending, 1, panels, s, p); break; \
        case 2: shallow(ending, 2, panels, s, p); break; \
        case 3: shallow(ending, 3, panels, s, p); break; \
        case 4: shallow(ending, 4, panels, s, p); break; \
        case 5: shallow(ending, 5, panels, s, p); break; \
        case 6: shallow(ending, 6, panels, s, p); break; \
        case 7: shallow(ending, 7, panels, s, p); break; \
        case 8: shallow(ending, 8, panels, s, p); break; \
        } \
    }
/* clang-format on */

SHALLOW_KERNEL(multiply_shallow_bare, ADDS_ZERO)
SHALLOW_KERNEL(multiply_shallow_with_bias, ADDS_BIAS)
SHALLOW_KERNEL(multiply_shallow_folding, FOLDS)

/* With an addend for each row. Two or three whole panels don't repay holding the rows. Narrow sets spill them
 * beyond a K of 3, and then have no loads to spare, unless the addend is in memory. */
FB_INLINE bool is_quicker_in_tiles(const fb_plain *p) {
    if (TILE_PANELS(TILE_ROWS) > 1)
        return p->cols == 2 * FB_PANEL || p->cols == 3 * FB_PANEL;
    return p->depth > 3 && !p->swept_rows;
}

/* Returns how many of the first rows it took. */
static FB_NEVER_INLINE int multiply_shallow(const fb_plain *plain) {
    fb_plain p = *plain;
    const int panels = p.cols > FB_PANEL ? p.cols / FB_PANEL : 0;
    sweep s = {0};
    if (!p.depth || (panels && p.addend.stride && is_quicker_in_tiles(&p)))
        return 0;
    if (panels) {
        p.rows -= shallow_height(p.depth) == 4 ? p.rows % 4 : p.rows % 3; /* no division is needed */
        if (p.swept_rows)
            s = plan_sweep(&p, shallow_height(p.depth), panels);
        (!p.is_first  ? multiply_shallow_folding
         : p.has_bias ? multiply_shallow_with_bias
                      : multiply_shallow_bare)(panels, &s, &p);
        fb_skip_panels(&p, panels);
    }
    if (p.cols > 0)
        (p.is_first ? multiply_shallow_with_bias : multiply_shallow_folding)(0, &s, &p);
    return p.rows;
}
