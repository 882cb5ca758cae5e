/* A stack of the tallest wide tiles by one group without blocks, where a large product spends its time. Zen 5
 * hides only about a hundred other instructions between two tiles' FMAs, so this has none to spare. */

/* As in a stack, the weights flush L1, so the result's rows and the next tile's are fetched near the end. */
FB_INLINE void add_tower_segment(fb_decoder decoder, bool to_l2, int steps, const fb_tile *tile, cursor *at,
                                 tile_sums *c) {
    const fb_prefetch *plan = &tile->prefetch;
    const int piece = steps < TILE_ROWS * plan->piece_steps ? 0 : plan->piece_steps;
    steps -= TILE_ROWS * piece;
    for (ptrdiff_t row = 0;; row++, steps = piece) {
        add_steps(decoder, TILE_ROWS, 1, to_l2, plan, steps, at, c);
        if (row == TILE_ROWS)
            break;
        tile_prefetch(TILE_PANELS(TILE_ROWS), plan->sums + row * plan->sums_stride + 63, FB_LINE);
        prefetch((uintptr_t)tile->a + (TILE_ROWS + row) * tile->a_stride * sizeof(float));
    }
}

FB_INLINE void tower_tiles(fb_decoder decoder, bool to_l2, int count, fb_tile *tile) {
    const ptrdiff_t a_stride = tile->a_stride, panel_stride = tile->panel_stride;
    const fb_segment *last = tile->segments + tile->segment_count - 1;
    for (; count > 0; count--) {
        cursor at = {
            .a = tile->a,
            .a_stride = a_stride,
            .weights = tile->weights,
            .weights_stride = panel_stride,
            .ahead = tile->prefetch.address + tile->prefetch.lone_panel * tile->prefetch.panel_stride,
        };
        const fb_segment *segment = tile->segments;
        do {
            tile_sums c;
            tile_clear(&c);
            add_tower_segment(decoder, to_l2, segment->steps, tile, &at, &c);
            tile_fold(TILE_ROWS, TILE_PANELS(TILE_ROWS), 0, 1, &tile->scales, 0, *segment->from, tile->sums,
                      0, false, &c);
        } while (segment++ != last);
        fb_next_tile(tile, TILE_ROWS);
    }
}

FB_INLINE void multiply_tower(fb_decoder decoder, int count, fb_tile *tile) {
    if (tile->prefetch.to_l2)
        tower_tiles(decoder, true, count, tile);
    else
        tower_tiles(decoder, false, count, tile);
}
