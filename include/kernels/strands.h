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

/* Constants. */
typedef struct {
    bool is_float64;
    int chains, count;
} branch_form;

FB_INLINE vec add_strand(branch_form f, int chain, int index, strand s, ptrdiff_t row, vec sum) {
    const bool is_in_rest = index >= f.count - f.count % f.chains;
    if (index >= f.count || chain != (is_in_rest ? f.chains - (f.count - index) : index % f.chains))
        return sum;
#ifdef LOADS_FLOAT64
    if (f.is_float64)
        return vec_fma(vec_load_float64(s.column + row * 8), s.weight, sum);
#endif
    return vec_fma(vec_load(s.column + row * 4), s.weight, sum);
}

FB_INLINE vec chain_of_strands(branch_form f, int chain, const branch_strands *b, ptrdiff_t row, vec sum) {
    sum = add_strand(f, chain, 0, b->s0, row, sum);
    sum = add_strand(f, chain, 1, b->s1, row, sum);
    sum = add_strand(f, chain, 2, b->s2, row, sum);
    sum = add_strand(f, chain, 3, b->s3, row, sum);
    sum = add_strand(f, chain, 4, b->s4, row, sum);
    sum = add_strand(f, chain, 5, b->s5, row, sum);
    sum = add_strand(f, chain, 6, b->s6, row, sum);
    return add_strand(f, chain, 7, b->s7, row, sum);
}

/* Each chain ends before the next starts, since AVX2 has no registers for four. */
FB_INLINE vec sum_of_strands(branch_form f, const branch_strands *b, ptrdiff_t row, vec start) {
    const vec first = chain_of_strands(f, 0, b, row, start);
    if (f.chains == 1)
        return vec_add(vec_and(first, b->zero_sign), first);
    const vec second = chain_of_strands(f, f.chains / 2, b, row, start);
    if (f.chains == 2)
        return vec_add(first, second);
    const vec sum = vec_fma_scalar(1, first, second); /* GCC would put an addition off until the end */
    return vec_add(sum,
                   vec_add(chain_of_strands(f, 1, b, row, start), chain_of_strands(f, 3, b, row, start)));
}

FB_INLINE vec start_of_chain(int chains, const branch_strands *b, ptrdiff_t row) {
    return chains == 1 ? vec_and(vec_load(b->level + row), b->kept_bits) : vec_splat(0);
}

/* A vector may overlap the one before it, so it reads its level before that one is stored. */
FB_INLINE void take_strands(branch_form f, const branch_strands *b) {
    vec start = start_of_chain(f.chains, b, 0);
    ptrdiff_t row = 0, next = b->second_row, done;
    FB_NO_UNROLLING
    do {
        const vec sum = sum_of_strands(f, b, row, start);
        done = row;
        row = fb_min(next, b->last_row);
        next += FB_PANEL;
        start = start_of_chain(f.chains, b, row);
        vec_store(b->level + done, sum);
    } while (done != b->last_row);
}

FB_INLINE ptrdiff_t lane_of(const float *place) { return (ptrdiff_t)((uintptr_t)place % FB_LINE / 4); }

FB_INLINE strand strand_of(const fb_strands *p, int branch, int index) {
    return (strand){p->columns[index] + branch * p->a_stride, vec_splat(p->weights[index][branch])};
}

/* clang-format off */
#define TAKE(chains, count) \
    case (chains) / 2 * FB_MOST_STRANDS + (count): \
        take_strands((branch_form){is_float64, chains, count}, &b); \
        break;

FB_INLINE void take_branches(bool is_float64, const fb_strands *p) {
    for (int branch = p->first_branch; branch < p->end_branch; branch++) {
        float *level = p->levels[branch];
        const ptrdiff_t lane = p->rows < FB_FEWEST_ALIGNED_STRAND_ROWS ? 0 : lane_of(level);
        const branch_strands b = {
            strand_of(p, branch, 0), strand_of(p, branch, 1), strand_of(p, branch, 2),
            strand_of(p, branch, 3), strand_of(p, branch, 4), strand_of(p, branch, 5),
            strand_of(p, branch, 6), strand_of(p, branch, 7),
            vec_splat_bits(p->resumes ? ~0u : 0), vec_splat_bits(p->adds_zero ? 0 : FB_SIGN_BIT),
            level, FB_PANEL - lane, p->rows - FB_PANEL};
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
    return vec_add(vec_add(vec_load(levels[0] + row), vec_load(levels[2 * apart] + row)),
                   vec_add(vec_load(levels[apart] + row), vec_load(levels[3 * apart] + row)));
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
