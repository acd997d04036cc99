/* dequantize.h: a quantized weight as plain numbers, for the one node that reads it next. */
#ifndef APT_OPS_DEQUANTIZE_H
#define APT_OPS_DEQUANTIZE_H

#include "graph/op.h"

struct dequantize_settings {
    enum storage storage;
};

extern const struct op op_dequantize;

/* A column of the result, counted from the start of the block that begins at that word of a row. */
static inline int64_t column_after_word(const struct node *node, int64_t column, int64_t word)
{
    return column - word / block_words(SETTINGS(node, dequantize)->storage) * BLOCK_COLUMNS;
}

#endif
