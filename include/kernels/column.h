/* The plain kernel for many rows by one short column, which would leave most of a quad idle. Each lane takes
 * a row instead, and its sum is still the chain that a panel would make. */

/* Reads four k of each row from `k` on, and adds those from `first` up to `end` among them. */
FB_INLINE vec add_column_step(const fb_plain *p, const float *a, int k, int first, int end, vec chain) {
    const float *weights = (const float *)p->weights + k * FB_PANEL;
    tile_row x;
    load_transposed(a + k, p->a_stride, 4, &x);
    /* clang-format off */
    if (first < 1) chain = vec_fma_scalar(weights[0], x.p0, chain);
    if (first < 2 && end > 1) chain = vec_fma_scalar(weights[FB_PANEL], x.p1, chain);
    if (first < 3 && end > 2) chain = vec_fma_scalar(weights[2 * FB_PANEL], x.p2, chain);
    if (end > 3) chain = vec_fma_scalar(weights[3 * FB_PANEL], x.p3, chain);
    /* clang-format on */
    return chain;
}

#ifdef HAS_MASKS
/* Rows of a constant `depth` that lie end to end are loaded whole, and each k is picked from them. That takes
 * about depth^2 / 2 picks, so it pays only for a few. `starts` holds where each row does. */
FB_INLINE vec picked_chains(int depth, const float *weights, const float *a, vec starts) {
    vec chain = vec_splat(0);
    for (int k = 0; k < depth; k++) {
        const vec places = vec_add_bits(starts, vec_splat_bits((uint32_t)k));
        vec x = vec_pick(vec_load(a), vec_load(a + FB_PANEL), places);
        for (int next = 2; next < depth; next += 2) {
            const vec low = vec_load(a + next * FB_PANEL);
            const vec high = next + 1 < depth ? vec_load(a + (next + 1) * FB_PANEL) : low;
            x = vec_splice((next * FB_PANEL - k + depth - 1) / depth, x, vec_pick(low, high, places));
        }
        chain = vec_fma_scalar(weights[k * FB_PANEL], x, chain);
    }
    return chain;
}

FB_INLINE void picked_tiles(int depth, const fb_plain *p, vec scale, vec addend) {
    int32_t starts[FB_PANEL];
    for (int row = 0; row < FB_PANEL; row++)
        starts[row] = row * depth;
    for (int next = 0; next < p->rows; next += FB_PANEL) {
        const ptrdiff_t row = fb_min(next, p->rows - FB_PANEL);
        const vec chains =
            picked_chains(depth, (const float *)p->weights, p->a + row * depth, vec_load(starts));
        vec_store(p->sums.data + row, vec_fma(chains, scale, addend));
    }
}
#else
/* For rows of two that lie end to end, so that each quad holds two of them. */
FB_INLINE vec chains_of_two(const float *weights, const float *a) {
    const vec upper = vec_load_quads(a, 8, 4), lower = vec_load_quads(a + 4, 8, 4);
    const vec chain = vec_fma_scalar(weights[0], vec_pick_in_quads(upper, lower, false), vec_splat(0));
    return vec_fma_scalar(weights[FB_PANEL], vec_pick_in_quads(upper, lower, true), chain);
}
#endif

/* Returns false if the rows or the set don't suit it. */
FB_INLINE bool try_picking(const fb_plain *p, vec scale, vec addend) {
#ifdef HAS_MASKS
    /* clang-format off */
    switch (p->a_stride == p->depth && p->rows >= FB_PANEL ? p->depth : 0) {
    case 2: picked_tiles(2, p, scale, addend); return true;
    case 3: picked_tiles(3, p, scale, addend); return true;
    case 4: picked_tiles(4, p, scale, addend); return true;
    case 5: picked_tiles(5, p, scale, addend); return true;
    case 6: picked_tiles(6, p, scale, addend); return true;
    }
    /* clang-format on */
#else
    (void)p, (void)scale, (void)addend;
#endif
    return false;
}

/* A last step that is not whole overlaps the one before it, or if there is none runs on into the next rows.
 */
FB_INLINE vec column_chains(const fb_plain *p, const float *a) {
    vec chain = vec_splat(0);
#ifndef HAS_MASKS
    if (p->depth == 2)
        return chains_of_two((const float *)p->weights, a);
#endif
    if (p->depth < 4)
        return add_column_step(p, a, 0, 0, p->depth, chain);
    chain = add_column_step(p, a, 0, 0, 4, chain); /* so brief a loop is slow to enter and leave */
    for (int k = 4; k + 4 <= p->depth; k += 4)
        chain = add_column_step(p, a, k, 0, 4, chain);
    return p->depth % 4 ? add_column_step(p, a, p->depth - 4, 4 - p->depth % 4, 4, chain) : chain;
}

FB_INLINE bool is_lone_column(const fb_plain *p) {
    return p->cols == 1 && p->sums.stride == 1 && p->is_first && !p->block &&
           (p->depth >= 4 || (p->depth && p->a_stride == p->depth));
}

/* Returns how many of the first rows it took. The last tile overlaps the one before it. */
static FB_NEVER_INLINE int multiply_column(const fb_plain *plain) {
    const fb_plain p = *plain; /* a copy, which no store can alias */
    const vec scale = vec_splat(*p.scales.data), addend = vec_splat(*p.addend.data);
    if (try_picking(&p, scale, addend))
        return p.rows;
    const int rows = p.rows - (p.depth == 2 ? 0 : (int)fb_max(4 - p.depth, 0));
    if (rows < FB_PANEL)
        return 0;
    for (int next = 0; next < rows; next += FB_PANEL) {
        const ptrdiff_t row = fb_min(next, rows - FB_PANEL);
        vec_store(p.sums.data + row, vec_fma(column_chains(&p, p.a + row * p.a_stride), scale, addend));
    }
    return rows;
}
