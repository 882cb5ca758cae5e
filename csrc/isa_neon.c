#include "compiler.h"

#ifdef FB_ARM
#define SET fb_set_neon
#define SET_NAME "neon"
#include "simd/neon.h"

#include "kernels/body.h"
#endif
