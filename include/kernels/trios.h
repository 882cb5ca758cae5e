/* Dot products of middling length, for sets with few registers, whose other tiles would wait for their loads.
 *
 * A tile takes three runs of `many`, and has room for four half vectors to each. So it takes two runs of
 * `few` whole, but three or four in two passes: the first eight chains of each sum, and then the others. */

enum { HALF_PANEL = FB_PANEL / 2 };

/* Unless `mask` is NULL, this is the tail, as in add_dot_step. */
FB_INLINE vec half_operand(const float *mask, const float *floats) {
    const vec half = vec_load_first_half(floats);
    return mask ? vec_and(half, vec_load_first_half(mask)) : half;
}

FB_INLINE tile_row load_trio(const float *mask, const float *a, ptrdiff_t stride) {
    tile_row x;
    x.p0 = half_operand(mask, a);
    x.p1 = half_operand(mask, a + stride);
    x.p2 = x.p3 = half_operand(mask, a + 2 * stride);
    return x;
}

FB_INLINE void add_trio_step(int count, const float *mask, fb_runs many, fb_runs few, ptrdiff_t k,
                             tile_sums *c) {
    const float *a = many.data + k, *b = few.data + k;
    tile_row x = load_trio(mask, a, many.stride);
    add_products(&x, half_operand(mask, b), &c->r0);
    add_products(&x, half_operand(mask, b + few.stride), &c->r1);
    if (count == 2) { /* the other sums hold the second halves of the same two runs */
        mask = mask ? mask + HALF_PANEL : NULL;
        x = load_trio(mask, a + HALF_PANEL, many.stride);
        b += HALF_PANEL;
    } else {
        b += 2 * few.stride;
    }
    add_products(&x, half_operand(mask, b), &c->r2);
    if (count != 3)
        add_products(&x, half_operand(mask, b + few.stride), &c->r3);
}

/* It prefetches only into L1, and moves `ahead` on to the next pass's share. */
FB_INLINE void trio_pass(int count, int lane, const fb_dots *d, const float *mask, dot_prefetch *ahead,
                         tile_sums *c) {
    const ptrdiff_t depth = d->depth;
    fb_runs many = d->many, few = d->few;
    many.data += lane;
    few.data += lane;
    tile_clear(c);
    ptrdiff_t k = 0;
    if (ahead->to_l1) {
        const uintptr_t start = (uintptr_t)d->many.data;
        uintptr_t address = start + ahead->to_l1;
        do {
            tile_prefetch(3, address, many.stride * (ptrdiff_t)sizeof(float));
            address += ahead->pace;
            add_trio_step(count, NULL, many, few, k, c);
        } while ((k += FB_PANEL) + FB_PANEL <= depth);
        ahead->to_l1 = address - start;
    } else {
        do
            add_trio_step(count, NULL, many, few, k, c);
        while ((k += FB_PANEL) + FB_PANEL <= depth);
    }
    if (k < depth)
        add_trio_step(count, mask + lane, many, few, depth - FB_PANEL, c);
}

FB_INLINE tile_row join_passes(const tile_row *first, const tile_row *second) {
    tile_row x;
    x.p0 = vec_join_first_halves(first->p0, second->p0);
    x.p1 = vec_join_first_halves(first->p1, second->p1);
    x.p2 = x.p3 = vec_join_first_halves(first->p2, second->p2);
    return x;
}

FB_INLINE void trio_tile(int count, const fb_dots *d, const float *mask, dot_prefetch *ahead) {
    tile_sums first, second;
    trio_pass(count, 0, d, mask, ahead, &first);
    if (count > 2)
        trio_pass(count, HALF_PANEL, d, mask, ahead, &second);
    /* Those that the tile lacks repeat its last, and count once. */
    const tile_row c0 = join_passes(&first.r0, count > 2 ? &second.r0 : &first.r2),
                   c1 = join_passes(&first.r1, count > 2 ? &second.r1 : &first.r3),
                   c2 = count > 2 ? join_passes(&first.r2, &second.r2) : c1,
                   c3 = count > 3 ? join_passes(&first.r3, &second.r3) : c2;
    const ptrdiff_t stride = d->few.sums_stride, apart = d->many.sums_stride;
    const dot_places at = {stride, fb_min(2, count - 1) * stride, (count - 1) * stride};
    add_totals(&(tile_row){c0.p0, c1.p0, c2.p0, c3.p0}, at, d->sums);
    add_totals(&(tile_row){c0.p1, c1.p1, c2.p1, c3.p1}, at, d->sums + apart);
    add_totals(&(tile_row){c0.p2, c1.p2, c2.p2, c3.p2}, at, d->sums + 2 * apart);
}

/* Inlined, they would share too few registers with the loops around them. */
static FB_NEVER_INLINE void multiply_trio_by_2(const fb_dots *d, const float *mask, dot_prefetch *ahead) {
    trio_tile(2, d, mask, ahead);
}
static FB_NEVER_INLINE void multiply_trio_by_3(const fb_dots *d, const float *mask, dot_prefetch *ahead) {
    trio_tile(3, d, mask, ahead);
}
static FB_NEVER_INLINE void multiply_trio_by_4(const fb_dots *d, const float *mask, dot_prefetch *ahead) {
    trio_tile(4, d, mask, ahead);
}

/* Two passes take fewer loads, but the first would wait for L2 if `few` did not stay in L1. Three rows by
 * eight columns of 768 still gain. No tile takes a lone run, so none may be `left`. */
FB_INLINE int trio_width(const fb_dots *piece, int left) {
    if (left <= 3)
        return left;
    return left != 5 && (3 + piece->few.count) * piece->depth <= 33 * 1024 / 4 ? 4 : 2;
}

/* The longest pieces would flush L1, which is avoided where the runs lie end to end. */
FB_INLINE uintptr_t trio_reach(const fb_dots *dots, int turns, int end) {
    const uintptr_t bytes = bytes_to_later_piece(sizeof(float), dots, turns, end);
    return dots->many.stride == dots->depth && bytes > 2 * FAR_BYTES ? 2 * FAR_BYTES : bytes;
}

/* The runs of a trio lie far apart, so that each is a stream that the CPU prefetches. */
static void add_trio_dots(const fb_dots *dots) {
    static void (*const tiles[])(const fb_dots *, const float *, dot_prefetch *) = {
        multiply_trio_by_2, multiply_trio_by_3, multiply_trio_by_4};
    FB_CACHE_ALIGNED float mask[FB_PANEL];
    vec_store(mask, tail_mask(dots->depth));
    const int third = dots->many.count / 3, turns = dots->is_far ? turns_for(dots, 2 * FB_CHUNK) : 0;
    fb_dots tile = *dots;
    tile.many.stride *= third;
    tile.many.sums_stride *= third;
    dot_prefetch ahead = {.pace = dots->is_far ? shared_pace(sizeof(float), (dots->few.count + 1) / 2) : 0};
    for (int run = 0; run < third; run++) {
        for (int k = 0; k < dots->depth; k += tile.depth) {
            tile.depth = piece_depth(dots, k);
            tile.many.data = dots->many.data + run * dots->many.stride + k;
            if (dots->is_far)
                ahead.to_l1 = trio_reach(dots, turns, k + tile.depth);
            for (int done = 0, width; done < dots->few.count; done += width) {
                width = trio_width(&tile, dots->few.count - done);
                tile.few.data = dots->few.data + done * dots->few.stride + k;
                tile.sums = dots->sums + run * dots->many.sums_stride + done * dots->few.sums_stride;
                tiles[width - 2](&tile, mask, &ahead);
            }
        }
    }
}
