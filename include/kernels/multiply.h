/* The loops of a tile; fb_tile states what they compute. */

/* clang-format off */
FB_INLINE void tile_prefetch(int panels, uintptr_t ahead, ptrdiff_t stride) {
    prefetch(ahead);
    if (panels > 1) prefetch(ahead + stride);
    if (panels > 2) prefetch(ahead + 2 * stride);
    if (panels > 3) prefetch(ahead + 3 * stride);
}

FB_INLINE void tile_prefetch_to_l2(int panels, uintptr_t ahead, ptrdiff_t stride) {
    prefetch_to_l2(ahead);
    if (panels > 1) prefetch_to_l2(ahead + stride);
    if (panels > 2) prefetch_to_l2(ahead + 2 * stride);
    if (panels > 3) prefetch_to_l2(ahead + 3 * stride);
}
/* clang-format on */

FB_INLINE bool has_wide_weights(fb_decoder decoder) {
    return is_dense(decoder) || decoder == FB_DECODE_F16 || decoder == FB_DECODE_BF16;
}

FB_INLINE bool prefetches_twice(fb_decoder decoder, int rows) {
    return is_dense(decoder) || (has_wide_weights(decoder) && rows <= FB_MOST_TWO_STREAM_ROWS);
}

/* The kind of prefetch is part of the instruction, so a choice takes a second copy of a loop. Only the widest
 * tile of each height has one, and only with the decoders that Zen 4 runs. */
#ifdef CAN_STREAM_TO_L2
#define STREAMS_TO_L2(decoder) (!FB_IS_HALF(decoder) && (decoder) != FB_DECODE_TABLE)
#else
#define STREAMS_TO_L2(decoder) false
#endif

FB_INLINE void tile_prefetch_weights(bool to_l2, int panels, uintptr_t ahead, ptrdiff_t stride) {
    if (to_l2)
        tile_prefetch_to_l2(panels, ahead, stride);
    else
        tile_prefetch(panels, ahead, stride);
}

/* Prefetches as it goes. */
FB_INLINE void add_turns(fb_decoder decoder, int rows, int panels, bool widens, bool to_l2,
                         const fb_prefetch *plan, decoding_aids *aids, int operands, cursor *at,
                         tile_sums *c) {
    const ptrdiff_t step = turn_rows(decoder) < operands_in(decoder, 1) ? (plan->step + 1) / 2 : plan->step;
    for (const float *end = at->a + operands; at->a != end;) {
        tile_turn s;
        tile_load(decoder, rows, panels, at, aids, &s);
        tile_prefetch_weights(to_l2, panels, at->ahead, plan->panel_stride);
        if (prefetches_twice(decoder, rows))
            tile_prefetch_weights(to_l2, panels, at->ahead + plan->second_line, plan->panel_stride);
        at->ahead += step;
        tile_add_pair(decoder, rows, panels, widens, 0, at, &s, c);
        tile_add_pair(decoder, rows, panels, widens, 2, at, &s, c);
        end_turn(rows, aids);
        at->a += turn_rows(decoder);
        at->weights += turn_bytes(decoder);
        if (widens)
            at->widened += turn_rows(decoder) * FB_PANEL;
    }
}

FB_INLINE void add_dense_operand(fb_decoder decoder, int rows, int panels, cursor *at, tile_sums *c) {
    tile_turn s;
    tile_load(decoder, rows, panels, at, NULL, &s);
    tile_add(decoder, rows, panels, false, 0, at, &s, c);
    at->a++;
    at->weights += operand_bytes(decoder);
}

#ifdef MULTIPLIES_BY_LANE
FB_INLINE void add_dense_pairs(fb_decoder decoder, int rows, int panels, int operands, cursor *at,
                               tile_sums *c) {
    for (const float *end = at->a + (operands & -2); at->a != end; at->a += 2) {
        tile_turn s;
        tile_load(decoder, rows, panels, at, NULL, &s);
        tile_add_pair(decoder, rows, panels, false, 0, at, &s, c);
        at->weights += turn_bytes(decoder);
    }
    if (operands & 1)
        add_dense_operand(decoder, rows, panels, at, c);
}
#endif

/* A core that is shared with another thread is short of instruction slots, not of multipliers, so this loop
 * has nothing but loads and FMAs. Unrolled by hand, GCC would shuffle the sums between registers. It is a
 * function of its own because GCC 12 can give the hint to an enclosing loop. */
FB_INLINE void add_dense_operands(fb_decoder decoder, int rows, int panels, int operands, cursor *at,
                                  tile_sums *c) {
#ifdef MULTIPLIES_BY_LANE
    if (rows > 2) { /* with two, GCC would move sums between registers */
        add_dense_pairs(decoder, rows, panels, operands, at, c);
        return;
    }
#endif
    const float *end = at->a + operands;
    FB_UNROLL_4
    while (at->a != end)
        add_dense_operand(decoder, rows, panels, at, c);
}

/* A row need not start on a line, and then touches one more. */
FB_INLINE void prefetch_sums_row(int panels, uintptr_t address) {
    prefetch_to_l2(address);
    tile_prefetch_to_l2(panels, address + 63, 64);
}

/* With short blocks they are a stream of their own, which the tiles would wait for. */
enum { SCALE_ROWS_AHEAD = 4 };

FB_INLINE void prefetch_scales(int panels, int first, int spacing, int row, const fb_tile *tile) {
    const fb_strips *scales = &tile->scales;
    const ptrdiff_t offset = row * scales->row_stride + first * scales->panel_stride;
    tile_prefetch(panels, (uintptr_t)scales->data + (uintptr_t)offset * sizeof(float),
                  spacing * scales->panel_stride * (ptrdiff_t)sizeof(float));
}

/* 16 bits have none. But if clang knows that, it spills in NEON's tiles. */
FB_INLINE bool may_have_blocks(fb_decoder decoder) {
#ifdef MULTIPLIES_BY_LANE
    (void)decoder;
    return true;
#else
    return decoder != FB_DECODE_F16 && decoder != FB_DECODE_BF16;
#endif
}

FB_INLINE void end_segment(fb_decoder decoder, int rows, int panels, int first, int spacing,
                           const fb_segment *segment, const fb_tile *tile, tile_sums *c) {
#ifdef SHIFT_REORDERS_LANES
    if (FB_IS_SHIFT(decoder == FB_DECODE_F32 ? tile->widened_by : decoder))
        tile_order_lanes(c);
#endif
    tile_fold(rows, panels, first, spacing, &tile->scales, segment->scale_row, *segment->from, *segment->to,
              0, false, c);
    if (may_have_blocks(decoder) && segment->total)
        tile_add_to_total(rows, panels, first, spacing, segment, tile);
}

/* Decoding takes registers too. Those that do so without a stage take the most. */
#ifdef STAGES_HALVES
#define IS_CROWDED(decoder, rows)                                                                            \
    ((decoder) == FB_DECODE_TABLE || (decoder) == FB_DECODE_DOT_TABLE                                        \
         ? (rows) > 3 + COPES_WITH_LONG_TURNS && (rows) <= TILE_ROWS                                         \
         : (decoder) == FB_DECODE_E5FNUZ_HALF && (rows) == 6 && COPES_WITH_LONG_TURNS)
#else
#define IS_CROWDED(decoder, rows) ((decoder) == FB_DECODE_E5FNUZ_HALF)
#endif
#define TILE_WIDTH(decoder, rows)                                                                            \
    (HAS_TWIN_TILE(decoder) && (rows) == FB_TWIN_ROWS     ? 2                                                \
     : IS_CROWDED(decoder, rows) && TILE_PANELS(rows) > 1 ? TILE_PANELS(rows) / 2                            \
                                                          : TILE_PANELS(rows))

FB_INLINE int tile_width(fb_decoder decoder, int rows) {
    (void)decoder, (void)rows; /* not every ISA uses them */
    return TILE_WIDTH(decoder, rows);
}

/* Otherwise three last panels are taken as two and one, which have too few sums if the rows are few. Taller
 * tiles of fp8 would add much code, and gain little. */
FB_INLINE bool has_tile_of_three(fb_decoder decoder, int rows, bool widens) {
    return tile_width(decoder, rows) > 3 && !widens && (rows <= 4 || has_wide_weights(decoder));
}

/* Takes every `spacing`-th panel from `first` on. */
FB_INLINE void multiply_panels(fb_decoder decoder, int rows, int panels, bool widens, int first, int spacing,
                               const fb_tile *tile) {
    fb_prefetch plan = tile->prefetch;
    cursor at = {
        .a = tile->a,
        .a_stride = tile->a_stride,
        .weights = tile->weights + first * tile->panel_stride,
        .weights_stride = spacing * tile->panel_stride,
        .widened = widens ? strip_at(&tile->widened, 0, first) : NULL,
        .widened_stride = widens ? spacing * tile->widened.panel_stride : 0,
        .ahead = plan.address + first * plan.panel_stride + (first < plan.late_panel ? 0 : plan.late_jump),
    };
    plan.panel_stride *= spacing;
    stage stages[STAGES];
    decoding_aids aids =
        start_decoding(decoder, rows, panels, at.weights, at.weights_stride, tile->table, stages);

    if (operand_bytes(decoder) == 16) /* or the first segment would end by waiting for its scales */
        prefetch_scales(panels, first, spacing, 0, tile);
    if (rows >= TILE_ROWS - 1 && is_dense(decoder) && plan.sums)
        for (int row = 0; row < rows; row++)
            prefetch_sums_row(panels, plan.sums + row * plan.sums_stride + first * sizeof(vec));

    for (const fb_segment *segment = tile->segments; segment < tile->segments + tile->segment_count;
         segment++) {
        tile_sums c;
        tile_clear(&c);
        const int operands = operands_in(decoder, segment->steps);
        if (operand_bytes(decoder) == 16)
            prefetch_scales(panels, first, spacing, segment->scale_row + SCALE_ROWS_AHEAD, tile);
        if (HAS_TWIN_TILE(decoder) && rows == FB_TWIN_ROWS && panels == 2)
            add_twin_rows(decoder, &plan, operands, &at, &c);
        else if (takes_single_rows(decoder, rows))
            add_single_rows(decoder, rows, &plan, operands, &at, &c);
        else if (STREAMS_TO_L2(decoder) && !widens && panels == tile_width(decoder, rows) && plan.to_l2)
            add_turns(decoder, rows, panels, widens, true, &plan, &aids, operands, &at, &c);
        else
            add_turns(decoder, rows, panels, widens, false, &plan, &aids, operands, &at, &c);
        if (prefetches_twice(decoder, rows))
            at.ahead += plan.leap;
        end_segment(decoder, rows, panels, first, spacing, segment, tile, &c);
    }
}

FB_INLINE void multiply_rows(fb_decoder decoder, bool widens, int rows, int panels, const fb_tile *tile) {
    if (rows > LONE_TILE_ROWS(decoder) || (!is_dense(decoder) && rows > MOST_ROWS_IN_REGISTERS(decoder)))
        return;
    const int width = tile_width(decoder, rows);
    const bool takes_twos = width > 2 && has_wide_weights(decoder) && !widens && tile->prefetch.takes_twos;
    const int passes = takes_twos ? 0 : panels / width;
    const bool interleaves = width > 1 && tile->interleaves;
    for (int pass = 0; pass < passes; pass++)
        multiply_panels(decoder, rows, width, widens, interleaves ? pass : pass * width,
                        interleaves ? passes : 1, tile);
    int first = passes * width;
    if (has_tile_of_three(decoder, rows, widens) && first + 3 == panels) {
        multiply_panels(decoder, rows, 3, widens, first, 1, tile);
        return;
    }
    /* With six rows, a turn of four k by two panels makes clang load every activation first, and spill. */
    if (width > 2 && first + 2 <= panels && (rows < 6 || !FB_IS_HALF(decoder))) {
        const int twos = takes_twos ? panels / 2 : 1;
        for (int pass = 0; pass < twos; pass++)
            multiply_panels(decoder, rows, 2, widens, first + pass, twos, tile);
        first += 2 * twos;
    }
    for (; width > 1 && first < panels; first++)
        multiply_panels(decoder, rows, 1, widens, first, 1, tile);
}

/* `fewest` and `most` are constants, and `rows` lies between them. */
FB_INLINE void multiply_heights(fb_decoder decoder, int fewest, int most, int rows, int panels,
                                const fb_tile *tile) {
    /* clang-format off */
    switch (rows) {
    case 1: if (fewest <= 1 && most >= 1) multiply_rows(decoder, false, 1, panels, tile); break;
    case 2: if (fewest <= 2 && most >= 2) multiply_rows(decoder, false, 2, panels, tile); break;
    case 3: if (fewest <= 3 && most >= 3) multiply_rows(decoder, false, 3, panels, tile); break;
    case 4: if (fewest <= 4 && most >= 4) multiply_rows(decoder, false, 4, panels, tile); break;
    case 5: if (fewest <= 5 && most >= 5) multiply_rows(decoder, false, 5, panels, tile); break;
    case 6: if (fewest <= 6 && most >= 6) multiply_rows(decoder, false, 6, panels, tile); break;
    case 7: if (fewest <= 7 && most >= 7) multiply_rows(decoder, false, 7, panels, tile); break;
    default: if (fewest <= 8 && most >= 8) multiply_rows(decoder, false, 8, panels, tile); break;
    }
    /* clang-format on */
}
