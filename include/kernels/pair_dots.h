/* The dot instructions along k, for a narrow matrix; see fb_pair_dots. A tile has two rows by all columns, so
 * `a` is rounded only once. Column j of a row has its sum in panel j / 4 of the row's `r(j % 4)`. */

enum { PAIR_STEP = 2 * FB_PANEL /* k */, PAIR_DOTS_LEAD = 3072 /* bytes */ };

/* Something for each of the two rows. */
typedef struct {
    vec upper, lower;
} row_pair;

FB_INLINE void add_to_column(row_pair x, const uint8_t *weights, vec *upper, vec *lower) {
    const vec w = load_operand(true, weights);
    *upper = vec_dot(x.upper, w, *upper);
    *lower = vec_dot(x.lower, w, *lower);
}

/* The last of `count` columns is at `last`, which repeats the one before it if the real ones are odd. */
FB_INLINE const uint8_t *pair_column(int count, int column, const uint8_t *weights, ptrdiff_t stride,
                                     ptrdiff_t last) {
    return weights + (column == count - 1 ? last : column * stride);
}

/* clang-format off */
FB_INLINE void add_pair_step(int count, row_pair x, const uint8_t *w, ptrdiff_t stride, ptrdiff_t last,
                             tile_sums *c) {
    add_to_column(x, pair_column(count, 0, w, stride, last), &c->r0.p0, &c->r4.p0);
    add_to_column(x, pair_column(count, 1, w, stride, last), &c->r1.p0, &c->r5.p0);
    add_to_column(x, pair_column(count, 2, w, stride, last), &c->r2.p0, &c->r6.p0);
    add_to_column(x, pair_column(count, 3, w, stride, last), &c->r3.p0, &c->r7.p0);
    add_to_column(x, pair_column(count, 4, w, stride, last), &c->r0.p1, &c->r4.p1);
    add_to_column(x, pair_column(count, 5, w, stride, last), &c->r1.p1, &c->r5.p1);
    if (count <= 6) return;
    add_to_column(x, pair_column(count, 6, w, stride, last), &c->r2.p1, &c->r6.p1);
    add_to_column(x, pair_column(count, 7, w, stride, last), &c->r3.p1, &c->r7.p1);
    if (count <= 8) return;
    add_to_column(x, pair_column(count, 8, w, stride, last), &c->r0.p2, &c->r4.p2);
    add_to_column(x, pair_column(count, 9, w, stride, last), &c->r1.p2, &c->r5.p2);
    if (count <= 10) return;
    add_to_column(x, pair_column(count, 10, w, stride, last), &c->r2.p2, &c->r6.p2);
    add_to_column(x, pair_column(count, 11, w, stride, last), &c->r3.p2, &c->r7.p2);
}
/* clang-format on */

/* Paired as the weights are, each k with the one that is 16 further on. */
FB_INLINE vec load_like_weights(code_kind kind, const char *a, int depth) {
    return halves_as_pairs(halves_interleaved(bits(load_pairs(kind, a, depth))));
}

FB_INLINE row_pair load_row_pair(code_kind kind, const char *upper, ptrdiff_t apart, int depth) {
    return (row_pair){load_like_weights(kind, upper, depth), load_like_weights(kind, upper + apart, depth)};
}

FB_INLINE vec column_totals(const tile_row *r0, const tile_row *r1, const tile_row *r2, const tile_row *r3) {
    tile_row x = {sum_to_quads(r0), sum_to_quads(r1), sum_to_quads(r2), sum_to_quads(r3)};
    transpose_in_quads(&x);
    return vec_add(vec_add(x.p0, x.p2), vec_add(x.p1, x.p3));
}

/* Takes `row` and the one so many further on, which may be the same. */
FB_INLINE void pair_dots_tile(code_kind kind, int count, const fb_pair_dots *d, int row, int further) {
    const int size = kind_size(kind);
    const ptrdiff_t apart = further * d->a_stride, stride = d->column_stride, last = (d->cols - 1) * stride;
    const ptrdiff_t whole = (d->depth & -PAIR_STEP) * size, gap = d->a_stride - d->depth * size;
    const char *a = d->a + row * d->a_stride, *end = a + whole;
    const uint8_t *weights = d->weights;
    ptrdiff_t lead = gap ? fb_min(PAIR_DOTS_LEAD, whole) : PAIR_DOTS_LEAD;
    tile_sums c;
    tile_clear(&c);
    /* The last prefetches jump the gap to the next rows. */
    for (const char *stop = gap ? end - lead : end; a != end; stop = end, lead += gap)
        for (; a != stop; a += PAIR_STEP * size, weights += sizeof(vec)) {
            tile_prefetch(size / 2, (uintptr_t)a + lead, FB_LINE);
            tile_prefetch(size / 2, (uintptr_t)a + apart + lead, FB_LINE);
            add_pair_step(count, load_row_pair(kind, a, apart, PAIR_STEP), weights, stride, last, &c);
        }
    if (d->depth % PAIR_STEP)
        add_pair_step(count, load_row_pair(kind, a, apart, d->depth % PAIR_STEP), weights, stride, last, &c);

    float *upper = row_at(d->sums, row, 0), *lower = row_at(d->sums, row + further, 0);
    const row_pair sums = {vec_add(vec_load(upper), column_totals(&c.r0, &c.r1, &c.r2, &c.r3)),
                           vec_add(vec_load(lower), column_totals(&c.r4, &c.r5, &c.r6, &c.r7))};
    vec_store_first(upper, d->cols, sums.upper);
    vec_store_first(lower, d->cols, sums.lower);
}

/* The two rows lie far apart, so that each is in a long stream. */
FB_INLINE void pair_dots_of(code_kind kind, int count, const fb_pair_dots *d) {
    const int half = (d->rows + 1) / 2;
    for (int row = 0; row < half; row++)
        pair_dots_tile(kind, count, d, row, row + half < d->rows ? half : 0);
}

FB_INLINE void pair_dots(int count, const fb_pair_dots *d) {
    if (d->type == FB_BFLOAT16)
        pair_dots_of(AS_BFLOAT16, count, d);
    else if (d->type == FB_FLOAT16)
        pair_dots_of(AS_FLOAT16, count, d);
    else
        pair_dots_of(AS_FLOAT32, count, d);
}

static void multiply_pair_dots(const fb_pair_dots *dots) {
    /* clang-format off */
    switch ((dots->cols + 1) / 2) {
    case 3: pair_dots(6, dots); break;
    case 4: pair_dots(8, dots); break;
    case 5: pair_dots(10, dots); break;
    default: pair_dots(12, dots); break;
    }
    /* clang-format on */
}
