/* dtype.h: element types, and conversions that round to nearest even.
 * The conversions have no branches, so loops over them vectorise. */
#ifndef APT_BASE_DTYPE_H
#define APT_BASE_DTYPE_H

#include <string.h>

#include "base/base.h"

enum dtype {
    DTYPE_F32,
    DTYPE_BF16,
    DTYPE_F16,
    DTYPE_I32,
    DTYPE_QUANTIZED, /* takes no memory of its own: a parameter's blocks hold its elements */
    DTYPE_EXACT,     /* a sum not yet rounded, as an int64_t count of steps; backend/exact.h */
};

static inline int64_t dtype_size(enum dtype type)
{
    if (type == DTYPE_EXACT)
        return 8;
    return type == DTYPE_BF16 || type == DTYPE_F16 ? 2 : type == DTYPE_QUANTIZED ? 0 : 4;
}

static inline const char *dtype_name(enum dtype type)
{
    static const char *const names[] = {"f32", "bf16", "f16", "i32", "quantized", "exact"};

    return names[type];
}

static inline bool dtype_is_float(enum dtype type)
{
    return type < DTYPE_I32;
}

static inline uint32_t float_bits(float x)
{
    uint32_t bits;

    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float bits_float(uint32_t bits)
{
    float x;

    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline float bf16_widen(uint16_t half)
{
    return bits_float((uint32_t)half << 16);
}

static inline uint16_t bf16_round(float x)
{
    uint32_t bits = float_bits(x), rounded = bits + 0x7fff + (bits >> 16 & 1);
    bool is_nan = (bits & 0x7fffffff) > 0x7f800000;

    return (uint16_t)((is_nan ? bits | 0x400000 : rounded) >> 16);
}

static inline float f16_widen(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fffU;
    uint32_t normal = (magnitude << 13) + ((magnitude >= 0x7c00 ? 224U : 112U) << 23);
    uint32_t subnormal = float_bits((float)(int32_t)magnitude * 0x1p-24F);

    return bits_float(sign | (magnitude < 0x400 ? subnormal : normal));
}

static inline uint16_t f16_round(float x)
{
    uint32_t sign = float_bits(x) >> 16 & 0x8000, magnitude = float_bits(x) & 0x7fffffff;
    uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* Floats next to 0.5 are 2^-24 apart, as subnormal halves are: the addition rounds. */
    uint32_t subnormal = float_bits(bits_float(magnitude) + 0.5F) - float_bits(0.5F);
    uint32_t finite = magnitude < float_bits(0x1p-14F) ? subnormal : MIN(normal, 0x7c00U);

    return (uint16_t)(sign | (magnitude > 0x7f800000 ? 0x7e00 : finite));
}

/* Element `index` of a floating-point array. */
static inline float element_get(const void *data, enum dtype type, int64_t index)
{
    if (type == DTYPE_F32)
        return ((const float *)data)[index];

    uint16_t half = ((const uint16_t *)data)[index];
    return type == DTYPE_BF16 ? bf16_widen(half) : f16_widen(half);
}

static inline void element_set(void *data, enum dtype type, int64_t index, float x)
{
    if (type == DTYPE_F32)
        ((float *)data)[index] = x;
    else
        ((uint16_t *)data)[index] = type == DTYPE_BF16 ? bf16_round(x) : f16_round(x);
}

#endif
