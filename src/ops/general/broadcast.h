/* broadcast.h: NumPy's broadcasting. Shapes are lined up at their ends, and a dimension that is 1
 * or missing is repeated. The samples stay first, and line up with no dimension above 1. */
#ifndef APT_OPS_GENERAL_BROADCAST_H
#define APT_OPS_GENERAL_BROADCAST_H

#include "ops/general/formula.h"
#include "ops/general/labels.h"

/* The shape that x and y come to, leaving out the last `skipped` dimensions of each. */
int broadcast_shapes(const struct layer_builder *b, const struct value *x, const struct value *y,
                     int skipped, struct shape *shape);
/* Labels x's dimensions, but for the last `skipped`, as those of `shape` that they line up with. */
struct labelled broadcast_labelled(struct value *x, int skipped, const struct shape *shape);

/* The sum or the product, in the shape that broadcast_shapes gave. */
struct value *broadcast_combine(struct layer_builder *b, enum term term, struct shape shape,
                                struct value *x, struct value *y);
/* x has no samples. Repeats it for each, in a new first dimension, or else in its own, which is 1.
 */
struct value *broadcast_to_samples(struct layer_builder *b, struct value *x, bool adds_dimension);

#endif
