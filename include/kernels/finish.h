/* The epilogue. */

/* `cols` is for store_columns. */
FB_INLINE void finish_panels(fb_activation activation, int count, int cols, const fb_epilogue *e, int row,
                             int panel) {
    const float *sums = row_at(e->sums, row, panel);
    float *result = row_at(e->result, row, panel);
    vec x[IN_STEP];
    EACH_VECTOR x[i] = vec_mul(vec_load(sums + FB_PANEL * i), vec_splat(e->alpha));
    if (e->bias)
        EACH_VECTOR x[i] = vec_add(x[i], vec_load(e->bias + FB_PANEL * (panel + i)));
    activate(activation, count, x);
    EACH_VECTOR store_columns(result + FB_PANEL * i, cols, x[i]);
}

FB_INLINE void finish_with(fb_activation activation, const fb_epilogue *e, int rows, int panels) {
    /* After a row or two, so dense a burst slows the whole product on Ice Lake, probably by its clock. */
    const bool is_in_step = IN_STEP > 1 && rows > 2;
    for (int row = 0; row < rows; row++) {
        int panel = 0;
        for (; is_in_step && panel + IN_STEP <= panels; panel += IN_STEP)
            finish_panels(activation, IN_STEP, 0, e, row, panel);
        for (; panel < panels; panel++)
            finish_panels(activation, 1, 0, e, row, panel);
    }
#ifdef HAS_MASKS
    for (int row = 0; e->edge_cols && row < rows; row++)
        finish_panels(activation, 1, e->edge_cols, e, row, panels);
#endif
}

/* With a beta of 1 it rounds once, as a kernel does whose scales are alpha. */
FB_INLINE vec with_old_result(const fb_epilogue *e, const float *sums, vec old) {
    const vec sum = vec_load(sums);
    return e->beta == 1 ? vec_fma_scalar(e->alpha, sum, old)
                        : vec_fma_scalar(e->beta, old, vec_mul(sum, vec_splat(e->alpha)));
}

/* A pass of its own, since a copy for each activation would swell the code. */
FB_INLINE void add_old_result(fb_epilogue e, fb_rows target, int rows, int panels) {
    for (int row = 0; row < rows; row++)
        for (int panel = 0; panel < panels; panel++)
            vec_store(row_at(target, row, panel), with_old_result(&e, row_at(e.sums, row, panel),
                                                                  vec_load(row_at(e.result, row, panel))));
#ifdef HAS_MASKS
    for (int row = 0; e.edge_cols && row < rows; row++) {
        const vec old = vec_load_first(row_at(e.result, row, panels), e.edge_cols);
        vec_store_first(row_at(target, row, panels), e.edge_cols,
                        with_old_result(&e, row_at(e.sums, row, panels), old));
    }
#endif
}

static void finish(const fb_epilogue *epilogue, int rows, int panels) {
    fb_epilogue e = *epilogue; /* a copy, which no store can alias */
    if (e.beta != 0) {
        const bool is_all = !e.bias && e.activation == FB_IDENTITY;
        add_old_result(e, is_all ? e.result : e.sums, rows, panels);
        if (is_all)
            return;
        e.alpha = 1;
    }
    /* clang-format off */
    switch (e.activation) {
    case FB_RELU: finish_with(FB_RELU, &e, rows, panels); break;
    case FB_GELU: finish_with(FB_GELU, &e, rows, panels); break;
    case FB_GELU_TANH: finish_with(FB_GELU_TANH, &e, rows, panels); break;
    case FB_SILU: finish_with(FB_SILU, &e, rows, panels); break;
    default: finish_with(FB_IDENTITY, &e, rows, panels); break;
    }
    /* clang-format on */
}
