/* One row of facts per element type. */
#ifndef FB_FORMATS_H
#define FB_FORMATS_H

#include "compiler.h"
#include "fbgemm_py.h"

/* How a tile turns packed bytes into operands. kernels/decode.h has the code. */
typedef enum {
    FB_DECODE_NONE,
    FB_DECODE_F32,
    FB_DECODE_F16,
    FB_DECODE_BF16,
    FB_DECODE_E4_HALF, /* these three move the bits into a float16 and convert that */
    FB_DECODE_E5_HALF,
    FB_DECODE_E5FNUZ_HALF,
    FB_DECODE_E4_SHIFT, /* these two move the bits straight into a float32, which may be subnormal */
    FB_DECODE_E5_SHIFT,
    FB_DECODE_TABLE,    /* looks up the bfloat16 of any fp8 code */
    FB_DECODE_DOT_BF16, /* these two feed bfloat16 dot instructions */
    FB_DECODE_DOT_TABLE,
    FB_DECODER_COUNT
} fb_decoder;

/* Macros, since the kernel sets' tables need constants. */
#define FB_IS_HALF(decoder) ((decoder) >= FB_DECODE_E4_HALF && (decoder) <= FB_DECODE_E5FNUZ_HALF)
#define FB_IS_SHIFT(decoder) ((decoder) == FB_DECODE_E4_SHIFT || (decoder) == FB_DECODE_E5_SHIFT)

/* A decoder yields code * 2^-gain. The activations make up for it, so every product is exactly a * code. */
typedef struct {
    fb_decoder decoder;
    int gain;
} fb_route;

typedef struct {
    int size; /* bytes; the only field of a type that is not a storage type */
    int run;  /* consecutive k that lie side by side in the packed layout */
    int mantissa_bits, bias;
    uint32_t max_code; /* the largest finite value. The next code is infinity or, without one, NaN. */
    uint32_t nan_code; /* equal to the sign bit in the fnuz types, which have no negative zero */
    bool has_infinity;
    fb_route general; /* every kernel set has it */
    fb_route shift;   /* faster for few rows, where subnormal operands cost nothing */
    fb_decoder dot;
} fb_format;

extern const fb_format fb_formats[FB_TYPE_COUNT];

float fb_largest_value(fb_type fp8_type);

/* The two bytes of the bfloat16 value of each fp8 magnitude. */
typedef struct {
    uint8_t low[128], high[128];
} fb_code_table;

void fb_build_code_tables(void);
const fb_code_table *fb_code_table_of(fb_type fp8_type);

#endif
