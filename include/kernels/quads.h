/* The plain kernel for many rows by a few columns. A vector holds four rows by a quad of columns, so few
 * lanes are idle, and one load brings four k of a row. Each sum is still the chain that a panel would make.
 *
 * A tile_row has a vector for each of up to four groups of rows, and tile_sums one of those for each quad. */

/* clang-format off */
FB_INLINE void load_groups(int groups, const float *a, ptrdiff_t stride, int count, tile_row *x) {
    x->p0 = vec_load_quads(a, stride, count);
    x->p1 = vec_load_quads(a + 4 * stride, stride, count);
    x->p2 = x->p3 = vec_load_quads(a + 8 * stride, stride, count);
    if (groups > 3) x->p3 = vec_load_quads(a + 12 * stride, stride, count);
}

/* Adds operand `k` of the four that `x` holds. Compilers drop the sums that are not stored. */
FB_INLINE void add_quads(int quads, int k, const tile_row *x, const float *weights, ptrdiff_t panel_stride,
                         tile_sums *c) {
    const float *first = weights + k * FB_PANEL;
    if (quads == 1) { /* with AVX2, GCC 14 would spill if all groups were shuffled first */
        c->r0.p0 = vec_fma(vec_splat_in_quads(x->p0, k), vec_splat_quad(first), c->r0.p0);
        c->r0.p1 = vec_fma(vec_splat_in_quads(x->p1, k), vec_splat_quad(first), c->r0.p1);
        c->r0.p2 = vec_fma(vec_splat_in_quads(x->p2, k), vec_splat_quad(first), c->r0.p2);
        c->r0.p3 = vec_fma(vec_splat_in_quads(x->p3, k), vec_splat_quad(first), c->r0.p3);
        return;
    }
    tile_row a;
    a.p0 = vec_splat_in_quads(x->p0, k);
    a.p1 = vec_splat_in_quads(x->p1, k);
    a.p2 = vec_splat_in_quads(x->p2, k);
    a.p3 = vec_splat_in_quads(x->p3, k);
    add_products(&a, vec_splat_quad(first), &c->r0);
    if (quads > 1) add_products(&a, vec_splat_quad(first + 4), &c->r1);
    if (quads > 2) add_products(&a, vec_splat_quad(first + 8), &c->r2);
    if (quads > 3) add_products(&a, vec_splat_quad(first + 12), &c->r3);
    if (quads > 4) add_products(&a, vec_splat_quad(first + panel_stride), &c->r4);
    if (quads > 5) add_products(&a, vec_splat_quad(first + panel_stride + 4), &c->r5);
}

/* Where the chains of a tile's next quad go: to = fma(chain, scale, from). */
typedef struct {
    vec first_addend;
    fb_rows from, to;
    bool is_first;
} quad_folding;

FB_INLINE void fold_group(int count, vec chain, vec scale, quad_folding *f) {
    const vec addend = f->is_first ? f->first_addend : vec_load_quads(f->from.data, f->from.stride, 4);
    vec_store_quads(f->to.data, f->to.stride, count, vec_fma(chain, scale, addend));
    f->from.data += 4 * f->from.stride;
    f->to.data += 4 * f->to.stride;
}

FB_INLINE vec quad_scale(const fb_strips *scales, int quad) {
    return vec_splat_quad(strip_at(scales, 0, 4 * quad / FB_PANEL) + 4 * quad % FB_PANEL);
}

FB_INLINE void fold_quad(int groups, int quad, int quads, const tile_row *c, const fb_strips *scales,
                         const fb_plain *p) {
    if (quad >= quads) return;
    const int col = 4 * quad, count = quad < quads - 1 ? 4 : p->cols - col;
    const vec scale = quad_scale(scales, quad);
    quad_folding f = {vec_splat_quad(p->addend.data + col), {p->addend.data + col, p->addend.stride},
                      {p->sums.data + col, p->sums.stride}, p->is_first};
    fold_group(count, c->p0, scale, &f);
    fold_group(count, c->p1, scale, &f);
    fold_group(count, c->p2, scale, &f);
    if (groups > 3) fold_group(count, c->p3, scale, &f);
}

/* chain = to = fma(chain, scale, from), with four vectors of either for each quad. `to` may be NULL. */
FB_INLINE void end_quad_block(int groups, int quad, int quads, const fb_strips *scales, const float *from,
                              vec *to, tile_row *c) {
    if (quad >= quads) return;
    tile_row sums;
    row_load(groups, from + 4 * quad * FB_PANEL, FB_PANEL, &sums);
    add_products(c, quad_scale(scales, quad), &sums);
    *c = sums;
    if (to) row_store(groups, c, (float *)(to + 4 * quad), FB_PANEL);
}

FB_INLINE void end_quads_block(int groups, int quads, const fb_strips *scales, const float *from, vec *to, tile_sums *c) {
    end_quad_block(groups, 0, quads, scales, from, to, &c->r0);
    end_quad_block(groups, 1, quads, scales, from, to, &c->r1);
    end_quad_block(groups, 2, quads, scales, from, to, &c->r2);
    end_quad_block(groups, 3, quads, scales, from, to, &c->r3);
    end_quad_block(groups, 4, quads, scales, from, to, &c->r4);
    end_quad_block(groups, 5, quads, scales, from, to, &c->r5);
}

/* As many lines as a step reads, once the tile's first row has come as far as `a`. */
FB_INLINE void prefetch_in_run(int groups, const fb_plain *p, const float *a) {
    enum { LEAD = 8192 }; /* bytes beyond the tile */
    const uintptr_t floats = (uintptr_t)(4 * groups * (p->depth + (a - p->a)));
    tile_prefetch(groups, (uintptr_t)p->a + floats * sizeof(float) + LEAD, FB_LINE);
}

FB_INLINE void quad_tile(bool is_run, int groups, int quads, const fb_plain *p) {
    const ptrdiff_t panel_stride = p->panel_stride / (ptrdiff_t)sizeof(float);
    const float *a = p->a, *weights = (const float *)p->weights;
    tile_sums c;
    tile_row x;
    vec partial[MOST_TILE_SUMS];
    const float *from = fb_no_sums.data;
    fb_strips scales = p->scales;
    const uintptr_t row_bytes = (uintptr_t)p->a_stride * sizeof(float);
    const uintptr_t ahead = p->is_far ? (uintptr_t)fb_max(4 * groups, p->far_rows) * row_bytes : 0;
    for (int left = p->depth, length = !is_run && p->block ? p->first_block : left;; length = (int)fb_min(p->block, left)) {
        tile_clear(&c);
        for (unsigned step = 0; step < (unsigned)length / 4; step++, a += 4, weights += 4 * FB_PANEL) {
            if (is_run)
                prefetch_in_run(groups, p, a);
            else if (ahead) /* four steps take a line from each row */
                tile_prefetch_to_l2(groups, (uintptr_t)a + ahead + step % 4 * row_bytes, 4 * row_bytes);
            load_groups(groups, a, p->a_stride, 4, &x);
            add_quads(quads, 0, &x, weights, panel_stride, &c);
            add_quads(quads, 1, &x, weights, panel_stride, &c);
            add_quads(quads, 2, &x, weights, panel_stride, &c);
            add_quads(quads, 3, &x, weights, panel_stride, &c);
        }
        if (is_run || !(left -= length)) break;
        end_quads_block(groups, quads, &scales, from, partial, &c);
        from = (const float *)partial;
        scales.data += scales.row_stride;
    }
    if (is_run && p->depth % 4)
        prefetch_in_run(groups, p, a);
    if (p->depth & 2) {
        load_groups(groups, a, p->a_stride, 2, &x);
        add_quads(quads, 0, &x, weights, panel_stride, &c);
        add_quads(quads, 1, &x, weights, panel_stride, &c);
        a += 2;
        weights += 2 * FB_PANEL;
    }
    if (p->depth & 1) {
        load_groups(groups, a, p->a_stride, 1, &x);
        add_quads(quads, 0, &x, weights, panel_stride, &c);
    }
    if (!is_run && p->block) {
        end_quads_block(groups, quads, &scales, from, NULL, &c);
        scales = fb_no_scales;
    }
    fold_quad(groups, 0, quads, &c.r0, &scales, p);
    fold_quad(groups, 1, quads, &c.r1, &scales, p);
    fold_quad(groups, 2, quads, &c.r2, &scales, p);
    fold_quad(groups, 3, quads, &c.r3, &scales, p);
    fold_quad(groups, 4, quads, &c.r4, &scales, p);
    fold_quad(groups, 5, quads, &c.r5, &scales, p);
}
/* clang-format on */

/* `p` stays in memory. Of a copy, GCC would keep a pointer for every row, and spill them all. */
FB_INLINE void quad_tiles(bool is_run, int quads, fb_plain *p) {
    for (const int rows = QUAD_ROWS(quads); rows && p->rows >= rows; fb_skip_rows(p, rows))
        quad_tile(is_run, rows / 4, quads, p);
}

/* A choice within the tile would slow it in a cache. */
static void multiply_quads_in_run(fb_plain *plain) {
    /* clang-format off */
    switch ((plain->cols + 3) / 4) {
    case 1: quad_tiles(true, 1, plain); break;
    case 2: quad_tiles(true, 2, plain); break;
    default: quad_tiles(true, 3, plain); break;
    }
    /* clang-format on */
}

static void multiply_quads(fb_plain *plain) {
    if (is_lone_column(plain))
        fb_skip_rows(plain, multiply_column(plain));
    /* clang-format off */
    switch ((plain->cols + 3) / 4) {
    case 1: quad_tiles(false, 1, plain); break;
    case 2: quad_tiles(false, 2, plain); break;
    case 3: quad_tiles(false, 3, plain); break;
    case 4: quad_tiles(false, 4, plain); break;
    case 5: quad_tiles(false, 5, plain); break;
    default: quad_tiles(false, 6, plain); break;
    }
    /* clang-format on */
}
