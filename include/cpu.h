/* What this CPU and OS can do. */
#ifndef FB_CPU_H
#define FB_CPU_H

#include "compiler.h"

enum {
    FB_CPU_AVX2 = 1,   /* with FMA and F16C */
    FB_CPU_AVX512 = 2, /* F, BW, DQ and VL */
    FB_CPU_VBMI = 4,
    FB_CPU_BF16 = 8,
    FB_CPU_FAST_DOTS = 16, /* Intel's bfloat16 dot products have half the speed of its FMAs */
    FB_CPU_AMX = 32,       /* for bfloat16 */
};

typedef struct {
    unsigned features;
    bool fast_subnormals;   /* FMA takes subnormal operands at full speed */
    int bytes_in_flight;    /* how much prefetching it takes to keep memory busy */
    int l2_bytes_in_flight; /* the same if the lines go only as far as L2; 0 unless that is quicker */
    bool likes_many_streams, likes_two_streams, likes_far_prefetches;
    bool likes_l1_prefetches; /* even of lines that will have left L1 again by the time that they are used */
    bool slow_tables;         /* vpermi2b takes three operations */
    bool slow_float16;        /* converting it takes an FMA's turn */
    bool slow_wide_loads;     /* a load into 512 bits takes longer than an FMA */
    bool shifts_beat_tables;  /* shuffles take turns with FMAs, and shifts don't */
    bool decodes_beside_fmas; /* it has as many pipes again for that */
    bool fetches_ahead;       /* unaided, for stores and for loads from L3 */
    bool bears_aligned_rows;  /* those that lie whole pages apart hardly crowd its L2 */
    bool has_distant_cores;   /* they may be on different dies, between which lines move slowly */
    int work_per_thread;      /* the multiply-adds that make one worth its seat */
    int l1_ways;              /* 0 if unknown */
    int l3_share;             /* how many times the size of L2 stays in L3, which other guests may use too */
    int64_t l2_bytes;
    char name[49];
} fb_cpu_info;

extern fb_cpu_info fb_cpu; /* written once, by fb_detect_cpu */
void fb_detect_cpu(void);

#endif
