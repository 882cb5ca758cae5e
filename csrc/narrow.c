/* Products with a narrow matrix, whose lanes run along k. That is another order of summation, but like the
 * usual one it is fixed by the matrix alone. */
#include "cpu.h"
#include "gemm.h"

enum {
    PADDING = (FB_STEP + 1) * FB_PANEL, /* that fb_slab_stride adds to pieces with a rest, in whole steps */
    STRIDE = FB_DOTS_PIECE + PADDING,
    WIDENED_FLOATS = sizeof((fb_gemm_scratch *)0)->widened / 4,
    CONVERTED_ROWS = 16,
    FEWEST_SPAN_ROWS = 12,
    MOST_STRETCH_FLOATS = 7000, /* of all columns */
    MOST_SUMS = FB_MAX_TINY_BLOCK_ROWS * FB_PANEL,
};

typedef char columns_fit_in_scratch[FB_MOST_NARROW_COLUMNS * STRIDE <= WIDENED_FLOATS ? 1 : -1];
typedef char chains_fit_after_sums[MOST_SUMS * (1 + FB_PANEL) <= FB_SUMS_FLOATS ? 1 : -1];
typedef char spans_take_rows_in_fours[FEWEST_SPAN_ROWS / 4 * 4 > FB_MOST_NARROW_COLUMNS ? 1 : -1];

/* May take fewer rows than the window has. */
static fb_runs load_rows(const fb_worker *worker, fb_window window, int sums_stride) {
    const fb_view *a = &worker->product->a;
    if (fb_view_has_float_rows(a))
        return (fb_runs){(const float *)fb_view_at(a, window.row, window.col), (ptrdiff_t)(a->row_stride / 4),
                         sums_stride, window.rows};
    window.rows = (int)fb_min(window.rows, CONVERTED_ROWS);
    fb_read_window(worker->set, a, window, FB_READ_NEAREST, worker->scratch->slab, STRIDE);
    return (fb_runs){worker->scratch->slab, STRIDE, sums_stride, window.rows};
}

/* Square tiles take longer to start, and a lone run gains only by taking several pieces. */
static bool is_long(const fb_dots *dots) {
    return dots->depth >= (dots->few.count > 1 ? FB_CHUNK : FB_DOTS_PIECE + FB_PANEL);
}

/* A tile takes four runs of one operand, and wastes those that are missing. */
static bool suits_rows_in_fours(const fb_product *product, int rows, int cols) {
    const int64_t by_rows = fb_round_up(rows, 4) * cols, by_columns = fb_round_up(cols, 4) * rows;
    return rows > FB_MOST_NARROW_COLUMNS || by_rows == by_columns ? rows >= product->b->n
                                                                  : by_rows < by_columns;
}

/* For an `a` that as float32 has so many times the size of L2. */
static fb_reach reach_for(double caches) {
    return !fb_cpu.fetches_ahead ? FB_REACH_NEAR
           : caches > 8          ? FB_REACH_FAR
           : caches > 3          ? FB_REACH_NEAR
                                 : FB_REACH_NONE;
}

/* How many runs of `many` go in threes, which leave whole fours to the other tiles. A trio takes long to
 * finish, and the operands of its tiles must stay in L1. */
static int runs_in_trios(const fb_dots *dots) {
    const int count = dots->many.count, width = 2 + dots->few.count % 2;
    if (dots->few.count < 2 || dots->depth < FB_CHUNK / 2 || !fb_fit_in_l1(3 + width, dots->depth))
        return 0;
    return (int)fb_max(count - count % 3 * 4, 0);
}

/* It uses `dots` up. */
static void add_dots(const fb_kernel_set *set, fb_dots *dots) {
    const int count = dots->many.count, in_trios = set->add_trio_dots ? runs_in_trios(dots) : 0;
    if (in_trios) {
        dots->many.count = in_trios;
        set->add_trio_dots(dots);
        dots->many.count = count - in_trios;
        dots->many.data += in_trios * dots->many.stride;
        dots->sums += in_trios * dots->many.sums_stride;
    }
    if (dots->many.count)
        (set->add_long_dots && is_long(dots) ? set->add_long_dots : set->add_dots)(dots);
}

static bool takes_16_bits_in_place(const fb_worker *worker, int rows, int cols) {
    const fb_view *a = &worker->product->a;
    return (a->type == FB_BFLOAT16 || a->type == FB_FLOAT16) && !a->swapped && a->col_stride == 2 &&
           a->row_stride % 2 == 0 && cols <= worker->set->most_16_bit_dots &&
           suits_rows_in_fours(worker->product, rows, cols);
}

/* Wide tiles wait for L2 unless the columns stay in L1 while the rows pass. But short parts of rows are
 * slower to come from memory, and from L3 unless the CPU fetches ahead. With a piece or so, all in L2, it is
 * a draw. */
static int stretch_count(const fb_worker *worker, const fb_dots *dots, double caches) {
    const fb_view *a = &worker->product->a;
    const bool pays = dots->depth >= FB_DOTS_PIECE * 3 / 4 && dots->few.count > 2 &&
                      dots->many.count >= 4 * dots->few.count && fb_cpu.fetches_ahead &&
                      fb_has_wide_tiles(worker->set) && fb_view_has_float_rows(a) && caches <= 16 &&
                      (caches > 1 || a->cols > FB_DOTS_PIECE * 3 / 2);
    return pays ? (int)fb_ceil_div(dots->few.count * dots->depth, MOST_STRETCH_FLOATS) : 1;
}

static FB_NEVER_INLINE void add_in_stretches(const fb_worker *worker, int count, const fb_dots *dots) {
    const int length = (int)fb_round_up(fb_ceil_div(dots->depth, count), FB_PANEL);
    float *chains = worker->scratch->sums + MOST_SUMS;
    for (int done = 0; done < count; done++) {
        fb_dots part = *dots;
        part.many.data += done * length;
        part.few.data += done * length;
        part.depth = done < count - 1 ? length : dots->depth - done * length;
        part.stretch = &(fb_stretch){done > 0, done < count - 1, chains, dots->sums};
        worker->set->add_dots(&part);
    }
}

static void add_piece(const fb_worker *worker, fb_window window, fb_runs columns, float *sums, int width) {
    const fb_product *product = worker->product;
    const fb_view *view = &product->a;
    const double caches = 4.0 * (double)view->rows * (double)view->cols / (double)fb_cpu.l2_bytes;
    const bool is_far = caches > (fb_cpu.fetches_ahead ? 8 : 1);
    if (takes_16_bits_in_place(worker, window.rows, columns.count)) {
        worker->set->add_dots(
            &(fb_dots){.many = {NULL, (ptrdiff_t)(view->row_stride / 2), width, window.rows},
                       .few = columns,
                       .type = view->type,
                       .codes = fb_view_at(view, window.row, window.col),
                       .sums = sums,
                       .depth = window.cols,
                       .reach = reach_for(caches),
                       .is_far = is_far});
        return;
    }
    while (window.rows > 0) {
        const fb_runs a = load_rows(worker, window, width);
        const bool is_tall = suits_rows_in_fours(product, a.count, columns.count);
        fb_dots dots = {.many = is_tall ? a : columns,
                        .few = is_tall ? columns : a,
                        .type = FB_FLOAT32,
                        .codes = NULL,
                        .sums = sums,
                        .depth = window.cols,
                        .reach = reach_for(caches),
                        .is_far = is_tall && is_far,
                        .stretch = NULL};
        const int stretches = is_tall ? stretch_count(worker, &dots, caches) : 1;
        if (stretches > 1)
            add_in_stretches(worker, stretches, &dots);
        else
            add_dots(worker->set, &dots);
        window.row += a.count;
        window.rows -= a.count;
        sums += a.count * width;
    }
}

/* Rows come from memory much faster whole than in pieces. So a set that has squares takes a span of as many
 * pieces as scratch holds of the columns, which is also half of a small L2. */
static int span_depth(const fb_worker *worker, int rows) {
    const fb_product *product = worker->product;
    if (!worker->set->add_long_dots || rows < FEWEST_SPAN_ROWS || !fb_view_has_float_rows(&product->a))
        return FB_DOTS_PIECE;
    return (WIDENED_FLOATS / (int)product->b->n - PADDING) / FB_DOTS_PIECE * FB_DOTS_PIECE;
}

static void add_span(const fb_worker *worker, fb_window span, fb_runs columns, float *sums, int width) {
    const int in_fours = span.cols < FB_DOTS_PIECE + FB_PANEL ? span.rows : span.rows / 4 * 4;
    add_piece(worker, (fb_window){span.row, span.col, in_fours, span.cols}, columns, sums, width);
    for (int k = 0, depth; in_fours < span.rows && k < span.cols; k += depth, columns.data += depth) {
        depth = (int)fb_end_of_part(k, FB_DOTS_PIECE, span.cols) - k;
        add_piece(worker, (fb_window){span.row + in_fours, span.col + k, span.rows - in_fours, depth},
                  columns, sums + in_fours * width, width);
    }
}

void fb_multiply_narrow(const fb_worker *worker, int64_t row, int rows) {
    const fb_matrix *b = worker->product->b;
    const int cols = (int)b->n, width = fb_dense_width(cols);
    const int vectors = (int)fb_ceil_div(rows * width, FB_PANEL);
    /* A tile takes four columns if the rows are fewer, and so many can stay in L1 once widened. */
    const int at_once = rows < cols && b->type != FB_FLOAT32 && b->k > 2 * FB_CHUNK ? 4 : cols;
    float *sums = memset(worker->scratch->sums, 0, (size_t)vectors * FB_PANEL * sizeof *sums);
    for (int64_t k = 0, depth; k < b->k; k += depth) {
        depth = fb_end_of_part(k, span_depth(worker, rows), b->k) - k;
        if (rows == 1 && fb_can_decode_for_row(worker)) {
            const fb_runs a = load_rows(worker, (fb_window){row, k, 1, (int)depth}, width);
            fb_add_row_dots(worker, a.data, k, (int)depth, sums);
            continue;
        }
        for (int col = 0; col < cols; col += at_once)
            add_span(worker, (fb_window){row, k, rows, (int)depth},
                     fb_load_columns(worker, col, (int)fb_min(at_once, cols - col), k, (int)depth),
                     sums + col, width);
    }

    if (b->grid_rows == 1) {
        float lanes[FB_PANEL];
        fb_panel_scales(b, 0, 1, 0, 1, worker->scratch->scales);
        worker->set->scale_rows(sums, vectors, fb_repeated(worker->scratch->scales, width, lanes));
    }
    fb_finish_dense_rows(worker, sums, row, rows);
}
