/* The AMX kernel; fb_amx_kernels states what it computes.
 *
 * A tile is up to 32 rows by two panels. AMX works beside the vector units, so between its steps they
 * prefetch, decode the weights of a later step, and fold the last segment's chains into the sums. */

enum {
    OPERAND_FLOATS = FB_AMX_STEP / 2 * FB_PANEL, /* the pairs of one panel for a step */
    LINES_OF_FP8 = FB_AMX_STEP / FB_STEP,        /* that they come from */
    DECODING_LEAD = 2, /* steps. AMX can't load what was just stored until it has reached the cache. */
};

/* One or two panels on their way through all rows. */
typedef struct {
    const fb_tile *tile;
    const fb_amx_result *result;
    code_limits limits; /* of the result's type */
    int panel, lines;   /* of fp8, or pairs of lines of bfloat16, in each panel */
    const uint8_t *weights;
    uintptr_t ahead;      /* the weights to prefetch */
    size_t fetched, goal; /* bytes of them */
    int slot_mask;        /* decoded steps lie in a ring, which holds all if later tiles need them */
    float *chains;
    backlog backlog;
} pass;

FB_INLINE float *slot_of(const pass *p, int step) {
    return p->tile->widened.data + (step & p->slot_mask) * 2 * OPERAND_FLOATS;
}

FB_INLINE void stage_lines(bool is_fp8, const uint8_t *weights, const fb_code_table *table, int lines,
                           float *target) {
    for (int line = 0; line < LINES_OF_FP8; line++) {
        vec first = vec_splat(0), second = first;
        if (line < lines && is_fp8) {
            look_up_pairs(0, weights + line * FB_LINE, table, &first, &second);
        } else if (line < lines) {
            first = vec_load(weights + 2 * line * FB_LINE);
            second = vec_load(weights + (2 * line + 1) * FB_LINE);
        }
        vec_store(target + 2 * line * FB_PANEL, first);
        vec_store(target + (2 * line + 1) * FB_PANEL, second);
    }
}

/* Puts a step's weights in their slot as bfloat16, with zeros beyond the end of K. */
FB_INLINE void stage_step(bool is_fp8, bool is_wide, const pass *p, const fb_code_table *table, int step) {
    const int lines = p->lines - step * LINES_OF_FP8;
    const uint8_t *weights = p->weights + step * LINES_OF_FP8 * FB_LINE * (is_fp8 ? 1 : 2);
    for (int panel = 0; lines > 0 && panel <= is_wide; panel++, weights += p->tile->panel_stride) {
        float *target = slot_of(p, step) + panel * OPERAND_FLOATS;
        if (lines >= LINES_OF_FP8)
            stage_lines(is_fp8, weights, table, LINES_OF_FP8, target);
        else
            stage_lines(is_fp8, weights, table, lines, target);
    }
}

FB_INLINE void prefetch_weights(const fb_prefetch *plan, ptrdiff_t panel_stride, pass *p) {
    for (p->goal += plan->step; p->fetched < p->goal; p->fetched += FB_LINE) {
        const size_t line = p->fetched / FB_LINE, stream = line % FB_AMX_STREAMS;
        const uintptr_t address = p->ahead + line / FB_AMX_STREAMS * FB_LINE + stream * plan->second_line;
        prefetch_to_l2(address);
        prefetch_to_l2(address + panel_stride);
    }
}

/* The rows that each step must fold, since the segment's end overwrites their chains. */
FB_INLINE int share_of_rows(int steps) {
    return steps >= 16 ? 2 : steps >= 8 ? 4 : steps >= 4 ? 8 : steps >= 2 ? 16 : 32;
}

FB_INLINE void multiply_tile(bool is_fp8, bool is_tall, bool is_wide, int row, int rows, pass *p) {
    const fb_tile *tile = p->tile;
    const fb_prefetch plan = tile->prefetch;
    const ptrdiff_t a_stride = tile->a_stride, panel_stride = tile->panel_stride;
    const float *a = tile->a + row * a_stride;
    const fb_code_table table = is_fp8 ? *tile->table : (fb_code_table){0}; /* which no store can alias */
    const int whole_steps = p->lines / LINES_OF_FP8;
    const int row_bytes = AMX_COLS * (p->result ? fb_formats[p->result->type].size : 4);
    uintptr_t result = plan.sums + row * plan.sums_stride + p->panel / 2 * row_bytes;
    int rows_to_fetch = plan.sums ? rows : 0;

    int step = 0;
    const fb_segment *last = tile->segments + tile->segment_count - 1;
    for (const fb_segment *segment = tile->segments; segment <= last; segment++) {
        const int steps = (segment->steps + LINES_OF_FP8 - 1) / LINES_OF_FP8;
        const int share = share_of_rows(steps);
        amx_clear(is_tall, is_wide);
        for (const int end = step + steps; step < end; step++, a += FB_AMX_STEP / 2) {
            const bool is_staged = is_fp8 || step == whole_steps;
            const uint8_t *left =
                is_staged ? (uint8_t *)slot_of(p, step) : p->weights + step * 4 * OPERAND_FLOATS;
            amx_add(is_tall, is_wide, a, a_stride, left,
                    left + (is_staged ? 4 * OPERAND_FLOATS : panel_stride));

            prefetch_weights(&plan, panel_stride, p);
            for (int i = 0; i < share && rows_to_fetch; i++, rows_to_fetch--, result += plan.sums_stride) {
                prefetch_to_l2(result);
                prefetch_to_l2(result + row_bytes / 2);
                prefetch_to_l2(result + row_bytes - 1);
            }
            if (is_fp8 && !row)
                stage_step(true, is_wide, p, &table, step + DECODING_LEAD);
            fold_rows(is_wide, share, p->result, &p->limits, &p->backlog);
        }
        amx_store(is_tall, is_wide, p->chains);
        p->backlog.chains = p->chains;
        p->backlog.rows = rows;
        set_backlog(is_wide, tile, segment, segment == last ? p->result : NULL, row, p->panel, &p->backlog);
    }
}

FB_INLINE void multiply_passes(bool is_fp8, bool is_wide, int rows, int first, int end, const fb_tile *tile,
                               const fb_amx_result *result) {
    FB_CACHE_ALIGNED float chains[FB_AMX_ROWS * AMX_COLS];
    const int slots = rows > FB_AMX_ROWS ? FB_DOT_CHUNK / FB_AMX_STEP : 2 * DECODING_LEAD;
    pass p = {.tile = tile,
              .result = result,
              .limits = limits_of(result ? result->type : FB_BFLOAT16, false),
              .chains = chains,
              .slot_mask = slots - 1};
    for (int i = 0; i < tile->segment_count; i++)
        p.lines += tile->segments[i].steps;
    for (p.panel = first; p.panel < end; p.panel += 2) {
        p.weights = tile->weights + p.panel * tile->panel_stride;
        p.fetched = p.goal = 0;
        p.ahead =
            p.panel + 2 < end ? (uintptr_t)(p.weights + 2 * tile->panel_stride) : tile->prefetch.address;
        for (int step = 0; is_fp8 && step < DECODING_LEAD; step++)
            stage_step(true, is_wide, &p, tile->table, step);
        if (!is_fp8)
            stage_step(false, is_wide, &p, NULL, p.lines / LINES_OF_FP8);
        int row = 0;
        for (; rows - row > FB_AMX_ROWS / 2; row += FB_AMX_ROWS)
            multiply_tile(is_fp8, true, is_wide, row, (int)fb_min(rows - row, FB_AMX_ROWS), &p);
        if (row < rows)
            multiply_tile(is_fp8, false, is_wide, row, rows - row, &p);
    }
    fold_rows(is_wide, FB_AMX_ROWS, result, &p.limits, &p.backlog);
}

FB_INLINE void multiply(bool is_fp8, int rows, int panels, const fb_tile *tile, const fb_amx_result *result) {
    if (panels > 1)
        multiply_passes(is_fp8, true, rows, 0, panels - panels % 2, tile, result);
    if (panels % 2)
        multiply_passes(is_fp8, false, rows, panels - 1, panels, tile, result);
}

static void multiply_bfloat16(const fb_tile *tile, const fb_amx_result *result, int rows, int panels) {
    multiply(false, rows, panels, tile, result);
}
static void multiply_fp8(const fb_tile *tile, const fb_amx_result *result, int rows, int panels) {
    multiply(true, rows, panels, tile, result);
}
static void start(int rows) { amx_start((int)fb_min(rows, FB_AMX_ROWS / 2)); }
static void stop(void) { amx_stop(); }
