/* Moving and measuring runs of 32-bit lanes, whatever their type. */

/* Long runs come from memory, and are prefetched this many bytes ahead. */
enum { RUN_PREFETCH = 1536 };

FB_INLINE uint32_t largest_lane(vec magnitudes) {
    int32_t lanes[16], largest = 0;
    vec_store(lanes, magnitudes);
    for (int lane = 0; lane < 16; lane++)
        largest = lanes[lane] > largest ? lanes[lane] : largest;
    return (uint32_t)largest;
}

/* The loops below do little but wait for memory, which serves four streams faster than one. */
FB_INLINE vec raised(vec peaks, const float *floats, int64_t count) {
    return vec_max_bits(peaks, vec_abs(load_lanes(4, floats, count)));
}

static uint32_t peak(const float *floats, int64_t count) {
    const int64_t quarter = count / 64 * 16;
    vec peaks = vec_splat(0);
    for (int64_t first = 0; first < quarter; first += 16)
        for (int stream = 0; stream < 4; stream++) {
            peaks = raised(peaks, floats + first + stream * quarter, 16);
        }
    for (int64_t i = 4 * quarter; i < count; i += 16)
        peaks = raised(peaks, floats + i, count - i);
    return largest_lane(peaks);
}

FB_INLINE void raise_lanes(const float *const rows[FB_PEAK_ROWS], int first, int count, float *peaks) {
    vec x = load_lanes(4, peaks + first, count);
    x = raised(raised(x, rows[0] + first, count), rows[1] + first, count);
    x = raised(raised(x, rows[2] + first, count), rows[3] + first, count);
    store_lanes(4, peaks + first, count, x);
}

static void raise_peaks(const float *const rows[FB_PEAK_ROWS], int count, float *peaks) {
    const float *const copy[FB_PEAK_ROWS] = {rows[0], rows[1], rows[2], rows[3]}; /* no store can alias it */
    int first = 0;
    for (; first + 16 <= count; first += 16)
        raise_lanes(copy, first, 16, peaks);
    if (first < count)
        raise_lanes(copy, first, count - first, peaks);
}

FB_INLINE vec amplify_lanes(bool only_copies, const float *floats, int count, vec factor, float *target,
                            vec peaks) {
    const vec x = load_lanes(4, floats, count);
    store_lanes(4, target, count, only_copies ? x : vec_mul(x, factor));
    return only_copies ? peaks : vec_max_bits(peaks, vec_abs(x));
}

/* Short rows defeat the CPU's own prefetching, so this looks two rows ahead. */
FB_INLINE uint32_t amplify_rows(bool only_copies, const float *floats, ptrdiff_t stride, int rows, int cols,
                                vec factor, float *target, ptrdiff_t target_stride) {
    vec peaks = vec_splat(0);
    for (int row = 0; row < rows; row++) {
        const float *from = floats + row * stride;
        float *to = target + row * target_stride;
        int col = 0;
        for (; col + 16 <= cols; col += 16) {
            prefetch((uintptr_t)(from + col) + (uintptr_t)(2 * stride) * sizeof(float));
            peaks = amplify_lanes(only_copies, from + col, 16, factor, to + col, peaks);
        }
        if (col < cols)
            peaks = amplify_lanes(only_copies, from + col, cols - col, factor, to + col, peaks);
    }
    return largest_lane(peaks);
}

static uint32_t amplify(const float *floats, ptrdiff_t stride, int rows, int cols, float factor,
                        float *target, ptrdiff_t target_stride) {
    if (factor == 1)
        return amplify_rows(true, floats, stride, rows, cols, vec_splat(1), target, target_stride);
    return amplify_rows(false, floats, stride, rows, cols, vec_splat(factor), target, target_stride);
}

static void scale_rows(float *values, int rows, const float *factors) {
    for (vec factor = vec_load(factors); rows > 0; rows--, values += FB_PANEL)
        vec_store(values, vec_mul(vec_load(values), factor));
}

/* The last squares overlap the ones before them. */
static void transpose(const char *source, int64_t source_stride, int rows, int cols, float *target,
                      ptrdiff_t target_stride) {
    const int last_row = rows - TRANSPOSE_SIZE, last_col = cols - TRANSPOSE_SIZE;
    if (last_row < 0 || last_col < 0) {
        for (int row = 0; row < rows; row++)
            for (int col = 0; col < cols; col++)
                memcpy(target + col * target_stride + row, source + row * source_stride + 4 * col, 4);
        return;
    }
    for (int next_row = 0; next_row < rows; next_row += TRANSPOSE_SIZE)
        for (int next_col = 0; next_col < cols; next_col += TRANSPOSE_SIZE) {
            const int64_t row = fb_min(next_row, last_row), col = fb_min(next_col, last_col);
            transpose_square(source + row * source_stride + 4 * col, source_stride,
                             target + col * target_stride + row, target_stride);
        }
}
