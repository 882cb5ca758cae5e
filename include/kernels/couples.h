/* A dot tile for a lone panel, which would otherwise load an activation for each instruction. Its rows lie
 * in couples, pair by pair, and a vector of sums holds the even or the odd columns of a couple. */

enum { COUPLED_ROWS = 2 * TILE_ROWS };

FB_INLINE void store_couple(vec upper, vec lower, float *target) {
    vec_store(target, vec_interleave(upper, lower, 0));
    vec_store(target + FB_PANEL, vec_interleave(upper, lower, 1));
}

FB_INLINE void add_to_couple(const float *a, vec even, vec odd, tile_row *c) {
    const vec couple = vec_splat_two(a);
    c->p0 = vec_dot(couple, even, c->p0);
    c->p1 = vec_dot(couple, odd, c->p1);
}

FB_INLINE void add_to_couples(cursor *at, tile_sums *c) {
    const vec weights = load_operand(true, at->weights);
    const vec even = vec_duplicate(weights, false), odd = vec_duplicate(weights, true);
    add_to_couple(at->a, even, odd, &c->r0);
    add_to_couple(at->a + at->a_stride, even, odd, &c->r1);
    add_to_couple(at->a + 2 * at->a_stride, even, odd, &c->r2);
    add_to_couple(at->a + 3 * at->a_stride, even, odd, &c->r3);
    add_to_couple(at->a + 4 * at->a_stride, even, odd, &c->r4);
    add_to_couple(at->a + 5 * at->a_stride, even, odd, &c->r5);
    at->a += 2;
    at->weights += sizeof(vec);
}

FB_INLINE void uncouple(const tile_row *c, tile_row *upper, tile_row *lower) {
    upper->p0 = vec_alternate(c->p0, vec_duplicate(c->p1, false));
    lower->p0 = vec_alternate(vec_duplicate(c->p0, true), c->p1);
}

/* The first or the second half of the rows, as the sums of a usual tile. */
FB_INLINE void uncouple_half(int half, const tile_sums *c, tile_sums *rows) {
    tile_clear(rows);
    uncouple(half ? &c->r3 : &c->r0, &rows->r0, &rows->r1);
    uncouple(half ? &c->r4 : &c->r1, &rows->r2, &rows->r3);
    uncouple(half ? &c->r5 : &c->r2, &rows->r4, &rows->r5);
}
