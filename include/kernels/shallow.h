/* The plain kernel for a product with a K of a few. A tile would spend as long on clearing and storing
 * its sums as on FMAs. So one operand stays in registers, a tile_row for each k, and sums are stored at once.
 * Any scales are in the weights already. */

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

FB_INLINE vec shallow_addend(bool has_bias, const fb_plain *p, int panel) {
    return has_bias ? vec_load(row_at(p->addend, 0, panel)) : vec_splat(0);
}

FB_INLINE void shallow_store(bool prefetches, float *target, vec sum) {
    if (prefetches) prefetch((uintptr_t)target + 4 * FB_LINE);
    vec_store(target, sum);
}

/* Holds the first three or four rows of `p`, and takes its first panels. `s` may be NULL. */
FB_INLINE void shallow_rows(bool has_bias, int depth, int rows, int panels, sweep *s, const fb_plain *p) {
    tile_sums a;
    hold(true, depth, rows, p->a, p->a_stride, &a);
    if (s) start_sweep(p, 0, s);
    for (int panel = 0; panel < panels; panel++) {
        if (s) sweep_lines(rows, s);
        tile_row c;
        shallow_chains(false, depth, (const float *)(p->weights + panel * p->panel_stride), &a, &c);
        const vec addend = shallow_addend(has_bias, p, panel);
        shallow_store(!s, row_at(p->sums, 0, panel), vec_add(c.p0, addend));
        shallow_store(!s, row_at(p->sums, 1, panel), vec_add(c.p1, addend));
        shallow_store(!s, row_at(p->sums, 2, panel), vec_add(c.p2, addend));
        if (rows > 3) shallow_store(!s, row_at(p->sums, 3, panel), vec_add(c.p3, addend));
    }
}
/* clang-format on */

/* Holds a last panel that is ragged or alone. */
FB_INLINE void shallow_edge(bool has_bias, int depth, int cols, const fb_plain *p) {
    tile_sums weights;
    hold(false, depth, 1, (const float *)p->weights, 0, &weights);
    const vec addend = shallow_addend(has_bias, p, 0);
    const float *a = p->a;
    float *sums = p->sums.data;
    for (const float *end = row_at(p->sums, p->rows, 0); sums != end; sums += p->sums.stride) {
        tile_row c;
        shallow_chains(true, depth, a, &weights, &c);
        store_columns(sums, cols, vec_add(c.p0, addend));
        a += p->a_stride;
    }
}

FB_INLINE int shallow_part(bool has_bias, int depth, fb_plain p) {
    if (depth > MOST_SHALLOW_DEPTH)
        return 0;
    const int panels = p.cols > FB_PANEL ? p.cols / FB_PANEL : 0, rows = depth <= 6 ? 4 : 3;
    if (panels)
        p.rows -= p.rows % rows;
    fb_plain edge = p;
    fb_skip_panels(&edge, panels);
    if (panels && p.swept_rows)
        for (sweep s = plan_sweep(&p, rows, panels); p.rows > 0; fb_skip_rows(&p, rows))
            shallow_rows(has_bias, depth, rows, panels, &s, &p);
    else if (panels)
        for (; p.rows > 0; fb_skip_rows(&p, rows))
            shallow_rows(has_bias, depth, rows, panels, NULL, &p);
    if (edge.cols > fb_min(MOST_EDGE_COLS, FB_PANEL - 1))
        shallow_edge(has_bias, depth, 0, &edge);
    else if (edge.cols > 0)
        shallow_edge(has_bias, depth, edge.cols, &edge);
    return edge.rows;
}

FB_INLINE int shallow(int depth, fb_plain p) {
    return p.has_bias ? shallow_part(true, depth, p) : shallow_part(false, depth, p);
}

/* Returns how many of the first rows it took. */
static int multiply_shallow(const fb_plain *plain) {
    /* clang-format off */
    switch (plain->depth) {
    case 1: return shallow(1, *plain);
    case 2: return shallow(2, *plain);
    case 3: return shallow(3, *plain);
    case 4: return shallow(4, *plain);
    case 5: return shallow(5, *plain);
    case 6: return shallow(6, *plain);
    case 7: return shallow(7, *plain);
    case 8: return shallow(8, *plain);
    default: return 0;
    }
    /* clang-format on */
}
