/* parameter.c: y = weight. Other layers read the copy, so none has to know that it is learned. */
#include "ops/general/parameter.h"

#include "ops/builder.h"
#include "ops/plumbing.h"

/* A gradient that is a pending sum stays one, and is reduced once a step as any weight's is. */
static void grad(struct backward *b)
{
    const struct value *dy = b->dy[0];
    struct node *node = GRADIENT(b, 0, &op_cast, b->dy[0]);

    for (int axis = 0; axis < MAX_AXES && dy->stage == node->stage; axis++)
        node->rule[axis].keeps_partial =
            !node->rule[axis].label && axis_placement_equal(dy->placement.on[axis], PARTIAL_SUM);
}

const struct op op_parameter = {
    .name = "parameter",
    .signature = "*>*",
    .splits = "*",
    .grad = grad,
};

static int build(struct layer_builder *b, struct value **result)
{
    struct shape shape = {0};
    struct value *weight;
    double mean = 0;

    TRY(key_list(b, "shape", MAX_DIMS, shape.dim, &shape.ndims));
    if (shape.ndims == 0)
        return REFUSE(b, "shape is empty; for one number give %s", "[1]");
    for (int dim = 0; dim < shape.ndims; dim++)
        if (shape.dim[dim] < 1 || shape.dim[dim] > INT32_MAX)
            return REFUSE(b, "shape is %s; each size must be from 1 to 2147483647",
                          shape_format(&shape).text);
    if (has_key(b, "mean") && has_key(b, "tie"))
        return REFUSE(b, "%s has no effect on a tied weight; remove it", "mean");
    TRY(key_real(b, "mean", &mean));
    TRY(add_weight(b, shape, mean, 0.02, &weight));
    *result = APPLY(b, &op_parameter, shape, weight);
    return 0;
}

const struct layer_kind layer_learned = {
    .name = "parameter",
    .keys = "shape init mean tie",
    .parameters = "weight",
    .takes_no_input = true,
    .build = build,
};
