/* Tries a few cuts, and estimates for each how long its busiest thread would take. */
#include "cut.h"

enum {
    UNITS_PER_THREAD = 16, /* spare ones even out threads that start late or run slowly */
    TRIES = 3,
};

static const double LONE_HALF = 0.4; /* what its narrow tiles add, in halves */
static const double WORTH_A_CHANGE = 0.97;

typedef struct {
    fb_cut cut;
    double time;
} candidate;

/* Reading the weights takes about as long as this many rows. */
static int reading_rows(const fb_cutting *c) { return c->cheap_rows / 4; }

static candidate estimate(const fb_cutting *c, fb_cut cut) {
    const int64_t units = fb_ceil_div(c->rows, cut.block_rows) * (cut.has_halves ? c->halves : c->groups);
    const double most = (double)fb_ceil_div(units, c->threads);
    return (candidate){cut,
                       (cut.has_halves ? most + LONE_HALF : 2 * most) * (cut.block_rows + reading_rows(c))};
}

static void try_cut(const fb_cutting *c, fb_cut cut, candidate *best) {
    const candidate next = estimate(c, cut);
    if (next.time < WORTH_A_CHANGE * best->time)
        *best = next;
}

/* Tries a few sizes of the largest share, from about what `blocks` give. For each, the most blocks that fit
 * are the best. */
static void try_shares(const fb_cutting *c, int64_t blocks, bool has_halves, candidate *best) {
    const int64_t across = has_halves ? c->halves : c->groups;
    const int64_t least =
        fb_max(fb_ceil_div(c->fewest_blocks * across, c->threads), fb_div(blocks * across, c->threads));
    for (int64_t share = least; share < least + TRIES; share++) {
        const int64_t fitting = fb_div(share * c->threads, across);
        try_cut(c, (fb_cut){fb_block_rows(c->rows, fitting, c->tile_rows, true), has_halves}, best);
        if (c->has_shorter_tiles)
            try_cut(c, (fb_cut){fb_block_rows(c->rows, fitting, c->tile_rows, false), has_halves}, best);
    }
}

fb_cut fb_find_even_cut(const fb_cutting *c) {
    const int64_t wanted_blocks = fb_ceil_div((int64_t)UNITS_PER_THREAD * c->threads, c->groups);
    const int64_t blocks = fb_max(c->fewest_blocks, fb_min(wanted_blocks, fb_div(c->rows, c->cheap_rows)));
    candidate best = estimate(c, (fb_cut){fb_block_rows(c->rows, blocks, c->tile_rows, true), false});
    const double even_time =
        2.0 * (double)c->groups * (double)(c->rows + blocks * reading_rows(c)) / c->threads;
    if (even_time < WORTH_A_CHANGE * best.time)
        try_shares(c, blocks, false, &best);
    if (even_time < WORTH_A_CHANGE * best.time && c->halves)
        try_shares(c, blocks, true, &best);
    return best.cut;
}
