/* The plain kernel for a last tile whose last panel is at least half empty. A vector then holds the other
 * half for two rows, or in a tile that `is_quartered` a quad for four. Blending their activations takes the
 * place of FMAs, and on Zen 5 has pipes of its own.
 *
 * `whole` is the number of the other panels. Until a segment ends, such a vector is `p3` of its first row. */

enum { SHORT_HALVED_ROWS = 4 };

#ifdef HAS_DOT
#define add_blended vec_dot
enum { FEWEST_WHOLE_PANELS = 2 }; /* with one, the dot instructions would wait for each other */
#else
#define add_blended vec_fma
enum { FEWEST_WHOLE_PANELS = 1 };
#endif

FB_INLINE void add_to_two_rows(int whole, const float *a, ptrdiff_t stride, const tile_row *w,
                               tile_row *upper, tile_row *lower) {
    row_add(PLAIN_DECODER, whole, a, w, upper);
    row_add(PLAIN_DECODER, whole, a + stride, w, lower);
    upper->p3 = add_blended(vec_blend_halves(vec_splat(a[0]), vec_splat(a[stride])), w->p3, upper->p3);
}

FB_INLINE void add_to_four_rows(int whole, const float *a, ptrdiff_t stride, const tile_row *w,
                                tile_sums *c) {
    rows_add(PLAIN_DECODER, 4, whole, a, stride, w, c);
    const vec upper = vec_blend_quads(vec_splat(a[0]), vec_splat(a[stride]));
    const vec lower = vec_blend_quads(vec_splat(a[2 * stride]), vec_splat(a[3 * stride]));
    c->r0.p3 = add_blended(vec_blend_halves(upper, lower), w->p3, c->r0.p3);
}

FB_INLINE void add_halved_operand(int rows, int whole, bool is_quartered, cursor *at, tile_sums *c) {
    const ptrdiff_t stride = at->a_stride;
    const float *last = (const float *)(at->weights + whole * at->weights_stride);
    tile_row w;
    row_load(whole, (const float *)at->weights, at->weights_stride / (ptrdiff_t)sizeof(float), &w);
    w.p3 = is_quartered ? vec_splat_quad(last) : vec_splat_half(last);
    if (is_quartered) {
        add_to_four_rows(whole, at->a, stride, &w, c);
    } else {
        add_to_two_rows(whole, at->a, stride, &w, &c->r0, &c->r1);
        add_to_two_rows(whole, at->a + 2 * stride, stride, &w, &c->r2, &c->r3);
    }
    if (rows > 4)
        add_to_two_rows(whole, at->a + 4 * stride, stride, &w, &c->r4, &c->r5);
    at->a++;
    at->weights += FB_LINE;
}

FB_INLINE void set_last_panel(int whole, vec sum, tile_row *c) {
    *(whole == 1 ? &c->p1 : whole == 2 ? &c->p2 : &c->p3) = sum;
}

FB_INLINE void part_two_rows(int whole, bool is_quartered, tile_row *upper, tile_row *lower) {
    set_last_panel(whole, is_quartered ? vec_second_quad(upper->p3) : vec_upper_half(upper->p3), lower);
    set_last_panel(whole, upper->p3, upper);
}

/* Leaves the chains where any other tile would have them. */
FB_INLINE void add_halved_segment(int rows, int whole, bool is_quartered, int length, const fb_plain *p,
                                  cursor *at, tile_sums *c) {
    const bool is_far = rows == TILE_ROWS && p->is_far;
    tile_clear(c);
    do {
        const int piece = is_far ? (int)fb_min(length, FB_PANEL) : length;
        if (is_far)
            prefetch_later_rows(rows, p, at);
        const float *end = at->a + piece;
        while (rows == TILE_ROWS && end - at->a > 1) {
            add_halved_operand(rows, whole, is_quartered, at, c);
            add_halved_operand(rows, whole, is_quartered, at, c);
        }
        while (at->a != end)
            add_halved_operand(rows, whole, is_quartered, at, c);
        length -= piece;
    } while (length);
    if (is_quartered)
        c->r2.p3 = vec_upper_half(c->r0.p3);
    part_two_rows(whole, is_quartered, &c->r0, &c->r1);
    part_two_rows(whole, is_quartered, &c->r2, &c->r3);
    part_two_rows(whole, false, &c->r4, &c->r5);
}

FB_INLINE void halved_tile(int rows, int whole, const fb_plain *p) {
    const int panels = whole + 1, last_cols = p->cols - whole * FB_PANEL;
    const int block = rows == TILE_ROWS ? p->block : 0;
    cursor at = {
        .a = p->a, .a_stride = p->a_stride, .weights = p->weights, .weights_stride = p->panel_stride};
    for (int row = 0; rows == TILE_ROWS && p->prefetches_result && row < rows; row++)
        tile_prefetch(panels, (uintptr_t)row_at(p->result, row, 0) + 63, FB_LINE);

    vec room[MOST_TILE_SUMS];
    block_sums sums = start_blocks(panels, 0, p, room);
    tile_sums c;
    for (int left = p->depth, length = block ? p->first_block : left;; length = (int)fb_min(block, left)) {
        if (whole > 1 && last_cols <= 4)
            add_halved_segment(rows, whole, true, length, p, &at, &c);
        else
            add_halved_segment(rows, whole, false, length, p, &at, &c);
        if (!(left -= length))
            break;
        end_block(rows, panels, 0, &sums, &c);
    }
    if (block)
        end_last_block(rows, panels, last_cols, 0, 0, p, &sums, &c);
    else if (!tile_round(rows, panels, last_cols, p, &c))
        tile_fold(rows, panels, 0, 1, &p->scales, 0, p->addend, p->sums, last_cols, false, &c);
}

/* It leaves no rows or at least three, since a shorter tile waits for its own sums. With one whole panel, so
 * would a short halved one. Those are few, so they go without blocks and prefetches. */
FB_INLINE void halved_tiles(int whole, fb_plain *plain) {
    if (whole < FEWEST_WHOLE_PANELS)
        return;
    fb_plain p = *plain; /* a copy, which no store can alias */
    for (; p.rows == TILE_ROWS || p.rows >= TILE_ROWS + 3; fb_skip_rows(&p, TILE_ROWS))
        halved_tile(TILE_ROWS, whole, &p);
    for (const int rows = SHORT_HALVED_ROWS;
         whole > FEWEST_WHOLE_PANELS && !p.block && (p.rows == rows || p.rows >= rows + 3);
         fb_skip_rows(&p, rows))
        halved_tile(rows, whole, &p);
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
