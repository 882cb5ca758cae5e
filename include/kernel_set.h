/* The contract between the portable drivers and the kernels, whose arguments contract/ describes.
 * kernels/body.h implements it once for all ISAs. No kernel touches a byte outside the ranges that it is
 * given, but for up to FB_RELAY_LEAD lines after the half decoders' weights. Only one needs an aligned
 * pointer. */
#ifndef FB_KERNEL_SET_H
#define FB_KERNEL_SET_H

#include "contract/amx.h"
#include "contract/columnwise.h"
#include "contract/decoders.h"
#include "contract/dots.h"
#include "contract/elementwise.h"
#include "contract/plain.h"
#include "contract/tile.h"

struct fb_kernel_set {
    const char *name;
    const fb_kernel_set *without_tables; /* the same bits by other decoders; NULL if this has no tables */
    bool rounds_twice;                   /* it does not fuse its multiplications and additions */
    bool has_masks;
    bool has_half_panels;       /* in the plain kernel */
    int tile_rows, tile_panels; /* of the tallest of several tiles, by dense weights */
    fb_decoder_kernels decoders[FB_DECODER_COUNT];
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
