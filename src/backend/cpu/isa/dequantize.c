/* dequantize.c: a block at a time, straight into the result where that is fp32. */
#include "ops/dequantize.h"

#include "backend/cpu/isa/isa.h"

/* The levels of both codes in a byte. */
struct level_pairs {
    float of[256][2];
};

static void fill_pairs(struct level_pairs *pairs)
{
    static const float levels[] = {NF4_LEVELS};

    for (int byte = 0; byte < COUNT(pairs->of); byte++) {
        pairs->of[byte][0] = levels[byte & 15];
        pairs->of[byte][1] = levels[byte >> 4];
    }
}

INLINE void decode_block(enum storage storage, const struct level_pairs *pairs,
                         const uint32_t *block, float *restrict out)
{
    typedef float quad __attribute__((vector_size(4 * sizeof(float)), aligned(4), may_alias));
    float scale = bits_float(block[0]);
    const uint8_t *codes = (const uint8_t *)(block + 1);

    if (storage == STORAGE_INT8) {
#pragma omp simd
        for (int i = 0; i < BLOCK_COLUMNS; i++)
            out[i] = (float)(int8_t)codes[i] / INT8_TOP * scale;
        return;
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < BLOCK_COLUMNS / 4; i++) {
        const float *low = pairs->of[codes[2 * i]], *high = pairs->of[codes[2 * i + 1]];

        ((quad *)out)[i] = (quad){low[0], low[1], high[0], high[1]} * scale;
    }
}

static void dequantize(const struct backend *backend, const struct call *c)
{
    const struct tensor *weight = &c->out[0];
    enum storage storage = SETTINGS(c->node, dequantize)->storage;
    int64_t first = column_after_word(c->node, tensor_first_column(&c->out[0]),
                                      tensor_first_column(&c->in[0])),
            width = tensor_width(weight);
    int64_t rows = width ? tensor_rows(weight) : 0;
    struct level_pairs pairs;

    fill_pairs(&pairs);
#pragma omp parallel for num_threads(threads_for(backend, rows *width)) schedule(static)
    for (int64_t row = 0; row < rows; row++) {
        const uint32_t *blocks = (const uint32_t *)c->in[0].data + row * c->in[0].pitch;

        for (int64_t done = 0, count; done < width; done += count) {
            int64_t skipped = (first + done) % BLOCK_COLUMNS;
            void *to = element_at(weight->data, weight->dtype, row * width + done);
            float spare[BLOCK_COLUMNS];

            count = MIN(BLOCK_COLUMNS - skipped, width - done);

            bool is_direct = count == BLOCK_COLUMNS && weight->dtype == DTYPE_F32;
            decode_block(storage, &pairs,
                         blocks + (first + done) / BLOCK_COLUMNS * block_words(storage),
                         is_direct ? to : spare);
            if (!is_direct)
                ISA(narrow)(spare + skipped, count, weight->dtype, to);
        }
    }
}

const struct kernel ISA(dequantize)[] = {{.op = &op_dequantize, .run = dequantize}, {0}};
