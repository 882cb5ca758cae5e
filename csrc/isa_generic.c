#define SET fb_set_generic
#define SET_NAME "generic"
#include "simd/generic.h"

#include "kernels/body.h"
