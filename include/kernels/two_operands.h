/* Adds two of a turn's operands to a tile's sums, in an order that suits the ISA's registers. Each sum still
 * takes them in the order of k. */

/* clang-format off */
#ifdef MULTIPLIES_BY_LANE
/* Both operands are decoded before either is stored, since the store could alias the work that they share. */
FB_INLINE void add_pair_to_panel(fb_decoder decoder, int rows, bool widens, int panel, int k, const cursor *at,
                                 const turn *s, vec *r0, vec *r1, vec *r2, vec *r3) {
    const vec first = turn_row(decoder, s, k), second = turn_row(decoder, s, k + 1);
    if (widens) vec_store(at->widened + panel * at->widened_stride + k * FB_PANEL, first);
    if (widens) vec_store(at->widened + panel * at->widened_stride + (k + 1) * FB_PANEL, second);
    const float *a = at->a + panel * at->a_apart + k;
    *r0 = vec_fma_two(a, first, second, *r0);
    if (rows > 1) *r1 = vec_fma_two(a + at->a_stride, first, second, *r1);
    if (rows > 2) *r2 = vec_fma_two(a + 2 * at->a_stride, first, second, *r2);
    if (rows > 3) *r3 = vec_fma_two(a + 3 * at->a_stride, first, second, *r3);
}

typedef char tiles_are_that_small[TILE_ROWS <= 4 && TILE_PANELS(1) <= 2 ? 1 : -1];

/* Adds operands `k` and `k + 1`, for which one load of each row serves. */
FB_INLINE void tile_add_pair(fb_decoder decoder, int rows, int panels, bool widens, int k, const cursor *at,
                             const tile_turn *s, tile_sums *c) {
    if (k >= turn_rows(decoder)) return;
    add_pair_to_panel(decoder, rows, widens, 0, k, at, &s->p0, &c->r0.p0, &c->r1.p0, &c->r2.p0, &c->r3.p0);
    if (panels > 1)
        add_pair_to_panel(decoder, rows, widens, 1, k, at, &s->p1, &c->r0.p1, &c->r1.p1, &c->r2.p1, &c->r3.p1);
}
#else
FB_INLINE vec add_pair(fb_decoder decoder, int k, const float *a, const turn *s, vec sum) {
    sum = multiply_add(decoder, a + k, turn_row(decoder, s, k), sum);
    return multiply_add(decoder, a + k + 1, turn_row(decoder, s, k + 1), sum);
}

FB_INLINE void add_pair_to_two(fb_decoder decoder, int k, const cursor *at, const turn *s, vec *upper, vec *lower) {
    *upper = add_pair(decoder, k, at->a, s, *upper);
    *lower = add_pair(decoder, k, at->a + at->a_stride, s, *lower);
}

/* Adds operands `k` and `k + 1`. A single row has no use for decoded weights afterwards, and no room for four
 * panels of them, so it takes a panel at a time. So do two rows by 16 bits where a vector is several
 * registers, or clang and GCC 14 would spill a sum. */
FB_INLINE void tile_add_pair(fb_decoder decoder, int rows, int panels, bool widens, int k, const cursor *at,
                             const tile_turn *s, tile_sums *c) {
    if (k >= turn_rows(decoder)) return;
    if (rows == 2 && TILE_PANELS(2) == 2 && panels == 2 && operand_bytes(decoder) == 32) {
        add_pair_to_two(decoder, k, at, &s->p0, &c->r0.p0, &c->r1.p0);
        add_pair_to_two(decoder, k, at, &s->p1, &c->r0.p1, &c->r1.p1);
        return;
    }
    if (rows > 1) {
        tile_add(decoder, rows, panels, widens, k, at, s, c);
        tile_add(decoder, rows, panels, widens, k + 1, at, s, c);
        return;
    }
    c->r0.p0 = add_pair(decoder, k, at->a, &s->p0, c->r0.p0);
    if (panels > 1) c->r0.p1 = add_pair(decoder, k, at->a + at->a_apart, &s->p1, c->r0.p1);
    if (panels > 2) c->r0.p2 = add_pair(decoder, k, at->a + 2 * at->a_apart, &s->p2, c->r0.p2);
    if (panels > 3) c->r0.p3 = add_pair(decoder, k, at->a + 3 * at->a_apart, &s->p3, c->r0.p3);
}
#endif
/* clang-format on */
