/* A column-major `a` by one column. The time goes into reading `a`, so the passes go through it in order, and
 * the sums of all chains wait in scratch. */
#include "gemm.h"

enum {
    BLOCK_ROWS = 8192,
    CONVERTED_BLOCK_ROWS = 1024,
    MOST_ROWS_END_TO_END = 64, /* so short columns are converted as one run */
    PASS_DEPTH = FB_MOST_STRANDS * FB_PANEL,
    LINES = FB_PANEL + 3, /* the levels, and the totals after this piece, the one before and the last */
};

typedef char lines_fit[LINES * (BLOCK_ROWS + 3 * FB_PANEL) <= FB_SUMS_FLOATS ? 1 : -1];
typedef char a_converted_pass_fits
    [PASS_DEPTH * (CONVERTED_BLOCK_ROWS + 2 * FB_PANEL) * 4 <= sizeof((fb_gemm_scratch *)0)->slab ? 1 : -1];

typedef struct {
    const fb_worker *worker;
    fb_strands_kernel *kernel; /* NULL if `a` needs converting */
    fb_window window;
    const float *weights;
    int weight_step, branches;
} piece;

static fb_strands_kernel *kernel_in_place(const fb_kernel_set *set, const fb_view *a) {
    if (a->swapped)
        return NULL;
    return a->type == FB_FLOAT32   ? set->multiply_strands
           : a->type == FB_FLOAT64 ? set->multiply_strands_of_float64
                                   : NULL;
}

int fb_most_strand_rows(const fb_kernel_set *set, const fb_product *product) {
    return kernel_in_place(set, &product->a) ? BLOCK_ROWS : CONVERTED_BLOCK_ROWS;
}

/* Returns where column `k` of the piece starts, and sets their stride. */
static const char *load_pass(const piece *x, int k, int depth, ptrdiff_t *stride) {
    const fb_view *a = &x->worker->product->a;
    const int rows = x->window.rows;
    if (x->kernel) {
        *stride = (ptrdiff_t)a->col_stride;
        return fb_view_at(a, x->window.row, x->window.col + k);
    }
    const fb_view columns = fb_view_transposed(a);
    const fb_rows lines = {x->worker->scratch->slab,
                           rows <= MOST_ROWS_END_TO_END ? rows : fb_slab_stride(rows)};
    fb_read_window(x->worker->set, &columns, (fb_window){x->window.col + k, x->window.row, depth, rows},
                   FB_READ_NEAREST, lines.data, lines.stride);
    *stride = lines.stride * (ptrdiff_t)sizeof(float);
    return (const char *)lines.data;
}

/* Takes so many k of the piece. The branches take turns at the first `whole`, and the last ones have one more
 * strand if the rest does not go round. */
static FB_NEVER_INLINE void take_pass(const piece *x, fb_strands *p, int k, int whole, int depth) {
    const char *a = load_pass(x, k, depth, &p->a_stride);
    const int branches = x->branches, longer = depth & (branches - 1), count = (int)fb_div(depth, branches);
    p->first_branch = 0;
    for (p->count = count; p->first_branch < branches; p->count++) {
        p->end_branch = p->count == count ? branches - longer : branches;
        FB_NO_UNROLLING
        for (int i = 0; i < FB_MOST_STRANDS; i++) {
            const int place = i >= p->count          ? 0
                              : i * branches < whole ? i * branches
                                                     : depth - (p->count - i) * branches;
            p->columns[i] = a + place * p->a_stride;
            p->weights[i] = x->weights + (k + place) * x->weight_step;
        }
        (x->kernel ? x->kernel : x->worker->set->multiply_strands)(p);
        p->first_branch = p->end_branch;
    }
    p->resumes = true;
}

/* The last two passes are of about equal depth, since memory serves a few strands slowly. */
static void take_passes(const piece *x, fb_strands *p) {
    const bool is_narrow = x->worker->product->b->is_narrow;
    const int depth = x->window.cols, most = FB_MOST_STRANDS * x->branches;
    int k = 0;
    p->resumes = p->adds_zero = false;
    for (int taken; depth - k > most; k += taken) {
        taken = (int)fb_min(most, (depth - k) / 2 & -x->branches);
        take_pass(x, p, k, taken, taken);
    }
    p->adds_zero = !is_narrow;
    take_pass(x, p, k, (is_narrow ? depth & -FB_PANEL : depth) - k, depth - k);
}

/* Each level lies as far into a cache line as the columns of its branch, so that their loads are aligned. */
static void place_levels(const piece *x, fb_strands *p, fb_rows room) {
    const fb_view *a = &x->worker->product->a;
    const bool aligns = x->kernel && p->rows >= FB_FEWEST_ALIGNED_STRAND_ROWS;
    FB_NO_UNROLLING
    for (int branch = 0; branch < x->branches; branch++) {
        const uintptr_t start = (uintptr_t)fb_view_at(a, x->window.row, x->window.col + branch);
        const uintptr_t lane = (a->type == FB_FLOAT64 ? start / 8 : start / 4) % FB_PANEL;
        p->levels[branch] = room.data + branch * room.stride + (aligns ? lane : 0);
    }
}

void fb_multiply_strands(const fb_worker *worker, int64_t row, int rows, float *totals) {
    const fb_matrix *b = worker->product->b;
    const ptrdiff_t stride = (ptrdiff_t)fb_round_up(rows, 2 * FB_PANEL) + FB_PANEL;
    float *earlier = worker->scratch->sums + stride, *later = earlier + stride;
    piece x = {worker, kernel_in_place(worker->set, &worker->product->a), {row, 0, rows, (int)b->k}, NULL, 1,
               1};
    fb_strands p;
    p.rows = rows;
    p.chains = 1;
    if (!b->is_narrow) { /* K is one short chain */
        x.weights = fb_load_panel(worker, 0, 0, (int)b->k);
        x.weight_step = FB_PANEL;
        p.levels[0] = totals;
        take_passes(&x, &p);
        return;
    }
    for (int64_t k = 0, end; k < b->k; k = end) {
        end = fb_end_of_part(k, fb_piece_depth(b), b->k);
        const int depth = (int)(end - k);
        x.window = (fb_window){row, k, rows, depth};
        x.weights = fb_load_columns(worker, 0, 1, k, depth, false).data;
        x.branches = depth > PASS_DEPTH / 2 ? FB_PANEL : depth > PASS_DEPTH / 4 ? FB_PANEL / 2 : FB_PANEL / 4;
        p.chains = FB_PANEL / x.branches;
        place_levels(&x, &p, (fb_rows){worker->scratch->sums + 3 * stride, stride});
        take_passes(&x, &p);
        worker->set->add_levels(&p, k ? earlier : NULL, end == b->k ? totals : later);
        float *const spare = earlier;
        earlier = later;
        later = spare;
    }
}
