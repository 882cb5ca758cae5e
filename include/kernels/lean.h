/* The plain kernel's whole tiles, for a first segment whose result needs no prefetching but a sweep. So few
 * addresses all stay in registers, which shows with a short K. */

enum {
    FEWEST_LEAN_ROWS = 4,
    SWEPT_LINES = 3,
    FEWEST_SWEEP_TURNS = MOST_TILE_SUMS / SWEPT_LINES, /* of a tile; it has one for each k */
};

/* What a tile makes of its chains. One that only adds takes no FMA's turn on Zen. */
typedef enum { ONLY_ADDS, ONLY_SCALES, SCALES_AND_ADDS, FINISHES, ADDS_IN_PLACE } lean_ending;

/* What all rows of a tile share. */
typedef struct {
    tile_row scales, addends;
    lean_ending ending;
    bool has_relu;
    fb_rows to;
    fb_rounded_rows rounded;
} lean_folding;

FB_INLINE vec lean_sum(const lean_folding *f, vec chain, vec scale, vec addend) {
    if (f->ending == FINISHES)
        return relu_if(f->has_relu, vec_add(vec_fma(chain, scale, vec_splat(0)), addend));
    if (f->ending == ONLY_SCALES)
        return vec_fma(chain, scale, vec_splat(0));
    return f->ending == ONLY_ADDS ? vec_add(chain, addend) : vec_fma(chain, scale, addend);
}

/* Stores a row and moves on to the next, in `rounded` if it `rounds`. */
FB_INLINE void lean_store(bool rounds, int panels, const tile_row *c, lean_folding *f) {
    tile_row sums;
    if (f->ending == ADDS_IN_PLACE)
        row_load(panels, f->to.data, FB_PANEL, &f->addends);
    sums.p0 = lean_sum(f, c->p0, f->scales.p0, f->addends.p0);
    sums.p1 = lean_sum(f, c->p1, f->scales.p1, f->addends.p1);
    sums.p2 = lean_sum(f, c->p2, f->scales.p2, f->addends.p2);
    sums.p3 = lean_sum(f, c->p3, f->scales.p3, f->addends.p3);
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

/* If `is_far`, the tiles prefetch the rows below between them, a few bytes for each k. `s` may be NULL.
 * A tile finds its operands anew in `p`. Pointers that move on would live on the stack, and storing them
 * after the sums shows if the core is shared. */
FB_INLINE void lean_rows(bool is_far, sweep *s, lean_ending ending, int rows, int first_row, int panels,
                         const fb_plain *p) {
    const int width = TILE_PANELS(rows);
    const float *a = p->a + first_row * p->a_stride, *end = a + p->depth;
    const ptrdiff_t step = (rows * (int)sizeof(float) * width - 1) / panels + 1;
    float *to = row_at(p->sums, first_row, 0);
    cursor at = {.a_stride = p->a_stride,
                 .weights_stride = p->panel_stride,
                 .ahead = (uintptr_t)a + fb_max(rows, p->far_rows) * p->a_stride * sizeof(float)};
    for (ptrdiff_t panel = 0; panel < panels; panel += width, to += width * FB_PANEL) {
        tile_sums c;
        tile_clear(&c);
        at.a = end - p->depth;
        at.weights = p->weights + panel * p->panel_stride;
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
        f.ending = ending;
        f.has_relu = p->has_relu;
        row_load(width, p->scales.data + panel * p->scales.panel_stride, p->scales.panel_stride, &f.scales);
        /* Reading the same zeros again leaves more of L1 for the weights. */
        row_load(width, p->addend.data + p->has_bias * panel * FB_PANEL, FB_PANEL, &f.addends);
        if (is_dot(PLAIN_DECODER) && ending < FINISHES && p->rounded.is_spoiled) {
            f.rounded = p->rounded;
            f.rounded.address += first_row * f.rounded.stride + 2 * FB_PANEL * panel;
            lean_fold(true, rows, width, &c, &f);
        } else {
            f.to = (fb_rows){to, p->sums.stride};
            lean_fold(false, rows, width, &c, &f);
        }
    }
}

FB_INLINE void near_lean_rows(lean_ending ending, const fb_plain *p, int panels) {
    for (int row = 0, rows; row < p->rows; row += rows) {
        const int left = p->rows - row;
        rows = left <= SLIM_TILE_ROWS ? left : left < 2 * TILE_ROWS ? (left + 1) / 2 : TILE_ROWS;
        /* clang-format off */
        switch (rows) {
        case 4: lean_rows(false, NULL, ending, 4, row, panels, p); break;
        case 5: lean_rows(false, NULL, ending, 5, row, panels, p); break;
        case 6: lean_rows(false, NULL, ending, 6, row, panels, p); break;
        case 7: lean_rows(false, NULL, ending, 7, row, panels, p); break;
        default: lean_rows(false, NULL, ending, 8, row, panels, p); break;
        }
        /* clang-format on */
    }
}

/* In these two, a last tile that is short overlaps the one before it, whose sums it stores again. */
FB_INLINE void far_lean_rows(lean_ending ending, const fb_plain *p, int panels) {
    for (int row = 0; row < p->rows; row += TILE_ROWS)
        lean_rows(true, NULL, ending, TILE_ROWS, (int)fb_min(row, p->rows - TILE_ROWS), panels, p);
}

FB_INLINE void swept_lean_rows(lean_ending ending, const fb_plain *plain, int panels) {
    const fb_plain copy = *plain, *p = &copy; /* a sweep leaves no registers for finding operands anew */
    sweep s =
        plan_sweep(p, TILE_ROWS, panels / TILE_PANELS(TILE_ROWS) * (int)fb_max(p->depth, FEWEST_SWEEP_TURNS));
    for (int row = 0; row < p->rows; row += TILE_ROWS) {
        start_sweep(p, row, &s);
        lean_rows(false, &s, ending, TILE_ROWS, (int)fb_min(row, p->rows - TILE_ROWS), panels, p);
    }
}

/* Each takes so many of the first panels. Inlined, it would share the registers with other tiles. */
#define LEAN_KERNEL(name, rows_of, ending)                                                                   \
    static FB_NEVER_INLINE void name(const fb_plain *p, int panels) { rows_of(ending, p, panels); }

LEAN_KERNEL(multiply_near_and_add, near_lean_rows, ONLY_ADDS)
LEAN_KERNEL(multiply_swept_and_add, swept_lean_rows, ONLY_ADDS)
LEAN_KERNEL(multiply_near_and_scale, near_lean_rows, ONLY_SCALES)
LEAN_KERNEL(multiply_swept_and_scale, swept_lean_rows, ONLY_SCALES)
LEAN_KERNEL(multiply_far_and_scale, far_lean_rows, SCALES_AND_ADDS)
LEAN_KERNEL(multiply_near_and_finish, near_lean_rows, FINISHES)
LEAN_KERNEL(multiply_swept_and_finish, swept_lean_rows, FINISHES)
LEAN_KERNEL(multiply_far_and_finish, far_lean_rows, FINISHES)
LEAN_KERNEL(multiply_swept_in_place, swept_lean_rows, ADDS_IN_PLACE)

/* Returns how many of the first panels it took. */
FB_INLINE int multiply_lean(bool finishes, const fb_plain *p) {
    const int panels = p->cols / FB_PANEL & -TILE_PANELS(TILE_ROWS);
    if (!panels || p->rows < (p->is_far ? TILE_ROWS : FEWEST_LEAN_ROWS))
        return 0;
    const bool only_adds = p->is_bare || p->has_bias;
    if (p->is_far)
        (finishes ? multiply_far_and_finish : multiply_far_and_scale)(p, panels);
    else if (p->swept_rows && p->rows >= TILE_ROWS)
        (finishes    ? multiply_swept_and_finish
         : only_adds ? multiply_swept_and_add
                     : multiply_swept_and_scale)(p, panels);
    else
        (finishes    ? multiply_near_and_finish
         : only_adds ? multiply_near_and_add
                     : multiply_near_and_scale)(p, panels);
    return panels;
}

/* Moves `p` on past the panels that it takes, if any. */
FB_INLINE void take_lean_tiles(const fb_plain *plain, fb_plain *p) {
    const int panels = multiply_lean(false, plain);
    if (panels) {
        fb_skip_panels(p, panels);
        p->is_far = false;
    }
}

static int multiply_and_finish(const fb_plain *p) { return multiply_lean(true, p); }
