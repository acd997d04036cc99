/* tables.c: kernels that look rows up or add them in: bias, position and embedding. */
#include "backend/cpu/isa/exact/sums.h"
#include "ops/embedding.h"
#include "ops/linear.h"
#include "ops/positions/position.h"

/* y[row] = x[row] + table[the row's position], or table[0] if `positions` is NULL. */
static void add_rows(const struct backend *backend, const struct call *c,
                     const struct tensor *positions)
{
    int64_t rows = tensor_rows(&c->in[0]), width = tensor_width(&c->in[0]);

#pragma omp parallel for num_threads(threads_for(backend, rows *width)) schedule(static)
    for (int64_t row = 0; row < rows; row++) {
        int64_t entry_at = positions ? position_of_row(&c->in[0], positions, row) * width : 0;

        for (int64_t n = 0; n < width; n += CHUNK) {
            float spare[3][CHUNK];
            int64_t count = MIN(CHUNK, width - n), at = row * width + n;
            const float *x = read_floats(&c->in[0], at, count, spare[0]);
            const float *entry = read_floats(&c->in[1], entry_at + n, count, spare[1]);
            float *y = begin_write(&c->out[0], at, spare[2]);

#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                y[i] = x[i] + entry[i];
            end_write(&c->out[0], at, count, y);
        }
    }
}

static void bias(const struct backend *backend, const struct call *c)
{
    add_rows(backend, c, NULL);
}

static void position(const struct backend *backend, const struct call *c)
{
    add_rows(backend, c, &c->in[2]);
}

static int64_t local_row(const struct tensor *ids, int64_t index, const struct tensor *table)
{
    return ((const int32_t *)ids->data)[index] - table->box.at[0].begin;
}

static void embedding(const struct backend *backend, const struct call *c)
{
    const struct tensor *table = &c->in[1], *y = &c->out[0];
    int64_t rows = tensor_rows(y), width = tensor_width(y);

#pragma omp parallel for num_threads(threads_for(backend, rows *width)) schedule(static)
    for (int64_t row = 0; row < rows; row++)
        for (int64_t n = 0; n < width; n += CHUNK) {
            static const float zeros[CHUNK];
            float spare[CHUNK];
            int64_t count = MIN(CHUNK, width - n), entry = local_row(&c->in[0], row, table);
            bool held = entry >= 0 && entry < tensor_dim(table, 0);

            ISA(narrow)
            (held ? read_floats(table, entry * width + n, count, spare) : zeros, count, y->dtype,
             element_at(y->data, y->dtype, row * width + n));
        }
}

/* Gives the calling thread its rows of the table's gradient, zeroed unless the call accumulates.
 * With one writer for each row, sums have the same order whatever the thread count. */
static struct range own_table_rows(const struct call *c)
{
    const struct tensor *table = &c->out[0];
    struct range rows = own_share(tensor_dim(table, 0));
    int64_t width = tensor_width(table);

    if (!c->accumulate)
        zero_sums(table->dtype, element_at(table->data, table->dtype, rows.begin * width),
                  range_size(rows) * width);
    return rows;
}

/* Every token may come to one entry. */
static struct adder table_adder(const struct call *c, const struct tensor *dy)
{
    return adder_for(c, 0, batch_elements(c, dy) / (double)shape_width(dy->shape));
}

static void add_to_table(const struct call *c, const struct adder *adder, int64_t entry,
                         const struct tensor *dy, int64_t row)
{
    const struct tensor *table = &c->out[0];
    int64_t width = tensor_width(dy);
    float spare[CHUNK];

    for (int64_t n = 0; n < width; n += CHUNK) {
        int64_t count = MIN(CHUNK, width - n);

        add_terms(adder, element_at(table->data, table->dtype, entry * width + n),
                  read_floats(dy, row * width + n, count, spare), count);
    }
}

static void embedding_grad(const struct backend *backend, const struct call *c)
{
    const struct adder adder = table_adder(c, &c->in[1]);

#pragma omp parallel num_threads(threads_for(backend, tensor_count(&c->out[0])))
    {
        struct range own = own_table_rows(c);

        for (int64_t row = 0, rows = tensor_count(&c->in[0]); row < rows; row++) {
            int64_t entry = local_row(&c->in[0], row, &c->out[0]);

            if (entry >= own.begin && entry < own.end)
                add_to_table(c, &adder, entry, &c->in[1], row);
        }
    }
}

static void position_grad(const struct backend *backend, const struct call *c)
{
    const struct tensor *dy = &c->in[0];
    const struct adder adder = table_adder(c, dy);

#pragma omp parallel num_threads(threads_for(backend, tensor_count(dy)))
    {
        struct range own = own_table_rows(c);

        for (int64_t row = 0, rows = tensor_rows(dy); row < rows; row++) {
            int64_t entry = position_of_row(dy, &c->in[1], row);

            if (entry >= own.begin && entry < own.end)
                add_to_table(c, &adder, entry, dy, row);
        }
    }
}

const struct kernel ISA(tables)[] = {
    {.op = &op_bias, .run = bias},
    {.op = &op_position, .run = position},
    {.op = &op_position_grad, .run = position_grad},
    {.op = &op_embedding, .run = embedding},
    {.op = &op_embedding_grad, .run = embedding_grad},
    {0},
};
