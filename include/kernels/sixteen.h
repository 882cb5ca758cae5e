/* One tile for sixteen rows by float32 or a table's fp8, a panel at a time, so that each weight is fetched
 * and decoded once. It loads an activation for nearly every FMA, which Zen 5 keeps up with only if the
 * addresses need no index. So the rows are interleaved, a step of each in turn. */

#ifdef HAS_TABLE
#define SIXTEEN_DECODER FB_DECODE_TABLE
#else
#define SIXTEEN_DECODER FB_DECODE_F32
#endif

/* The first rows save loads as in shuffled.h. A table leaves fewer turns for that. */
enum { FIRST_ROWS = SIXTEEN_DECODER == FB_DECODE_F32 ? 2 : 1, MIDDLE_ROWS = 8 - FIRST_ROWS };

typedef struct {
    tile_sums first, middle, last;
} sixteen_sums;

FB_INLINE void add_to_sixteen(int k, const float *a, const turn *s, sixteen_sums *c) {
    tile_row w;
    w.p0 = w.p1 = w.p2 = w.p3 = turn_row(SIXTEEN_DECODER, s, k);
    c->first.r0.p0 = vec_fma(vec_splat_in_quads(vec_splat_quad(a), k), w.p0, c->first.r0.p0);
    if (FIRST_ROWS > 1)
        c->first.r1.p0 = vec_fma(vec_splat_in_quads(vec_splat_quad(a + FB_STEP), k), w.p0, c->first.r1.p0);
    rows_add(SIXTEEN_DECODER, MIDDLE_ROWS, 1, a + FIRST_ROWS * FB_STEP + k, FB_STEP, &w, &c->middle);
    rows_add(SIXTEEN_DECODER, 8, 1, a + 8 * FB_STEP + k, FB_STEP, &w, &c->last);
}

FB_INLINE void sixteen_tile(int panel, const fb_tile *tile) {
    const int step_bytes = FB_STEP * operand_bytes(SIXTEEN_DECODER);
    const int step_floats = FB_INTERLEAVED_ROWS * FB_STEP;
    const decoding_aids aids = {.table = tile->table};
    const fb_prefetch *plan = &tile->prefetch;
    const uint8_t *start = tile->weights + panel * tile->panel_stride, *weights = start;
    const float *a = tile->a;
    const fb_segment *last = tile->segments + tile->segment_count - 1;
    for (const fb_segment *segment = tile->segments; segment <= last; segment++) {
        const uintptr_t distance =
            plan->address - (uintptr_t)tile->weights + (weights - start >= plan->left ? plan->leap : 0);
        sixteen_sums c;
        tile_clear(&c.first);
        c.middle = c.last = c.first;
        for (const float *end = a + segment->steps * step_floats; a != end;
             a += step_floats, weights += step_bytes) {
            turn s;
            turn_load(SIXTEEN_DECODER, FB_INTERLEAVED_ROWS, 0, weights, &aids, &s);
            tile_prefetch(step_bytes / FB_LINE, (uintptr_t)weights + distance, FB_LINE);
            add_to_sixteen(0, a, &s, &c);
            add_to_sixteen(1, a, &s, &c);
            add_to_sixteen(2, a, &s, &c);
            add_to_sixteen(3, a, &s, &c);
        }
        folding f = start_folding(1, panel, 1, &tile->scales, 0, *segment->from, *segment->to);
        fold_rows(FIRST_ROWS, 1, &c.first, &f);
        fold_rows(MIDDLE_ROWS, 1, &c.middle, &f);
        fold_rows(8, 1, &c.last, &f);
    }
}

static void multiply_sixteen(const fb_tile *tile, int rows, int panels) {
    (void)rows;
    for (int panel = 0; panel < panels; panel++)
        sixteen_tile(panel, tile);
}
