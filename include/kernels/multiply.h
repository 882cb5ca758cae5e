/* The tile; fb_tile states what it computes.
 *
 * `decoder`, `rows` and `panels` are constants in all but the last function, so the conditions on them
 * vanish. The sums have names instead of indices, and so stay in registers without any loop being unrolled.
 */

/* Something for each panel of one row. */
typedef struct {
    vec p0, p1, p2, p3;
} tile_row;

typedef struct {
    tile_row r0, r1, r2, r3, r4, r5;
} tile_sums;

typedef struct {
    turn p0, p1, p2, p3;
} tile_turn;

FB_INLINE vec multiply_add(fb_decoder decoder, const float *a, vec weights, vec sum) {
#ifdef HAS_DOT
    if (is_dot(decoder))
        return vec_dot_pairs(a, weights, sum);
#else
    (void)decoder;
#endif
    return vec_fma_scalar(*a, weights, sum);
}

FB_INLINE void row_clear(tile_row *c) { c->p0 = c->p1 = c->p2 = c->p3 = vec_splat(0); }

/* clang-format off */
FB_INLINE void row_add(fb_decoder decoder, int panels, const float *a, const tile_row *w, tile_row *c) {
    c->p0 = multiply_add(decoder, a, w->p0, c->p0);
    if (panels > 1) c->p1 = multiply_add(decoder, a, w->p1, c->p1);
    if (panels > 2) c->p2 = multiply_add(decoder, a, w->p2, c->p2);
    if (panels > 3) c->p3 = multiply_add(decoder, a, w->p3, c->p3);
}

/* Adds operand `k` of a turn to every sum. */
FB_INLINE void tile_add(fb_decoder decoder, int rows, int panels, int k, const float *a, ptrdiff_t stride,
                        const tile_turn *s, tile_sums *c) {
    tile_row w;
    w.p0 = turn_row(decoder, &s->p0, k);
    w.p1 = panels > 1 ? turn_row(decoder, &s->p1, k) : w.p0;
    w.p2 = panels > 2 ? turn_row(decoder, &s->p2, k) : w.p0;
    w.p3 = panels > 3 ? turn_row(decoder, &s->p3, k) : w.p0;
    row_add(decoder, panels, a + k, &w, &c->r0);
    if (rows > 1) row_add(decoder, panels, a + k + stride, &w, &c->r1);
    if (rows > 2) row_add(decoder, panels, a + k + 2 * stride, &w, &c->r2);
    if (rows > 3) row_add(decoder, panels, a + k + 3 * stride, &w, &c->r3);
    if (rows > 4) row_add(decoder, panels, a + k + 4 * stride, &w, &c->r4);
    if (rows > 5) row_add(decoder, panels, a + k + 5 * stride, &w, &c->r5);
}

FB_INLINE vec add_pair(fb_decoder decoder, int k, const float *a, const turn *s, vec sum) {
    sum = multiply_add(decoder, a + k, turn_row(decoder, s, k), sum);
    return multiply_add(decoder, a + k + 1, turn_row(decoder, s, k + 1), sum);
}

/* Adds operands `k` and `k + 1`. A single row has no use for decoded weights afterwards, and no room for four
 * panels of them, so it takes a panel at a time. */
FB_INLINE void tile_add_pair(fb_decoder decoder, int rows, int panels, int k, const float *a, ptrdiff_t stride,
                             const tile_turn *s, tile_sums *c) {
    if (k >= turn_rows(decoder)) return;
    if (rows > 1) {
        tile_add(decoder, rows, panels, k, a, stride, s, c);
        tile_add(decoder, rows, panels, k + 1, a, stride, s, c);
        return;
    }
    c->r0.p0 = add_pair(decoder, k, a, &s->p0, c->r0.p0);
    if (panels > 1) c->r0.p1 = add_pair(decoder, k, a, &s->p1, c->r0.p1);
    if (panels > 2) c->r0.p2 = add_pair(decoder, k, a, &s->p2, c->r0.p2);
    if (panels > 3) c->r0.p3 = add_pair(decoder, k, a, &s->p3, c->r0.p3);
}

FB_INLINE void tile_prefetch(int panels, uintptr_t ahead, ptrdiff_t stride) {
    prefetch(ahead);
    if (panels > 1) prefetch(ahead + stride);
    if (panels > 2) prefetch(ahead + 2 * stride);
    if (panels > 3) prefetch(ahead + 3 * stride);
}
/* clang-format on */

FB_INLINE float *strip_at(const fb_strips *strips, int row, int panel) {
    return strips->data + row * strips->row_stride + panel * strips->panel_stride;
}

FB_INLINE vec panel_of(const tile_row *c, int panel) {
    return panel == 0 ? c->p0 : panel == 1 ? c->p1 : panel == 2 ? c->p2 : c->p3;
}

FB_INLINE void fold(fb_decoder decoder, vec chain, vec scale, const float *from, float *to) {
#ifdef HAS_SHIFT
    if (is_shift(decoder))
        chain = vec_in_lane_order(chain);
#else
    (void)decoder;
#endif
    vec_store(to, vec_fma(chain, scale, vec_load(from)));
}

/* to = chain * scale + from, for one panel. */
FB_INLINE void panel_fold(fb_decoder decoder, int rows, int panel, int first, const tile_sums *c,
                          const float *scales, const fb_strips *from, const fb_strips *to) {
    const vec scale = vec_load(scales);
    const float *x = strip_at(from, 0, first + panel);
    float *y = strip_at(to, 0, first + panel);
    const ptrdiff_t x_stride = from->row_stride, y_stride = to->row_stride;
    /* clang-format off */
    fold(decoder, panel_of(&c->r0, panel), scale, x, y);
    if (rows > 1) fold(decoder, panel_of(&c->r1, panel), scale, x + x_stride, y + y_stride);
    if (rows > 2) fold(decoder, panel_of(&c->r2, panel), scale, x + 2 * x_stride, y + 2 * y_stride);
    if (rows > 3) fold(decoder, panel_of(&c->r3, panel), scale, x + 3 * x_stride, y + 3 * y_stride);
    if (rows > 4) fold(decoder, panel_of(&c->r4, panel), scale, x + 4 * x_stride, y + 4 * y_stride);
    if (rows > 5) fold(decoder, panel_of(&c->r5, panel), scale, x + 5 * x_stride, y + 5 * y_stride);
    /* clang-format on */
}

/* Panels `first` to `first + panels`. */
FB_INLINE void multiply_panels(fb_decoder decoder, int rows, int panels, int first, const fb_tile *tile) {
    const float *a = tile->a;
    const ptrdiff_t a_stride = tile->a_stride, w_stride = tile->panel_stride;
    const uint8_t *w = tile->weights + first * w_stride;
    const fb_prefetch plan = tile->prefetch;
    const ptrdiff_t ahead_step = turn_bytes(decoder) < 64 ? (plan.step + 1) / 2 : plan.step;
    uintptr_t ahead = plan.address + first * plan.panel_stride;

    for (int segment = 0; segment < tile->segments; segment++) {
        tile_sums c;
        row_clear(&c.r0);
        c.r1 = c.r2 = c.r3 = c.r4 = c.r5 = c.r0;

        for (const float *end = a + operands_in(decoder, tile->steps[segment]); a != end;) {
            tile_turn s;
            turn_load(decoder, rows, w, tile->table, &s.p0);
            turn_load(decoder, rows, w + (panels > 1 ? w_stride : 0), tile->table, &s.p1);
            turn_load(decoder, rows, w + (panels > 2 ? 2 * w_stride : 0), tile->table, &s.p2);
            turn_load(decoder, rows, w + (panels > 3 ? 3 * w_stride : 0), tile->table, &s.p3);
            tile_prefetch(panels, ahead, plan.panel_stride);
            if (is_dense(decoder))
                tile_prefetch(panels, ahead + plan.second_line, plan.panel_stride);
            ahead += ahead_step;
            tile_add_pair(decoder, rows, panels, 0, a, a_stride, &s, &c);
            tile_add_pair(decoder, rows, panels, 2, a, a_stride, &s, &c);
            a += turn_rows(decoder);
            w += turn_bytes(decoder);
        }

        const fb_strips *from = segment ? &tile->sums : &tile->addend, *to = &tile->sums;
        const float *scales = strip_at(&tile->scales, segment, first);
        const ptrdiff_t scale_stride = tile->scales.panel_stride;
        /* clang-format off */
        panel_fold(decoder, rows, 0, first, &c, scales, from, to);
        if (panels > 1) panel_fold(decoder, rows, 1, first, &c, scales + scale_stride, from, to);
        if (panels > 2) panel_fold(decoder, rows, 2, first, &c, scales + 2 * scale_stride, from, to);
        if (panels > 3) panel_fold(decoder, rows, 3, first, &c, scales + 3 * scale_stride, from, to);
        /* clang-format on */
    }
}

FB_INLINE void multiply_rows(fb_decoder decoder, int rows, int panels, const fb_tile *tile) {
    if (rows > TILE_ROWS || (!is_dense(decoder) && rows > MOST_ROWS_IN_REGISTERS))
        return;
    /* Decoding takes registers too, and that of e5m2fnuz the most. */
    const bool is_crowded = (!is_dense(decoder) && rows > 3) || decoder == FB_DECODE_E5FNUZ_HALF;
    const int width = is_crowded && TILE_PANELS(rows) > 1 ? TILE_PANELS(rows) / 2 : TILE_PANELS(rows);
    int first = 0;
    for (; first + width <= panels; first += width)
        multiply_panels(decoder, rows, width, first, tile);
    if (width > 2 && first + 2 <= panels) {
        multiply_panels(decoder, rows, 2, first, tile);
        first += 2;
    }
    if (width > 1 && first < panels)
        multiply_panels(decoder, rows, 1, first, tile);
}

FB_INLINE void multiply(fb_decoder decoder, int rows, int panels, const fb_tile *tile) {
    /* clang-format off */
    switch (rows) {
    case 1: multiply_rows(decoder, 1, panels, tile); break;
    case 2: multiply_rows(decoder, 2, panels, tile); break;
    case 3: multiply_rows(decoder, 3, panels, tile); break;
    case 4: multiply_rows(decoder, 4, panels, tile); break;
    case 5: multiply_rows(decoder, 5, panels, tile); break;
    default: multiply_rows(decoder, 6, panels, tile); break;
    }
    /* clang-format on */
}

static void add_strips(const fb_strips *a, const fb_strips *b, const fb_strips *sums, int rows, int panels) {
    const fb_strips x = *a, y = *b, z = *sums;
    for (int panel = 0; panel < panels; panel++)
        for (int row = 0; row < rows; row++)
            vec_store(strip_at(&z, row, panel),
                      vec_add(vec_load(strip_at(&x, row, panel)), vec_load(strip_at(&y, row, panel))));
}
