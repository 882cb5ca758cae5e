/* Packed weights to operands. `decoder` and `row` are always constants, so each call folds to one case. */

#ifndef MULTIPLIES_BYTES
#define MULTIPLIES_BYTES false
#endif

/* What one turn of the inner loop takes from one panel. */
typedef struct {
    const uint8_t *bytes;
    int rows; /* of the tile */
#ifdef HAS_TABLE
    vec first_pairs, second_pairs;
#endif
} turn;

FB_INLINE bool is_dot(fb_decoder decoder) {
    return decoder == FB_DECODE_DOT_BF16 || decoder == FB_DECODE_DOT_TABLE;
}
FB_INLINE bool is_table(fb_decoder decoder) {
    return decoder == FB_DECODE_TABLE || decoder == FB_DECODE_DOT_TABLE;
}
FB_INLINE bool is_dense(fb_decoder decoder) {
    return decoder == FB_DECODE_F32 || decoder == FB_DECODE_DOT_BF16;
}

/* The size of a turn, in operands and in bytes. A dot operand holds two k. Compilers spill registers in
 * longer turns, except for GCC in those of fp8, which are then a little quicker. An ISA whose `halves` is a
 * whole cache line always takes one of fp8. */
#if defined(__GNUC__) && !defined(__clang__)
#define COPES_WITH_LONG_TURNS true
#else
#define COPES_WITH_LONG_TURNS false
#endif

/* The height of a tile that has all of a task's rows. Beyond TILE_ROWS, an fp8 turn is a whole line. */
#ifdef SLIM_TILE_ROWS
#define LONE_TILE_ROWS(decoder)                                                                              \
    ((COPES_WITH_LONG_TURNS && !FB_IS_SHIFT(decoder)) || (decoder) == FB_DECODE_F32 ||                       \
             (decoder) == FB_DECODE_F16 || (decoder) == FB_DECODE_BF16 || (decoder) == FB_DECODE_DOT_BF16    \
         ? SLIM_TILE_ROWS                                                                                    \
         : TILE_ROWS)
#else
#define LONE_TILE_ROWS(decoder) TILE_ROWS
#endif

FB_INLINE int operand_bytes(fb_decoder decoder) {
    if (is_dense(decoder))
        return 64;
    return decoder == FB_DECODE_F16 || decoder == FB_DECODE_BF16 || decoder == FB_DECODE_DOT_TABLE ? 32 : 16;
}

FB_INLINE int turn_rows(fb_decoder decoder) {
    return operand_bytes(decoder) == 16 && (sizeof(halves) == 64 || COPES_WITH_LONG_TURNS) ? 4 : 2;
}
FB_INLINE int turn_bytes(fb_decoder decoder) { return turn_rows(decoder) * operand_bytes(decoder); }

FB_INLINE int operands_in(fb_decoder decoder, int steps) {
    return steps * (is_dot(decoder) ? FB_STEP / 2 : FB_STEP);
}

FB_INLINE vec bfloat16_pairs(fb_decoder decoder, const turn *s, int pair) {
#ifdef HAS_TABLE
    if (is_table(decoder))
        return pair ? s->second_pairs : s->first_pairs;
#else
    (void)decoder;
#endif
    return vec_load(s->bytes + 64 * pair);
}

/* One row of fp8 codes, each in the upper byte of a lane and then shifted right by `count` with its sign.
 * The bits below the code are arbitrary. With one row, the multipliers have time to spare, and the shifters
 * have none. */
FB_INLINE halves fp8_row(const turn *s, int row, int count) {
    halves pairs = halves_load(s->bytes + 32 * (row / 2));
    if (row % 2)
        return !count                             ? pairs
               : s->rows == 1 && MULTIPLIES_BYTES ? halves_high_byte_signed(pairs, count)
                                                  : halves_shift_right_signed(pairs, count);
    return count ? halves_low_byte_signed(pairs, count) : halves_shift_left(pairs, 8);
}

FB_INLINE halves e5_as_float16(const turn *s, int row) {
    return row % 2 ? halves_and(fp8_row(s, row, 0), halves_splat(0xff00)) : fp8_row(s, row, 0);
}

/* Read as float16, e5m2fnuz would be twice too large and its top exponent infinite. So halve it: take one
 * from the exponent, or among the subnormals half of the bits. */
FB_INLINE halves e5fnuz_as_float16(const turn *s, int row) {
    const halves magnitudes = halves_and(halves_load(s->bytes + 32 * (row / 2)), halves_splat(0x7f7f));
    const halves excess = halves_min_bytes(magnitudes, halves_splat(0x0808));
    return halves_sub(e5_as_float16(s, row),
                      row % 2 ? halves_high_byte_signed(excess, 1) : halves_low_byte_signed(excess, 1));
}

FB_INLINE halves row_as_float16(fb_decoder decoder, const turn *s, int row) {
    return decoder == FB_DECODE_E4_HALF   ? halves_and(fp8_row(s, row, 1), halves_splat(0xbf80))
           : decoder == FB_DECODE_E5_HALF ? e5_as_float16(s, row)
                                          : e5fnuz_as_float16(s, row);
}

/* Converting float16 takes an x86 CPU half the work from memory that it takes from a register, so a turn's
 * halves go by way of a stage: a line of even rows and a line of odd rows for each panel. That trip is slow,
 * so each turn stages a later one: the next, or where turns are brief the one after. The last ones therefore
 * read up to two lines beyond the weights. */
typedef struct {
    halves lines[4][2][64 / sizeof(halves)];
} stage;

enum { STAGES = sizeof(halves) == 64 ? 2 : 3 };

/* With one row, a third stage makes clang spill, and it slows the widening of a short K. */
FB_INLINE bool stages_two_ahead(int rows) { return STAGES > 2 && rows > 1; }

/* What decoding needs besides the weights. */
typedef struct {
    const fb_code_table *table;
    uint8_t *this_stage, *next_stage, *third_stage;
} decoding_aids;

#ifdef STAGES_HALVES
FB_INLINE int staged_at(int row) { return 64 * (row % 2) + 32 * (row / 2); }

FB_INLINE void stage_pair(fb_decoder decoder, const turn *s, int row, uint8_t *target) {
    const halves even = row_as_float16(decoder, s, row), odd = row_as_float16(decoder, s, row + 1);
    halves_store(target + staged_at(row), even);
    halves_store(target + staged_at(row + 1), odd);
}

FB_INLINE void stage_turn(fb_decoder decoder, int rows, const uint8_t *bytes, uint8_t *target) {
    const turn s = {.bytes = bytes, .rows = rows};
    stage_pair(decoder, &s, 0, target);
    if (turn_bytes(decoder) > (int)sizeof(halves))
        stage_pair(decoder, &s, 2, target);
}
#endif

FB_INLINE decoding_aids start_decoding(fb_decoder decoder, int rows, int panels, const uint8_t *weights,
                                       ptrdiff_t stride, const fb_code_table *table, stage stages[STAGES]) {
    (void)decoder, (void)rows, (void)panels, (void)weights, (void)stride; /* not every ISA uses them */
    const decoding_aids aids = {table, (uint8_t *)&stages[0], (uint8_t *)&stages[1],
                                (uint8_t *)&stages[STAGES - 1]};
#ifdef STAGES_HALVES
    for (int panel = 0; FB_IS_HALF(decoder) && panel < panels; panel++) {
        const uint8_t *bytes = weights + panel * stride;
        stage_turn(decoder, rows, bytes, aids.this_stage + 128 * panel);
        if (stages_two_ahead(rows))
            stage_turn(decoder, rows, bytes + turn_bytes(decoder), aids.next_stage + 128 * panel);
    }
#endif
    return aids;
}

FB_INLINE void end_turn(int rows, decoding_aids *aids) {
    if (stages_two_ahead(rows))
        *aids = (decoding_aids){aids->table, aids->next_stage, aids->third_stage, aids->this_stage};
    else
        *aids = (decoding_aids){aids->table, aids->next_stage, aids->this_stage, NULL};
}

#ifdef HAS_TABLE
/* Of each table. A lookup overwrites the first, so loading that only takes the place of copying it. */
FB_INLINE int reloaded_halves(fb_decoder decoder, int rows) {
    if (decoder == FB_DECODE_DOT_TABLE)
        return rows == 11 || rows == 12 ? 2 : rows == 9 || rows == 10;
    return rows == 4 || rows == 10 || rows == 11 ? 2 : rows == 6 || rows == 8 || rows == 9;
}
#endif

FB_INLINE void turn_load(fb_decoder decoder, int rows, int panel, const uint8_t *bytes,
                         const decoding_aids *aids, turn *s) {
    (void)decoder, (void)panel, (void)aids;
    s->bytes = bytes;
    s->rows = rows;
#ifdef HAS_TABLE
    s->first_pairs = s->second_pairs = vec_splat(0);
    if (is_table(decoder))
        look_up_pairs(reloaded_halves(decoder, rows), bytes, aids->table, &s->first_pairs, &s->second_pairs);
#endif
#ifdef STAGES_HALVES
    if (FB_IS_HALF(decoder)) {
        if (stages_two_ahead(rows))
            stage_turn(decoder, rows, bytes + 2 * turn_bytes(decoder), aids->third_stage + 128 * panel);
        else
            stage_turn(decoder, rows, bytes + turn_bytes(decoder), aids->next_stage + 128 * panel);
        s->bytes = aids->this_stage + 128 * panel;
    }
#endif
}

#if defined(SHIFTS_IN_LANES)
/* Like fp8_row, for the upper byte of a float. The taller the tile, the fewer registers it can spare for what
 * a turn's rows share: the shortest share all they can, and the tallest nothing. */
FB_INLINE vec fp8_lanes(const turn *s, int row, int count) {
    if (s->rows <= 2) {
        const halves columns = halves_interleaved(halves_load(s->bytes));
        const vec pairs = halves_as_pairs(row % 2 ? halves_shift_right_signed(columns, count)
                                                  : halves_low_byte_signed(columns, count));
        return row < 2 ? vec_shift_left(pairs, 16) : pairs;
    }
    const uint8_t *codes = s->bytes + 32 * (row / 2);
    if (s->rows == TILE_ROWS && row % 2)
        return vec_shift_left(vec_load_signed_pairs(codes), 16 - count);
    return vec_shift_left(vec_load_signed_bytes(codes), (row % 2 ? 8 : 24) - count);
}

FB_INLINE vec shifted_row(const turn *s, int row, int count, uint16_t mask) {
    return vec_and(fp8_lanes(s, row, count), vec_splat_bits((uint32_t)mask << 16));
}
#elif defined(LOADS_SHIFTED)
FB_INLINE vec shifted_row(const turn *s, int row, int count, uint16_t mask) {
    return vec_load_shifted(s->bytes + 32 * (row / 2), row % 2, count, mask);
}
#elif defined(HAS_SHIFT)
FB_INLINE vec shifted_row(const turn *s, int row, int count, uint16_t mask) {
    return halves_to_upper_bits(fp8_row(s, row, count), mask);
}
#endif

FB_INLINE vec turn_row(fb_decoder decoder, const turn *s, int row) {
    switch (decoder) {
    case FB_DECODE_F16:
        return vec_load_float16(s->bytes + 32 * row);
    case FB_DECODE_BF16:
    case FB_DECODE_TABLE:
#ifdef HAS_MASKS /* which frees the registers that would hold the pairs and the mask */
        if (row % 2 && decoder == FB_DECODE_BF16)
            return vec_load_upper_halves(s->bytes + 64 * (row / 2));
#endif
        if (row % 2)
            return vec_and(bfloat16_pairs(decoder, s, row / 2), vec_splat_bits(0xffff0000u));
        return vec_shift_left(bfloat16_pairs(decoder, s, row / 2), 16);
    case FB_DECODE_DOT_TABLE:
        return bfloat16_pairs(decoder, s, row);
    case FB_DECODE_E4_HALF:
    case FB_DECODE_E5_HALF:
    case FB_DECODE_E5FNUZ_HALF:
#ifdef STAGES_HALVES
        return vec_load_float16(s->bytes + staged_at(row));
#else
        return halves_to_floats(row_as_float16(decoder, s, row));
#endif
#ifdef HAS_SHIFT
    /* The exponent's last bit goes where a float32 has it, and the mask takes out the copies of the sign. */
    case FB_DECODE_E4_SHIFT:
        return shifted_row(s, row, 4, 0x87f0);
    case FB_DECODE_E5_SHIFT:
        return shifted_row(s, row, 3, 0x8fe0);
#endif
    default:
        return load_operand(s->rows == 2 || s->rows == 3, s->bytes + 64 * row);
    }
}

FB_INLINE vec widened_row(fb_decoder decoder, const turn *s, int row, vec factor) {
    const vec operand = turn_row(decoder, s, row);
    return decoder == FB_DECODE_E4_HALF ? vec_mul(operand, factor) : operand;
}

/* That of the next FB_TUNED_BLOCK k. */
FB_INLINE const float *take_scale(fb_blocks *blocks) {
    const float *scale = blocks->scales;
    if (!(blocks->left -= FB_TUNED_BLOCK)) {
        blocks->left = blocks->length;
        blocks->scales++;
    }
    return scale;
}

/* Takes `row` and the next. Unless `blocks` is NULL, they are FB_TUNED_BLOCK k of a narrow column. `scales`
 * may be NULL too. */
FB_INLINE void widen_pair(fb_decoder decoder, const turn *s, int row, vec factor, fb_blocks *blocks,
                          const vec *scales, float *target) {
    if (row >= turn_rows(decoder))
        return;
    vec first = widened_row(decoder, s, row, factor), second = widened_row(decoder, s, row + 1, factor);
    if (blocks || scales) {
        const vec scale = blocks ? vec_splat(*take_scale(blocks)) : *scales;
        first = vec_mul(first, scale);
        second = vec_mul(second, scale);
    }
    vec_store(target + FB_PANEL * row, first);
    vec_store(target + FB_PANEL * (row + 1), second);
}

/* In bytes; the shortest piece of a narrow column. Looking that far ahead leaves only the first unfetched,
 * and looking further keeps memory busy. */
enum { WIDENING_LEAD = FB_LONGEST_DOTS / 4 };

FB_INLINE void widen(fb_decoder decoder, const uint8_t *weights, const fb_code_table *table, int steps,
                     int panels, float factor, fb_blocks *blocks, const fb_strips *scales, float *target) {
    vec factors = vec_splat(factor);
    stage stages[STAGES];
    decoding_aids aids = start_decoding(decoder, 1, 1, weights, 0, table, stages);
    for (int panel = 0; panel < panels; panel++) {
        const vec row = scales ? vec_load(scales->data + panel * scales->panel_stride) : factors;
        for (int left = operands_in(decoder, steps); left > 0; left -= turn_rows(decoder)) {
            turn s;
            prefetch((uintptr_t)weights + WIDENING_LEAD);
            prefetch((uintptr_t)weights + 3 * WIDENING_LEAD);
            turn_load(decoder, 1, 0, weights, &aids, &s);
            widen_pair(decoder, &s, 0, factors, blocks, scales ? &row : NULL, target);
            widen_pair(decoder, &s, 2, factors, blocks, scales ? &row : NULL, target);
            end_turn(1, &aids);
            weights += turn_bytes(decoder);
            target += FB_PANEL * turn_rows(decoder);
        }
    }
}
