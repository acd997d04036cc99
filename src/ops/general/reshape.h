/* reshape.h: reshape's op, and transposing for other layers. */
#ifndef APT_OPS_GENERAL_RESHAPE_H
#define APT_OPS_GENERAL_RESHAPE_H

#include "graph/op.h"

/* Its kernel runs only where the type changes. */
extern const struct op op_reshape;

struct layer_builder;

/* Dimension d of the result is dimension order[d] of x. */
struct value *apply_transpose(struct layer_builder *b, struct value *x, const int64_t *order);

#endif
