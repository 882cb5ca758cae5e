/* One tile of two panels for more rows than a slim tile has. Several tiles would decode each slice again, and
 * fetch it from L2 again, which holds up their prefetches from memory. */

/* Fifteen leave no register for an activation. That slows the dot instructions, and makes clang spill. A
 * table takes several more, and clang does not reload it. */
#define MOST_DOUBLED_ROWS(decoder)                                                                           \
    ((decoder) == FB_DECODE_TABLE                          ? 11 * COPES_WITH_LONG_TURNS                      \
     : (decoder) == FB_DECODE_DOT_TABLE                    ? 12 * COPES_WITH_LONG_TURNS                      \
     : (decoder) == FB_DECODE_F32 && COPES_WITH_LONG_TURNS ? 15                                              \
                                                           : 14)

/* The `lower` rows start so many `above` them. */
typedef struct {
    tile_sums upper, lower;
    int above;
} doubled_sums;

FB_INLINE void add_to_doubled(fb_decoder decoder, int upper_rows, int lower_rows, int panels, int k,
                              const cursor *at, const tile_turn *s, doubled_sums *c) {
    tile_row w;
    tile_decode(decoder, panels, k, s, &w);
    rows_add(decoder, upper_rows, panels, at->a + k, at->a_stride, &w, &c->upper);
    rows_add(decoder, lower_rows, panels, at->a + c->above * at->a_stride + k, at->a_stride, &w, &c->lower);
}

/* Takes every `spacing`-th panel from `first` on. The `lower_rows` have sums of their own. They may overlap
 * the `upper_rows`, and then `rows` need not be a constant. */
FB_INLINE void doubled_tile(fb_decoder decoder, int upper_rows, int lower_rows, int rows, int panels,
                            int first, int spacing, const fb_tile *tile) {
    const int operands = FB_LINE / operand_bytes(decoder);
    const ptrdiff_t drift = is_table(decoder) ? tile->prefetch.step - FB_LINE : 0;
    uintptr_t distance = tile->prefetch.address - (uintptr_t)tile->weights;
    const decoding_aids aids = {.table = tile->table};
    cursor at = {.a = tile->a,
                 .a_stride = tile->a_stride,
                 .weights = tile->weights + first * tile->panel_stride,
                 .weights_stride = spacing * tile->panel_stride};
    if (is_table(decoder))
        prefetch_scales(panels, first, spacing, 0, tile);
    for (const fb_segment *segment = tile->segments; segment < tile->segments + tile->segment_count;
         segment++) {
        doubled_sums c;
        tile_clear(&c.upper);
        tile_clear(&c.lower);
        c.above = rows - lower_rows;
        if (is_table(decoder))
            prefetch_scales(panels, first, spacing, segment->scale_row + SCALE_ROWS_AHEAD, tile);
        const float *end = at.a + operands_in(decoder, segment->steps);
        for (; at.a != end; at.a += operands, at.weights += FB_LINE, distance += drift) {
            tile_turn s;
            tile_load(decoder, upper_rows + lower_rows, panels, &at, &aids, &s);
            tile_prefetch(panels, (uintptr_t)at.weights + distance, at.weights_stride);
            add_to_doubled(decoder, upper_rows, lower_rows, panels, 0, &at, &s, &c);
            if (operands > 1)
                add_to_doubled(decoder, upper_rows, lower_rows, panels, 1, &at, &s, &c);
            if (operands > 2) {
                add_to_doubled(decoder, upper_rows, lower_rows, panels, 2, &at, &s, &c);
                add_to_doubled(decoder, upper_rows, lower_rows, panels, 3, &at, &s, &c);
            }
        }
        folding f = start_folding(panels, first, spacing, &tile->scales, segment->scale_row, *segment->from,
                                  *segment->to);
        fold_rows(c.above, panels, &c.upper, &f);
        fold_rows(lower_rows, panels, &c.lower, &f);
        if (is_table(decoder) && segment->total)
            tile_add_to_total(rows, panels, first, spacing, segment, tile);
    }
}

/* Each of the two streams runs on into the next pass's panel. */
FB_INLINE void doubled_passes(fb_decoder decoder, int rows, int panels, const fb_tile *tile) {
    for (int pass = 0; rows <= MOST_DOUBLED_ROWS(decoder) && pass < panels / 2; pass++)
        doubled_tile(decoder, (rows + 1) / 2, rows / 2, rows, 2, pass, panels / 2, tile);
}

FB_INLINE void doubled(fb_decoder decoder, int rows, int panels, const fb_tile *tile) {
    /* clang-format off */
    switch (rows) {
    case 9: doubled_passes(decoder, 9, panels, tile); break;
    case 10: doubled_passes(decoder, 10, panels, tile); break;
    case 11: doubled_passes(decoder, 11, panels, tile); break;
    case 12: doubled_passes(decoder, 12, panels, tile); break;
    case 13: doubled_passes(decoder, 13, panels, tile); break;
    case 14: doubled_passes(decoder, 14, panels, tile); break;
    default: doubled_passes(decoder, 15, panels, tile); break;
    }
    /* clang-format on */
    /* An odd panel mostly waits for its weights, so one height serves for all. */
    if (MOST_DOUBLED_ROWS(decoder) && panels % 2)
        doubled_tile(decoder, MOST_DOUBLED_ROWS(decoder) - SLIM_TILE_ROWS, SLIM_TILE_ROWS, rows, 1,
                     panels - 1, 1, tile);
}
