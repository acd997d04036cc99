/* mse.c: the mean of (a - b)^2 over the whole batch's elements. */
#include "ops/reductions/mse.h"

#include "ops/builder.h"

/* a, b, dloss > da. */
const struct op op_mse_grad = {
    .name = "mse_grad",
    .signature = "*,*,>*",
    .splits = "*",
};

static void grad(struct backward *b)
{
    GRADIENT(b, 0, &op_mse_grad, b->node->in[0], b->node->in[1], b->dy[0]);
    GRADIENT(b, 1, &op_mse_grad, b->node->in[1], b->node->in[0], b->dy[0]);
}

const struct op op_mse = {
    .name = "mse",
    .signature = "*,*>",
    .splits = "*",
    .grad = grad,
    .loss = LOSS_OVER_ELEMENTS,
    .is_exact = true,
    .exact_outputs = OPERAND(0),
};

static struct shape without_trailing_ones(struct shape shape)
{
    while (shape.ndims > 1 && shape_width(&shape) == 1)
        shape.ndims--;
    return shape;
}

static int build(struct layer_builder *b, struct value **result)
{
    struct value *prediction = b->in[0], *target = b->in[1];
    struct shape predicted = without_trailing_ones(prediction->shape);
    struct shape expected = without_trailing_ones(target->shape);

    TRY(need_samples(b, 0));
    TRY(need_samples(b, 1));
    if (!shape_equal(&predicted, &expected))
        return REFUSE(b, "mse needs equal shapes, but %s is %s and %s is %s", prediction->name,
                      shape_format(&prediction->shape).text, target->name,
                      shape_format(&target->shape).text);
    *result = APPLY(b, &op_mse, SCALAR, prediction, target);
    return 0;
}

const struct layer_kind layer_mse = {
    .name = "mse",
    .inputs = "prediction and target",
    .min_inputs = 2,
    .precision = PRECISION_BLACK,
    .build = build,
};
