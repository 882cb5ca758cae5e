/* Moving and measuring runs of 32-bit lanes, whatever their type. */

/* Long runs come from memory, and are prefetched this many bytes ahead. */
enum { RUN_PREFETCH = 1536 };

/* The loops below do little but wait for memory, which serves four streams faster than one. */
FB_INLINE vec raised(vec peaks, const float *floats, int64_t count) {
    return vec_max_bits(peaks, vec_abs(load_lanes(4, floats, count)));
}

static uint32_t peak(const float *floats, int64_t count) {
    const int64_t quarter = count / 64 * 16;
    vec peaks = vec_splat(0);
    for (int64_t first = 0; first < quarter; first += 16)
        for (int stream = 0; stream < 4; stream++)
            peaks = raised(peaks, floats + first + stream * quarter, 16);
    for (int64_t i = 4 * quarter; i < count; i += 16)
        peaks = raised(peaks, floats + i, count - i);
    return largest_lane(peaks);
}

/* A run's last vector overlaps the one before it. */
static void peaks_of_runs(const float *floats, int length, int count, float *peaks) {
    for (int run = 0; run < count; run++, floats += length) {
        uint32_t largest = 0;
        if (length < 16) {
            for (int i = 0; i < length; i++)
                largest = (uint32_t)fb_max(largest, fb_bits_of(floats[i]) & ~FB_SIGN_BIT);
        } else {
            vec lanes = vec_abs(vec_load(floats + length - 16));
            for (int i = 0; i < length - 16; i += 16)
                lanes = raised(lanes, floats + i, 16);
            largest = largest_lane(lanes);
        }
        peaks[run] = fb_float_from_bits(largest);
    }
}

/* The rows that are read together lie far apart, so that each is a stream that the CPU prefetches. */
static void raise_peaks(fb_rows floats, int rows, int cols, float *peaks) {
    const int64_t apart = fb_ceil_div(rows, FB_PEAK_ROWS), last = rows - 1;
    for (int64_t row = 0; row < apart; row++) {
        const float *first = floats.data + row * floats.stride,
                    *second = floats.data + fb_min(row + apart, last) * floats.stride,
                    *third = floats.data + fb_min(row + 2 * apart, last) * floats.stride,
                    *fourth = floats.data + fb_min(row + 3 * apart, last) * floats.stride;
        for (int col = 0; col < cols; col += 16) {
            const vec some =
                raised(raised(vec_abs(vec_load(first + col)), second + col, 16), third + col, 16);
            vec_store(peaks + col, vec_max_bits(raised(some, fourth + col, 16), vec_load(peaks + col)));
        }
    }
}

/* Negating a float's bits reverses the order of magnitudes, but leaves zero the least. */
FB_INLINE vec negated_magnitudes(const float *floats) {
    return vec_abs(vec_sub_bits(vec_splat(0), vec_load(floats)));
}

/* A row's last vector overlaps the one before it. */
static bool has_value_below(uint32_t limit, const float *floats, ptrdiff_t stride, int rows, int cols) {
    vec peaks = vec_splat(0);
    bool found = false;
    for (; rows > 0 && cols < 16; rows--, floats += stride)
        for (int col = 0; col < cols; col++)
            found |= (fb_bits_of(floats[col]) & ~FB_SIGN_BIT) - 1 < limit - 1;
    for (; rows > 0; rows--, floats += stride) {
        const float *last = floats + cols - 16, *next = floats;
        for (; next + 16 < last; next += 32)
            peaks =
                vec_max_bits(peaks, vec_max_bits(negated_magnitudes(next), negated_magnitudes(next + 16)));
        peaks = vec_max_bits(
            peaks, vec_max_bits(negated_magnitudes(next < last ? next : last), negated_magnitudes(last)));
    }
    return found || largest_lane(peaks) > FB_SIGN_BIT - limit;
}

FB_INLINE vec amplify_lanes(bool only_copies, vec x, int count, vec factor, float *target, vec peaks) {
    store_lanes(4, target, count, only_copies ? x : vec_mul(x, factor));
    return only_copies ? peaks : vec_max_bits(peaks, vec_abs(x));
}

/* Short rows defeat the CPU's own prefetching, so this looks two rows ahead. A row's last vector overlaps the
 * one before it, and is read first in case this works in place. */
FB_INLINE uint32_t amplify_rows(bool only_copies, const float *floats, ptrdiff_t stride, int rows, int cols,
                                vec factor, float *target, ptrdiff_t target_stride) {
    const ptrdiff_t last = fb_max(cols - 16, 0);
    const uintptr_t ahead = (uintptr_t)(2 * stride) * sizeof(float);
    vec peaks = vec_splat(0);
    for (int row = 0; cols && row < rows; row++) {
        const float *from = floats + row * stride;
        float *to = target + row * target_stride;
        const vec rest = load_lanes(4, from + last, cols);
        for (ptrdiff_t col = 0; col < last; col += 16) {
            prefetch((uintptr_t)(from + col) + ahead);
            peaks = amplify_lanes(only_copies, vec_load(from + col), 16, factor, to + col, peaks);
        }
        prefetch((uintptr_t)(from + last) + ahead);
        peaks = amplify_lanes(only_copies, rest, cols, factor, to + last, peaks);
    }
    return largest_lane(peaks);
}

static uint32_t amplify(const float *floats, ptrdiff_t stride, int rows, int cols, float factor,
                        float *target, ptrdiff_t target_stride) {
    if (factor == 1)
        return amplify_rows(true, floats, stride, rows, cols, vec_splat(1), target, target_stride);
    return amplify_rows(false, floats, stride, rows, cols, vec_splat(factor), target, target_stride);
}

static void prefetch_streams(uintptr_t first, ptrdiff_t apart, int count, int bytes) {
    for (int offset = 0; offset < bytes; offset += FB_LINE)
        for (int stream = 0; stream < count; stream++)
            prefetch(first + (uintptr_t)(stream * apart + offset));
}

static void scale_rows(fb_rows values, int rows, const float *factors) {
    for (vec factor = vec_load(factors); rows > 0; rows--, values.data += values.stride)
        vec_store(values.data, vec_mul(vec_load(values.data), factor));
}
