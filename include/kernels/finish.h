/* The epilogue. */

/* `cols` is for store_columns. */
FB_INLINE void finish_panels(fb_activation activation, int count, int cols, const fb_epilogue *e, int row,
                             int panel) {
    const float *sums = row_at(e->sums, row, panel);
    float *result = row_at(e->result, row, panel);
    vec x[IN_STEP];
    if (e->beta == 1 && !cols)
        EACH_VECTOR x[i] =
            vec_fma_scalar(e->alpha, vec_load(sums + FB_PANEL * i), vec_load(result + FB_PANEL * i));
    else
        EACH_VECTOR x[i] = vec_mul(vec_load(sums + FB_PANEL * i), vec_splat(e->alpha));
    if (e->beta != 0 && e->beta != 1 && !cols)
        EACH_VECTOR x[i] = vec_fma_scalar(e->beta, vec_load(result + FB_PANEL * i), x[i]);
    if (e->bias)
        EACH_VECTOR x[i] = vec_add(x[i], vec_load(e->bias + FB_PANEL * (panel + i)));
    activate(activation, count, x);
    EACH_VECTOR store_columns(result + FB_PANEL * i, cols, x[i]);
}

FB_INLINE void finish_with(fb_activation activation, const fb_epilogue *epilogue, int rows, int panels) {
    const fb_epilogue e = *epilogue; /* a copy, which no store can alias */
    /* After a row or two, so dense a burst slows the whole product on Ice Lake, probably by its clock. */
    const bool is_in_step = IN_STEP > 1 && rows > 2;
    for (int row = 0; row < rows; row++) {
        int panel = 0;
        for (; is_in_step && panel + IN_STEP <= panels; panel += IN_STEP)
            finish_panels(activation, IN_STEP, 0, &e, row, panel);
        for (; panel < panels; panel++)
            finish_panels(activation, 1, 0, &e, row, panel);
    }
#ifdef HAS_MASKS
    for (int row = 0; e.edge_cols && row < rows; row++)
        finish_panels(activation, 1, e.edge_cols, &e, row, panels);
#endif
}

static void finish(const fb_epilogue *epilogue, int rows, int panels) {
    /* clang-format off */
    switch (epilogue->activation) {
    case FB_RELU: finish_with(FB_RELU, epilogue, rows, panels); break;
    case FB_GELU: finish_with(FB_GELU, epilogue, rows, panels); break;
    case FB_GELU_TANH: finish_with(FB_GELU_TANH, epilogue, rows, panels); break;
    case FB_SILU: finish_with(FB_SILU, epilogue, rows, panels); break;
    default: finish_with(FB_IDENTITY, epilogue, rows, panels); break;
    }
    /* clang-format on */
}
