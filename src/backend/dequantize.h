/* dequantize.h: where a dequantization's piece lies among the blocks that it is given. */
#ifndef APT_BACKEND_DEQUANTIZE_H
#define APT_BACKEND_DEQUANTIZE_H

#include "backend/backend.h"
#include "ops/dequantize.h"

/* The result's first column, counted from the start of the first block. */
static inline int64_t first_quantized_column(const struct call *call)
{
    int64_t words = block_words(SETTINGS(call->node, dequantize)->storage);

    return tensor_first_column(&call->out[0]) -
           tensor_first_column(&call->in[0]) / words * BLOCK_COLUMNS;
}

#endif
