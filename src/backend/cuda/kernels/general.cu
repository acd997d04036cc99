/* general.cu: the strided copy, the reduction, softmax, and batches of products. */
#include "backend/cuda/kernels/reductions.cuh"

extern "C" {
#include "backend/cuda/products.h"
#include "backend/loops.h"
#include "ops/general/matmul.h"
#include "ops/general/slice.h"
#include "ops/general/softmax.h"
}

DEVICE floats load_run(const formula_loops &f, int operand, const offsets &at, int count)
{
    int64_t stride = f.inner.stride.of[operand];
    floats x = {};

    if (stride == 1 || !f.operands[operand].data)
        return load(f.operands[operand], chunk{0, at.of[operand], count});
    EACH_LANE (i)
        if (i < count)
            x.at[i] = get(f.operands[operand], 0, at.of[operand] + i * stride);
    return x;
}

DEVICE float term_of(term which, float a, float b)
{
    switch (which) {
    case TERM_SUM:
        return a + b;
    case TERM_PRODUCT:
        return a * b;
    case TERM_QUOTIENT:
        return a / b;
    case TERM_EQUAL:
        return a == b ? 1.0F : 0.0F;
    case TERM_EXP:
        return expf(a - b);
    case TERM_LOG:
        return logf(a) + b;
    case TERM_FIRST:
        break;
    }
    return a;
}

/* Lanes from `count` on hold anything. */
DEVICE floats evaluate_run(const formula_loops &f, const offsets &at, int count)
{
    floats a = load_run(f, LOOP_A, at, count), b = load_run(f, LOOP_B, at, count);

    EACH_LANE (i)
        a.at[i] = f.factor * term_of(f.term, a.at[i], b.at[i]);
    return f.operands[LOOP_C].data ? a * load_run(f, LOOP_C, at, count) : a;
}

DEVICE float empty_total(const formula_loops &f)
{
    return f.takes_maximum ? -INFINITY : 0;
}

/* A NaN stays. */
DEVICE float combined(bool takes_maximum, float total, float x)
{
    return !takes_maximum ? total + x : x > total || x != x ? x : total;
}

/* These two cut each total into parts, and give part p as row p of `out`. Here the inner loop is
 * kept, and there may be nothing to reduce. */
static void reduce_columns(cudaStream_t stream, formula_loops f, int64_t parts, matrix out)
{
    for_chunks(stream, parts * f.kept.size, f.inner.size, [=] __device__(chunk k) {
        int64_t part = quotient(k.row, f.kept.size);
        offsets at =
            loop_step(&f.inner, k.column, nest_step(&f.kept, k.row - part * f.kept.size, {}));
        floats totals;

        EACH_LANE (i)
            totals.at[i] = empty_total(f);
        for (int64_t step = part; step < f.reduced.size; step += parts) {
            floats y = evaluate_run(f, nest_step(&f.reduced, step, at), k.count);

            EACH_LANE (i)
                totals.at[i] = combined(f.takes_maximum, totals.at[i], y.at[i]);
        }
        store(out, chunk{part, at.of[LOOP_OUT], k.count}, totals);
    });
}

/* The inner loop is reduced. A team takes its part's chunks as if they were one row. */
static void reduce_rows(cudaStream_t stream, formula_loops f, int64_t parts, matrix out)
{
    int64_t per_step = ceil_div(f.inner.size, LANES), chunks = f.reduced.size * per_step;
    int64_t per_part = ceil_div(chunks, parts);

    for_rows(stream, parts * f.kept.size, per_part * LANES, [=] __device__(team t) {
        int64_t part = quotient(t.row, f.kept.size);
        offsets row = nest_step(&f.kept, t.row - part * f.kept.size, {});
        bool takes_maximum = f.takes_maximum;
        float total = empty_total(f);

        t.each([&](chunk place) {
            int64_t index = part * per_part + place.column / LANES,
                    step = quotient(index, per_step);
            chunk k = chunk_at(0, (index - step * per_step) * LANES, f.inner.size);

            if (index >= chunks)
                return;

            floats y = evaluate_run(
                f, loop_step(&f.inner, k.column, nest_step(&f.reduced, step, row)), k.count);
            EACH_LANE (i)
                total = i < k.count ? combined(takes_maximum, total, y.at[i]) : total;
        });
        total = t.reduce(total, [=](float a, float b) { return combined(takes_maximum, a, b); });
        if (t.leads)
            set(out, part, row.of[LOOP_OUT], total);
    });
}

/* Few long sums would leave most of the card idle, so they go in two rounds, through the scratch.
 */
static void run_loops(const backend *backend, const formula_loops *f)
{
    constexpr int64_t ENOUGH_ELEMENTS = 1 << 21, MOST_PARTS = 512, STEPS_OF_A_THREAD = 8;
    const cuda_state *state = state_of(backend);
    bool by_rows = f->inner.stride.of[LOOP_OUT] == 0;
    int64_t outputs = f->kept.size * (by_rows ? 1 : f->inner.size);
    int64_t side_by_side = by_rows ? BLOCK_THREADS * LANES : 1; /* terms of one total */
    int64_t steps = f->reduced.size * (by_rows ? f->inner.size : 1) / side_by_side;
    int64_t parts = MIN(steps / STEPS_OF_A_THREAD, ENOUGH_ELEMENTS / (outputs * side_by_side));
    auto reduce = by_rows ? reduce_rows : reduce_columns;

    parts = MIN(MIN(parts, MOST_PARTS), state->scratch.bytes / (outputs * (int64_t)sizeof(float)));
    if (parts <= 1) {
        reduce(state->stream, *f, 1, f->operands[LOOP_OUT]);
        return;
    }
    reduce(state->stream, *f, parts, {state->scratch.memory, DTYPE_F32, outputs, false});

    formula_loops second = {};
    second.operands[LOOP_A] = {state->scratch.memory, DTYPE_F32, 0, false};
    second.kept.size = 1;
    second.reduced = {1, parts, {{parts, {{outputs, 0, 0, 0}}}}};
    second.inner = {outputs, {{1, 0, 0, 1}}};
    second.factor = 1;
    second.takes_maximum = f->takes_maximum;
    reduce_columns(state->stream, second, 1, f->operands[LOOP_OUT]);
}

CUDA_KERNEL(by_formula)
{
    loops_of_formula(backend, c, run_loops);
}

CUDA_KERNEL(slice)
{
    loops_of_slice(backend, c, run_loops);
}

CUDA_KERNEL(concat)
{
    loops_of_concat(backend, c, run_loops);
}

CUDA_KERNEL(plain_softmax)
{
    matrix xs = matrix_of(&c->in[0]), ys = matrix_of(&c->out[0]);

    for_rows(state_of(backend)->stream, tensor_rows(&c->in[0]), tensor_width(&c->in[0]),
             [=] __device__(team t) {
                 float max = row_max(t, xs), sum = 0;
                 auto exponentials = [&](chunk k) {
                     floats x = load(xs, k);

                     EACH_LANE (i)
                         x.at[i] = expf(x.at[i] - max);
                     return x;
                 };

                 t.each([&](chunk k) { sum += sum_of(exponentials(k), k); });
                 sum = t.sum(sum);
                 t.each([&](chunk k) { store(ys, k, exponentials(k) * (1 / sum)); });
             });
}

CUDA_KERNEL(plain_softmax_grad)
{
    matrix ys = matrix_of(&c->in[0]), dys = matrix_of(&c->in[1]), dxs = matrix_of(&c->out[0]);

    for_rows(state_of(backend)->stream, tensor_rows(&c->in[0]), tensor_width(&c->in[0]),
             [=] __device__(team t) {
                 float sum = 0;

                 t.each([&](chunk k) { sum += sum_of(load(ys, k) * load(dys, k), k); });
                 sum = t.sum(sum);
                 t.each([&](chunk k) {
                     floats dy = load(dys, k);

                     EACH_LANE (i)
                         dy.at[i] -= sum;
                     store(dxs, k, load(ys, k) * dy);
                 });
             });
}

/* The library takes one loop of products, so it gets the longest. */
CUDA_KERNEL(matmul)
{
    product_loops p = loops_of_matmul(c);
    loop batch = {1, {}};
    int longest = 0;

    for (int d = 0; d < p.kept.depth; d++)
        longest = p.kept.at[d].size > p.kept.at[longest].size ? d : longest;
    if (p.kept.depth > 0) {
        batch = p.kept.at[longest];
        p.kept.size /= batch.size;
        p.kept.at[longest].size = 1;
    }
    for (int64_t index = 0; index < p.kept.size; index++)
        for (int64_t step = 0; step < p.summed.size; step++) {
            offsets at = nest_step(&p.summed, step, nest_step(&p.kept, index, {}));

            cuda_multiply(state_of(backend),
                          {product_at(&p, at, step == 0), batch.size, batch.stride.of[LOOP_A],
                           batch.stride.of[LOOP_B], batch.stride.of[LOOP_OUT]});
        }
}

const struct kernel cuda_general[] = {
    FORMULA_KERNELS(by_formula),
    {.op = &op_slice, .run = slice},
    {.op = &op_concat, .run = concat},
    {.op = &op_matmul, .run = matmul},
    {.op = &op_softmax, .run = plain_softmax},
    {.op = &op_softmax_grad, .run = plain_softmax_grad},
    {},
};
