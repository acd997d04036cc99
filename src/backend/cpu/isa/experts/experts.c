/* experts.c: the experts' products and their gradients, for one block of rows. */
#include "backend/cpu/isa/exact/sums.h"
#include "backend/cpu/isa/experts/work.h"
#include "backend/cpu/isa/functions.h"
#include "backend/cpu/isa/lanes.h"

static const struct matrix NO_MATRIX;

static struct matrix results_of(const struct work *w)
{
    return matrix_from(w->results, w->rows.begin - w->round.begin, 0);
}

static struct matrix block_of(const struct work *w, const struct tensor *rows)
{
    return matrix_from(matrix_of(rows), w->rows.begin, 0);
}

/* The block's rows times the expert's matrix. */
static struct product by_expert(const struct work *w, struct matrix rows, int stack,
                                bool transposed, struct matrix result)
{
    const struct tensor *weights = &w->call.in[stack];
    struct product p = {.m = range_size(w->rows),
                        .n = tensor_dim(weights, transposed ? 1 : 2),
                        .k = tensor_dim(weights, transposed ? 2 : 1),
                        .a = rows,
                        .b = expert_matrix(weights, w->task.expert),
                        .c = result};

    p.b.transposed = transposed;
    if (result.dtype == DTYPE_EXACT)
        p.leaves = &w->feature_leaves;
    return p;
}

static struct product plus(struct product p, struct matrix addend)
{
    p.addend = addend;
    return p;
}

static void scale_span(const struct tensor *from, const struct tensor *to, int64_t at,
                       int64_t count, const float *factors)
{
    float spare[2][CHUNK], *y = begin_write(to, at, spare[0]);
    const float *x = read_floats(from, at, count, spare[1]);

#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        y[i] = x[i] * factors[i];
    end_write(to, at, count, y);
}

/* The block's rows under the stack's dropout. They lie in `room`, which may be where they were. */
static struct matrix dropped(const struct work *w, int stack, struct matrix rows, void *room)
{
    const struct adapter_masks masks = adapter_masks_of(&w->call, stack);
    const struct tensor from = {.data = rows.data, .dtype = rows.dtype};
    const struct tensor to = {.data = room, .dtype = rows.dtype};

    if (masks.p == 0)
        return rows;

    const struct random_stream stream = dropout_stream(&w->call);
#pragma omp parallel for num_threads(threads_for(w->backend, range_size(w->rows) * rows.stride)) \
    schedule(static)
    for (int64_t row = 0; row < range_size(w->rows); row++) {
        int64_t token = batch_token(&w->call, token_of_row(&w->sorted, w->rows.begin + row));
        int64_t first =
            first_mask_index(&masks, token, w->sorted.groups.held.begin + w->task.expert);

        for (int64_t k = 0; k < rows.stride; k += CHUNK) {
            int64_t at = row * rows.stride + k, count = MIN(CHUNK, rows.stride - k);
            float factors[CHUNK];

            ISA(dropout_factors)(stream, masks.p, first + k, count, factors);
            scale_span(&from, &to, at, count, factors);
        }
    }
    rows.data = room;
    return rows;
}

/* The block's rows times the adapter's factor, and its A; or on the way back, its B. */
static struct matrix narrowed(const struct work *w, int stack, struct matrix rows, bool is_forward)
{
    struct matrix narrow = narrow_rows(&w->call, stack, w->adapters);
    const struct tensor all = {.data = narrow.data, .dtype = narrow.dtype};
    int64_t total = range_size(w->rows) * narrow.stride;
    struct product p =
        by_expert(w, rows, is_forward ? experts_a(stack) : experts_b(stack), is_forward, narrow);
    struct adder adder;
    float factors[CHUNK];

    if (w->call.node->leaves) { /* an adapter's gradient makes both kinds */
        adder = exact_adder(&w->call, is_forward ? SUM_ACTIVATION : SUM_GRADIENT,
                            (double)ceil_div(p.k, MOST_LEAF));
        p.adder = &adder;
    }
    ISA(block_product)(w, p);
    for (int i = 0; i < CHUNK; i++)
        factors[i] = (float)adapter_factor(&w->call, stack);
    for (int64_t at = 0; at < total; at += CHUNK)
        scale_span(&all, &all, at, MIN(CHUNK, total - at), factors);
    return narrow;
}

/* Gives the addend, plus what any adapter of the stack makes of the rows; that is in `result`. */
static struct matrix adapted(const struct work *w, int stack, struct matrix rows, bool is_forward,
                             struct matrix result, struct matrix addend)
{
    if (!has_adapter(&w->call, stack))
        return addend;

    struct product p =
        by_expert(w, narrowed(w, stack, rows, is_forward),
                  is_forward ? experts_b(stack) : experts_a(stack), is_forward, result);
    ISA(block_product)(w, plus(p, addend));
    return result;
}

/* `for_adapter` are the rows after dropout. */
static struct product forward_product(const struct work *w, int stack, struct matrix rows,
                                      struct matrix for_adapter, struct matrix result)
{
    return plus(by_expert(w, rows, stack, true, result),
                adapted(w, stack, for_adapter, true, result, NO_MATRIX));
}

static float weight_of_row(const struct work *w, int64_t row)
{
    return ((const float *)w->call.in[EXPERTS_WEIGHTS].data)[w->sorted.sources[row]];
}

static void activate(const struct call *c, int64_t at, int64_t count)
{
    const struct work *w = (const struct work *)c;
    const struct tensor hidden = {.data = w->hidden.data, .dtype = w->hidden.dtype};
    int64_t first = w->rows.begin * w->ffn + at;
    float spare[3][CHUNK], weight = weight_of_row(w, w->rows.begin + at / w->ffn);
    const float *gate = read_floats(&c->out[EXPERTS_GATED], first, count, spare[0]);
    const float *up = read_floats(&c->out[EXPERTS_UPPED], first, count, spare[1]);
    float *out = begin_write(&hidden, at, spare[2]);

#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        out[i] = weight * (gate[i] * fast_sigmoid(gate[i]) * up[i]);
    end_write(&hidden, at, count, out);
}

static void forward_block(const struct work *w)
{
    struct matrix gated = block_of(w, &w->call.out[EXPERTS_GATED]);
    struct matrix upped = block_of(w, &w->call.out[EXPERTS_UPPED]);
    struct matrix kept = dropped(w, EXPERTS_GATE, w->tokens, w->adapters.dropped);
    const struct epilogue activation = {
        .call = &w->call, .on_c = activate, .beside_c = {gated.data, w->hidden.data}};

    ISA(block_product)(w, forward_product(w, EXPERTS_GATE, w->tokens, kept, gated));

    struct product up = forward_product(w, EXPERTS_UP, w->tokens, kept, upped);
    up.epilogue = &activation;
    ISA(block_product)(w, up);
    kept = dropped(w, EXPERTS_DOWN, w->hidden, w->adapters.dropped);
    ISA(block_product)(w, forward_product(w, EXPERTS_DOWN, w->hidden, kept, results_of(w)));
}

static void forward(const struct backend *backend, const struct call *c)
{
    const struct work w = ISA(experts_work)(backend, c);

    ISA(for_each_block_of_rows)(&w, EXPERTS_Y, forward_block);
}

/* Also adds to the gradient of the row's weight. */
static void differentiate_row(const struct work *w, const struct adder *adder, int64_t row)
{
    const struct call *c = &w->call;
    float spare[5][CHUNK], weight = weight_of_row(w, row);
    const struct tensor *dweights = &c->out[EXPERTS_DWEIGHTS];
    int64_t span = adder_is_exact(adder) ? w->feature_leaves.size : CHUNK;

    for (int64_t f = 0; f < w->ffn; f += span) {
        int64_t at = row * w->ffn + f, count = MIN(span, w->ffn - f);
        const float *dhidden = matrix_at(w->hidden, row - w->rows.begin, f);
        const float *gate = read_floats(&c->in[EXPERTS_GATE_ROWS], at, count, spare[0]);
        const float *up = read_floats(&c->in[EXPERTS_UP_ROWS], at, count, spare[1]);
        float *hidden = begin_write(&c->out[EXPERTS_HIDDEN], at, spare[2]);
        float *dgate = begin_write(&c->out[EXPERTS_DGATED], at, spare[3]);
        float *dup = begin_write(&c->out[EXPERTS_DUPPED], at, spare[4]);
        float lanes[MOST_LANES] = {0};

        IN_LANES(count, {
            float s = fast_sigmoid(gate[i]), active = gate[i] * s, scaled = weight * dhidden[i];

            lanes[lane] = fused(dhidden[i], active * up[i], lanes[lane]);
            hidden[i] = weight * (active * up[i]);
            dgate[i] = scaled * up[i] * (s + active * (1 - s));
            dup[i] = scaled * active;
        });
        add_terms(adder, element_at(dweights->data, dweights->dtype, w->sorted.sources[row]),
                  &(float){lanes_total(lanes)}, 1);
        end_write(&c->out[EXPERTS_HIDDEN], at, count, hidden);
        end_write(&c->out[EXPERTS_DGATED], at, count, dgate);
        end_write(&c->out[EXPERTS_DUPPED], at, count, dup);
    }
}

static void find_dhidden(const struct work *w)
{
    struct matrix sum = adapted(w, EXPERTS_DOWN, w->tokens, false, w->hidden, NO_MATRIX);

    sum = dropped(w, EXPERTS_DOWN, sum, sum.data);
    ISA(block_product)(w, plus(by_expert(w, w->tokens, EXPERTS_DOWN, false, w->hidden), sum));
}

static void find_dx_rows(const struct work *w)
{
    struct matrix dgated = block_of(w, &w->call.out[EXPERTS_DGATED]);
    struct matrix dupped = block_of(w, &w->call.out[EXPERTS_DUPPED]);
    struct matrix results = results_of(w);
    struct matrix sum = adapted(w, EXPERTS_GATE, dgated, false, results, NO_MATRIX);

    sum = adapted(w, EXPERTS_UP, dupped, false, results, sum);
    sum = dropped(w, EXPERTS_GATE, sum, sum.data);
    ISA(block_product)(w, plus(by_expert(w, dgated, EXPERTS_GATE, false, results), sum));
    ISA(block_product)(w, plus(by_expert(w, dupped, EXPERTS_UP, false, results), results));
}

static void input_grad_block(const struct work *w)
{
    const struct adder adder = adder_for(&w->call, EXPERTS_DWEIGHTS, w->feature_leaves.count);

    find_dhidden(w);
#pragma omp parallel for num_threads(threads_for(w->backend, range_size(w->rows) * w->ffn)) \
    schedule(static)
    for (int64_t row = w->rows.begin; row < w->rows.end; row++)
        differentiate_row(w, &adder, row);
    if (w->call.out[EXPERTS_DX].shape)
        find_dx_rows(w);
}

static void input_grad(const struct backend *backend, const struct call *c)
{
    const struct work w = ISA(experts_work)(backend, c);
    const struct tensor *dweights = &c->out[EXPERTS_DWEIGHTS];

    ISA(clear_sums)(backend, dweights, dweights->data);
    ISA(for_each_block_of_rows)(&w, EXPERTS_DX, input_grad_block);
}

/* The gradients of experts that no block will write. */
static void clear_idle(const struct work *w, const struct tensor *out)
{
    for (int64_t e = 0; e < tensor_dim(out, 0) && tensor_count(out) && !w->call.accumulate; e++)
        if (range_size(range_overlap(rows_of_group(&w->sorted, e), w->round)) == 0)
            zero_sums(out->dtype, matrix_at(expert_matrix(out, e), 0, 0),
                      tensor_dim(out, 1) * tensor_dim(out, 2));
}

/* The block's share of the gradient of the expert's matrix, from both sides of its product. */
static struct product gradient_product(const struct work *w, const struct tensor *out,
                                       struct matrix dresult, struct matrix input)
{
    return (struct product){.m = tensor_dim(out, 1),
                            .n = tensor_dim(out, 2),
                            .k = range_size(w->rows),
                            .a = matrix_transposed(dresult),
                            .b = input,
                            .c = expert_matrix(out, w->task.expert)};
}

static void add_to_gradient(const struct work *w, struct product p)
{
    struct depth_leaves leaves = w->row_leaves;

    if (leaves.places) {
        leaves.places += w->rows.begin;
        p.leaves = &leaves;
    }
    if (w->call.accumulate || w->rows.begin > w->task.rows.begin)
        p.addend = p.c;
    ISA(block_product)(w, p);
}

/* Hidden features are the columns of down's matrix, and the rows of the others. */
static void weight_grad_block(const struct work *w)
{
    const struct tensor *out = &w->call.out[0];
    struct range features = w->task.features;
    struct matrix rows = matrix_from(block_of(w, &w->call.in[EXPERTS_ROWS]), 0, features.begin);
    struct product p;

    if (w->call.node->op == &op_experts_down_grad) {
        p = gradient_product(w, out, w->tokens, rows);
        p.n = range_size(features);
        p.c = matrix_from(p.c, 0, features.begin);
    } else {
        p = gradient_product(w, out, rows, w->tokens);
        p.m = range_size(features);
        p.c = matrix_from(p.c, features.begin, 0);
    }
    add_to_gradient(w, p);
}

static void weight_grad(const struct backend *backend, const struct call *c)
{
    const struct work w = ISA(experts_work)(backend, c);

    clear_idle(&w, &c->out[0]);
    if (tensor_count(&c->out[0]) > 0)
        ISA(for_each_block_of_features)(&w, weight_grad_block);
}

static void adapter_grad_block(const struct work *w)
{
    const struct tensor *da = &w->call.out[EXPERTS_DA], *db = &w->call.out[EXPERTS_DB];
    int stack = adapted_stack(&w->call);
    struct matrix rows = block_of(w, &w->call.in[EXPERTS_ROWS]);
    struct matrix dresult = stack == EXPERTS_DOWN ? w->tokens : rows;
    struct matrix input =
        dropped(w, stack, stack == EXPERTS_DOWN ? rows : w->tokens, w->adapters.dropped);

    add_to_gradient(w, gradient_product(w, db, dresult, narrowed(w, stack, input, true)));
    add_to_gradient(w, gradient_product(w, da, narrowed(w, stack, dresult, false), input));
}

/* These gradients sum over rows and over features, so no task could be cut. */
static void adapter_grad(const struct backend *backend, const struct call *c)
{
    const struct work w = ISA(experts_work)(backend, c);

    clear_idle(&w, &c->out[EXPERTS_DA]);
    clear_idle(&w, &c->out[EXPERTS_DB]);
    ISA(for_each_shared_block)(&w, adapter_grad_block);
}

const struct kernel ISA(experts)[] = {
    {.op = &op_experts, .run = forward, .workspace = ISA(experts_workspace)},
    {.op = &op_experts_input_grad, .run = input_grad, .workspace = ISA(experts_workspace)},
    {.op = &op_experts_weight_grad, .run = weight_grad, .workspace = ISA(experts_workspace)},
    {.op = &op_experts_down_grad, .run = weight_grad, .workspace = ISA(experts_workspace)},
    {.op = &op_experts_adapter_grad, .run = adapter_grad, .workspace = ISA(experts_workspace)},
    {.op = &op_experts_down_adapter_grad, .run = adapter_grad, .workspace = ISA(experts_workspace)},
    {0},
};
