/* dequantize.cu: a thread decodes eight columns. */
#include "backend/cuda/kernels/chunks.cuh"
#include "ops/dequantize.h"

/* Not in constant memory, which serves a warp's different indices one at a time. */
static __device__ const float nf4_levels[] = {NF4_LEVELS};

CUDA_KERNEL(dequantize)
{
    enum storage storage = SETTINGS(c->node, dequantize)->storage;
    matrix blocks = matrix_of(&c->in[0]), weight = matrix_of(&c->out[0]);
    int64_t first = column_after_word(c->node, tensor_first_column(&c->out[0]),
                                      tensor_first_column(&c->in[0])),
            words = block_words(storage);

    for_chunks(state_of(backend)->stream, tensor_rows(&c->out[0]), tensor_width(&c->out[0]),
               [=] __device__(chunk k) {
                   const uint32_t *row = (const uint32_t *)blocks.data + k.row * blocks.stride;
                   floats x;

                   EACH_LANE (lane) {
                       uint32_t column = (uint32_t)(first + k.column + MIN(lane, k.count - 1));
                       uint32_t i = column % BLOCK_COLUMNS;
                       const uint32_t *block = row + column / BLOCK_COLUMNS * words;
                       float level =
                           storage == STORAGE_NF4
                               ? nf4_levels[block[1 + i / 8] >> (i % 8 * 4) & 15]
                               : (float)(int8_t)(block[1 + i / 4] >> (i % 4 * 8)) / INT8_TOP;

                       x.at[lane] = level * __uint_as_float(block[0]);
                   }
                   store(weight, k, x);
               });
}

const struct kernel cuda_dequantize[] = {{.op = &op_dequantize, .run = dequantize}, {}};
