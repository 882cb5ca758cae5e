#include "compiler.h"

#ifdef FB_X86
#define SET fb_set_avx512_bf16
#define SET_NAME "avx512_bf16"
#define HAS_TABLE
#define HAS_DOT
#include "simd/avx512.h"

#include "kernels/body.h"
#endif
