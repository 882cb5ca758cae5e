/* One tile for about sixteen rows, a panel at a time, so that each weight is fetched and decoded once. It
 * loads an activation for nearly every FMA, which Zen 5 keeps up with only if the addresses need no index. So
 * the rows are interleaved, a step of each in turn. */

/* Tables gain too little at other heights to be worth the code. */
#define FEWEST_INTERLEAVED_ROWS(decoder) ((decoder) == FB_DECODE_DOT_BF16 ? 15 : 16)
#define MOST_INTERLEAVED_ROWS(decoder)                                                                       \
    ((decoder) == FB_DECODE_F32 || (decoder) == FB_DECODE_DOT_BF16 ? FB_MOST_INTERLEAVED_ROWS                \
                                                                   : FB_MOST_TABLE_ROWS)

/* Of the rows that are shuffled, of the others up to the eighth, of eight more, and of any beyond. */
typedef struct {
    tile_sums shuffled, first, second, third;
} interleaved_sums;

/* So many save loads as in shuffled.h. A table leaves fewer turns for that, but one quad holds two rows of
 * pairs. */
FB_INLINE int shuffled_rows(fb_decoder decoder) { return decoder == FB_DECODE_TABLE ? 1 : 2; }

FB_INLINE vec add_shuffled(fb_decoder decoder, const float *a, int operand, vec weights, vec sum) {
    const vec activations = vec_splat_in_quads(vec_splat_quad(a + operand / 4 * 4), operand % 4);
#ifdef HAS_DOT
    if (is_dot(decoder))
        return vec_dot(activations, weights, sum);
#else
    (void)decoder;
#endif
    return vec_fma(activations, weights, sum);
}

FB_INLINE void add_to_interleaved(fb_decoder decoder, int rows, int k, const float *a, const turn *s,
                                  interleaved_sums *c) {
    const int stride = operands_in(decoder, 1), shuffled = shuffled_rows(decoder);
    if (k >= stride)
        return;
    tile_row w;
    w.p0 = w.p1 = w.p2 = w.p3 = turn_row(decoder, s, k);
    c->shuffled.r0.p0 = add_shuffled(decoder, a, k, w.p0, c->shuffled.r0.p0);
    if (shuffled > 1)
        c->shuffled.r1.p0 = add_shuffled(decoder, a, stride + k, w.p0, c->shuffled.r1.p0);
    rows_add(decoder, 8 - shuffled, 1, a + shuffled * stride + k, stride, &w, &c->first);
    rows_add(decoder, rows - 8, 1, a + 8 * stride + k, stride, &w, &c->second);
    if (rows > 16)
        rows_add(decoder, rows - 16, 1, a + 16 * stride + k, stride, &w, &c->third);
}

FB_INLINE void end_interleaved(fb_decoder decoder, int rows, int panel, const fb_segment *segment,
                               const fb_tile *tile, const interleaved_sums *c) {
    folding f = start_folding(1, panel, 1, &tile->scales, segment->scale_row, *segment->from, *segment->to);
    fold_rows(shuffled_rows(decoder), 1, &c->shuffled, &f);
    fold_rows(8 - shuffled_rows(decoder), 1, &c->first, &f);
    fold_rows(rows - 8, 1, &c->second, &f);
    if (rows > 16)
        fold_rows(rows - 16, 1, &c->third, &f);
    if (is_table(decoder) && segment->total)
        tile_add_to_total(rows, 1, panel, 1, segment, tile);
}

FB_INLINE void interleaved_tile(fb_decoder decoder, int rows, int panel, const fb_tile *tile) {
    if (rows < FEWEST_INTERLEAVED_ROWS(decoder) || rows > MOST_INTERLEAVED_ROWS(decoder))
        return;
    const int step_bytes = operands_in(decoder, 1) * operand_bytes(decoder);
    const int step_floats = operands_in(decoder, 1) * rows;
    const decoding_aids aids = {.table = tile->table};
    const fb_prefetch *plan = &tile->prefetch;
    const uint8_t *start = tile->weights + panel * tile->panel_stride, *weights = start;
    const float *a = tile->a;
    const fb_segment *last = tile->segments + tile->segment_count - 1;
    for (const fb_segment *segment = tile->segments; segment <= last; segment++) {
        const uintptr_t distance =
            plan->address - (uintptr_t)tile->weights + (weights - start >= plan->left ? plan->leap : 0);
        interleaved_sums c;
        tile_clear(&c.shuffled);
        c.first = c.second = c.third = c.shuffled;
        if (is_table(decoder))
            prefetch_scales(1, panel, 1, segment->scale_row + 2 * SCALE_ROWS_AHEAD, tile);
        for (const float *end = a + segment->steps * step_floats; a != end;
             a += step_floats, weights += step_bytes) {
            turn s;
            turn_load(decoder, rows, 0, weights, &aids, &s);
            tile_prefetch(step_bytes / FB_LINE, (uintptr_t)weights + distance, FB_LINE);
            add_to_interleaved(decoder, rows, 0, a, &s, &c);
            add_to_interleaved(decoder, rows, 1, a, &s, &c);
            add_to_interleaved(decoder, rows, 2, a, &s, &c);
            add_to_interleaved(decoder, rows, 3, a, &s, &c);
        }
        end_interleaved(decoder, rows, panel, segment, tile, &c);
    }
}

FB_INLINE void interleaved(fb_decoder decoder, int rows, int panels, const fb_tile *tile) {
    for (int panel = 0; panel < panels; panel++) {
        /* clang-format off */
        switch (rows) {
        case 15: interleaved_tile(decoder, 15, panel, tile); break;
        case 16: interleaved_tile(decoder, 16, panel, tile); break;
        case 17: interleaved_tile(decoder, 17, panel, tile); break;
        case 18: interleaved_tile(decoder, 18, panel, tile); break;
        case 19: interleaved_tile(decoder, 19, panel, tile); break;
        default: interleaved_tile(decoder, 20, panel, tile); break;
        }
        /* clang-format on */
    }
}
