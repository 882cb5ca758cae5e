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
                            panel_sums *c) {
    vec w = load_lanes(4, column + k, count);
    c->r0 = vec_fma(load_lanes(4, a[0] + k, count), w, c->r0);
    c->r1 = vec_fma(load_lanes(4, a[1] + k, count), w, c->r1);
    c->r2 = vec_fma(load_lanes(4, a[2] + k, count), w, c->r2);
    c->r3 = vec_fma(load_lanes(4, a[3] + k, count), w, c->r3);
}

static void dots(const float *const a[FB_DOT_ROWS], const float *column, int depth, float *results) {
    panel_sums c;
    panel_clear(&c);
    int k = 0;
    for (; k + 16 <= depth; k += 16)
        add_dot_step(a, column, k, 16, &c);
    if (k < depth)
        add_dot_step(a, column, k, depth - k, &c);
    results[0] = sum_of_lanes(c.r0);
    results[1] = sum_of_lanes(c.r1);
    results[2] = sum_of_lanes(c.r2);
    results[3] = sum_of_lanes(c.r3);
}
