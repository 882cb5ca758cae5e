/* Rows of `a` to the pairs of bfloat16 that the dot decoders take. */

/* Up to 32 elements of float32 or 16 bits, and -0 in place of the rest. */
FB_INLINE vec load_pairs(code_kind kind, const char *source, int count) {
    if (kind == AS_BFLOAT16)
        return vec_load_first_16_bits(source, count);
    if (kind == AS_FLOAT16) {
        uint16_t padded[32];
        if (count < 32) {
            vec_store(padded, vec_load_first_16_bits(source, count));
            source = (const char *)padded;
        }
        return vec_two_as_bfloat16(vec_load_float16(source), vec_load_float16(source + 32));
    }
    const vec first = vec_load_first(source, (int)fb_min(count, 16));
    return vec_two_as_bfloat16(first,
                               count > 16 ? vec_load_first(source + 64, count - 16) : vec_splat(-0.0f));
}

FB_INLINE void make_pairs_of(code_kind kind, const char *source, ptrdiff_t stride, int rows, int cols,
                             uintptr_t ahead, fb_rows pairs) {
    const int size = kind_size(kind);
    for (int row = 0; row < rows; row++, source += stride, pairs.data += pairs.stride) {
        int col = 0;
        for (; col + 32 <= cols; col += 32) {
            for (int line = 0; ahead && line < size / 2; line++)
                prefetch_to_l2((uintptr_t)(source + col * size) + ahead + line * FB_LINE);
            vec_store(pairs.data + col / 2, load_pairs(kind, source + col * size, 32));
        }
        if (col < cols)
            vec_store(pairs.data + col / 2, load_pairs(kind, source + col * size, cols - col));
    }
}

static void make_pairs(fb_type type, const char *source, ptrdiff_t stride, int rows, int cols,
                       uintptr_t ahead, fb_rows pairs) {
    if (type == FB_BFLOAT16)
        make_pairs_of(AS_BFLOAT16, source, stride, rows, cols, ahead, pairs);
    else if (type == FB_FLOAT16)
        make_pairs_of(AS_FLOAT16, source, stride, rows, cols, ahead, pairs);
    else
        make_pairs_of(AS_FLOAT32, source, stride, rows, cols, ahead, pairs);
}
