/* The dot instructions along k, for a narrow matrix; see fb_pair_dots. With the tiles of two_rows.h, `a` is
 * rounded only once. */

enum { PAIR_STEP = 2 * FB_PANEL /* k */, PAIR_DOTS_LEAD = 3072 /* bytes */ };

/* Paired as the weights are, each k with the one that is 16 further on. */
FB_INLINE vec load_like_weights(code_kind kind, const char *a, int depth) {
    return halves_as_pairs(halves_interleaved(bits(load_pairs(kind, a, depth))));
}

FB_INLINE row_pair load_row_pair(code_kind kind, const char *upper, ptrdiff_t apart, int depth) {
    return (row_pair){load_like_weights(kind, upper, depth), load_like_weights(kind, upper + apart, depth)};
}

FB_INLINE void prefetch_row_pair(code_kind kind, uintptr_t upper, ptrdiff_t apart) {
    tile_prefetch(kind_size(kind) / 2, upper, FB_LINE);
    tile_prefetch(kind_size(kind) / 2, upper + apart, FB_LINE);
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
    for (const char *stop = gap ? end - lead : end; a != end; stop = end, lead += gap) {
        for (; a != stop; a += PAIR_STEP * size, weights += sizeof(vec)) {
            prefetch_row_pair(kind, (uintptr_t)a + lead, apart);
            add_to_columns(count, load_row_pair(kind, a, apart, PAIR_STEP), weights, stride, last, &c);
        }
        prefetch_row_pair(kind, (uintptr_t)a + lead, apart); /* rows seldom end where a step's lines do */
    }
    if (d->depth % PAIR_STEP)
        add_to_columns(count, load_row_pair(kind, a, apart, d->depth % PAIR_STEP), weights, stride, last, &c);
    end_two_rows(d->cols, &c, row_at(d->sums, row, 0), row_at(d->sums, row + further, 0));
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
