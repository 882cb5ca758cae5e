/* Cuts `out` into units, so that the threads finish together. A unit is a block of rows by a group of
 * columns, or by half of one. */
#ifndef FB_CUT_H
#define FB_CUT_H

#include "compiler.h"

typedef struct {
    int64_t rows, fewest_blocks;
    int64_t panels; /* across all columns */
    int threads, tile_rows;
    bool may_halve;         /* or else groups must stay whole */
    bool has_shorter_tiles; /* that are about as quick, so a block need not be whole tiles */
    int reading_rows;       /* reading the weights again takes about as long as so many rows */
    int cheap_rows;         /* and so many make up for it */
} fb_cutting;

typedef struct {
    int block_rows;
    bool has_halves;
} fb_cut;

/* Of the tallest of about so many blocks. */
FB_INLINE int fb_block_rows(int64_t rows, int64_t blocks, int tile_rows, bool takes_whole_tiles) {
    const int64_t least = fb_max(fb_ceil_div(rows, blocks), tile_rows);
    return (int)fb_min(rows, takes_whole_tiles ? fb_round_up(least, tile_rows) : least);
}

fb_cut fb_find_even_cut(const fb_cutting *c);

#endif
