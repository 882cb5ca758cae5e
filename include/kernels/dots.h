/* Dot products along k, for matrices too narrow to fill a panel's lanes; see narrow.c. */

FB_INLINE float sum_of_lanes(vec x) {
    float lanes[16];
    vec_store(lanes, x);
    for (int lane = 0; lane < 8; lane++)
        lanes[lane] += lanes[lane + 8];
    for (int lane = 0; lane < 4; lane++)
        lanes[lane] += lanes[lane + 4];
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
}

FB_INLINE void add_dot_step(const float *const a[FB_DOT_ROWS], const float *column, int k, int count,
                            tile_row *c) {
    vec w = load_lanes(4, column + k, count);
    c->p0 = vec_fma(load_lanes(4, a[0] + k, count), w, c->p0);
    c->p1 = vec_fma(load_lanes(4, a[1] + k, count), w, c->p1);
    c->p2 = vec_fma(load_lanes(4, a[2] + k, count), w, c->p2);
    c->p3 = vec_fma(load_lanes(4, a[3] + k, count), w, c->p3);
}

static void dots(const float *const a[FB_DOT_ROWS], const float *column, int depth, float *results) {
    tile_row c;
    row_clear(&c);
    int k = 0;
    for (; k + 16 <= depth; k += 16)
        add_dot_step(a, column, k, 16, &c);
    if (k < depth)
        add_dot_step(a, column, k, depth - k, &c);
    results[0] = sum_of_lanes(c.p0);
    results[1] = sum_of_lanes(c.p1);
    results[2] = sum_of_lanes(c.p2);
    results[3] = sum_of_lanes(c.p3);
}
