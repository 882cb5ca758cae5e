/* Several tiles by fp8, on CPUs that convert float16 in pipes that their FMAs don't use. A leading tile moves
 * the codes' bits into float16, which takes half the work of float32, and leaves them in L1 for its
 * followers. They take one panel from end to end, a segment at a time. */

enum { CHUNK_STEPS = FB_CHUNK / FB_STEP, STEP_HALVES = FB_STEP * sizeof(halves) };

/* One segment of one panel. */
typedef struct {
    const fb_segment *segment;
    const float *a;
    const uint8_t *codes;
    uint8_t *halves;
    uintptr_t ahead; /* the same place in the chunk that comes next */
    int panel;
} leg;

/* The followers have at most two heights, the shorter first. */
typedef struct {
    int leading_rows, short_rows, first_tall_row, all_rows;
} team;

FB_INLINE team team_for(int leading_rows, int rows) {
    const int left = rows - leading_rows;
    const int followers = (left + TILE_ROWS - 1) / TILE_ROWS, short_rows = left / followers;
    return (team){leading_rows, short_rows, rows - left % followers * (short_rows + 1), rows};
}

FB_INLINE void move_step(fb_decoder decoder, const uint8_t *codes, uint8_t *target) {
    const turn s = {.bytes = codes, .rows = TILE_ROWS};
    halves_store(target, row_as_float16(decoder, &s, 0));
    halves_store(target + sizeof(halves), row_as_float16(decoder, &s, 1));
    halves_store(target + 2 * sizeof(halves), row_as_float16(decoder, &s, 2));
    halves_store(target + 3 * sizeof(halves), row_as_float16(decoder, &s, 3));
}

FB_INLINE cursor start_leg(int row, const leg *l, const fb_tile *tile, tile_sums *c) {
    tile_clear(c);
    return (cursor){.a = l->a + row * tile->a_stride, .a_stride = tile->a_stride, .weights = l->halves};
}

FB_INLINE void end_leg(int row, int rows, const leg *l, const fb_tile *tile, const tile_sums *c) {
    const fb_rows from = *l->segment->from, to = *l->segment->to;
    tile_fold(rows, 1, l->panel, 1, &tile->scales, l->segment->scale_row,
              (fb_rows){row_at(from, row, 0), from.stride}, (fb_rows){row_at(to, row, 0), to.stride}, 0,
              false, c);
}

/* It moves codes some steps before it needs them, which hides their trip through memory. */
FB_INLINE void lead(fb_decoder decoder, int rows, const leg *l, const fb_tile *tile) {
    tile_sums c;
    cursor at = start_leg(0, l, tile, &c);
    const uint8_t *codes = l->codes + FB_RELAY_LEAD * FB_LINE;
    const uintptr_t distance = l->ahead - (uintptr_t)codes;
    for (const float *end = at.a + l->segment->steps * FB_STEP; at.a != end; codes += FB_LINE) {
        uint8_t *target = (uint8_t *)at.weights + FB_RELAY_LEAD * STEP_HALVES;
        prefetch((uintptr_t)codes + distance);
        add_dense_operands(FB_DECODE_F16, rows, 1, FB_STEP, &at, &c);
        move_step(decoder, codes, target); /* any earlier, and clang spills */
    }
    end_leg(0, rows, l, tile, &c);
}

FB_INLINE void follow(int row, int rows, const leg *l, const fb_tile *tile) {
    tile_sums c;
    cursor at = start_leg(row, l, tile, &c);
    add_dense_operands(FB_DECODE_F16, rows, 1, l->segment->steps * FB_STEP, &at, &c);
    end_leg(row, rows, l, tile, &c);
}

FB_INLINE void run_leg(fb_decoder decoder, team t, const leg *l, const fb_tile *tile) {
    lead(decoder, t.leading_rows, l, tile);
    for (int row = t.leading_rows, rows; row < t.all_rows; row += rows) {
        rows = t.short_rows + (row >= t.first_tall_row);
        /* clang-format off */
        switch (rows) {
        case 4: follow(row, 4, l, tile); break;
        case 5: follow(row, 5, l, tile); break;
        default: follow(row, 6, l, tile); break;
        }
        /* clang-format on */
    }
    if (l->segment->total)
        tile_add_to_total(t.all_rows, 1, l->panel, 1, l->segment, tile);
}

FB_INLINE void run_chunk(fb_decoder decoder, team t, int steps, leg *l, const fb_tile *tile) {
    l->halves = (uint8_t *)tile->widened.data;
    for (int step = 0; step < FB_RELAY_LEAD; step++)
        move_step(decoder, l->codes + step * FB_LINE, l->halves + step * STEP_HALVES);
    while (steps > 0) {
        run_leg(decoder, t, l, tile);
        const int done = l->segment++->steps;
        l->a += done * FB_STEP;
        l->codes += done * FB_LINE;
        l->halves += done * STEP_HALVES;
        l->ahead += (uintptr_t)done * FB_LINE;
        steps -= done;
    }
}

FB_INLINE void relay_led_by(fb_decoder decoder, int leading_rows, int rows, int panels, const fb_tile *tile) {
    const team t = team_for(leading_rows, rows);
    int all_steps = 0;
    for (int i = 0; i < tile->segment_count; i++)
        all_steps += tile->segments[i].steps;
    for (int panel = 0; panel < panels; panel++) {
        leg l = {tile->segments, tile->a, tile->weights + panel * tile->panel_stride, .panel = panel};
        const uintptr_t next_panel =
            panel + 1 < panels ? (uintptr_t)(l.codes + tile->panel_stride) : tile->prefetch.address;
        prefetch_scales(1, panel, 1, 0, tile);
        for (int left = all_steps; left > 0; left -= CHUNK_STEPS) {
            l.ahead = left > CHUNK_STEPS ? (uintptr_t)l.codes + CHUNK_STEPS * FB_LINE : next_panel;
            if (left <= CHUNK_STEPS) /* the leader will read beyond the end */
                tile_prefetch(FB_RELAY_LEAD, (uintptr_t)l.codes + (uintptr_t)left * FB_LINE, FB_LINE);
            for (int step = left; step < fb_min(all_steps, CHUNK_STEPS); step++) /* and not get this far */
                prefetch(next_panel + (uintptr_t)step * FB_LINE);
            run_chunk(decoder, t, (int)fb_min(left, CHUNK_STEPS), &l, tile);
        }
    }
}

/* A leader of five rows is the quickest, but no follower should have three, too few to fill the pipes. */
FB_INLINE void relay(fb_decoder decoder, int rows, int panels, const fb_tile *tile) {
    if (rows == 8)
        relay_led_by(decoder, 4, 8, panels, tile);
    else
        relay_led_by(decoder, 5, rows, panels, tile);
}
