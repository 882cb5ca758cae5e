/* Dot products along k, for matrices too narrow to fill a panel's lanes; see narrow.c. */

typedef struct {
    const float *r0, *r1, *r2, *r3;
} dot_runs;

FB_INLINE vec dot_operand(bool is_tail, vec mask, const float *floats) {
    return is_tail ? vec_and(vec_load(floats), mask) : vec_load(floats);
}

/* The tail overlaps the step before it, and `mask` clears the lanes that were counted there. */
FB_INLINE void add_dot_step(bool is_tail, vec mask, dot_runs a, const float *other, ptrdiff_t k,
                            tile_row *c) {
    const vec w = dot_operand(is_tail, mask, other + k);
    c->p0 = vec_fma(dot_operand(is_tail, mask, a.r0 + k), w, c->p0);
    c->p1 = vec_fma(dot_operand(is_tail, mask, a.r1 + k), w, c->p1);
    c->p2 = vec_fma(dot_operand(is_tail, mask, a.r2 + k), w, c->p2);
    c->p3 = vec_fma(dot_operand(is_tail, mask, a.r3 + k), w, c->p3);
}

FB_INLINE vec last_lanes(int count) {
    static const int32_t lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vec_if_greater_bits(vec_load(lanes), vec_splat_bits(15u - count), vec_splat_bits(~0u),
                               vec_splat(0));
}

/* It reads four runs at once. They lie far apart, so that each is a stream that the CPU prefetches. */
static void add_dots(const fb_dots *dots) {
    const fb_dots d = *dots; /* a copy, which no store can alias */
    const ptrdiff_t apart = (d.many.count + 3) / 4, last = d.many.count - 1, stride = d.many.stride;
    const vec mask = last_lanes(d.depth % 16);
    for (ptrdiff_t r0 = 0; r0 < apart; r0++) {
        const ptrdiff_t r1 = r0 + apart, r2 = r1 + apart, r3 = r2 + apart;
        const dot_runs a = {d.many.data + r0 * stride, d.many.data + fb_min(r1, last) * stride,
                            d.many.data + fb_min(r2, last) * stride, d.many.data + fb_min(r3, last) * stride};
        for (int i = 0; i < d.few.count; i++) {
            const float *other = d.few.data + i * d.few.stride;
            tile_row c;
            row_clear(&c);
            for (ptrdiff_t k = 0; k + 16 <= d.depth; k += 16)
                add_dot_step(false, mask, a, other, k, &c);
            if (d.depth % 16)
                add_dot_step(true, mask, a, other, d.depth - 16, &c);

            float totals[4], *sums = d.sums + i * d.few.sums_stride;
            vec_sum_lanes(c.p0, c.p1, c.p2, c.p3, totals);
            /* clang-format off */
            sums[r0 * d.many.sums_stride] += totals[0];
            if (r1 <= last) sums[r1 * d.many.sums_stride] += totals[1];
            if (r2 <= last) sums[r2 * d.many.sums_stride] += totals[2];
            if (r3 <= last) sums[r3 * d.many.sums_stride] += totals[3];
            /* clang-format on */
        }
    }
}
