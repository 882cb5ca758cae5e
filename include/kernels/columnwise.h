/* The kernel for a column-major `a`; fb_columnwise states what it computes. Its tile is the usual one with
 * the roles swapped: each "row" is a column of the weights, and each "panel" a vector of rows of `a`. */

enum { COLUMNWISE_VECTORS = TILE_PANELS(TILE_ROWS) };

/* Bytes from the first vector's rows to those of the others. */
typedef struct {
    ptrdiff_t p1, p2, p3;
} vector_places;

typedef enum { LOAD_LEVEL, ADD_LEVEL, STORE_LEVEL } level_move;

FB_INLINE void add_column(const tile_row *x, tile_row *c) {
    *c = (tile_row){vec_add(x->p0, c->p0), vec_add(x->p1, c->p1), vec_add(x->p2, c->p2),
                    vec_add(x->p3, c->p3)};
}

FB_INLINE void move_column(level_move move, float *level, tile_row *c) {
    tile_row x;
    if (move == STORE_LEVEL)
        row_store(COLUMNWISE_VECTORS, c, level, FB_PANEL);
    else
        row_load(COLUMNWISE_VECTORS, level, FB_PANEL, move == LOAD_LEVEL ? c : &x);
    if (move == ADD_LEVEL)
        add_column(&x, c);
}

/* clang-format off */
FB_INLINE void move_level(level_move move, int cols, float *level, ptrdiff_t stride, tile_sums *c) {
    move_column(move, level, &c->r0);
    move_column(move, level + stride, &c->r1);
    if (cols > 2) move_column(move, level + 2 * stride, &c->r2);
    if (cols > 3) move_column(move, level + 3 * stride, &c->r3);
    if (cols > 4) move_column(move, level + 4 * stride, &c->r4);
    if (cols > 5) move_column(move, level + 5 * stride, &c->r5);
}
/* clang-format on */

/* Where a chain is. */
typedef struct {
    const char *a;
    const float *weights;
    vector_places at;
} chain_place;

/* Takes the k that lies so many `further` on. */
FB_INLINE void add_columnwise(int cols, int further, const fb_columnwise *p, chain_place x, tile_sums *c) {
    const char *a = x.a + further * p->branch.a_stride;
    tile_row v;
    v.p0 = v.p1 = v.p2 = v.p3 = load_operand(true, a);
    if (COLUMNWISE_VECTORS > 1) {
        v.p1 = load_operand(true, a + x.at.p1);
        v.p2 = load_operand(true, a + x.at.p2);
        v.p3 = load_operand(true, a + x.at.p3);
    }
    if (p->prefetches)
        tile_prefetch(COLUMNWISE_VECTORS, (uintptr_t)a + 8 * FB_LINE, FB_LINE);
    rows_add(FB_DECODE_F32, cols, COLUMNWISE_VECTORS, x.weights + further, p->column_stride, &v, c);
}

/* Adds up `together` chains, one or two, in `c`, the first of which starts so many k into the branch. */
/* clang-format off */
FB_INLINE void add_chains(int cols, int together, const fb_columnwise *p, chain_place x, int start,
                          tile_sums *c) {
    const fb_branch *b = &p->branch;
    tile_sums second;
    tile_clear(&second);
    x.a += start * b->a_stride;
    x.weights += start;
    int left = b->depth;
    do {
        add_columnwise(cols, 0, p, x, c);
        if (together > 1) add_columnwise(cols, 8, p, x, &second);
        x.a += b->a_step;
        x.weights += FB_PANEL;
    } while (--left);
    x.a -= b->a_tail;
    x.weights -= b->tail;
    if (start >= b->first_tail) add_columnwise(cols, 0, p, x, c);
    if (together > 1 && start + 8 >= b->first_tail) add_columnwise(cols, 8, p, x, &second);
    if (together > 1) add_column(&second.r0, &c->r0);
    if (together > 1) add_column(&second.r1, &c->r1);
}
/* clang-format on */

/* Sums that wait for others of the same branch have a place that all tiles share, and so stay in L1. */
FB_INLINE void take_branch(int cols, int together, const fb_columnwise *p, chain_place x, float *level,
                           float *waiting) {
    const fb_branch *b = &p->branch;
    const int line = COLUMNWISE_VECTORS * FB_PANEL;
    tile_sums c;
    for (int done = 0;; waiting += cols * line) {
        tile_clear(&c);
        if (together == 1 && b->resumes)
            move_level(LOAD_LEVEL, cols, level, p->levels.stride, &c);
        add_chains(cols, together, p, x, fb_chain_start(done), &c);
        for (int bit = together; done & bit; bit *= 2)
            move_level(ADD_LEVEL, cols, waiting -= cols * line, line, &c);
        if ((done += together) == b->count)
            break;
        move_level(STORE_LEVEL, cols, waiting, line, &c);
    }
    for (int below = b->level - 1; below >= b->level - b->merges; below--) {
        level -= p->level_stride;
        const fb_rows sums = p->is_first && !below ? fb_no_sums : (fb_rows){level, p->levels.stride};
        move_level(ADD_LEVEL, cols, sums.data, sums.stride, &c);
    }
    move_level(STORE_LEVEL, cols, level, p->levels.stride, &c);
}

FB_INLINE void columnwise_tiles(int cols, int together, fb_columnwise p, float *waiting) {
    if (cols > TILE_ROWS)
        return;
    const ptrdiff_t last = (p.rows - FB_PANEL) * (ptrdiff_t)sizeof(float);
    float *level = p.levels.data + p.branch.level * p.level_stride;
    for (ptrdiff_t start = 0; start < last + FB_LINE; start += COLUMNWISE_VECTORS * FB_LINE) {
        const ptrdiff_t first = fb_min(start, last), room = last - first;
        const vector_places at = {fb_min(FB_LINE, room), fb_min(2 * FB_LINE, room),
                                  fb_min(3 * FB_LINE, room)};
        take_branch(cols, together, &p, (chain_place){p.branch.a + first, p.branch.weights, at},
                    level + start / 4, waiting);
    }
}

/* Starting and ending a short chain takes longer than its few FMAs, so two share that. */
static void multiply_columnwise(const fb_columnwise *p) {
    FB_CACHE_ALIGNED float waiting[4 * TILE_ROWS * COLUMNWISE_VECTORS * FB_PANEL];
    /* clang-format off */
    if (p->branch.count >= 4 && p->cols == 2) columnwise_tiles(2, 2, *p, waiting);
    else switch (p->cols) {
    case 2: columnwise_tiles(2, 1, *p, waiting); break;
    case 3: columnwise_tiles(3, 1, *p, waiting); break;
    case 4: columnwise_tiles(4, 1, *p, waiting); break;
    case 5: columnwise_tiles(5, 1, *p, waiting); break;
    default: columnwise_tiles(6, 1, *p, waiting); break;
    }
    /* clang-format on */
}
