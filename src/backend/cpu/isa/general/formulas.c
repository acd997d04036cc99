/* formulas.c: the strided copy and the reduction. Both evaluate a run of the inner loop at a time.
 * The order of a sum depends on the pieces' shapes alone, and not on the threads. */
#include "backend/cpu/isa/exact/sums.h"
#include "backend/cpu/isa/functions.h"
#include "backend/loops.h"
#include "ops/general/slice.h"

enum {
    COLUMNS = 256, /* that one thread reduces side by side */
    PARTS = 64,    /* into which a sum is cut, where there are fewer sums than that */
};

static const struct offsets START;

static struct tensor operand_of(const struct formula_loops *f, int operand)
{
    return (struct tensor){.data = f->operands[operand].data, .dtype = f->operands[operand].dtype};
}

static const float *read_run(const struct formula_loops *f, int operand, struct offsets at,
                             int64_t count, float *spare)
{
    struct tensor x = operand_of(f, operand);
    int64_t first = at.of[operand], stride = f->inner.stride.of[operand];

    if (stride == 1)
        return read_floats(&x, first, count, spare);
    if (stride == 0) {
        float repeated = x.data ? element_get(x.data, x.dtype, first) : 0;

#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            spare[i] = repeated;
    } else if (x.dtype == DTYPE_F32) {
        for (int64_t i = 0; i < count; i++)
            spare[i] = ((const float *)x.data)[first + i * stride];
    } else {
        uint16_t halves[CHUNK];

        for (int64_t i = 0; i < count; i++)
            halves[i] = ((const uint16_t *)x.data)[first + i * stride];
        ISA(widen)(halves, x.dtype, count, spare);
    }
    return spare;
}

#define FOR_RUN(formula)                                    \
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++) \
    {                                                       \
        y[i] = factor * (formula);                          \
    }                                                       \
    break

static void evaluate(const struct formula_loops *f, struct offsets at, int64_t count, float *y)
{
    float spare[2][CHUNK], factor = f->factor;
    const float *a = read_run(f, LOOP_A, at, count, spare[0]);
    const float *b = f->term == TERM_FIRST ? a : read_run(f, LOOP_B, at, count, spare[1]);

    switch (f->term) {
    case TERM_FIRST:
        FOR_RUN(a[i]);
    case TERM_SUM: /* NOLINT(bugprone-branch-clone): the check cannot see into OpenMP's loops */
        FOR_RUN(a[i] + b[i]);
    case TERM_PRODUCT:
        FOR_RUN(a[i] * b[i]);
    case TERM_QUOTIENT:
        FOR_RUN(a[i] / b[i]);
    case TERM_EQUAL:
        FOR_RUN(a[i] == b[i] ? 1.0F : 0.0F);
    case TERM_EXP:
        FOR_RUN(fast_exp(a[i] - b[i]));
    case TERM_LOG:
        FOR_RUN(fast_log(a[i]) + b[i]);
    }
    if (!f->operands[LOOP_C].data)
        return;

    const float *c = read_run(f, LOOP_C, at, count, spare[0]);
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        y[i] *= c[i];
}

/* The steps of a nest, with the inner loop cut into runs within each. */
struct run {
    struct offsets at;
    int64_t count;
};

INLINE struct run run_at(const struct formula_loops *f, const struct nest *nest, int64_t length,
                         int64_t index, struct offsets from)
{
    int64_t runs = ceil_div(f->inner.size, length);
    int64_t step = runs == 1 ? index : index / runs, first = (index - step * runs) * length;

    return (struct run){.at = loop_step(&f->inner, first, nest_step(nest, step, from)),
                        .count = MIN(length, f->inner.size - first)};
}

static void map(const struct formula_loops *f, int threads)
{
    struct tensor out = operand_of(f, LOOP_OUT);
    int64_t runs = f->kept.size * ceil_div(f->inner.size, CHUNK);

#pragma omp parallel for num_threads(threads) schedule(static)
    for (int64_t index = 0; index < runs; index++) {
        struct run run = run_at(f, &f->kept, CHUNK, index, START);
        float spare[CHUNK], *y = begin_write(&out, run.at.of[LOOP_OUT], spare);

        evaluate(f, run.at, run.count, y);
        end_write(&out, run.at.of[LOOP_OUT], run.count, y);
    }
}

INLINE double empty_total(const struct formula_loops *f)
{
    return f->takes_maximum ? -INFINITY : 0;
}

/* A NaN stays. */
INLINE double combined(const struct formula_loops *f, double total, double x)
{
    return !f->takes_maximum ? total + x : x > total || isnan(x) ? x : total;
}

/* The inner loop is kept. */
static void reduce_columns(const struct formula_loops *f, int threads)
{
    struct tensor out = operand_of(f, LOOP_OUT);
    int64_t runs = f->kept.size * ceil_div(f->inner.size, COLUMNS);

#pragma omp parallel for num_threads(threads) schedule(static)
    for (int64_t index = 0; index < runs; index++) {
        struct run run = run_at(f, &f->kept, COLUMNS, index, START);
        double totals[COLUMNS];
        float y[COLUMNS];

        for (int64_t i = 0; i < run.count; i++)
            totals[i] = empty_total(f);
        for (int64_t step = 0; step < f->reduced.size; step++) {
            evaluate(f, nest_step(&f->reduced, step, run.at), run.count, y);
#pragma omp simd
            for (int64_t i = 0; i < run.count; i++)
                totals[i] = combined(f, totals[i], y[i]);
        }
        for (int64_t i = 0; i < run.count; i++)
            element_set(out.data, out.dtype, run.at.of[LOOP_OUT] + i, (float)totals[i]);
    }
}

static double total_of_runs(const struct formula_loops *f, struct offsets from, struct range runs)
{
    double total = empty_total(f);

    for (int64_t index = runs.begin; index < runs.end; index++) {
        struct run run = run_at(f, &f->reduced, CHUNK, index, from);
        float y[CHUNK];

        evaluate(f, run.at, run.count, y);
        if (f->takes_maximum) {
            for (int64_t i = 0; i < run.count; i++)
                total = combined(f, total, y[i]);
        } else {
#pragma omp simd reduction(+ : total)
            for (int64_t i = 0; i < run.count; i++)
                total += y[i];
        }
    }
    return total;
}

/* The inner loop is reduced. Threads share the outputs, or if those are few the parts of each. */
static void reduce_rows(const struct formula_loops *f, int threads)
{
    struct tensor out = operand_of(f, LOOP_OUT);
    int64_t runs = f->reduced.size * ceil_div(f->inner.size, CHUNK);
    int64_t parts = f->kept.size < PARTS && runs >= PARTS ? PARTS : 1;
    double totals[PARTS * PARTS];

#pragma omp parallel for num_threads(threads) schedule(static)
    for (int64_t index = 0; index < f->kept.size * parts; index++) {
        struct offsets at = nest_step(&f->kept, index / parts, START);
        double total = total_of_runs(f, at, even_piece(runs, parts, index % parts));

        if (parts > 1)
            totals[index] = total;
        else
            element_set(out.data, out.dtype, at.of[LOOP_OUT], (float)total);
    }
    for (int64_t row = 0; parts > 1 && row < f->kept.size; row++) {
        double total = empty_total(f);

        for (int64_t part = 0; part < parts; part++)
            total = combined(f, total, totals[row * parts + part]);
        element_set(out.data, out.dtype, nest_step(&f->kept, row, START).of[LOOP_OUT],
                    (float)total);
    }
}

/* Each term is a leaf. A task is a run of outputs, or one output if the inner loop is reduced. */
static void reduce_exactly(const struct formula_loops *f, int threads)
{
    const struct adder adder = adder_by_element(f->call, 0, 0);
    bool keeps_inner = f->inner.stride.of[LOOP_OUT] != 0;
    int64_t runs = ceil_div(f->inner.size, COLUMNS);

#pragma omp parallel for num_threads(threads) schedule(static)
    for (int64_t index = 0; index < f->kept.size * (keeps_inner ? runs : 1); index++) {
        struct run out = keeps_inner ? run_at(f, &f->kept, COLUMNS, index, START)
                                     : (struct run){nest_step(&f->kept, index, START), 1};
        int64_t totals[COLUMNS] = {0};
        float y[COLUMNS];

        for (int64_t step = 0; step < f->reduced.size * (keeps_inner ? 1 : runs); step++) {
            struct run run = keeps_inner
                                 ? (struct run){nest_step(&f->reduced, step, out.at), out.count}
                                 : run_at(f, &f->reduced, COLUMNS, step, out.at);

            evaluate(f, run.at, run.count, y);
            add_leaves(&adder, totals, y, run.count);
        }
        for (int64_t i = 1; !keeps_inner && i < MIN(f->inner.size, COLUMNS); i++)
            totals[0] += totals[i];
        memcpy(matrix_at(f->operands[LOOP_OUT], 0, out.at.of[LOOP_OUT]), totals,
               (size_t)out.count * sizeof *totals);
    }
}

static void run_loops(const struct backend *backend, const struct formula_loops *f)
{
    int threads = threads_for(backend, f->kept.size * f->reduced.size * f->inner.size);

    if (f->operands[LOOP_OUT].dtype == DTYPE_EXACT)
        reduce_exactly(f, threads);
    else if (f->inner.stride.of[LOOP_OUT] == 0)
        reduce_rows(f, threads);
    else if (f->reduced.size != 1)
        reduce_columns(f, threads);
    else
        map(f, threads);
}

static void by_formula(const struct backend *backend, const struct call *c)
{
    loops_of_formula(backend, c, run_loops);
}

static void slice(const struct backend *backend, const struct call *c)
{
    loops_of_slice(backend, c, run_loops);
}

static void concat(const struct backend *backend, const struct call *c)
{
    loops_of_concat(backend, c, run_loops);
}

const struct kernel ISA(formulas)[] = {
    FORMULA_KERNELS(by_formula),
    {.op = &op_slice, .run = slice},
    {.op = &op_concat, .run = concat},
    {0},
};
