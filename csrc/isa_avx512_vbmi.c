#include "compiler.h"

#ifdef FB_X86
#define SET fb_set_avx512_vbmi
#define SET_NAME "avx512_vbmi"
#define HAS_TABLE
#include "simd/avx512.h"

#include "kernels/body.h"
#endif
