/* One row by cached float32 weights, which waits for L2 and for each FMA in turn. So it takes four chunks
 * side by side, of any panels, and adds their chains up afterwards. fb_lone_row states what it computes. */

/* A chunk of a panel. */
typedef struct {
    const float *a, *weights;
    float *chain;
} row_chunk;

/* Chunks are numbered panel by panel, with `count` in each from its `first` on. */
FB_INLINE row_chunk find_chunk(const fb_lone_row *r, int first, int count, int number) {
    const int panel = number / count, chunk = first + number % count;
    return (row_chunk){r->a + chunk * FB_CHUNK,
                       (const float *)(r->weights + panel * r->panel_stride) + chunk * FB_CHUNK * FB_PANEL,
                       r->chains + (chunk * r->panels + panel) * FB_PANEL};
}

FB_INLINE vec add_chunk_operand(row_chunk chunk, ptrdiff_t k, vec chain) {
    return vec_fma_scalar(chunk.a[k], vec_load(chunk.weights + k * FB_PANEL), chain);
}

/* clang-format off */
FB_INLINE void take_chunks(int count, const row_chunk x[4], int depth) {
    tile_row c;
    c.p0 = c.p1 = c.p2 = c.p3 = vec_splat(0);
    for (ptrdiff_t k = 0; k < depth; k++) {
        c.p0 = add_chunk_operand(x[0], k, c.p0);
        if (count > 1) c.p1 = add_chunk_operand(x[1], k, c.p1);
        if (count > 2) c.p2 = add_chunk_operand(x[2], k, c.p2);
        if (count > 3) c.p3 = add_chunk_operand(x[3], k, c.p3);
    }
    vec_store(x[0].chain, c.p0);
    if (count > 1) vec_store(x[1].chain, c.p1);
    if (count > 2) vec_store(x[2].chain, c.p2);
    if (count > 3) vec_store(x[3].chain, c.p3);
}

/* Each quarter of the chunks is one long stream. */
static FB_NEVER_INLINE void multiply_chunks(const fb_lone_row *r, int first, int per_panel, int depth) {
    const int all = r->panels * per_panel, quarter = (all + 3) / 4;
    for (int turn = 0; turn < quarter; turn++) {
        row_chunk x[4];
        int count = 0;
        for (int number = turn; number < all; number += quarter)
            x[count++] = find_chunk(r, first, per_panel, number);
        switch (count) {
        case 1: take_chunks(1, x, depth); break;
        case 2: take_chunks(2, x, depth); break;
        case 3: take_chunks(3, x, depth); break;
        case 4: take_chunks(4, x, depth); break;
        }
    }
}
/* clang-format on */

static void multiply_lone_row(const fb_lone_row *r) {
    const int whole = r->depth / FB_CHUNK, rest = r->depth % FB_CHUNK;
    multiply_chunks(r, 0, whole, FB_CHUNK);
    if (rest)
        multiply_chunks(r, whole, 1, rest);
    for (int panel = 0; panel < r->panels; panel++) {
        vec total = vec_splat(0);
        for (int chunk = 0; chunk < whole + (rest > 0); chunk++)
            total = vec_add(vec_load(r->chains + (chunk * r->panels + panel) * FB_PANEL), total);
        vec_store(r->sums + panel * FB_PANEL, total);
    }
}
