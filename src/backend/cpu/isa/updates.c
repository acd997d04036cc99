/* updates.c: the optimizers, the gradient's norm, and the sums of a reshard. */
#include "backend/cpu/isa/exact/sums.h"
#include "backend/cpu/isa/functions.h"
#include "backend/update.h"

/* An output may be the very memory of its input. */
static void adamw(const struct backend *backend, const struct call *c)
{
    const float *w = c->in[ADAMW_WEIGHT].data, *gradient = c->in[ADAMW_GRADIENT].data;
    const float *m = c->in[ADAMW_MEAN].data, *v = c->in[ADAMW_SQUARE].data;
    float *new_w = c->out[ADAMW_WEIGHT].data;
    float *new_m = c->out[ADAMW_MEAN].data, *new_v = c->out[ADAMW_SQUARE].data;
    struct adamw_step s = adamw_step_of(c);
    int64_t count = tensor_count(&c->out[0]);

#pragma omp parallel for simd num_threads(threads_for(backend, count)) schedule(static) \
    firstprivate(s)
    for (int64_t i = 0; i < count; i++) {
        float g = gradient[i] * s.scale, weight = w[i];
        float mean = fused(s.mean_rate, g - m[i], m[i]);
        float square = fused(s.square_rate, fused(g, g, -v[i]), v[i]);

        new_m[i] = mean;
        new_v[i] = square;
        new_w[i] =
            weight - fused(s.shrink, weight, s.rate * mean / fused(sqrtf(square), s.unbias, s.eps));
    }
}

static void sgd(const struct backend *backend, const struct call *c)
{
    const float *w = c->in[SGD_WEIGHT].data, *gradient = c->in[SGD_GRADIENT].data;
    const float *velocity = c->in[SGD_VELOCITY].data;
    float *new_w = c->out[SGD_WEIGHT].data, *new_velocity = c->out[SGD_VELOCITY].data;
    struct sgd_step s = sgd_step_of(c);
    int64_t count = tensor_count(&c->out[0]);

#pragma omp parallel for simd num_threads(threads_for(backend, count)) schedule(static) \
    firstprivate(s)
    for (int64_t i = 0; i < count; i++) {
        float step = fused(gradient[i], s.scale, s.decay * w[i]);

        if (velocity)
            step = new_velocity[i] = fused(s.momentum, velocity[i], step);
        new_w[i] = fused(-s.lr, step, w[i]);
    }
}

const struct kernel ISA(updates)[] = {
    {.op = &op_adamw, .run = adamw},
    {.op = &op_sgd, .run = sgd},
    {0},
};

/* In double, where a scaled fp16 gradient cannot overflow. A fixed number of parts keeps the order
 * of the sum the same whatever the thread count. */
static double sum_squares(const struct backend *backend, const float *x, int64_t count)
{
    enum { PARTS = 64 };
    int parts = count < LEAST_PARALLEL_WORK ? 1 : PARTS;
    double sums[PARTS], total = 0;

#pragma omp parallel for num_threads(threads_for(backend, count)) schedule(static)
    for (int part = 0; part < parts; part++) {
        struct range own = even_piece(count, parts, part);
        double sum = 0;

#pragma omp simd reduction(+ : sum)
        for (int64_t i = own.begin; i < own.end; i++)
            sum += (double)x[i] * x[i];
        sums[part] = sum;
    }
    for (int part = 0; part < parts; part++)
        total += sums[part];
    return total;
}

static void combine(void *out, const void *const *terms, int term_count, int64_t count,
                    enum dtype dtype, enum pending reduction)
{
    for (int64_t at = 0; at < count; at += CHUNK) {
        int64_t length = MIN(CHUNK, count - at);
        float totals[CHUNK], spare[CHUNK];

        ISA(widen)(element_at(terms[0], dtype, at), dtype, length, totals);
        for (int t = 1; t < term_count; t++) {
            const float *term = read_floats(
                &(struct tensor){.data = (void *)terms[t], .dtype = dtype}, at, length, spare);

            if (reduction == PENDING_MAX)
                for (int64_t i = 0; i < length; i++)
                    totals[i] = term[i] > totals[i] ? term[i] : totals[i];
            else
                add_floats(totals, term, length);
        }
        ISA(narrow)(totals, length, dtype, element_at(out, dtype, at));
    }
}

void ISA(install_updates)(struct backend *backend)
{
    backend->sum_squares = sum_squares;
    backend->add_exact_squares = ISA(add_exact_squares);
    backend->combine = combine;
}
