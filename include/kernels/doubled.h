/* One tile of two panels for more rows than a slim tile has, by dense weights. Several tiles would fetch each
 * slice from L2 again, which holds up their prefetches from memory. */

/* Fifteen leave no register for an activation. That slows the dot instructions, and makes clang spill. */
enum { MOST_DOUBLED_ROWS = PLAIN_DECODER == FB_DECODE_F32 && COPES_WITH_LONG_TURNS ? 15 : 14 };

/* Takes every `spacing`-th panel from `first` on. The `lower_rows` have sums of their own. They may overlap
 * the `upper_rows`, and then `rows` need not be a constant. */
FB_INLINE void doubled_tile(int upper_rows, int lower_rows, int rows, int panels, int first, int spacing,
                            const fb_tile *tile) {
    const int above = rows - lower_rows;
    const uintptr_t distance = tile->prefetch.address - (uintptr_t)tile->weights;
    cursor at = {.a = tile->a,
                 .a_stride = tile->a_stride,
                 .weights = tile->weights + first * tile->panel_stride,
                 .weights_stride = spacing * tile->panel_stride};
    for (const fb_segment *segment = tile->segments; segment < tile->segments + tile->segment_count;
         segment++) {
        tile_sums upper, lower;
        tile_clear(&upper);
        tile_clear(&lower);
        const float *end = at.a + operands_in(PLAIN_DECODER, segment->steps);
        for (; at.a != end; at.a++, at.weights += sizeof(vec)) {
            tile_turn s;
            tile_row w;
            tile_load(PLAIN_DECODER, upper_rows, panels, &at, NULL, &s);
            tile_decode(PLAIN_DECODER, panels, 0, &s, &w);
            tile_prefetch(panels, (uintptr_t)at.weights + distance, at.weights_stride);
            rows_add(PLAIN_DECODER, upper_rows, panels, at.a, at.a_stride, &w, &upper);
            rows_add(PLAIN_DECODER, lower_rows, panels, at.a + above * at.a_stride, at.a_stride, &w, &lower);
        }
        folding f = start_folding(panels, first, spacing, &tile->scales, 0, *segment->from, *segment->to);
        fold_rows(above, panels, &upper, &f);
        fold_rows(lower_rows, panels, &lower, &f);
    }
}

/* Each of the two streams runs on into the next pass's panel. */
FB_INLINE void doubled_passes(int rows, int panels, const fb_tile *tile) {
    for (int pass = 0; pass < panels / 2; pass++)
        doubled_tile((rows + 1) / 2, rows / 2, rows, 2, pass, panels / 2, tile);
}

static void multiply_doubled(const fb_tile *tile, int rows, int panels) {
    /* clang-format off */
    switch (rows) {
    case 9: doubled_passes(9, panels, tile); break;
    case 10: doubled_passes(10, panels, tile); break;
    case 11: doubled_passes(11, panels, tile); break;
    case 12: doubled_passes(12, panels, tile); break;
    case 13: doubled_passes(13, panels, tile); break;
    case 14: doubled_passes(14, panels, tile); break;
    default: if (MOST_DOUBLED_ROWS > 14) doubled_passes(15, panels, tile); break;
    }
    /* clang-format on */
    if (panels % 2) /* it mostly waits for its weights, so one height serves for all */
        doubled_tile(MOST_DOUBLED_ROWS - SLIM_TILE_ROWS, SLIM_TILE_ROWS, rows, 1, panels - 1, 1, tile);
}
