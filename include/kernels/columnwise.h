/* The kernel for a column-major `a`; fb_columnwise states what it computes. Its tile is the usual one with
 * the roles swapped: each "row" is a column of the weights, and each "panel" a vector of rows of `a`. */

enum { COLUMNWISE_VECTORS = TILE_PANELS(TILE_ROWS) };

/* Bytes from the first vector's rows to those of the others. */
typedef struct {
    ptrdiff_t p1, p2, p3;
} vector_places;

typedef enum { LOAD_LEVEL, ADD_LEVEL, STORE_LEVEL } level_move;

FB_INLINE void move_column(level_move move, float *level, tile_row *c) {
    tile_row x;
    if (move == STORE_LEVEL)
        row_store(COLUMNWISE_VECTORS, c, level, FB_PANEL);
    else
        row_load(COLUMNWISE_VECTORS, level, FB_PANEL, move == LOAD_LEVEL ? c : &x);
    if (move == ADD_LEVEL)
        *c = (tile_row){vec_add(x.p0, c->p0), vec_add(x.p1, c->p1), vec_add(x.p2, c->p2),
                        vec_add(x.p3, c->p3)};
}

/* clang-format off */
FB_INLINE void move_level(level_move move, int cols, float *level, ptrdiff_t stride, tile_sums *c) {
    move_column(move, level, &c->r0);
    if (cols > 1) move_column(move, level + stride, &c->r1);
    if (cols > 2) move_column(move, level + 2 * stride, &c->r2);
    if (cols > 3) move_column(move, level + 3 * stride, &c->r3);
    if (cols > 4) move_column(move, level + 4 * stride, &c->r4);
    if (cols > 5) move_column(move, level + 5 * stride, &c->r5);
}
/* clang-format on */

FB_INLINE void add_columnwise(int cols, bool prefetches, const char *a, vector_places at,
                              const float *weights, ptrdiff_t column_stride, tile_sums *c) {
    tile_row x;
    x.p0 = x.p1 = x.p2 = x.p3 = load_operand(cols > 1, a);
    if (COLUMNWISE_VECTORS > 1) {
        x.p1 = load_operand(cols > 1, a + at.p1);
        x.p2 = load_operand(cols > 1, a + at.p2);
        x.p3 = load_operand(cols > 1, a + at.p3);
    }
    if (prefetches)
        tile_prefetch(COLUMNWISE_VECTORS, (uintptr_t)a + 8 * FB_LINE, FB_LINE);
    rows_add(FB_DECODE_F32, cols, COLUMNWISE_VECTORS, weights, column_stride, &x, c);
}

FB_INLINE void take_chain(int cols, bool prefetches, const fb_columnwise *p, const fb_chain *chain,
                          ptrdiff_t offset, vector_places at, float *levels) {
    float *level = levels + chain->level * p->level_stride;
    tile_sums c;
    tile_clear(&c);
    if (chain->resumes)
        move_level(LOAD_LEVEL, cols, level, p->levels.stride, &c);
    const char *a = chain->a + offset;
    const float *weights = chain->weights + p->first_col * p->column_stride;
    int left = chain->depth;
    do {
        add_columnwise(cols, prefetches, a, at, weights, p->column_stride, &c);
        a += p->step * p->a_stride;
        weights += FB_PANEL;
    } while (--left);
    if (chain->tail)
        add_columnwise(cols, prefetches, a - chain->tail * p->a_stride, at, weights - chain->tail,
                       p->column_stride, &c);
    for (left = chain->merges; left > 0; left--)
        move_level(ADD_LEVEL, cols, level -= p->level_stride, p->levels.stride, &c);
    move_level(STORE_LEVEL, cols, level, p->levels.stride, &c);
}

FB_INLINE void columnwise_tiles(int cols, bool prefetches, fb_columnwise p) {
    if (cols > TILE_ROWS)
        return;
    const ptrdiff_t last = (p.rows - FB_PANEL) * (ptrdiff_t)sizeof(float);
    for (ptrdiff_t start = 0; start < last + FB_LINE; start += COLUMNWISE_VECTORS * FB_LINE) {
        const ptrdiff_t first = fb_min(start, last), room = last - first;
        const vector_places at = {fb_min(FB_LINE, room), fb_min(2 * FB_LINE, room),
                                  fb_min(3 * FB_LINE, room)};
        for (const fb_chain *chain = p.chains; chain != p.chains + p.count; chain++)
            take_chain(cols, prefetches, &p, chain, first, at, p.levels.data + start / 4);
    }
}

FB_INLINE void columnwise(bool prefetches, const fb_columnwise *p) {
    /* clang-format off */
    switch (p->cols) {
    case 1: columnwise_tiles(1, prefetches, *p); break;
    case 2: columnwise_tiles(2, prefetches, *p); break;
    case 3: columnwise_tiles(3, prefetches, *p); break;
    case 4: columnwise_tiles(4, prefetches, *p); break;
    case 5: columnwise_tiles(5, prefetches, *p); break;
    default: columnwise_tiles(6, prefetches, *p); break;
    }
    /* clang-format on */
}

static void multiply_columnwise(const fb_columnwise *p) {
    if (p->prefetches)
        columnwise(true, p);
    else
        columnwise(false, p);
}
