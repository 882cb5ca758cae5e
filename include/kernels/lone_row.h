/* One row by cached float32 weights, which waits for L2 and for each FMA in turn. So it takes four chunks
 * side by side, of any panels, and adds their chains up afterwards. fb_lone_row states what it computes. */

/* Chunks of equal depth, numbered panel by panel. The quads of a folded copy count as its panels. */
typedef struct {
    int count, depth;
    int first, per_panel; /* which of each panel's */
    int first_panel;
} chunk_list;

typedef struct {
    const float *a, *weights;
    float *chain;
} row_chunk;

FB_INLINE float *chain_of(const fb_lone_row *r, int panel, int chunk) {
    return r->chains + (chunk * r->panels + panel) * FB_PANEL;
}

FB_INLINE row_chunk find_chunk(bool is_folded, const fb_lone_row *r, const chunk_list *list, int number) {
    const int panel = list->first_panel + number / list->per_panel,
              chunk = list->first + number % list->per_panel;
    if (is_folded)
        return (row_chunk){r->a + chunk * FB_FOLD, r->b->folded + number * FB_CHUNK * FB_PANEL,
                           chain_of(r, r->panels - 1, 4 * chunk) + 4 * panel};
    return (row_chunk){r->a + chunk * FB_CHUNK, (const float *)fb_panel_at(r->b, panel, chunk * FB_CHUNK),
                       chain_of(r, panel, chunk)};
}

/* Adds one k, or four if the chunk is folded. */
FB_INLINE vec add_to_chain(bool is_folded, row_chunk chunk, ptrdiff_t k, vec chain) {
    const float *weights = chunk.weights + k * FB_PANEL;
    if (!is_folded)
        return vec_fma_scalar(chunk.a[k], vec_load(weights), chain);
    const vec x = vec_load_quads(chunk.a + k, FB_CHUNK, 4);
    chain = vec_fma(vec_splat_in_quads(x, 0), vec_load(weights), chain);
    chain = vec_fma(vec_splat_in_quads(x, 1), vec_load(weights + FB_PANEL), chain);
    chain = vec_fma(vec_splat_in_quads(x, 2), vec_load(weights + 2 * FB_PANEL), chain);
    return vec_fma(vec_splat_in_quads(x, 3), vec_load(weights + 3 * FB_PANEL), chain);
}

FB_INLINE void store_chain(bool is_folded, int panels, row_chunk chunk, vec chain) {
    if (is_folded)
        vec_store_quads(chunk.chain, panels * FB_PANEL, 4, chain);
    else
        vec_store(chunk.chain, chain);
}

/* clang-format off */
FB_INLINE void take_chunks(bool is_folded, int count, const row_chunk x[4], int depth, int panels) {
    tile_row c;
    c.p0 = c.p1 = c.p2 = c.p3 = vec_splat(0);
    for (ptrdiff_t k = 0; k < depth; k += is_folded ? 4 : 1) {
        c.p0 = add_to_chain(is_folded, x[0], k, c.p0);
        if (count > 1) c.p1 = add_to_chain(is_folded, x[1], k, c.p1);
        if (count > 2) c.p2 = add_to_chain(is_folded, x[2], k, c.p2);
        if (count > 3) c.p3 = add_to_chain(is_folded, x[3], k, c.p3);
    }
    store_chain(is_folded, panels, x[0], c.p0);
    if (count > 1) store_chain(is_folded, panels, x[1], c.p1);
    if (count > 2) store_chain(is_folded, panels, x[2], c.p2);
    if (count > 3) store_chain(is_folded, panels, x[3], c.p3);
}

/* Each quarter of the list is one long stream. */
FB_INLINE void take_list(bool is_folded, const fb_lone_row *r, const chunk_list *list) {
    const int quarter = (list->count + 3) / 4;
    for (int turn = 0; turn < quarter; turn++) {
        row_chunk x[4];
        int count = 0;
        for (int number = turn; number < list->count; number += quarter)
            x[count++] = find_chunk(is_folded, r, list, number);
        switch (count) {
        case 1: take_chunks(is_folded, 1, x, list->depth, r->panels); break;
        case 2: take_chunks(is_folded, 2, x, list->depth, r->panels); break;
        case 3: take_chunks(is_folded, 3, x, list->depth, r->panels); break;
        case 4: take_chunks(is_folded, 4, x, list->depth, r->panels); break;
        }
    }
}
/* clang-format on */

static FB_NEVER_INLINE void multiply_chunks(const fb_lone_row *r, const chunk_list *list) {
    take_list(false, r, list);
}

static void multiply_lone_row(const fb_lone_row *r) {
    const int whole = (int)r->b->k / FB_CHUNK, rest = (int)r->b->k % FB_CHUNK;
    const int folds = r->b->folds, unfolded = r->panels - (folds > 0);
    multiply_chunks(r, &(chunk_list){unfolded * whole, FB_CHUNK, 0, whole, 0});
    if (folds) {
        for (int chunk = 0; chunk < 4 * folds; chunk++) /* the padding, which could be slow subnormals */
            vec_store(chain_of(r, unfolded, chunk), vec_splat(0));
        take_list(true, r, &(chunk_list){r->b->folded_quads * folds, FB_CHUNK, 0, folds, 0});
        multiply_chunks(r, &(chunk_list){whole % 4, FB_CHUNK, 4 * folds, 4, unfolded});
    }
    if (rest)
        multiply_chunks(r, &(chunk_list){r->panels, rest, whole, 1, 0});
    for (int panel = 0; panel < r->panels; panel++) {
        vec total = vec_splat(0);
        for (int chunk = 0; chunk < whole + (rest > 0); chunk++)
            total = vec_add(vec_load(chain_of(r, panel, chunk)), total);
        vec_store(r->sums + panel * FB_PANEL, total);
    }
}
