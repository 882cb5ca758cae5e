#include "formats.h"

/* clang-format off */
const fb_format fb_formats[FB_TYPE_COUNT] = {
    /*                 size run mant bias max         NaN         inf    general                     shift                      dot */
    [FB_FLOAT32]     = {4,  1,  23,  127, 0x7f7fffff, 0x7fc00000, true,  {FB_DECODE_F32, 0},         {FB_DECODE_NONE, 0},       FB_DECODE_NONE},
    [FB_FLOAT16]     = {2,  1,  10,  15,  0x7bff,     0x7e00,     true,  {FB_DECODE_F16, 0},         {FB_DECODE_NONE, 0},       FB_DECODE_NONE},
    [FB_BFLOAT16]    = {2,  2,  7,   127, 0x7f7f,     0x7fc0,     true,  {FB_DECODE_BF16, 0},        {FB_DECODE_NONE, 0},       FB_DECODE_DOT_BF16},
    [FB_E4M3FN]      = {1,  2,  3,   7,   0x7e,       0x7f,       false, {FB_DECODE_E4_HALF, 8},     {FB_DECODE_E4_SHIFT, 120}, FB_DECODE_DOT_TABLE},
    [FB_E5M2]        = {1,  2,  2,   15,  0x7b,       0x7e,       true,  {FB_DECODE_E5_HALF, 0},     {FB_DECODE_E5_SHIFT, 112}, FB_DECODE_DOT_TABLE},
    [FB_E4M3FNUZ]    = {1,  2,  3,   8,   0x7f,       0x80,       false, {FB_DECODE_E4_HALF, 7},     {FB_DECODE_E4_SHIFT, 119}, FB_DECODE_DOT_TABLE},
    [FB_E5M2FNUZ]    = {1,  2,  2,   16,  0x7f,       0x80,       false, {FB_DECODE_E5FNUZ_HALF, 0}, {FB_DECODE_E5_SHIFT, 111}, FB_DECODE_DOT_TABLE},
    [FB_E4M3B11FNUZ] = {1,  2,  3,   11,  0x7f,       0x80,       false, {FB_DECODE_E4_HALF, 4},     {FB_DECODE_E4_SHIFT, 116}, FB_DECODE_DOT_TABLE},
    [FB_FLOAT64] = {.size = 8},
    [FB_INT8]  = {.size = 1}, [FB_INT16]  = {.size = 2}, [FB_INT32]  = {.size = 4}, [FB_INT64]  = {.size = 8},
    [FB_UINT8] = {.size = 1}, [FB_UINT16] = {.size = 2}, [FB_UINT32] = {.size = 4}, [FB_UINT64] = {.size = 8},
    [FB_BOOL]  = {.size = 1},
};
/* clang-format on */

/* The value of an fp8 code with no sign. */
static float magnitude_value(const fb_format *format, uint32_t code) {
    if (code > format->max_code)
        return fb_float_from_bits(format->has_infinity && code == format->max_code + 1 ? FB_INFINITY_BITS
                                                                                       : FB_NAN_BITS);
    const uint32_t implicit_one = 1u << format->mantissa_bits;
    const int field = (int)(code >> format->mantissa_bits);
    const int exponent = (field ? field : 1) - format->bias - format->mantissa_bits;
    return (float)(code % implicit_one + (field ? implicit_one : 0)) *
           fb_float_from_bits(fb_power_of_two_bits(exponent));
}

float fb_largest_value(fb_type fp8_type) {
    return magnitude_value(&fb_formats[fp8_type], fb_formats[fp8_type].max_code);
}

static FB_CACHE_ALIGNED fb_code_table code_tables[FB_FLOAT64];

void fb_build_code_tables(void) {
    for (int type = 0; type < FB_FLOAT64; type++) {
        for (uint32_t code = 0; fb_formats[type].size == 1 && code < 128; code++) {
            const float value = magnitude_value(&fb_formats[type], code);
            code_tables[type].low[code] = ((const uint8_t *)&value)[2];
            code_tables[type].high[code] = ((const uint8_t *)&value)[3];
        }
    }
}

const fb_code_table *fb_code_table_of(fb_type fp8_type) { return &code_tables[fp8_type]; }
