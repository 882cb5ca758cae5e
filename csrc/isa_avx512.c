#include "compiler.h"

#ifdef FB_X86
#define SET fb_set_avx512
#define SET_NAME "avx512"
#include "simd/avx512.h"

#include "kernels/body.h"
#endif
