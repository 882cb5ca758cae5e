/* Takes a slice through the tiles of a task's rows. */
#include "gemm.h"

enum { WIDE_TILES_FINISHED_AT_ONCE = 4 }; /* with many more, their rows of `out` would leave L2 again */

/* A narrow tile of three to five rows has too few sums to hide the shift decoder behind its FMAs. */
static bool prefers_tallest_tiles(const fb_worker *worker) {
    return !fb_has_wide_tiles(worker->set) && worker->slab.decoding == FB_IN_REGISTERS &&
           FB_IS_SHIFT(worker->slab.route.decoder);
}

/* Three or more slim tiles give way to fewer doubled ones, if any would have only the sums of six rows. */
static int tallest_tile(const fb_worker *worker) {
    const fb_slab *slab = &worker->slab;
    const fb_decoder_kernels *kernels = &worker->set->decoders[slab->route.decoder];
    const int rows = slab->window.rows, slim_rows = kernels->lone_tile_rows;
    if (slab->decoding == FB_IN_REGISTERS && rows <= slim_rows)
        return slim_rows;
    if (slab->decoding != FB_IN_REGISTERS || !fb_repeats_slim_tiles(worker->set, slab->route.decoder))
        return worker->set->tile_rows;
    const int count = (int)fb_ceil_div(rows, FB_MAX_ROWS);
    const bool doubles = kernels->most_doubled_rows && count > 2 && rows < 7 * count;
    return doubles ? kernels->most_doubled_rows : slim_rows;
}

fb_row_tiles fb_cut_rows(const fb_worker *worker) {
    if (worker->slab.decoding == FB_IN_RELAY || worker->slab.doubled)
        return (fb_row_tiles){1, {worker->slab.window.rows}, {1}};
    const bool widens = worker->slab.decoding == FB_BY_FIRST_TILE;
    const int rows = worker->slab.window.rows - (widens ? FB_WIDENING_ROWS : 0);
    const int tallest = tallest_tile(worker), count = (int)fb_ceil_div(rows, tallest);
    if (count > 1 && prefers_tallest_tiles(worker))
        return (fb_row_tiles){count, {rows - (count - 1) * tallest, tallest}, {1, count - 1}};
    const int height = rows / count, tall_count = rows % count;
    return (fb_row_tiles){count + widens, {height, height + 1}, {count - tall_count, tall_count}};
}

/* Whether the tiles are tall and whole, the weights dense, and there is little to prefetch. */
static bool can_stack(const fb_worker *worker, const fb_row_tiles *tiles, int panels, const fb_tile *tile) {
    const fb_kernel_set *set = worker->set;
    const fb_slab *slab = &worker->slab;
    const bool is_dense = slab->decoding != FB_IN_REGISTERS || slab->route.decoder == fb_dense_decoder(slab);
    return is_dense && tiles->count > 1 && tiles->heights[0] >= set->tile_rows - 1 &&
           panels % set->tile_panels == 0 && tile->prefetch.step <= FB_LINE;
}

static fb_stack_kernel *stack_kernel(const fb_worker *worker, int rows, int panels, const fb_tile *tile) {
    const fb_kernel_set *set = worker->set;
    const fb_decoder_kernels *kernels = &set->decoders[fb_dense_decoder(&worker->slab)];
    const bool is_tower = tile->prefetch.lone_panels && rows == set->tile_rows &&
                          panels == set->tile_panels && !tile->segments[tile->segment_count - 1].scale_row;
    return is_tower ? kernels->multiply_tower : kernels->multiply_stack;
}

FB_INLINE fb_multiply_kernel *kernel_for(const fb_worker *worker, const fb_row_tiles *tiles, int rows,
                                         fb_multiply_kernel *usual) {
    const bool is_doubled = rows > FB_MAX_ROWS && tiles->count > 1;
    return is_doubled ? worker->set->decoders[worker->slab.route.decoder].multiply_doubled : usual;
}

static void multiply_and_fetch(const fb_worker *worker, const fb_slice *s, fb_multiply_kernel *multiply,
                               int rows, fb_tile *tile) {
    const fb_prefetch for_later_tiles = tile->prefetch;
    fb_aim_at_own_slice(worker, s, rows, &tile->prefetch);
    multiply(tile, rows, s->panels);
    tile->prefetch = for_later_tiles;
}

/* Returns false if the tiles can't. */
static bool take_alpha_and_out(const fb_worker *worker, const fb_slice *s, fb_tile *tile) {
    const fb_product *product = worker->product;
    if (s->k || tile->segment_count > 1 || tile->scales.data != fb_no_scales.data ||
        !worker->slab.absorbs_epilogue)
        return false;
    tile->scales = fb_alpha_as_scales(worker);
    if (product->beta != 0)
        tile->addend = fb_out_rows(&product->out, worker->slab.window.row, s->panel);
    return true;
}

void fb_multiply_slice(const fb_worker *worker, const fb_row_tiles *tiles, const fb_slice *s) {
    const fb_product *product = worker->product;
    const fb_slab *slab = &worker->slab;
    fb_tile tile;
    fb_multiply_kernel *multiply = fb_prepare_slice(worker, s->panel, s->panels, s->k, s->end, &tile);
    const fb_rows a = fb_slab_rows(worker, s->k);
    tile.a = a.data;
    tile.a_stride = a.stride;
    tile.sums = s->sums;
    tile.addend = s->k ? tile.sums : fb_no_sums;
    if (slab->is_plain) {
        fb_multiply_plain(worker, s, &tile);
        return;
    }

    const bool is_last = s->end == product->b->k;
    const bool stores_result = is_last && fb_direct_panels(product, s->panel, s->panels) == s->panels &&
                               (fb_has_no_epilogue(product) || take_alpha_and_out(worker, s, &tile));
    const fb_columns columns = {s->panel, s->panels,
                                is_last ? fb_load_bias(worker, s->panel, s->panels) : NULL};
    if (stores_result)
        tile.sums = fb_out_rows(&product->out, slab->window.row, s->panel);
    tile.interleaves = fb_is_streaming(slab, tiles->count);
    fb_aim_prefetch(worker, s, tiles->count, &tile.prefetch);

    const bool finishes_at_once = is_last && !stores_result && fb_has_long_columns(&product->out);
    const bool finishes = is_last && !stores_result && !finishes_at_once;
    int64_t row = slab->window.row;
    int counts[2] = {tiles->counts[0], tiles->counts[1]};
    const bool widens = slab->decoding == FB_BY_FIRST_TILE,
               fetches = fb_fetches_own_slice(worker, s, tiles->count);
    if (widens || fetches) {
        const int rows = widens ? FB_WIDENING_ROWS : tiles->heights[0];
        if (fetches)
            multiply_and_fetch(worker, s, kernel_for(worker, tiles, rows, multiply), rows, &tile);
        else
            multiply(&tile, rows, s->panels);
        if (finishes)
            fb_finish_tile(worker, tile.sums, &columns, row, rows);
        fb_next_tile(&tile, rows);
        row += rows;
        if (widens)
            multiply = fb_use_widened(worker, &tile);
        else
            counts[0]--;
    }

    const bool stacks = can_stack(worker, tiles, s->panels, &tile);
    if (stacks)
        tile.prefetch.to_l2 = !fb_cpu.likes_l1_prefetches;
    if (stacks && fb_has_wide_tiles(worker->set))
        fb_spread_prefetch(worker, s, row, counts[0] + counts[1], &tile);
    const int finished_at_once = fb_has_wide_tiles(worker->set) ? WIDE_TILES_FINISHED_AT_ONCE : 1;
    for (int kind = 0; kind < 2; kind++) {
        const int rows = tiles->heights[kind], count = counts[kind];
        fb_stack_kernel *stack = stacks ? stack_kernel(worker, rows, s->panels, &tile) : NULL;
        multiply = kernel_for(worker, tiles, rows, multiply);
        for (int done = 0, at_once; done < count; done += at_once, row += rows * at_once) {
            at_once = !stack ? 1 : finishes ? (int)fb_min(count - done, finished_at_once) : count;
            const fb_rows sums = tile.sums;
            if (stack) {
                stack(&tile, rows, s->panels, at_once);
            } else {
                multiply(&tile, rows, s->panels);
                fb_next_tile(&tile, rows);
            }
            if (finishes)
                fb_finish_tile(worker, sums, &columns, row, rows * at_once);
        }
    }
    if (finishes_at_once)
        fb_finish_tile(worker, s->sums, &columns, slab->window.row, slab->window.rows);
}
