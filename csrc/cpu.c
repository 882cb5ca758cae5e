#include "cpu.h"

/* The L2 size stands where the CPU does not tell. Arm cores take subnormals at full speed. */
fb_cpu_info fb_cpu = {.fast_subnormals = true,
                      .l2_bytes = 1 << 20,
                      .l3_share = 8,
                      .bytes_in_flight = 2048,
                      .work_per_thread = 400000};

#ifdef FB_X86
#include <immintrin.h>

typedef struct {
    uint32_t eax, ebx, ecx, edx;
} registers;

#ifdef _MSC_VER
#include <intrin.h>

static registers raw_cpuid(uint32_t leaf, uint32_t subleaf) {
    int r[4];
    __cpuidex(r, (int)leaf, (int)subleaf);
    return (registers){(uint32_t)r[0], (uint32_t)r[1], (uint32_t)r[2], (uint32_t)r[3]};
}

static uint64_t read_xcr0(void) { return _xgetbv(0); }
#else
#include <cpuid.h>

static registers raw_cpuid(uint32_t leaf, uint32_t subleaf) {
    registers r;
    __cpuid_count(leaf, subleaf, r.eax, r.ebx, r.ecx, r.edx);
    return r;
}

__attribute__((target("xsave"))) static uint64_t read_xcr0(void) { return (uint64_t)_xgetbv(0); }
#endif

/* Zeros for a leaf that the CPU lacks, where Intel's would answer with another leaf's data. */
static registers cpuid(uint32_t leaf, uint32_t subleaf) {
    return raw_cpuid(leaf & 0x80000000u, 0).eax >= leaf ? raw_cpuid(leaf, subleaf) : (registers){0};
}

static bool has_all(uint64_t bits, uint64_t wanted) { return (bits & wanted) == wanted; }

enum { ZEN = 0x17, ZEN_3_AND_4 = 0x19, ZEN_5 = 0x1a };

/* 0 for another maker's CPU. */
static uint32_t amd_family(void) {
    const uint32_t signature = cpuid(1, 0).eax;
    const bool is_amd = memcmp(&(uint32_t){cpuid(0, 0).ebx}, "Auth", 4) == 0;
    return is_amd ? (signature >> 8 & 0xf) + (signature >> 20 & 0xff) : 0;
}

static unsigned detect_features(void) {
    const uint32_t fma = 1u << 12, osxsave = 1u << 27, avx = 1u << 28, f16c = 1u << 29; /* leaf 1, ECX */
    const uint32_t bmi1 = 1u << 3, avx2 = 1u << 5, bmi2 = 1u << 8;                      /* leaf 7, EBX */
    const uint32_t f = 1u << 16, dq = 1u << 17, cd = 1u << 28, bw = 1u << 30, vl = 1u << 31;
    const uint32_t vbmi = 1u << 1;                           /* leaf 7, ECX */
    const uint32_t bf16 = 1u << 5;                           /* leaf 7, subleaf 1, EAX */
    const uint32_t amx_bf16 = 1u << 22, amx_tile = 1u << 24; /* leaf 7, EDX */
    /* XCR0: the registers that the OS saves */
    const uint64_t ymm_state = 0x6, zmm_state = 0xe0, tile_state = 0x60000;

    /* Without OSXSAVE, reading XCR0 is itself an illegal instruction. */
    if (!has_all(cpuid(1, 0).ecx, fma | osxsave | avx | f16c))
        return 0;
    uint64_t xcr0 = read_xcr0();
    registers leaf7 = cpuid(7, 0);
    /* MSVC feels free to use BMI under /arch:AVX2, and CD under /arch:AVX512. */
    if (!has_all(xcr0, ymm_state) || !has_all(leaf7.ebx, avx2 | bmi1 | bmi2))
        return 0;
    unsigned features = FB_CPU_AVX2;
    if (has_all(xcr0, zmm_state) && has_all(leaf7.ebx, f | dq | cd | bw | vl))
        features |= FB_CPU_AVX512;
    if (leaf7.ecx & vbmi)
        features |= FB_CPU_VBMI;
    if (leaf7.eax >= 1 && cpuid(7, 1).eax & bf16)
        features |= FB_CPU_BF16 | (amd_family() ? FB_CPU_FAST_DOTS : 0);
    if (has_all(xcr0, tile_state) && has_all(leaf7.edx, amx_bf16 | amx_tile))
        features |= FB_CPU_AMX;
#ifdef FB_EMULATE_AVX512 /* a test build, whose AVX-512 sources are compiled to AVX2 */
    features |= FB_CPU_AVX512 | FB_CPU_VBMI | FB_CPU_BF16 | FB_CPU_FAST_DOTS | FB_CPU_AMX;
#endif
    return features;
}

/* Its Xeons load only about 1.2 vectors of 512 bits in a cycle, even if they broadcast one float. */
static bool is_ice_lake_xeon(void) {
    const uint32_t family_and_model = cpuid(1, 0).eax & 0x0fff0ff0u;
    return family_and_model == 0x606a0 || family_and_model == 0x606c0;
}

/* Leaf 4 is Intel's list of caches. The older leaves, which AMD has, can say 256 KiB for a Xeon's 1 MiB. */
static int64_t data_cache_bytes(uint32_t level) {
    for (uint32_t index = 0; index < 8; index++) {
        const registers cache = cpuid(4, index);
        const int64_t ways = (cache.ebx >> 22) + 1, partitions = (cache.ebx >> 12 & 0x3ff) + 1;
        const int64_t line = (cache.ebx & 0xfff) + 1, sets = (int64_t)cache.ecx + 1;
        const bool holds_data = cache.eax & 1;
        if ((cache.eax >> 5 & 7) == level && holds_data)
            return ways * partitions * line * sets;
    }
    return (int64_t)(level == 1 ? cpuid(0x80000005u, 0).ecx >> 24 : cpuid(0x80000006u, 0).ecx >> 16) * 1024;
}

void fb_detect_cpu(void) {
    fb_cpu.features = detect_features();
    fb_cpu.fast_subnormals = amd_family() >= ZEN;
    fb_cpu.slow_float16 = !amd_family();
    const bool is_ice_lake_or_later = !amd_family() && fb_cpu.features & FB_CPU_VBMI;
    fb_cpu.likes_many_streams = fb_cpu.slow_tables = is_ice_lake_or_later;
    fb_cpu.slow_wide_loads = is_ice_lake_xeon();
    if (amd_family() == ZEN_3_AND_4 && fb_cpu.features & FB_CPU_AVX512) {
        fb_cpu.shifts_beat_tables = fb_cpu.has_distant_cores = true;
        fb_cpu.l2_bytes_in_flight = 8192;
        fb_cpu.work_per_thread = 1250000;
    }
    if (amd_family() >= ZEN_5) {
        fb_cpu.bytes_in_flight = 8192;
        fb_cpu.decodes_beside_fmas = fb_cpu.likes_far_prefetches = fb_cpu.fetches_ahead = true;
        fb_cpu.has_distant_cores = fb_cpu.likes_l1_prefetches = fb_cpu.likes_two_streams = true;
        fb_cpu.bears_aligned_rows = true;
        fb_cpu.work_per_thread = 650000;
    }
    fb_cpu.l1_ways = (int)(data_cache_bytes(1) / 4096); /* on x86, a way is a page */
    if (data_cache_bytes(2) > 0)
        fb_cpu.l2_bytes = data_cache_bytes(2);
    if (amd_family() == ZEN_3_AND_4 && fb_cpu.l2_bytes < 1 << 20) /* Zen 3 has as much L3 as Zen 4 */
        fb_cpu.l3_share = 14;
    for (uint32_t part = 0; part < 3; part++) {
        registers text = cpuid(0x80000002u + part, 0);
        memcpy(fb_cpu.name + sizeof text * part, &text, sizeof text);
    }
}
#else
void fb_detect_cpu(void) {}
#endif
