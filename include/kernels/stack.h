/* The kernel for a stack of tall tiles by dense weights, where a product of many rows spends its time. It
 * loops over the tiles itself, and spreads its prefetches thin, since a burst of them holds the loads up. */

/* A wide tile prefetches a line in each of `fetched` panels at every step. */
FB_INLINE void add_steps(fb_decoder decoder, int rows, int fetched, const fb_prefetch *plan, int steps,
                         cursor *at, tile_sums *c) {
    const ptrdiff_t step = plan->step, stride = plan->panel_stride;
    for (const float *end = at->a + operands_in(decoder, steps); at->a != end; at->ahead += step) {
        tile_prefetch_to_l2(fetched, at->ahead, stride);
        add_dense_operands(decoder, rows, TILE_PANELS(TILE_ROWS), operands_in(decoder, 1), at, c);
    }
}

/* Its weights sweep L1, so it waits until its last pieces to fetch its rows of the result, and the start of
 * the next tile's rows of `a`. */
FB_INLINE void add_wide_segment(fb_decoder decoder, int rows, int fetched, int first, int steps, bool is_last,
                                const fb_tile *tile, cursor *at, tile_sums *c) {
    const fb_prefetch *plan = &tile->prefetch;
    int pieces = is_last ? rows : 0;
    steps -= pieces * plan->piece_steps;
    for (uintptr_t result = plan->sums + first * sizeof(vec) + 63;; result += plan->sums_stride) {
        add_steps(decoder, rows, fetched, plan, steps, at, c);
        if (!pieces--)
            break;
        tile_prefetch(TILE_PANELS(TILE_ROWS), result, FB_LINE);
        prefetch((uintptr_t)tile->a + (rows + pieces) * tile->a_stride * sizeof(float));
        steps = plan->piece_steps;
    }
}

/* A narrow tile has too few instruction slots and registers to prefetch at every step, and few lines to
 * fetch, so it fetches them before each piece, with the next tile's `row` of sums while there is one. */
FB_INLINE void add_narrow_segment(fb_decoder decoder, int rows, int first, int steps, int *row,
                                  const fb_prefetch *plan, cursor *at, tile_sums *c) {
    for (; steps > 0; steps -= plan->piece_steps) {
        const int piece = (int)fb_min(steps, plan->piece_steps);
        if (*row < rows)
            prefetch_sums_row(1, plan->sums + (*row)++ * plan->sums_stride + first * sizeof(vec));
        for (ptrdiff_t offset = 0; offset < piece * plan->step; offset += FB_LINE)
            prefetch_to_l2(at->ahead + offset);
        at->ahead += piece * plan->step;
        add_dense_operands(decoder, rows, 1, operands_in(decoder, piece), at, c);
    }
}

FB_INLINE void stacked_tile(fb_decoder decoder, int rows, int fetched, int first, const fb_tile *tile) {
    const int panels = TILE_PANELS(TILE_ROWS);
    const fb_prefetch *plan = &tile->prefetch;
    cursor at = {
        .a = tile->a,
        .a_stride = tile->a_stride,
        .weights = tile->weights + first * tile->panel_stride,
        .weights_stride = tile->panel_stride,
        .ahead = plan->address + (first + plan->lone_panel) * plan->panel_stride,
    };
    int row = plan->sums ? 0 : rows;
    const fb_segment *last = tile->segments + tile->segment_count - 1;
    for (const fb_segment *segment = tile->segments; segment <= last; segment++) {
        tile_sums c;
        tile_clear(&c);
        if (panels > 1)
            add_wide_segment(decoder, rows, fetched, first, segment->steps, segment == last, tile, &at, &c);
        else
            add_narrow_segment(decoder, rows, first, segment->steps, &row, plan, &at, &c);
        end_segment(decoder, rows, panels, first, 1, segment, tile, &c);
    }
}

FB_INLINE void stacked_tiles(fb_decoder decoder, int rows, int fetched, int panels, int count,
                             fb_tile *tile) {
    for (; count > 0; count--) {
        for (int first = 0; first < panels; first += TILE_PANELS(TILE_ROWS))
            stacked_tile(decoder, rows, fetched, first, tile);
        fb_next_tile(tile, rows);
    }
}

FB_INLINE void stack_rows(fb_decoder decoder, int rows, int panels, int count, fb_tile *tile) {
    if (TILE_PANELS(TILE_ROWS) > 1 && tile->prefetch.lone_panels)
        stacked_tiles(decoder, rows, 1, panels, count, tile);
    else
        stacked_tiles(decoder, rows, TILE_PANELS(TILE_ROWS), panels, count, tile);
}

FB_INLINE void multiply_stack(fb_decoder decoder, int rows, int panels, int count, fb_tile *tile) {
    if (rows == TILE_ROWS)
        stack_rows(decoder, TILE_ROWS, panels, count, tile);
    else
        stack_rows(decoder, TILE_ROWS - 1, panels, count, tile);
}
