/* leaves.h: where train.exact cuts a product's depth. */
#ifndef APT_BACKEND_CPU_ISA_EXACT_LEAVES_H
#define APT_BACKEND_CPU_ISA_EXACT_LEAVES_H

#include "backend/cpu/isa/isa.h"

/* The first k after this one that is in another leaf, or else `depth`. */
INLINE int64_t end_of_leaf(const struct depth_leaves *leaves, int64_t k, int64_t depth)
{
    int64_t place = leaves->places ? leaves->places[k] : k, within = place % leaves->period;
    int64_t end = place + MIN(leaves->size - within % leaves->size, leaves->period - within);

    if (!leaves->places)
        return MIN(end, depth);
    while (k < depth && leaves->places[k] < end)
        k++;
    return k;
}

/* For a sum along that label, which is the input's last. */
INLINE struct depth_leaves leaves_of_features(const struct call *call, char label,
                                              const struct tensor *x)
{
    int64_t size = node_leaf(call->node, label);

    assert(size > 0);
    return (struct depth_leaves){
        .size = size, .period = INT64_MAX, .count = (double)ceil_div(shape_width(x->shape), size)};
}

/* For a sum over x's rows. A leaf lies within one sample, and runs along the last dimension of the
 * rows. */
INLINE struct depth_leaves leaves_of_rows(const struct call *call, const struct tensor *x)
{
    int dim = x->box.ndims - 2;
    int64_t size = call->node->leaves->most, length = x->shape->dim[dim];
    int64_t runs = shape_count(x->shape) / shape_width(x->shape) / length;

    return (struct depth_leaves){.size = size,
                                 .period = dim > 0 ? tensor_dim(x, dim) : 1,
                                 .count = (double)call->batch->samples *
                                          (double)(runs * ceil_div(length, size))};
}

#endif
