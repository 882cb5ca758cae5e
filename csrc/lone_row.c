/* A product of one row by a few panels of float32, which are cached or have a folded copy. */
#include "cpu.h"
#include "gemm.h"

enum { MOST_PANELS = 9, MOST_CHUNKS = FB_MOST_LONE_ROW_DEPTH / FB_CHUNK };

typedef char a_row_fits[MOST_CHUNKS * FB_CHUNK <= FB_SLAB_FLOATS ? 1 : -1];
typedef char its_chains_fit[MOST_CHUNKS * MOST_PANELS * FB_PANEL <= FB_SUMS_FLOATS ? 1 : -1];

/* The kernel does not prefetch. A folded copy makes up for that, the more so the fewer the panels are. */
static int64_t most_bytes(const fb_matrix *b, int64_t panels, bool is_repeat) {
    if (b->folds && panels <= 3)
        return INT64_MAX;
    if (!is_repeat)
        return fb_cpu.l2_bytes / 32;
    return b->folds ? fb_div(16 * fb_cpu.l2_bytes, panels) : fb_cpu.l2_bytes * 5 / 4;
}

/* A tile of four panels loads each activation only once, which a narrow set feels if K is long. */
bool fb_suits_lone_row(const fb_kernel_set *set, const fb_product *product, bool is_repeat) {
    const fb_matrix *b = product->b;
    if (product->a.rows != 1 || !set->multiply_lone_row || b->type != FB_FLOAT32 || b->is_narrow ||
        b->k > FB_MOST_LONE_ROW_DEPTH)
        return false;
    const int64_t panels = fb_ceil_div(b->n, FB_PANEL);
    const bool beats_tiles = panels < FB_GROUP || fb_has_wide_tiles(set) || b->k <= FB_CHUNK || b->folds;
    return panels <= MOST_PANELS && beats_tiles &&
           panels * b->panel_stride <= most_bytes(b, panels, is_repeat);
}

void fb_multiply_lone_row(const fb_worker *worker) {
    const fb_product *product = worker->product;
    const fb_matrix *b = product->b;
    fb_gemm_scratch *scratch = worker->scratch;
    const int panels = (int)fb_ceil_div(b->n, FB_PANEL);
    worker->set->multiply_lone_row(&(fb_lone_row){
        .a = fb_read_row(worker->set, &product->a, 0, 0, (int)b->k, FB_READ_NEAREST, scratch->slab),
        .b = b,
        .panels = panels,
        .chains = scratch->sums,
        .sums = scratch->segment_sums,
    });
    const fb_columns columns = fb_columns_with_bias(worker, 0, panels);
    fb_finish_tile(worker, (fb_rows){scratch->segment_sums, panels * FB_PANEL}, &columns, 0, 1);
}
