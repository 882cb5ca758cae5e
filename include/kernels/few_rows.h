/* A few rows by a few panels of float32 would wait for each FMA in turn. So this takes several chunks side by
 * side, of any panels, and adds their chains up afterwards. fb_few_rows states what it computes. */

/* Chunks of equal depth, numbered panel by panel. */
typedef struct {
    int count, depth;
    int first, per_panel; /* which of each panel's */
    int first_panel;
} chunk_list;

typedef struct {
    const float *a, *weights;
    float *chain;
} row_chunk;

FB_INLINE float *chain_of(const fb_few_rows *r, int row, int panel, int chunk) {
    return r->chains + ((chunk * r->rows + row) * r->panels + panel) * FB_PANEL;
}

FB_INLINE row_chunk find_chunk(const fb_few_rows *r, const chunk_list *list, int number) {
    const int panel = list->first_panel + number / list->per_panel,
              chunk = list->first + number % list->per_panel;
    return (row_chunk){r->a + chunk * FB_CHUNK, (const float *)fb_panel_at(r->b, panel, chunk * FB_CHUNK),
                       chain_of(r, 0, panel, chunk)};
}

/* Each row takes the chunks of a folded copy by itself, so each of them has a number for every row. */
FB_INLINE row_chunk find_fold(const fb_few_rows *r, int number) {
    const fb_matrix *b = r->b;
    const int row = number % r->rows, place = number / r->rows, fold = place % b->folds;
    return (row_chunk){r->a + row * r->a_stride + fold * FB_FOLD, b->folded + place * FB_CHUNK * FB_PANEL,
                       chain_of(r, row, r->panels - 1, 4 * fold) + 4 * (place / b->folds)};
}

/* clang-format off */
/* Adds one k to a chain for each row, or four to the one of a fold. */
FB_INLINE void add_to_chains(bool is_folded, int rows, const fb_few_rows *r, row_chunk x, ptrdiff_t k, tile_sums *c) {
    const float *weights = x.weights + k * FB_PANEL;
    if (!is_folded) {
        tile_row w;
        w.p0 = w.p1 = w.p2 = w.p3 = load_operand(rows > 1, weights);
        rows_add(FB_DECODE_F32, rows, 1, x.a + k, r->a_stride, &w, c);
        return;
    }
    const vec a = vec_load_quads(x.a + k, FB_CHUNK, 4);
    c->r0.p0 = vec_fma(vec_splat_in_quads(a, 0), vec_load(weights), c->r0.p0);
    c->r0.p0 = vec_fma(vec_splat_in_quads(a, 1), vec_load(weights + FB_PANEL), c->r0.p0);
    c->r0.p0 = vec_fma(vec_splat_in_quads(a, 2), vec_load(weights + 2 * FB_PANEL), c->r0.p0);
    c->r0.p0 = vec_fma(vec_splat_in_quads(a, 3), vec_load(weights + 3 * FB_PANEL), c->r0.p0);
}

FB_INLINE void store_chains(bool is_folded, int rows, const fb_few_rows *r, float *chain, const tile_sums *c) {
    const ptrdiff_t stride = r->panels * FB_PANEL;
    if (is_folded) vec_store_quads(chain, r->rows * stride, 4, c->r0.p0);
    else vec_store(chain, c->r0.p0);
    if (rows > 1) vec_store(chain + stride, c->r1.p0);
    if (rows > 2) vec_store(chain + 2 * stride, c->r2.p0);
    if (rows > 3) vec_store(chain + 3 * stride, c->r3.p0);
    if (rows > 4) vec_store(chain + 4 * stride, c->r4.p0);
    if (rows > 5) vec_store(chain + 5 * stride, c->r5.p0);
}

FB_INLINE int chunks_at_once(int rows) { return rows < 3 ? 4 : rows == 3 ? 3 : 2; }

FB_INLINE void take_chunks(bool is_folded, int rows, int count, const fb_few_rows *r, const row_chunk x[4], int depth) {
    if (count > chunks_at_once(rows)) return;
    tile_sums c0, c1, c2, c3;
    tile_clear(&c0);
    c1 = c2 = c3 = c0;
    for (ptrdiff_t k = 0; k < depth; k += is_folded ? 4 : 1) {
        add_to_chains(is_folded, rows, r, x[0], k, &c0);
        if (count > 1) add_to_chains(is_folded, rows, r, x[1], k, &c1);
        if (count > 2) add_to_chains(is_folded, rows, r, x[2], k, &c2);
        if (count > 3) add_to_chains(is_folded, rows, r, x[3], k, &c3);
    }
    store_chains(is_folded, rows, r, x[0].chain, &c0);
    if (count > 1) store_chains(is_folded, rows, r, x[1].chain, &c1);
    if (count > 2) store_chains(is_folded, rows, r, x[2].chain, &c2);
    if (count > 3) store_chains(is_folded, rows, r, x[3].chain, &c3);
}

/* The list is cut into long streams, which L2 serves best. */
FB_INLINE void take_list(bool is_folded, int rows, const fb_few_rows *r, const chunk_list *list) {
    if (rows > 1 && TILE_PANELS(TILE_ROWS) == 1) return;
    const int turns = (list->count + chunks_at_once(rows) - 1) / chunks_at_once(rows);
    for (int start = 0; start < turns; start++) {
        row_chunk x[4];
        int count = 0;
        for (int number = start; number < list->count; number += turns)
            x[count++] = is_folded ? find_fold(r, number) : find_chunk(r, list, number);
        switch (count) {
        case 1: take_chunks(is_folded, rows, 1, r, x, list->depth); break;
        case 2: take_chunks(is_folded, rows, 2, r, x, list->depth); break;
        case 3: take_chunks(is_folded, rows, 3, r, x, list->depth); break;
        case 4: take_chunks(is_folded, rows, 4, r, x, list->depth); break;
        }
    }
}

/* In tiles of nearly equal height. */
static FB_NEVER_INLINE void multiply_chunks(fb_few_rows r, const chunk_list *list) {
    for (int left = r.rows, tiles = (left + 5) / 6; tiles > 0; tiles--) {
        const int rows = left / tiles;
        switch (rows) {
        case 1: take_list(false, 1, &r, list); break;
        case 2: take_list(false, 2, &r, list); break;
        case 3: take_list(false, 3, &r, list); break;
        case 4: take_list(false, 4, &r, list); break;
        case 5: take_list(false, 5, &r, list); break;
        default: take_list(false, 6, &r, list); break;
        }
        left -= rows;
        r.a += rows * r.a_stride;
        r.chains = chain_of(&r, rows, 0, 0);
    }
}
/* clang-format on */

static void multiply_few_rows(const fb_few_rows *r) {
    const int whole = (int)r->b->k / FB_CHUNK, rest = (int)r->b->k % FB_CHUNK;
    const int folds = r->b->folds, unfolded = r->panels - (folds > 0);
    if (whole)
        multiply_chunks(*r, &(chunk_list){unfolded * whole, FB_CHUNK, 0, whole, 0});
    if (folds) {
        for (int i = 0; i < 4 * folds * r->rows; i++) /* the padding, which could be slow subnormals */
            vec_store(chain_of(r, i, unfolded, 0), vec_splat(0));
        take_list(true, 1, r,
                  &(chunk_list){.count = r->rows * r->b->folded_quads * folds, .depth = FB_CHUNK});
        multiply_chunks(*r, &(chunk_list){whole % 4, FB_CHUNK, 4 * folds, 4, unfolded});
    }
    if (rest)
        multiply_chunks(*r, &(chunk_list){r->panels, rest, whole, 1, 0});
    for (int place = 0; place < r->rows * r->panels; place++) {
        vec total = vec_splat(0);
        for (int chunk = 0; chunk < whole + (rest > 0); chunk++)
            total = vec_add(vec_load(chain_of(r, 0, place, chunk)), total);
        vec_store(r->sums + place * FB_PANEL, total);
    }
}
