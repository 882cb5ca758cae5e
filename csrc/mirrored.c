/* A column-major `out` with a short K, where transposing the sums would take most of the time. Its transpose
 * is the product of the transposed weights with the transposed `a`, so the two change roles: a block of `a`
 * is packed, and the weights fill the slab. Each chain still has the same products in the same order. */
#include "gemm.h"

enum {
    SLAB_PANELS = 15, /* of the weights, whose columns then make whole tiles of four or six */
    FEWEST_ROWS = 9,  /* eight are transposed in whole squares */
    MOST_ROWS = 16384,
};

typedef char a_packed_block_fits[2 * FB_SLAB_FLOATS <= FB_SUMS_FLOATS ? 1 : -1];

/* A bias goes down the rows of the mirrored result, which no epilogue can do. So it is one more k, whose
 * activations are ones. */
static int depth_of(const fb_product *product) { return (int)product->b->k + (product->bias.data != NULL); }

static bool can_mirror(const fb_kernel_set *set, const fb_product *product) {
    const fb_matrix *b = product->b;
    const bool adds_bias_first = product->alpha == 1 && product->beta == 0 && b->k < FB_CHUNK;
    return b->k > 0 && b->k <= FB_CHUNK && (!product->bias.data || adds_bias_first) && !b->is_narrow &&
           !b->scales && !b->has_nan && !fb_takes_dot(set, product) && !fb_takes_amx(set, product);
}

/* It moves each weight and activation instead of each sum, which for a 16-bit result saves the most. A few
 * rows leave its last panel ragged, and it feels that more without masks, or with a pass for the epilogue. */
static int64_t most_depth(const fb_kernel_set *set, const fb_product *product) {
    const fb_view *out = &product->out;
    const bool is_slow_at_edges = !set->has_masks || !fb_has_at_most_a_bias(product);
    if (out->rows < (is_slow_at_edges ? 2 * FB_PANEL : FEWEST_ROWS) ||
        (out->cols <= 4 && out->rows < FB_CHUNK))
        return 0;
    const int64_t rows = is_slow_at_edges || out->rows < FB_PANEL ? out->rows / 2 : out->rows;
    return fb_min(rows, 3 * out->cols) * (out->type == FB_FLOAT32 ? 1 : 3);
}

bool fb_suits_mirroring(const fb_kernel_set *set, const fb_product *product) {
    return fb_has_adjacent_rows(&product->out) && product->b->k <= most_depth(set, product) &&
           can_mirror(set, product);
}

int fb_most_mirrored_rows(const fb_product *product, int64_t slab_floats) {
    return (int)fb_min(fb_div(slab_floats, depth_of(product)), MOST_ROWS);
}

/* Any rows that the last panel lacks are zeros, since what scratch holds might be slow to multiply. */
static void pack_block(const fb_worker *worker, int64_t row, const fb_matrix *block) {
    const fb_view *a = &worker->product->a, columns = fb_view_transposed(a);
    const int k = (int)a->cols;
    const bool has_float_columns = fb_view_has_float_rows(&columns);
    for (int first = 0; first < block->n; first += FB_PANEL) {
        float *panel = (float *)fb_panel_at(block, first / FB_PANEL, 0);
        const int rows = (int)fb_min(block->n - first, FB_PANEL);
        if (rows < FB_PANEL)
            memset(panel, 0, (size_t)k * FB_LINE);
        if (rows == FB_PANEL && has_float_columns)
            for (int i = 0; i < k; i++)
                memcpy(panel + i * FB_PANEL, fb_view_at(a, row + first, i), FB_LINE);
        else if (fb_view_has_float_rows(a))
            worker->set->transpose(fb_view_at(a, row + first, 0), a->row_stride, rows, k, panel, FB_PANEL);
        else
            fb_read_window(worker->set, &columns, (fb_window){0, row + first, k, rows}, FB_READ_NEAREST,
                           panel, FB_PANEL);
        for (int lane = 0; block->k > k && lane < FB_PANEL; lane++)
            panel[k * FB_PANEL + lane] = 1;
    }
}

/* Each column of these panels becomes a row of the slab. */
static void fill_slab(const fb_worker *worker, int64_t first, int panels, ptrdiff_t stride) {
    const int k = (int)worker->product->b->k, padded_k = (int)fb_round_up(k, FB_STEP);
    float *slab = worker->scratch->slab;
    for (int i = 0; i < panels; i++)
        worker->set->transpose((const char *)fb_load_panel(worker, first + i, 0, k), FB_LINE, padded_k,
                               FB_PANEL, slab + i * FB_PANEL * stride, stride);
    const float *bias = fb_load_bias(worker, first, panels);
    for (int col = 0; bias && col < panels * FB_PANEL; col++)
        slab[col * stride + k] = bias[col];
}

void fb_multiply_mirrored(fb_worker *worker, int64_t row, int rows, int64_t first, int64_t last) {
    const fb_product *product = worker->product;
    const int depth = depth_of(product);
    const fb_matrix block = {.type = FB_FLOAT32,
                             .k = depth,
                             .n = rows,
                             .codes = (uint8_t *)worker->scratch->sums,
                             .panel_stride = fb_staggered(depth * FB_LINE)};

    const ptrdiff_t stride =
        depth <= FB_TINY_SIDE ? (ptrdiff_t)fb_round_up(depth, FB_STEP) : fb_slab_stride(depth);
    fb_product mirrored = *product;
    mirrored.a =
        (fb_view){(char *)worker->scratch->slab, product->b->n, depth, stride * 4, 4, FB_FLOAT32, false};
    mirrored.b = &block;
    mirrored.out = fb_view_transposed(&product->out);
    mirrored.out.data = fb_view_at(&product->out, row, 0);
    mirrored.out.cols = rows;
    mirrored.bias.data = NULL;
    if (!worker->slab.window.rows || worker->slab.window.row != row) { /* or else its last task had them */
        worker->slab.window = (fb_window){row, 0, rows, depth};
        worker->slab.absorbs_epilogue =
            fb_has_only_alpha_and_out(&mirrored) && fb_can_absorb_epilogue(worker, row, rows);
        pack_block(worker, row, &block);
    }

    fb_worker mirror = {
        .set = worker->set, .product = &mirrored, .scratch = worker->scratch, .is_repeat = true};
    const bool is_tiny = depth <= FB_TINY_SIDE && rows <= FB_TINY_SIDE;
    const int most_panels = is_tiny ? FB_MAX_TINY_BLOCK_ROWS / FB_PANEL : SLAB_PANELS;
    for (; first < last; first += most_panels) {
        const int panels = (int)fb_min(last - first, most_panels);
        fill_slab(worker, first, panels, stride);
        mirror.slab = (fb_slab){.window = {first * FB_PANEL, 0, fb_columns_in(product, first, panels), depth},
                                .data = worker->scratch->slab,
                                .stride = stride,
                                .step = 1,
                                .padded_k = INT64_MAX,
                                .route = {FB_DECODE_F32, 0},
                                .absorbs_epilogue = worker->slab.absorbs_epilogue};
        fb_make_plain(&mirror);
        fb_multiply_slab(&mirror, 0, fb_ceil_div(rows, FB_PANEL));
    }
}
