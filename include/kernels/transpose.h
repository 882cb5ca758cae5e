/* Transposing elements of 32 bits. */

FB_INLINE void copy_floats(const char *source, int64_t source_stride, int count, float *target,
                           ptrdiff_t stride) {
    FB_UNROLL_4
    for (int i = 0; i < count; i++)
        memcpy(target + i * stride, source + i * source_stride, 4);
}

/* A plain loop, which compilers widen to the set's vectors. */
FB_INLINE void interleave(int rows, const char *source, int64_t stride, int cols, float *target) {
    for (ptrdiff_t col = 0; col < cols; col++)
        for (int row = 0; row < rows; row++)
            memcpy(target + col * rows + row, source + row * stride + 4 * col, 4);
}

#ifdef QUAD_ROWS
/* At least FB_PANEL rows, `count` columns at a time. The last of either overlap the ones before them. */
FB_INLINE void transpose_short_rows(int count, fb_rows source, int rows, int cols, fb_rows target) {
    for (int next_row = 0; next_row < rows; next_row += FB_PANEL)
        for (int next_col = 0; next_col < cols; next_col += count) {
            const int64_t row = fb_min(next_row, rows - FB_PANEL), col = fb_min(next_col, cols - count);
            tile_row x;
            load_transposed(source.data + row * source.stride + col, source.stride, count, &x);
            row_store(count, &x, target.data + col * target.stride + row, target.stride);
        }
}

/* Likewise, at least FB_PANEL columns and `count` rows at a time. */
FB_INLINE void transpose_few_rows(int count, fb_rows source, int rows, int cols, fb_rows target) {
    for (int next_col = 0; next_col < cols; next_col += FB_PANEL)
        for (int next_row = 0; next_row < rows; next_row += count) {
            const int64_t row = fb_min(next_row, rows - count), col = fb_min(next_col, cols - FB_PANEL);
            float *first = target.data + col * target.stride + row;
            tile_row x;
            row_load(count, source.data + row * source.stride + col, source.stride, &x);
            transpose_in_quads(&x);
            vec_store_quads(first, 4 * target.stride, count, x.p0);
            vec_store_quads(first + target.stride, 4 * target.stride, count, x.p1);
            vec_store_quads(first + 2 * target.stride, 4 * target.stride, count, x.p2);
            vec_store_quads(first + 3 * target.stride, 4 * target.stride, count, x.p3);
        }
}

/* For a side that is shorter than a square's. Returns false if it can't. */
static bool transpose_by_quads(fb_rows source, int rows, int cols, fb_rows target) {
    if (rows >= FB_PANEL && cols >= 4)
        transpose_short_rows(4, source, rows, cols, target);
    else if (rows >= FB_PANEL && cols >= 2)
        transpose_short_rows(2, source, rows, cols, target);
    else if (cols >= FB_PANEL && rows >= 4)
        transpose_few_rows(4, source, rows, cols, target);
#ifdef HAS_MASKS
    else if (cols >= FB_PANEL && rows == 3)
        transpose_few_rows(3, source, rows, cols, target);
#endif
    else
        return false;
    return true;
}
#endif

/* The last squares overlap the ones before them. */
static void transpose(const char *source, int64_t source_stride, int rows, int cols, float *target,
                      ptrdiff_t target_stride) {
    if (rows == target_stride && (rows == 2 || rows == 4)) {
        if (rows == 2)
            interleave(2, source, source_stride, cols, target);
        else
            interleave(4, source, source_stride, cols, target);
        return;
    }
    const int last_row = rows - TRANSPOSE_SIZE, last_col = cols - TRANSPOSE_SIZE;
    if (last_row < 0 || last_col < 0) {
#ifdef QUAD_ROWS
        if (((uintptr_t)source | (uintptr_t)source_stride) % 4 == 0 &&
            transpose_by_quads((fb_rows){(float *)source, (ptrdiff_t)(source_stride / 4)}, rows, cols,
                               (fb_rows){target, target_stride}))
            return;
#endif
        for (int i = 0; i < fb_min(rows, cols); i++) /* the inner loop takes the longer side */
            if (rows < cols)
                copy_floats(source + i * source_stride, 4, cols, target + i, target_stride);
            else
                copy_floats(source + 4 * i, source_stride, rows, target + i * target_stride, 1);
        return;
    }
    for (int next_row = 0; next_row < rows; next_row += TRANSPOSE_SIZE)
        for (int next_col = 0; next_col < cols; next_col += TRANSPOSE_SIZE) {
            const int64_t row = fb_min(next_row, last_row), col = fb_min(next_col, last_col);
            transpose_square(source + row * source_stride + 4 * col, source_stride,
                             target + col * target_stride + row, target_stride);
        }
}
