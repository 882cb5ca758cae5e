/* Products with a narrow matrix, whose lanes run along k. That is another order of summation, but like the
 * usual one it is fixed by the matrix alone. K is taken in spans of whole pieces. */
#include "cpu.h"
#include "gemm.h"

enum {
    PADDING = (FB_STEP + 1) * FB_PANEL, /* that fb_slab_stride adds to pieces with a rest, in whole steps */
    STRIDE = FB_LONGEST_DOTS + PADDING,
    WIDENED_FLOATS = sizeof((fb_gemm_scratch *)0)->widened / 4,
    CONVERTED_ROWS = 16,
    MOST_WHOLE_COLUMN_ROWS = 64,
    MOST_FEW_ROWS = 10,
    MOST_COLD_ROWS = 16,
    FEWEST_COPYING_ROWS = 128,
};

typedef char columns_fit_in_scratch[FB_MOST_NARROW_COLUMNS * STRIDE <= WIDENED_FLOATS ? 1 : -1];
typedef char
    rows_fit_in_scratch[MOST_WHOLE_COLUMN_ROWS * STRIDE * 4 <= sizeof((fb_gemm_scratch *)0)->slab ? 1 : -1];

/* How many runs of `many` go in threes, which leave whole fours to the other tiles. A trio takes long to
 * finish. */
static int runs_in_trios(const fb_dots *dots) {
    const int count = dots->many.count;
    return dots->few.count < 2 || dots->depth < FB_CHUNK / 2 ? 0 : (int)fb_max(count - count % 3 * 4, 0);
}

/* They take longer to start. */
static bool suits_squares(const fb_dots *dots) { return dots->few.count > 1 && dots->depth >= FB_CHUNK; }

/* For float32. It uses `dots` up. */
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
        (set->add_square_dots && suits_squares(dots) ? set->add_square_dots : set->add_dots)(dots);
}

/* May take fewer rows than the window has. */
static fb_runs load_rows(const fb_worker *worker, fb_window window, int sums_stride) {
    const fb_view *a = &worker->product->a;
    if (fb_view_has_float_rows(a))
        return (fb_runs){(const float *)fb_view_at(a, window.row, window.col), (ptrdiff_t)(a->row_stride / 4),
                         sums_stride, window.rows};
    /* Short rows that lie end to end are converted as one run, and many at a time. */
    const bool is_one_run = window.cols <= FB_CHUNK && a->row_stride == window.cols * a->col_stride;
    const int stride = is_one_run ? window.cols : STRIDE;
    /* So are short columns, if they are taken whole. */
    if (a->rows > MOST_WHOLE_COLUMN_ROWS || !fb_view_is_column_major(a))
        window.rows =
            (int)fb_min(window.rows, CONVERTED_ROWS * (is_one_run ? fb_div(2 * FB_CHUNK, stride) : 1));
    fb_read_window(worker->set, a, window, FB_READ_NEAREST, worker->scratch->slab, stride);
    return (fb_runs){worker->scratch->slab, stride, sums_stride, window.rows};
}

/* Whether `a` has more than so many times the size of L2. Smaller types count as float32. */
static bool exceeds(const fb_worker *worker, int caches) {
    const fb_view *a = &worker->product->a;
    return fb_exceeds_l2(worker->product, a->type == FB_FLOAT64 ? 2 * a->cols : a->cols, caches);
}

/* Whether `a` needs prefetching. From L3, that costs narrow tiles and a CPU that fetches ahead more than it
 * gains, unless a few columns read it in pieces. But a long product is less likely to leave it there. */
static bool is_far(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    const bool is_wide = fb_has_wide_tiles(worker->set);
    if (is_wide && !fb_cpu.fetches_ahead)
        return exceeds(worker, 1);
    if (is_wide && b->n <= 4 && b->k > fb_piece_depth(b) && worker->product->a.type == FB_FLOAT32)
        return exceeds(worker, 2);
    return exceeds(worker, b->n > FB_FEW_NARROW_COLUMNS ? 5 : 8);
}

/* Any other rows are read from scratch, or converted in the tiles. */
FB_INLINE bool has_far_floats(const fb_worker *worker) {
    return is_far(worker) && fb_view_has_float_rows(&worker->product->a);
}

/* Whether the time goes into fetching them. A lone row gains nothing from prefetching them. */
static bool has_cold_columns(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    const int64_t rows = worker->product->a.rows;
    return !worker->is_repeat && b->type == FB_FLOAT32 && b->n > 3 && rows > 1 && rows <= MOST_COLD_ROWS &&
           fb_weight_bytes(b) > fb_cpu.l2_bytes / 64;
}

/* A tile takes four runs of one operand, and wastes those that are missing. Only these four are prefetched.
 */
static bool suits_rows_in_fours(const fb_worker *worker, int rows, int cols) {
    if (has_cold_columns(worker))
        return false;
    const int64_t by_rows = fb_round_up(rows, 4) * cols, by_columns = fb_round_up(cols, 4) * rows;
    return rows > MOST_FEW_ROWS || by_rows < by_columns ||
           (by_rows == by_columns && (rows >= worker->product->b->n || cols > MOST_FEW_ROWS));
}

/* A last row or two would waste most of a wide tile, so the columns go in fours for them. Few columns gain
 * only with one long row. */
static bool leaves_odd_rows(const fb_worker *worker, int rows, int cols, int depth) {
    if (rows <= 4 || rows >= 64 || !fb_has_wide_tiles(worker->set))
        return false;
    return cols > 6 ? (rows - 1) % 4 < 2 : rows % 4 == 1 && cols > 2 && depth >= 4 * FB_CHUNK;
}

/* A short row's tail repeats much of it, and narrow tiles feel converting those doubles twice. */
static int most_columns_to_convert_for(const fb_worker *worker) {
    const fb_view *a = &worker->product->a;
    if (a->type == FB_FLOAT64 && (a->cols >= 3 * FB_PANEL || fb_has_wide_tiles(worker->set)))
        return worker->set->most_float64_dots;
    return a->type == FB_BFLOAT16 || a->type == FB_FLOAT16 ? worker->set->most_16_bit_dots : 0;
}

static bool converts_in_tiles(const fb_worker *worker, int rows, int cols) {
    const fb_view *a = &worker->product->a;
    return cols <= most_columns_to_convert_for(worker) && !a->swapped &&
           a->col_stride == fb_formats[a->type].size && !(a->row_stride & (a->col_stride - 1)) &&
           suits_rows_in_fours(worker, rows, cols);
}

/* Even a CPU that fetches ahead needs help from L3 if one pass of wide tiles reads the rows in long runs. */
FB_INLINE fb_reach reach_for(const fb_worker *worker, bool many_are_far) {
    const fb_matrix *b = worker->product->b;
    if (!fb_cpu.fetches_ahead)
        return FB_REACH_NEAR;
    if (many_are_far)
        return FB_REACH_FAR;
    const bool needs_help = b->n <= 6 && b->k <= fb_piece_depth(b) && exceeds(worker, 2) &&
                            b->k >= FB_CHUNK && fb_has_wide_tiles(worker->set) &&
                            worker->product->a.type == FB_FLOAT32;
    return needs_help ? FB_REACH_NEAR : FB_REACH_NONE;
}

FB_INLINE fb_dots describe_dots(const fb_worker *worker, fb_runs many, fb_runs few, int depth,
                                bool many_are_far, float *sums) {
    return (fb_dots){.many = many,
                     .few = few,
                     .sums = sums,
                     .codes = NULL,
                     .type = FB_FLOAT32,
                     .depth = depth,
                     .piece = fb_piece_depth(worker->product->b),
                     .reach = reach_for(worker, many_are_far),
                     .is_far = many_are_far};
}

/* See kernels/two_row_dots.h. Of a few rows, only two are better off there than with the columns in fours. */
FB_INLINE bool suits_two_row_tiles(const fb_worker *worker, int rows, int cols) {
    if (cols < FB_FEWEST_TWO_ROW_COLUMNS || cols > FB_MOST_TWO_ROW_COLUMNS || !fb_cpu.fetches_ahead ||
        !worker->set->add_two_row_dots || has_cold_columns(worker))
        return false;
    return rows == 2 || (rows > MOST_FEW_ROWS && worker->product->b->k >= (cols <= 8 ? 512 : 700));
}

/* Returns how many of the rows it took. */
FB_INLINE int add_rows(const fb_worker *worker, fb_runs a, fb_runs columns, int depth, float *sums) {
    if (suits_two_row_tiles(worker, a.count, columns.count)) {
        const fb_dots dots = describe_dots(worker, a, columns, depth, has_far_floats(worker), sums);
        worker->set->add_two_row_dots(&dots);
        return a.count;
    }
    const bool is_tall = suits_rows_in_fours(worker, a.count, columns.count);
    if (is_tall && leaves_odd_rows(worker, a.count, columns.count, depth))
        a.count &= -4;
    fb_dots dots = is_tall ? describe_dots(worker, a, columns, depth, has_far_floats(worker), sums)
                           : describe_dots(worker, columns, a, depth, has_cold_columns(worker), sums);
    add_dots(worker->set, &dots);
    return a.count;
}

static void add_span(const fb_worker *worker, fb_window span, fb_runs columns, float *sums, int width) {
    const fb_view *view = &worker->product->a;
    if (converts_in_tiles(worker, span.rows, columns.count)) {
        const fb_runs a = {NULL, (ptrdiff_t)(view->row_stride / view->col_stride), width, span.rows};
        fb_dots dots = describe_dots(worker, a, columns, span.cols, is_far(worker), sums);
        dots.type = view->type;
        dots.codes = fb_view_at(view, span.row, span.col);
        worker->set->add_dots(&dots);
        return;
    }
    while (span.rows > 0) {
        const int rows = add_rows(worker, load_rows(worker, span, width), columns, span.cols, sums);
        span.row += rows;
        span.rows -= rows;
        sums += rows * width;
    }
}

/* Rows come from memory faster whole, which counts for more with few columns. Narrow tiles by a column or two
 * feel that in a cache too. */
static bool suits_whole_rows(const fb_worker *worker) {
    const int64_t n = worker->product->b->n;
    if (!fb_has_wide_tiles(worker->set))
        return n <= 2 || (n <= 6 && exceeds(worker, 16));
    return worker->product->a.type == FB_FLOAT32 ? n <= 2 && exceeds(worker, 24)
                                                 : n <= 6 && exceeds(worker, 64);
}

/* Zen 5's L2 also serves long rows faster whole, which counts if one pass takes all columns. A few rows
 * would gain little by keeping pieces of those in L1, and so may take more of L2. */
static bool has_long_rows_in_l2(const fb_worker *worker) {
    const fb_matrix *b = worker->product->b;
    const int64_t rows = worker->product->a.rows;
    return fb_cpu.fetches_ahead && fb_has_wide_tiles(worker->set) && b->n <= 6 &&
           (b->n == 1 || b->k >= 16 * FB_CHUNK) && worker->product->a.type == FB_FLOAT32 &&
           rows <= fb_div(fb_cpu.l2_bytes / (rows <= 24 && b->n <= 4 ? 5 : 7), b->k);
}

/* Many rows mostly take a piece at a time, so that its columns stay in L1. Fetching those from L2 would also
 * hold up a prefetch from memory. */
static int span_depth(const fb_worker *worker, int rows) {
    const fb_view *a = &worker->product->a;
    const fb_matrix *b = worker->product->b;
    const int piece = fb_piece_depth(b);
    if (b->k <= piece)
        return piece;
    if (!fb_view_has_float_rows(a) && !converts_in_tiles(worker, rows, (int)b->n))
        return b->type == FB_FLOAT32 ? FB_LONGEST_DOTS : piece;
    if (b->type == FB_FLOAT32 &&
        (rows <= MOST_FEW_ROWS || has_cold_columns(worker) || has_long_rows_in_l2(worker)))
        return 512 * FB_LONGEST_DOTS;
    const bool takes_whole_rows = rows > MOST_FEW_ROWS && suits_whole_rows(worker);
    return takes_whole_rows ? (int)fb_div(fb_div(WIDENED_FLOATS, b->n) - PADDING, piece) * piece : piece;
}

/* Zen 5 seems to fetch beyond the end of each column's piece, which crowds L1 unless the next column lies
 * there. That shows where the pieces nearly fill it beside rows from memory, or lie whole pages apart. */
FB_INLINE bool suits_columns_end_to_end(const fb_worker *worker, int rows) {
    const fb_matrix *b = worker->product->b;
    if (rows < FEWEST_COPYING_ROWS || !fb_cpu.fetches_ahead || !fb_has_wide_tiles(worker->set) ||
        !fb_view_has_float_rows(&worker->product->a))
        return false;
    if (b->n > FB_FEW_NARROW_COLUMNS)
        return b->type == FB_FLOAT32 && b->k % 1024 == 0;
    return b->n > 8 && (b->type != FB_FLOAT32 || (b->k > fb_piece_depth(b) && exceeds(worker, 16)));
}

/* A tile takes four columns if the rows are fewer, and so many can stay in L1 once widened. But any rows that
 * need converting would be converted for each four, and Zen 5 gains only with the largest pieces. */
FB_INLINE bool widens_in_fours(const fb_worker *worker, int rows) {
    const fb_matrix *b = worker->product->b;
    if (rows >= b->n || b->type == FB_FLOAT32 || b->k <= 2 * FB_CHUNK)
        return false;
    const bool crowds_l1 =
        !fb_cpu.fetches_ahead || (b->n > 6 && b->n <= FB_FEW_NARROW_COLUMNS && b->k > FB_LONGEST_DOTS);
    return rows == 1 || (crowds_l1 && fb_view_has_float_rows(&worker->product->a));
}

static void scale_sums(const fb_worker *worker, fb_rows sums, int rows) {
    const int width = (int)fb_min(sums.stride, FB_PANEL), panels = (int)fb_ceil_div(sums.stride, FB_PANEL);
    float lanes[FB_PANEL], *scales = worker->scratch->scales;
    fb_panel_scales(worker->product->b, 0, panels, 0, 1, scales);
    for (int first = 0; first < panels * FB_PANEL; first += FB_PANEL)
        worker->set->scale_rows((fb_rows){sums.data + first, panels * FB_PANEL},
                                (int)fb_ceil_div(rows * width, FB_PANEL),
                                fb_repeated(scales + first, width, lanes));
}

void fb_finish_narrow_rows(const fb_worker *worker, fb_rows sums, int64_t row, int rows) {
    const int width = (int)sums.stride;
    if (worker->product->b->grid_rows == 1)
        scale_sums(worker, sums, rows);
    if (width < FB_PANEL) {
        fb_finish_dense_rows(worker, sums.data, row, rows);
        return;
    }
    const fb_columns columns = fb_columns_with_bias(worker, 0, width / FB_PANEL);
    fb_finish_tile(worker, sums, &columns, row, rows);
}

FB_INLINE void add_spans(const fb_worker *worker, int64_t row, int rows, float *sums, int width) {
    const fb_matrix *b = worker->product->b;
    const int cols = (int)b->n, span = span_depth(worker, rows);
    const int at_once = widens_in_fours(worker, rows) ? 4 : cols;
    const bool end_to_end = suits_columns_end_to_end(worker, rows);
    for (int64_t k = 0, depth; k < b->k; k += depth) {
        depth = fb_end_of_part(k, span, b->k) - k;
        if (rows == 1 && fb_can_decode_for_row(worker)) {
            const fb_runs a = load_rows(worker, (fb_window){row, k, 1, (int)depth}, width);
            fb_add_row_dots(worker, a.data, k, (int)depth, sums);
            continue;
        }
        for (int col = 0; col < cols; col += at_once)
            add_span(
                worker, (fb_window){row, k, rows, (int)depth},
                fb_load_columns(worker, col, (int)fb_min(at_once, cols - col), k, (int)depth, end_to_end),
                sums + col, width);
    }
}

void fb_multiply_narrow(const fb_worker *worker, int64_t row, int rows) {
    const int width = fb_narrow_width((int)worker->product->b->n);
    float *sums =
        memset(worker->scratch->sums, 0, (size_t)fb_round_up(rows * width, FB_PANEL) * sizeof *sums);
    if (fb_takes_pair_dots(worker->set, worker->product))
        fb_add_pair_dots(worker, row, rows, (fb_rows){sums, width});
    else
        add_spans(worker, row, rows, sums, width);
    fb_finish_narrow_rows(worker, (fb_rows){sums, width}, row, rows);
}
