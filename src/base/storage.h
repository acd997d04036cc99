/*
 * storage.h: the types in which frozen weights can be kept, and the two that are quantized.
 *
 * A quantized row is cut into blocks of 64 columns, of which the last may be short. A block is an
 * fp32 scale, which is its largest magnitude, and then a code for each column. A column's value is
 * its code's level times the scale.
 *
 *     type  code                              level            bytes in a block
 *     int8  a signed byte                     code / 127       68
 *     nf4   half a byte, the low half first   NF4_LEVELS       36
 */
#ifndef APT_BASE_STORAGE_H
#define APT_BASE_STORAGE_H

#include "base/dtype.h"

/* The first is the narrowest that changes no result. */
enum storage { STORAGE_AUTO, STORAGE_F32, STORAGE_BF16, STORAGE_F16, STORAGE_INT8, STORAGE_NF4 };
#define STORAGE_CHOICES "auto f32 bf16 f16 int8 nf4"

enum { BLOCK_COLUMNS = 64, INT8_TOP = 127 };

/* Quantiles of the normal distribution, from Dettmers et al., "QLoRA" (2023). */
#define NF4_LEVELS                                                                              \
    -1.0F, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F,                   \
        -0.28444138169288635F, -0.18477343022823334F, -0.09105003625154495F, 0.0F,              \
        0.07958029955625534F, 0.16093020141124725F, 0.24611230194568634F, 0.33791524171829224F, \
        0.44070982933044434F, 0.5626170039176941F, 0.7229568362236023F, 1.0F

const char *storage_name(enum storage storage);
enum storage storage_named(const char *name); /* STORAGE_AUTO if it is NULL or unknown */

/* Of any but STORAGE_AUTO. */
static inline enum dtype storage_dtype(enum storage storage)
{
    return storage >= STORAGE_INT8   ? DTYPE_QUANTIZED
           : storage == STORAGE_BF16 ? DTYPE_BF16
           : storage == STORAGE_F16  ? DTYPE_F16
                                     : DTYPE_F32;
}

/* Of 32 bits, with the scale. */
static inline int64_t block_words(enum storage storage)
{
    return 1 + BLOCK_COLUMNS / (storage == STORAGE_NF4 ? 8 : 4);
}

/* `count` columns, from the start of a block to the end of one or of the row. */
void quantize_row(enum storage storage, const float *x, int64_t count, uint32_t *blocks);
/* A column, counted from the start of the first block. */
float quantized_at(enum storage storage, const uint32_t *blocks, int64_t column);

/* Gives such columns the values that they would be kept with. */
void storage_round_row(enum storage storage, float *x, int64_t count);

#endif
