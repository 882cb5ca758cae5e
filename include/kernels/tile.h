/* A tile's sums, in registers: adding operands to them, and folding them into memory.
 *
 * `decoder`, `rows`, `panels` and `widens` (whether the tile stores the operands that it decodes) are
 * constants, so the conditions on them vanish. They are plain arguments, since compilers fold those
 * sooner than the members of a struct. The sums have names instead of indices, and so stay in registers
 * without any loop being unrolled. */

/* How far along k a tile is. */
typedef struct {
    const float *a;
    const uint8_t *weights;
    float *widened;
    uintptr_t ahead;
    ptrdiff_t a_stride, weights_stride, widened_stride;
    ptrdiff_t a_apart; /* from panel to panel, in a tile of one row whose "panels" are segments of one */
} cursor;

/* Something for each panel of one row. */
typedef struct {
    vec p0, p1, p2, p3;
} tile_row;

typedef struct {
    tile_row r0, r1, r2, r3, r4, r5, r6, r7;
} tile_sums;

enum { MOST_TILE_SUMS = 24 }; /* that one tile_sums holds in any set, with quads too */

typedef struct {
    turn p0, p1, p2, p3;
} tile_turn;

/* clang-format off */
FB_INLINE void tile_load(fb_decoder decoder, int rows, int panels, const cursor *at, const decoding_aids *aids,
                         tile_turn *s) {
    turn_load(decoder, rows, 0, at->weights, aids, &s->p0);
    s->p1 = s->p2 = s->p3 = s->p0;
    if (panels > 1) turn_load(decoder, rows, 1, at->weights + at->weights_stride, aids, &s->p1);
    if (panels > 2) turn_load(decoder, rows, 2, at->weights + 2 * at->weights_stride, aids, &s->p2);
    if (panels > 3) turn_load(decoder, rows, 3, at->weights + 3 * at->weights_stride, aids, &s->p3);
}
/* clang-format on */

FB_INLINE vec multiply_add(fb_decoder decoder, const float *a, vec weights, vec sum) {
#ifdef HAS_DOT
    if (is_dot(decoder))
        return vec_dot_pairs(a, weights, sum);
#else
    (void)decoder;
#endif
    return vec_fma_scalar(*a, weights, sum);
}

FB_INLINE void add_products(const tile_row *x, vec w, tile_row *c) {
    c->p0 = vec_fma(x->p0, w, c->p0);
    c->p1 = vec_fma(x->p1, w, c->p1);
    c->p2 = vec_fma(x->p2, w, c->p2);
    c->p3 = vec_fma(x->p3, w, c->p3);
}

#ifdef QUAD_ROWS
/* In each quad of lanes, lane i of vector j changes places with lane j of vector i. */
FB_INLINE void transpose_in_quads(tile_row *x) {
    const vec even01 = vec_pick_in_quads(x->p0, x->p1, 0), odd01 = vec_pick_in_quads(x->p0, x->p1, 1);
    const vec even23 = vec_pick_in_quads(x->p2, x->p3, 0), odd23 = vec_pick_in_quads(x->p2, x->p3, 1);
    x->p0 = vec_pick_in_quads(even01, even23, 0);
    x->p1 = vec_pick_in_quads(odd01, odd23, 0);
    x->p2 = vec_pick_in_quads(even01, even23, 1);
    x->p3 = vec_pick_in_quads(odd01, odd23, 1);
}

/* Each vector gets one of the first `count` columns of FB_PANEL rows. */
FB_INLINE void load_transposed(const float *rows, ptrdiff_t stride, int count, tile_row *x) {
    x->p0 = vec_load_quads(rows, 4 * stride, count);
    x->p1 = vec_load_quads(rows + stride, 4 * stride, count);
    x->p2 = vec_load_quads(rows + 2 * stride, 4 * stride, count);
    x->p3 = vec_load_quads(rows + 3 * stride, 4 * stride, count);
    transpose_in_quads(x);
}
#endif

FB_INLINE void tile_clear(tile_sums *c) {
    c->r0.p0 = c->r0.p1 = c->r0.p2 = c->r0.p3 = vec_splat(0);
    c->r1 = c->r2 = c->r3 = c->r4 = c->r5 = c->r6 = c->r7 = c->r0;
}

/* clang-format off */
FB_INLINE void row_add(fb_decoder decoder, int panels, const float *a, const tile_row *w, tile_row *c) {
    c->p0 = multiply_add(decoder, a, w->p0, c->p0);
    if (panels > 1) c->p1 = multiply_add(decoder, a, w->p1, c->p1);
    if (panels > 2) c->p2 = multiply_add(decoder, a, w->p2, c->p2);
    if (panels > 3) c->p3 = multiply_add(decoder, a, w->p3, c->p3);
}

FB_INLINE void tile_decode(fb_decoder decoder, int panels, int k, const tile_turn *s, tile_row *w) {
    w->p0 = turn_row(decoder, &s->p0, k);
    w->p1 = panels > 1 ? turn_row(decoder, &s->p1, k) : w->p0;
    w->p2 = panels > 2 ? turn_row(decoder, &s->p2, k) : w->p0;
    w->p3 = panels > 3 ? turn_row(decoder, &s->p3, k) : w->p0;
}

FB_INLINE void row_load(int panels, const float *source, ptrdiff_t stride, tile_row *x) {
    x->p0 = x->p1 = x->p2 = x->p3 = vec_load(source);
    if (panels > 1) x->p1 = vec_load(source + stride);
    if (panels > 2) x->p2 = vec_load(source + 2 * stride);
    if (panels > 3) x->p3 = vec_load(source + 3 * stride);
}

FB_INLINE void row_store(int panels, const tile_row *w, float *target, ptrdiff_t stride) {
    vec_store(target, w->p0);
    if (panels > 1) vec_store(target + stride, w->p1);
    if (panels > 2) vec_store(target + 2 * stride, w->p2);
    if (panels > 3) vec_store(target + 3 * stride, w->p3);
}

FB_INLINE void rows_add(fb_decoder decoder, int rows, int panels, const float *a, ptrdiff_t stride,
                        const tile_row *w, tile_sums *c) {
    row_add(decoder, panels, a, w, &c->r0);
    if (rows > 1) row_add(decoder, panels, a + stride, w, &c->r1);
    if (rows > 2) row_add(decoder, panels, a + 2 * stride, w, &c->r2);
    if (rows > 3) row_add(decoder, panels, a + 3 * stride, w, &c->r3);
    if (rows > 4) row_add(decoder, panels, a + 4 * stride, w, &c->r4);
    if (rows > 5) row_add(decoder, panels, a + 5 * stride, w, &c->r5);
    if (rows > 6) row_add(decoder, panels, a + 6 * stride, w, &c->r6);
    if (rows > 7) row_add(decoder, panels, a + 7 * stride, w, &c->r7);
}

/* Adds operand `k` of a turn to every sum. */
FB_INLINE void tile_add(fb_decoder decoder, int rows, int panels, bool widens, int k, const cursor *at,
                        const tile_turn *s, tile_sums *c) {
    tile_row w;
    tile_decode(decoder, panels, k, s, &w);
    if (widens) row_store(panels, &w, at->widened + k * FB_PANEL, at->widened_stride);
    rows_add(decoder, rows, panels, at->a + k, at->a_stride, &w, c);
}
/* clang-format on */

FB_INLINE float *strip_at(const fb_strips *strips, int row, int panel) {
    return strips->data + row * strips->row_stride + panel * strips->panel_stride;
}

FB_INLINE float *row_at(fb_rows rows, int row, int panel) {
    return rows.data + row * rows.stride + panel * FB_PANEL;
}

#ifdef SHIFT_REORDERS_LANES
FB_INLINE void row_order_lanes(tile_row *c) {
    c->p0 = vec_in_lane_order(c->p0);
    c->p1 = vec_in_lane_order(c->p1);
    c->p2 = vec_in_lane_order(c->p2);
    c->p3 = vec_in_lane_order(c->p3);
}

/* Compilers drop the sums that the tile does not use. */
FB_INLINE void tile_order_lanes(tile_sums *c) {
    row_order_lanes(&c->r0);
    row_order_lanes(&c->r1);
    row_order_lanes(&c->r2);
    row_order_lanes(&c->r3);
    row_order_lanes(&c->r4);
    row_order_lanes(&c->r5);
}
#endif

/* What a scale of one and no sums so far make of a chain: only -0 changes. On Zen it takes no FMA's turn. */
FB_INLINE vec bare_sum(vec chain) { return vec_add(chain, vec_splat(0)); }

/* How many columns may be left for a tile at the edge. */
#if defined(HAS_MASKS)
enum { MOST_EDGE_COLS = TILE_PANELS(TILE_ROWS) * FB_PANEL - 1 };
#elif defined(HAS_HALF_PANELS)
enum { MOST_EDGE_COLS = FB_PANEL / 2 };
#else
enum { MOST_EDGE_COLS = 0 };
#endif

/* Stores at least the first `cols` lanes, and with masks no others. 0 stands for all. Without masks, any
 * other number is at most half of them. */
FB_INLINE void store_columns(float *target, int cols, vec sum) {
#if defined(HAS_MASKS)
    if (cols) {
        vec_store_first(target, cols, sum);
        return;
    }
#elif defined(HAS_HALF_PANELS)
    if (cols) {
        vec_store_first_half(target, sum);
        return;
    }
#endif
    (void)cols;
    vec_store(target, sum);
}

/* With masks it touches only those lanes, except for the dot instructions, where that is not worth the code.
 */
FB_INLINE vec load_columns(const float *source, int cols) {
#if defined(HAS_MASKS) && !defined(HAS_DOT)
    if (cols)
        return vec_load_only(source, cols);
#endif
    (void)cols;
    return vec_load(source);
}

/* Where a tile's chains go: to = total + fma(chain, scale, from). Its panels lie `apart` floats apart. */
typedef struct {
    tile_row scales;
    fb_rows from, to, total;
    ptrdiff_t apart;
    int last_cols; /* of the last panel, for store_columns */
    bool is_bare, starts_from_zero, has_total;
} folding;

FB_INLINE void fold(int panel, int panels, vec chain, vec scale, const folding *f) {
    const ptrdiff_t place = panel * f->apart;
    const int cols = panel == panels - 1 ? f->last_cols : 0;
    vec sum = f->is_bare            ? bare_sum(chain)
              : f->starts_from_zero ? vec_fma(chain, scale, vec_splat(0))
                                    : vec_fma(chain, scale, load_columns(f->from.data + place, cols));
    if (f->has_total)
        sum = vec_add(vec_load(f->total.data + place), sum);
    store_columns(f->to.data + place, cols, sum);
}

/* For every `spacing`-th panel from `first` on. */
FB_INLINE folding start_folding(int panels, int first, int spacing, const fb_strips *scales, int scale_row,
                                fb_rows from, fb_rows to) {
    folding f;
    f.from = (fb_rows){row_at(from, 0, first), from.stride};
    f.to = f.total = (fb_rows){row_at(to, 0, first), to.stride};
    f.apart = spacing * FB_PANEL;
    f.last_cols = 0;
    f.is_bare = f.starts_from_zero = f.has_total = false;
    row_load(panels, strip_at(scales, scale_row, first), spacing * scales->panel_stride, &f.scales);
    return f;
}

/* clang-format off */
FB_INLINE void row_fold(int panels, const tile_row *c, folding *f) {
    fold(0, panels, c->p0, f->scales.p0, f);
    if (panels > 1) fold(1, panels, c->p1, f->scales.p1, f);
    if (panels > 2) fold(2, panels, c->p2, f->scales.p2, f);
    if (panels > 3) fold(3, panels, c->p3, f->scales.p3, f);
    f->from.data += f->from.stride;
    f->to.data += f->to.stride;
    f->total.data += f->total.stride;
}

FB_INLINE void fold_rows(int rows, int panels, const tile_sums *c, folding *f) {
    row_fold(panels, &c->r0, f);
    if (rows > 1) row_fold(panels, &c->r1, f);
    if (rows > 2) row_fold(panels, &c->r2, f);
    if (rows > 3) row_fold(panels, &c->r3, f);
    if (rows > 4) row_fold(panels, &c->r4, f);
    if (rows > 5) row_fold(panels, &c->r5, f);
    if (rows > 6) row_fold(panels, &c->r6, f);
    if (rows > 7) row_fold(panels, &c->r7, f);
}
/* clang-format on */

/* Ends a segment. */
FB_INLINE void tile_fold(int rows, int panels, int first, int spacing, const fb_strips *scales, int scale_row,
                         fb_rows from, fb_rows to, int last_cols, bool is_bare, const tile_sums *c) {
    folding f = start_folding(panels, first, spacing, scales, scale_row, from, to);
    f.last_cols = last_cols;
    f.is_bare = is_bare;
    fold_rows(rows, panels, c, &f);
}

FB_INLINE void add_rows_to_total(int rows, int panels, int first, int spacing, const fb_segment *segment,
                                 const fb_tile *tile) {
    const fb_rows x = *segment->total, y = *segment->to, z = tile->sums;
    /* Many tiles have a copy, and unrolling those would swell the code. */
    FB_NO_UNROLLING
    for (int row = 0; row < rows; row++)
        for (int panel = 0, place = first; panel < panels; panel++, place += spacing)
            vec_store(row_at(z, row, place),
                      vec_add(vec_load(row_at(x, row, place)), vec_load(row_at(y, row, place))));
}

#ifdef HAS_DOT
/* One copy for most tiles keeps the wheel small. In the other sets, the call can change the tiles' loops for
 * the worse. */
static FB_NEVER_INLINE void add_any_tile_to_total(int rows, int panels, int first, int spacing,
                                                  const fb_segment *segment, const fb_tile *tile) {
    /* clang-format off */
    switch (panels) {
    case 1: add_rows_to_total(rows, 1, first, spacing, segment, tile); break;
    case 2: add_rows_to_total(rows, 2, first, spacing, segment, tile); break;
    case 3: add_rows_to_total(rows, 3, first, spacing, segment, tile); break;
    default: add_rows_to_total(rows, 4, first, spacing, segment, tile); break;
    }
    /* clang-format on */
}
#endif

FB_INLINE void tile_add_to_total(int rows, int panels, int first, int spacing, const fb_segment *segment,
                                 const fb_tile *tile) {
#ifdef HAS_DOT
    if (rows > 2) {
        add_any_tile_to_total(rows, panels, first, spacing, segment, tile);
        return;
    }
#endif
    add_rows_to_total(rows, panels, first, spacing, segment, tile);
}
