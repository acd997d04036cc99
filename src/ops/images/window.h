/* window.h: the square window that conv2d and max_pool slide over an image. */
#ifndef APT_OPS_IMAGES_WINDOW_H
#define APT_OPS_IMAGES_WINDOW_H

#include "graph/op.h"

enum { IMAGE_SAMPLES, IMAGE_CHANNELS, IMAGE_HEIGHT, IMAGE_WIDTH, IMAGE_DIMS };

/* Window (r, c) starts at pixel (r, c) * stride - padding. Pixels outside the image are 0. */
struct window_settings {
    int64_t kernel, stride, padding;
};

struct layer_builder;

/* Checks that the layer's input is an image in which the window fits, and that its dimensions from
 * `first_fixed` on never vary. Gives the shape with an element for each window. */
int slide_window(const struct layer_builder *b, const struct window_settings *window,
                 int first_fixed, struct shape *result);

#endif
