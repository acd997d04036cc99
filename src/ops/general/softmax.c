/* softmax.c: y = exp(x) over its sum along an axis. Any other than the last changes places with
 * that, before and after. */
#include "ops/general/softmax.h"

#include "ops/builder.h"
#include "ops/general/reshape.h"

/* y, dy > dx = y (dy - the sum of y dy). */
const struct op op_softmax_grad = {.name = "softmax_grad", .signature = "*n,*n>*n", .splits = "*"};

static void grad(struct backward *b)
{
    GRADIENT(b, 0, &op_softmax_grad, b->node->out[0], b->dy[0]);
}

const struct op op_softmax = {
    .name = "softmax", .signature = "*n>*n", .splits = "*", .grad = grad, .is_exact = true};

static int build(struct layer_builder *b, struct value **result)
{
    struct value *x = b->in[0];
    int axis, last = x->shape.ndims - 1;
    int64_t order[MAX_DIMS];

    TRY(need_tensor(b, 0));
    TRY(key_axis(b, x, &axis));
    for (int dim = 0; dim < MAX_DIMS; dim++)
        order[dim] = dim == axis ? last : dim == last ? axis : dim;
    if (axis != last)
        x = intermediate(b, apply_transpose(b, x, order), "rows");
    *result = APPLY(b, &op_softmax, x->shape, x);
    if (axis != last)
        *result = apply_transpose(b, intermediate(b, *result, "shares"), order);
    return 0;
}

const struct layer_kind layer_softmax = {
    .name = "softmax", .keys = "axis", .precision = PRECISION_BLACK, .build = build};
