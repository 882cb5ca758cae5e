/* The kernel for a column-major `a` by one column; fb_strands states what it computes. Each strand has a load
 * instruction of its own, whose even steps the CPU's prefetcher follows. Tests in that loop cost a tenth even
 * from memory, so each number of strands has its own. */

typedef struct {
    const char *column;
    vec weight;
} strand;

typedef struct {
    strand s0, s1, s2, s3, s4, s5, s6, s7;
    vec kept_bits; /* of the level, for a chain to start from */
    vec zero_sign; /* of a chain, for the zero that is added to it */
    float *level;
    ptrdiff_t second_row, last_row; /* where those vectors start */
} branch_strands;

FB_INLINE vec load_strand(bool is_float64, const char *column, ptrdiff_t row) {
#ifdef LOADS_FLOAT64
    if (is_float64)
        return vec_load_float64(column + row * 8);
#else
    (void)is_float64;
#endif
    return vec_load(column + row * 4);
}

/* clang-format off */
FB_INLINE void add_strand(bool is_float64, int chains, int count, int index, strand s, ptrdiff_t row,
                          tile_row *c) {
    if (index >= count) return;
    const vec x = load_strand(is_float64, s.column, row);
    const int chain = index < count - count % chains ? index % chains : chains - (count - index);
    if (chain == 0) c->p0 = vec_fma(x, s.weight, c->p0);
    if (chain == 1) c->p1 = vec_fma(x, s.weight, c->p1);
    if (chain == 2) c->p2 = vec_fma(x, s.weight, c->p2);
    if (chain == 3) c->p3 = vec_fma(x, s.weight, c->p3);
}
/* clang-format on */

FB_INLINE vec add_quarters(tile_row x) { return vec_add(vec_add(x.p0, x.p2), vec_add(x.p1, x.p3)); }

FB_INLINE vec sum_of_strands(bool is_float64, int chains, int count, const branch_strands *b, ptrdiff_t row,
                             vec start) {
    tile_row c = {start, start, start, start};
    add_strand(is_float64, chains, count, 0, b->s0, row, &c);
    add_strand(is_float64, chains, count, 1, b->s1, row, &c);
    add_strand(is_float64, chains, count, 2, b->s2, row, &c);
    add_strand(is_float64, chains, count, 3, b->s3, row, &c);
    add_strand(is_float64, chains, count, 4, b->s4, row, &c);
    add_strand(is_float64, chains, count, 5, b->s5, row, &c);
    add_strand(is_float64, chains, count, 6, b->s6, row, &c);
    add_strand(is_float64, chains, count, 7, b->s7, row, &c);
    if (chains == 1)
        return vec_add(vec_and(c.p0, b->zero_sign), c.p0);
    return chains == 2 ? vec_add(c.p0, c.p1) : add_quarters(c);
}

FB_INLINE vec start_of_chain(int chains, const branch_strands *b, ptrdiff_t row) {
    return chains == 1 ? vec_and(vec_load(b->level + row), b->kept_bits) : vec_splat(0);
}

/* A vector may overlap the one before it, so it reads its level before that one is stored. */
FB_INLINE void take_strands(bool is_float64, int chains, int count, const branch_strands *b) {
    vec start = start_of_chain(chains, b, 0);
    ptrdiff_t row = 0, next = b->second_row, done;
    FB_NO_UNROLLING
    do {
        const vec sum = sum_of_strands(is_float64, chains, count, b, row, start);
        done = row;
        row = fb_min(next, b->last_row);
        next += FB_PANEL;
        start = start_of_chain(chains, b, row);
        vec_store(b->level + done, sum);
    } while (done != b->last_row);
}

FB_INLINE strand strand_of(const fb_strands *p, int branch, int index) {
    return (strand){p->columns[index] + branch * p->a_stride, vec_splat(p->weights[index][branch])};
}

/* clang-format off */
#define TAKE(chains, count) \
    case (chains) / 2 * FB_MOST_STRANDS + (count): take_strands(is_float64, chains, count, &b); break;

FB_INLINE void take_branches(bool is_float64, const fb_strands *p) {
    for (int branch = p->first_branch; branch < p->end_branch; branch++) {
        float *level = p->levels[branch];
        const branch_strands b = {
            strand_of(p, branch, 0), strand_of(p, branch, 1), strand_of(p, branch, 2), strand_of(p, branch, 3),
            strand_of(p, branch, 4), strand_of(p, branch, 5), strand_of(p, branch, 6), strand_of(p, branch, 7),
            vec_splat_bits(p->resumes ? ~0u : 0), vec_splat_bits(p->adds_zero ? 0 : FB_SIGN_BIT), level,
            FB_PANEL - (p->rows < FB_FEWEST_ALIGNED_STRAND_ROWS ? 0 : (ptrdiff_t)((uintptr_t)level % FB_LINE / 4)),
            p->rows - FB_PANEL};
        switch (p->chains / 2 * FB_MOST_STRANDS + p->count) {
        TAKE(1, 1) TAKE(1, 2) TAKE(1, 3)
        TAKE(1, 4) TAKE(1, 5) TAKE(1, 6) TAKE(1, 7) TAKE(1, 8)
        TAKE(2, 4) TAKE(2, 5) TAKE(2, 6) TAKE(2, 7) TAKE(2, 8)
        TAKE(4, 4) TAKE(4, 5) TAKE(4, 6) TAKE(4, 7) TAKE(4, 8)
        }
    }
}
#undef TAKE
/* clang-format on */

static void multiply_strands(const fb_strands *p) { take_branches(false, p); }
#ifdef LOADS_FLOAT64
static void multiply_strands_of_float64(const fb_strands *p) { take_branches(true, p); }
#endif

FB_INLINE vec sum_of_four_levels(float *const *levels, int apart, ptrdiff_t row) {
    return add_quarters((tile_row){vec_load(levels[0] + row), vec_load(levels[apart] + row),
                                   vec_load(levels[2 * apart] + row), vec_load(levels[3 * apart] + row)});
}

static void add_levels(const fb_strands *p, const float *addend, float *totals) {
    float *const *levels = p->levels;
    const int apart = 4 / p->chains;
    const ptrdiff_t last = p->rows - FB_PANEL;
    for (ptrdiff_t next = 0; next < last + FB_PANEL; next += FB_PANEL) {
        const ptrdiff_t row = fb_min(next, last);
        vec sum = sum_of_four_levels(levels, apart, row);
        if (apart > 1)
            sum = vec_add(sum, sum_of_four_levels(levels + apart / 2, apart, row));
        if (apart > 2)
            sum = vec_add(
                sum, vec_add(sum_of_four_levels(levels + 1, 4, row), sum_of_four_levels(levels + 3, 4, row)));
        vec_store(totals + row, vec_add(vec_load(addend ? addend + row : fb_no_sums.data), sum));
    }
}
