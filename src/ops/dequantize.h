/* dequantize.h: a quantized weight as plain numbers, for the one node that reads it next. */
#ifndef APT_OPS_DEQUANTIZE_H
#define APT_OPS_DEQUANTIZE_H

#include "graph/op.h"

struct dequantize_settings {
    enum storage storage;
};

extern const struct op op_dequantize;

#endif
