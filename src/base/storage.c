/* storage.c: each column takes the nearest level. */
#include "base/storage.h"

#include <math.h>

static const float nf4_levels[] = {NF4_LEVELS};
static const char *const names[] = {"auto", "f32", "bf16", "f16", "int8", "nf4"};

const char *storage_name(enum storage storage)
{
    return names[storage];
}

enum storage storage_named(const char *name)
{
    for (int i = 0; name && i < COUNT(names); i++)
        if (strcmp(name, names[i]) == 0)
            return (enum storage)i;
    return STORAGE_AUTO;
}

static void encode_nf4(const float shares[BLOCK_COLUMNS], uint8_t *codes)
{
    int32_t below[BLOCK_COLUMNS] = {0}; /* how many of the midpoints between levels */

    for (int level = 1; level < COUNT(nf4_levels); level++)
#pragma omp simd
        for (int i = 0; i < BLOCK_COLUMNS; i++)
            below[i] += shares[i] > (nf4_levels[level - 1] + nf4_levels[level]) / 2;
    for (int i = 0; i < BLOCK_COLUMNS; i += 2)
        codes[i / 2] = (uint8_t)(below[i] | below[i + 1] << 4);
}

static void quantize_block(enum storage storage, const float *x, int64_t count, uint32_t *block)
{
    float scale = 0, shares[BLOCK_COLUMNS] = {0};

    for (int64_t i = 0; i < count; i++)
        scale = MAX(scale, fabsf(x[i]));
    for (int64_t i = 0; i < count && scale > 0; i++)
        shares[i] = x[i] / scale;
    block[0] = float_bits(scale);
    if (storage == STORAGE_NF4)
        encode_nf4(shares, (uint8_t *)(block + 1));
    else
        for (int i = 0; i < BLOCK_COLUMNS; i++)
            ((int8_t *)(block + 1))[i] = (int8_t)lrintf(shares[i] * INT8_TOP);
}

void quantize_row(enum storage storage, const float *x, int64_t count, uint32_t *blocks)
{
    for (int64_t first = 0; first < count; first += BLOCK_COLUMNS, blocks += block_words(storage))
        quantize_block(storage, x + first, MIN(BLOCK_COLUMNS, count - first), blocks);
}

float quantized_at(enum storage storage, const uint32_t *blocks, int64_t column)
{
    const uint32_t *block = blocks + column / BLOCK_COLUMNS * block_words(storage);
    int64_t i = column % BLOCK_COLUMNS;
    float level = storage == STORAGE_NF4
                      ? nf4_levels[((const uint8_t *)(block + 1))[i / 2] >> (i % 2 * 4) & 15]
                      : (float)((const int8_t *)(block + 1))[i] / INT8_TOP;

    return level * bits_float(block[0]);
}

void storage_round_row(enum storage storage, float *x, int64_t count)
{
    enum dtype dtype = storage_dtype(storage);

    for (int64_t first = 0; first < count; first += BLOCK_COLUMNS, x += BLOCK_COLUMNS) {
        int64_t length = MIN(BLOCK_COLUMNS, count - first);
        uint32_t block[1 + BLOCK_COLUMNS / 4];

        if (dtype == DTYPE_QUANTIZED)
            quantize_block(storage, x, length, block);
        for (int64_t i = 0; i < length; i++)
            if (dtype == DTYPE_QUANTIZED)
                x[i] = quantized_at(storage, block, i);
            else if (dtype != DTYPE_F32)
                x[i] =
                    dtype == DTYPE_BF16 ? bf16_widen(bf16_round(x[i])) : f16_widen(f16_round(x[i]));
    }
}
