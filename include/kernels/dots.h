/* Dot products along k, for matrices too narrow to fill a panel's lanes; see narrow.c. */

/* How many runs of `few` go with four of `many`, for as many sums as the tallest tile has. */
enum { DOT_WIDTH = TILE_PANELS(TILE_ROWS) > 1 ? TILE_ROWS * TILE_PANELS(TILE_ROWS) / 4 : 1 };

#ifdef ONLY_WIDENS /* such a set widens all operands into scratch */
enum { WIDENS_RUNS = false };
#else
enum { WIDENS_RUNS = true };
#endif

/* The four runs that are read at once. Their `kind` is a constant wherever it is a parameter. */
typedef struct {
    const void *r0, *r1, *r2, *r3;
} dot_runs;

FB_INLINE const void *run_at(int size, const void *run, ptrdiff_t k) { return (const char *)run + k * size; }

/* How far the sums of the others are from those of the first. */
typedef struct {
    ptrdiff_t r1, r2, r3;
} dot_places;

FB_INLINE vec dot_operand(code_kind kind, bool is_tail, vec mask, bool is_shared, const void *run,
                          ptrdiff_t k) {
    const void *source = run_at(kind_size(kind), run, k);
#ifdef LOADS_FLOAT64
    if (kind == AS_FLOAT64)
        return is_tail ? vec_and(vec_load_float64(source), mask) : vec_load_float64(source);
#endif
    const vec x = kind == AS_BFLOAT16  ? vec_shift_left(vec_load_u16(source), 16)
                  : kind == AS_FLOAT16 ? vec_load_float16(source)
                                       : load_operand(is_shared && !is_tail, source);
    return is_tail ? vec_and(x, mask) : x;
}

FB_INLINE void add_dot_run(int run, bool is_tail, vec mask, const tile_row *x, fb_runs few, ptrdiff_t k,
                           tile_row *c) {
    add_products(x, dot_operand(AS_FLOAT32, is_tail, mask, false, few.data + run * few.stride, k), c);
}

/* The tail overlaps the step before it, and `mask` clears the lanes that were counted there. */
FB_INLINE void add_dot_step(code_kind kind, int count, bool is_tail, vec mask, dot_runs a, fb_runs few,
                            ptrdiff_t k, tile_sums *c) {
    if (DOT_WIDTH == 1) { /* there is no room to load all four first */
        const vec w = dot_operand(AS_FLOAT32, is_tail, mask, true, few.data, k);
        c->r0.p0 = vec_fma(dot_operand(kind, is_tail, mask, false, a.r0, k), w, c->r0.p0);
        c->r0.p1 = vec_fma(dot_operand(kind, is_tail, mask, false, a.r1, k), w, c->r0.p1);
        c->r0.p2 = vec_fma(dot_operand(kind, is_tail, mask, false, a.r2, k), w, c->r0.p2);
        c->r0.p3 = vec_fma(dot_operand(kind, is_tail, mask, false, a.r3, k), w, c->r0.p3);
        return;
    }
    tile_row x;
    x.p0 = dot_operand(kind, is_tail, mask, count > 1, a.r0, k);
    x.p1 = dot_operand(kind, is_tail, mask, count > 1, a.r1, k);
    x.p2 = dot_operand(kind, is_tail, mask, count > 1, a.r2, k);
    x.p3 = dot_operand(kind, is_tail, mask, count > 1, a.r3, k);
    /* clang-format off */
    add_dot_run(0, is_tail, mask, &x, few, k, &c->r0);
    if (count > 1) add_dot_run(1, is_tail, mask, &x, few, k, &c->r1);
    if (count > 2) add_dot_run(2, is_tail, mask, &x, few, k, &c->r2);
    if (count > 3) add_dot_run(3, is_tail, mask, &x, few, k, &c->r3);
    if (count > 4) add_dot_run(4, is_tail, mask, &x, few, k, &c->r4);
    if (count > 5) add_dot_run(5, is_tail, mask, &x, few, k, &c->r5);
    /* clang-format on */
}

FB_INLINE vec tail_mask(int depth) {
    static const int32_t lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vec_if_greater_bits(vec_load(lanes), vec_splat_bits(15u - depth % 16), vec_splat_bits(~0u),
                               vec_splat(0));
}

/* All are read before any is written, so a run that is there twice counts once. */
FB_INLINE void add_totals(const tile_row *c, dot_places at, float *sums) {
    float totals[4];
    vec_sum_lanes(c->p0, c->p1, c->p2, c->p3, totals);
    const float s0 = sums[0], s1 = sums[at.r1], s2 = sums[at.r2], s3 = sums[at.r3];
    sums[0] = s0 + totals[0];
    sums[at.r1] = s1 + totals[1];
    sums[at.r2] = s2 + totals[2];
    sums[at.r3] = s3 + totals[3];
}

#ifdef HAS_MASKS
FB_INLINE vec sum_to_quads(const tile_row *c) { return vec_sum_to_quads(c->p0, c->p1, c->p2, c->p3); }

/* The same for up to four runs of `few`, whose sums lie side by side in rows that are `stride` apart. */
FB_INLINE void add_in_quads(int lanes, tile_row x, ptrdiff_t stride, float *sums) {
    transpose_in_quads(&x);
    const vec totals = vec_add(vec_add(x.p0, x.p2), vec_add(x.p1, x.p3));
    vec_store_quads(sums, stride, lanes, vec_add(vec_load_quads(sums, stride, lanes), totals));
}
#endif

FB_INLINE bool try_adding_in_quads(int count, fb_runs few, const tile_sums *c, dot_places at, float *sums) {
#ifdef HAS_MASKS
    if (count < 2 || few.sums_stride != 1 || !at.r1 || at.r3 != 3 * at.r1)
        return false;
    const vec none = vec_splat(0);
    add_in_quads(count == 2 ? 2 : 4,
                 (tile_row){sum_to_quads(&c->r0), sum_to_quads(&c->r1),
                            count > 2 ? sum_to_quads(&c->r2) : none, count > 3 ? sum_to_quads(&c->r3) : none},
                 at.r1, sums);
    if (count > 4)
        add_in_quads(2, (tile_row){sum_to_quads(&c->r4), count > 5 ? sum_to_quads(&c->r5) : none, none, none},
                     at.r1, sums + 4);
    return true;
#else
    (void)count, (void)few, (void)c, (void)at, (void)sums;
    return false;
#endif
}

enum { NEAR_BYTES = 1024, FAR_BYTES = 2048 }; /* see fb_reach */

/* What a tile prefetches, in bytes beyond the start of each run: into L1 from `to_l1` on, at this `pace` for
 * each step. For the last FAR_BYTES, that jumps the `gap` to the next run. Unless `to_l2` is 0, the first and
 * third run are also prefetched from there. */
typedef struct {
    uintptr_t to_l1, pace, gap, to_l2;
} dot_prefetch;

/* Takes the whole steps of runs that lie equally far apart, and returns where it stopped. Rows seldom start
 * on a line, and a load that spans two is slow unless both are in L1. */
FB_INLINE ptrdiff_t add_prefetched_steps(code_kind kind, int count, bool reaches_l2, fb_runs few, dot_runs a,
                                         ptrdiff_t depth, dot_prefetch ahead, tile_sums *c) {
    const ptrdiff_t apart = (const char *)a.r1 - (const char *)a.r0, whole = depth & -16;
    const char *run = a.r0;
    const float *end = few.data + whole;
    const float *stop = ahead.gap ? end - fb_min(FAR_BYTES / kind_size(kind), whole) : end;
    uintptr_t address = (uintptr_t)run + ahead.to_l1;
    for (; few.data != end; address += ahead.gap, stop = end) {
        for (; few.data != stop; few.data += 16, run += 16 * kind_size(kind), address += ahead.pace) {
            tile_prefetch(4, address, apart);
            if (kind == AS_FLOAT64)
                tile_prefetch(4, address + FB_LINE, apart);
            if (reaches_l2)
                tile_prefetch_to_l2(2, (uintptr_t)run + ahead.to_l2, 2 * apart);
            add_dot_step(kind, count, false, vec_splat(0),
                         (dot_runs){run, run + apart, run + 2 * apart, run + 3 * apart}, few, 0, c);
        }
    }
    return whole;
}

FB_INLINE void dot_tile(code_kind kind, int count, fb_runs few, dot_runs a, ptrdiff_t depth,
                        dot_prefetch ahead, dot_places at, float *sums) {
    tile_sums c;
    tile_clear(&c);
    ptrdiff_t k = 0;
    const bool prefetches = (LOADS_WHOLE_LINES || kind != AS_FLOAT32) && ahead.to_l1;
    if (prefetches && count > 2 && ahead.to_l2) {
        k = add_prefetched_steps(kind, count, true, few, a, depth, ahead, &c);
    } else if (prefetches) {
        k = add_prefetched_steps(kind, count, false, few, a, depth, ahead, &c);
    } else {
        do
            add_dot_step(kind, count, false, vec_splat(0), a, few, k, &c);
        while ((k += 16) + 16 <= depth);
    }
    if (k < depth)
        add_dot_step(kind, count, true, tail_mask((int)depth), a, few, depth - 16, &c);
    if (try_adding_in_quads(count, few, &c, at, sums))
        return;

    /* clang-format off */
    add_totals(&c.r0, at, sums);
    if (count > 1) add_totals(&c.r1, at, sums + few.sums_stride);
    if (count > 2) add_totals(&c.r2, at, sums + 2 * few.sums_stride);
    if (count > 3) add_totals(&c.r3, at, sums + 3 * few.sums_stride);
    if (count > 4) add_totals(&c.r4, at, sums + 4 * few.sums_stride);
    if (count > 5) add_totals(&c.r5, at, sums + 5 * few.sums_stride);
    /* clang-format on */
}
