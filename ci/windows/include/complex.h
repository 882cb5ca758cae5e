/* NumPy's headers name this type, which Wine 8's lack. */
#pragma once
#include_next <complex.h>

typedef struct {
    long double _Val[2];
} _Lcomplex;
