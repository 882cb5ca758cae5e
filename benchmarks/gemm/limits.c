/* The machine's limits, compiled with one of the project's SIMD headers as SIMD_HEADER. */
#include SIMD_HEADER

/* Reads four streams at once, which is quicker than one. `bytes` is a multiple of 256. */
void read_memory(const char *data, int64_t bytes, float *sink) {
    const int64_t quarter = bytes / 4;
    vec a = vec_splat(0), b = a, c = a, d = a;
    for (const char *end = data + quarter; data < end; data += 64) {
        a = vec_or(a, vec_load(data));
        b = vec_or(b, vec_load(data + quarter));
        c = vec_or(c, vec_load(data + 2 * quarter));
        d = vec_or(d, vec_load(data + 3 * quarter));
    }
    vec_store(sink, vec_or(vec_or(a, b), vec_or(c, d)));
}

/* As many independent chains as the tallest tile has. */
enum { CHAINS = TILE_ROWS * TILE_PANELS(TILE_ROWS) };

/* Does about `count` multiply-adds, in registers. */
void multiply_add(int64_t count, float factor, float *sink) {
    const vec x = vec_splat(factor);
    vec sums[CHAINS];
    for (int i = 0; i < CHAINS; i++)
        sums[i] = vec_splat((float)i);
    for (; count > 0; count -= 16 * CHAINS) {
#pragma GCC unroll 24
        for (int i = 0; i < CHAINS; i++)
            sums[i] = vec_fma(x, x, sums[i]);
    }
    for (int i = 1; i < CHAINS; i++)
        sums[0] = vec_add(sums[0], sums[i]);
    vec_store(sink, sums[0]);
}
