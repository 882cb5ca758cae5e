/* The kernel for a stack of tall tiles by dense weights, where a product of many rows spends its time. It
 * loops over the tiles itself, and spreads its prefetches thin, since a burst of them holds the loads up. */

/* A wide tile prefetches a line in each of `fetched` panels at every step. A narrow one has too few
 * instruction slots and registers for that, and few lines to fetch, so it fetches them first. */
FB_INLINE void add_piece(fb_decoder decoder, int rows, int fetched, const fb_prefetch *plan, int steps,
                         cursor *at, tile_sums *c) {
    const ptrdiff_t step = plan->step, stride = plan->panel_stride;
    if (TILE_PANELS(TILE_ROWS) == 1) {
        for (ptrdiff_t offset = 0; offset < steps * step; offset += FB_LINE)
            prefetch_to_l2(at->ahead + offset);
        at->ahead += steps * step;
        add_dense_operands(decoder, rows, 1, operands_in(decoder, steps), at, c);
        return;
    }
    for (const float *end = at->a + operands_in(decoder, steps); at->a != end; at->ahead += step) {
        tile_prefetch_to_l2(fetched, at->ahead, stride);
        add_dense_operands(decoder, rows, TILE_PANELS(TILE_ROWS), operands_in(decoder, 1), at, c);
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
    for (const fb_segment *segment = tile->segments; segment < tile->segments + tile->segment_count;
         segment++) {
        tile_sums c;
        tile_clear(&c);
        for (int left = segment->steps; left > 0; left -= plan->piece_steps) {
            if (row < rows)
                prefetch_sums_row(panels, plan->sums + row++ * plan->sums_stride + first * sizeof(vec));
            add_piece(decoder, rows, fetched, plan, (int)fb_min(left, plan->piece_steps), &at, &c);
        }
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
