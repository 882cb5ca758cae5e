/* A task's loops for AMX. Its slices are as deep as FB_DOT_CHUNK, and the kernel takes all rows of each. */
#include "cpu.h"
#include "gemm.h"
#include "os.h"

bool fb_takes_amx(const fb_kernel_set *set, const fb_product *product) {
    const fb_matrix *b = product->b;
    return set->amx.start && fb_may_take_bfloat16(product) && b->k >= (b->n > 24 ? 32 : 2048) &&
           fb_os_allows_amx();
}

static bool is_one_tile(const fb_worker *worker) { return worker->slab.window.rows <= FB_AMX_ROWS; }

/* One tile reads each weight once, and so takes as many chunks as it has segments for. */
static int slice_depth(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    const int64_t ends = b->grid_rows > 1 ? b->block_k | FB_DOT_CHUNK : FB_DOT_CHUNK;
    const int shortest_segment = (int)(ends & -ends);
    return is_one_tile(worker) ? FB_MAX_SEGMENTS * shortest_segment : FB_DOT_CHUNK;
}

/* Panels go to the kernel together only if one slice holds all of K, and then just to save calls. */
static int slice_panels(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    if (b->k > fb_min(worker->slab.window.cols, slice_depth(worker)))
        return 2;
    const int64_t most = is_one_tile(worker) ? FB_MAX_GROUP : 4 * FB_GROUP;
    return (int)fb_min(most, fb_div(FB_SCALE_ROWS / FB_GROUP, fb_max(b->grid_rows, 1)) * FB_GROUP);
}

/* The tiles share the fetching of the next slice. */
static fb_prefetch weights_prefetch(const fb_worker *worker, const fb_slice *s) {
    const fb_matrix *b = worker->product->b;
    const fb_window *slab = &worker->slab.window;
    if (worker->is_repeat && fb_weight_bytes(b) <= fb_cpu.l2_bytes / 2)
        return (fb_prefetch){0};
    const int64_t left = slab->col + slab->cols - s->end;
    const int64_t next_depth = fb_min(left ? left : slab->cols, slice_depth(worker));
    const int64_t stream =
        fb_round_up(next_depth * FB_PANEL * fb_formats[b->type].size / FB_AMX_STREAMS, FB_LINE);
    const int64_t steps = fb_ceil_div(s->end - s->k, FB_AMX_STEP) * fb_ceil_div(slab->rows, FB_AMX_ROWS);
    return (fb_prefetch){.address = fb_next_slice(worker, s->panel, s->panels, s->end),
                         .step = (ptrdiff_t)fb_ceil_div(FB_AMX_STREAMS * stream, steps),
                         .second_line = (ptrdiff_t)stream};
}

/* Unless the product is small, `out` is not in L2. Nor are the sums that an earlier slab left. */
static void aim_at_sums(const fb_worker *worker, const fb_slice *s, const fb_amx_result *result,
                        fb_prefetch *prefetch) {
    const fb_matrix *b = worker->product->b;
    if (result && fb_is_out_far(worker->product) && !is_one_tile(worker)) {
        prefetch->sums = (uintptr_t)result->data;
        prefetch->sums_stride = result->stride;
    } else if (!result && s->k == worker->slab.window.col && worker->slab.window.cols < b->k) {
        prefetch->sums = (uintptr_t)s->sums.data;
        prefetch->sums_stride = s->sums.stride * (ptrdiff_t)sizeof(float);
    }
}

static void finish_slice(const fb_worker *worker, const fb_slice *s) {
    const fb_window *slab = &worker->slab.window;
    const fb_columns columns = fb_columns_with_bias(worker, s->panel, s->panels);
    const int most = (int)fb_div(FB_TILE_FLOATS / FB_PANEL, s->panels);
    for (int row = 0; row < slab->rows; row += most)
        fb_finish_tile(worker, (fb_rows){s->sums.data + row * s->sums.stride, s->sums.stride}, &columns,
                       slab->row + row, (int)fb_min(slab->rows - row, most));
}

static bool kernel_can_finish(const fb_product *product, const fb_slice *s) {
    const fb_view *out = &product->out;
    return product->beta == 0 && !product->b->has_nan && !out->swapped &&
           out->col_stride == fb_formats[out->type].size &&
           fb_whole_panels(product, s->panel, s->panels) == s->panels;
}

static void multiply_slice(const fb_worker *worker, const fb_slice *s) {
    const fb_product *product = worker->product;
    const fb_matrix *b = product->b;
    const fb_slab *slab = &worker->slab;
    const bool is_last = s->end == b->k;
    const bool stores_result = is_last && kernel_can_finish(product, s);
    const fb_view *out = &product->out;
    const fb_amx_result direct = {
        fb_view_at(out, slab->window.row, s->panel * FB_PANEL),
        (ptrdiff_t)out->row_stride,
        out->type,
        stores_result ? fb_load_bias(worker, s->panel, s->panels) : NULL,
        product->alpha,
        product->activation,
    };
    const fb_amx_result *result = stores_result ? &direct : NULL;
    fb_tile tile;
    fb_find_segments(worker, s->panel, s->panels, s->k, s->end, &tile);
    tile.partial.stride = 2 * FB_PANEL;
    tile.a = slab->data + (s->k - slab->window.col) / 2;
    tile.a_stride = slab->stride;
    tile.weights = fb_panel_at(b, s->panel, s->k);
    tile.panel_stride = (ptrdiff_t)b->panel_stride;
    tile.table = fb_code_table_of(b->type);
    tile.widened.data = worker->scratch->widened;
    tile.addend = s->k ? s->sums : fb_no_sums;
    tile.sums = s->sums;
    tile.prefetch = weights_prefetch(worker, s);
    aim_at_sums(worker, s, result, &tile.prefetch);

    const fb_amx_kernels *amx = &worker->set->amx;
    fb_amx_kernel *multiply = b->type == FB_BFLOAT16 ? amx->multiply_bfloat16 : amx->multiply_fp8;
    multiply(&tile, result, slab->window.rows, s->panels);
    if (is_last && !stores_result)
        finish_slice(worker, s);
}

void fb_multiply_with_amx(const fb_worker *worker, int64_t first, int64_t last) {
    const fb_window *slab = &worker->slab.window;
    const int width = slice_panels(worker), depth = slice_depth(worker);
    const int64_t slab_end = slab->col + slab->cols;
    worker->set->amx.start(slab->rows);
    for (int64_t panel = first; panel < last; panel += width) {
        const fb_rows sums = fb_group_sums(worker, panel - first, width);
        for (int64_t k = slab->col; k < slab_end; k += depth)
            multiply_slice(worker, &(fb_slice){panel, (int)fb_min(width, last - panel), k,
                                               fb_min(k + depth, slab_end), sums});
    }
    worker->set->amx.stop();
}
