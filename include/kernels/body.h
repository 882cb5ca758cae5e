/* The one kernel body. A source file names its set, includes one header of simd/, and then this. */
#include "kernel_set.h"

#include "kernels/lanes.h"

#include "kernels/codes.h"
#include "kernels/decode.h"
#include "kernels/tile.h"
#include "kernels/two_operands.h"

#include "kernels/crowded.h"
#include "kernels/multiply.h"
#include "kernels/stack.h"
#include "kernels/tower.h"

/* A set with tables has only what they or its dot instructions change; see dispatch.c. */
#ifndef HAS_TABLE
#include "kernels/activations.h"
#include "kernels/runs.h"
#include "kernels/transpose.h"

#include "kernels/bytes.h"

#include "kernels/convert.h"
#include "kernels/finish.h"
#include "kernels/layout.h"
#include "kernels/other_types.h"
#include "kernels/quantize.h"
#endif

#ifdef SLIM_TILE_ROWS
#include "kernels/doubled.h"
#include "kernels/interleaved.h"
#endif
#include "kernels/abreast.h"
#include "kernels/dots.h"
#include "kernels/row_dots.h"
#include "kernels/sweep.h"
/* A set has the plain kernel for one kind of operand, and borrows any other. */
#if defined(HAS_DOT)
#define PLAIN_DECODER FB_DECODE_DOT_BF16
#elif !defined(HAS_TABLE)
#define PLAIN_DECODER FB_DECODE_F32
#include "kernels/dot_passes.h"
#ifndef ONLY_WIDENS
#include "kernels/columnwise.h"
#include "kernels/few_rows.h"
#include "kernels/strands.h"
#endif
#ifdef MOST_SHALLOW_DEPTH
#include "kernels/shallow.h"

#include "kernels/in_order.h"
#endif
#ifdef QUAD_ROWS
#include "kernels/column.h"
#include "kernels/quads.h"
#endif
#endif
#ifdef PLAIN_DECODER
#include "kernels/apart.h"
#include "kernels/narrow_result.h"
#include "kernels/rounded.h"
#ifdef HAS_LEAN_TILES
#include "kernels/lean.h"
#endif
#include "kernels/plain.h"
#include "kernels/plain_blocks.h"
#endif
#if defined(HAS_MASKS) && defined(PLAIN_DECODER)
#include "kernels/two_rows.h"
#endif
#if defined(HAS_DOT)
#include "kernels/couples.h"
#include "kernels/make_pairs.h"
#include "kernels/pair_dots.h"
#include "kernels/pairing.h"
#endif
#if defined(HAS_MASKS) && defined(PLAIN_DECODER)
#include "kernels/halved.h"
#endif
#if defined(HAS_MASKS) && !defined(HAS_TABLE)
#include "kernels/adjacent_rows.h"
#include "kernels/short_rows.h"
#include "kernels/shuffled.h"
#include "kernels/two_row_dots.h"
#endif
#ifdef HAS_SQUARES
#include "kernels/squares.h"
#endif
#ifdef HAS_TRIOS
#include "kernels/trios.h"
#endif
#ifdef HAS_RELAY
#include "kernels/relay.h"
#endif
#ifdef SPREADS
#include "kernels/spread.h"
#endif

/* Each decoder gets its own copy of the tile, or of the widening loop. With the choice of going abreast in
 * the same function, GCC would spill more in the tallest tiles. */
#define MULTIPLY_KERNEL(name)                                                                                \
    static void multiply_##name(const fb_tile *tile, int rows, int panels) {                                 \
        multiply_heights(FB_DECODE_##name, 1, FB_MAX_ROWS, rows, panels, tile);                              \
    }                                                                                                        \
    ONE_ROW_KERNEL(name)
#define ONE_ROW_KERNEL(name)                                                                                 \
    static void multiply_##name##_one_row(const fb_tile *tile, int rows, int panels) {                       \
        if (ends_abreast(FB_DECODE_##name, panels, tile))                                                    \
            multiply_abreast(FB_DECODE_##name, --panels, tile);                                              \
        if (panels)                                                                                          \
            multiply_##name(tile, rows, panels);                                                             \
    }
#define STACK_KERNELS(name)                                                                                  \
    static void multiply_##name##_stack(fb_tile *tile, int rows, int panels, int count) {                    \
        multiply_stack(FB_DECODE_##name, rows, panels, count, tile);                                         \
    }                                                                                                        \
    static void multiply_##name##_tower(fb_tile *tile, int rows, int panels, int count) {                    \
        (void)rows, (void)panels;                                                                            \
        if (TILE_PANELS(TILE_ROWS) > 1)                                                                      \
            multiply_tower(FB_DECODE_##name, count, tile);                                                   \
    }
#define BOTH_KERNEL(name)                                                                                    \
    static void multiply_##name##_and_widen(const fb_tile *tile, int rows, int panels) {                     \
        (void)rows;                                                                                          \
        multiply_rows(FB_DECODE_##name, true, FB_WIDENING_ROWS, panels, tile);                               \
    }
#define WIDEN_KERNEL(name)                                                                                   \
    static void widen_##name(const uint8_t *weights, const fb_code_table *table, int steps, float factor,    \
                             float *target) {                                                                \
        widen(FB_DECODE_##name, weights, table, steps, 1, factor, NULL, NULL, target);                       \
    }
#define SCALING_KERNELS(name)                                                                                \
    static void widen_##name##_blocks(const uint8_t *weights, const fb_code_table *table, int steps,         \
                                      float factor, const fb_blocks *blocks, float *target) {                \
        fb_blocks copy = *blocks; /* which no store can alias */                                             \
        widen(FB_DECODE_##name, weights, table, steps, 1, factor, &copy, NULL, target);                      \
    }                                                                                                        \
    static void widen_##name##_panels(const uint8_t *weights, const fb_code_table *table, int steps,         \
                                      int panels, float factor, const fb_strips *scales, float *target) {    \
        const fb_strips copy = *scales;                                                                      \
        widen(FB_DECODE_##name, weights, table, steps, panels, factor, NULL, &copy, target);                 \
    }
#define ROW_DOTS_KERNEL(name)                                                                                \
    static void multiply_##name##_row_dots(const fb_row_dots *dots, float totals[4]) {                       \
        row_dots(FB_DECODE_##name, dots, totals);                                                            \
    }

#define TILE_WIDTHS(d)                                                                                       \
    {0,                                                                                                      \
     TILE_WIDTH(d, 1),                                                                                       \
     TILE_WIDTH(d, 2),                                                                                       \
     TILE_WIDTH(d, 3),                                                                                       \
     TILE_WIDTH(d, 4),                                                                                       \
     TILE_WIDTH(d, 5),                                                                                       \
     TILE_WIDTH(d, 6),                                                                                       \
     TILE_WIDTH(d, 7),                                                                                       \
     TILE_WIDTH(d, 8)}
#define TILES_OF(name)                                                                                       \
    .multiply = multiply_##name, .multiply_one_row = multiply_##name##_one_row,                              \
    .lone_tile_rows = LONE_TILE_ROWS(FB_DECODE_##name), .streams_to_l2 = STREAMS_TO_L2(FB_DECODE_##name),    \
    .panels = TILE_WIDTHS(FB_DECODE_##name)
#define DECODING_TILES_OF(name) TILES_OF(name), .most_rows = MOST_ROWS_IN_REGISTERS(FB_DECODE_##name)
#define DENSE_ROW(name)                                                                                      \
    [FB_DECODE_##name] = {TILES_OF(name), DOUBLED_TILES_OF(name), .most_rows = INT32_MAX,                    \
                          .multiply_stack = multiply_##name##_stack,                                         \
                          .multiply_tower = multiply_##name##_tower}

#ifdef SLIM_TILE_ROWS
#define DOUBLED_KERNELS(name)                                                                                \
    static void multiply_##name##_doubled(const fb_tile *tile, int rows, int panels) {                       \
        doubled(FB_DECODE_##name, rows, panels, tile);                                                       \
    }                                                                                                        \
    static void multiply_##name##_interleaved(const fb_tile *tile, int rows, int panels) {                   \
        interleaved(FB_DECODE_##name, rows, panels, tile);                                                   \
    }
#define DOUBLED_TILES_OF(name)                                                                               \
    .multiply_doubled = multiply_##name##_doubled, .most_doubled_rows = MOST_DOUBLED_ROWS(FB_DECODE_##name), \
    .multiply_interleaved = multiply_##name##_interleaved,                                                   \
    .fewest_interleaved_rows = FEWEST_INTERLEAVED_ROWS(FB_DECODE_##name),                                    \
    .most_interleaved_rows = MOST_INTERLEAVED_ROWS(FB_DECODE_##name)
#else
#define DOUBLED_KERNELS(name)
#define DOUBLED_TILES_OF(name) .most_doubled_rows = 0
#endif

#define WIDENING_KERNELS(name) MULTIPLY_KERNEL(name) WIDEN_KERNEL(name) BOTH_KERNEL(name)
#define WIDENING_KERNELS_OF(name)                                                                            \
    DECODING_TILES_OF(name), .widen = widen_##name, .multiply_and_widen = multiply_##name##_and_widen

#ifdef ONLY_WIDENS
#define KERNELS(name) WIDEN_KERNEL(name)
#define KERNELS_OF(name) .widen = widen_##name
#else
#define KERNELS(name) WIDENING_KERNELS(name) ROW_DOTS_KERNEL(name)
#define KERNELS_OF(name) WIDENING_KERNELS_OF(name), .row_dots = multiply_##name##_row_dots
#endif
#define ROW(name) [FB_DECODE_##name] = {KERNELS_OF(name)}

#define FP8_KERNELS(name) KERNELS(name) SCALING_KERNELS(name)
#define FP8_KERNELS_OF(name)                                                                                 \
    KERNELS_OF(name), .widen_blocks = widen_##name##_blocks, .widen_panels = widen_##name##_panels
#define FP8_ROW(name) [FB_DECODE_##name] = {FP8_KERNELS_OF(name)}

#ifdef HAS_RELAY
#define RELAY_KERNELS(name)                                                                                  \
    FP8_KERNELS(name)                                                                                        \
    static void multiply_##name##_in_relay(const fb_tile *tile, int rows, int panels) {                      \
        relay(FB_DECODE_##name, rows, panels, tile);                                                         \
    }
#define RELAY_ROW(name) [FB_DECODE_##name] = {FP8_KERNELS_OF(name), .relay = multiply_##name##_in_relay}
#else
#define RELAY_KERNELS(name) FP8_KERNELS(name)
#define RELAY_ROW(name) FP8_ROW(name)
#endif

#ifdef SHIFTS_IN_LANES /* many rows are left to the other decoders */
/* The two decoders differ only in constants. Zip finds that only within 32 KB, so like halves lie together.
 */
#define TALL_SHIFT_KERNEL(name)                                                                              \
    static FB_NEVER_INLINE FB_IN_SOURCE_ORDER void multiply_##name##_tall(const fb_tile *tile, int rows,     \
                                                                          int panels) {                      \
        multiply_heights(FB_DECODE_##name, 5, FB_MAX_ROWS, rows, panels, tile);                              \
    }
#define SHIFT_KERNELS(name)                                                                                  \
    static FB_IN_SOURCE_ORDER void multiply_##name(const fb_tile *tile, int rows, int panels) {              \
        if (rows > 4)                                                                                        \
            multiply_##name##_tall(tile, rows, panels);                                                      \
        else                                                                                                 \
            multiply_heights(FB_DECODE_##name, 1, 4, rows, panels, tile);                                    \
    }                                                                                                        \
    ONE_ROW_KERNEL(name)
TALL_SHIFT_KERNEL(E4_SHIFT)
TALL_SHIFT_KERNEL(E5_SHIFT)
#define SHIFT_ROW(name) [FB_DECODE_##name] = {DECODING_TILES_OF(name)}
#else
#define SHIFT_KERNELS(name) MULTIPLY_KERNEL(name) BOTH_KERNEL(name)
#define SHIFT_ROW(name)                                                                                      \
    [FB_DECODE_##name] = {DECODING_TILES_OF(name), .multiply_and_widen = multiply_##name##_and_widen}
#endif

/* clang-format off */
#if defined(HAS_DOT)
MULTIPLY_KERNEL(DOT_BF16)
STACK_KERNELS(DOT_BF16)
DOUBLED_KERNELS(DOT_BF16)
WIDENING_KERNELS(DOT_TABLE)
DOUBLED_KERNELS(DOT_TABLE)
#elif defined(HAS_TABLE)
FP8_KERNELS(TABLE)
DOUBLED_KERNELS(TABLE)
#else
MULTIPLY_KERNEL(F32)
STACK_KERNELS(F32)
DOUBLED_KERNELS(F32)
KERNELS(F16)
KERNELS(BF16)
RELAY_KERNELS(E4_HALF)
RELAY_KERNELS(E5_HALF)
FP8_KERNELS(E5FNUZ_HALF)
#endif
#ifdef HAS_SHIFT
SHIFT_KERNELS(E4_SHIFT)
SHIFT_KERNELS(E5_SHIFT)
#endif

#if defined(HAS_MASKS)
#define PLAIN_KERNELS \
    {multiply_plain, multiply_plain_blocks, multiply_halved, multiply_and_finish, multiply_swept_in_place}
#else
#define PLAIN_KERNELS {multiply_plain, multiply_plain_blocks, NULL, NULL, NULL}
#endif

const fb_kernel_set SET = {
    .name = SET_NAME,
#if defined(HAS_DOT)
    .decoders = {DENSE_ROW(DOT_BF16),
                 [FB_DECODE_DOT_TABLE] = {WIDENING_KERNELS_OF(DOT_TABLE), DOUBLED_TILES_OF(DOT_TABLE)}},
    .plain_dots = PLAIN_KERNELS,
    .multiply_pairing = multiply_pairing,
    .multiply_pair_dots = multiply_pair_dots,
    .make_pairs = make_pairs,
    .narrow_result = narrow_result,
#elif defined(HAS_TABLE)
    .decoders = {[FB_DECODE_TABLE] = {FP8_KERNELS_OF(TABLE), DOUBLED_TILES_OF(TABLE)}},
#else
    .add_dots = add_dots,
    .plain = PLAIN_KERNELS,
#ifndef ONLY_WIDENS
    .multiply_few_rows = multiply_few_rows,
    .multiply_columnwise = multiply_columnwise,
    .multiply_strands = multiply_strands,
    .add_levels = add_levels,
#endif
#ifdef MOST_SHALLOW_DEPTH
    .multiply_in_order = multiply_in_order,
#endif
#ifdef QUAD_ROWS
    .multiply_quads = multiply_quads,
    .multiply_quads_in_run = multiply_quads_in_run,
    .quad_rows = {0, QUAD_ROWS(1), QUAD_ROWS(2), QUAD_ROWS(3), QUAD_ROWS(4), QUAD_ROWS(5), QUAD_ROWS(6)},
#endif
#ifdef ROUNDS_TWICE
    .rounds_twice = true,
#endif
#ifdef HAS_MASKS
    .has_masks = true,
    .add_two_row_dots = multiply_two_row_dots,
    .multiply_shuffled = multiply_shuffled,
    .multiply_short_rows = multiply_short_rows,
    .multiply_adjacent_rows = multiply_adjacent_rows,
#endif
#ifdef SPREADS
    .multiply_spread = multiply_spread,
#endif
#ifdef HAS_SQUARES
    .add_square_dots = add_square_dots,
#endif
#ifdef HAS_TRIOS
    .add_trio_dots = add_trio_dots,
#endif
#ifdef HAS_HALF_PANELS
    .has_half_panels = true,
#endif
    .most_16_bit_dots = !WIDENS_RUNS ? 0 : DOT_WIDTH > 1 ? FB_MOST_NARROW_COLUMNS : 2,
#ifdef LOADS_FLOAT64
    .most_float64_dots = DOT_WIDTH > 1 ? 4 : 1,
    .multiply_strands_of_float64 = multiply_strands_of_float64,
#endif
    .tile_rows = TILE_ROWS,
    .tile_panels = TILE_PANELS(TILE_ROWS),
    .decoders = {
        DENSE_ROW(F32),
        ROW(F16),
        ROW(BF16),
        RELAY_ROW(E4_HALF),
        RELAY_ROW(E5_HALF),
        FP8_ROW(E5FNUZ_HALF),
#ifdef HAS_SHIFT
        SHIFT_ROW(E4_SHIFT),
        SHIFT_ROW(E5_SHIFT),
#endif
    },
    .finish = finish,
    .narrow_result = narrow_result,
    .decode = decode,
    .encode = encode,
    .round_doubles = round_doubles,
    .convert_integers = convert_integers,
    .quantize = quantize,
    .quantize_rows = quantize_rows,
    .end_streaming = end_streaming,
    .transpose = transpose,
    .peak = peak,
    .peaks_of_runs = peaks_of_runs,
    .raise_peaks = raise_peaks,
    .are_finite = are_finite,
    .has_value_below = has_value_below,
    .amplify = amplify,
    .scale_rows = scale_rows,
    .prefetch_streams = prefetch_streams,
    .pack_rows = pack_rows,
    .pack_columns = pack_columns,
    .unpack_rows = unpack_rows,
#endif
};
/* clang-format on */
