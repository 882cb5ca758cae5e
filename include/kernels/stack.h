/* The kernel for a stack of tall tiles by dense weights, where a product of many rows spends its time. It
 * loops over the tiles itself, and spreads its prefetches thin, since a burst of them holds the loads up. */

/* A wide tile prefetches a line in each of `fetched` panels at every step. */
FB_INLINE void add_steps(fb_decoder decoder, int rows, int fetched, bool to_l2, const fb_prefetch *plan,
                         int steps, cursor *at, tile_sums *c) {
    const ptrdiff_t step = plan->step, stride = plan->panel_stride;
    for (const float *end = at->a + operands_in(decoder, steps); at->a != end; at->ahead += step) {
        tile_prefetch_weights(to_l2, fetched, at->ahead, stride);
        add_dense_operands(decoder, rows, TILE_PANELS(TILE_ROWS), operands_in(decoder, 1), at, c);
    }
}

/* The rows of a wide tile's result that are still to be prefetched, and the steps until the next. */
typedef struct {
    uintptr_t last_byte;
    int rows, steps;
} result_ahead;

/* Its weights flush L1, so it waits until just before its first store to fetch its rows of the result, and
 * the start of the next tile's rows of `a`. */
FB_INLINE void add_wide_segment(fb_decoder decoder, int rows, int fetched, bool to_l2, int steps,
                                const fb_tile *tile, result_ahead *result, cursor *at, tile_sums *c) {
    const fb_prefetch *plan = &tile->prefetch;
    for (;;) {
        const int piece = (int)fb_min(steps, result->steps);
        add_steps(decoder, rows, fetched, to_l2, plan, piece, at, c);
        result->steps -= piece;
        if (result->steps)
            break;
        steps -= piece;
        tile_prefetch(TILE_PANELS(TILE_ROWS), result->last_byte, FB_LINE);
        prefetch((uintptr_t)tile->a + (rows + --result->rows) * tile->a_stride * sizeof(float));
        result->last_byte += plan->sums_stride;
        result->steps = result->rows ? plan->piece_steps : INT32_MAX;
    }
}

FB_INLINE cursor first_operands(int first, const fb_tile *tile) {
    const fb_prefetch *plan = &tile->prefetch;
    return (cursor){
        .a = tile->a,
        .a_stride = tile->a_stride,
        .weights = tile->weights + first * tile->panel_stride,
        .weights_stride = tile->panel_stride,
        .ahead = plan->address + (first + plan->lone_panel) * plan->panel_stride,
    };
}

/* Ends a chunk's last segment without the second pass of end_segment. */
FB_INLINE void fold_into_total(int rows, int first, const fb_segment *segment, const fb_tile *tile,
                               const tile_sums *c) {
    const int panels = TILE_PANELS(TILE_ROWS);
    folding f =
        start_folding(panels, first, 1, &tile->scales, segment->scale_row, *segment->from, tile->sums);
    f.total = (fb_rows){row_at(*segment->total, 0, first), segment->total->stride};
    f.has_total = true;
    fold_rows(rows, panels, c, &f);
}

FB_INLINE void wide_tile(fb_decoder decoder, int rows, int fetched, bool to_l2, int first,
                         const fb_tile *tile) {
    cursor at = first_operands(first, tile);
    const fb_prefetch *plan = &tile->prefetch;
    result_ahead result = {plan->sums + first * sizeof(vec) + 63, rows, plan->first_steps};
    const fb_segment *last = tile->segments + tile->segment_count - 1;
    for (const fb_segment *segment = tile->segments; segment <= last; segment++) {
        tile_sums c;
        tile_clear(&c);
        add_wide_segment(decoder, rows, fetched, to_l2, segment->steps, tile, &result, &at, &c);
        if (rows == TILE_ROWS && fetched == 1 && segment->total) /* more copies would swell the wheel */
            fold_into_total(rows, first, segment, tile, &c);
        else
            end_segment(decoder, rows, TILE_PANELS(TILE_ROWS), first, 1, segment, tile, &c);
    }
}

/* A narrow tile has too few instruction slots and registers to prefetch at every step, so it does so before
 * each piece. That makes at most eight lines of weights, as many as can be in flight beside its own loads. */
enum { PIECE_STEPS = 8 };

/* The rows of the next tile's sums that are still to be prefetched, one with each piece. */
typedef struct {
    uintptr_t last_byte;
    int rows;
} sums_ahead;

FB_INLINE void prefetch_piece(int panel, const fb_prefetch *plan, sums_ahead *sums, cursor *at) {
    if (sums->rows) {
        if (!panel) /* a row need not start on a line */
            prefetch_to_l2(sums->last_byte - 63);
        prefetch_to_l2(sums->last_byte);
        sums->last_byte += plan->sums_stride;
        sums->rows--;
    }
    for (ptrdiff_t offset = 0; offset < PIECE_STEPS * plan->step; offset += FB_LINE)
        tile_prefetch_weights(plan->to_l2, 1, at->ahead + offset, 0);
    at->ahead += PIECE_STEPS * plan->step;
}

/* Starting and ending so small a tile shows, so a slice of one segment has a shorter way. */
FB_INLINE void narrow_tile(fb_decoder decoder, bool has_one_segment, int rows, int panel,
                           const fb_tile *tile) {
    const fb_prefetch *plan = &tile->prefetch;
    const ptrdiff_t piece = operands_in(decoder, PIECE_STEPS);
    const fb_segment *segment = tile->segments, only = {.from = &tile->addend, .to = &tile->sums};
    cursor at = first_operands(panel, tile);
    sums_ahead sums = {plan->sums + panel * sizeof(vec) + 63, plan->sums ? rows : 0};
    do {
        tile_sums c;
        tile_clear(&c);
        for (ptrdiff_t left = operands_in(decoder, segment->steps); left > 0; left -= piece) {
            prefetch_piece(panel, plan, &sums, &at);
            add_dense_operands(decoder, rows, 1, (int)fb_min(left, piece), &at, &c);
        }
        end_segment(decoder, rows, 1, panel, 1, has_one_segment ? &only : segment, tile, &c);
    } while (!has_one_segment && ++segment < tile->segments + tile->segment_count);
}

FB_INLINE void stacked_tile(fb_decoder decoder, int rows, int fetched, bool to_l2, int first,
                            const fb_tile *tile) {
    if (TILE_PANELS(TILE_ROWS) > 1)
        wide_tile(decoder, rows, fetched, to_l2, first, tile);
    else if (tile->segment_count == 1)
        narrow_tile(decoder, true, rows, first, tile);
    else
        narrow_tile(decoder, false, rows, first, tile);
}

FB_INLINE void stacked_tiles(fb_decoder decoder, int rows, int fetched, bool to_l2, int panels, int count,
                             fb_tile *tile) {
    for (; count > 0; count--) {
        for (int first = 0; first < panels; first += TILE_PANELS(TILE_ROWS))
            stacked_tile(decoder, rows, fetched, to_l2, first, tile);
        fb_next_tile(tile, rows);
    }
}

FB_INLINE void stack_fetching(fb_decoder decoder, int rows, bool to_l2, int panels, int count,
                              fb_tile *tile) {
    if (TILE_PANELS(TILE_ROWS) > 1 && tile->prefetch.lone_panels)
        stacked_tiles(decoder, rows, 1, to_l2, panels, count, tile);
    else
        stacked_tiles(decoder, rows, TILE_PANELS(TILE_ROWS), to_l2, panels, count, tile);
}

FB_INLINE void stack_rows(fb_decoder decoder, int rows, int panels, int count, fb_tile *tile) {
    if (TILE_PANELS(TILE_ROWS) > 1 && !tile->prefetch.to_l2)
        stack_fetching(decoder, rows, false, panels, count, tile);
    else
        stack_fetching(decoder, rows, true, panels, count, tile);
}

FB_INLINE void multiply_stack(fb_decoder decoder, int rows, int panels, int count, fb_tile *tile) {
    if (rows == TILE_ROWS)
        stack_rows(decoder, TILE_ROWS, panels, count, tile);
    else
        stack_rows(decoder, TILE_ROWS - 1, panels, count, tile);
}
