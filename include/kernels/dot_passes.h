/* Takes the runs of fb_dots through the tiles of dots.h, piece by piece, and says what those prefetch. */

/* Of the piece that starts at `k`. */
FB_INLINE int piece_depth(const fb_dots *d, int k) { return (int)fb_end_of_part(k, d->piece, d->depth) - k; }

/* So many runs of `many` in turn have first pieces of at least this `length` in all. */
FB_INLINE int turns_for(const fb_dots *d, int length) { return (int)fb_ceil_div(length, piece_depth(d, 0)); }

/* From a piece that ends at `end` to the next one, or after a run's last to the run that is so many `turns`
 * on. The distance is the same for all pieces if the runs lie end to end, so no part of them is left out. */
FB_INLINE uintptr_t bytes_to_later_piece(int size, const fb_dots *d, int turns, int end) {
    const ptrdiff_t skipped = end == d->depth ? turns * d->many.stride - d->depth : 0;
    return (uintptr_t)((piece_depth(d, 0) + skipped) * size);
}

/* At which so many passes prefetch a piece between them. */
FB_INLINE uintptr_t shared_pace(int size, int passes) { return (uintptr_t)fb_ceil_div(16 * size, passes); }

/* Pieces of four runs, by as many of `few` as a tile has room for. Each turn takes one, and then moves on by
 * the steps: to the next runs, or to the next piece of the same. */
typedef struct {
    const void *first_run;
    dot_places runs, at; /* of the others, and of their sums */
    fb_runs few;
    float *sums;
    ptrdiff_t run_step, few_step, sums_step;
    dot_prefetch ahead;
    int depth, turns;
} dot_pass;

FB_INLINE void end_dot_turn(int size, dot_pass *p) {
    p->first_run = run_at(size, p->first_run, p->run_step);
    p->few.data += p->few_step;
    p->sums += p->sums_step;
}

FB_INLINE void take_pass(code_kind kind, int count, bool loops, const dot_pass *pass) {
    if (count > DOT_WIDTH || (kind != AS_FLOAT32 && !WIDENS_RUNS))
        return;
    const int size = kind_size(kind);
    dot_pass p = *pass; /* a copy, which no store can alias */
    for (int left = loops ? p.turns : 1; left > 0; left--, end_dot_turn(size, &p)) {
        const dot_runs a = {p.first_run, run_at(size, p.first_run, p.runs.r1),
                            run_at(size, p.first_run, p.runs.r2), run_at(size, p.first_run, p.runs.r3)};
        dot_tile(kind, count, p.few, a, p.depth, p.ahead, p.at, p.sums);
    }
}

/* clang-format off */
/* Inlined, each would pay for setting up the others. Compilers also set up much before a loop, which only many
 * brief turns repay. So there are functions for one turn, and for all. */
#define DEFINE_PASS(kind, count, loops) \
    static FB_NEVER_INLINE void multiply_##kind##_dots_##count##_##loops(const dot_pass *p) { \
        take_pass(AS_##kind, count, loops, p); \
    }
#define NAME_PASS(kind, count, loops) [loops][count - 1] = multiply_##kind##_dots_##count##_##loops,
#define FOR_EACH_LOOP(f, kind) f(kind, 1, 1) f(kind, 2, 1) f(kind, 3, 1) f(kind, 4, 1)
#define FOR_EACH_PASS(f, kind) FOR_EACH_LOOP(f, kind) f(kind, 5, 0) f(kind, 6, 0)

FOR_EACH_PASS(DEFINE_PASS, FLOAT32) DEFINE_PASS(FLOAT32, 4, 0)
FOR_EACH_PASS(DEFINE_PASS, FLOAT16)
FOR_EACH_PASS(DEFINE_PASS, BFLOAT16)
#ifdef LOADS_FLOAT64
FOR_EACH_LOOP(DEFINE_PASS, FLOAT64)
#endif

static void (*const dot_passes[][2][6])(const dot_pass *) = {
    [FB_FLOAT32] = {FOR_EACH_PASS(NAME_PASS, FLOAT32) NAME_PASS(FLOAT32, 4, 0)},
    [FB_FLOAT16] = {FOR_EACH_PASS(NAME_PASS, FLOAT16)},
    [FB_BFLOAT16] = {FOR_EACH_PASS(NAME_PASS, BFLOAT16)},
#ifdef LOADS_FLOAT64
    [FB_FLOAT64] = {FOR_EACH_LOOP(NAME_PASS, FLOAT64)},
#endif
};
/* clang-format on */

/* Takes the turns that start at `k` of a run through all passes. They prefetch `next` bytes on, unless that
 * is 0 or the four runs lie unevenly. */
FB_INLINE void take_passes(int size, const fb_dots *d, int passes, int run, int k, uintptr_t next,
                           dot_pass *p) {
    const void *runs = size == 4 ? (const void *)d->many.data : d->codes;
    const bool is_even = p->runs.r3 == 3 * p->runs.r1;
    for (int pass = 0, done = 0; pass < passes; pass++, done += p->few.count) {
        p->first_run = run_at(size, runs, run * d->many.stride + k);
        p->few.data = d->few.data + done * d->few.stride + k;
        p->few.count = (int)fb_ceil_div(d->few.count - done, passes - pass);
        p->sums = d->sums + run * d->many.sums_stride + done * d->few.sums_stride;
        if (!is_even)
            p->ahead.to_l1 = 0;
        else if (d->reach == FB_REACH_FAR)
            p->ahead.to_l1 = next + (uintptr_t)(pass * (p->depth / 16)) * p->ahead.pace;
        else if (next && passes > 1)
            p->ahead.to_l2 = next + (uintptr_t)(pass % 2 * p->runs.r1 * size);
        const bool loops = p->few.count < 4 || (p->few.count == 4 && (p->turns > 4 || size != 4));
        for (int calls = loops ? 1 : p->turns; calls > 0; calls--, end_dot_turn(size, p))
            dot_passes[d->type][loops][p->few.count - 1](p);
    }
}

/* Several passes take as many runs at once as stay in L1. Runs of 16 bits are quicker to fetch again than
 * `few` is, so they need only stay in L2. */
FB_INLINE void take_in_passes(int size, const fb_dots *d, int passes, int first, int end, dot_pass *p) {
    const int at_once = turns_for(d, (size == 4 ? (d->is_far ? 2 : 3) : 64) * FB_CHUNK);
    /* The first pass catches up with the prefetches, so short runs get a longer lead. Others lack room in L1.
     */
    const int lead = d->depth < FB_CHUNK * 3 / 2 ? (int)fb_max(at_once, turns_for(d, 3 * FB_CHUNK)) : at_once;
    for (int run = first; run < end; run += at_once) {
        p->turns = (int)fb_min(at_once, end - run);
        for (int k = 0; k < d->depth; k += p->depth) {
            p->depth = piece_depth(d, k);
            take_passes(size, d, passes, run, k,
                        d->is_far ? bytes_to_later_piece(size, d, lead, k + p->depth) : 0, p);
        }
    }
}

/* If the runs have several pieces, the turns go along them, but for the last. */
FB_INLINE void take_in_one_pass(int size, const fb_dots *d, int first, int end, dot_pass *p) {
    const int whole = (int)fb_div(d->depth - FB_PANEL, d->piece);
    const uintptr_t gap = d->reach == FB_REACH_FAR ? (uintptr_t)((d->many.stride - d->depth) * size) : 0;
    if (whole) {
        p->run_step = p->few_step = d->piece;
        p->sums_step = 0;
    }
    for (int run = first; run < end; run += p->turns) {
        if (whole) {
            p->depth = d->piece;
            p->turns = whole;
            p->ahead.gap = 0;
            take_passes(size, d, 1, run, 0, FAR_BYTES, p);
        }
        p->depth = d->depth - whole * d->piece;
        p->turns = whole ? 1 : end - first;
        p->ahead.gap = gap;
        take_passes(size, d, 1, run, whole * d->piece, FAR_BYTES, p);
    }
}

/* Takes runs `first`, `first + apart` and so on of `many`, or its last in place of any beyond that, and then
 * moves each on by a run, for `turns` in all. */
static void add_dots_in_fours(const fb_dots *d, int first, int apart, int turns) {
    const int size = fb_formats[d->type].size;
    const int last = d->many.count - 1 - first, passes = (d->few.count - 1) / DOT_WIDTH + 1;
    const dot_places runs = {fb_min(apart, last), fb_min(2 * apart, last), fb_min(3 * apart, last)};
    dot_pass p;
    p.run_step = d->many.stride;
    p.few_step = 0;
    p.sums_step = d->many.sums_stride;
    p.runs = (dot_places){runs.r1 * p.run_step, runs.r2 * p.run_step, runs.r3 * p.run_step};
    p.at = (dot_places){runs.r1 * p.sums_step, runs.r2 * p.sums_step, runs.r3 * p.sums_step};
    p.few.stride = d->few.stride;
    p.few.sums_stride = d->few.sums_stride;
    p.ahead = (dot_prefetch){d->reach == FB_REACH_NEAR ? NEAR_BYTES : 0,
                             shared_pace(size, d->reach == FB_REACH_FAR ? passes : 1), 0, 0};
    if (passes > 1)
        take_in_passes(size, d, passes, first, first + turns, &p);
    else
        take_in_one_pass(size, d, first, first + turns, &p);
}

enum { MOST_PAIRED_PIECES = 128 };

/* Adds so many whole pieces of a lone dot product, and moves `d` on. They go in pairs that lie far apart, so
 * that each is in a long stream. Of an odd count, the middle one is taken twice. */
FB_INLINE void add_pieces_in_pairs(int count, fb_dots *d) {
    const int half = count / 2;
    const ptrdiff_t apart = half * d->piece;
    const float *x = d->many.data, *y = d->few.data;
    float totals[MOST_PAIRED_PIECES], pair[4];
    for (int piece = 0; piece + half < count; piece++) {
        vec first = vec_splat(0), second = first;
        for (const float *end = x + d->piece; x != end; x += 16, y += 16) {
            first = vec_fma(vec_load(x), vec_load(y), first);
            second = vec_fma(vec_load(x + apart), vec_load(y + apart), second);
        }
        vec_sum_lanes(first, second, first, second, pair);
        totals[piece] = pair[0];
        totals[piece + half] = pair[1];
    }
    FB_NO_UNROLLING
    for (int piece = 0; piece < count; piece++)
        *d->sums += totals[piece];
    d->many.data = x + apart;
    d->few.data = y + apart;
    d->depth -= count * d->piece;
}

/* The last run of `many` by a lone one of `few`. A piece at a time, it would wait for each FMA. */
static FB_NEVER_INLINE void add_lone_dot(fb_dots d) {
    d.many.data += (d.many.count - 1) * d.many.stride;
    d.sums += (d.many.count - 1) * d.many.sums_stride;
    d.many.count = 1;
    for (int whole = (int)fb_div(d.depth - FB_PANEL, d.piece); whole > 1; whole -= MOST_PAIRED_PIECES)
        add_pieces_in_pairs((int)fb_min(whole, MOST_PAIRED_PIECES), &d);
    add_dots_in_fours(&d, 0, 1, 1);
}

/* The runs beyond the last whole four. */
FB_INLINE void add_odd_dots(const fb_dots *dots) {
    const int odd = dots->many.count % 4;
    if (odd == 1 && dots->few.count == 1 && dots->depth > 2 * dots->piece && dots->type == FB_FLOAT32)
        add_lone_dot(*dots);
    else if (odd)
        add_dots_in_fours(dots, dots->many.count - odd, 1, 1);
}

/* The runs that are read at once lie far apart, so that each is a stream that the CPU prefetches. */
static void add_dots(const fb_dots *dots) {
    const int quarter = dots->many.count / 4;
    if (quarter)
        add_dots_in_fours(dots, 0, quarter, quarter);
    add_odd_dots(dots);
}
