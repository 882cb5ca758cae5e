/* Dot products for sets with few registers. A square of two runs by two takes fewer loads than four by one,
 * and half as many from the activations, which are seldom aligned. */

/* The first two runs by the last two. */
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

/* Unless `ahead` is 0, it prefetches a run from there. */
FB_INLINE void square_tile(dot_runs runs, ptrdiff_t depth, vec mask, uintptr_t ahead, dot_places at,
                           float *sums) {
    tile_row c;
    c.p0 = c.p1 = c.p2 = c.p3 = vec_splat(0);
    ptrdiff_t k = 0;
    if (ahead) {
        do {
            prefetch_to_l2(ahead + k * sizeof(float));
            add_square_step(false, mask, runs, k, &c);
        } while ((k += 16) + 16 <= depth);
    } else {
        do
            add_square_step(false, mask, runs, k, &c);
        while ((k += 16) + 16 <= depth);
    }
    if (k < depth)
        add_square_step(true, mask, runs, depth - 16, &c);
    add_totals(&c, at, sums);
}

/* A piece of four runs that lie `apart` in the sums. Unless `next` is 0, the squares take turns to prefetch
 * that far beyond each. */
FB_INLINE void add_squares(dot_runs a, fb_runs few, int depth, vec mask, uintptr_t next, ptrdiff_t apart,
                           float *sums) {
    const dot_places at = {apart, few.sums_stride, few.sums_stride + apart};
    for (int done = 0; done + 2 <= few.count; done += 2) {
        const float *b0 = few.data + done * few.stride, *b1 = b0 + few.stride;
        for (int half = 0; half < 2; half++) {
            const dot_runs runs = {half ? a.r2 : a.r0, half ? a.r3 : a.r1, b0, b1};
            const uintptr_t ahead = next && done < 4 ? (uintptr_t)(done ? runs.r1 : runs.r0) + next : 0;
            square_tile(runs, depth, mask, ahead, at, sums + 2 * half * apart + done * few.sums_stride);
        }
    }
    if (few.count % 2) {
        few.data += (few.count - 1) * few.stride;
        dot_tile(AS_FLOAT32, 1, few, a, depth, (dot_prefetch){0}, (dot_places){apart, 2 * apart, 3 * apart},
                 sums + (few.count - 1) * few.sums_stride);
    }
}

static void add_square_dots(const fb_dots *dots) {
    const fb_dots d = *dots;
    const ptrdiff_t quarter = d.many.count / 4, stride = quarter * d.many.stride;
    const vec mask = tail_mask(d.depth);
    for (ptrdiff_t run = 0; run < quarter; run++) {
        fb_runs few = d.few;
        for (int k = 0, depth; k < d.depth; k += depth, few.data += depth) {
            depth = piece_depth(&d, k);
            const float *r0 = d.many.data + run * d.many.stride + k;
            const uintptr_t next =
                d.is_far && few.count > 3 ? bytes_to_later_piece(sizeof(float), &d, 1, k + depth) : 0;
            add_squares((dot_runs){r0, r0 + stride, r0 + 2 * stride, r0 + 3 * stride}, few, depth, mask, next,
                        quarter * d.many.sums_stride, d.sums + run * d.many.sums_stride);
        }
    }
    add_odd_dots(dots);
}
