/* Runs of floats to codes and back. */

/* The CPU widens float16 more quickly, but keeps a NaN's payload. */
FB_INLINE vec load_as_floats(code_kind kind, const code_limits *limits, const char *source) {
    if (kind != AS_FLOAT16)
        return codes_to_floats(kind, limits, load_lanes(kind_size(kind), source, 16));
    const vec x = vec_load_float16(source), magnitude = vec_abs(x);
    return vec_or(vec_min_bits(magnitude, vec_splat_bits(FB_NAN_BITS)), vec_sub_bits(x, magnitude));
}

/* The last vector overlaps the one before it, if there is one. */
FB_INLINE void decode_as(code_kind kind, code_limits limits, const char *source, int64_t count,
                         uintptr_t ahead, float *target) {
    const int size = kind_size(kind);
    const int64_t last = fb_max(count - 16, 0);
    for (int64_t first = 0; first < last; first += 16) {
        if (ahead)
            prefetch((uintptr_t)(source + first * size) + ahead);
        vec_store(target + first, load_as_floats(kind, &limits, source + first * size));
    }
    if (count)
        store_lanes(4, target + last, count,
                    codes_to_floats(kind, &limits, load_lanes(size, source + last * size, count)));
}

FB_INLINE void encode_lanes(code_kind kind, const code_limits *limits, const char *floats, int64_t first,
                            int64_t count, uintptr_t ahead, char *target) {
    char padded[sizeof(vec)], *codes = target + kind_size(kind) * first;
    prefetch((uintptr_t)(floats + 4 * first) + ahead);
    store_codes(kind, limits, load_lanes(4, floats + 4 * first, count), count < 16 ? padded : codes);
    if (count < 16)
        memcpy(codes, padded, (size_t)(count * kind_size(kind)));
}

/* Returns how many it took. It stops at a stretch that has a NaN or a huge value. */
FB_INLINE int64_t encode_usual_fp8(code_kind kind, const code_limits *limits, const char *floats,
                                   int64_t count, char *target) {
    int64_t done = 0;
#ifdef PACKS_BYTES
    for (int64_t end; (end = fb_min(done + 1024, count & -32)) > done; done = end) {
        vec peaks = vec_splat(0);
        for (int64_t first = done; first < end; first += 32) {
            const char *at = floats + 4 * first;
            const vec x = vec_load(at), y = vec_load(at + 64);
            prefetch((uintptr_t)at + RUN_PREFETCH);
            prefetch((uintptr_t)at + RUN_PREFETCH + 64);
            peaks = vec_max_bits(peaks, vec_max_bits(vec_abs(x), vec_abs(y)));
            store_fp8(kind, limits, x, y, false, false, (uint8_t *)target + first);
        }
        if (largest_lane(peaks) >= LEAST_UNROUNDED)
            break;
    }
#else
    (void)kind, (void)limits, (void)floats, (void)count, (void)target;
#endif
    return done;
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
    if (kind_size(kind) == 1)
        first += encode_usual_fp8(kind, &limits, floats + 4 * first, count - first, target + first);
    for (; first + 16 <= count; first += 16)
        encode_lanes(kind, &limits, floats, first, 16, ahead, target);
    if (first < count)
        encode_lanes(kind, &limits, floats, first, count - first, ahead, target);
}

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

static void decode(fb_type type, const void *source, int64_t count, uintptr_t ahead, float *target) {
    code_limits limits = limits_of(type, false);
    WITH_KIND_OF(type, decode_as, limits, source, count, ahead, target)
}

static void encode(fb_type type, bool saturate, const void *floats, int64_t count, void *target) {
    code_limits limits = limits_of(type, saturate);
    WITH_KIND_OF(type, encode_as, limits, floats, count, target)
}

/* A lane holds one to four codes, and each one's sign bit becomes set if it is not finite. */
FB_INLINE vec mark_specials(bool has_negative_zero, uint32_t signs, uint32_t room, vec codes) {
    const vec magnitudes = vec_and(codes, vec_splat_bits(~signs));
    return has_negative_zero ? vec_add_bits(magnitudes, vec_splat_bits(room))
                             : vec_and(vec_sub_bits(vec_splat_bits(signs), magnitudes), codes);
}

static bool are_finite(fb_type type, const uint8_t *codes, int count) {
    const code_limits limits = limits_of(type, false);
    const int size = fb_formats[type].size, lanes = count * size / 4;
    const uint32_t each = size == 1 ? 0x01010101 : size == 2 ? 0x00010001 : 1;
    const uint32_t signs = each << (8 * size - 1), room = ~signs - each * limits.max_code;
    vec marks = vec_splat(0);
    for (int lane = 0; lane < lanes; lane += 16)
        marks = vec_or(marks, mark_specials(limits.has_negative_zero, signs, room,
                                            load_lanes(4, codes + 4 * lane, lanes - lane)));
    return !largest_lane(vec_shift_right(vec_and(marks, vec_splat_bits(signs)), 1));
}
