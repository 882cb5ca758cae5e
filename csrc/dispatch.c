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

static fb_kernel_set with_borrowed_kernels(fb_kernel_set set) {
#ifdef FB_AMX
    if (set.amx.start) {
        const fb_kernel_set own = set;
        set = fb_set_avx512_vbmi;
        set.name = own.name;
        set.amx = own.amx;
        set.make_pairs = fb_set_avx512_bf16.make_pairs;
    }
#endif
#ifdef FB_X86
    if (set.multiply_dot_stack)
        set.decoders[FB_DECODE_TABLE] = fb_set_avx512_vbmi.decoders[FB_DECODE_TABLE];
#endif
    const fb_kernel_set *lender = set.without_tables;
    if (lender) {
        set.decoders[FB_DECODE_F32] = lender->decoders[FB_DECODE_F32];
        set.decoders[FB_DECODE_F16] = lender->decoders[FB_DECODE_F16];
        set.decoders[FB_DECODE_BF16] = lender->decoders[FB_DECODE_BF16];
        set.multiply_stack = lender->multiply_stack;
        set.multiply_few_rows = lender->multiply_few_rows;
        set.add_dots = lender->add_dots;
        set.plain = lender->plain;
        set.multiply_quads = lender->multiply_quads;
        set.multiply_halved = lender->multiply_halved;
        set.multiply_in_order = lender->multiply_in_order;
        set.multiply_shuffled = lender->multiply_shuffled;
        set.multiply_short_rows = lender->multiply_short_rows;
        memcpy(set.quad_rows, lender->quad_rows, sizeof set.quad_rows);
    }
    if (lender && fb_cpu.shifts_beat_tables) {
        set.decoders[FB_DECODE_E4_SHIFT] = lender->decoders[FB_DECODE_E4_SHIFT];
        set.decoders[FB_DECODE_E5_SHIFT] = lender->decoders[FB_DECODE_E5_SHIFT];
    }
    return set;
}

void fb_init(void) {
    fb_detect_cpu();
    fb_build_code_tables();
    fb_os_watch_forks();
    for (int row = 0; row < SET_COUNT; row++)
        whole_sets[row] = with_borrowed_kernels(*best_first[row].set);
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
