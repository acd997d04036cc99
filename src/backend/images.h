/* images.h: the windows on an image, as all back ends describe them.
 *
 * The fast ones make a convolution a matrix product. They unfold x to [depth, windows], whose row
 * (k, i, j) has pixel (i, j) of each window on channel k. With the weight as [size, depth]:
 *
 *     y = weight unfold(x)      dx = fold(weight^T dy)      dweight = dy unfold(x)^T
 *
 * where folding adds each element to the pixel that it stands for. */
#ifndef APT_BACKEND_IMAGES_H
#define APT_BACKEND_IMAGES_H

#include "backend/product.h"
#include "ops/images/conv2d.h"

struct windows {
    int64_t kernel, stride, padding;
    int64_t height, width; /* of the image */
    int64_t rows, columns; /* of windows */
};

/* `y` has an element for each window on `x`. */
static inline struct windows windows_of(const struct call *c, const struct tensor *x,
                                        const struct tensor *y)
{
    const struct window_settings *s = SETTINGS(c->node, window);

    return (struct windows){.kernel = s->kernel,
                            .stride = s->stride,
                            .padding = s->padding,
                            .height = tensor_dim(x, IMAGE_HEIGHT),
                            .width = tensor_dim(x, IMAGE_WIDTH),
                            .rows = tensor_dim(y, IMAGE_HEIGHT),
                            .columns = tensor_dim(y, IMAGE_WIDTH)};
}

/* A plane is one channel of one sample. */
static inline int64_t tensor_planes(const struct tensor *t)
{
    return tensor_dim(t, IMAGE_SAMPLES) * tensor_dim(t, IMAGE_CHANNELS);
}

/* [planes, pixels] */
static inline struct matrix matrix_of_planes(const struct tensor *t)
{
    return (struct matrix){.data = t->data,
                           .dtype = t->dtype,
                           .stride = tensor_dim(t, IMAGE_HEIGHT) * tensor_dim(t, IMAGE_WIDTH)};
}

/* Whether the pixel replaces the maximum so far, which starts as the window's first. */
static inline ON_HOST_AND_GPU bool takes_over_window(float pixel, float maximum)
{
    return (pixel > maximum) | (pixel != pixel);
}

/* This rank's part of any of a convolution's three products. One of the matrices is the result. */
struct convolution {
    struct windows windows;
    int64_t samples, channels, size;
    int64_t taps, depth; /* kernel^2, and channels times that */
    struct matrix x, y;  /* by planes */
    struct matrix weight;
    struct matrix bias; /* a row; absent unless this rank adds it */
};

static inline struct convolution convolution_of(const struct call *call)
{
    struct conv2d_operands at = conv2d_operands_of(call->node);
    struct call c = *call;
    const struct tensor *x = call_operand(&c, at.x), *y = call_operand(&c, at.y);
    struct convolution v = {.windows = windows_of(call, x, y),
                            .samples = tensor_dim(x, IMAGE_SAMPLES),
                            .channels = tensor_dim(x, IMAGE_CHANNELS),
                            .size = tensor_dim(y, IMAGE_CHANNELS),
                            .x = matrix_of_planes(x),
                            .y = matrix_of_planes(y),
                            .weight = matrix_of(call_operand(&c, at.weight))};

    v.taps = v.windows.kernel * v.windows.kernel;
    v.depth = v.weight.stride = v.channels * v.taps;
    if (v.channels > 0 && x->box.at[IMAGE_CHANNELS].begin == 0)
        v.bias = matrix_of(&call->in[CONV2D_BIAS]);
    return v;
}

/* A GPU unfolds as many samples at a time as its second-level cache may hold, or else one. Each
 * takes room for its unfolded x and for a copy of its y, as floats. */
static inline int64_t gpu_unfolded_sample_bytes(const struct convolution *v)
{
    return (v->depth + v->size) * v->y.stride * (int64_t)sizeof(float);
}

static inline int64_t gpu_unfolded_samples(const struct convolution *v)
{
    return MAX(MIN(v->samples, 32 * MIB / MAX(gpu_unfolded_sample_bytes(v), 1)), 1);
}

#endif
