/* A tile of two rows by up to 12 columns of a narrow matrix, in the operands of the set's plain kernel.
 * Column j of the upper row has its sum in panel j / 4 of `r(j % 4)`, and of the lower row four further on.
 */

/* Something for each of the two rows. */
typedef struct {
    vec upper, lower;
} row_pair;

FB_INLINE void add_to_column(row_pair x, const uint8_t *weights, vec *upper, vec *lower) {
    const vec w = load_operand(true, weights);
#ifdef HAS_DOT
    *upper = vec_dot(x.upper, w, *upper);
    *lower = vec_dot(x.lower, w, *lower);
#else
    *upper = vec_fma(x.upper, w, *upper);
    *lower = vec_fma(x.lower, w, *lower);
#endif
}

/* The last of `count` columns is at `last`, which repeats the one before it if the real ones are odd. */
FB_INLINE const uint8_t *column_at(int count, int column, const uint8_t *weights, ptrdiff_t stride,
                                   ptrdiff_t last) {
    return weights + (column == count - 1 ? last : column * stride);
}

/* clang-format off */
FB_INLINE void add_to_columns(int count, row_pair x, const uint8_t *w, ptrdiff_t stride, ptrdiff_t last,
                              tile_sums *c) {
    add_to_column(x, column_at(count, 0, w, stride, last), &c->r0.p0, &c->r4.p0);
    add_to_column(x, column_at(count, 1, w, stride, last), &c->r1.p0, &c->r5.p0);
    add_to_column(x, column_at(count, 2, w, stride, last), &c->r2.p0, &c->r6.p0);
    add_to_column(x, column_at(count, 3, w, stride, last), &c->r3.p0, &c->r7.p0);
    add_to_column(x, column_at(count, 4, w, stride, last), &c->r0.p1, &c->r4.p1);
    add_to_column(x, column_at(count, 5, w, stride, last), &c->r1.p1, &c->r5.p1);
    if (count <= 6) return;
    add_to_column(x, column_at(count, 6, w, stride, last), &c->r2.p1, &c->r6.p1);
    add_to_column(x, column_at(count, 7, w, stride, last), &c->r3.p1, &c->r7.p1);
    if (count <= 8) return;
    add_to_column(x, column_at(count, 8, w, stride, last), &c->r0.p2, &c->r4.p2);
    add_to_column(x, column_at(count, 9, w, stride, last), &c->r1.p2, &c->r5.p2);
    if (count <= 10) return;
    add_to_column(x, column_at(count, 10, w, stride, last), &c->r2.p2, &c->r6.p2);
    add_to_column(x, column_at(count, 11, w, stride, last), &c->r3.p2, &c->r7.p2);
}
/* clang-format on */

FB_INLINE vec column_totals(const tile_row *r0, const tile_row *r1, const tile_row *r2, const tile_row *r3) {
    tile_row x = {sum_to_quads(r0), sum_to_quads(r1), sum_to_quads(r2), sum_to_quads(r3)};
    transpose_in_quads(&x);
    return vec_add(vec_add(x.p0, x.p2), vec_add(x.p1, x.p3));
}

/* It reads a whole vector from each row of sums, and both before it writes, since they may be the same. */
FB_INLINE void end_two_rows(int cols, const tile_sums *c, float *upper, float *lower) {
    const row_pair sums = {vec_add(vec_load(upper), column_totals(&c->r0, &c->r1, &c->r2, &c->r3)),
                           vec_add(vec_load(lower), column_totals(&c->r4, &c->r5, &c->r6, &c->r7))};
    vec_store_first(upper, cols, sums.upper);
    vec_store_first(lower, cols, sums.lower);
}
