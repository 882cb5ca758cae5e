/* The kernels that each decoder has. */
#ifndef FB_CONTRACT_DECODERS_H
#define FB_CONTRACT_DECODERS_H

#include "contract/dots.h"
#include "contract/tile.h"

/* Decodes `steps` of one panel into the layout of FB_DECODE_F32 or, for a dot decoder, FB_DECODE_DOT_BF16.
 * `factor` is 2^gain, which makes the values the true ones. The shift decoders have no such kernel, since
 * multiplying a subnormal is slow even where FMA is not. */
typedef void fb_widen_kernel(const uint8_t *weights, const fb_code_table *table, int steps, float factor,
                             float *target);

/* The same for panels that lie end to end, whose true values it multiplies by a row of scales. */
typedef void fb_widen_panels_kernel(const uint8_t *weights, const fb_code_table *table, int steps, int panels,
                                    float factor, const fb_strips *scales, float *target);

/* The scales down a narrow matrix's column. Each holds for `length` k, and the first for `left`. */
typedef struct {
    const float *scales;
    int64_t left, length; /* multiples of FB_TUNED_BLOCK */
} fb_blocks;

/* The same for such a column, whose true values it multiplies by their scales. Its padding takes one too. */
typedef void fb_widen_blocks_kernel(const uint8_t *weights, const fb_code_table *table, int steps,
                                    float factor, const fb_blocks *blocks, float *target);

/* The dot products of one row with four columns of a narrow matrix, in the order of fb_dots. */
typedef struct {
    const float *a;
    const uint8_t *weights;
    ptrdiff_t stride; /* bytes */
    int lead;         /* it prefetches each column so many bytes ahead, unless that is 0 */
    const fb_code_table *table;
    float factor;
    fb_blocks blocks;          /* its scales are NULL if there are none */
    ptrdiff_t scale_places[4]; /* how far beyond those each column's lie */
    int unwanted;              /* the totals of so many first columns may be anything */
    int steps;                 /* of FB_STEP rows of FB_PANEL k */
    fb_runs rest;              /* the columns after the steps, widened */
    int rest_depth;            /* 0, or at least 16 */
} fb_row_dots;

typedef void fb_row_dots_kernel(const fb_row_dots *dots, float totals[4]);

typedef struct {
    fb_multiply_kernel *multiply;         /* decodes in registers; NULL if the set lacks it */
    fb_multiply_kernel *multiply_one_row; /* the same for one row; see kernels/abreast.h */
    fb_widen_kernel *widen;
    fb_widen_blocks_kernel *widen_blocks; /* for the table and half decoders */
    fb_widen_panels_kernel *widen_panels; /* likewise */
    fb_row_dots_kernel *row_dots;         /* for those, and for 16 bits; NULL in a set that only widens */
    /* Both at once, for FB_WIDENING_ROWS rows and with no `factor`, so the stores hide behind the FMAs. */
    fb_multiply_kernel *multiply_and_widen;
    /* For 8 rows or more but not 12, which it cuts into tiles itself. The slice starts a chunk, and each
     * chunk's float16 goes to `widened`. It prefetches from `prefetch.address` last. NULL in most sets. */
    fb_multiply_kernel *relay;
    /* Tiles of more than FB_MAX_ROWS, which few decoders have. Only tables take blocks of scales, or the
     * prefetch's `step`. The interleaved tile is always alone. Its `a` holds a step of each row in turn, and
     * its prefetch takes the `leap` in segments from `left` bytes on. */
    fb_multiply_kernel *multiply_doubled, *multiply_interleaved;
    /* For dense weights. A tower needs wide tiles of the greatest height, a single tile's panels, one row of
     * scales, and `prefetch.lone_panels`. */
    fb_stack_kernel *multiply_stack, *multiply_tower;
    int most_doubled_rows, fewest_interleaved_rows, most_interleaved_rows;
    int most_rows;      /* beyond this, decoding once into scratch beats decoding for each tile */
    int lone_tile_rows; /* up to this, one tile takes all rows, though it may be narrow */
    uint8_t panels[FB_MAX_ROWS + 1]; /* that a tile of each height takes at once */
    bool streams_to_l2;
} fb_decoder_kernels;

#endif
