/* Whether the plain kernel, its quads or the tiles take a slab. All give the same bits. */
#include "cpu.h"
#include "gemm.h"

enum {
    FEWEST_COLUMN_ROWS = 96,      /* from which kernels/column.h pays with any K */
    FEWEST_WHOLE_PANEL_ROWS = 44, /* see fewest_rows_for_cold_panel */
};

/* A stack of wide tiles prefetches better than the plain kernel, but is slower at a short K or a ragged edge.
 */
static bool suits_stacks(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    const double bytes = 4.0 * (double)worker->product->a.rows * (double)(b->k + b->n);
    if (fb_cpu.fetches_ahead && b->k <= FB_CHUNK && b->n <= FB_MAX_GROUP * FB_PANEL)
        return false; /* lean tiles prefetch `a` better */
    return fb_has_wide_tiles(worker->set) && b->k >= FB_CHUNK / 2 && b->n >= 512 &&
           bytes > (double)fb_cpu.l2_bytes;
}

/* Lean tiles then beat any number of others, whose prefetches only cost them time. */
static bool has_short_panels_in_l3(const fb_worker *worker, int rows) {
    const fb_matrix *b = worker->product->b;
    return fb_cpu.fetches_ahead && worker->is_repeat && b->type == FB_FLOAT32 && rows > 2 * FB_MAX_ROWS &&
           b->k <= FB_CHUNK && fb_weight_bytes(b) <= fb_cpu.l2_bytes * (rows <= 128 ? 3 : 2);
}

/* Other tiles would copy `a` to pad it, which costs more than such weights gain by being prefetched. */
static bool has_ragged_k_in_l3(const fb_worker *worker, int rows) {
    const fb_matrix *b = worker->product->b;
    return fb_cpu.fetches_ahead && fb_has_wide_tiles(worker->set) && worker->is_repeat &&
           b->type == FB_FLOAT32 && b->k % FB_STEP && b->k > FB_CHUNK && rows >= FB_FEWEST_EDGE_ROWS &&
           fb_weight_bytes(b) <= fb_cpu.l2_bytes * 3;
}

/* A few tiles then lose more to their prefetches than they gain, and so does a lone one if K is short. */
static bool l3_is_near_enough(const fb_matrix *b, int rows) {
    return fb_cpu.fetches_ahead && fb_weight_bytes(b) <= fb_cpu.l2_bytes * 3 && rows > 2 && rows <= 48 &&
           (rows > FB_MAX_ROWS || b->k < FB_CHUNK);
}

/* Float32 that fits in L2 is there if it was just used. If it is very small, that is likely anyway, and with
 * many rows a miss costs little. */
static bool is_cached(const fb_worker *worker, int rows) {
    const int64_t bytes = fb_weight_bytes(worker->product->b);
    if (!worker->is_repeat)
        return bytes <= fb_cpu.l2_bytes / 8 && rows >= 24;
    return bytes <= fb_cpu.l2_bytes * 3 / 4 || l3_is_near_enough(worker->product->b, rows);
}

/* A lone tile takes more panels if the set's are narrow, and deeper slices, which shows if there are few
 * panels. But unless K is whole steps, it needs some of `a` copied. The plain kernel has no tile of seven
 * rows by two panels. */
static bool suits_lone_tile(const fb_worker *worker, int rows) {
    const fb_matrix *b = worker->product->b;
    if (!fb_has_wide_tiles(worker->set))
        return rows < 4;
    const bool ends_in_lone_panel = b->n <= 9 * FB_PANEL && (b->n - 1) % (FB_GROUP * FB_PANEL) < FB_PANEL;
    if (rows == 1 && ends_in_lone_panel && b->k >= 2 * FB_CHUNK) /* it takes its segments abreast */
        return true;
    const bool repays_padding =
        b->k % FB_STEP == 0 || (rows == 7 && b->n > FB_PANEL) || rows * b->k >= 64 * FB_CHUNK;
    return rows <= FB_MAX_ROWS && b->n <= 2 * FB_PANEL && b->k > FB_CHUNK && repays_padding;
}

/* A row or two wait for L2, which Zen 5 serves best in long streams. The plain kernel has those if K is one
 * chunk, and needs no prefetches for them. With a few chunks, only a tile has them. */
static bool is_plain_quicker_from_l2(const fb_worker *worker, int rows) {
    const fb_matrix *b = worker->product->b;
    const int group = FB_GROUP * FB_PANEL;
    if (fb_cpu.fetches_ahead && rows <= 2 && b->n >= 3 * group) {
        if (b->k > FB_CHUNK && b->k < 3 * FB_CHUNK)
            return false;
        if (b->k <= FB_CHUNK && b->n % group <= b->n / 8) /* narrow sets take the rest a panel at a time */
            return true;
    }
    return !suits_lone_tile(worker, rows);
}

/* Several tiles lose more at a ragged edge than so few weights take to fetch and widen. */
static bool is_small_and_ragged(const fb_matrix *b, int rows) {
    return b->n % FB_PANEL && rows > FB_MAX_ROWS && fb_weight_bytes(b) <= 1024 * fb_min(rows, 128);
}

static bool ends_in_half_a_panel(const fb_kernel_set *set, int64_t cols) {
    return set->has_half_panels && fb_leaves_half_a_panel(cols);
}

/* Tiles multiply all of a last panel that is half empty. With few panels, that costs more than taking
 * the weights from L3 unaided, and with enough rows more than widening them beforehand. */
static bool saves_half_a_panel(const fb_worker *worker, int rows) {
    const fb_matrix *b = worker->product->b;
    if (!ends_in_half_a_panel(worker->set, b->n) || b->n > 9 * FB_PANEL)
        return false;
    return worker->is_repeat && fb_weight_bytes(b) <= fb_cpu.l2_bytes * 6 &&
           rows >= 12 + (b->type == FB_FLOAT32 ? 0 : b->n / 4);
}

/* Very small weights are likely to be near, whenever they were last used. */
static bool is_cold(const fb_worker *worker) {
    return worker->is_repeat ? fb_is_likely_in_memory(worker)
                             : fb_weight_bytes(worker->product->b) > fb_cpu.l2_bytes / 32;
}

/* On Zen 5, the plain kernel's tall tiles by a lone panel soon make up for not prefetching it. */
static int fewest_rows_for_cold_panel(const fb_matrix *b) {
    const int size = fb_formats[b->type].size;
    return b->n < FB_PANEL ? 16 + 12 * size : size < 4 ? FEWEST_WHOLE_PANEL_ROWS : 128;
}

/* What the plain kernel saves on each tile shows if K or N is small. It must make up for weights that are not
 * prefetched, and are widened beforehand. Whole panels of a long K save the least. */
static bool has_short_side(const fb_worker *worker, int rows) {
    const fb_matrix *b = worker->product->b;
    const int64_t side = fb_min(b->k, b->n);
    if (side >= FB_CHUNK || side > rows + (b->type == FB_FLOAT32 ? 8 : 0) ||
        (b->k > FB_CHUNK && suits_lone_tile(worker, rows)))
        return false;
    if (b->k <= FB_STEP || !is_cold(worker))
        return true;
    const int64_t all_rows = worker->product->a.rows;
    if (b->n <= FB_PANEL && fb_can_shuffle(worker->set))
        return all_rows >= fewest_rows_for_cold_panel(b);
    return all_rows > 16 && side * (side < b->k && side % FB_PANEL == 0 ? 8 : 2) <= all_rows;
}

/* Lean tiles end so much sooner than others that they repay widening a short K beforehand. With 16 rows, an
 * interleaved tile is quicker still. */
static bool has_short_fp8_panels(const fb_worker *worker, int rows) {
    const fb_matrix *b = worker->product->b;
    return fb_cpu.fetches_ahead && fb_has_wide_tiles(worker->set) && fb_formats[b->type].size == 1 &&
           rows >= 10 && rows != 16 && b->k <= fb_min(2 * rows, FB_CHUNK * 3 / 4) && worker->is_repeat &&
           !is_cold(worker);
}

bool fb_suits_plain_kernel(const fb_worker *worker, int rows) {
    const fb_matrix *b = worker->product->b;
    if (fb_scales_short_panels(worker) || has_short_panels_in_l3(worker, rows) ||
        has_ragged_k_in_l3(worker, rows))
        return true;
    if (suits_stacks(worker))
        return false;
    if (b->type == FB_FLOAT32 && is_cached(worker, rows) && is_plain_quicker_from_l2(worker, rows))
        return true;
    return is_small_and_ragged(b, rows) || saves_half_a_panel(worker, rows) || has_short_side(worker, rows) ||
           has_short_fp8_panels(worker, rows);
}

/* Its tiles lack the variants for an edge or a K of a few, and may repeat some rows. Transposing `a` must
 * cost more than that. */
static bool repays_adjacent_tiles(const fb_matrix *b, int64_t rows) {
    if (b->n <= 2 * FB_PANEL)
        return b->n > 2 && (rows >= 2 * FB_PANEL || b->k <= FB_CHUNK);
    const bool ends_in_quad = (b->n - 1) % FB_PANEL < 4;
    const bool is_far = rows > fb_div(2 * fb_cpu.l2_bytes, b->k);
    return b->n <= FB_GROUP * FB_PANEL && rows >= 64 && b->k >= 8 && (!ends_in_quad || is_far);
}

/* See kernels/adjacent_rows.h. */
bool fb_suits_adjacent_rows(const fb_kernel_set *set, const fb_product *product) {
    const fb_matrix *b = product->b;
    const fb_view columns = fb_view_transposed(&product->a);
    return fb_view_has_float_rows(&columns) && b->k > 1 && set->multiply_adjacent_rows &&
           repays_adjacent_tiles(b, product->a.rows) && (b->grid_rows <= 1 || fb_scales_each_weight(b)) &&
           !b->is_narrow && !fb_takes_dot(set, product) && !fb_takes_amx(set, product);
}

/* The plain kernel rounds such a result in registers, which saves more than weights in L3 cost it. */
static bool gains_by_rounding(const fb_worker *worker, int rows) {
    const fb_product *product = worker->product;
    return fb_cpu.fetches_ahead && worker->is_repeat && product->out.type == FB_BFLOAT16 && rows >= 64 &&
           fb_has_at_most_a_bias(product) && fb_weight_bytes(product->b) <= fb_cpu.l2_bytes * 2;
}

/* With the dot instructions, setting up a tile shows sooner, but so does waiting for weights from memory. */
bool fb_suits_plain_dots(const fb_worker *worker, int rows) {
    const fb_matrix *b = worker->product->b;
    if (worker->pairs_in_tiles)
        return true;
    if (b->type == FB_BFLOAT16 && gains_by_rounding(worker, rows))
        return true;
    if (b->type == FB_BFLOAT16 && is_cached(worker, rows) && (rows > FB_MAX_ROWS || b->k < FB_DOT_CHUNK))
        return true;
    if (rows <= FB_MAX_ROWS)
        return rows > 4 && b->k <= rows + 2 && worker->is_repeat && !is_cold(worker);
    const int64_t fewest_cold_rows =
        b->n <= FB_PANEL && fb_can_shuffle(worker->set) ? FEWEST_WHOLE_PANEL_ROWS : 8 * b->n;
    if (is_cold(worker))
        return b->k <= fb_max(rows / 2, 16) || worker->product->a.rows >= fewest_cold_rows;
    return b->k <= fb_min(4 * rows, FB_DOT_CHUNK) || 2 * b->n <= rows;
}

/* A tile of one panel has too few sums, and may have idle lanes. The rows must not carry a gain, since
 * widening would apply it again. */
bool fb_edge_suits_plain_kernel(const fb_worker *worker, int64_t cols) {
    const fb_slab *slab = &worker->slab;
    if (cols >= FB_GROUP * FB_PANEL || slab->is_plain || slab->window.rows < FB_FEWEST_EDGE_ROWS ||
        slab->route.gain || cols == worker->product->b->n)
        return false;
    if (cols <= FB_PANEL ||
        (!slab->is_dot && cols <= 4 * FB_MOST_QUADS && fb_quad_rows(worker->set, worker->product)))
        return true;
    const bool gains_a_little =
        fb_can_halve(worker, cols) ||
        (fb_has_dense_dots(worker) ? cols <= 2 * FB_PANEL : ends_in_half_a_panel(worker->set, cols));
    return gains_a_little && (worker->is_repeat || slab->window.rows >= 2 * FB_FEWEST_EDGE_ROWS);
}

/* Long rows come from memory more slowly if so many are read at once, a chunk at a time. */
bool fb_suits_shuffling(const fb_kernel_set *set, const fb_product *product) {
    return fb_can_shuffle(set) && product->b->k >= 32 && !fb_has_long_rows_in_memory(product);
}

/* A tile of quads comes back to each line of its rows four times, but L1 has too few ways for them if they
 * lie whole pages apart. That costs more than a few idle lanes, above all if the rows are not in L2. */
static bool is_too_crowded(const fb_product *product, int quads) {
    const fb_view *a = &product->a;
    if (a->row_stride % 4096 || !fb_view_has_float_rows(a) || fb_cpu.slow_wide_loads)
        return false;
    return quads == 5 ? a->rows > fb_div(fb_cpu.l2_bytes, a->cols) : quads > 2;
}

/* Quads take longer to store than panels, and so need some depth. Up to four columns store several rows at
 * once, which on Zen 5 beats the shallow loops only from memory. There, five quads store too slowly. */
static int least_depth_for_quads(const fb_kernel_set *set, const fb_product *product, int quads) {
    static const int least_depths[2][FB_MOST_QUADS + 1] = {{0, 8, 8, 20, 0, 16, 64},
                                                           {0, 8, 8, 12, 40, 8, 16}};
    const int64_t n = product->b->n;
    if (n == 1 && product->a.rows >= FEWEST_COLUMN_ROWS)
        return 0;
    if (set->has_masks && n <= 4)
        return n > 1 && fb_cpu.fetches_ahead && !fb_sweeps_quads(set, product) ? 4 : 2;
    return quads == 5 && fb_sweeps_quads(set, product) ? 32 : least_depths[fb_cpu.slow_wide_loads][quads];
}

/* Four quads are as wide as a panel, and save only loads. Six have as many FMAs as a halved tile, which reads
 * a large `a` better. */
int fb_quad_rows(const fb_kernel_set *set, const fb_product *product) {
    const fb_matrix *b = product->b;
    const int quads = (fb_edge_columns(set, b->n) + 3) / 4;
    if (quads > FB_MOST_QUADS || (quads == 4 && !fb_cpu.slow_wide_loads))
        return 0;
    if (quads == 6 && b->n < 2 * FB_PANEL && fb_cpu.decodes_beside_fmas &&
        product->a.rows > fb_div(fb_cpu.l2_bytes, fb_max(b->k, 1)))
        return 0;
    const bool is_deep_enough = b->k >= least_depth_for_quads(set, product, quads);
    return is_deep_enough && !is_too_crowded(product, quads) ? set->quad_rows[quads] : 0;
}
