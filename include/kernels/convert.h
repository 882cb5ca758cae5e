/* Runs of floats to codes and back. */

/* The last vector overlaps the one before it, if there is one. */
FB_INLINE void decode_as(code_kind kind, code_limits limits, const char *source, int64_t count,
                         float *target) {
    const int size = kind_size(kind);
    const int64_t last = fb_max(count - 16, 0);
    for (int64_t first = 0; first < last; first += 16)
        vec_store(target + first,
                  codes_to_floats(kind, &limits, load_lanes(size, source + first * size, 16)));
    if (count)
        store_lanes(4, target + last, count,
                    codes_to_floats(kind, &limits, load_lanes(size, source + last * size, count)));
}

FB_INLINE void encode_lanes(code_kind kind, const code_limits *limits, const char *floats, int64_t first,
                            int64_t count, uintptr_t ahead, char *target) {
    prefetch((uintptr_t)(floats + 4 * first) + ahead);
    store_lanes(kind_size(kind), target + kind_size(kind) * first, count,
                floats_to_codes(kind, true, limits, load_lanes(4, floats + 4 * first, count)));
}

/* Memory serves several streams faster than one, so a long run is read in eight parts, side by side, while
 * the same places in the next run are prefetched. With narrower vectors arithmetic is the limit, and the
 * parts only crowd L1. */
FB_INLINE void encode_as(code_kind kind, code_limits limits, const char *floats, int64_t count,
                         char *target) {
    const int64_t part = LOADS_WHOLE_LINES && count >= 4096 && floats != target ? count / 128 * 16 : 0;
    for (int64_t offset = 0; offset < part; offset += 16)
        for (int64_t first = offset; first < 8 * part; first += part)
            encode_lanes(kind, &limits, floats, first, 16, (uintptr_t)count * 4, target);
    /* A long run that is one stream, as cast.c makes them for some CPUs, needs more in flight. */
    const uintptr_t ahead = LOADS_WHOLE_LINES && count >= 2048 ? 8192 : RUN_PREFETCH;
    int64_t first = 8 * part;
    for (; first + 16 <= count; first += 16)
        encode_lanes(kind, &limits, floats, first, 16, ahead, target);
    if (first < count)
        encode_lanes(kind, &limits, floats, first, count - first, ahead, target);
}

#ifdef HAS_DOT
static void round_for_dot(const float *floats, ptrdiff_t stride, int rows, int cols, bool is_far,
                          float *pairs, ptrdiff_t pairs_stride) {
    for (int row = 0; row < rows; row++) {
        const float *from = floats + row * stride;
        float *to = pairs + row * pairs_stride;
        int col = 0;
        for (; col + 32 <= cols; col += 32) {
            if (is_far) {
                prefetch_to_l2((uintptr_t)(from + col) + (uintptr_t)stride * sizeof(float));
                prefetch_to_l2((uintptr_t)(from + col + 16) + (uintptr_t)stride * sizeof(float));
            }
            vec_store_two_as_bfloat16(to + col / 2, vec_load(from + col), vec_load(from + col + 16));
        }
        for (; col < cols; col += 16) {
            const int first = (int)fb_min(col, fb_max(cols - 16, 0)); /* the last vector overlaps */
            vec_store_bfloat16((char *)to + 2 * first, load_lanes(4, from + first, cols));
        }
    }
}
#endif

/* Calls `function` with the kind of `type` as a constant. */
#define WITH_KIND_OF(type, function, ...)                                                                    \
    switch (kind_of(type)) {                                                                                 \
    case AS_FLOAT32:                                                                                         \
        function(AS_FLOAT32, __VA_ARGS__);                                                                   \
        break;                                                                                               \
    case AS_BFLOAT16:                                                                                        \
        function(AS_BFLOAT16, __VA_ARGS__);                                                                  \
        break;                                                                                               \
    case AS_FLOAT16:                                                                                         \
        function(AS_FLOAT16, __VA_ARGS__);                                                                   \
        break;                                                                                               \
    case AS_E4M3:                                                                                            \
        function(AS_E4M3, __VA_ARGS__);                                                                      \
        break;                                                                                               \
    default:                                                                                                 \
        function(AS_E5M2, __VA_ARGS__);                                                                      \
        break;                                                                                               \
    }

static void decode(fb_type type, const void *source, int64_t count, float *target) {
    code_limits limits = limits_of(type, false);
    WITH_KIND_OF(type, decode_as, limits, source, count, target)
}

/* A plain loop, which compilers widen to the set's vectors. */
FB_INLINE void round_each_double(const char *doubles, int count, uint64_t cut, float *target) {
    for (int i = 0; i < count; i++) {
        uint64_t code;
        double value;
        memcpy(&code, doubles + (ptrdiff_t)8 * i, 8);
        code = (code | ((code & cut) + cut)) & ~cut;
        memcpy(&value, &code, 8);
        target[i] = (float)value;
    }
}

static void round_doubles(const char *doubles, int count, uint64_t cut, float *target) {
    if (cut)
        round_each_double(doubles, count, cut, target);
    else
        round_each_double(doubles, count, 0, target);
}

static void encode(fb_type type, bool saturate, const void *floats, int64_t count, void *target) {
    code_limits limits = limits_of(type, saturate);
    WITH_KIND_OF(type, encode_as, limits, floats, count, target)
}
