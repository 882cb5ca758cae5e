/* The plain kernel's whole tiles, if there is nothing to prefetch or scale. All their addresses then stay in
 * registers, and their sums take no FMA's turn to store, which shows with a short K. */

enum { FEWEST_LEAN_ROWS = 4 };

/* clang-format off */
FB_INLINE void lean_store(int panels, const tile_row *c, const tile_row *addend, float *target) {
    tile_row sums;
    sums.p0 = vec_add(c->p0, addend->p0);
    sums.p1 = vec_add(c->p1, addend->p1);
    sums.p2 = vec_add(c->p2, addend->p2);
    sums.p3 = vec_add(c->p3, addend->p3);
    row_store(panels, &sums, target, FB_PANEL);
}

FB_INLINE void lean_fold(int rows, int panels, const tile_sums *c, const float *addend, fb_rows to) {
    tile_row x;
    x.p0 = x.p1 = x.p2 = x.p3 = vec_load(addend);
    if (panels > 1) x.p1 = vec_load(addend + FB_PANEL);
    if (panels > 2) x.p2 = vec_load(addend + 2 * FB_PANEL);
    if (panels > 3) x.p3 = vec_load(addend + 3 * FB_PANEL);
    lean_store(panels, &c->r0, &x, to.data);
    if (rows > 1) lean_store(panels, &c->r1, &x, to.data += to.stride);
    if (rows > 2) lean_store(panels, &c->r2, &x, to.data += to.stride);
    if (rows > 3) lean_store(panels, &c->r3, &x, to.data += to.stride);
    if (rows > 4) lean_store(panels, &c->r4, &x, to.data += to.stride);
    if (rows > 5) lean_store(panels, &c->r5, &x, to.data += to.stride);
    if (rows > 6) lean_store(panels, &c->r6, &x, to.data += to.stride);
    if (rows > 7) lean_store(panels, &c->r7, &x, to.data += to.stride);
}
/* clang-format on */

FB_INLINE void lean_rows(int rows, int first_row, int panels, const fb_plain *p) {
    const int width = TILE_PANELS(rows);
    const float *a = p->a + first_row * p->a_stride, *end = a + p->depth, *addend = p->addend.data;
    fb_rows to = {row_at(p->sums, first_row, 0), p->sums.stride};
    cursor at = {.a_stride = p->a_stride, .weights_stride = p->panel_stride};
    const uint8_t *weights = p->weights;
    for (; panels > 0; panels -= width, addend += width * FB_PANEL, to.data += width * FB_PANEL) {
        tile_sums c;
        tile_clear(&c);
        at.a = a;
        at.weights = weights;
        do
            add_dense_operand(FB_DECODE_F32, rows, width, &at, &c);
        while (at.a != end);
        lean_fold(rows, width, &c, addend, to);
        weights += width * at.weights_stride;
    }
}

/* Takes all rows by so many of the first panels. Inlined, it would share the registers with the other tiles.
 */
static FB_NEVER_INLINE void multiply_lean(const fb_plain *p, int panels) {
    for (int row = 0, rows; row < p->rows; row += rows) {
        const int left = p->rows - row;
        rows = left <= SLIM_TILE_ROWS ? left : left < 2 * TILE_ROWS ? (left + 1) / 2 : TILE_ROWS;
        /* clang-format off */
        switch (rows) {
        case 4: lean_rows(4, row, panels, p); break;
        case 5: lean_rows(5, row, panels, p); break;
        case 6: lean_rows(6, row, panels, p); break;
        case 7: lean_rows(7, row, panels, p); break;
        default: lean_rows(8, row, panels, p); break;
        }
        /* clang-format on */
    }
}
