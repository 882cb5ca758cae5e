/* For tests only: AMX, from Intel's pseudocode. It traps where the CPU would, and on rows that are not a
 * whole line, which it does not model. immintrin.h includes it. */

typedef struct {
    int rows; /* 0 while the register has no shape */
    __m256i lines[16][2];
} tile_register;

static _Thread_local __attribute__((unused)) tile_register tile_registers[8];

EMULATED tile_register *shaped_tile(int number) {
    if (!tile_registers[number].rows)
        __builtin_trap();
    return &tile_registers[number];
}

EMULATED void emulated_tile_release(void) { __builtin_memset(tile_registers, 0, sizeof tile_registers); }

static __attribute__((noinline, unused)) void emulated_tile_loadconfig(const void *config) {
    const uint8_t *bytes = config, *row_bytes = bytes + 16, *rows = bytes + 48;
    emulated_tile_release();
    for (int number = 0; number < 8; number++) {
        if (bytes[0] != 1 || row_bytes[2 * number] != 64 || rows[number] < 1 || rows[number] > 16)
            __builtin_trap();
        tile_registers[number].rows = rows[number];
    }
}

EMULATED void emulated_tile_zero(int number) {
    __builtin_memset(shaped_tile(number)->lines, 0, sizeof tile_registers->lines);
}

static __attribute__((noinline, unused)) void emulated_tile_loadd(int number, const void *base, long stride) {
    tile_register *tile = shaped_tile(number);
    for (int row = 0; row < tile->rows; row++)
        __builtin_memcpy(tile->lines[row], (const char *)base + row * stride, 64);
}

static __attribute__((noinline, unused)) void emulated_tile_stored(int number, void *base, long stride) {
    const tile_register *tile = shaped_tile(number);
    for (int row = 0; row < tile->rows; row++)
        __builtin_memcpy((char *)base + row * stride, tile->lines[row], 64);
}

/* The lower and the upper elements of the pairs are summed apart, and only then added to the sums. */
static __attribute__((noinline, unused)) void emulated_tile_dpbf16ps(int sums, int left, int right) {
    tile_register *c = shaped_tile(sums);
    const tile_register *a = shaped_tile(left), *b = shaped_tile(right);
    if (a->rows != c->rows || b->rows != 16)
        __builtin_trap();
    const __m256i upper = _mm256_set1_epi32((int)0xffff0000u), one = (__m256i)_mm256_set1_ps(1);
    for (int row = 0; row < c->rows; row++)
        for (int half = 0; half < 2; half++) {
            __m256i even = {0}, odd = {0};
            for (int k = 0; k < 16; k++) {
                const __m256i x = _mm256_set1_epi32(((__v8si)a->lines[row][k / 8])[k % 8]),
                              y = b->lines[k][half];
                even = flushing_fma(_mm256_slli_epi32(x, 16), _mm256_slli_epi32(y, 16), even);
                odd = flushing_fma(_mm256_and_si256(x, upper), _mm256_and_si256(y, upper), odd);
            }
            c->lines[row][half] = flushing_fma(flushing_fma(even, one, odd), one, c->lines[row][half]);
        }
}

#undef _tile_dpbf16ps
#undef _tile_loadd
#undef _tile_stored
#undef _tile_stream_loadd
#undef _tile_zero
#define _tile_dpbf16ps emulated_tile_dpbf16ps
#define _tile_loadconfig emulated_tile_loadconfig
#define _tile_loadd emulated_tile_loadd
#define _tile_release emulated_tile_release
#define _tile_stored emulated_tile_stored
#define _tile_stream_loadd emulated_tile_loadd
#define _tile_zero emulated_tile_zero
