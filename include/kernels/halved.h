/* The plain kernel for a last tile whose last panel is at least half empty. A vector then holds the other
 * half for two rows. Blending their activations takes the place of an FMA, and on Zen 5 has pipes of its own.
 *
 * `whole` is the number of the other panels. Until a segment ends, such a vector is `p3` of the upper row. */

FB_INLINE void add_to_two_rows(int whole, const float *a, ptrdiff_t stride, const tile_row *w,
                               tile_row *upper, tile_row *lower) {
    row_add(FB_DECODE_F32, whole, a, w, upper);
    row_add(FB_DECODE_F32, whole, a + stride, w, lower);
    upper->p3 = vec_fma(vec_blend_halves(vec_splat(a[0]), vec_splat(a[stride])), w->p3, upper->p3);
}

FB_INLINE void add_halved_operands(int whole, int operands, cursor *at, tile_sums *c) {
    const ptrdiff_t stride = at->a_stride;
    const float *end = at->a + operands;
    FB_UNROLL_4
    for (; at->a != end; at->a++, at->weights += FB_LINE) {
        tile_row w;
        row_load(whole, (const float *)at->weights, at->weights_stride / (ptrdiff_t)sizeof(float), &w);
        w.p3 = vec_splat_half((const float *)(at->weights + whole * at->weights_stride));
        add_to_two_rows(whole, at->a, stride, &w, &c->r0, &c->r1);
        add_to_two_rows(whole, at->a + 2 * stride, stride, &w, &c->r2, &c->r3);
        add_to_two_rows(whole, at->a + 4 * stride, stride, &w, &c->r4, &c->r5);
    }
}

FB_INLINE void set_last_panel(int whole, vec sum, tile_row *c) {
    *(whole == 1 ? &c->p1 : whole == 2 ? &c->p2 : &c->p3) = sum;
}

FB_INLINE void part_two_rows(int whole, tile_row *upper, tile_row *lower) {
    set_last_panel(whole, vec_upper_half(upper->p3), lower);
    set_last_panel(whole, upper->p3, upper);
}

/* Leaves the chains where any other tile would have them. */
FB_INLINE void add_halved_segment(int whole, int length, const fb_plain *p, cursor *at, tile_sums *c) {
    tile_clear(c);
    do {
        const int piece = p->is_far ? (int)fb_min(length, FB_PANEL) : length;
        if (p->is_far)
            prefetch_later_rows(TILE_ROWS, p, at);
        add_halved_operands(whole, piece, at, c);
        length -= piece;
    } while (length);
    part_two_rows(whole, &c->r0, &c->r1);
    part_two_rows(whole, &c->r2, &c->r3);
    part_two_rows(whole, &c->r4, &c->r5);
}

FB_INLINE void halved_tile(int whole, const fb_plain *p) {
    const int panels = whole + 1, last_cols = p->cols - whole * FB_PANEL;
    cursor at = {
        .a = p->a, .a_stride = p->a_stride, .weights = p->weights, .weights_stride = p->panel_stride};
    for (int row = 0; p->prefetches_result && row < TILE_ROWS; row++)
        tile_prefetch(panels, (uintptr_t)row_at(p->result, row, 0) + 63, FB_LINE);

    vec room[MOST_TILE_SUMS];
    block_sums sums = start_blocks(panels, 0, p, room);
    tile_sums c;
    for (int left = p->depth, length = p->block ? p->first_block : left;;
         length = (int)fb_min(p->block, left)) {
        add_halved_segment(whole, length, p, &at, &c);
        if (!(left -= length))
            break;
        end_block(TILE_ROWS, panels, 0, &sums, &c);
    }
    if (p->block)
        end_last_block(TILE_ROWS, panels, last_cols, 0, 0, p, &sums, &c);
    else
        tile_fold(TILE_ROWS, panels, 0, 1, &p->scales, 0, p->addend, p->sums, last_cols, false, &c);
}

/* It leaves no rows or at least four, since a shorter tile waits for its own sums. */
FB_INLINE void halved_tiles(int whole, fb_plain *plain) {
    fb_plain p = *plain; /* a copy, which no store can alias */
    for (; p.rows == TILE_ROWS || p.rows >= TILE_ROWS + 4; fb_skip_rows(&p, TILE_ROWS))
        halved_tile(whole, &p);
    fb_skip_rows(plain, plain->rows - p.rows);
}

static void multiply_halved(fb_plain *plain) {
    /* clang-format off */
    switch (plain->cols / FB_PANEL) {
    case 1: halved_tiles(1, plain); break;
    case 2: halved_tiles(2, plain); break;
    default: halved_tiles(3, plain); break;
    }
    /* clang-format on */
}
