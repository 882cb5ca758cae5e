/* The tile; fb_tile states what it computes.
 *
 * `decoder`, `rows` and `panels` are constants in all but the last function, so the conditions on them
 * vanish. The sums have names instead of indices, and so stay in registers without any loop being unrolled.
 */

typedef struct {
    vec r0, r1, r2, r3, r4, r5;
} panel_sums;

typedef struct {
    panel_sums p0, p1, p2, p3;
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

FB_INLINE void panel_clear(panel_sums *c) { c->r0 = c->r1 = c->r2 = c->r3 = c->r4 = c->r5 = vec_splat(0); }

/* clang-format off */
FB_INLINE void panel_add(fb_decoder decoder, int rows, const float *a, ptrdiff_t stride, vec w, panel_sums *c) {
    c->r0 = multiply_add(decoder, a, w, c->r0);
    if (rows > 1) c->r1 = multiply_add(decoder, a + stride, w, c->r1);
    if (rows > 2) c->r2 = multiply_add(decoder, a + 2 * stride, w, c->r2);
    if (rows > 3) c->r3 = multiply_add(decoder, a + 3 * stride, w, c->r3);
    if (rows > 4) c->r4 = multiply_add(decoder, a + 4 * stride, w, c->r4);
    if (rows > 5) c->r5 = multiply_add(decoder, a + 5 * stride, w, c->r5);
}

/* Adds operand `row` of a turn to every sum. */
FB_INLINE void tile_add(fb_decoder decoder, int rows, int panels, int row, const float *a, ptrdiff_t stride,
                        const tile_turn *s, tile_sums *c) {
    if (row >= turn_rows(decoder)) return;
    panel_add(decoder, rows, a + row, stride, turn_row(decoder, &s->p0, row), &c->p0);
    if (panels > 1) panel_add(decoder, rows, a + row, stride, turn_row(decoder, &s->p1, row), &c->p1);
    if (panels > 2) panel_add(decoder, rows, a + row, stride, turn_row(decoder, &s->p2, row), &c->p2);
    if (panels > 3) panel_add(decoder, rows, a + row, stride, turn_row(decoder, &s->p3, row), &c->p3);
}

/* Prefetches for cache line `line` of a turn, and returns where to prefetch next. */
FB_INLINE uintptr_t tile_prefetch(fb_decoder decoder, int panels, int line, uintptr_t ahead, ptrdiff_t stride,
                                  ptrdiff_t advance) {
    if (line >= turn_lines(decoder)) return ahead;
    prefetch(ahead);
    if (panels > 1) prefetch(ahead + stride);
    if (panels > 2) prefetch(ahead + 2 * stride);
    if (panels > 3) prefetch(ahead + 3 * stride);
    return ahead + advance;
}
/* clang-format on */

FB_INLINE float *strip_at(const fb_strips *strips, int row, int panel) {
    return strips->data + row * strips->row_stride + panel * strips->panel_stride;
}

FB_INLINE void row_fold(fb_decoder decoder, vec chain, vec scale, const float *from, float *to) {
#ifdef HAS_SHIFT
    if (is_shift(decoder))
        chain = vec_in_lane_order(chain);
#else
    (void)decoder;
#endif
    vec_store(to, vec_fma(chain, scale, vec_load(from)));
}

/* to = chain * scale + from */
FB_INLINE void panel_fold(fb_decoder decoder, int rows, int panel, const panel_sums *c, const float *scales,
                          const fb_strips *from, const fb_strips *to) {
    vec scale = vec_load(scales);
    const float *x = strip_at(from, 0, panel);
    float *y = strip_at(to, 0, panel);
    ptrdiff_t x_stride = from->row_stride, y_stride = to->row_stride;
    /* clang-format off */
    row_fold(decoder, c->r0, scale, x, y);
    if (rows > 1) row_fold(decoder, c->r1, scale, x + x_stride, y + y_stride);
    if (rows > 2) row_fold(decoder, c->r2, scale, x + 2 * x_stride, y + 2 * y_stride);
    if (rows > 3) row_fold(decoder, c->r3, scale, x + 3 * x_stride, y + 3 * y_stride);
    if (rows > 4) row_fold(decoder, c->r4, scale, x + 4 * x_stride, y + 4 * y_stride);
    if (rows > 5) row_fold(decoder, c->r5, scale, x + 5 * x_stride, y + 5 * y_stride);
    /* clang-format on */
}

/* Panels `first` to `first + panels`. */
FB_INLINE void multiply_panels(fb_decoder decoder, int rows, int panels, int first, const fb_tile *tile) {
    const float *a = tile->a;
    const ptrdiff_t a_stride = tile->a_stride, w_stride = tile->panel_stride;
    const uint8_t *w = tile->weights + first * w_stride;
    const ptrdiff_t ahead_stride = tile->ahead_panel_stride, ahead_step = tile->ahead_step;
    uintptr_t ahead = tile->ahead + first * ahead_stride;

    for (int segment = 0; segment < tile->segments; segment++) {
        tile_sums c;
        panel_clear(&c.p0);
        panel_clear(&c.p1);
        panel_clear(&c.p2);
        panel_clear(&c.p3);

        for (const float *end = a + operands_in(decoder, tile->steps[segment]); a != end;) {
            tile_turn s;
            turn_load(decoder, rows, w, tile->table, &s.p0);
            turn_load(decoder, rows, w + (panels > 1 ? w_stride : 0), tile->table, &s.p1);
            turn_load(decoder, rows, w + (panels > 2 ? 2 * w_stride : 0), tile->table, &s.p2);
            turn_load(decoder, rows, w + (panels > 3 ? 3 * w_stride : 0), tile->table, &s.p3);
            ahead = tile_prefetch(decoder, panels, 0, ahead, ahead_stride, ahead_step);
            tile_add(decoder, rows, panels, 0, a, a_stride, &s, &c);
            ahead = tile_prefetch(decoder, panels, 1, ahead, ahead_stride, ahead_step);
            tile_add(decoder, rows, panels, 1, a, a_stride, &s, &c);
            tile_add(decoder, rows, panels, 2, a, a_stride, &s, &c);
            tile_add(decoder, rows, panels, 3, a, a_stride, &s, &c);
            a += turn_rows(decoder);
            w += 64 * turn_lines(decoder);
        }

        const fb_strips *from = segment ? &tile->sums : &tile->addend, *to = &tile->sums;
        const fb_strips *scales = &tile->scales;
        /* clang-format off */
        panel_fold(decoder, rows, first, &c.p0, strip_at(scales, segment, first), from, to);
        if (panels > 1) panel_fold(decoder, rows, first + 1, &c.p1, strip_at(scales, segment, first + 1), from, to);
        if (panels > 2) panel_fold(decoder, rows, first + 2, &c.p2, strip_at(scales, segment, first + 2), from, to);
        if (panels > 3) panel_fold(decoder, rows, first + 3, &c.p3, strip_at(scales, segment, first + 3), from, to);
        /* clang-format on */
    }
}

FB_INLINE void multiply_rows(fb_decoder decoder, int rows, int panels, const fb_tile *tile) {
    if (rows > TILE_ROWS || (!is_dense(decoder) && rows > MOST_ROWS_IN_REGISTERS))
        return;
    /* A tall tile that decodes has no registers to spare for four panels. */
    const int width = !is_dense(decoder) && rows > 3 && TILE_PANELS(rows) > 2 ? 2 : TILE_PANELS(rows);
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
