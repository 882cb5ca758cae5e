/* Which kernel sets exist and which of them can run here. Compiled for the baseline CPU. */
#include "cpu.h"
#include "kernel_set.h"
#include "os.h"

extern const fb_kernel_set fb_set_amx_bf16, fb_set_avx512_bf16, fb_set_avx512_vbmi, fb_set_avx512,
    fb_set_avx2, fb_set_neon, fb_set_generic;

/* Where dot products are slow, their set is there only for those who name it. */
static const struct {
    const fb_kernel_set *set;
    unsigned needs, lacks;
} best_first[] = {
#ifdef FB_AMX
    {&fb_set_amx_bf16, FB_CPU_AVX512 | FB_CPU_VBMI | FB_CPU_BF16 | FB_CPU_AMX, 0},
#endif
#if defined(FB_X86)
    {&fb_set_avx512_bf16, FB_CPU_AVX512 | FB_CPU_VBMI | FB_CPU_BF16 | FB_CPU_FAST_DOTS, 0},
    {&fb_set_avx512_vbmi, FB_CPU_AVX512 | FB_CPU_VBMI, 0},
    {&fb_set_avx512_bf16, FB_CPU_AVX512 | FB_CPU_VBMI | FB_CPU_BF16, FB_CPU_FAST_DOTS},
    {&fb_set_avx512, FB_CPU_AVX512, 0},
    {&fb_set_avx2, FB_CPU_AVX2, 0},
#elif defined(FB_ARM)
    {&fb_set_neon, 0, 0},
#endif
    {&fb_set_generic, 0, 0},
};

enum { SET_COUNT = sizeof best_first / sizeof *best_first };
static fb_kernel_set whole_sets[SET_COUNT];

#ifdef FB_X86
static void add_tables(fb_kernel_set *set) {
    set->decoders[FB_DECODE_TABLE] = fb_set_avx512_vbmi.decoders[FB_DECODE_TABLE];
    set->without_tables = &fb_set_avx512;
    if (!fb_cpu.shifts_beat_tables)
        set->decoders[FB_DECODE_E4_SHIFT] = set->decoders[FB_DECODE_E5_SHIFT] = (fb_decoder_kernels){0};
}

static void add_dots(const fb_kernel_set *own, fb_kernel_set *set) {
    set->decoders[FB_DECODE_DOT_BF16] = own->decoders[FB_DECODE_DOT_BF16];
    set->decoders[FB_DECODE_DOT_TABLE] = own->decoders[FB_DECODE_DOT_TABLE];
    set->plain_dots = own->plain_dots;
    set->multiply_pairing = own->multiply_pairing;
    set->multiply_pair_dots = own->multiply_pair_dots;
    set->narrow_result = own->narrow_result;
}

/* The sets beyond avx512 hold only what they add to it, which keeps the wheel small. */
static fb_kernel_set made_whole(const fb_kernel_set *own) {
    if (own->finish)
        return *own;
    fb_kernel_set set = fb_set_avx512;
    set.name = own->name;
    set.amx = own->amx;
    add_tables(&set);
    if (own->plain_dots.multiply)
        add_dots(own, &set);
    if (own != &fb_set_avx512_vbmi)
        set.make_pairs = fb_set_avx512_bf16.make_pairs;
    return set;
}
#else
static fb_kernel_set made_whole(const fb_kernel_set *own) { return *own; }
#endif

void fb_init(void) {
    fb_detect_cpu();
    fb_build_code_tables();
    fb_os_init();
    for (int row = 0; row < SET_COUNT; row++)
        whole_sets[row] = made_whole(best_first[row].set);
}

const fb_kernel_set *fb_available_set(int index) {
    for (int row = 0; row < SET_COUNT; row++)
        if (!(best_first[row].needs & ~fb_cpu.features) && !(best_first[row].lacks & fb_cpu.features) &&
            index-- == 0)
            return &whole_sets[row];
    return NULL;
}

const char *fb_set_name(const fb_kernel_set *set) { return set->name; }
const char *fb_cpu_name(void) { return fb_cpu.name; }
