/* Dot products along k, for matrices too narrow to fill a panel's lanes; see narrow.c. */

#ifndef LOADS_WHOLE_LINES
#define LOADS_WHOLE_LINES false
#endif

typedef struct {
    const float *r0, *r1, *r2, *r3;
} dot_runs;

FB_INLINE vec dot_operand(bool is_tail, vec mask, bool is_shared, const float *floats) {
    return is_tail ? vec_and(vec_load(floats), mask) : load_operand(is_shared, floats);
}

FB_INLINE void add_products(const tile_row *x, vec w, tile_row *c) {
    c->p0 = vec_fma(x->p0, w, c->p0);
    c->p1 = vec_fma(x->p1, w, c->p1);
    c->p2 = vec_fma(x->p2, w, c->p2);
    c->p3 = vec_fma(x->p3, w, c->p3);
}

/* The tail overlaps the step before it, and `mask` clears the lanes that were counted there. */
FB_INLINE void add_dot_step(int count, bool is_tail, vec mask, dot_runs a, fb_runs few, ptrdiff_t k,
                            tile_sums *c) {
    tile_row x;
    x.p0 = dot_operand(is_tail, mask, count > 1, a.r0 + k);
    x.p1 = dot_operand(is_tail, mask, count > 1, a.r1 + k);
    x.p2 = dot_operand(is_tail, mask, count > 1, a.r2 + k);
    x.p3 = dot_operand(is_tail, mask, count > 1, a.r3 + k);
    /* clang-format off */
    add_products(&x, dot_operand(is_tail, mask, false, few.data + k), &c->r0);
    if (count > 1) add_products(&x, dot_operand(is_tail, mask, false, few.data + few.stride + k), &c->r1);
    if (count > 2) add_products(&x, dot_operand(is_tail, mask, false, few.data + 2 * few.stride + k), &c->r2);
    if (count > 3) add_products(&x, dot_operand(is_tail, mask, false, few.data + 3 * few.stride + k), &c->r3);
    /* clang-format on */
}

FB_INLINE vec last_lanes(int count) {
    static const int32_t lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vec_if_greater_bits(vec_load(lanes), vec_splat_bits(15u - count), vec_splat_bits(~0u),
                               vec_splat(0));
}

/* The four runs of `many` that are read at once. Those beyond its end repeat its last. */
typedef struct {
    ptrdiff_t first, apart, last;
} dot_places;

FB_INLINE const float *run_at(const fb_runs *many, dot_places at, int index) {
    return many->data + fb_min(at.first + index * at.apart, at.last) * many->stride;
}

FB_INLINE void add_totals(const tile_row *c, dot_places at, float *sums, ptrdiff_t stride) {
    float totals[4];
    vec_sum_lanes(c->p0, c->p1, c->p2, c->p3, totals);
    /* clang-format off */
    sums[at.first * stride] += totals[0];
    if (at.first + at.apart <= at.last) sums[(at.first + at.apart) * stride] += totals[1];
    if (at.first + 2 * at.apart <= at.last) sums[(at.first + 2 * at.apart) * stride] += totals[2];
    if (at.first + 3 * at.apart <= at.last) sums[(at.first + 3 * at.apart) * stride] += totals[3];
    /* clang-format on */
}

/* Rows seldom start on a line. A load of a whole line's length then spans two, which is slow unless both are
 * in L1. */
FB_INLINE void prefetch_runs(dot_runs a, ptrdiff_t k) {
    if (!LOADS_WHOLE_LINES)
        return;
    const uintptr_t ahead = k * sizeof(float) + 256;
    prefetch((uintptr_t)a.r0 + ahead);
    prefetch((uintptr_t)a.r1 + ahead);
    prefetch((uintptr_t)a.r2 + ahead);
    prefetch((uintptr_t)a.r3 + ahead);
}

/* For `count` runs of `few`, from `first` on. */
FB_INLINE void dot_tile(int count, int first, const fb_dots *d, vec mask, dot_runs a, dot_places at) {
    fb_runs few = d->few;
    few.data += first * few.stride;
    tile_sums c;
    tile_clear(&c);
    for (ptrdiff_t k = 0; k + 16 <= d->depth; k += 16) {
        prefetch_runs(a, k);
        add_dot_step(count, false, mask, a, few, k, &c);
    }
    if (d->depth % 16)
        add_dot_step(count, true, mask, a, few, d->depth - 16, &c);

    float *sums = d->sums + first * few.sums_stride;
    /* clang-format off */
    add_totals(&c.r0, at, sums, d->many.sums_stride);
    if (count > 1) add_totals(&c.r1, at, sums + few.sums_stride, d->many.sums_stride);
    if (count > 2) add_totals(&c.r2, at, sums + 2 * few.sums_stride, d->many.sums_stride);
    if (count > 3) add_totals(&c.r3, at, sums + 3 * few.sums_stride, d->many.sums_stride);
    /* clang-format on */
}

/* The runs that are read at once lie far apart, so that each is a stream that the CPU prefetches. */
static void add_dots(const fb_dots *dots) {
    const fb_dots d = *dots;           /* a copy, which no store can alias */
    const int widest = TILE_PANELS(4); /* as many sums as a tile of four rows has */
    const vec mask = last_lanes(d.depth % 16);
    for (dot_places at = {0, (d.many.count + 3) / 4, d.many.count - 1}; at.first < at.apart; at.first++) {
        const dot_runs a = {run_at(&d.many, at, 0), run_at(&d.many, at, 1), run_at(&d.many, at, 2),
                            run_at(&d.many, at, 3)};
        for (int first = 0; first < d.few.count; first += widest) {
            /* clang-format off */
            switch (widest == 1 ? 1 : fb_min(d.few.count - first, widest)) {
            case 1: dot_tile(1, first, &d, mask, a, at); break;
            case 2: dot_tile(2, first, &d, mask, a, at); break;
            case 3: dot_tile(3, first, &d, mask, a, at); break;
            default: dot_tile(4, first, &d, mask, a, at); break;
            }
            /* clang-format on */
        }
    }
}
