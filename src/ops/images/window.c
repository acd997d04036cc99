/* window.c: the shapes that a window takes and gives. */
#include "ops/images/window.h"

#include "ops/builder.h"

static int need_image(const struct layer_builder *b, int first_fixed)
{
    const struct value *x = b->in[0];

    TRY(need_samples(b, 0));
    if (x->shape.ndims != IMAGE_DIMS)
        return REFUSE(b, "%s has shape %s; %s needs [samples, channels, height, width]", x->name,
                      shape_format(&x->shape).text, b->layer->op_name);
    for (int d = first_fixed; d < IMAGE_DIMS; d++)
        if (x->shape.kind[d] == EXTENT_POSITIONS && graph_input(b->graph, INPUT_TOKENS))
            return REFUSE(b,
                          "dimension %d of %s, which is %s, is the text's positions, whose number "
                          "varies; %s needs a fixed size there",
                          d, x->name, shape_format(&x->shape).text, b->layer->op_name);
    return 0;
}

int slide_window(const struct layer_builder *b, const struct window_settings *window,
                 int first_fixed, struct shape *result)
{
    const struct value *x = b->in[0];

    TRY(need_image(b, first_fixed));

    int64_t height = x->shape.dim[IMAGE_HEIGHT] + 2 * window->padding;
    int64_t width = x->shape.dim[IMAGE_WIDTH] + 2 * window->padding;
    const char *padded = window->padding ? "padded " : "";
    if (window->kernel > MIN(height, width))
        return REFUSE(b,
                      "%s has shape %s, and a kernel of [%" PRId64 ", %" PRId64
                      "] does not fit its %s[%" PRId64 ", %" PRId64 "] pixels",
                      x->name, shape_format(&x->shape).text, window->kernel, window->kernel, padded,
                      height, width);
    if (height > INT32_MAX / width) /* kernels number the pixels in 32 bits */
        return REFUSE(b,
                      "%s has shape %s, and its %s[%" PRId64 ", %" PRId64
                      "] pixels are too many; the most is 2147483647",
                      x->name, shape_format(&x->shape).text, padded, height, width);
    *result = x->shape;
    result->dim[IMAGE_HEIGHT] = (height - window->kernel) / window->stride + 1;
    result->dim[IMAGE_WIDTH] = (width - window->kernel) / window->stride + 1;
    for (int d = first_fixed; d < IMAGE_DIMS; d++)
        result->kind[d] = EXTENT_FIXED;
    return 0;
}
