/* Takes the chains of an AMX segment into the sums or the result, a few rows at a time. */

enum { AMX_COLS = 2 * FB_PANEL };

/* Each kind does more than the one before. The common ones have loops of their own, since every instruction
 * here holds AMX up a little. */
typedef enum { FOLD_SUMS, FOLD_BIAS, FOLD_BFLOAT16, FOLD_ANY } fold_kind;

/* The rows that are left: to = total + fma(chains, scales, from), and then the epilogue if there is one. */
typedef struct {
    fold_kind kind;
    int rows;
    const float *chains;
    fb_rows from, total;
    char *to;
    ptrdiff_t to_stride; /* bytes */
    vec scales[2], bias[2];
} backlog;

FB_INLINE fb_rows rows_from(const fb_tile *tile, const fb_rows *rows, int row, int panel) {
    const ptrdiff_t offset = rows == &tile->partial ? 0 : row * rows->stride + panel * FB_PANEL;
    return (fb_rows){rows->data + offset, rows->stride};
}

FB_INLINE fold_kind kind_of_fold(const fb_segment *segment, const fb_amx_result *result) {
    if (result && (result->alpha != 1 || result->activation != FB_IDENTITY || result->type == FB_FLOAT16))
        return FOLD_ANY;
    if (result && result->type == FB_BFLOAT16)
        return FOLD_BFLOAT16;
    return segment->total || (result && result->bias) ? FOLD_BIAS : FOLD_SUMS;
}

/* `result` is NULL unless the segment ends K. Adding -0 changes nothing. */
FB_INLINE void set_backlog(bool is_wide, const fb_tile *tile, const fb_segment *segment,
                           const fb_amx_result *result, int row, int panel, backlog *b) {
    static FB_CACHE_ALIGNED const float zeros[AMX_COLS];
    const float *scales = tile->scales.data + segment->scale_row * tile->scales.row_stride;
    const int count = 1 + is_wide;
    EACH_VECTOR b->scales[i] = vec_load(scales + (panel + i) * tile->scales.panel_stride);
    EACH_VECTOR b->bias[i] =
        result && result->bias ? vec_load(result->bias + (panel + i) * FB_PANEL) : vec_splat(-0.0f);
    b->kind = kind_of_fold(segment, result);
    b->from = rows_from(tile, segment->from, row, panel);
    b->total = segment->total ? rows_from(tile, segment->total, row, panel) : (fb_rows){(float *)zeros, 0};
    if (result) {
        b->to = result->data + row * result->stride + panel * FB_PANEL * fb_formats[result->type].size;
        b->to_stride = result->stride;
    } else {
        const fb_rows to = rows_from(tile, segment->total ? &tile->sums : segment->to, row, panel);
        b->to = (char *)to.data;
        b->to_stride = to.stride * (ptrdiff_t)sizeof(float);
    }
}

FB_INLINE void store_row(fb_type type, const code_limits *limits, int count, const vec x[], char *target) {
    if (type == FB_FLOAT32)
        EACH_VECTOR vec_store(target + sizeof(vec) * i, x[i]);
    else if (type == FB_FLOAT16)
        store_16_bits(AS_FLOAT16, limits, count, x, target);
    else
        store_16_bits(AS_BFLOAT16, limits, count, x, target);
}

FB_INLINE void fold_rows_as(fold_kind kind, int count, int rows, const fb_amx_result *result,
                            const code_limits *limits, backlog *b) {
    const float *chains = b->chains, *end = chains + rows * AMX_COLS;
    fb_rows from = b->from, total = b->total;
    char *to = b->to;
    const ptrdiff_t to_stride = b->to_stride;
    do {
        vec x[2];
        EACH_VECTOR x[i] =
            vec_fma(vec_load(chains + FB_PANEL * i), b->scales[i], vec_load(from.data + FB_PANEL * i));
        if (kind >= FOLD_BIAS) {
            EACH_VECTOR x[i] = vec_add(vec_load(total.data + FB_PANEL * i), x[i]);
            EACH_VECTOR x[i] =
                vec_add(kind == FOLD_ANY ? vec_mul(x[i], vec_splat(result->alpha)) : x[i], b->bias[i]);
            total.data += total.stride;
        }
        if (kind == FOLD_ANY)
            activate(result->activation, count, x);
        store_row(kind == FOLD_ANY        ? result->type
                  : kind == FOLD_BFLOAT16 ? FB_BFLOAT16
                                          : FB_FLOAT32,
                  limits, count, x, to);
        from.data += from.stride;
        to += to_stride;
    } while ((chains += AMX_COLS) != end);
    b->chains = chains;
    b->from.data = from.data;
    b->total.data = total.data;
    b->to = to;
}

FB_INLINE void fold_rows(bool is_wide, int most, const fb_amx_result *result, const code_limits *limits,
                         backlog *b) {
    const int rows = most < b->rows ? most : b->rows, count = 1 + is_wide;
    if (!rows)
        return;
    b->rows -= rows;
    if (b->kind == FOLD_SUMS)
        fold_rows_as(FOLD_SUMS, count, rows, result, limits, b);
    else if (b->kind == FOLD_BIAS)
        fold_rows_as(FOLD_BIAS, count, rows, result, limits, b);
    else if (b->kind == FOLD_BFLOAT16)
        fold_rows_as(FOLD_BFLOAT16, count, rows, result, limits, b);
    else
        fold_rows_as(FOLD_ANY, count, rows, result, limits, b);
}
