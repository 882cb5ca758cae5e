/* The plain kernel's whole tiles, for a first segment whose result needs no prefetching but a sweep. So few
 * addresses all stay in registers, which shows with a short K. */

enum {
    FEWEST_LEAN_ROWS = 4,
    SWEPT_LINES = 3,
    FEWEST_SWEEP_TURNS = MOST_TILE_SUMS / SWEPT_LINES, /* of a tile; it has one for each k */
};

/* What all rows of a tile share: sum = fma(chain, scale, addend). */
typedef struct {
    tile_row scales, addends;
    bool has_scales; /* without them, a sum takes no FMA's turn on Zen */
    fb_rows to;
    fb_rounded_rows rounded;
} lean_folding;

FB_INLINE vec lean_sum(bool has_scales, vec chain, vec scale, vec addend) {
    return has_scales ? vec_fma(chain, scale, addend) : vec_add(chain, addend);
}

/* Stores a row and moves on to the next, in `rounded` if it `rounds`. */
FB_INLINE void lean_store(bool rounds, int panels, const tile_row *c, lean_folding *f) {
    tile_row sums;
    sums.p0 = lean_sum(f->has_scales, c->p0, f->scales.p0, f->addends.p0);
    sums.p1 = lean_sum(f->has_scales, c->p1, f->scales.p1, f->addends.p1);
    sums.p2 = lean_sum(f->has_scales, c->p2, f->scales.p2, f->addends.p2);
    sums.p3 = lean_sum(f->has_scales, c->p3, f->scales.p3, f->addends.p3);
    if (rounds) {
        store_rounded(&f->rounded, 0, sums.p0, sums.p1);
        if (panels > 2)
            store_rounded(&f->rounded, 2, sums.p2, sums.p3);
        f->rounded.address += f->rounded.stride;
    } else {
        row_store(panels, &sums, f->to.data, FB_PANEL);
        f->to.data += f->to.stride;
    }
}

/* clang-format off */
FB_INLINE void lean_fold(bool rounds, int rows, int panels, const tile_sums *c, lean_folding *f) {
    lean_store(rounds, panels, &c->r0, f);
    lean_store(rounds, panels, &c->r1, f);
    lean_store(rounds, panels, &c->r2, f);
    lean_store(rounds, panels, &c->r3, f);
    if (rows > 4) lean_store(rounds, panels, &c->r4, f);
    if (rows > 5) lean_store(rounds, panels, &c->r5, f);
    if (rows > 6) lean_store(rounds, panels, &c->r6, f);
    if (rows > 7) lean_store(rounds, panels, &c->r7, f);
}
/* clang-format on */

/* If `is_far`, the tiles prefetch the rows below between them, a few bytes for each k. `s` may be NULL. */
FB_INLINE void lean_rows(bool is_far, sweep *s, bool has_scales, int rows, int first_row, int panels,
                         const fb_plain *p) {
    const int width = TILE_PANELS(rows);
    const float *a = p->a + first_row * p->a_stride, *end = a + p->depth;
    const float *scales = p->scales.data, *addends = p->addend.data;
    const uint8_t *weights = p->weights;
    /* Reading the same zeros again leaves more of L1 for the weights. */
    const ptrdiff_t addends_stride = p->has_bias ? width * FB_PANEL : 0;
    const ptrdiff_t step = (rows * (int)sizeof(float) * width - 1) / panels + 1;
    fb_rows to = {row_at(p->sums, first_row, 0), p->sums.stride};
    cursor at = {.a_stride = p->a_stride,
                 .weights_stride = p->panel_stride,
                 .ahead = (uintptr_t)a + fb_max(rows, p->far_rows) * p->a_stride * sizeof(float)};
    for (int panel = 0; panel < panels; panel += width) {
        tile_sums c;
        tile_clear(&c);
        at.a = a;
        at.weights = weights;
        for (int turns = p->depth; s && turns < FEWEST_SWEEP_TURNS; turns++)
            sweep_lines(SWEPT_LINES, s);
        do {
            if (is_far)
                prefetch_to_l2(at.ahead += step);
            if (s)
                sweep_lines(SWEPT_LINES, s);
            add_dense_operand(PLAIN_DECODER, rows, width, &at, &c);
        } while (at.a != end);
        lean_folding f;
        f.has_scales = has_scales;
        row_load(width, scales, p->scales.panel_stride, &f.scales);
        row_load(width, addends, FB_PANEL, &f.addends);
        if (is_dot(PLAIN_DECODER) && p->rounded.is_spoiled) {
            f.rounded = p->rounded;
            f.rounded.address += first_row * f.rounded.stride + 2 * FB_PANEL * panel;
            lean_fold(true, rows, width, &c, &f);
        } else {
            f.to = to;
            lean_fold(false, rows, width, &c, &f);
        }
        weights += width * at.weights_stride;
        scales += width * p->scales.panel_stride;
        addends += addends_stride;
        to.data += width * FB_PANEL;
    }
}

FB_INLINE void near_lean_rows(bool has_scales, const fb_plain *p, int panels) {
    for (int row = 0, rows; row < p->rows; row += rows) {
        const int left = p->rows - row;
        rows = left <= SLIM_TILE_ROWS ? left : left < 2 * TILE_ROWS ? (left + 1) / 2 : TILE_ROWS;
        /* clang-format off */
        switch (rows) {
        case 4: lean_rows(false, NULL, has_scales, 4, row, panels, p); break;
        case 5: lean_rows(false, NULL, has_scales, 5, row, panels, p); break;
        case 6: lean_rows(false, NULL, has_scales, 6, row, panels, p); break;
        case 7: lean_rows(false, NULL, has_scales, 7, row, panels, p); break;
        default: lean_rows(false, NULL, has_scales, 8, row, panels, p); break;
        }
        /* clang-format on */
    }
}

/* These four take so many of the first panels. Inlined, they would share the registers with other tiles. */
static FB_NEVER_INLINE void multiply_lean(const fb_plain *p, int panels) { near_lean_rows(false, p, panels); }

static FB_NEVER_INLINE void multiply_lean_and_scale(const fb_plain *p, int panels) {
    near_lean_rows(true, p, panels);
}

/* In these two, the last tile overlaps the one before it, whose sums it stores again. */
static FB_NEVER_INLINE void multiply_lean_and_far(const fb_plain *p, int panels) {
    for (int row = 0; row < p->rows; row += TILE_ROWS)
        lean_rows(true, NULL, true, TILE_ROWS, (int)fb_min(row, p->rows - TILE_ROWS), panels, p);
}

static FB_NEVER_INLINE void multiply_lean_and_sweep(const fb_plain *p, int panels) {
    sweep s =
        plan_sweep(p, TILE_ROWS, panels / TILE_PANELS(TILE_ROWS) * (int)fb_max(p->depth, FEWEST_SWEEP_TURNS));
    for (int row = 0; row < p->rows; row += TILE_ROWS) {
        const int first_row = (int)fb_min(row, p->rows - TILE_ROWS);
        start_sweep(p, row, &s);
        if (p->is_bare || p->has_bias)
            lean_rows(false, &s, false, TILE_ROWS, first_row, panels, p);
        else
            lean_rows(false, &s, true, TILE_ROWS, first_row, panels, p);
    }
}

/* Moves `p` on past the panels that it takes, if any. */
FB_INLINE void take_lean_tiles(const fb_plain *plain, fb_plain *p) {
    const int panels = p->cols / FB_PANEL & -TILE_PANELS(TILE_ROWS);
    if (!panels || p->rows < (p->is_far ? TILE_ROWS : FEWEST_LEAN_ROWS))
        return;
    if (p->is_far)
        multiply_lean_and_far(plain, panels);
    else if (p->swept_rows && p->rows >= TILE_ROWS)
        multiply_lean_and_sweep(plain, panels);
    else if (p->is_bare || p->has_bias)
        multiply_lean(plain, panels);
    else
        multiply_lean_and_scale(plain, panels);
    fb_skip_panels(p, panels);
    p->is_far = false;
}
