/* The loops of AVX2's tiles whose sums leave only a few registers for decoding. */

/* Whether a tile is so short of registers that it takes one k at a time. Staged decoders can't. */
FB_INLINE bool takes_single_rows(fb_decoder decoder, int rows) {
#ifdef SINGLE_ROWS_FROM
    return rows >= SINGLE_ROWS_FROM && !is_dense(decoder) && !FB_IS_HALF(decoder);
#else
    (void)decoder, (void)rows;
    return false;
#endif
}

/* From a weight of an even row to the same column's in the next row. */
FB_INLINE int odd_row_offset(fb_decoder decoder) {
    const bool is_row_by_row = decoder == FB_DECODE_F32 || decoder == FB_DECODE_F16;
    return is_row_by_row ? operand_bytes(decoder) : operand_bytes(decoder) / FB_PANEL;
}

/* GCC fills the last register without spilling only in a loop of one k, which it unrolls itself. Every row
 * must then be decoded alike, so an even one is read as the odd row of a turn that starts earlier. */
FB_INLINE void add_single_rows(fb_decoder decoder, int rows, const fb_prefetch *plan, int operands,
                               cursor *at, tile_sums *c) {
    const ptrdiff_t step = (plan->step + FB_STEP - 1) / FB_STEP;
    const ptrdiff_t to_odd = odd_row_offset(decoder), to_even = 2 * operand_bytes(decoder) - to_odd;
    const float *end = at->a + operands;
    const uint8_t *bytes = at->weights - to_odd;
    ptrdiff_t hop = to_odd;
    FB_UNROLL_4
    for (; at->a != end; at->a++, at->ahead += step, bytes += hop, hop ^= to_odd ^ to_even) {
        const turn s = {.bytes = bytes, .rows = rows};
        tile_row w;
        w.p0 = w.p1 = w.p2 = w.p3 = turn_row(decoder, &s, 1);
        rows_add(decoder, rows, 1, at->a, at->a_stride, &w, c);
        prefetch(at->ahead); /* any earlier, and clang spills a sum */
    }
    at->weights = bytes + to_odd;
}

/* Three rows by one panel have too few sums to keep the FMAs busy, so a twin tile takes two panels. Decoding
 * two panels of fp8 would cost what that gains, and clang spills with bfloat16. */
#ifdef TWIN_TILES
#define HAS_TWIN_TILE(decoder)                                                                               \
    ((decoder) == FB_DECODE_F32 || (decoder) == FB_DECODE_F16 ||                                             \
     (COPES_WITH_LONG_TURNS && (decoder) == FB_DECODE_BF16))
#else
#define HAS_TWIN_TILE(decoder) false
#endif

FB_INLINE void add_to_twin(fb_decoder decoder, const float *a, ptrdiff_t stride, const uint8_t *bytes,
                           vec *first, vec *second, vec *third) {
    const turn s = {.bytes = bytes, .rows = TILE_ROWS};
    const vec weights = turn_row(decoder, &s, 1);
    *first = vec_fma_scalar(a[0], weights, *first);
    *second = vec_fma_scalar(a[stride], weights, *second);
    *third = vec_fma_scalar(a[2 * stride], weights, *third);
}

/* Like add_single_rows, a panel at a time. There is no room to keep `a` for the second, so the compiler must
 * not see that it is the same. */
FB_INLINE void add_twin_rows(fb_decoder decoder, const fb_prefetch *plan, int operands, cursor *at,
                             tile_sums *c) {
    const ptrdiff_t to_odd = odd_row_offset(decoder), to_even = 2 * operand_bytes(decoder) - to_odd;
    const ptrdiff_t second_line = plan->second_line, to_first_line = (plan->step + 1) / 2 - second_line;
    const float *volatile hidden = at->a;
    const float *same_a = hidden, *end = at->a + operands;
    const uint8_t *bytes = at->weights - to_odd;
    ptrdiff_t hop = to_odd, step = second_line;
#ifndef __clang__ /* which would spill */
    FB_UNROLL_4
#endif
    for (; at->a != end; at->a++, same_a++) {
        add_to_twin(decoder, at->a, at->a_stride, bytes, &c->r0.p0, &c->r1.p0, &c->r2.p0);
        prefetch(at->ahead);
        add_to_twin(decoder, same_a, at->a_stride, bytes + at->weights_stride, &c->r0.p1, &c->r1.p1,
                    &c->r2.p1);
        prefetch(at->ahead + plan->panel_stride);
        bytes += hop;
        hop ^= to_odd ^ to_even;
        at->ahead += step;
        step ^= second_line ^ to_first_line;
    }
    at->weights = bytes + to_odd;
}
