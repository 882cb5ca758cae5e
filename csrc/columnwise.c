/* A column-major `a` by a few columns, where transposing it would take most of the time. The lanes run down
 * its columns instead, and each makes the chains that the matrix's usual kernel would. */
#include "gemm.h"

enum {
    TALLEST_TILE = FB_GROUP * FB_PANEL,
    LEVELS = 6, /* the totals, and the chains that wait in a tree of 16 */
    BLOCK_ROWS = 1024,
    TALL_BLOCK_ROWS = 4096, /* for up to four columns */
    SLAB_FLOATS = sizeof((fb_gemm_scratch *)0)->slab / 4,
};

typedef char levels_fit[(LEVELS + 1) * 2 * FB_PANEL * (BLOCK_ROWS + FB_PANEL) <= FB_SUMS_FLOATS ? 1 : -1];
typedef char a_converted_tile_fits[TALLEST_TILE * (FB_LONGEST_DOTS + FB_PANEL) <= SLAB_FLOATS ? 1 : -1];

static bool is_read_in_place(const fb_view *a) { return a->type == FB_FLOAT32 && !a->swapped; }

/* The result must be transposed instead, and a wide tile wastes the rows that it lacks. */
static bool beats_transposing(const fb_kernel_set *set, const fb_product *product) {
    const int64_t n = product->b->n;
    const int64_t fewest_rows = n > 12 ? 96 : fb_has_wide_tiles(set) ? FB_PANEL + 2 + 2 * n : FB_PANEL;
    return product->a.rows >= fewest_rows && product->b->k >= (n <= 4 ? 1 : n * n / 3);
}

/* Those have idle lanes instead of a result to transpose. */
static bool beats_adjacent_rows(const fb_kernel_set *set, const fb_product *product) {
    const int64_t n = product->b->n;
    return n <= 8 || (n <= 12 && product->b->k >= n * n * 2 / 3) || !fb_suits_adjacent_rows(set, product);
}

bool fb_suits_columnwise(const fb_kernel_set *set, const fb_product *product) {
    const fb_view *a = &product->a;
    const fb_matrix *b = product->b;
    if (a->row_stride != fb_formats[a->type].size || a->col_stride == a->row_stride ||
        !set->multiply_columnwise)
        return false;
    if (b->is_narrow)
        return beats_transposing(set, product) && !fb_takes_pair_dots(set, product);
    return b->n <= FB_PANEL && !b->scales && !b->has_nan && beats_transposing(set, product) &&
           beats_adjacent_rows(set, product) && !fb_takes_dot(set, product) && !fb_takes_amx(set, product);
}

/* A piece or a chunk. */
static int64_t end_of_part(const fb_matrix *b, int64_t k) {
    return b->is_narrow ? fb_end_of_part(k, fb_piece_depth(b), b->k) : fb_min(k + FB_CHUNK, b->k);
}

/* Memory serves long runs best. Rows that need converting wait in scratch, a part of K at a time. */
int fb_most_columnwise_rows(const fb_product *product, int64_t slab_floats) {
    if (is_read_in_place(&product->a))
        return product->b->n <= 4 ? TALL_BLOCK_ROWS : BLOCK_ROWS;
    const int64_t fitting = fb_div(slab_floats, end_of_part(product->b, 0) + FB_PANEL) - FB_PANEL;
    return (int)fb_max(fb_min(fitting, BLOCK_ROWS) & -TALLEST_TILE, TALLEST_TILE);
}

/* In tiles of nearly equal width. */
static void run_pass(const fb_kernel_set *set, const fb_columnwise *pass, const fb_chain *chains, int count) {
    fb_columnwise p = *pass;
    p.chains = chains;
    p.count = count;
    for (int tiles = (int)fb_ceil_div(pass->cols, set->tile_rows); tiles > 0; tiles--) {
        p.cols = (pass->cols - p.first_col) / tiles;
        set->multiply_columnwise(&p);
        p.first_col += p.cols;
        p.levels.data += p.cols * p.levels.stride;
        p.prefetches = false;
    }
}

/* How many columns of `a` a pass reads side by side. If they lie whole pages apart, L1 has ways for only a
 * few. A wide tile of many columns loses less by that than by storing its chains more often. */
static int most_streams(const fb_kernel_set *set, const fb_columnwise *p) {
    const bool crowds_l1 = p->step * p->a_stride % 4096 == 0 && p->rows >= 256;
    return crowds_l1 && (p->cols <= 4 || !fb_has_wide_tiles(set)) ? 8 : 32;
}

static void add_in_passes(const fb_kernel_set *set, const fb_columnwise *p, fb_chain chain) {
    const int part = (int)fb_ceil_div(chain.depth, fb_ceil_div(chain.depth, most_streams(set, p)));
    for (; chain.depth > part; chain.depth -= part) {
        run_pass(set, p, &(fb_chain){chain.a, chain.weights, part, 0, chain.level, 0, chain.resumes}, 1);
        chain.a += part * p->step * p->a_stride;
        chain.weights += part * FB_PANEL;
        chain.resumes = true;
    }
    run_pass(set, p, &chain, 1);
}

/* The chains of fb_dots, in an order in which each can be added up as soon as it ends. */
static void add_piece(const fb_kernel_set *set, const fb_columnwise *p, const char *a, const float *weights,
                      int depth) {
    static const uint8_t lanes[FB_PANEL] = {0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15};
    static const uint8_t merges[FB_PANEL] = {0, 1, 0, 2, 0, 1, 0, 3, 0, 1, 0, 2, 0, 1, 0, 5};
    const int steps = depth / FB_PANEL, gap = FB_PANEL - depth % FB_PANEL;
    fb_chain chains[FB_PANEL];
    for (int turn = 0, level = 1; turn < FB_PANEL; level += 1 - merges[turn++]) {
        const int lane = lanes[turn];
        chains[turn] = (fb_chain){a + lane * p->a_stride, weights + lane, steps, lane < gap ? 0 : gap, level,
                                  merges[turn],           false};
    }
    const int passes = (int)fb_ceil_div(steps * FB_PANEL, most_streams(set, p)),
              at_once = (int)fb_ceil_div(FB_PANEL, passes);
    for (int done = 0; done < FB_PANEL; done += at_once) {
        if (at_once == 1)
            add_in_passes(set, p, chains[done]);
        else
            run_pass(set, p, chains + done, (int)fb_min(at_once, FB_PANEL - done));
    }
}

/* Returns where the columns start, and sets their stride. */
static const char *load_part(const fb_worker *worker, fb_window part, ptrdiff_t *stride) {
    const fb_view *a = &worker->product->a, transposed = fb_view_transposed(a);
    if (is_read_in_place(a)) {
        *stride = (ptrdiff_t)a->col_stride;
        return fb_view_at(a, part.row, part.col);
    }
    const ptrdiff_t floats = part.rows > TALLEST_TILE ? fb_slab_stride(part.rows) : part.rows;
    fb_read_window(worker->set, &transposed, (fb_window){part.col, part.row, part.cols, part.rows},
                   FB_READ_NEAREST, worker->scratch->slab, floats);
    *stride = floats * (ptrdiff_t)sizeof(float);
    return (const char *)worker->scratch->slab;
}

static void add_part(const fb_worker *worker, fb_columnwise *p, fb_window part) {
    const char *a = load_part(worker, part, &p->a_stride);
    if (worker->product->b->is_narrow) {
        const fb_runs columns = fb_load_columns(worker, 0, p->cols, part.col, part.cols, false);
        p->step = FB_PANEL;
        p->column_stride = columns.stride;
        add_piece(worker->set, p, a, columns.data, part.cols);
    } else {
        const float *weights = fb_load_panel(worker, 0, part.col, part.cols);
        p->column_stride = p->step = 1;
        add_in_passes(worker->set, p, (fb_chain){a, weights, part.cols, 0, 1, 1, false});
    }
}

void fb_multiply_columnwise(const fb_worker *worker, int64_t row, int rows) {
    const fb_view *a = &worker->product->a;
    const fb_matrix *b = worker->product->b;
    const int cols = (int)b->n, width = fb_narrow_width(cols), lines = cols < 8 ? width : cols;
    const ptrdiff_t stride = (ptrdiff_t)fb_round_up(rows, TALLEST_TILE) + FB_PANEL;
    float *sums = worker->scratch->sums, *totals = sums + stride * width;
    memset(totals, 0, (size_t)(lines * stride) * sizeof *totals);
    fb_columnwise p = {.levels = {totals, stride},
                       .level_stride = lines * stride,
                       .rows = rows,
                       .cols = cols,
                       .prefetches = is_read_in_place(a) && a->rows >= 512};
    for (int64_t k = 0; k < b->k; k = end_of_part(b, k))
        add_part(worker, &p, (fb_window){row, k, rows, (int)(end_of_part(b, k) - k)});

    for (int col = 0; rows % FB_PANEL && col < cols; col++) /* the last vector overlapped the one before it */
        memmove(totals + col * stride + rows - FB_PANEL, totals + col * stride + (rows & -FB_PANEL), FB_LINE);
    const fb_view *out = &worker->product->out, columns = fb_view_transposed(out);
    if (fb_view_has_float_rows(&columns) && fb_has_no_epilogue(worker->product) && b->grid_rows != 1) {
        fb_write_window(&columns, (fb_window){0, row, cols, rows}, totals, stride);
        return;
    }
    if (cols > 1)
        worker->set->transpose((const char *)totals, stride * (ptrdiff_t)sizeof(float), lines, rows, sums,
                               width);
    fb_finish_narrow_rows(worker, (fb_rows){cols > 1 ? sums : totals, width}, row, rows);
}
