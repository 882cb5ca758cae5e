/* The machine's limits, compiled with one of the project's SIMD headers as SIMD_HEADER. */
#include SIMD_HEADER

/* Reads in several places at once. `bytes` is a multiple of 64 times `streams`, which is even. */
void read_memory(const char *data, int64_t bytes, int64_t streams, float *sink) {
    const int64_t length = bytes / streams;
    vec a = vec_splat(0), b = a;
    for (int64_t offset = 0; offset < length; offset += 64)
        for (const char *at = data + offset; at < data + bytes; at += 2 * length) {
            a = vec_or(a, vec_load(at));
            b = vec_or(b, vec_load(at + length));
        }
    vec_store(sink, vec_or(a, b));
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
