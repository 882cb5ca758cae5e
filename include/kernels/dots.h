/* Dot products along k, for matrices too narrow to fill a panel's lanes; see narrow.c. */

/* How many runs of `few` go with four of `many`, for as many sums as the tallest tile has. */
enum { DOT_WIDTH = TILE_PANELS(TILE_ROWS) > 1 ? TILE_ROWS * TILE_PANELS(TILE_ROWS) / 4 : 1 };

#ifdef ONLY_WIDENS /* such a set widens all operands into scratch */
enum { WIDENS_RUNS = false };
#else
enum { WIDENS_RUNS = true };
#endif

enum { NEAR_BYTES = 512, FAR_BYTES = 2048 }; /* see fb_reach */

/* The four runs that are read at once. Their `kind` is a constant wherever it is a parameter. */
typedef struct {
    const void *r0, *r1, *r2, *r3;
} dot_runs;

FB_INLINE const void *run_at(code_kind kind, const void *run, ptrdiff_t k) {
    return (const char *)run + k * kind_size(kind);
}

/* How far the sums of the others are from those of the first. */
typedef struct {
    ptrdiff_t r1, r2, r3;
} dot_places;

FB_INLINE vec dot_operand(code_kind kind, bool is_tail, vec mask, bool is_shared, const void *run,
                          ptrdiff_t k) {
    const void *source = run_at(kind, run, k);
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

/* The same for the first three or four runs of `few` at once. It declines unless their sums lie side by side,
 * and in rows that are equally far apart. Those have room for four. */
FB_INLINE bool try_adding_in_quads(int count, fb_runs few, const tile_sums *c, dot_places at, float *sums) {
#ifdef HAS_MASKS
    if (count < 3 || few.sums_stride != 1 || !at.r1 || at.r3 != 3 * at.r1)
        return false;
    tile_row x;
    x.p0 = vec_sum_to_quads(c->r0.p0, c->r0.p1, c->r0.p2, c->r0.p3);
    x.p1 = vec_sum_to_quads(c->r1.p0, c->r1.p1, c->r1.p2, c->r1.p3);
    x.p2 = vec_sum_to_quads(c->r2.p0, c->r2.p1, c->r2.p2, c->r2.p3);
    x.p3 = count > 3 ? vec_sum_to_quads(c->r3.p0, c->r3.p1, c->r3.p2, c->r3.p3) : vec_splat(0);
    transpose_in_quads(&x);
    const vec totals = vec_add(vec_add(x.p0, x.p2), vec_add(x.p1, x.p3));
    vec_store_quads(sums, at.r1, 4, vec_add(vec_load_quads(sums, at.r1, 4), totals));
    return true;
#else
    (void)count, (void)few, (void)c, (void)at, (void)sums;
    return false;
#endif
}

/* clang-format off */
FB_INLINE void move_chains(bool stores, float *chains, dot_places at, tile_row *c) {
    float *p1 = chains + at.r1 * 16, *p2 = chains + at.r2 * 16, *p3 = chains + at.r3 * 16;
    if (!stores) {
        *c = (tile_row){vec_load(chains), vec_load(p1), vec_load(p2), vec_load(p3)};
        return;
    }
    vec_store(chains, c->p0);
    vec_store(p1, c->p1);
    vec_store(p2, c->p2);
    vec_store(p3, c->p3);
}

/* Loads or `stores` those of a tile that has these sums. */
FB_INLINE void move_tile_chains(bool stores, int count, const fb_stretch *s, dot_places at, const float *sums,
                                tile_sums *c) {
    float *chains = s->chains + (sums - s->first_sum) * 16;
    move_chains(stores, chains, at, &c->r0);
    move_chains(stores, chains + 16, at, &c->r1);
    move_chains(stores, chains + 32, at, &c->r2);
    if (count > 3) move_chains(stores, chains + 48, at, &c->r3);
    if (count > 4) move_chains(stores, chains + 64, at, &c->r4);
    if (count > 5) move_chains(stores, chains + 80, at, &c->r5);
}
/* clang-format on */

/* Takes the whole steps from `k` up to `end`, and returns where it stopped. It prefetches each run `ahead`
 * bytes on, since rows seldom start on a line, and a load that spans two is slow unless both are in L1. */
FB_INLINE ptrdiff_t add_prefetched_steps(code_kind kind, int count, fb_runs few, dot_runs a, ptrdiff_t k,
                                         ptrdiff_t end, ptrdiff_t ahead, uintptr_t next, tile_sums *c) {
    for (; k + 16 <= end; k += 16) {
        const uintptr_t offset = (uintptr_t)(k * kind_size(kind) + ahead);
        prefetch((uintptr_t)a.r0 + offset);
        prefetch((uintptr_t)a.r1 + offset);
        prefetch((uintptr_t)a.r2 + offset);
        prefetch((uintptr_t)a.r3 + offset);
        if (count > 2 && next) {
            prefetch_to_l2((uintptr_t)run_at(kind, a.r0, k) + next);
            prefetch_to_l2((uintptr_t)run_at(kind, a.r2, k) + next);
        }
        add_dot_step(kind, count, false, vec_splat(0), a, few, k, c);
    }
    return k;
}

/* `next` is 0, or how far beyond the first and third run lies what is prefetched for later tiles. */
FB_INLINE void dot_tile(code_kind kind, int count, const fb_dots *d, fb_runs few, vec mask, dot_runs a,
                        uintptr_t next, dot_places at, float *sums) {
    const ptrdiff_t depth = d->depth, size = kind_size(kind), gap = (d->many.stride - depth) * size;
    tile_sums c;
    tile_clear(&c);
    const bool is_stretch = kind == AS_FLOAT32 && count > 2 && d->stretch;
    if (is_stretch && d->stretch->resumes)
        move_tile_chains(false, count, d->stretch, at, sums, &c);
    const bool prefetches = LOADS_WHOLE_LINES || kind != AS_FLOAT32;
    ptrdiff_t k = 0;
    if (prefetches && d->reach == FB_REACH_NEAR) {
        k = add_prefetched_steps(kind, count, few, a, k, depth, NEAR_BYTES, next, &c);
    } else if (prefetches && d->reach == FB_REACH_FAR) {
        if (gap)
            k = add_prefetched_steps(kind, count, few, a, k, depth - FAR_BYTES / size, FAR_BYTES, next, &c);
        k = add_prefetched_steps(kind, count, few, a, k, depth, FAR_BYTES + gap, next, &c);
    } else {
        do
            add_dot_step(kind, count, false, mask, a, few, k, &c);
        while ((k += 16) + 16 <= depth);
    }
    if (is_stretch && d->stretch->pauses) {
        move_tile_chains(true, count, d->stretch, at, sums, &c);
        return;
    }
    if (k < depth)
        add_dot_step(kind, count, true, mask, a, few, depth - 16, &c);

    /* clang-format off */
    if (!try_adding_in_quads(count, few, &c, at, sums)) {
        add_totals(&c.r0, at, sums);
        if (count > 1) add_totals(&c.r1, at, sums + few.sums_stride);
        if (count > 2) add_totals(&c.r2, at, sums + 2 * few.sums_stride);
        if (count > 3) add_totals(&c.r3, at, sums + 3 * few.sums_stride);
    }
    if (count > 4) add_totals(&c.r4, at, sums + 4 * few.sums_stride);
    if (count > 5) add_totals(&c.r5, at, sums + 5 * few.sums_stride);
    /* clang-format on */
}

#ifndef HAS_TABLE /* such a set borrows the rest */

/* One pass over `many`, with the runs of `few` that a tile has room for. Each of `many` is the first of a
 * tile's four, and the others are so many `runs` further. */
FB_INLINE void dot_pass(code_kind kind, int count, const fb_dots *dots, dot_places runs, uintptr_t next) {
    if (count > DOT_WIDTH)
        return;
    fb_dots d = *dots; /* a copy, which no store can alias */
    const ptrdiff_t stride = d.many.stride, sums_stride = d.many.sums_stride;
    const dot_places at = {runs.r1 * sums_stride, runs.r2 * sums_stride, runs.r3 * sums_stride};
    const vec mask = tail_mask(d.depth);
    const void *r0 = kind == AS_FLOAT32 ? (const void *)d.many.data : d.codes;
    for (; d.many.count--; r0 = run_at(kind, r0, stride), d.sums += sums_stride) {
        const dot_runs a = {r0, run_at(kind, r0, runs.r1 * stride), run_at(kind, r0, runs.r2 * stride),
                            run_at(kind, r0, runs.r3 * stride)};
        dot_tile(kind, count, &d, d.few, mask, a, next, at, d.sums);
    }
}

FB_INLINE void dots_of(code_kind kind, const fb_dots *dots, dot_places runs, uintptr_t next) {
    /* clang-format off */
    switch (dots->few.count) {
    case 1: dot_pass(kind, 1, dots, runs, next); break;
    case 2: dot_pass(kind, 2, dots, runs, next); break;
    case 3: dot_pass(kind, 3, dots, runs, next); break;
    case 4: dot_pass(kind, 4, dots, runs, next); break;
    case 5: dot_pass(kind, 5, dots, runs, next); break;
    default: dot_pass(kind, 6, dots, runs, next); break;
    }
    /* clang-format on */
}

/* Takes runs `first`, `first + apart` and so on of `many`, or its last in place of any beyond that, and then
 * moves each on by a run, for `turns` in all. Several passes take as many runs at once as stay in L1. Runs of
 * 16 bits are quicker to fetch again than `few` is, so they need only stay in L2. */
FB_INLINE void dots_in_fours(code_kind kind, const fb_dots *d, int first, int apart, int turns) {
    const int last = d->many.count - 1 - first, passes = (d->few.count - 1) / DOT_WIDTH + 1;
    const dot_places runs = {fb_min(apart, last), fb_min(2 * apart, last), fb_min(3 * apart, last)};
    const int width = d->few.count / passes, wider_passes = d->few.count % passes;
    const int length = kind == AS_FLOAT32 ? 2 * FB_CHUNK : 8 * FB_DOTS_PIECE;
    const int at_once = passes == 1 ? turns : (int)fb_ceil_div(length, d->depth);
    const uintptr_t run_bytes = d->is_far && passes > 1 ? (uintptr_t)d->many.stride * kind_size(kind) : 0;
    fb_dots part = *d;
    for (int run = first; run < first + turns; run += at_once) {
        if (kind == AS_FLOAT32)
            part.many.data = d->many.data + run * d->many.stride;
        else
            part.codes = run_at(kind, d->codes, run * d->many.stride);
        part.many.count = (int)fb_min(at_once, first + turns - run);
        for (int pass = 0, done = 0; pass < passes; pass++, done += part.few.count) {
            part.few.data = d->few.data + done * d->few.stride;
            part.few.count = width + (pass < wider_passes);
            part.sums = d->sums + run * d->many.sums_stride + done * d->few.sums_stride;
            dots_of(kind, &part, runs, (uintptr_t)(at_once + pass % 2 * runs.r1) * run_bytes);
        }
    }
}

static FB_NEVER_INLINE void multiply_float_dots(const fb_dots *d, int first, int apart, int turns) {
    dots_in_fours(AS_FLOAT32, d, first, apart, turns);
}

static FB_NEVER_INLINE void multiply_16_bit_dots(const fb_dots *d, int first, int apart, int turns) {
    if (d->type == FB_BFLOAT16)
        dots_in_fours(AS_BFLOAT16, d, first, apart, turns);
    else
        dots_in_fours(AS_FLOAT16, d, first, apart, turns);
}

FB_INLINE void add_dots_in_fours(const fb_dots *d, int first, int apart, int turns) {
    (!WIDENS_RUNS || d->type == FB_FLOAT32 ? multiply_float_dots : multiply_16_bit_dots)(d, first, apart,
                                                                                         turns);
}

/* The runs beyond the last whole four. */
FB_INLINE void add_odd_dots(const fb_dots *dots) {
    if (dots->many.count % 4)
        add_dots_in_fours(dots, dots->many.count / 4 * 4, 1, 1);
}

/* The runs that are read at once lie far apart, so that each is a stream that the CPU prefetches. */
static void add_dots(const fb_dots *dots) {
    const int quarter = dots->many.count / 4;
    if (quarter)
        add_dots_in_fours(dots, 0, quarter, quarter);
    add_odd_dots(dots);
}

#endif
