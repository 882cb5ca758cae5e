/* The plain kernel's way of storing sums as bfloat16, straight from its registers; see fb_rounded_rows. */

#ifdef HAS_DOT

/* Where a tile's chains go: to = fma(chain, scale, from). */
typedef struct {
    tile_row scales;
    fb_rows from;
    fb_rounded_rows to;
    int cols;
    unsigned altered;
} rounding;

/* Two whole panels of a lean tile. Gathering the masks, as other tiles do, would spill them there. */
FB_INLINE void store_rounded(const fb_rounded_rows *to, int panel, vec x, vec y) {
    vec_store_first_as_bfloat16((char *)to->address + 2 * panel * FB_PANEL, 2 * FB_PANEL, x, y);
    if (lanes_that_bfloat16_alters(x, y))
        *to->is_spoiled = true;
}

FB_INLINE void round_pair(int count, int first, vec x, vec x_scale, vec y, vec y_scale, rounding *r) {
    const float *from = row_at(r->from, 0, first);
    x = vec_fma(x, x_scale, vec_load(from));
    y = count > 1 ? vec_fma(y, y_scale, vec_load(from + FB_PANEL)) : x;
    const int cols = count > 2 ? 2 * FB_PANEL : r->cols - first * FB_PANEL;
    vec_store_first_as_bfloat16((char *)r->to.address + 2 * first * FB_PANEL, cols, x, y);
    r->altered |= lanes_that_bfloat16_alters(x, y);
}

/* clang-format off */
FB_INLINE void round_row(int panels, const tile_row *c, rounding *r) {
    round_pair(panels, 0, c->p0, r->scales.p0, c->p1, r->scales.p1, r);
    if (panels > 2) round_pair(panels - 2, 2, c->p2, r->scales.p2, c->p3, r->scales.p3, r);
    r->from.data += r->from.stride;
    r->to.address += r->to.stride;
}

/* Takes the first tile of `p`, and returns false if `p` wants floats. The last panel has `last_cols`, or all
 * if that is 0. */
FB_INLINE bool tile_round(int rows, int panels, int last_cols, const fb_plain *p, const tile_sums *c) {
    if (!p->rounded.is_spoiled) return false;
    rounding r;
    row_load(panels, p->scales.data, p->scales.panel_stride, &r.scales);
    r.from = p->addend;
    r.to = p->rounded;
    r.cols = (panels - 1) * FB_PANEL + (last_cols ? last_cols : FB_PANEL);
    r.altered = 0;
    round_row(panels, &c->r0, &r);
    if (rows > 1) round_row(panels, &c->r1, &r);
    if (rows > 2) round_row(panels, &c->r2, &r);
    if (rows > 3) round_row(panels, &c->r3, &r);
    if (rows > 4) round_row(panels, &c->r4, &r);
    if (rows > 5) round_row(panels, &c->r5, &r);
    if (rows > 6) round_row(panels, &c->r6, &r);
    if (rows > 7) round_row(panels, &c->r7, &r);
    if (r.altered) *r.to.is_spoiled = true;
    return true;
}
/* clang-format on */
#else
#define tile_round(rows, panels, last_cols, p, c) false
#define store_rounded(to, panel, x, y) (void)(to)
#endif
