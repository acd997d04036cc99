/* images.c: reference kernels for convolution and pooling. */
#include "backend/images.h"

#include <math.h>

#include "backend/ref/element.h"
#include "ops/images/max_pool.h"

/* The pixel of a plane under that tap of that window, or -1 in the padding. */
static int64_t pixel_under(const struct windows *w, int64_t window, int64_t tap)
{
    int64_t row = window / w->columns * w->stride - w->padding + tap / w->kernel;
    int64_t column = window % w->columns * w->stride - w->padding + tap % w->kernel;

    return row >= 0 && row < w->height && column >= 0 && column < w->width ? row * w->width + column
                                                                           : -1;
}

/* Element (k, window) of the sample's unfolded x. */
static double unfolded(const struct convolution *v, int64_t sample, int64_t k, int64_t window)
{
    int64_t pixel = pixel_under(&v->windows, window, k % v->taps);

    return pixel < 0 ? 0 : matrix_get(v->x, sample * v->channels + k / v->taps, pixel);
}

REF_KERNEL(conv2d)
{
    const struct convolution v = convolution_of(c);

    EACH_ELEMENT (i) {
        int64_t plane = i / v.y.stride, n = plane % v.size;
        double sum = v.bias.data ? matrix_get(v.bias, 0, n) : 0;

        for (int64_t k = 0; k < v.depth; k++)
            sum += matrix_get(v.weight, n, k) * unfolded(&v, plane / v.size, k, i % v.y.stride);
        put(c, i, sum);
    }
}

/* The sums of one plane of dx. */
static struct workspace_size plane_of_doubles(const struct call *c)
{
    return (struct workspace_size){.bytes = matrix_of_planes(&c->out[0]).stride *
                                            (int64_t)sizeof(double)};
}

static double *cleared_plane(const struct call *c)
{
    return memset(c->workspace, 0, (size_t)plane_of_doubles(c).bytes);
}

static void put_plane(const struct call *c, int64_t plane, const double *sums)
{
    for (int64_t i = 0, pixels = matrix_of_planes(&c->out[0]).stride; i < pixels; i++)
        put(c, plane * pixels + i, sums[i]);
}

REF_KERNEL(conv2d_input_grad)
{
    const struct convolution v = convolution_of(c);

    for (int64_t plane = 0; plane < tensor_planes(&c->out[0]); plane++) {
        int64_t sample = plane / v.channels, channel = plane % v.channels;
        double *sums = cleared_plane(c);

        for (int64_t window = 0; window < v.y.stride; window++)
            for (int64_t tap = 0; tap < v.taps; tap++) {
                int64_t pixel = pixel_under(&v.windows, window, tap);

                for (int64_t n = 0; pixel >= 0 && n < v.size; n++)
                    sums[pixel] += matrix_get(v.weight, n, channel * v.taps + tap) *
                                   matrix_get(v.y, sample * v.size + n, window);
            }
        put_plane(c, plane, sums);
    }
}

REF_KERNEL(conv2d_weight_grad)
{
    const struct convolution v = convolution_of(c);

    EACH_ELEMENT (i) {
        double sum = 0;

        for (int64_t sample = 0; sample < v.samples; sample++)
            for (int64_t window = 0; window < v.y.stride; window++)
                sum += matrix_get(v.y, sample * v.size + i / v.depth, window) *
                       unfolded(&v, sample, i % v.depth, window);
        put(c, i, sum);
    }
}

REF_KERNEL(conv2d_bias_grad)
{
    struct matrix dy = matrix_of_planes(&c->in[0]);

    EACH_ELEMENT (n) {
        double sum = 0;

        for (int64_t plane = n; plane < tensor_planes(&c->in[0]); plane += tensor_count(&c->out[0]))
            for (int64_t window = 0; window < dy.stride; window++)
                sum += matrix_get(dy, plane, window);
        put(c, n, sum);
    }
}

static int64_t largest_pixel(const struct windows *w, struct matrix x, int64_t plane,
                             int64_t window)
{
    int64_t best = pixel_under(w, window, 0);

    for (int64_t tap = 1; tap < w->kernel * w->kernel; tap++) {
        int64_t pixel = pixel_under(w, window, tap);

        if (matrix_get(x, plane, pixel) > matrix_get(x, plane, best) ||
            isnan(matrix_get(x, plane, pixel)))
            best = pixel;
    }
    return best;
}

REF_KERNEL(max_pool)
{
    const struct windows w = windows_of(c, &c->in[0], &c->out[0]);
    struct matrix x = matrix_of_planes(&c->in[0]);
    int64_t windows = w.rows * w.columns;

    EACH_ELEMENT (i)
        put(c, i, matrix_get(x, i / windows, largest_pixel(&w, x, i / windows, i % windows)));
}

REF_KERNEL(max_pool_grad)
{
    const struct windows w = windows_of(c, &c->in[0], &c->in[1]);
    struct matrix x = matrix_of_planes(&c->in[0]), dy = matrix_of_planes(&c->in[1]);

    for (int64_t plane = 0; plane < tensor_planes(&c->out[0]); plane++) {
        double *sums = cleared_plane(c);

        for (int64_t window = 0; window < dy.stride; window++)
            sums[largest_pixel(&w, x, plane, window)] += matrix_get(dy, plane, window);
        put_plane(c, plane, sums);
    }
}

const struct kernel ref_images[] = {
    {.op = &op_conv2d, .run = conv2d},
    {.op = &op_conv2d_input_grad, .run = conv2d_input_grad, .workspace = plane_of_doubles},
    {.op = &op_conv2d_weight_grad, .run = conv2d_weight_grad},
    {.op = &op_conv2d_bias_grad, .run = conv2d_bias_grad},
    {.op = &op_max_pool, .run = max_pool},
    {.op = &op_max_pool_grad, .run = max_pool_grad, .workspace = plane_of_doubles},
    {0},
};
