/* The kernel for a stack of tall tiles by dense weights, where a product of many rows spends its time. It
 * loops over the tiles itself, and spreads its prefetches thin, since a burst of them holds the loads up. */

/* A core that is shared with another thread is short of instruction slots, not of multipliers, so this
 * prefetches in only `fetched` panels. */
FB_INLINE void add_dense_steps(fb_decoder decoder, int rows, int fetched, const fb_prefetch *plan, int steps,
                               cursor *at, tile_sums *c) {
    const ptrdiff_t step = plan->step, stride = plan->panel_stride;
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
        row_clear(&c.r0);
        c.r1 = c.r2 = c.r3 = c.r4 = c.r5 = c.r0;
        for (int left = segment->steps, steps; left > 0; left -= steps) {
            steps = left;
            if (row < rows) {
                prefetch_sums_row(panels, plan->sums + row++ * plan->sums_stride + first * sizeof(vec));
                steps = (int)fb_min(left, plan->steps_per_row);
            }
            add_dense_steps(decoder, rows, fetched, plan, steps, &at, &c);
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
