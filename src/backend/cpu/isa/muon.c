/* muon.c: Muon's four kernels. An output may be the very memory of its persistent input. */
#include "backend/cpu/isa/lanes.h"
#include "backend/update.h"

static void momentum(const struct backend *backend, const struct call *c)
{
    const float *buffer = c->in[MUON_BUFFER].data, *gradient = c->in[MUON_GRADIENT].data;
    const float share = (float)((1 - MUON_MOMENTUM) * c->batch->gradient_scale);
    const struct tensor *direction = &c->out[MUON_DIRECTION];
    float *new_buffer = c->out[MUON_BUFFER].data;
    int64_t count = tensor_count(direction);

#pragma omp parallel for num_threads(threads_for(backend, count)) schedule(static)
    for (int64_t at = 0; at < count; at += CHUNK) {
        int64_t length = MIN(CHUNK, count - at);
        float spare[CHUNK], *x = begin_write(direction, at, spare);

#pragma omp simd
        for (int64_t i = 0; i < length; i++) {
            float added = share * gradient[at + i];
            float m = (float)MUON_MOMENTUM * buffer[at + i] + added;

            new_buffer[at + i] = m;
            x[i] = (float)MUON_MOMENTUM * m + added;
        }
        end_write(direction, at, length, x);
    }
}

/* On one thread, so that their number changes no bit. Fifteen products follow. */
static double frobenius_norm(const struct tensor *t)
{
    double lanes[MOST_LANES] = {0}, squares = 0;

    for (int64_t at = 0, count = tensor_count(t); at < count; at += CHUNK) {
        int64_t length = MIN(CHUNK, count - at);
        float spare[CHUNK];
        const float *x = read_floats(t, at, length, spare);

        IN_LANES(length, lanes[lane] += (double)x[i] * x[i]);
    }
    for (int lane = 0; lane < MOST_LANES; lane++)
        squares += lanes[lane];
    return sqrt(squares);
}

static void normalize(const struct backend *backend, const struct call *c)
{
    const float factor = (float)(1 / fmax(frobenius_norm(&c->in[0]), MUON_LEAST_NORM));
    int64_t count = tensor_count(&c->out[0]);

#pragma omp parallel for num_threads(threads_for(backend, count)) schedule(static)
    for (int64_t at = 0; at < count; at += CHUNK) {
        int64_t length = MIN(CHUNK, count - at);
        float spare[CHUNK], *y = begin_write(&c->out[0], at, spare);
        const float *x = read_floats(&c->in[0], at, length, spare);

#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            y[i] = factor * x[i];
        end_write(&c->out[0], at, length, y);
    }
}

static void form_polynomial(const struct backend *backend, const struct newton_schulz *step)
{
    const struct tensor s = {.data = step->gram.c.data, .dtype = step->gram.c.dtype};
    int64_t side = step->side;

#pragma omp parallel for num_threads(threads_for(backend, side *side)) schedule(static)
    for (int64_t row = 0; row < side; row++)
        for (int64_t column = 0; column < side; column += CHUNK) {
            int64_t at = row * side + column, length = MIN(CHUNK, side - column);
            float spare[CHUNK], *sum = begin_write(&s, at, spare);
            const float *gram = read_floats(&s, at, length, spare);
            const float *square = matrix_at(step->square.c, row, column);

#pragma omp simd
            for (int64_t i = 0; i < length; i++)
                sum[i] = (float)NEWTON_SCHULZ_B * gram[i] + (float)NEWTON_SCHULZ_C * square[i];
            if (row >= column && row < column + length)
                sum[row - column] += (float)NEWTON_SCHULZ_A;
            end_write(&s, at, length, sum);
        }
}

static void iterate(const struct backend *backend, const struct call *c)
{
    struct newton_schulz step = newton_schulz_of(c);

    ISA(multiply)(backend, c, step.gram);
    ISA(multiply)(backend, c, step.square);
    form_polynomial(backend, &step);
    ISA(multiply)(backend, c, step.apply);
}

static void normalize_each(const struct backend *backend, const struct call *c)
{
    for_each_matrix(backend, c, normalize);
}

static void iterate_each(const struct backend *backend, const struct call *c)
{
    for_each_matrix(backend, c, iterate);
}

static struct workspace_size iteration_workspace(const struct call *c)
{
    struct workspace_size size = ISA(gemm_workspace)(c);

    size.bytes = newton_schulz_workspace(c).bytes;
    return size;
}

static void take_step(const struct backend *backend, const struct call *c)
{
    const float *w = c->in[MUON_WEIGHT].data;
    const struct muon_step s = muon_step_of(c);
    float *new_w = c->out[MUON_WEIGHT].data;
    int64_t count = tensor_count(&c->out[0]);

#pragma omp parallel for num_threads(threads_for(backend, count)) schedule(static)
    for (int64_t at = 0; at < count; at += CHUNK) {
        int64_t length = MIN(CHUNK, count - at);
        float spare[CHUNK];
        const float *x = read_floats(&c->in[MUON_DIRECTION], at, length, spare);

#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            new_w[at + i] = w[at + i] - (s.shrink * w[at + i] + s.rate * x[i]);
    }
}

const struct kernel ISA(muon)[] = {
    {.op = &op_muon_momentum, .run = momentum},
    {.op = &op_normalize, .run = normalize_each},
    {.op = &op_newton_schulz, .run = iterate_each, .workspace = iteration_workspace},
    {.op = &op_muon, .run = take_step},
    {0},
};
