/* A column-major `a` by a few columns, where transposing it would take most of the time. The lanes run down
 * its columns instead, and each makes the chains that the matrix's usual kernel would. */
#include "gemm.h"

enum {
    TALLEST_TILE = FB_GROUP * FB_PANEL,
    LEVELS = 6, /* the totals, and the chains that wait in a tree of 16 */
    MOST_STREAMS = 64,
    MOST_LONG_STREAMS = 32,
    MOST_CROWDED_STREAMS = 8,
    BLOCK_ROWS = 1024,
    TALL_BLOCK_ROWS = 4096, /* for up to four columns */
    SLAB_FLOATS = sizeof((fb_gemm_scratch *)0)->slab / 4,
};

typedef char levels_fit[(LEVELS + 1) * 2 * FB_PANEL * (BLOCK_ROWS + FB_PANEL) <= FB_SUMS_FLOATS ? 1 : -1];
typedef char a_converted_branch_fits[2 * MOST_STREAMS * (BLOCK_ROWS + FB_PANEL) <= SLAB_FLOATS ? 1 : -1];
typedef char a_converted_tile_fits[TALLEST_TILE * (FB_LONGEST_DOTS + FB_PANEL) <= SLAB_FLOATS ? 1 : -1];

static bool is_read_in_place(const fb_view *a) { return a->type == FB_FLOAT32 && !a->swapped; }

/* Whether the totals can go straight to `out`. */
static bool needs_no_finishing(const fb_product *product) {
    const fb_view columns = fb_view_transposed(&product->out);
    return fb_has_no_epilogue(product) && product->b->grid_rows != 1 &&
           (fb_view_has_float_rows(&product->out) || fb_view_has_float_rows(&columns));
}

/* The result must be transposed instead, and a wide tile wastes the rows that it lacks. */
static bool beats_transposing(const fb_kernel_set *set, const fb_product *product) {
    const int64_t n = product->b->n;
    const int64_t fewest_rows = n > 12                            ? 96
                                : n > 1 && fb_has_wide_tiles(set) ? FB_PANEL + 2 + 2 * n
                                                                  : FB_PANEL;
    const int64_t least_k = needs_no_finishing(product) ? n : n * n / 3;
    return product->a.rows >= fewest_rows && product->b->k >= (n <= 4 ? 1 : least_k);
}

/* Those have idle lanes instead of a result to transpose. */
static bool beats_adjacent_rows(const fb_kernel_set *set, const fb_product *product) {
    const int64_t n = product->b->n;
    const int64_t least_k = n <= 10 && needs_no_finishing(product) ? n * n / 4 : n * n * 2 / 3;
    return n <= 8 || (n <= 12 && product->b->k >= least_k) || !fb_suits_adjacent_rows(set, product);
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

/* Memory serves long runs best. But several tiles read converted rows in turn, so those should stay in L1. */
int fb_most_columnwise_rows(const fb_kernel_set *set, const fb_product *product) {
    if (product->b->n == 1)
        return fb_most_strand_rows(set, product);
    if (is_read_in_place(&product->a))
        return product->b->n <= 4 ? TALL_BLOCK_ROWS : BLOCK_ROWS;
    return product->b->n <= 8 ? BLOCK_ROWS : BLOCK_ROWS / 4;
}

/* Short columns are converted all at once, since they may be one run. */
static bool converts_each_pass(const fb_view *a) { return !is_read_in_place(a) && a->rows > TALLEST_TILE; }

/* Some columns of `a` that lie so many bytes apart, into lines of scratch. */
static void convert_columns(const fb_worker *worker, const char *first, ptrdiff_t apart, int count, int rows,
                            fb_rows lines) {
    fb_view columns = fb_view_transposed(&worker->product->a);
    columns.data = (char *)first;
    columns.row_stride = apart;
    fb_read_window(worker->set, &columns, (fb_window){0, 0, count, rows}, FB_READ_NEAREST, lines.data,
                   lines.stride);
}

/* Its steps read columns that lie equally far apart, and so do its tails. */
static void convert_branch(const fb_worker *worker, int rows, fb_branch *b) {
    const fb_rows lines = {worker->scratch->slab, fb_slab_stride(rows)};
    const int spacing = FB_PANEL / b->count, whole = b->count * b->depth;
    const int untailed = (int)fb_min(fb_ceil_div(b->first_tail, spacing), b->count);
    const ptrdiff_t apart = b->a_step / b->count;
    convert_columns(worker, b->a, apart, whole, rows, lines);
    if (untailed < b->count)
        convert_columns(worker, b->a + ((whole + untailed) * apart - b->a_tail), apart, b->count - untailed,
                        rows, (fb_rows){lines.data + (whole + untailed) * lines.stride, lines.stride});
    b->a = (const char *)lines.data;
    b->a_step = b->count * lines.stride * (ptrdiff_t)sizeof(float);
    b->a_stride = b->a_step / FB_PANEL;
    b->a_tail = 0;
}

/* In tiles of nearly equal width. */
static void run_pass(const fb_worker *worker, const fb_columnwise *pass) {
    const bool converts = converts_each_pass(&worker->product->a);
    if (!converts && pass->cols <= worker->set->tile_rows) { /* with few rows, copying it would show */
        worker->set->multiply_columnwise(pass);
        return;
    }
    fb_columnwise p = *pass;
    if (converts)
        convert_branch(worker, p.rows, &p.branch);
    for (int tiles = (int)fb_ceil_div(p.cols, worker->set->tile_rows), left = p.cols; tiles > 0; tiles--) {
        p.cols = left / tiles;
        worker->set->multiply_columnwise(&p);
        left -= p.cols;
        p.branch.weights += p.cols * p.column_stride;
        p.levels.data += p.cols * p.levels.stride;
        p.prefetches = false;
    }
}

/* With a short K, halving the streams stores few more chains. Zen 5 gains by it from memory. */
static bool suits_fewer_streams(const fb_worker *worker, int cols) {
    const fb_view *a = &worker->product->a;
    return fb_cpu.fetches_ahead && a->cols <= FB_CHUNK / 2 && cols == 2 && is_read_in_place(a) &&
           fb_exceeds_l2(worker->product, a->cols, 16);
}

/* How many columns of `a` a pass reads side by side. If they lie whole pages apart, L1 has ways for only a
 * few. A wide tile of many columns loses less by that than by storing its chains more often. Short columns
 * would soon end a pass. */
static int most_streams(const fb_worker *worker, const fb_columnwise *p) {
    const bool bears_crowding = fb_cpu.fetches_ahead && fb_has_wide_tiles(worker->set);
    if (p->rows <= (bears_crowding ? 6 : 2) * TALLEST_TILE)
        return MOST_STREAMS;
    const bool crowds_l1 =
        p->branch.a_step % 4096 == 0 && p->rows >= 256 && is_read_in_place(&worker->product->a);
    if (crowds_l1 && (p->cols <= 4 || !fb_has_wide_tiles(worker->set)))
        return MOST_CROWDED_STREAMS;
    return suits_fewer_streams(worker, p->cols) ? MOST_LONG_STREAMS / 2 : MOST_LONG_STREAMS;
}

/* For a lone chain. It uses `p` up. */
static void add_in_passes(const fb_worker *worker, fb_columnwise *p) {
    fb_branch *b = &p->branch;
    const int depth = b->depth, merges = b->merges, first_tail = b->first_tail;
    const int part = (int)fb_ceil_div(depth, fb_ceil_div(depth, most_streams(worker, p)));
    for (int left = depth; left > 0; left -= part) {
        b->depth = (int)fb_min(left, part);
        b->merges = left > part ? 0 : merges;
        b->first_tail = left > part ? FB_PANEL : first_tail;
        run_pass(worker, p);
        b->a += part * b->a_step;
        b->weights += part * FB_PANEL;
        b->resumes = true;
    }
}

/* Takes the tree of 16 chains in branches. It uses `p` up. */
static void add_piece(const fb_worker *worker, fb_columnwise *p) {
    fb_branch *b = &p->branch;
    const char *a = b->a;
    const float *weights = b->weights;
    const int depth = b->depth;
    while (b->count > 1 && b->count * depth > most_streams(worker, p) * 5 / 4)
        b->count /= 2;
    for (int turn = 0, level = 1; turn < FB_PANEL; turn += b->count) {
        const int start = fb_chain_start(turn);
        int merges = turn + b->count == FB_PANEL;
        for (int bit = b->count; turn & bit; bit *= 2)
            merges++;
        b->a = a + start * b->a_stride;
        b->weights = weights + start;
        b->first_tail = b->tail - start;
        b->depth = depth;
        b->level = level;
        b->merges = merges;
        b->resumes = false;
        if (b->count == 1)
            add_in_passes(worker, p);
        else
            run_pass(worker, p);
        level += 1 - merges;
    }
}

/* Returns where the columns start, and sets their stride. */
static const char *load_part(const fb_worker *worker, fb_window part, ptrdiff_t *stride) {
    const fb_view *a = &worker->product->a;
    const char *first = fb_view_at(a, part.row, part.col);
    *stride = (ptrdiff_t)a->col_stride;
    if (is_read_in_place(a) || converts_each_pass(a))
        return first;
    convert_columns(worker, first, *stride, part.cols, part.rows,
                    (fb_rows){worker->scratch->slab, part.rows});
    *stride = part.rows * (ptrdiff_t)sizeof(float);
    return (const char *)worker->scratch->slab;
}

static void add_part(const fb_worker *worker, fb_columnwise *p, fb_window part) {
    fb_branch *b = &p->branch;
    b->a = load_part(worker, part, &b->a_stride);
    b->level = b->merges = 1;
    b->resumes = false;
    p->is_first = !part.col;
    const int step = b->count = worker->product->b->is_narrow ? FB_PANEL : 1;
    b->depth = (int)fb_div(part.cols, step);
    b->tail = b->first_tail = FB_PANEL - (part.cols - b->depth * step);
    b->a_step = step * b->a_stride;
    b->a_tail = b->tail * b->a_stride;
    if (worker->product->b->is_narrow) {
        const fb_runs columns = fb_load_columns(worker, 0, p->cols, part.col, part.cols, false);
        b->weights = columns.data;
        p->column_stride = columns.stride;
        add_piece(worker, p);
    } else {
        b->weights = fb_load_panel(worker, 0, part.col, part.cols);
        p->column_stride = 1;
        add_in_passes(worker, p);
    }
}

static void store_totals(const fb_worker *worker, fb_rows totals, int64_t row, int rows) {
    const fb_view *out = &worker->product->out, columns = fb_view_transposed(out);
    if (fb_view_has_float_rows(&columns)) {
        fb_write_window(&columns, (fb_window){0, row, (int)out->cols, rows}, totals.data, totals.stride);
        return;
    }
    const fb_rows result = fb_out_rows(out, row, 0);
    worker->set->transpose((const char *)totals.data, totals.stride * (ptrdiff_t)sizeof(float),
                           (int)out->cols, rows, result.data, result.stride);
}

static void multiply_by_one_column(const fb_worker *worker, int64_t row, int rows) {
    const fb_view column = fb_view_transposed(&worker->product->out);
    const bool is_direct = needs_no_finishing(worker->product) && fb_view_has_float_rows(&column);
    float *totals = is_direct ? (float *)fb_view_at(&column, 0, row) : worker->scratch->sums;
    fb_multiply_strands(worker, row, rows, totals);
    if (!is_direct)
        fb_finish_narrow_rows(worker, (fb_rows){totals, 1}, row, rows);
}

static void multiply_by_several_columns(const fb_worker *worker, int64_t row, int rows) {
    const fb_view *a = &worker->product->a;
    const fb_matrix *b = worker->product->b;
    const int cols = (int)b->n, width = fb_narrow_width(cols), lines = cols < 8 ? width : cols;
    const ptrdiff_t stride = (ptrdiff_t)fb_round_up(rows, TALLEST_TILE) + FB_PANEL;
    float *sums = worker->scratch->sums, *totals = sums + stride * width;
    fb_columnwise p;
    p.levels = (fb_rows){totals, stride};
    p.level_stride = lines * stride;
    p.rows = rows;
    p.cols = cols;
    /* That costs up to a fifth if short columns stay in L2, as they do in up to two thirds of it. */
    p.prefetches = is_read_in_place(a) && a->rows >= 512 &&
                   (a->rows > TALL_BLOCK_ROWS || fb_exceeds_l2(worker->product, a->cols * 3 / 2, 1));
    for (int64_t k = 0; k < b->k; k = end_of_part(b, k))
        add_part(worker, &p, (fb_window){row, k, rows, (int)(end_of_part(b, k) - k)});

    for (int col = 0; rows % FB_PANEL && col < cols; col++) /* the last vector overlapped the one before it */
        memmove(totals + col * stride + rows - FB_PANEL, totals + col * stride + (rows & -FB_PANEL), FB_LINE);
    if (needs_no_finishing(worker->product)) {
        store_totals(worker, p.levels, row, rows);
        return;
    }
    memset(totals + cols * stride, 0, (size_t)((lines - cols) * stride) * sizeof *totals);
    worker->set->transpose((const char *)totals, stride * (ptrdiff_t)sizeof(float), lines, rows, sums, width);
    fb_finish_narrow_rows(worker, (fb_rows){sums, width}, row, rows);
}

void fb_multiply_columnwise(const fb_worker *worker, int64_t row, int rows) {
    (worker->product->b->n == 1 ? multiply_by_one_column : multiply_by_several_columns)(worker, row, rows);
}
