/* Brings rows of `a` into the form that the tiles take, and picks the decoder that suits them.
 * All decoders but the dot ones give the same bits, so the choice may depend on the rows. */
#include "cpu.h"
#include "gemm.h"

enum { MOST_FEW_ROWS = 40, MOST_RELAY_ROWS = 28 };

/* Some libraries put the CPU into a mode that takes subnormals as zero, and leave it so. */
static bool subnormals_are_kept(void) {
    volatile float smallest = fb_float_from_bits(1);
    return smallest > 0;
}

/* Slim tiles take a last panel or two better than a stack. That counts for less beside many groups of fp8,
 * and least with the dot instructions. */
static int most_slim_rows(const fb_matrix *b, fb_decoder decoder) {
    const bool ends_slim = (b->n - 1) % (FB_GROUP * FB_PANEL) < 2 * FB_PANEL;
    const int most_fp8_cols = decoder != FB_DECODE_DOT_TABLE ? 768 : ends_slim ? 160 : 0;
    if (fb_formats[b->type].size > 1 || b->n <= most_fp8_cols)
        return FB_FEWEST_EDGE_ROWS - 1;
    return decoder == FB_DECODE_TABLE ? 32 : MOST_FEW_ROWS;
}

/* Narrow tiles have too few FMAs for each weight to repeat a slow conversion. */
static int most_rows_in_registers(const fb_worker *worker, fb_decoder decoder) {
    const fb_kernel_set *set = worker->set;
    const int most = set->decoders[decoder].most_rows;
    if (fb_repeats_slim_tiles(set, decoder))
        return most_slim_rows(worker->product->b, decoder);
    const bool converts_once = decoder == FB_DECODE_F16 && fb_cpu.slow_float16 && !fb_has_wide_tiles(set);
    return converts_once ? (int)fb_min(most, set->tile_rows) : most;
}

static void take_route(const fb_worker *worker, fb_slab *slab, fb_route route) {
    const fb_decoder_kernels *kernels = &worker->set->decoders[route.decoder];
    slab->route = route;
    slab->decoding =
        fb_scales_each_weight(worker->product->b) || !kernels->multiply || (slab->is_plain && kernels->widen)
            ? FB_BEFORE_TILES
        : !slab->doubled && slab->window.rows > most_rows_in_registers(worker, route.decoder)
            ? FB_BY_FIRST_TILE
            : FB_IN_REGISTERS;
}

static const float *in_place(const fb_view *a, fb_window window) {
    return fb_view_has_float_rows(a) && window.cols ? (const float *)fb_view_at(a, window.row, window.col)
                                                    : NULL;
}

/* Copies the rows times 2^gain into scratch, padded to whole steps. Returns false on overflow.
 * The padding is -0, which changes no sum, not even the sign of a zero. */
static bool copy_rows(const fb_worker *worker, fb_slab *slab, int gain) {
    const fb_view *a = &worker->product->a;
    const fb_window window = slab->window;
    float *copy = worker->scratch->slab;
    slab->data = copy;
    slab->stride = fb_slab_stride(window.cols);
    for (int col = window.cols; col % FB_STEP; col++)
        for (int row = 0; row < window.rows; row++)
            copy[row * slab->stride + col] = -0.0f;

    const float *floats = in_place(a, window);
    if (!floats)
        fb_read_window(worker->set, a, window, FB_READ_NEAREST, copy, slab->stride);
    if (!floats && !gain)
        return true;
    const uint32_t peak = worker->set->amplify(
        floats ? floats : copy, floats ? (ptrdiff_t)(a->row_stride / 4) : slab->stride, window.rows,
        window.cols, fb_float_from_bits(fb_power_of_two_bits(gain)), copy, slab->stride);
    return peak < fb_power_of_two_bits(128 - gain);
}

/* A few rows have deep slices, and cutting one short costs a little for each group, most if it is cold. On
 * Zen 5, that shows only with one tile. */
static bool padding_last_slice_pays(const fb_worker *worker, fb_window window) {
    if (window.rows > MOST_FEW_ROWS)
        return true;
    const int64_t cols = worker->product->b->n;
    const bool has_one_tile = window.rows <= FB_MAX_ROWS || worker->slab.doubled;
    const bool is_cheap = worker->is_repeat || (fb_cpu.fetches_ahead && !has_one_tile);
    const int most_cols = is_cheap ? 256 : window.cols >= 16 * FB_CHUNK ? 64 : 32;
    return window.rows > 1 && window.cols >= 3 * FB_CHUNK && cols <= most_cols &&
           window.rows * window.cols >= 64 * fb_max(cols, 64);
}

/* It is up to a chunk and a half deep, which any slice may be. */
static void pad_last_slice(const fb_worker *worker, fb_slab *slab) {
    fb_slab last = *slab;
    const int skipped = (slab->window.cols - FB_CHUNK / 2) / FB_CHUNK * FB_CHUNK;
    last.window.col += skipped;
    last.window.cols -= skipped;
    copy_rows(worker, &last, 0);
    slab->padded_k = last.window.col;
}

/* Short rows that need no padding are left end to end, so that they can be converted as one run. */
static void convert_short_rows(const fb_worker *worker, fb_slab *slab) {
    slab->data = worker->scratch->slab;
    slab->stride = slab->window.cols;
    fb_read_window(worker->set, &worker->product->a, slab->window, FB_READ_NEAREST, worker->scratch->slab,
                   slab->stride);
}

static void point_at_rows(const fb_worker *worker, fb_slab *slab) {
    slab->data = in_place(&worker->product->a, slab->window);
    slab->stride = (ptrdiff_t)(worker->product->a.row_stride / 4);
    const bool needs_padding = slab->window.cols % FB_STEP && !slab->is_plain;
    if (!slab->data && !needs_padding && slab->window.cols < FB_CHUNK)
        convert_short_rows(worker, slab);
    else if (!slab->data || (needs_padding && !padding_last_slice_pays(worker, slab->window)))
        copy_rows(worker, slab, 0);
    else if (needs_padding)
        pad_last_slice(worker, slab);
}

/* In place, rows that lie whole pages apart crowd into a few cache sets, and any others cost more TLB
 * entries. A tile's rows fit in an L1 of twelve ways, and then only L2 can be crowded. */
static bool copying_pays(const fb_worker *worker, int rows) {
    const fb_product *product = worker->product;
    if (worker->slab.doubled)
        return rows > fb_cpu.l1_ways && worker->slab_uses > 128 && product->a.row_stride % 4096 == 0;
    if (fb_cpu.l1_ways >= 12)
        return rows > 64 && worker->slab_uses > (fb_cpu.bears_aligned_rows ? 2048 : 256) &&
               product->a.row_stride % 16384 == 0;
    return rows > 4 && worker->slab_uses > (product->a.row_stride % 4096 ? 2048 : 128);
}

/* With many rows and a short K or few columns, amplifying `a` would cost more than quicker decoding saves. */
static bool amplifying_pays(const fb_worker *worker, int rows) {
    if (worker->product->b->k < 32)
        return rows <= fb_min(worker->slab_uses / 32, 16);
    return rows <= worker->slab_uses / 2 || copying_pays(worker, rows);
}

/* With headroom, chains are too small by that much, and so would underflow sooner than the true ones. They
 * can't if every product is a multiple of 2^-149, given that the last bit of an activation is 2^-23 of its
 * first and that fp8 codes are multiples of 2^-17. */
static bool has_tiny_value(const fb_worker *worker, const fb_slab *slab, int gain) {
    const uint32_t smallest_safe = fb_power_of_two_bits(-149 + 23 + 17 + FB_HEADROOM + gain);
    return worker->set->has_value_below(smallest_safe, slab->data, slab->stride, slab->window.rows,
                                        slab->window.cols);
}

static bool try_shift(const fb_worker *worker, fb_slab *slab) {
    const fb_matrix *b = worker->product->b;
    const fb_route shift = fb_formats[b->type].shift;
    const fb_decoder_kernels *kernels = &worker->set->decoders[shift.decoder];
    if (!fb_cpu.fast_subnormals || !kernels->multiply || b->has_infinity || fb_scales_each_weight(b) ||
        !amplifying_pays(worker, slab->window.rows) || !subnormals_are_kept())
        return false;
    take_route(worker, slab, shift);
    if (slab->decoding != FB_IN_REGISTERS && !kernels->multiply_and_widen)
        return false;
    if (copy_rows(worker, slab, shift.gain))
        return true;
    slab->has_headroom = !b->has_huge_scale && copy_rows(worker, slab, shift.gain - FB_HEADROOM) &&
                         !has_tiny_value(worker, slab, shift.gain - FB_HEADROOM);
    return slab->has_headroom;
}

/* This works for any activations: when they aren't amplified, widening applies the gain to the weights. */
static void take_general_route(const fb_worker *worker, fb_slab *slab) {
    take_route(worker, slab, fb_general_route(worker->set, worker->product->b->type));
    if (slab->route.gain && slab->decoding != FB_BEFORE_TILES) {
        if ((slab->decoding == FB_IN_REGISTERS || amplifying_pays(worker, slab->window.rows)) &&
            copy_rows(worker, slab, slab->route.gain))
            return;
        slab->decoding = FB_BEFORE_TILES;
    }
    if (copying_pays(worker, slab->window.rows))
        copy_rows(worker, slab, 0);
    else
        point_at_rows(worker, slab);
}

typedef char a_relays_partial_sums_fit[MOST_RELAY_ROWS * FB_GROUP * FB_PANEL <= FB_TILE_FLOATS ? 1 : -1];

/* Whether the half decoder beats the shift decoder, which it can where converting float16 takes no FMA's
 * turn. Twelve rows are two whole tiles for the shift decoder. With more than a relay's most, the slabs get
 * shallow. */
static bool prefers_halves(const fb_worker *worker, int rows) {
    const fb_matrix *b = worker->product->b;
    if (!worker->set->decoders[fb_formats[b->type].general.decoder].relay || fb_cpu.slow_float16)
        return false;
    if (rows == 2 || rows == 4)
        return b->k >= FB_CHUNK;
    return rows >= 8 && rows != 12 && rows <= MOST_RELAY_ROWS && b->k >= FB_CHUNK / 2;
}

/* It would read beyond ragged rows, and takes twice as long over those that straddle cache lines. */
static bool amx_suits_rows_in_place(const fb_product *product, int rows) {
    const bool is_aligned = ((uintptr_t)product->a.data | (uintptr_t)product->a.row_stride) % FB_LINE == 0;
    return (rows < FB_AMX_ROWS / 2 || rows % (FB_AMX_ROWS / 2) == 0) &&
           product->b->n <= (is_aligned ? 256 : 32);
}

static void choose_quads(const fb_worker *worker, fb_slab *slab) {
    const int quad_rows = slab->is_plain && !slab->is_dot ? fb_quad_rows(worker->set, worker->product) : 0;
    slab->takes_quads = quad_rows && slab->window.rows >= quad_rows;
}

void fb_make_plain(fb_worker *worker) {
    fb_slab *slab = &worker->slab;
    slab->is_plain = true;
    choose_quads(worker, slab);
    take_route(worker, slab, slab->route);
}

static void point_at_adjacent_rows(const fb_worker *worker, fb_slab *slab) {
    const fb_view *a = &worker->product->a;
    slab->is_plain = slab->has_adjacent_rows = true;
    slab->takes_quads = false;
    slab->data = (const float *)fb_view_at(a, slab->window.row, slab->window.col);
    slab->stride = 1;
    slab->step = (ptrdiff_t)(a->col_stride / 4);
    take_route(worker, slab, fb_general_route(worker->set, worker->product->b->type));
}

void fb_load_slab(fb_worker *worker, int64_t row, int64_t k, int rows, int depth) {
    const fb_window window = {row, k, rows, depth};
    fb_slab *slab = &worker->slab;
    if (slab->window.rows && slab->window.row == window.row && slab->window.col == window.col)
        return; /* this thread's last task had the same rows */
    slab->window = window;
    slab->padded_k = INT64_MAX;
    slab->is_new = true;
    slab->has_headroom = false;
    slab->is_plain = false;
    slab->lacks_pairs = false;
    slab->doubled = NULL;
    slab->is_interleaved = slab->has_adjacent_rows = false;
    slab->step = 1;
    slab->absorbs_epilogue = fb_has_only_alpha_and_out(worker->product) && !worker->takes_amx &&
                             fb_can_absorb_epilogue(worker, row, rows);
    slab->is_dot = worker->takes_amx || fb_takes_dot(worker->set, worker->product);
    if (worker->takes_amx) {
        fb_load_pairs(worker, slab, FB_AMX_STEP, amx_suits_rows_in_place(worker->product, window.rows));
        return;
    }
    if (rows >= FB_PANEL && fb_suits_adjacent_rows(worker->set, worker->product)) {
        point_at_adjacent_rows(worker, slab);
        return;
    }
    const bool suits_plain =
        (slab->is_dot ? fb_suits_plain_dots : fb_suits_plain_kernel)(worker, window.rows);
    fb_choose_doubled_tile(worker, suits_plain, slab);
    slab->is_plain = suits_plain && !slab->doubled;
    if (slab->is_dot) {
        slab->takes_quads = false;
        take_route(worker, slab, (fb_route){fb_formats[worker->product->b->type].dot, 0});
        if (slab->is_interleaved)
            fb_load_interleaved(worker, slab);
        else
            fb_load_pairs(worker, slab, slab->is_plain ? 2 : FB_STEP, !copying_pays(worker, window.rows));
        return;
    }
    choose_quads(worker, slab);
    if (slab->is_interleaved) {
        take_route(worker, slab, fb_general_route(worker->set, worker->product->b->type));
        fb_load_interleaved(worker, slab);
        return;
    }
    const bool wants_halves = !slab->is_plain && prefers_halves(worker, window.rows);
    if (slab->is_plain || slab->doubled || wants_halves || !try_shift(worker, slab))
        take_general_route(worker, slab);
    if (wants_halves && slab->decoding == FB_BY_FIRST_TILE)
        slab->decoding = FB_IN_RELAY;
}
