/* causal_conv.c: a task is a span of rows by a slab of features, which it takes a row at a time. */
#include "backend/cpu/isa/exact/sums.h"
#include "backend/cpu/isa/functions.h"
#include "backend/recurrent.h"

enum { SPAN = 128, SLAB = 512 };

/* Rows that have been read or worked out, by their index modulo MOST_TAPS. */
struct ring {
    const float *at[MOST_TAPS];
    float room[MOST_TAPS][SLAB];
};

/* It lies in the thread's workspace. */
struct task {
    const struct call *call;
    struct range rows;
    int64_t column, count, taps;
    float weight[MOST_TAPS][SLAB]; /* by how far back the row lies */
    float z[SLAB], spare[SLAB];
    struct ring x, dz;
};

static int64_t span_count(const struct call *c)
{
    return ceil_div(tensor_rows(&c->in[CONV_X]), SPAN);
}

static int64_t task_count(const struct call *c)
{
    return span_count(c) * ceil_div(tensor_width(&c->in[CONV_X]), SLAB);
}

static int slot(int64_t row)
{
    return (int)((row + MOST_TAPS) % MOST_TAPS);
}

static int64_t offset_in(const struct task *t, const struct tensor *tensor, int64_t row)
{
    return row * tensor->pitch + t->column;
}

/* How many rows the result at this one reads. */
static int64_t taps_at(const struct task *t, int64_t row)
{
    return MIN(t->taps,
               position_of_row(&t->call->in[CONV_X], &t->call->in[CONV_POSITIONS], row) + 1);
}

static float *row_of_state(const struct task *t, int64_t index)
{
    return t->call->state + index * tensor_width(&t->call->in[CONV_X]) + t->column;
}

/* Rows below 0 are the state's. */
static void take_row(struct task *t, int64_t row)
{
    const struct tensor *x = &t->call->in[CONV_X];

    t->x.at[slot(row)] = row < 0
                             ? row_of_state(t, t->taps - 1 + row)
                             : read_floats(x, offset_in(t, x, row), t->count, t->x.room[slot(row)]);
}

static struct task *start_task(const struct call *c, int64_t index)
{
    const struct tensor *weight = &c->in[CONV_WEIGHT];
    struct task *t = (struct task *)own_workspace(c);
    int64_t first = index % span_count(c) * SPAN;

    t->call = c;
    t->rows = (struct range){first, MIN(first + SPAN, tensor_rows(&c->in[CONV_X]))};
    t->column = index / span_count(c) * SLAB;
    t->count = MIN(SLAB, tensor_width(&c->in[CONV_X]) - t->column);
    t->taps = SETTINGS(c->node, causal_conv)->taps;

    const float *filters =
        read_floats(weight, t->column * t->taps, t->count * t->taps, (float *)t->dz.room);
    for (int64_t back = 0; back < t->taps; back++)
        for (int64_t n = 0; n < t->count; n++)
            t->weight[back][n] = filters[(n + 1) * t->taps - 1 - back];
    for (int64_t back = 1; back < taps_at(t, first); back++)
        take_row(t, first - back);
    return t;
}

INLINE void add_products(float *restrict sums, const float *a, const float *b, int64_t count)
{
#pragma omp simd
    for (int64_t n = 0; n < count; n++)
        sums[n] = fused(a[n], b[n], sums[n]);
}

/* Rows must come in order. */
static void convolve(struct task *t, int64_t row, float *z)
{
    take_row(t, row);
    zero_floats(z, t->count);
    for (int64_t back = 0, taps = taps_at(t, row); back < taps; back++)
        add_products(z, t->weight[back], t->x.at[slot(row - back)], t->count);
}

/* For the span that has read the state, and may therefore write it. */
static void keep_last_rows(struct task *t)
{
    int64_t kept = t->taps - 1, first = tensor_rows(&t->call->in[CONV_X]) - kept;

    for (int64_t i = 0; i < kept; i++) {
        take_row(t, first + i);
        memcpy(row_of_state(t, i), t->x.at[slot(first + i)], (size_t)t->count * sizeof(float));
    }
}

static void forward_task(struct task *t)
{
    const struct tensor *out = &t->call->out[0];
    int64_t count = t->count;

    for (int64_t row = t->rows.begin; row < t->rows.end; row++) {
        float *y = begin_write(out, offset_in(t, out, row), t->spare);

        convolve(t, row, y);
        if (SETTINGS(t->call->node, causal_conv)->silu) {
#pragma omp simd
            for (int64_t n = 0; n < count; n++)
                y[n] *= fast_sigmoid(y[n]);
        }
        end_write(out, offset_in(t, out, row), count, y);
    }
    if (t->call->state && t->rows.begin == 0)
        keep_last_rows(t);
}

static void causal_conv(const struct backend *backend, const struct call *c)
{
#pragma omp parallel for num_threads(threads_for(backend, tensor_count(&c->out[0])))
    for (int64_t index = 0; index < task_count(c); index++)
        forward_task(start_task(c, index));
}

/* The gradient of the sum, before any silu. Rows must come in order. */
static void take_dz(struct task *t, int64_t row)
{
    const struct tensor *in = &t->call->in[CONV_DY];
    int64_t count = t->count;
    float *dz = t->dz.room[slot(row)], *z = t->z;
    const float *dy = read_floats(in, offset_in(t, in, row), count, dz);

    if (!SETTINGS(t->call->node, causal_conv)->silu) {
        take_row(t, row);
        t->dz.at[slot(row)] = dy;
        return;
    }
    convolve(t, row, z);
#pragma omp simd
    for (int64_t n = 0; n < count; n++) {
        float s = fast_sigmoid(z[n]);

        dz[n] = dy[n] * fused(z[n] * s, 1 - s, s);
    }
    t->dz.at[slot(row)] = dz;
}

/* The span's part of dweight, for the rows that lie so far back, from that column on. */
static void *partial_sums(const struct call *c, int64_t span, int64_t back, int64_t column)
{
    int64_t taps = SETTINGS(c->node, causal_conv)->taps;

    return element_at(c->workspace, c->out[CONV_WEIGHT].dtype,
                      (span * taps + back) * tensor_width(&c->in[CONV_X]) + column);
}

static void add_to_dweight(struct task *t, const struct adder *adder, void *sums, const float *x,
                           const float *dz)
{
    if (!adder_is_exact(adder)) {
        add_products(sums, x, dz, t->count);
        return;
    }
    zero_floats(t->z, t->count);
    add_products(t->z, x, dz, t->count);
    add_leaves(adder, sums, t->z, t->count);
}

/* A row's dx needs the dz of the rows that read it, so those are made ahead. */
static void backward_task(struct task *t)
{
    const struct call *c = t->call;
    const struct tensor *out = &c->out[CONV_X];
    int64_t span = t->rows.begin / SPAN, ready = t->rows.begin, rows = tensor_rows(out);
    const struct adder adder =
        adder_for(c, CONV_WEIGHT, batch_elements(c, out) / (double)shape_width(out->shape));

    for (int64_t back = 0; c->node->out[CONV_WEIGHT] && back < t->taps; back++)
        zero_sums(c->out[CONV_WEIGHT].dtype, partial_sums(c, span, back, t->column), t->count);
    for (int64_t row = t->rows.begin; row < t->rows.end; row++) {
        float *dx = begin_write(out, offset_in(t, out, row), t->spare);

        zero_floats(dx, t->count);
        for (int64_t on = 0; row + on < rows && on < taps_at(t, row + on); on++) {
            if (ready == row + on)
                take_dz(t, ready++);

            const float *dz = t->dz.at[slot(row + on)];
            add_products(dx, t->weight[on], dz, t->count);
            if (c->node->out[CONV_WEIGHT])
                add_to_dweight(t, &adder, partial_sums(c, span, on, t->column), t->x.at[slot(row)],
                               dz);
        }
        end_write(out, offset_in(t, out, row), t->count, dx);
    }
}

/* The spans' parts are added in order. */
static void add_partial_sums(const struct call *c, int64_t back)
{
    int64_t taps = SETTINGS(c->node, causal_conv)->taps, width = tensor_width(&c->in[CONV_X]);
    const struct tensor *dweight = &c->out[CONV_WEIGHT];

    for (int64_t span = 1; span < span_count(c); span++)
        add_sums(dweight->dtype, partial_sums(c, 0, back, 0), partial_sums(c, span, back, 0),
                 width);
    for (int64_t n = 0; n < width; n++) {
        void *to = element_at(dweight->data, dweight->dtype, (n + 1) * taps - 1 - back);

        zero_sums(dweight->dtype, to, 1);
        if (span_count(c))
            add_sums(dweight->dtype, to, partial_sums(c, 0, back, n), 1);
    }
}

static void causal_conv_grad(const struct backend *backend, const struct call *c)
{
#pragma omp parallel for num_threads(threads_for(backend, tensor_count(&c->out[0])))
    for (int64_t index = 0; index < task_count(c); index++)
        backward_task(start_task(c, index));
    if (c->node->out[CONV_WEIGHT])
        for (int64_t back = 0; back < SETTINGS(c->node, causal_conv)->taps; back++)
            add_partial_sums(c, back);
}

static struct workspace_size room(const struct call *c)
{
    int64_t bytes = c->node->out[CONV_WEIGHT] ? tensor_bytes(&c->out[CONV_WEIGHT]) : 0;

    return (struct workspace_size){.bytes = span_count(c) * bytes,
                                   .per_thread = sizeof(struct task)};
}

const struct kernel ISA(causal_conv)[] = {
    {.op = &op_causal_conv, .run = causal_conv, .workspace = room},
    {.op = &op_causal_conv_grad, .run = causal_conv_grad, .workspace = room},
    {0},
};
