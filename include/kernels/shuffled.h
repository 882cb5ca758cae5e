/* The plain kernel for a lone panel, whose other tiles wait for their loads, one for each FMA. Four of twelve
 * rows load four k at once instead, and shuffle them into place, which on Zen 5 has pipes of its own. */

enum { UPPER_ROWS = FB_SHUFFLED_TILE_ROWS - SLIM_TILE_ROWS };

/* Each quad of lanes holds the next four k of a row. */
FB_INLINE tile_row load_row_quads(const float *a, ptrdiff_t stride) {
    return (tile_row){vec_splat_quad(a), vec_splat_quad(a + stride), vec_splat_quad(a + 2 * stride),
                      vec_splat_quad(a + 3 * stride)};
}

/* The upper rows are those of the quads, and the lower ones start at `lower_a`. */
FB_INLINE void add_shuffled_operand(int k, const tile_row *quads, const float *lower_a, const cursor *at,
                                    tile_sums *upper, tile_sums *lower) {
    tile_row w;
    w.p0 = w.p1 = w.p2 = w.p3 = vec_load(at->weights + k * sizeof(vec));
    upper->r0.p0 = vec_fma(vec_splat_in_quads(quads->p0, k), w.p0, upper->r0.p0);
    upper->r1.p0 = vec_fma(vec_splat_in_quads(quads->p1, k), w.p0, upper->r1.p0);
    upper->r2.p0 = vec_fma(vec_splat_in_quads(quads->p2, k), w.p0, upper->r2.p0);
    upper->r3.p0 = vec_fma(vec_splat_in_quads(quads->p3, k), w.p0, upper->r3.p0);
    rows_add(FB_DECODE_F32, SLIM_TILE_ROWS, 1, lower_a + k, at->a_stride, &w, lower);
}

FB_INLINE void add_shuffled_segment(int length, const fb_plain *p, const float *lower_a, cursor *at,
                                    tile_sums *upper, tile_sums *lower) {
    for (int left = length & -FB_STEP, piece; left > 0; left -= piece) {
        piece = p->is_far ? (int)fb_min(left, FB_PANEL) : left;
        for (int row = 0; p->is_far && row < FB_SHUFFLED_TILE_ROWS; row++)
            prefetch_to_l2((uintptr_t)at->a + (p->lead + row * at->a_stride) * sizeof(float));
        for (const float *end = at->a + piece; at->a != end; at->a += FB_STEP, lower_a += FB_STEP) {
            const tile_row quads = load_row_quads(at->a, at->a_stride);
            add_shuffled_operand(0, &quads, lower_a, at, upper, lower);
            add_shuffled_operand(1, &quads, lower_a, at, upper, lower);
            add_shuffled_operand(2, &quads, lower_a, at, upper, lower);
            add_shuffled_operand(3, &quads, lower_a, at, upper, lower);
            at->weights += FB_STEP * sizeof(vec);
        }
    }
    cursor below = *at;
    below.a = lower_a;
    for (int left = length % FB_STEP; left > 0; left--) {
        add_dense_operand(FB_DECODE_F32, UPPER_ROWS, 1, at, upper);
        add_dense_operand(FB_DECODE_F32, SLIM_TILE_ROWS, 1, &below, lower);
    }
}

/* So many rows lie `above` the lower ones. If they are fewer than the upper ones, the two overlap. */
FB_INLINE void shuffled_tile(int above, const fb_plain *p) {
    cursor at = {.a = p->a, .a_stride = p->a_stride, .weights = p->weights};
    vec room[FB_SHUFFLED_TILE_ROWS];
    block_sums upper_sums = start_blocks(1, 0, p, room),
               lower_sums = start_blocks(1, 0, p, room + UPPER_ROWS);
    tile_sums upper, lower;
    tile_clear(&upper);
    tile_clear(&lower);
    for (int left = p->depth, length = p->block ? p->first_block : left;;
         length = (int)fb_min(p->block, left)) {
        add_shuffled_segment(length, p, at.a + above * at.a_stride, &at, &upper, &lower);
        if (!(left -= length))
            break;
        end_block(UPPER_ROWS, 1, 0, &upper_sums, &upper);
        end_block(SLIM_TILE_ROWS, 1, 0, &lower_sums, &lower);
    }
    if (p->block) {
        end_last_block(above, 1, p->cols, 0, 0, p, &upper_sums, &upper);
        end_last_block(SLIM_TILE_ROWS, 1, p->cols, above, 0, p, &lower_sums, &lower);
        return;
    }
    folding f = start_folding(1, 0, 1, &p->scales, 0, p->addend, p->sums);
    f.last_cols = p->cols;
    fold_rows(above, 1, &upper, &f);
    fold_rows(SLIM_TILE_ROWS, 1, &lower, &f);
}

/* It leaves up to one slim tile's rows, or exactly two tiles'. */
static void multiply_shuffled(fb_plain *plain) {
    fb_plain p = *plain; /* a copy, which no store can alias */
    if (!p.lead)
        p.lead = fb_max(FB_SHUFFLED_TILE_ROWS, p.far_rows) * p.a_stride;
    while (p.rows > SLIM_TILE_ROWS && p.rows != 2 * SLIM_TILE_ROWS) {
        const int above = (int)fb_min(p.rows - SLIM_TILE_ROWS, UPPER_ROWS);
        shuffled_tile(above, &p);
        fb_skip_rows(&p, above + SLIM_TILE_ROWS);
    }
    fb_skip_rows(plain, plain->rows - p.rows);
}
