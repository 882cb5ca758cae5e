#include "compiler.h"

#ifdef FB_X86
#define SET fb_set_avx2
#define SET_NAME "avx2"
#include "simd/avx2.h"

#include "kernels/body.h"
#endif
