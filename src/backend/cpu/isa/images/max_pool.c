/* max_pool.c: a thread takes a plane at a time, and a row's windows lie side by side in lanes. */
#include "ops/images/max_pool.h"

#include "backend/cpu/isa/isa.h"
#include "backend/images.h"

/* `w` comes by value, so that a caller's constants unroll the loops over a window. */
INLINE void scan_windows(struct windows w, const float *x, float *maxima, int32_t *pixels)
{
    for (int64_t r = 0; r < w.rows; r++)
#pragma omp simd simdlen(8)
        for (int64_t c = 0; c < w.columns; c++) {
            int64_t corner = r * w.stride * w.width + c * w.stride;
            float maximum = x[corner];
            int32_t offset = 0;

#pragma GCC unroll 2
            for (int64_t i = 0; i < w.kernel; i++)
#pragma GCC unroll 2
                for (int64_t j = 0; j < w.kernel; j++) {
                    float pixel = x[corner + i * w.width + j];
                    bool takes_over = takes_over_window(pixel, maximum);

                    offset = takes_over ? (int32_t)(i * w.width + j) : offset;
                    maximum = takes_over ? pixel : maximum;
                }
            maxima[r * w.columns + c] = maximum;
            pixels[r * w.columns + c] = (int32_t)corner + offset;
        }
}

/* Each window's maximum, and where in the plane it is. */
static void find_maxima(struct windows w, const float *x, float *maxima, int32_t *pixels)
{
    if (w.kernel == 2 && w.stride == 2) {
        w.kernel = w.stride = 2;
        scan_windows(w, x, maxima, pixels);
    } else {
        scan_windows(w, x, maxima, pixels);
    }
}

/* Three planes: x and then dx, y or dy, and the pixels of the maxima. */
static struct workspace_size workspace(const struct call *c)
{
    return floats_per_thread(3 * matrix_of_planes(&c->in[0]).stride);
}

static void max_pool(const struct backend *backend, const struct call *c)
{
    const struct tensor *x = &c->in[0], *y = &c->out[0];
    const struct windows w = windows_of(c, x, y);
    int64_t area = w.height * w.width, windows = w.rows * w.columns;

#pragma omp parallel for num_threads(threads_for(backend, tensor_count(x))) schedule(static)
    for (int64_t plane = 0; plane < tensor_planes(x); plane++) {
        float *spare = own_workspace(c), *maxima = begin_write(y, plane * windows, spare + area);

        find_maxima(w, read_floats(x, plane * area, area, spare), maxima,
                    (int32_t *)(spare + 2 * area));
        end_write(y, plane * windows, windows, maxima);
    }
}

static void max_pool_grad(const struct backend *backend, const struct call *c)
{
    const struct tensor *x = &c->in[0];
    const struct windows w = windows_of(c, x, &c->in[1]);
    int64_t area = w.height * w.width, windows = w.rows * w.columns;

#pragma omp parallel for num_threads(threads_for(backend, tensor_count(x))) schedule(static)
    for (int64_t plane = 0; plane < tensor_planes(x); plane++) {
        float *spare = own_workspace(c), *dx = begin_write(&c->out[0], plane * area, spare);
        int32_t *pixels = (int32_t *)(spare + 2 * area);

        find_maxima(w, read_floats(x, plane * area, area, spare), spare + area, pixels);

        const float *dy = read_floats(&c->in[1], plane * windows, windows, spare + area);
        zero_floats(dx, area);
        for (int64_t i = 0; i < windows; i++)
            dx[pixels[i]] += dy[i];
        end_write(&c->out[0], plane * area, area, dx);
    }
}

const struct kernel ISA(max_pool)[] = {
    {.op = &op_max_pool, .run = max_pool, .workspace = workspace},
    {.op = &op_max_pool_grad, .run = max_pool_grad, .workspace = workspace},
    {0},
};
