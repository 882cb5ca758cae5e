/* The plain dot kernel for rows that are not pairs yet. Each tile makes them a little ahead of its dot
 * instructions, which hide that work. `panels` is a constant, and a lone one takes the rows in couples. */

enum {
    PAIRS_STRIDE = FB_DOT_CHUNK / 2 + FB_PANEL,
    PAIRING_PIECE = 2 * FB_PANEL, /* k */
    /* Rows seldom start on a line, and a load that spans two is slow unless both are in L1. */
    PAIRING_LEAD = 6 * PAIRING_PIECE,
};

FB_INLINE int rows_abreast(int panels) { return panels > 1 ? 1 : 2; }

FB_INLINE void add_paired_operand(int panels, cursor *at, tile_sums *c) {
    if (panels > 1)
        add_dense_operand(PLAIN_DECODER, dot_tile_rows(panels), panels, at, c);
    else
        add_to_couples(at, c);
}

/* Prefetches so many bytes `soon` into L1 and, unless that is 0, `later` into L2. */
FB_INLINE vec load_piece(code_kind kind, const char *source, ptrdiff_t soon, ptrdiff_t later) {
    tile_prefetch(kind_size(kind) / 2, (uintptr_t)source + soon, FB_LINE);
    if (later)
        tile_prefetch_to_l2(kind_size(kind) / 2, (uintptr_t)source + later, FB_LINE);
    return load_pairs(kind, source, PAIRING_PIECE);
}

/* Makes the piece from `k` on and meanwhile adds most of the one before it, since a burst of misses would
 * hold the tile up. */
FB_INLINE void pair_piece(code_kind kind, int panels, int k, const fb_plain *p, float *pairs, cursor *at,
                          tile_sums *c) {
    const int size = kind_size(kind), cols = p->unpaired.cols, abreast = rows_abreast(panels);
    const ptrdiff_t stride = p->unpaired.stride;
    const ptrdiff_t next = abreast * dot_tile_rows(panels) * stride; /* to the next tile's rows */
    const ptrdiff_t soon = PAIRING_LEAD * size + (k + PAIRING_LEAD < cols ? 0 : next - cols * size);
    const ptrdiff_t later = p->is_far ? next : 0;
    const char *source = (const char *)p->unpaired.address + k * size;
    for (const float *end = pairs + dot_tile_rows(panels) * at->a_stride; pairs != end;
         pairs += at->a_stride, source += abreast * stride) {
        const vec piece = load_piece(kind, source, soon, later);
        if (panels > 1)
            vec_store(pairs, piece);
        else
            store_couple(piece, load_piece(kind, source + stride, soon, later), pairs);
        if (k) {
            add_paired_operand(panels, at, c);
            add_paired_operand(panels, at, c);
        }
    }
}

FB_INLINE void pair_whole_piece(int panels, int k, const fb_plain *p, float *pairs, cursor *at,
                                tile_sums *c) {
    if (k + PAIRING_PIECE > p->unpaired.cols)
        return;
    if (p->unpaired.type == FB_FLOAT32)
        pair_piece(AS_FLOAT32, panels, k, p, pairs, at, c);
    else if (p->unpaired.type == FB_BFLOAT16)
        pair_piece(AS_BFLOAT16, panels, k, p, pairs, at, c);
    else
        pair_piece(AS_FLOAT16, panels, k, p, pairs, at, c);
}

static FB_NEVER_INLINE void pair_rest(const fb_unpaired *from, int rows, int k, fb_rows pairs) {
    make_pairs(from->type, (const char *)from->address + k * fb_formats[from->type].size, from->stride, rows,
               from->cols - k, 0, (fb_rows){pairs.data + k / 2, pairs.stride});
}

/* For the rest beyond the last whole piece. */
static FB_NEVER_INLINE void couple_rest(const fb_unpaired *from, int k) {
    float *pairs = from->pairs + k;
    pair_rest(from, COUPLED_ROWS, k, (fb_rows){pairs - k / 2, PAIRS_STRIDE});
    for (int row = 0; row < COUPLED_ROWS; row += 2, pairs += 2 * PAIRS_STRIDE)
        store_couple(vec_load(pairs), vec_load(pairs + PAIRS_STRIDE), pairs);
}

/* Ends a block or the last for the rows of a usual tile, which is the first or the second `half`. */
FB_INLINE void end_paired_rows(int panels, int half, bool is_last, const fb_plain *p, block_sums *blocks,
                               const tile_sums *sums) {
    if (half >= rows_abreast(panels))
        return;
    tile_sums c = *sums;
    if (panels == 1)
        uncouple_half(half, sums, &c);
    if (!is_last) {
        end_block(dot_tile_rows(panels), panels, 0, blocks, &c);
        return;
    }
    fb_plain tile = *p;
    fb_skip_rows(&tile, half * dot_tile_rows(panels));
    if (p->block)
        end_last_block(dot_tile_rows(panels), panels, last_columns(panels, tile.cols), 0, 0, &tile, blocks,
                       &c);
    else
        end_plain_tile(dot_tile_rows(panels), panels, true, &tile, &c);
}

/* For the one that starts at pair `k`. Whole pieces that need not stay take turns at two places, which leaves
 * L1 to the weights. */
FB_INLINE int place_of_piece(const fb_plain *p, int k) {
    return p->unpaired.pairs && 2 * k + PAIRING_PIECE <= p->unpaired.cols ? k & FB_PANEL : k;
}

/* The rest beyond the last whole piece must be pairs already. Blocks end where pieces do. */
FB_INLINE void pairing_tile(int panels, const fb_plain *p, fb_rows pairs) {
    cursor at = {.a = pairs.data,
                 .a_stride = panels > 1 ? pairs.stride : 2 * PAIRS_STRIDE,
                 .weights = p->weights,
                 .weights_stride = p->panel_stride};
    tile_sums c;
    tile_clear(&c);
    vec room[MOST_TILE_SUMS];
    block_sums upper_blocks = start_blocks(panels, 0, p, room);
    block_sums lower_blocks = start_blocks(panels, 0, p, room + TILE_ROWS);
    for (int k = -PAIRING_PIECE / 2, block_end = p->block ? p->first_block : p->depth; k < p->depth;) {
        if (k == block_end) {
            end_paired_rows(panels, 0, false, p, &upper_blocks, &c);
            end_paired_rows(panels, 1, false, p, &lower_blocks, &c);
            tile_clear(&c);
            block_end += p->block;
        }
        const float *end = at.a + (k < 0 ? 0 : fb_min(FB_PANEL, p->depth - k)) * rows_abreast(panels);
        k += PAIRING_PIECE / 2;
        float *place = pairs.data + place_of_piece(p, k) * rows_abreast(panels);
        pair_whole_piece(panels, 2 * k, p, place, &at, &c);
        while (at.a != end)
            add_paired_operand(panels, &at, &c);
        at.a = place;
    }
    end_paired_rows(panels, 0, true, p, &upper_blocks, &c);
    end_paired_rows(panels, 1, true, p, &lower_blocks, &c);
}

FB_INLINE fb_rows room_for_pairs(const fb_plain *p) {
    return p->unpaired.pairs ? (fb_rows){p->unpaired.pairs, PAIRS_STRIDE}
                             : (fb_rows){(float *)p->a, p->a_stride};
}

/* Couples can't stay in `a`, whose other readers take plain rows. */
static void multiply_pairing(const fb_plain *plain) {
    fb_plain p = *plain;
    const int panels = (int)fb_ceil_div(p.cols, FB_PANEL),
              rows = rows_abreast(panels) * dot_tile_rows(panels);
    const int whole = p.unpaired.cols & -PAIRING_PIECE;
    for (; p.rows >= rows && (panels > 1 || p.unpaired.pairs); fb_skip_rows(&p, rows)) {
        const fb_rows pairs = room_for_pairs(&p);
        if (whole < p.unpaired.cols && panels > 1)
            pair_rest(&p.unpaired, rows, whole, pairs);
        else if (whole < p.unpaired.cols)
            couple_rest(&p.unpaired, whole);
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
