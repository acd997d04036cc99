/* elementwise.c: add, mul and scale. */
#include "ops/pointwise/elementwise.h"

#include "ops/general/broadcast.h"
#include "ops/general/reshape.h"
#include "ops/pointwise/activation.h"

static void add_grad(struct backward *b)
{
    EACH_INPUT (i, b->node)
        gradient_is_dy(b, i);
}

const struct op op_add = {
    .name = "add",
    .signature = "*,*>*",
    .splits = "*",
    .keeps_partial = true,
    .grad = add_grad,
    .adds = ADDS_TENSOR,
    .is_exact = true,
};

struct node as_sum(struct node node, struct value *a, struct value *b)
{
    node.op = &op_add;
    node.in[0] = a;
    node.in[1] = b;
    return node;
}

static void mul_grad(struct backward *b)
{
    GRADIENT(b, 0, &op_mul, b->dy[0], b->node->in[1]);
    GRADIENT(b, 1, &op_mul, b->dy[0], b->node->in[0]);
}

const struct op op_mul = {
    .name = "mul",
    .signature = "*,*>*",
    .splits = "*",
    .grad = mul_grad,
    .fuse = gated_fuse,
    .is_exact = true,
};

static void scale_grad(struct backward *b)
{
    GRADIENT(b, 0, &op_scale, b->dy[0]);
}

static double factor(const struct node *node)
{
    return SETTINGS(node, scale)->by;
}

/* y = by * x. */
const struct op op_scale = {
    .name = "scale",
    .signature = "*>*",
    .splits = "*",
    .keeps_partial = true,
    .grad = scale_grad,
    .is_exact = true,
    .factor = factor,
};

/* Combines the inputs from left to right: by `op` where shapes are equal, and else by `term`. */
static int build_chain(struct layer_builder *b, const struct op *op, enum term term,
                       struct value **result)
{
    for (int i = 0; i < b->ninputs; i++)
        TRY(term == TERM_SUM ? need_reals(b, i) : need_tensor(b, i));
    *result = b->in[0];
    for (int i = 1; i < b->ninputs; i++) {
        struct value *x = *result, *y = b->in[i];
        struct shape shape;

        TRY(broadcast_shapes(b, x, y, 0, &shape));
        b->settings = (struct op_settings){0};
        *result = shape_equal(&x->shape, &y->shape) ? APPLY(b, op, shape, x, y)
                                                    : broadcast_combine(b, term, shape, x, y);
    }
    return 0;
}

static int build_add(struct layer_builder *b, struct value **result)
{
    return build_chain(b, &op_add, TERM_SUM, result);
}

static int build_mul(struct layer_builder *b, struct value **result)
{
    return build_chain(b, &op_mul, TERM_PRODUCT, result);
}

static int build_scale(struct layer_builder *b, struct value **result)
{
    struct scale_settings *s = NEW_SETTINGS(b, scale);

    TRY(need_reals(b, 0));
    TRY(need_key(b, "by"));
    TRY(key_real(b, "by", &s->by));
    *result = APPLY(b, &op_scale, b->in[0]->shape, b->in[0]);
    return 0;
}

const struct layer_kind layer_add = {
    .name = "add",
    .inputs = "two or more",
    .min_inputs = 2,
    .takes_more_inputs = true,
    .build = build_add,
};

const struct layer_kind *const residual_kind = &layer_add;

const struct layer_kind layer_mul = {
    .name = "mul",
    .inputs = "two or more",
    .min_inputs = 2,
    .takes_more_inputs = true,
    .build = build_mul,
};

const struct layer_kind layer_scale = {.name = "scale", .keys = "by", .build = build_scale};
