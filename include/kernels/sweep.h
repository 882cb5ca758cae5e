/* With a short K, the plain kernel waits for the lines of its result. Zen 5 brings them far sooner in order
 * than in several rows side by side. So a sweep prefetches later rows in order, a few lines at each turn of a
 * tile. */

typedef struct {
    uintptr_t address, run_end;
    ptrdiff_t step, run, stride; /* bytes */
} sweep;

/* For tiles of so many rows, which take so many turns over all columns. Rows that lie end to end are one run.
 */
FB_INLINE sweep plan_sweep(const fb_plain *p, int rows, int turns) {
    const int run_rows = p->result.stride == p->cols ? rows : 1,
              run = run_rows * p->cols * (int)sizeof(float);
    const int run_turns = (int)fb_max(turns * run_rows / rows, 1);
    return (sweep){.step = (run - 1) / run_turns + 1,
                   .run = run,
                   .stride = run_rows * p->result.stride * (ptrdiff_t)sizeof(float)};
}

/* For the tile that starts at this row. */
FB_INLINE void start_sweep(const fb_plain *p, int row, sweep *s) {
    s->address = (uintptr_t)p->result.data + (row + p->swept_rows) * p->result.stride * sizeof(float);
    s->run_end = s->address + s->run;
}

FB_INLINE void sweep_lines(int lines, sweep *s) {
    tile_prefetch(lines, s->address, FB_LINE);
    if ((s->address += s->step) >= s->run_end) {
        s->run_end += s->stride;
        s->address = s->run_end - s->run;
    }
}
