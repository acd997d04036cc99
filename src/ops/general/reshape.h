/* reshape.h: reshape's op, and views and transposing for other layers. */
#ifndef APT_OPS_GENERAL_RESHAPE_H
#define APT_OPS_GENERAL_RESHAPE_H

#include "graph/op.h"

/* Its kernel runs only where the type changes. */
extern const struct op op_reshape;

struct layer_builder;

/* Dimension d of the result is dimension order[d] of x. */
struct value *apply_transpose(struct layer_builder *b, struct value *x, const int64_t *order);

/* The input's gradient is the output's, as for an addend of the same size. */
void gradient_is_dy(struct backward *backward, int input);

#endif
