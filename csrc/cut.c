/* Tries a few cuts, and estimates for each how long its busiest thread would take. */
#include "cut.h"
#include "gemm.h"

enum {
    UNITS_PER_THREAD = 16, /* spare ones even out threads that start late or run slowly */
    LOADING_PANELS = 1,    /* loading a block of `a` takes about as long as multiplying it by so many */
    TRIES = 3,
};

static const double LONE_HALF = 0.8; /* what its narrow tiles add, in panels */
static const double WORTH_A_CHANGE = 0.97;

typedef struct {
    fb_cut cut;
    double time;
} candidate;

static int unit_panels(bool has_halves) { return has_halves ? FB_GROUP / 2 : FB_GROUP; }

static int64_t units_across(const fb_cutting *c, bool has_halves) {
    return fb_ceil_div(c->panels, unit_panels(has_halves));
}

/* The last unit of each block may be short. */
static candidate estimate(const fb_cutting *c, fb_cut cut) {
    const int width = unit_panels(cut.has_halves);
    const int64_t across = units_across(c, cut.has_halves), blocks = fb_ceil_div(c->rows, cut.block_rows);
    const int64_t most = fb_ceil_div(blocks * across, c->threads);
    const int64_t panels = most * width - fb_div(most, across) * (across * width - c->panels) +
                           LOADING_PANELS * fb_ceil_div(most, across);
    return (candidate){cut, ((double)panels + (cut.has_halves ? LONE_HALF : 0)) *
                                (cut.block_rows + c->reading_rows)};
}

static void try_cut(const fb_cutting *c, fb_cut cut, candidate *best) {
    const candidate next = estimate(c, cut);
    if (next.time < WORTH_A_CHANGE * best->time)
        *best = next;
}

static void try_blocks(const fb_cutting *c, int64_t blocks, bool has_halves, candidate *best) {
    try_cut(c, (fb_cut){fb_block_rows(c->rows, blocks, c->tile_rows, true), has_halves}, best);
    if (c->has_shorter_tiles)
        try_cut(c, (fb_cut){fb_block_rows(c->rows, blocks, c->tile_rows, false), has_halves}, best);
}

/* Tries a few sizes of the largest share, from about what `blocks` give. For each, the most blocks that fit
 * are the best. */
static void try_shares(const fb_cutting *c, int64_t blocks, bool has_halves, candidate *best) {
    const int64_t across = units_across(c, has_halves);
    const int64_t least =
        fb_max(fb_ceil_div(c->fewest_blocks * across, c->threads), fb_div(blocks * across, c->threads));
    for (int64_t share = least; share < least + TRIES; share++)
        try_blocks(c, fb_div(share * c->threads, across), has_halves, best);
}

fb_cut fb_find_even_cut(const fb_cutting *c) {
    const int64_t wanted_blocks = fb_ceil_div((int64_t)UNITS_PER_THREAD * c->threads, units_across(c, false));
    const int64_t blocks = fb_max(c->fewest_blocks, fb_min(wanted_blocks, fb_div(c->rows, c->cheap_rows)));
    candidate best = estimate(c, (fb_cut){fb_block_rows(c->rows, blocks, c->tile_rows, true), false});
    const double even_time =
        (double)(c->panels + LOADING_PANELS) * (double)(c->rows + blocks * c->reading_rows) / c->threads;
    if (even_time < WORTH_A_CHANGE * best.time)
        try_shares(c, blocks, false, &best);
    if (even_time < WORTH_A_CHANGE * best.time) /* each thread then has rows of its own */
        try_blocks(c, fb_round_up(blocks, c->threads), false, &best);
    if (even_time < WORTH_A_CHANGE * best.time && c->may_halve)
        try_shares(c, blocks, true, &best);
    return best.cut;
}
