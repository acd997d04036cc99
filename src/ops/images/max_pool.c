/* max_pool.c: y[*, r, c] = the largest pixel of x[*] in window (r, c).
 * As in PyTorch, one pixel takes a window's gradient: its last NaN, or else its first maximum, row
 * by row. The backward kernel finds it again, so no indices are kept. */
#include "ops/images/max_pool.h"

#include "ops/builder.h"

/* x, dy > dx. */
const struct op op_max_pool_grad = {
    .name = "max_pool_grad",
    .signature = "*hw,*rc>*hw",
    .splits = "*",
};

static void grad(struct backward *b)
{
    GRADIENT(b, 0, &op_max_pool_grad, b->node->in[0], b->dy[0]);
}

const struct op op_max_pool = {
    .name = "max_pool",
    .signature = "*hw>*rc",
    .splits = "*",
    .grad = grad,
};

static int build(struct layer_builder *b, struct value **result)
{
    struct window_settings *window = NEW_SETTINGS(b, window);
    struct shape shape;

    TRY(key_size(b, "kernel", &window->kernel));
    window->stride = window->kernel;
    TRY(key_size(b, "stride", &window->stride));
    TRY(slide_window(b, window, IMAGE_HEIGHT, &shape));
    *result = APPLY(b, &op_max_pool, shape, b->in[0]);
    return 0;
}

const struct layer_kind layer_max_pool = {
    .name = "max_pool",
    .keys = "kernel stride",
    .build = build,
};
