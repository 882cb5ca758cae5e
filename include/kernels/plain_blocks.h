/* The plain kernel for a chunk of several segments; see fb_plain. A tile takes them all in turn, so it reads
 * its rows in order, and the sums between them never leave L1. */

FB_INLINE void add_block(int rows, int panels, bool is_far, int length, const fb_plain *p, cursor *at,
                         tile_sums *c) {
    /* Short tiles are few, so they get a small loop. With one row, GCC would spill in it. */
    if (rows > 1 && rows < TILE_ROWS) {
        for (const float *end = at->a + length; at->a != end;)
            add_dense_operand(PLAIN_DECODER, rows, panels, at, c);
        return;
    }
    do {
        const int piece = is_far ? (int)fb_min(length, FB_PANEL) : length;
        if (is_far)
            prefetch_later_rows(rows, p, at);
        add_dense_operands(PLAIN_DECODER, rows, panels, piece, at, c);
        length -= piece;
    } while (length);
}

/* Where a tile's next block goes: partial = fma(chain, scales, from). */
typedef struct {
    fb_strips scales;
    fb_rows from, partial;
} block_sums;

/* `room` has a vector for each of the tile's sums. */
FB_INLINE block_sums start_blocks(int panels, int panel, const fb_plain *p, vec *room) {
    block_sums sums = {p->scales, {fb_no_sums.data, panels * FB_PANEL}, {(float *)room, panels * FB_PANEL}};
    sums.scales.data = strip_at(&p->scales, 0, panel);
    return sums;
}

FB_INLINE void end_block(int rows, int panels, int last_cols, block_sums *sums, tile_sums *c) {
    tile_fold(rows, panels, 0, 1, &sums->scales, 0, sums->from, sums->partial, last_cols, false, c);
    tile_clear(c);
    sums->from = sums->partial;
    sums->scales.data += sums->scales.row_stride;
}

/* For the tile that starts at this row and panel. */
FB_INLINE void end_last_block(int rows, int panels, int last_cols, int row, int panel, const fb_plain *p,
                              const block_sums *sums, const tile_sums *c) {
    const fb_rows to = {row_at(p->sums, row, panel), p->sums.stride};
    folding f = start_folding(panels, 0, 1, &sums->scales, 0, sums->from, to);
    f.last_cols = last_cols;
    f.has_total = true;
    f.total = (fb_rows){row_at(p->addend, row, panel), p->addend.stride};
    fold_rows(rows, panels, c, &f);
}

/* The edge is as for plain_tile. With masks, whole stores are the quicker until the last. */
FB_INLINE void blocks_tile(int rows, int panels, bool is_edge, int row, int panel, const fb_plain *p) {
    const int last_cols = is_edge ? last_columns(panels, p->cols - panel * FB_PANEL) : 0;
    cursor at = {.a = p->a + row * p->a_stride,
                 .a_stride = p->a_stride,
                 .weights = p->weights + panel * p->panel_stride,
                 .weights_stride = p->panel_stride};
    if (rows >= TILE_ROWS && p->prefetches_result && (panels > 1 || !is_edge))
        for (int i = 0; i < rows; i++)
            tile_prefetch(panels, (uintptr_t)row_at(p->result, row + i, panel) + 63, FB_LINE);

    vec room[MOST_TILE_SUMS];
    block_sums sums = start_blocks(panels, panel, p, room);
    tile_sums c;
    tile_clear(&c);
    for (int left = p->depth, length = p->first_block;; length = (int)fb_min(p->block, left)) {
        add_block(rows, panels, p->is_far && !panel, length, p, &at, &c);
        if (!(left -= length))
            break;
        end_block(rows, panels, MOST_EDGE_COLS == FB_PANEL / 2 ? last_cols : 0, &sums, &c);
    }
    end_last_block(rows, panels, last_cols, row, panel, p, &sums, &c);
}

FB_INLINE void blocks_rows(int rows, int row, const fb_plain *p) {
    if (rows > TILE_ROWS)
        return;
    const int width = TILE_PANELS(TILE_ROWS);
    int panel = 0, cols = p->cols;
    for (; cols > MOST_EDGE_COLS; panel += width, cols -= width * FB_PANEL)
        blocks_tile(rows, width, false, row, panel, p);
    /* clang-format off */
    if (width > 3 && cols > 3 * FB_PANEL) blocks_tile(rows, 4, true, row, panel, p);
    else if (width > 2 && cols > 2 * FB_PANEL) blocks_tile(rows, 3, true, row, panel, p);
    else if (width > 1 && cols > FB_PANEL) blocks_tile(rows, 2, true, row, panel, p);
    else if (MOST_EDGE_COLS > 0 && cols > 0) blocks_tile(rows, 1, true, row, panel, p);
    /* clang-format on */
}

static void multiply_plain_blocks(const fb_plain *p) {
    const int tallest = LONE_PANEL_ROWS;
    int row = 0;
    for (; tallest > TILE_ROWS && is_lone_panel(p->cols) && row + tallest <= p->rows; row += tallest)
        blocks_tile(tallest, 1, true, row, 0, p);
#ifdef SLIM_TILE_ROWS
    if (p->rows - row == 7 && is_lone_panel(p->cols)) {
        blocks_tile(7, 1, true, row, 0, p);
        return;
    }
#endif
    for (int rows; row < p->rows; row += rows) {
        rows = plain_tile_rows(p->rows - row);
        /* clang-format off */
        switch (rows) {
        case 1: blocks_rows(1, row, p); break;
        case 2: blocks_rows(2, row, p); break;
        case 3: blocks_rows(3, row, p); break;
        case 4: blocks_rows(4, row, p); break;
        case 5: blocks_rows(5, row, p); break;
        default: blocks_rows(6, row, p); break;
        }
        /* clang-format on */
    }
}
