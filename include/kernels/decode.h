/* Packed weights to operands. `decoder` and `row` are always constants, so each call folds to one case. */

/* What one turn of the inner loop takes from one panel. */
typedef struct {
    const uint8_t *bytes;
    bool is_for_one_row; /* then the multipliers have time to spare, and the shifters have none */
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
FB_INLINE bool is_shift(fb_decoder decoder) {
    return decoder == FB_DECODE_E4_SHIFT || decoder == FB_DECODE_E5_SHIFT;
}

FB_INLINE bool is_half(fb_decoder decoder) {
    return decoder == FB_DECODE_E4_HALF || decoder == FB_DECODE_E5_HALF || decoder == FB_DECODE_E5FNUZ_HALF;
}
FB_INLINE bool is_dense(fb_decoder decoder) {
    return decoder == FB_DECODE_F32 || decoder == FB_DECODE_DOT_BF16;
}

/* The size of a turn, in operands and in bytes. A dot operand holds two k. Compilers spill registers in
 * longer turns, except for GCC in those of fp8, which are then a little quicker. A table takes a whole cache
 * line, and so may `halves`. */
#if defined(__GNUC__) && !defined(__clang__)
#define FP8_TURN_ROWS 4
#else
#define FP8_TURN_ROWS 2
#endif

FB_INLINE int operand_bytes(fb_decoder decoder) {
    if (is_dense(decoder))
        return 64;
    return decoder == FB_DECODE_F16 || decoder == FB_DECODE_BF16 || decoder == FB_DECODE_DOT_TABLE ? 32 : 16;
}

FB_INLINE int turn_rows(fb_decoder decoder) {
    const bool takes_line = decoder == FB_DECODE_TABLE || (is_half(decoder) && sizeof(halves) == 64);
    return takes_line ? 4 : operand_bytes(decoder) == 16 ? FP8_TURN_ROWS : 2;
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
 * The bits below the code are arbitrary. */
FB_INLINE halves fp8_row(const turn *s, int row, int count) {
    halves pairs = halves_load(s->bytes + 32 * (row / 2));
    if (row % 2)
        return !count              ? pairs
               : s->is_for_one_row ? halves_high_byte_signed(pairs, count)
                                   : halves_shift_right_signed(pairs, count);
    return count ? halves_low_byte_signed(pairs, count) : halves_shift_left(pairs, 8);
}

FB_INLINE halves e5_as_float16(const turn *s, int row) {
    return row % 2 ? halves_and(fp8_row(s, row, 0), halves_splat(0xff00)) : fp8_row(s, row, 0);
}

/* Read as float16, e5m2fnuz would be twice too large and its top exponent infinite. So halve it: take one
 * from the exponent, or among the subnormals half of the bits. */
FB_INLINE halves e5fnuz_as_float16(const turn *s, int row) {
    const halves x = e5_as_float16(s, row), twice_magnitude = halves_shift_left(x, 1);
    return halves_sub(x, halves_shift_right_signed(halves_min(twice_magnitude, halves_splat(0x1000)), 2));
}

FB_INLINE halves row_as_float16(fb_decoder decoder, const turn *s, int row) {
    return decoder == FB_DECODE_E4_HALF   ? halves_and(fp8_row(s, row, 1), halves_splat(0xbf80))
           : decoder == FB_DECODE_E5_HALF ? e5_as_float16(s, row)
                                          : e5fnuz_as_float16(s, row);
}

/* Converting float16 takes an x86 CPU half the work from memory that it takes from a register, so a turn's
 * halves go by way of a stage: a line of even rows and a line of odd rows for each panel. */
typedef struct {
    halves lines[4][2][64 / sizeof(halves)];
} stage;

/* What decoding needs besides the weights. */
typedef struct {
    const fb_code_table *table;
    uint8_t *to_stage;
    const uint8_t *from_stage; /* the same address, unknown to the compiler, or it would skip the trip */
} decoding_aids;

FB_INLINE decoding_aids aids_for(fb_decoder decoder, const fb_code_table *table, stage *memory) {
    decoding_aids aids = {table, NULL, NULL};
    if (is_half(decoder)) {
        const uint8_t *volatile hidden = aids.to_stage = (uint8_t *)memory;
        aids.from_stage = hidden;
    }
    return aids;
}

#ifdef STAGES_HALVES
FB_INLINE int staged_at(int row) { return 64 * (row % 2) + 32 * (row / 2); }

FB_INLINE void stage_pair(fb_decoder decoder, const turn *s, int row, uint8_t *target) {
    const halves even = row_as_float16(decoder, s, row), odd = row_as_float16(decoder, s, row + 1);
    halves_store(target + staged_at(row), even);
    halves_store(target + staged_at(row + 1), odd);
}
#endif

FB_INLINE void turn_load(fb_decoder decoder, int rows, int panel, const uint8_t *bytes,
                         const decoding_aids *aids, turn *s) {
    (void)decoder, (void)panel, (void)aids; /* not every ISA uses them */
    s->bytes = bytes;
    s->is_for_one_row = rows == 1;
#ifdef HAS_TABLE
    s->first_pairs = s->second_pairs = vec_splat(0);
    if (is_table(decoder))
        look_up_pairs(bytes, aids->table, &s->first_pairs, &s->second_pairs);
#endif
#ifdef STAGES_HALVES
    if (is_half(decoder)) {
        stage_pair(decoder, s, 0, aids->to_stage + 128 * panel);
        if (turn_bytes(decoder) > (int)sizeof(halves))
            stage_pair(decoder, s, 2, aids->to_stage + 128 * panel);
        s->bytes = aids->from_stage + 128 * panel;
    }
#endif
}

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
    case FB_DECODE_DOT_BF16:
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
        return halves_to_upper_bits(fp8_row(s, row, 4), 0x87f0);
    case FB_DECODE_E5_SHIFT:
        return halves_to_upper_bits(fp8_row(s, row, 3), 0x8fe0);
#endif
    default:
        return vec_load(s->bytes + 64 * row);
    }
}

FB_INLINE void widen_row(fb_decoder decoder, const turn *s, int row, vec factor, float *target) {
    if (row >= turn_rows(decoder))
        return;
    vec operand = turn_row(decoder, s, row);
    vec_store(target + FB_PANEL * row, decoder == FB_DECODE_E4_HALF ? vec_mul(operand, factor) : operand);
}

FB_INLINE void widen(fb_decoder decoder, const uint8_t *weights, const fb_code_table *table, int steps,
                     float factor, float *target) {
    vec factors = vec_splat(factor);
    stage memory;
    const decoding_aids aids = aids_for(decoder, table, &memory);
    for (int left = operands_in(decoder, steps); left > 0; left -= turn_rows(decoder)) {
        turn s;
        turn_load(decoder, 1, 0, weights, &aids, &s);
        widen_row(decoder, &s, 0, factors, target);
        widen_row(decoder, &s, 1, factors, target);
        widen_row(decoder, &s, 2, factors, target);
        widen_row(decoder, &s, 3, factors, target);
        weights += turn_bytes(decoder);
        target += FB_PANEL * turn_rows(decoder);
    }
}
