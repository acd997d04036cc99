/* conv2d.c: y[*, n, r, c] = bias[n] + the sum of weight[n, k, i, j] x[*, k, pixel (i, j) of window
 * (r, c)]. Split over the input channels k, y is a pending sum, and only the rank that holds
 * channel 0 adds the bias. */
#include "ops/images/conv2d.h"

#include "ops/builder.h"

/* As a matrix product, the weight is [size, depth], and x is unfolded to [depth, windows]. */
struct sides {
    double size, depth, windows;
};

static struct sides sides_of(const struct node *node, const struct box *operands)
{
    struct conv2d_operands at = conv2d_operands_of(node);
    struct box filter = operands[at.weight], channel = operands[at.y];

    filter.at[0] = channel.at[IMAGE_CHANNELS] = (struct range){0, 1};
    return (struct sides){.size = (double)range_size(operands[at.weight].at[0]),
                          .depth = (double)box_count(&filter),
                          .windows = (double)box_count(&channel)};
}

static double flops(const struct node *node, const struct box *operands)
{
    struct sides s = sides_of(node, operands);

    return 2 * s.size * s.depth * s.windows;
}

static double side(const struct node *node, const struct box *operands)
{
    struct sides s = sides_of(node, operands);

    return 3 / (1 / MAX(s.size, 1) + 1 / MAX(s.depth, 1) + 1 / MAX(s.windows, 1));
}

/* dy, weight > dx. */
const struct op op_conv2d_input_grad = {
    .name = "conv2d_input_grad",
    .signature = "*nrc,nkij>*khw",
    .splits = "*nk",
    .flops = flops,
    .side = side,
};

/* dy, x > dweight. */
const struct op op_conv2d_weight_grad = {
    .name = "conv2d_weight_grad",
    .signature = "*nrc,*khw>nkij",
    .splits = "*nk",
    .flops = flops,
    .side = side,
    .accumulates = 1,
};

/* dy > dbias. */
const struct op op_conv2d_bias_grad = {
    .name = "conv2d_bias_grad",
    .signature = "*nrc>n",
    .splits = "*n",
    .accumulates = 1,
};

static void grad(struct backward *b)
{
    GRADIENT(b, 0, &op_conv2d_input_grad, b->dy[0], b->node->in[1]);
    GRADIENT(b, 1, &op_conv2d_weight_grad, b->dy[0], b->node->in[0]);
    GRADIENT(b, CONV2D_BIAS, &op_conv2d_bias_grad, b->dy[0]);
}

const struct op op_conv2d = {
    .name = "conv2d",
    .signature = "*khw,nkij,n>*nrc",
    .splits = "*nk",
    .grad = grad,
    .flops = flops,
    .side = side,
};

static int build(struct layer_builder *b, struct value **result)
{
    struct window_settings *window = NEW_SETTINGS(b, window);
    struct value *x = b->in[0], *weight;
    struct shape shape;
    int64_t size = 0;
    bool has_bias = true;

    window->stride = 1;
    TRY(key_size(b, "size", &size));
    TRY(key_size(b, "kernel", &window->kernel));
    TRY(key_size(b, "stride", &window->stride));
    TRY(key_count(b, "padding", &window->padding));
    TRY(key_bool(b, "bias", &has_bias));
    TRY(slide_window(b, window, IMAGE_CHANNELS, &shape));

    struct shape filters = {
        .ndims = 4, .dim = {size, shape.dim[IMAGE_CHANNELS], window->kernel, window->kernel}};
    TRY(add_weight(b, filters, 0, 0.02, &weight));
    shape.dim[IMAGE_CHANNELS] = size;
    *result = APPLY(b, &op_conv2d, shape, x, weight, has_bias ? add_bias(b, size) : NULL);
    return 0;
}

const struct layer_kind layer_conv2d = {
    .name = "conv2d",
    .keys = "size kernel stride padding bias tie init",
    .parameters = "weight bias",
    .precision = PRECISION_WHITE,
    .impls = "column row",
    .impl_labels = "nk",
    .build = build,
};
