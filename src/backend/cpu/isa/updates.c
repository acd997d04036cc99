/* updates.c: the optimizers, the gradient's norm, and the sums of a reshard. */
#include "backend/cpu/isa/functions.h"

static void adamw(const struct backend *backend, const struct update *u)
{
    float *weights = u->weights, *means = u->moments[0], *squares = u->moments[1];
    const float *gradient = u->gradient;
    float scale = (float)u->gradient_scale, shrink = (float)(u->lr * u->decay), eps = (float)u->eps;
    float mean_rate = (float)(1 - u->betas[0]), square_rate = (float)(1 - u->betas[1]);
    float rate = (float)(u->lr / u->corrections[0]), unbias = (float)(1 / sqrt(u->corrections[1]));

#pragma omp parallel for simd num_threads(threads_for(backend, u->count)) schedule(static) \
    firstprivate(scale, shrink, eps, mean_rate, square_rate, rate, unbias)
    for (int64_t i = 0; i < u->count; i++) {
        float g = gradient[i] * scale;

        means[i] += mean_rate * (g - means[i]);
        squares[i] += square_rate * (g * g - squares[i]);
        weights[i] -= shrink * weights[i] + rate * means[i] / (sqrtf(squares[i]) * unbias + eps);
    }
}

static void sgd(const struct backend *backend, const struct update *u)
{
#pragma omp parallel num_threads(threads_for(backend, u->count))
    {
        float *weights = u->weights, *velocity = u->moments[0];
        float scale = (float)u->gradient_scale, decay = (float)u->decay;
        float lr = (float)u->lr, momentum = (float)u->momentum;
        struct range own = own_share(u->count);

        for (int64_t i = own.begin; i < own.end; i++) {
            float step = u->gradient[i] * scale + decay * weights[i];

            if (velocity)
                step = velocity[i] = momentum * velocity[i] + step;
            weights[i] -= lr * step;
        }
    }
}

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
            const float *term =
                read_floats(&(struct tensor){(void *)terms[t], dtype}, at, length, spare);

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
    backend->adamw = adamw;
    backend->sgd = sgd;
    backend->sum_squares = sum_squares;
    backend->combine = combine;
}
