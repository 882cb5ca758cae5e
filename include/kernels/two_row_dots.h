/* fb_dots in the tiles of two_rows.h. Those of dots.h would pass twice over four rows, which with long pieces
 * don't stay in L1 beside the columns. */

enum { TWO_ROWS_LEAD = 256, TWO_FAR_ROWS_LEAD = 768 }; /* floats */

FB_INLINE row_pair load_two_rows(const float *upper, ptrdiff_t apart) {
    return (row_pair){load_operand(true, upper), load_operand(true, upper + apart)};
}

FB_INLINE void prefetch_two_rows(const float *upper, ptrdiff_t lead, ptrdiff_t apart) {
    tile_prefetch(2, (uintptr_t)upper + lead * sizeof(float), apart * (ptrdiff_t)sizeof(float));
}

/* Takes `row` and the one so many further on, which may be the same. `tails` has the columns' last vectors,
 * masked as in add_dot_step. */
FB_INLINE void two_row_tile(int count, const fb_dots *d, int row, int further, int k, int depth,
                            const vec *tails) {
    const ptrdiff_t apart = further * d->many.stride, gap = d->many.stride - depth, whole = depth & -FB_PANEL;
    const ptrdiff_t stride = d->few.stride * (ptrdiff_t)sizeof(float), last = (d->few.count - 1) * stride;
    const float *a = d->many.data + row * d->many.stride + k, *end = a + whole;
    const uint8_t *weights = (const uint8_t *)(d->few.data + k);
    ptrdiff_t lead = fb_min(d->is_far ? TWO_FAR_ROWS_LEAD : TWO_ROWS_LEAD, gap ? whole : INT32_MAX);
    tile_sums c;
    tile_clear(&c);
    /* The last prefetches jump the gap to the next rows. */
    for (const float *stop = gap ? end - lead : end; a != end; stop = end, lead += gap) {
        for (; a != stop; a += FB_PANEL, weights += sizeof(vec)) {
            prefetch_two_rows(a, lead, apart);
            add_to_columns(count, load_two_rows(a, apart), weights, stride, last, &c);
        }
        /* A row can touch two more lines than it has steps, and one that is missed holds the tile up. */
        prefetch_two_rows(a, lead - 1, apart);
        prefetch_two_rows(a, lead + depth % FB_PANEL - 1, apart);
    }
    if (depth > whole) {
        row_pair x = load_two_rows(a + (depth - whole - FB_PANEL), apart);
        x = (row_pair){vec_and(x.upper, tail_mask(depth)), vec_and(x.lower, tail_mask(depth))};
        add_to_columns(count, x, (const uint8_t *)tails, sizeof(vec),
                       (d->few.count - 1) * (ptrdiff_t)sizeof(vec), &c);
    }
    float *sums = d->sums + row * d->many.sums_stride;
    end_two_rows(d->few.count, &c, sums, sums + further * d->many.sums_stride);
}

/* The two rows lie far apart, so that each is in a long stream. */
FB_INLINE void two_row_tiles(int count, const fb_dots *d, int k, int depth, const vec *tails) {
    const int half = (d->many.count + 1) / 2;
    for (int row = 0; row < half; row++)
        two_row_tile(count, d, row, row + half < d->many.count ? half : 0, k, depth, tails);
}

static void multiply_two_row_dots(const fb_dots *d) {
    for (int k = 0, depth; k < d->depth; k += depth) {
        depth = piece_depth(d, k);
        vec tails[FB_MOST_TWO_ROW_COLUMNS];
        for (int col = 0; depth % FB_PANEL && col < d->few.count; col++)
            tails[col] =
                vec_and(vec_load(d->few.data + col * d->few.stride + k + depth - FB_PANEL), tail_mask(depth));
        if (d->few.count <= 8)
            two_row_tiles(8, d, k, depth, tails);
        else
            two_row_tiles(10, d, k, depth, tails);
    }
}
