/* Codes into and out of the order in which a panel holds them. `size` is a constant in the inner functions.
 */

FB_INLINE void pair_up(int size, const uint8_t *codes, ptrdiff_t stride, int rows, uint8_t *target,
                       ptrdiff_t ahead) {
    for (; rows > 0; rows -= 2, codes += 2 * stride, target += 2 * FB_PANEL * size) {
        prefetch((uintptr_t)target + ahead);
        vec even = load_lanes(size, codes, 16), odd = load_lanes(size, codes + stride, 16);
        store_lanes(2 * size, target, 16, vec_or(even, vec_shift_left(odd, 8 * size)));
    }
}

FB_INLINE void split_pairs(int size, const uint8_t *pairs, int rows, uint8_t *target) {
    for (; rows > 0; rows -= 2, pairs += 2 * FB_PANEL * size, target += 2 * FB_PANEL * size) {
        vec both = load_lanes(2 * size, pairs, 16);
        store_lanes(size, target, 16, vec_and(both, vec_splat_bits(size == 1 ? 0xff : 0xffff)));
        store_lanes(size, target + FB_PANEL * size, 16, vec_shift_right(both, 8 * size));
    }
}

FB_INLINE void copy_rows(int size, const uint8_t *codes, ptrdiff_t stride, int rows, uint8_t *target,
                         ptrdiff_t ahead) {
    for (; rows > 0; rows--, codes += stride, target += FB_PANEL * size) {
        prefetch((uintptr_t)target + ahead);
        memcpy(target, codes, (size_t)(FB_PANEL * size));
    }
}

static void pack_rows(fb_type type, const uint8_t *codes, ptrdiff_t stride, int rows, uint8_t *target,
                      ptrdiff_t ahead) {
    const fb_format *format = &fb_formats[type];
    if (format->size == 1)
        pair_up(1, codes, stride, rows, target, ahead);
    else if (format->run == 2)
        pair_up(2, codes, stride, rows, target, ahead);
    else if (format->size == 2)
        copy_rows(2, codes, stride, rows, target, ahead);
    else
        copy_rows(4, codes, stride, rows, target, ahead);
}

/* A column's run is 32 bits, or else 16: then each transposed lane holds two, and is split in place. */
static void pack_columns(fb_type type, const uint8_t *codes, ptrdiff_t stride, int rows, uint8_t *target) {
    const fb_format *format = &fb_formats[type];
    const int lanes = rows * format->size / 4;
    transpose((const char *)codes, stride, FB_PANEL, lanes, (float *)target, FB_PANEL);
    if (format->run * format->size == 2)
        split_pairs(2, target, 2 * lanes, target);
}

static void unpack_rows(fb_type type, const uint8_t *source, int rows, void *target) {
    const fb_format *format = &fb_formats[type];
    if (format->run == 1)
        memcpy(target, source, (size_t)(rows * FB_PANEL * format->size));
    else if (format->size == 1)
        split_pairs(1, source, rows, target);
    else
        split_pairs(2, source, rows, target);
}
