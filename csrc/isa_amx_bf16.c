/* Only what AMX adds; dispatch.c takes the rest of this set from the AVX-512 ones. */
#include "kernel_set.h"

#ifdef FB_AMX
#define HAS_TABLE
#define HAS_DOT
#include <immintrin.h>

/* Not flags in setup.py, which a compiler without AMX would refuse. */
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("amx-tile,amx-bf16"))), apply_to = function)
#else
#pragma GCC target("amx-tile,amx-bf16")
#endif

#include "simd/amx.h"

#include "kernels/lanes.h"

#include "kernels/activations.h"
#include "kernels/codes.h"

#include "kernels/amx_fold.h"

#include "kernels/amx.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const fb_kernel_set fb_set_amx_bf16 = {.name = "amx_bf16",
                                       .amx = {start, stop, multiply_bfloat16, multiply_fp8}};
#endif
