/* One row by one panel would wait for each FMA in turn, so it takes several segments side by side.
 * Memory would serve such short streams slowly. Only those of fp8 are small enough to be prefetched whole. */

/* Whether multiply_rows would leave the last panel alone, and it has enough segments. Only dense weights have
 * loops for fewer than a tile's width, which keeps the code small. */
FB_INLINE bool ends_abreast(fb_decoder decoder, int panels, const fb_tile *tile) {
    const int width = tile_width(decoder, 1);
    return panels % width == 1 && tile->segment_count >= (is_dense(decoder) ? 2 : width);
}

FB_INLINE bool have_equal_steps(const fb_segment *segments, int count) {
    for (int i = 1; i < count; i++)
        if (segments[i].steps != segments->steps)
            return false;
    return true;
}

/* Takes `count` segments as if they were panels, and moves `at` on. */
FB_INLINE void take_abreast(fb_decoder decoder, int count, int panel, const fb_segment *segments,
                            const fb_tile *tile, cursor *at) {
    const int operands = operands_in(decoder, segments->steps), bytes = operands * operand_bytes(decoder);
    const fb_prefetch plan = {.step = operands_in(decoder, 1) * operand_bytes(decoder),
                              .second_line = operand_bytes(decoder),
                              .panel_stride = bytes};
    /* It is a constant, since clang would spill another pointer. */
    const int lead = operand_bytes(decoder) == 16 ? 4 * FB_CHUNK * 16 : 4 * FB_LINE;
    cursor abreast = {.a = at->a,
                      .a_apart = operands,
                      .weights = at->weights,
                      .weights_stride = bytes,
                      .ahead = (uintptr_t)at->weights + lead};
    stage stages[STAGES];
    decoding_aids aids = start_decoding(decoder, 1, count, at->weights, bytes, tile->table, stages);
    tile_sums c;
    tile_clear(&c);
    add_turns(decoder, 1, count, false, false, &plan, &aids, operands, &abreast, &c);
    const vec chains[4] = {c.r0.p0, c.r0.p1, c.r0.p2, c.r0.p3};
    for (int i = 0; i < count; i++) {
        c.r0.p0 = chains[i];
        end_segment(decoder, 1, 1, panel, 1, segments + i, tile, &c);
    }
    at->a += count * operands;
    at->weights += count * bytes;
}

FB_INLINE void multiply_abreast(fb_decoder decoder, int panel, const fb_tile *tile) {
    const int width = tile_width(decoder, 1);
    cursor at = {.a = tile->a, .weights = tile->weights + panel * tile->panel_stride};
    for (const fb_segment *next = tile->segments, *end = next + tile->segment_count; next < end;) {
        if (end - next >= width && have_equal_steps(next, width)) {
            take_abreast(decoder, width, panel, next, tile, &at);
            next += width;
        } else if (is_dense(decoder) && width > 3 && end - next >= 3 && have_equal_steps(next, 3)) {
            take_abreast(decoder, 3, panel, next, tile, &at);
            next += 3;
        } else if (is_dense(decoder) && width > 2 && end - next >= 2 && have_equal_steps(next, 2)) {
            take_abreast(decoder, 2, panel, next, tile, &at);
            next += 2;
        } else {
            take_abreast(decoder, 1, panel, next++, tile, &at);
        }
    }
}
