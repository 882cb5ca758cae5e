/* The plain kernel for one segment; fb_plain states what it computes. It has no decoding or prefetching of
 * weights, and loops over the tiles itself, so a tile costs little more than its FMAs. */

/* Of a tile at the edge, for store_columns; never 0. */
FB_INLINE int last_columns(int panels, int cols) {
    const int64_t left = fb_max(cols - (panels - 1) * FB_PANEL, 1);
    return (int)(is_dot(PLAIN_DECODER) ? fb_min(left, FB_PANEL) : left);
}

FB_INLINE void end_plain_tile(int rows, int panels, bool is_edge, const fb_plain *p, const tile_sums *c) {
    const int last_cols = is_edge ? last_columns(panels, p->cols) : 0;
    if (tile_round(rows, panels, last_cols, p, c))
        return;
    if (panels == 1 && p->is_bare) /* a choice of folds slows a wide tile as much as this one saves */
        tile_fold(rows, panels, 0, 1, &p->scales, 0, p->addend, p->sums, last_cols, true, c);
    else
        tile_fold(rows, panels, 0, 1, &p->scales, 0, p->addend, p->sums, last_cols, false, c);
}

FB_INLINE void prefetch_later_rows(int rows, const fb_plain *p, const cursor *at) {
    for (int row = 0; row < rows; row++)
        prefetch_to_l2((uintptr_t)at->a + (fb_max(rows, p->far_rows) + row) * at->a_stride * sizeof(float));
}

/* Multiplies the first panels of `p`, and moves it on past them. At the edge the last may be ragged, and
 * without masks it has at most half of its columns: compilers drop the FMAs of the half that is not stored.
 */
FB_INLINE void plain_tile(int rows, int panels, bool is_edge, bool is_far, fb_plain *p) {
    cursor at = {
        .a = p->a, .a_stride = p->a_stride, .weights = p->weights, .weights_stride = p->panel_stride};
    tile_sums c;
    tile_clear(&c);
    /* Stores wait for their lines in turn, while prefetches wait side by side, and best among FMAs. */
    int left = p->depth;
    if (p->prefetches_result && (panels > 1 || !is_edge)) {
        for (int row = 0; row < rows; row++) {
            tile_prefetch(panels, (uintptr_t)row_at(p->result, row, 0) + 63, FB_LINE);
            if (rows == TILE_ROWS && panels > 1 && !is_edge && left >= 2) {
                add_dense_operands(PLAIN_DECODER, rows, panels, 2, &at, &c);
                left -= 2;
            }
        }
    }
    for (; is_far && left >= 16; left -= 16) {
        prefetch_later_rows(rows, p, &at);
        add_dense_operands(PLAIN_DECODER, rows, panels, 16, &at, &c);
    }
    add_dense_operands(PLAIN_DECODER, rows, panels, left, &at, &c);
    end_plain_tile(rows, panels, is_edge, p, &c);
    fb_skip_panels(p, panels);
}

/* A tile of one panel would wait for the dot instructions, so they take the last five as three and two. */
FB_INLINE bool ends_in_five(int cols) { return is_dot(PLAIN_DECODER) && (cols - 1) / FB_PANEL == 4; }

FB_INLINE bool is_before_edge(const fb_plain *p) {
    return p->cols > MOST_EDGE_COLS && !ends_in_five(p->cols);
}

FB_INLINE void plain_rows(int rows, bool is_far, fb_plain p) {
    if (rows > TILE_ROWS)
        return;
    const int width = TILE_PANELS(TILE_ROWS);
    if (is_far && is_before_edge(&p))
        plain_tile(rows, width, false, true, &p);
    while (is_before_edge(&p))
        plain_tile(rows, width, false, false, &p);
    /* clang-format off */
    if (width > 3 && p.cols > 3 * FB_PANEL && !ends_in_five(p.cols)) plain_tile(rows, 4, true, is_far, &p);
    if (width > 2 && p.cols > 2 * FB_PANEL) plain_tile(rows, 3, true, is_far, &p);
    if (width > 1 && p.cols > FB_PANEL) plain_tile(rows, 2, true, is_far, &p);
    if (MOST_EDGE_COLS > 0 && p.cols > 0) plain_tile(rows, 1, true, is_far, &p);
    /* clang-format on */
}

#ifdef SLIM_TILE_ROWS
/* Runs two tiles of a lone panel together, so many times. If the rows run out, the two overlap. */
static FB_NEVER_INLINE void multiply_tile_pairs(fb_plain *p, int count) {
    while (count--) {
        cursor upper = {.a = p->a, .a_stride = p->a_stride, .weights = p->weights}, lower = upper;
        const int above = (int)fb_min(p->rows - TILE_ROWS, TILE_ROWS);
        lower.a += above * p->a_stride;
        const uintptr_t ahead = (uintptr_t)fb_max(2 * TILE_ROWS, p->far_rows) * p->a_stride * sizeof(float);
        tile_sums first, second;
        tile_clear(&first);
        tile_clear(&second);
        for (int left = p->depth; left > 0; left -= 16) {
            for (int row = 0; p->is_far && row < 2 * TILE_ROWS; row++)
                prefetch_to_l2((uintptr_t)(upper.a + row * upper.a_stride) + ahead);
            for (const float *end = upper.a + fb_min(left, 16); upper.a != end;) {
                add_dense_operand(PLAIN_DECODER, TILE_ROWS, 1, &upper, &first);
                add_dense_operand(PLAIN_DECODER, TILE_ROWS, 1, &lower, &second);
            }
        }
        end_plain_tile(above, 1, true, p, &first);
        fb_skip_rows(p, above);
        end_plain_tile(TILE_ROWS, 1, true, p, &second);
        fb_skip_rows(p, TILE_ROWS);
    }
}

/* Whole tiles of a lone panel's first segment, with scales and no bias. They have so few FMAs that loading
 * their zeros would show. */
static FB_NEVER_INLINE void multiply_and_scale_panel(fb_plain p) {
    for (; p.rows > 0; fb_skip_rows(&p, SLIM_TILE_ROWS)) {
        cursor at = {.a = p.a, .a_stride = p.a_stride, .weights = p.weights};
        tile_sums c;
        tile_clear(&c);
        add_dense_operands(PLAIN_DECODER, SLIM_TILE_ROWS, 1, p.depth, &at, &c);
        folding f = start_folding(1, 0, 1, &p.scales, 0, p.addend, p.sums);
        f.last_cols = last_columns(1, p.cols);
        f.starts_from_zero = true;
        fold_rows(SLIM_TILE_ROWS, 1, &c, &f);
    }
}

/* It takes twelve sums to hide the latency of dot instructions. FMAs need only eight, but then a pair can
 * save a last tile that has too few, unless its rows would crowd L1. */
FB_INLINE int count_tile_pairs(const fb_plain *p) {
    if (p->depth < 32 || p->rows <= SLIM_TILE_ROWS || p->rows == 2 * SLIM_TILE_ROWS)
        return 0;
    if (is_dot(PLAIN_DECODER))
        return (p->rows + 2 * TILE_ROWS - SLIM_TILE_ROWS - 1) / (2 * TILE_ROWS);
    return (p->rows - 1) % SLIM_TILE_ROWS < SLIM_TILE_ROWS / 2 && p->a_stride % 1024;
}
#endif

/* One panel gives few chains of FMAs, so it takes the tallest tile that there is. */
#ifdef HALF_PANEL_ROWS
#define LONE_PANEL_ROWS HALF_PANEL_ROWS
#else
#define LONE_PANEL_ROWS LONE_TILE_ROWS(PLAIN_DECODER)
#endif

FB_INLINE bool is_lone_panel(int cols) { return cols <= fb_min(MOST_EDGE_COLS, FB_PANEL); }

FB_INLINE void take_lone_panel(fb_plain *p) {
#ifdef SLIM_TILE_ROWS
    const int pairs = count_tile_pairs(p);
    if (pairs) {
        fb_plain rest = *p; /* `p` can then stay in registers */
        multiply_tile_pairs(&rest, pairs);
        *p = rest;
    }
    if (!is_dot(PLAIN_DECODER) && !p->is_bare && p->is_first && !p->has_bias && !p->is_far && p->rows >= 32) {
        fb_plain whole = *p;
        whole.rows &= -SLIM_TILE_ROWS;
        multiply_and_scale_panel(whole);
        fb_skip_rows(p, whole.rows);
    }
#endif
    const int rows = LONE_PANEL_ROWS;
    for (; p->rows >= rows; fb_skip_rows(p, rows)) {
        fb_plain tile = *p;
        plain_tile(rows, 1, true, p->is_far, &tile);
    }
}

#ifdef HAS_DOT
/* Twelve sums only just hide the latency of dot instructions, so two panels take a taller tile. */
FB_INLINE int dot_tile_rows(int panels) { return panels == 2 ? SLIM_TILE_ROWS : TILE_ROWS; }

FB_INLINE bool suits_taller_tiles(const fb_plain *p) {
    return p->cols <= 2 * FB_PANEL && p->rows >= 20 && p->rows * p->depth >= 4 * FB_CHUNK;
}

/* It leaves no last tile of a row or two. Returns how many rows it took. */
static FB_NEVER_INLINE int multiply_taller(fb_plain p) {
    const int rows = dot_tile_rows(2), all_rows = p.rows;
    for (; p.rows == rows || p.rows > rows + 2; fb_skip_rows(&p, rows)) {
        fb_plain tile = p;
        plain_tile(rows, 2, true, p.is_far, &tile);
    }
    return all_rows - p.rows;
}
#endif

/* A function of its own, since the choice would slow tiles of a short K. Returns how many rows it took. */
static int multiply_far(const fb_plain *plain) {
    fb_plain p = *plain;
    for (; p.rows >= TILE_ROWS; fb_skip_rows(&p, TILE_ROWS))
        plain_rows(TILE_ROWS, true, p);
    return plain->rows - p.rows;
}

/* The last two tiles share their rows, since a very short one waits for its own sums. */
FB_INLINE int plain_tile_rows(int left) {
    return left <= TILE_ROWS ? left : left < 2 * TILE_ROWS ? (left + 1) / 2 : TILE_ROWS;
}

#ifdef SLIM_TILE_ROWS
/* Cut in two, seven rows by so few panels would take twice as long, waiting for their sums. */
FB_INLINE bool suits_seven_rows(int rows, int cols) {
    return rows == 7 && cols <= (is_dot(PLAIN_DECODER) ? 2 : 1) * FB_PANEL;
}

static FB_NEVER_INLINE void multiply_seven_rows(fb_plain p) {
    if (is_dot(PLAIN_DECODER) && p.cols > FB_PANEL)
        plain_tile(7, 2, true, false, &p);
    else
        plain_tile(7, 1, true, false, &p);
}
#endif

static void multiply_plain(const fb_plain *plain) {
    fb_plain p = *plain;
#ifdef HALF_PANEL_ROWS
    if (p.cols > FB_PANEL && (p.cols - 1) % FB_PANEL < MOST_EDGE_COLS && p.rows >= HALF_PANEL_ROWS &&
        p.depth >= 64) {
        fb_plain part = p; /* the last half a panel has a tile of another height */
        part.cols &= -FB_PANEL;
        multiply_plain(&part);
        part.cols = p.cols;
        part.is_far = false;
        fb_skip_panels(&part, p.cols / FB_PANEL);
        multiply_plain(&part);
        return;
    }
#endif
#if defined(MOST_SHALLOW_DEPTH) && !defined(HAS_DOT)
    if (p.depth <= MOST_SHALLOW_DEPTH && p.rows >= TILE_ROWS)
        fb_skip_rows(&p, multiply_shallow(plain));
#endif
    if (suits_tiles_apart(plain))
        fb_skip_panels(&p, multiply_apart(plain));
#ifdef HAS_LEAN_TILES
    else if (p.is_lean && p.rows == plain->rows)
        take_lean_tiles(plain, &p);
#endif
    if (!p.cols)
        return;
    if (is_lone_panel(p.cols))
        take_lone_panel(&p);
#ifdef HAS_DOT
    else if (suits_taller_tiles(&p))
        fb_skip_rows(&p, multiply_taller(p));
#endif
    else if (p.is_far && p.depth >= 16)
        fb_skip_rows(&p, multiply_far(plain));
#ifdef SLIM_TILE_ROWS
    if (suits_seven_rows(p.rows, p.cols)) {
        multiply_seven_rows(p);
        return;
    }
#endif
    while (p.rows > 0) {
        const int rows = plain_tile_rows(p.rows);
        /* clang-format off */
        switch (rows) {
        case 1: plain_rows(1, false, p); break;
        case 2: plain_rows(2, false, p); break;
        case 3: plain_rows(3, false, p); break;
        case 4: plain_rows(4, false, p); break;
        case 5: plain_rows(5, false, p); break;
        default: plain_rows(6, false, p); break;
        }
        /* clang-format on */
        fb_skip_rows(&p, rows);
    }
}
