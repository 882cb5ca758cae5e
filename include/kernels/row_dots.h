/* One row by a narrow matrix has no second use for widened columns, so it decodes them in registers.
 * fb_row_dots states what it computes. The four columns take the places of a tile's panels. */

FB_INLINE vec add_column_pair(fb_decoder decoder, int row, const turn *s, vec factor, const float *scale,
                              const float *a, vec chain) {
    vec first = widened_row(decoder, s, row, factor), second = widened_row(decoder, s, row + 1, factor);
    if (scale) {
        first = vec_mul(first, vec_splat(*scale));
        second = vec_mul(second, vec_splat(*scale));
    }
    chain = vec_fma(first, vec_load(a + row * FB_PANEL), chain);
    return vec_fma(second, vec_load(a + (row + 1) * FB_PANEL), chain);
}

/* `scale` is that of the turn's first pair of rows, and `next_scale` that of any second. */
FB_INLINE vec add_column_turn(fb_decoder decoder, bool has_blocks, int col, const fb_row_dots *d,
                              const decoding_aids *aids, const float *scale, const float *next_scale,
                              vec chain) {
    turn s;
    turn_load(decoder, 1, col, d->weights + col * d->stride, aids, &s);
    const vec factor = vec_splat(d->factor);
    chain = add_column_pair(decoder, 0, &s, factor, has_blocks ? scale + d->scale_places[col] : NULL, d->a,
                            chain);
    if (turn_rows(decoder) == 2)
        return chain;
    return add_column_pair(decoder, 2, &s, factor, has_blocks ? next_scale + d->scale_places[col] : NULL,
                           d->a, chain);
}

/* Where a vector is several registers, four columns would leave too few for decoding. */
enum { COLUMNS_AT_ONCE = TILE_PANELS(TILE_ROWS) > 1 ? 4 : 2 };

FB_INLINE tile_row decoded_chains(fb_decoder decoder, bool has_blocks, int first, const fb_row_dots *dots) {
    fb_row_dots d = *dots; /* a copy, which no store can alias */
    d.weights += first * d.stride;
    d.scale_places[0] = dots->scale_places[first];
    d.scale_places[1] = dots->scale_places[first + 1];
    stage stages[STAGES];
    decoding_aids aids = start_decoding(decoder, 1, COLUMNS_AT_ONCE, d.weights, d.stride, d.table, stages);
    tile_row c;
    c.p0 = c.p1 = c.p2 = c.p3 = vec_splat(0);
    for (int left = operands_in(decoder, d.steps); left > 0; left -= turn_rows(decoder)) {
        if (d.lead)
            tile_prefetch(COLUMNS_AT_ONCE, (uintptr_t)d.weights + (uintptr_t)d.lead, d.stride);
        const float *scale = has_blocks ? take_scale(&d.blocks) : NULL;
        const float *next_scale = has_blocks && turn_rows(decoder) > 2 ? take_scale(&d.blocks) : NULL;
        c.p0 = add_column_turn(decoder, has_blocks, 0, &d, &aids, scale, next_scale, c.p0);
        c.p1 = add_column_turn(decoder, has_blocks, 1, &d, &aids, scale, next_scale, c.p1);
        if (COLUMNS_AT_ONCE > 2) {
            c.p2 = add_column_turn(decoder, has_blocks, 2, &d, &aids, scale, next_scale, c.p2);
            c.p3 = add_column_turn(decoder, has_blocks, 3, &d, &aids, scale, next_scale, c.p3);
        }
        end_turn(1, &aids);
        d.weights += turn_bytes(decoder);
        d.a += FB_PANEL * turn_rows(decoder);
    }
    return c;
}

FB_INLINE void row_dots(fb_decoder decoder, const fb_row_dots *d, float totals[4]) {
    float chains[4 * FB_PANEL];
    vec_store(chains, vec_splat(0));
    vec_store(chains + FB_PANEL, vec_splat(0));
    for (int first = d->unwanted & -COLUMNS_AT_ONCE; first < 4; first += COLUMNS_AT_ONCE) {
        const tile_row part = operand_bytes(decoder) == 16 && d->blocks.scales
                                  ? decoded_chains(decoder, true, first, d)
                                  : decoded_chains(decoder, false, first, d);
        row_store(COLUMNS_AT_ONCE, &part, chains + first * FB_PANEL, FB_PANEL);
    }
    tile_sums c;
    tile_clear(&c);
    row_load(4, chains, FB_PANEL, &c.r0);

    const float *rest = d->rest.data;
    const ptrdiff_t stride = d->rest.stride;
    const dot_runs columns = {rest, rest + stride, rest + 2 * stride, rest + 3 * stride};
    const fb_runs row = {.data = d->a + d->steps * FB_STEP * FB_PANEL};
    int k = 0;
    for (; k + 16 <= d->rest_depth; k += 16)
        add_dot_step(AS_FLOAT32, 1, false, vec_splat(0), columns, row, k, &c);
    if (k < d->rest_depth)
        add_dot_step(AS_FLOAT32, 1, true, tail_mask(d->rest_depth), columns, row, d->rest_depth - 16, &c);
    vec_sum_lanes(c.r0.p0, c.r0.p1, c.r0.p2, c.r0.p3, totals);
}
