/* A product of a few rows by a few panels of float32, which are cached or have a folded copy. */
#include "cpu.h"
#include "gemm.h"

enum { MOST_ROWS = 13, MOST_PANELS = 9, MOST_CHUNKS = FB_MOST_FEW_ROWS_DEPTH / FB_CHUNK };

typedef char a_row_fits[MOST_CHUNKS * FB_CHUNK <= FB_SLAB_FLOATS ? 1 : -1];
typedef char its_chains_fit[MOST_CHUNKS * MOST_ROWS * MOST_PANELS * FB_PANEL <= FB_SUMS_FLOATS ? 1 : -1];

/* The kernel does not prefetch. A folded copy makes up for that, the more so the fewer the panels are. */
static int64_t most_bytes(const fb_product *product, int64_t panels, bool is_repeat) {
    const fb_matrix *b = product->b;
    if (b->folds && panels <= 3 && product->a.rows == 1)
        return INT64_MAX;
    if (!is_repeat)
        return fb_cpu.l2_bytes / 32;
    return b->folds ? fb_div(16 * fb_cpu.l2_bytes, panels) : fb_cpu.l2_bytes * 5 / 4;
}

/* A tile of four panels loads each activation only once, which a narrow set feels if K is long. */
static bool beats_tiles_of_one_row(const fb_kernel_set *set, const fb_matrix *b, int64_t panels) {
    return panels <= MOST_PANELS &&
           (panels < FB_GROUP || fb_has_wide_tiles(set) || b->k <= FB_CHUNK || b->folds);
}

/* It loads an activation for each FMA, so it wins only where a last tile would have too few sums. Seven or
 * eight rows by one panel have enough. Each row reads a folded copy by itself. */
static bool beats_taller_tiles(const fb_kernel_set *set, const fb_product *product, int64_t panels) {
    const fb_matrix *b = product->b;
    const int64_t rows = product->a.rows;
    if (!fb_has_wide_tiles(set) || b->k < 2 * FB_CHUNK || !fb_view_has_float_rows(&product->a) ||
        panels > FB_GROUP + 1)
        return false;
    if (panels == FB_GROUP) /* only where reading the padding would crowd L2 */
        return b->folded_quads == 1 && b->k > 3 * FB_FOLD && rows <= 3;
    if (panels == 1)
        return rows <= set->tile_rows || rows > FB_MAX_ROWS;
    if (b->folds)
        return rows <= (b->folded_quads == 1 ? 3 : 2);
    return panels == FB_GROUP + 1 ? rows <= 3 : panels == 2 && rows == 2;
}

bool fb_suits_few_rows(const fb_kernel_set *set, const fb_product *product, bool is_repeat) {
    const fb_matrix *b = product->b;
    if (product->a.rows > MOST_ROWS || !set->multiply_few_rows || b->type != FB_FLOAT32 || b->is_narrow ||
        b->k > FB_MOST_FEW_ROWS_DEPTH)
        return false;
    const int64_t panels = fb_ceil_div(b->n, FB_PANEL);
    const bool beats_tiles = product->a.rows == 1 ? beats_tiles_of_one_row(set, b, panels)
                                                  : beats_taller_tiles(set, product, panels);
    return beats_tiles && panels * b->panel_stride <= most_bytes(product, panels, is_repeat);
}

void fb_multiply_few_rows(const fb_worker *worker) {
    const fb_product *product = worker->product;
    const fb_matrix *b = product->b;
    fb_gemm_scratch *scratch = worker->scratch;
    const int rows = (int)product->a.rows, panels = (int)fb_ceil_div(b->n, FB_PANEL);
    worker->set->multiply_few_rows(&(fb_few_rows){
        .a = fb_read_row(worker->set, &product->a, 0, 0, (int)b->k, FB_READ_NEAREST, scratch->slab),
        .a_stride = (ptrdiff_t)(product->a.row_stride / 4),
        .b = b,
        .rows = rows,
        .panels = panels,
        .chains = scratch->sums,
        .sums = scratch->segment_sums,
    });
    const fb_columns columns = fb_columns_with_bias(worker, 0, panels);
    fb_finish_tile(worker, (fb_rows){scratch->segment_sums, panels * FB_PANEL}, &columns, 0, rows);
}
