/* The plain dot kernel for rows that are not pairs yet. Each tile makes them a little ahead of its dot
 * instructions, which hide that work. */

enum {
    PAIRS_STRIDE = FB_DOT_CHUNK / 2 + FB_PANEL,
    PAIRING_ROWS = 2 * TILE_ROWS, /* the most at once */
    PAIRING_PIECE = 2 * FB_PANEL, /* k */
    /* Rows seldom start on a line, and a load that spans two is slow unless both are in L1. */
    PAIRING_LEAD = 3 * PAIRING_PIECE,
};

/* A lone panel takes two tiles together, as in multiply_tile_pairs. */
typedef struct {
    cursor upper, lower;
    tile_sums first, second;
} tile_pair;

FB_INLINE void add_to_pair(int panels, tile_pair *t) {
    add_dense_operand(PLAIN_DECODER, TILE_ROWS, panels, &t->upper, &t->first);
    if (panels == 1)
        add_dense_operand(PLAIN_DECODER, TILE_ROWS, panels, &t->lower, &t->second);
}

/* Makes the piece from `k` on and meanwhile adds most of the one before it, since a burst of misses would
 * hold the tile up. */
FB_INLINE void pair_piece(code_kind kind, int panels, int k, const fb_plain *p, fb_rows pairs, tile_pair *t) {
    const int size = kind_size(kind), cols = p->unpaired.cols, rows = panels > 1 ? TILE_ROWS : PAIRING_ROWS;
    const ptrdiff_t stride = p->unpaired.stride;
    const ptrdiff_t next = rows * stride; /* to the next tile's rows */
    const ptrdiff_t soon = PAIRING_LEAD * size + (k + PAIRING_LEAD < cols ? 0 : next - cols * size);
    const ptrdiff_t later = p->is_far ? next : 0;
    const char *source = (const char *)p->unpaired.address + k * size;
    pairs.data += k / 2;
    for (const float *end = row_at(pairs, rows, 0); pairs.data != end;
         pairs.data += pairs.stride, source += stride) {
        tile_prefetch(size / 2, (uintptr_t)source + soon, FB_LINE);
        if (later)
            tile_prefetch_to_l2(size / 2, (uintptr_t)source + later, FB_LINE);
        store_pairs(kind, source, PAIRING_PIECE, pairs.data);
        if (k) {
            add_to_pair(panels, t);
            if (panels > 1)
                add_to_pair(panels, t);
        }
    }
}

static FB_NEVER_INLINE void pair_rest(const fb_unpaired *from, int rows, int k, fb_rows pairs) {
    make_pairs(from->type, (const char *)from->address + k * fb_formats[from->type].size, from->stride, rows,
               from->cols - k, 0, (fb_rows){pairs.data + k / 2, pairs.stride});
}

FB_INLINE void pair_whole_piece(int panels, int k, const fb_plain *p, fb_rows pairs, tile_pair *t) {
    if (k + PAIRING_PIECE > p->unpaired.cols)
        return;
    if (p->unpaired.type == FB_FLOAT32)
        pair_piece(AS_FLOAT32, panels, k, p, pairs, t);
    else if (p->unpaired.type == FB_BFLOAT16)
        pair_piece(AS_BFLOAT16, panels, k, p, pairs, t);
    else
        pair_piece(AS_FLOAT16, panels, k, p, pairs, t);
}

FB_INLINE void end_pairing_tile(int panels, int row, const fb_plain *p, const block_sums *blocks,
                                const tile_sums *c) {
    fb_plain tile = *p;
    fb_skip_rows(&tile, row);
    if (p->block)
        end_last_block(TILE_ROWS, panels, last_columns(panels, tile.cols), 0, 0, &tile, blocks, c);
    else
        end_plain_tile(TILE_ROWS, panels, true, &tile, c);
}

/* The rest beyond the last whole piece must be pairs already. Blocks end where pieces do. */
FB_INLINE void pairing_tile(int panels, const fb_plain *p, fb_rows pairs) {
    if (panels == 1) /* it loads an activation for each dot, and keeps up only if that needs no index */
        pairs.stride = PAIRS_STRIDE;
    tile_pair t;
    t.upper = t.lower = (cursor){
        .a = pairs.data, .a_stride = pairs.stride, .weights = p->weights, .weights_stride = p->panel_stride};
    t.lower.a += TILE_ROWS * pairs.stride;
    tile_clear(&t.first);
    tile_clear(&t.second);
    vec room[MOST_TILE_SUMS];
    block_sums upper_blocks = start_blocks(panels, 0, p, room);
    block_sums lower_blocks = start_blocks(panels, 0, p, room + TILE_ROWS);
    for (int k = -PAIRING_PIECE / 2, block_end = p->block ? p->first_block : p->depth; k < p->depth;) {
        if (k == block_end) {
            end_block(TILE_ROWS, panels, 0, &upper_blocks, &t.first);
            if (panels == 1)
                end_block(TILE_ROWS, panels, 0, &lower_blocks, &t.second);
            block_end += p->block;
        }
        k += PAIRING_PIECE / 2;
        pair_whole_piece(panels, 2 * k, p, pairs, &t);
        for (const float *end = pairs.data + fb_min(k, p->depth); t.upper.a != end;)
            add_to_pair(panels, &t);
    }
    end_pairing_tile(panels, 0, p, &upper_blocks, &t.first);
    if (panels == 1)
        end_pairing_tile(panels, TILE_ROWS, p, &lower_blocks, &t.second);
}

FB_INLINE fb_rows room_for_pairs(const fb_plain *p) {
    return p->unpaired.pairs ? (fb_rows){p->unpaired.pairs, PAIRS_STRIDE}
                             : (fb_rows){(float *)p->a, p->a_stride};
}

static void multiply_pairing(const fb_plain *plain) {
    fb_plain p = *plain;
    const int panels = (int)fb_ceil_div(p.cols, FB_PANEL), rows = panels > 1 ? TILE_ROWS : PAIRING_ROWS;
    for (; p.rows >= rows && (panels > 1 || p.unpaired.pairs); fb_skip_rows(&p, rows)) {
        const fb_rows pairs = room_for_pairs(&p);
        if (p.unpaired.cols % PAIRING_PIECE)
            pair_rest(&p.unpaired, rows, p.unpaired.cols & -PAIRING_PIECE, pairs);
        /* clang-format off */
        switch (panels) {
        case 1: pairing_tile(1, &p, pairs); break;
        case 2: pairing_tile(2, &p, pairs); break;
        case 3: pairing_tile(3, &p, pairs); break;
        default: pairing_tile(4, &p, pairs); break;
        }
        /* clang-format on */
    }
    if (!p.rows)
        return;
    const fb_rows pairs = room_for_pairs(&p);
    pair_rest(&p.unpaired, p.rows, 0, pairs);
    fb_plain rest = p; /* `p` can then stay in registers */
    rest.a = pairs.data;
    rest.a_stride = pairs.stride;
    rest.is_far = false;
    (p.block ? multiply_plain_blocks : multiply_plain)(&rest);
}
