#include "compiler.h"

#define SET fb_set_generic
#define SET_NAME "generic"
#define ROUNDS_TWICE
#if defined(FB_X86) && !defined(FB_PLAIN_C) /* which lets the tests run generic.h here too */
#include "simd/sse2.h"
#else
#include "simd/generic.h"
#endif

#include "kernels/body.h"
