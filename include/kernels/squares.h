/* Long dot products for sets with few registers, whose tiles would wait for L2. Four runs of `many` are taken
 * from end to end, a stretch at a time, which stays in L1 for all of `few`. */

/* A lone run reads `many` only once. A lone pair prefetches nothing, so it changes between streams often. */
FB_INLINE int stretch_length(int few) { return FB_DOTS_PIECE / (few == 1 ? 1 : few < 4 ? 8 : 4); }

typedef struct {
    ptrdiff_t start, end;
    bool opens_piece, closes_piece;
    vec mask; /* for the tail */
} stretch;

/* The first two runs by the last two. That takes fewer loads than four by one, and half as many from the
 * activations, which are seldom aligned. */
FB_INLINE void add_square_step(bool is_tail, vec mask, dot_runs runs, ptrdiff_t k, tile_row *c) {
    const vec x0 = dot_operand(AS_FLOAT32, is_tail, mask, true, runs.r0, k),
              x1 = dot_operand(AS_FLOAT32, is_tail, mask, true, runs.r1, k);
    const vec w0 = dot_operand(AS_FLOAT32, is_tail, mask, true, runs.r2, k);
    c->p0 = vec_fma(x0, w0, c->p0);
    c->p1 = vec_fma(x1, w0, c->p1);
    const vec w1 = dot_operand(AS_FLOAT32, is_tail, mask, true, runs.r3, k);
    c->p2 = vec_fma(x0, w1, c->p2);
    c->p3 = vec_fma(x1, w1, c->p3);
}

/* A square, or else all four runs by a `lone` one. */
FB_INLINE void add_stretch_step(bool is_square, bool is_tail, vec mask, dot_runs runs, const float *lone,
                                ptrdiff_t k, tile_sums *c) {
    if (is_square)
        add_square_step(is_tail, mask, runs, k, &c->r0);
    else
        add_dot_step(AS_FLOAT32, 1, is_tail, mask, runs, (fb_runs){.data = lone}, k, c);
}

/* Within a piece, the chains wait in `kept` from one stretch to the next. Unless `ahead` is 0, it prefetches
 * a run from there. */
FB_INLINE void stretch_tile(bool is_square, const stretch *s, dot_runs runs, const float *lone,
                            uintptr_t ahead, float *kept, dot_places at, float *sums) {
    tile_sums c;
    tile_clear(&c);
    if (!s->opens_piece)
        c.r0 = (tile_row){vec_load(kept), vec_load(kept + 16), vec_load(kept + 32), vec_load(kept + 48)};
    ptrdiff_t k = s->start;
    if (is_square && ahead) {
        do {
            prefetch_to_l2(ahead + k * sizeof(float));
            add_stretch_step(is_square, false, s->mask, runs, lone, k, &c);
        } while ((k += 16) + 16 <= s->end);
    } else {
        do
            add_stretch_step(is_square, false, s->mask, runs, lone, k, &c);
        while ((k += 16) + 16 <= s->end);
    }
    if (k < s->end)
        add_stretch_step(is_square, true, s->mask, runs, lone, s->end - 16, &c);
    if (s->closes_piece)
        add_totals(&c.r0, at, sums);
    else
        row_store(4, &c.r0, kept, 16);
}

/* The runs of `a` lie `apart` in the sums. Unless `next` is 0, the squares take turns to prefetch that far
 * beyond each. */
FB_INLINE void add_stretch(const stretch *s, dot_runs a, fb_runs few, uintptr_t next, float *kept,
                           ptrdiff_t apart, float *sums) {
    const dot_places at = {apart, few.sums_stride, few.sums_stride + apart};
    for (int done = 0; done + 2 <= few.count; done += 2) {
        const float *b0 = few.data + done * few.stride, *b1 = b0 + few.stride;
        for (int half = 0; half < 2; half++, kept += 4 * 16) {
            const dot_runs runs = {half ? a.r2 : a.r0, half ? a.r3 : a.r1, b0, b1};
            const uintptr_t ahead = next && done < 4 ? (uintptr_t)(done ? runs.r1 : runs.r0) + next : 0;
            stretch_tile(true, s, runs, NULL, ahead, kept, at,
                         sums + 2 * half * apart + done * few.sums_stride);
        }
    }
    if (few.count % 2)
        stretch_tile(false, s, a, few.data + (few.count - 1) * few.stride, 0, kept,
                     (dot_places){apart, 2 * apart, 3 * apart}, sums + (few.count - 1) * few.sums_stride);
}

FB_INLINE void add_quarters(bool is_one_stretch, const fb_dots *dots, ptrdiff_t quarter) {
    FB_CACHE_ALIGNED float kept[4 * FB_MOST_NARROW_COLUMNS * 16];
    const fb_dots d = *dots;
    const ptrdiff_t stride = quarter * d.many.stride, length = stretch_length(d.few.count);
    const uintptr_t next = d.is_far && d.few.count > 3
                               ? (uintptr_t)(is_one_stretch ? d.many.stride : length) * sizeof(float)
                               : 0;
    stretch s;
    s.mask = tail_mask(d.depth);
    for (ptrdiff_t run = 0; run < quarter; run++) {
        const float *r0 = d.many.data + run * d.many.stride;
        const dot_runs a = {r0, r0 + stride, r0 + 2 * stride, r0 + 3 * stride};
        s.end = 0;
        do {
            s.start = s.end;
            s.end = is_one_stretch ? d.depth : fb_end_of_part(s.start, length, d.depth);
            s.opens_piece = is_one_stretch || s.start % FB_DOTS_PIECE == 0;
            s.closes_piece = s.end % FB_DOTS_PIECE == 0 || s.end == d.depth;
            add_stretch(&s, a, d.few, next, kept, quarter * d.many.sums_stride,
                        d.sums + run * d.many.sums_stride);
        } while (s.end != d.depth);
    }
}

static void add_long_dots(const fb_dots *dots) {
    const int quarter = dots->many.count / 4;
    if (dots->depth <= fb_min(2 * stretch_length(dots->few.count), FB_DOTS_PIECE))
        add_quarters(true, dots, quarter);
    else
        add_quarters(false, dots, quarter);
    add_odd_dots(dots);
}
