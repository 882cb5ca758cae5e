/* The contract between the portable drivers and the kernels. kernels/body.h implements it once for all ISAs.
 * No kernel touches a byte outside the ranges that it is given, but for up to FB_RELAY_LEAD lines after the
 * half decoders' weights. Only one needs an aligned pointer. */
#ifndef FB_KERNEL_SET_H
#define FB_KERNEL_SET_H

#include "matrix.h"

enum {
    FB_MAX_ROWS = 8,
    FB_WIDENING_ROWS = 4,
    FB_MOST_TWO_STREAM_ROWS = 4,
    FB_TWIN_ROWS = 3,
    FB_MOST_HELD_DEPTH = 8,
    FB_MOST_RUN_QUADS = 3, /* more gain too little to be worth the code */
    FB_SHUFFLED_TILE_ROWS = 12,
    FB_MOST_INTERLEAVED_ROWS = 20,
    FB_MOST_TABLE_ROWS = 16, /* of a tile; no other that takes blocks of scales is taller, but for a relay */
    FB_PEAK_ROWS = 4,
    FB_QUANTIZE_ROWS = 8,
    FB_SPREAD_PANELS = 4,
    FB_MOST_QUADS = 6,     /* of four columns each */
    FB_MAX_SEGMENTS = 128, /* of a slice */
    FB_DOT_CHUNK = 512,    /* for bfloat16 instructions, whose looser promise allows twice FB_CHUNK */
    FB_AMX_ROWS = 32,      /* of a tile */
    FB_AMX_STEP = 32,      /* k for each instruction */
    FB_AMX_STREAMS = 4,    /* places in each panel that it prefetches side by side */
};

/* Rows of FB_PANEL floats in one or more panels. Strides are in floats. */
typedef struct {
    float *data;
    ptrdiff_t row_stride, panel_stride;
} fb_strips;

/* The same with the panels side by side, which spares a tile most of its address arithmetic. */
typedef struct {
    float *data;
    ptrdiff_t stride;
} fb_rows;

/* Zeros, more than any tile has sums, and ones. */
extern const fb_rows fb_no_sums;
extern const fb_strips fb_no_scales;

/* What a tile prefetches in each panel, from `address` on.
 *
 * It moves on by `step` for each FB_STEP of k. The dense decoders read two lines at a time. They, and 16-bit
 * ones with up to FB_MOST_TWO_STREAM_ROWS, prefetch `address + second_line` as well, and move on by `leap`
 * after each segment. A stack does neither, so its `step` is at most a line. */
typedef struct {
    uintptr_t address; /* may lie beyond the matrix, so it is no pointer */
    ptrdiff_t step, second_line, leap, panel_stride;
    /* Tiles that start at `late_panel` or beyond add `late_jump` to `address`. */
    ptrdiff_t late_jump;
    int late_panel;
    bool takes_twos;     /* a tile of four panels of float32 or 16 bits then takes only two at once */
    bool to_l2;          /* and no further; for a stack, or a decoder that `streams_to_l2` */
    int64_t share, left; /* the bytes of a panel that a tile covers, and that are still to be covered */
    /* If not 0, a stacked tile covers only `lone_panel` out of every so many, and they take turns. */
    int lone_panels, lone_panel;

    /* The next tile's sums or part of `out`, or 0 if they are in L2. In a stack of wide tiles, its own. */
    uintptr_t sums;
    ptrdiff_t sums_stride; /* bytes */
    /* Such a stack fetches one of their rows after its first steps, and the others a piece apart. */
    int first_steps, piece_steps;
} fb_prefetch;

/* A run of k within one chunk and one block:
 *
 *     chain = 0
 *     for each k, in order: chain = fma(a[k], w[k], chain)
 *     to = fma(chain, scales[scale_row], from)
 *     if there is a total: the tile's sums = total + to
 *
 * Every kernel set keeps this order, which is why they give the same bits. */
typedef struct {
    int steps, scale_row;
    const fb_rows *from, *to, *total; /* any may be the same */
} fb_segment;

/* One slice of K for a few rows and panels: its segments, in order. */
typedef struct {
    const float *a; /* pairs of bfloat16 for the dot decoders */
    ptrdiff_t a_stride;
    const uint8_t *weights;
    ptrdiff_t panel_stride;     /* bytes */
    const fb_code_table *table; /* for the table decoders */
    fb_strips scales;
    fb_rows addend, partial, sums; /* what the segments point to: before, within a chunk, and after */
    fb_strips widened;             /* for multiply_and_widen */
    fb_decoder widened_by; /* what wrote `weights`, which may have left their lanes in its own order */
    /* Read panels together that lie far apart. If they are whole, each stream then runs on into the next. */
    bool interleaves;
    fb_prefetch prefetch;
    int segment_count;
    fb_segment segments[FB_MAX_SEGMENTS];
} fb_tile;

/* Moves on to the rows below. */
FB_INLINE void fb_next_tile(fb_tile *tile, int rows) {
    tile->a += rows * tile->a_stride;
    tile->addend.data += rows * tile->addend.stride;
    tile->sums.data += rows * tile->sums.stride;

    fb_prefetch *prefetch = &tile->prefetch;
    prefetch->sums += rows * prefetch->sums_stride;
    if (++prefetch->lone_panel < prefetch->lone_panels)
        return;
    prefetch->lone_panel = 0;
    if ((prefetch->left -= prefetch->share) > 0)
        prefetch->address += (uintptr_t)prefetch->share;
    else
        prefetch->step = 0;
}

typedef void fb_multiply_kernel(const fb_tile *tile, int rows, int panels);

/* Multiplies `count` tiles by dense weights, and moves `tile` on past them. They have one of the two greatest
 * heights, and `panels` is a multiple of the tallest tile's width. */
typedef void fb_stack_kernel(fb_tile *tile, int rows, int panels, int count);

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

/* Runs of floats along k: rows of `a`, or columns. Strides are in floats. */
typedef struct {
    const float *data;
    ptrdiff_t stride, sums_stride;
    int count;
} fb_runs;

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
    int most_doubled_rows, fewest_interleaved_rows, most_interleaved_rows;
    int most_rows;      /* beyond this, decoding once into scratch beats decoding for each tile */
    int lone_tile_rows; /* up to this, one tile takes all rows, though it may be narrow */
    uint8_t panels[FB_MAX_ROWS + 1]; /* that a tile of each height takes at once */
    bool streams_to_l2;
} fb_decoder_kernels;

/* Rows of bfloat16. The CPU's rounding alters NaN and subnormals, so a kernel reports if it met any. */
typedef struct {
    uintptr_t address;
    ptrdiff_t stride; /* bytes */
    bool *is_spoiled;
} fb_rounded_rows;

/* Rows of float32, float16 or bfloat16, with any alignment. */
typedef struct {
    uintptr_t address;
    ptrdiff_t stride; /* bytes */
    fb_type type;
    int cols;
    float *pairs; /* scratch, for a chunk of FB_PANEL rows; NULL if they go to `a`, and stay there */
} fb_unpaired;

/* Up to a chunk of dense weights, for any number of rows: sums = fma(chain, scales, addend). It reads exactly
 * `depth` floats of each row. Unless the set has masks it may store whole panels, though the lanes beyond
 * `cols` mean nothing. If there is one panel, it stores the rows in order. */
typedef struct {
    const float *a;
    ptrdiff_t a_stride, a_step; /* from row to row, and from k to k, which is 1 except for adjacent rows */
    fb_unpaired unpaired;       /* for the pairing kernel, in place of `a` */
    const uint8_t *weights;
    ptrdiff_t panel_stride; /* bytes */
    fb_strips scales;
    fb_rows addend, sums;
    fb_rounded_rows rounded; /* for the dot kernel; unless `is_spoiled` is NULL, in place of `sums` */
    fb_rows result;          /* where the sums will end up, which is only prefetched */
    int rows, cols, depth;
    /* Unless they are 0, a segment ends after `first_block` k and then after each `block`, at least once.
     * Each takes the next row of scales, and the addend is the total of fb_segment. */
    int first_block, block;
    bool is_first; /* all rows have the same addend, and up to FB_MOST_HELD_DEPTH the scales are ones */
    bool has_bias; /* it is a bias, and the scales are ones; otherwise it is zeros */
    bool is_bare;  /* it is zeros, and the scales are ones */
    bool has_relu; /* only for multiply_and_finish */
    bool prefetches_result;
    int swept_rows; /* unless it is 0, tiles may instead prefetch the result so many rows on, in order */
    bool is_far;    /* `a` is not in L2, so each tile prefetches the rows of a later one */
    int far_rows;   /* they lie so many below its own, or its height if that is more */
    ptrdiff_t lead; /* unless it is 0, the shuffled kernel instead prefetches so many floats on in each row */
    /* Whole tiles may leave `result` unfetched. Then it is first and `depth` is not 0. If it is far, the rows
     * of `a` lie end to end. */
    bool is_lean;
} fb_plain;

/* How many panels of so short a K fit in registers, beside a row of `a`. */
FB_INLINE int fb_held_panels(int depth) {
    static const int panels[FB_MOST_HELD_DEPTH + 1] = {0, 8, 8, 8, 6, 5, 4, 3, 2};
    return panels[depth];
}

typedef void fb_plain_kernel(const fb_plain *plain);

typedef struct {
    fb_plain_kernel *multiply, *multiply_blocks;
    /* Either of those for one to three panels, or with pairs at least two, and up to half of another. It
     * moves `p` on to the rows that are left. NULL without masks. */
    void (*multiply_halved)(fb_plain *p);
    /* For a lean slice without blocks: sums = fma(chain, scales, 0) + addend, and then any relu. Here a bias
     * may go with any scales. It returns how many of the first panels it took. NULL without masks. */
    int (*multiply_and_finish)(const fb_plain *p);
    /* For whole tiles that sweep, whose addend is `sums`. It takes so many panels. NULL without masks. */
    void (*multiply_swept_in_place)(const fb_plain *p, int panels);
} fb_plain_kernels;

FB_INLINE void fb_skip_rows(fb_plain *p, int rows) {
    p->a += rows * p->a_stride;
    p->unpaired.address += rows * p->unpaired.stride;
    p->addend.data += rows * p->addend.stride;
    p->sums.data += rows * p->sums.stride;
    p->result.data += rows * p->result.stride;
    p->rounded.address += rows * p->rounded.stride;
    p->rows -= rows;
}

FB_INLINE void fb_skip_panels(fb_plain *p, int panels) {
    p->weights += panels * p->panel_stride;
    p->scales.data += panels * p->scales.panel_stride;
    p->addend.data += panels * FB_PANEL;
    p->sums.data += panels * FB_PANEL;
    p->result.data += panels * FB_PANEL;
    p->rounded.address += panels * FB_PANEL * 2;
    p->cols -= panels * FB_PANEL;
}

/* What the spread kernel prefetches: before every `piece` k, the next line of FB_SPREAD_PANELS streams. */
typedef struct {
    uintptr_t address; /* of the first stream */
    ptrdiff_t stride;
    int piece;
} fb_streams;

/* Rows by a whole float32 matrix, with the bits that tiles would give. A set of narrow tiles takes one row.
 */
typedef struct {
    const float *a;
    ptrdiff_t a_stride;
    const fb_matrix *b;
    int rows, panels;
    float *chains; /* scratch, for a vector from each row, chunk and panel */
    float *sums;   /* its rows lie end to end */
} fb_few_rows;

/* How far ahead the runs are prefetched into L1, by sets that load whole lines or if they are no float32. A
 * far reach goes on into the next piece or run. */
typedef enum { FB_REACH_NONE, FB_REACH_NEAR, FB_REACH_FAR } fb_reach;

/* Adds to the sums the dot product of every run of `many` with every run of `few`, a piece at a time; `depth`
 * is at least 16. Lane i sums the products of every 16th k from i on, except that those after the last whole
 * 16 go to the last lanes. Then the lanes are added in a fixed tree. Sums in a row need room up to a multiple
 * of four, and beyond six for three more. */
typedef struct {
    fb_runs many, few;
    float *sums;
    const void *codes; /* for other types, in place of `many.data`; the stride is then in those */
    fb_type type;      /* of `many`; only add_dots takes others than float32 */
    int depth, piece;
    fb_reach reach;
    bool is_far; /* `many` is not cached, so memory would stand idle during all passes but the first */
} fb_dots;

enum { FB_FEWEST_TWO_ROW_COLUMNS = 7, FB_MOST_TWO_ROW_COLUMNS = 10, FB_MOST_PAIR_COLUMNS = 12 };

/* Adds to the sums the dot products of rows, rounded to bfloat16, with five or more columns of a narrow
 * matrix's bfloat16. Lane i sums every 16th k from i on, two at a time, and the lanes are added in a fixed
 * tree. A whole vector is read from each row of sums. */
typedef struct {
    const char *a;
    const uint8_t *weights;
    ptrdiff_t a_stride, column_stride; /* bytes */
    fb_rows sums;
    fb_type type; /* of `a`: float32 or 16 bits */
    int rows, cols, depth;
} fb_pair_dots;

/* A branch of the tree of fb_dots, for each row of a column-major `a` and each column of the weights. It has
 * `count` chains, a power of two, which start FB_PANEL / count k apart:
 *
 *     chain = its level if it resumes, which only a lone one may, or else 0
 *     `depth` times, at least once: chain = fma(a[k], w[k], chain), and k moves on by a step
 *     if it starts at least `first_tail` k after the first: the same for k - tail
 *
 * Their sum goes down `merges` levels, adding each, and then stays there. */
typedef struct {
    const char *a;
    const float *weights;               /* FB_PANEL further on for each step */
    ptrdiff_t a_stride, a_step, a_tail; /* bytes, for one k, a step and `tail` */
    int count, depth, tail, first_tail, level, merges;
    bool resumes;
} fb_branch;

/* For at least FB_PANEL rows and from two columns up to a tile's height. A level has a line of sums for each
 * column, with room for whole tiles. Its vectors beyond the last whole one hold the last FB_PANEL rows. */
typedef struct {
    fb_branch branch;
    fb_rows levels;
    ptrdiff_t level_stride, column_stride;
    int rows, cols;
    bool is_first;   /* level 0 is not read, and counts as zeros */
    bool prefetches; /* further down the columns of `a` */
} fb_columnwise;

/* Where each chain starts, in an order in which the tree can add it up as soon as it ends. */
FB_INLINE int fb_chain_start(int turn) {
    static const uint8_t starts[FB_PANEL] = {0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15};
    return starts[turn];
}

enum { FB_MOST_STRANDS = 8, FB_FEWEST_ALIGNED_STRAND_ROWS = 64 };

/* One pass over at least FB_PANEL rows of a column-major `a`, for one column of weights. Each branch of the
 * tree of fb_dots reads `count` columns of `a`, its strands, which lie one k beyond those of the branch
 * before. Its chains take turns at them, and the last chains take any rest:
 *
 *     chain = its level if it resumes, which only a lone one may, or else 0
 *     for each of its strands: chain = fma(strand, weight, chain)
 *
 * The level gets the chains' sum. Every weight is read, but only `count` of the columns. */
typedef struct {
    const char *columns[FB_MOST_STRANDS]; /* those of branch 0 */
    const float *weights[FB_MOST_STRANDS];
    float *levels[FB_PANEL]; /* with enough rows, the vectors start where these are aligned */
    ptrdiff_t a_stride;      /* bytes */
    int rows, first_branch, end_branch;
    int count, chains; /* in each branch: 1 chain, or 2 or 4 with four strands or more */
    bool resumes;
    bool adds_zero; /* to a lone chain, as its total would */
} fb_strands;

typedef void fb_strands_kernel(const fb_strands *p);

/* Where a part of so many k ends, if the last takes any rest that is shorter than a vector. */
FB_INLINE int64_t fb_end_of_part(int64_t start, int64_t length, int64_t depth) {
    return depth - start < length + FB_PANEL ? depth : start + length;
}

/* result = activation(alpha * sums + beta * result + bias) */
typedef struct {
    fb_rows sums, result; /* may be the same if beta is 0; if not, the sums may be overwritten */
    const float *bias;    /* FB_PANEL for each panel, or NULL */
    float alpha, beta;
    fb_activation activation;
    int edge_cols; /* of one more panel, which is ragged; 0 unless the set has masks */
} fb_epilogue;

/* Rows of `out`, in any of its types, that get activation(alpha * sums + bias) in place of a tile's sums. */
typedef struct {
    char *data;
    ptrdiff_t stride; /* bytes */
    fb_type type;
    const float *bias; /* FB_PANEL for each panel, or NULL */
    float alpha;
    fb_activation activation;
} fb_amx_result;

/* Multiplies any number of rows of bfloat16 pairs, padded to a multiple of FB_AMX_STEP. Beyond 16 rows, it
 * reads a multiple of 16. Within a segment the CPU chooses the order of summation. With more than
 * FB_AMX_ROWS, the slice is at most FB_DOT_CHUNK deep. `result` may be NULL. The streams of `tile->prefetch`
 * lie `second_line` apart, and its `step` is for FB_AMX_STEP. */
typedef void fb_amx_kernel(const fb_tile *tile, const fb_amx_result *result, int rows, int panels);

/* A thread multiplies between `start` and `stop`, and always that number of rows. */
typedef struct {
    void (*start)(int rows);
    void (*stop)(void);
    fb_amx_kernel *multiply_bfloat16, *multiply_fp8;
} fb_amx_kernels;

/* What is prefetched: `step` bytes for each vector. */
typedef struct {
    uintptr_t address;
    ptrdiff_t step;
} fb_lookahead;

typedef struct {
    fb_type type;
    fb_rows floats, divisors;
    uintptr_t ahead; /* it prefetches this many bytes beyond each vector of floats */
    uint8_t *target; /* aligned to a line */
    ptrdiff_t panel_stride;
    bool streams; /* its stores bypass the cache, so `end_streaming` must follow */
} fb_quantizing;

struct fb_kernel_set {
    const char *name;
    const fb_kernel_set *without_tables; /* the same bits by other decoders; NULL if this has no tables */
    bool rounds_twice;                   /* it does not fuse its multiplications and additions */
    bool has_masks;
    bool has_half_panels;       /* in the plain kernel */
    int tile_rows, tile_panels; /* of the tallest of several tiles, by dense weights */
    fb_decoder_kernels decoders[FB_DECODER_COUNT];
    fb_stack_kernel *multiply_stack, *multiply_dot_stack;
    fb_plain_kernels plain;
    fb_plain_kernels plain_dots;       /* for pairs of bfloat16; NULL in most sets */
    fb_plain_kernel *multiply_pairing; /* either of those for up to four panels; it makes the pairs itself */
    /* Either of `plain` for a few columns, in tiles of `quad_rows`, which is 0 for so many quads as it can't
     * take. It moves `p` on to the rows that are left. */
    void (*multiply_quads)(fb_plain *p);
    int quad_rows[FB_MOST_QUADS + 1];
    /* The same for up to FB_MOST_RUN_QUADS, no blocks and rows that lie end to end, which it prefetches. */
    void (*multiply_quads_in_run)(fb_plain *p);
    void (*multiply_shuffled)(fb_plain *p); /* like that, for one panel; NULL without masks */
    fb_plain_kernel *multiply_in_order;     /* for a K of 1 or 2 and no bias; NULL except on x86 */
    fb_plain_kernel *multiply_short_rows;   /* for a K of 1 to FB_MOST_HELD_DEPTH; NULL without masks */
    /* The plain kernel for one tile of three rows or more by FB_SPREAD_PANELS whole panels. It moves the
     * streams on. NULL unless the set's tiles are narrow, and it has been seen to gain. */
    void (*multiply_spread)(const fb_plain *plain, fb_streams *streams);
    void (*multiply_few_rows)(const fb_few_rows *rows);  /* NULL in a set that only widens */
    void (*multiply_columnwise)(const fb_columnwise *p); /* likewise */
    fb_strands_kernel *multiply_strands;                 /* likewise */
    fb_strands_kernel *multiply_strands_of_float64;      /* NULL except on x86 */
    /* totals = addend + the tree of the levels. The addend is NULL for zeros, and must not be the totals. */
    void (*add_levels)(const fb_strands *p, const float *addend, float *totals);
    /* The plain kernel for an `a_step`, no blocks and a K above 0. Its rows and those above them must be at
     * least FB_PANEL. NULL without masks. */
    fb_plain_kernel *multiply_adjacent_rows;
    fb_amx_kernels amx; /* NULL in the other sets */
    /* Tiles convert `many` once for each pass, which beats scratch up to so many runs of `few`. */
    int most_16_bit_dots, most_float64_dots;
    void (*add_dots)(const fb_dots *dots);
    /* The same for float32 and at least two runs of `few`. NULL unless the set has few registers. */
    void (*add_square_dots)(const fb_dots *dots);
    /* As add_dots, for a multiple of three runs of `many` and at least two of `few`. NULL except with AVX2:
     * NEON could do with it, but clang spills there. */
    void (*add_trio_dots)(const fb_dots *dots);
    /* As add_dots, for float32 and 7 to 10 runs of `few`, whose sums lie side by side. It reads a whole
     * vector from each row of those. NULL without masks. */
    void (*add_two_row_dots)(const fb_dots *dots);
    void (*multiply_pair_dots)(const fb_pair_dots *dots); /* NULL in most sets */
    void (*finish)(const fb_epilogue *epilogue, int rows, int panels);
    /* Rounds a tile of the result to float16 or bfloat16, in rows that are `stride` bytes apart. Without
     * masks, the columns must be whole panels. */
    void (*narrow_result)(fb_type type, fb_rows floats, int rows, int cols, char *target, ptrdiff_t stride);

    /* Runs of a storage type to and from floats. `decode` prefetches `ahead` bytes beyond each code, unless
     * that is 0. `encode` may work in place, but not to fp8. */
    void (*decode)(fb_type type, const void *source, int64_t count, uintptr_t ahead, float *target);
    void (*encode)(fb_type type, bool saturate, const void *floats, int64_t count, void *target);
    /* To the nearest floats, after a rounding to odd that clears the low bits in `cut`. It prefetches as
     * `decode` does. */
    void (*round_doubles)(const char *doubles, int count, uint64_t cut, uintptr_t ahead, float *target);
    /* The same with no cut, for any type of integers but uint64, as if they were doubles first. */
    void (*convert_integers)(fb_type type, const char *source, int count, uintptr_t ahead, float *target);
    /* Rows of float32 or 16 bits, `stride` bytes apart, to the dot decoders' pairs. It pads each to whole
     * vectors with -0, which changes no sum, and prefetches `ahead` bytes beyond what it reads, unless that
     * is 0. */
    void (*make_pairs)(fb_type type, const char *source, ptrdiff_t stride, int rows, int cols,
                       uintptr_t ahead, fb_rows pairs);
    /* Whole vectors of finite floats over their divisors to fp8, saturating. Each vector has 16 divisors,
     * `step` after the last ones. */
    void (*quantize)(fb_type type, const float *floats, fb_lookahead next, const float *divisors, int step,
                     int count, uint8_t *target);
    /* The same for a multiple of FB_STEP rows, into panels. */
    void (*quantize_rows)(const fb_quantizing *job, int rows, int panels);
    void (*end_streaming)(void);
    /* target[c][r] = source[r][c], for 32-bit elements. The source's stride is in bytes. */
    void (*transpose)(const char *source, int64_t source_stride, int rows, int cols, float *target,
                      ptrdiff_t target_stride);

    /* The largest magnitude, as bits, among which NaN is larger than infinity. */
    uint32_t (*peak)(const float *floats, int64_t count);
    /* That of each of `count` short runs, which lie end to end. */
    void (*peaks_of_runs)(const float *floats, int length, int count, float *peaks);
    /* peaks[i] = the largest of peaks[i] and each row's |floats[i]|, in the same sense, for whole vectors. */
    void (*raise_peaks)(fb_rows floats, int rows, int cols, float *peaks);
    /* Whether no code is NaN or infinite. They fill a multiple of four bytes. */
    bool (*are_finite)(fb_type type, const uint8_t *codes, int count);
    /* Whether any magnitude is above zero and below the float with these bits. */
    bool (*has_value_below)(uint32_t limit, const float *floats, ptrdiff_t stride, int rows, int cols);
    /* Copies rows of floats times `factor`, in place or not. Unless that is 1, returns their peak. */
    uint32_t (*amplify)(const float *floats, ptrdiff_t stride, int rows, int cols, float factor,
                        float *target, ptrdiff_t target_stride);
    /* Multiplies `rows` of FB_PANEL floats by a row of factors. */
    void (*scale_rows)(fb_rows values, int rows, const float *factors);
    /* The first `bytes` of so many streams, into L1. */
    void (*prefetch_streams)(uintptr_t first, ptrdiff_t apart, int count, int bytes);

    /* `rows` of a panel, a multiple of FB_STEP, from plain rows or columns of codes that are `stride` bytes
     * apart. `ahead` is how far beyond `target` the caller will soon write. */
    void (*pack_rows)(fb_type type, const uint8_t *codes, ptrdiff_t stride, int rows, uint8_t *target,
                      ptrdiff_t ahead);
    void (*pack_columns)(fb_type type, const uint8_t *codes, ptrdiff_t stride, int rows, uint8_t *target);
    /* An even number of a panel's rows as plain rows of FB_PANEL codes. */
    void (*unpack_rows)(fb_type type, const uint8_t *source, int rows, void *target);
};

#endif
