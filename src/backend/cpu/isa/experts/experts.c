/* experts.c: the experts' products, a block of one expert's rows at a time.
 *
 * All threads share each product, so an expert that gets every token takes no longer for each.
 * Tokens are gathered a block at a time, and results go back to their tokens as they are made. */
#include "backend/cpu/isa/exact/leaves.h"
#include "backend/cpu/isa/exact/sums.h"
#include "backend/cpu/isa/experts/rows.h"
#include "backend/cpu/isa/functions.h"
#include "backend/cpu/isa/lanes.h"

enum {
    BLOCK_ROWS = 1536,   /* enough to repay packing the weights */
    ONEDNN_MULTIPLE = 96 /* of rows: oneDNN compiles a kernel for each shape, and we keep few */
};

static const struct matrix NO_MATRIX;

/* One kernel's work. An epilogue is given the first member, and so finds the rest. */
struct work {
    struct call call;
    const struct backend *backend;
    struct sorted_picks sorted;
    int64_t width, size; /* of a token, and of a hidden row */

    /* For a block: its tokens; its hidden rows or their gradients; its results. */
    struct matrix tokens, hidden, results;
    void *sums; /* of the results, by token */
    struct adapters_room adapters;
    int64_t workspace_bytes;

    /* Under train.exact. The second counts in picks. Results are exact, unless an adapter adds to
     * them: then the hidden features are whole, and a pick's result is one leaf for the adder. */
    struct depth_leaves feature_leaves, row_leaves;
    struct adder adder;

    int64_t expert; /* among those held */
    struct range rows;
};

static void find_leaves(struct work *w)
{
    const struct call *c = &w->call;
    int64_t top = w->sorted.groups.top;

    w->feature_leaves = leaves_of_features(c, 'f', hidden_rows_of(c));
    w->feature_leaves.count *= 2 * (double)top; /* dx has the gate's and up's */
    w->row_leaves = leaves_of_rows(c, &c->in[EXPERTS_TOKENS]);
    w->row_leaves.size *= top;
    w->row_leaves.period *= top;
    w->row_leaves.places = w->sorted.sources;
}

static struct work work_of(const struct backend *backend, const struct call *c)
{
    const struct tensor *x = &c->in[EXPERTS_TOKENS];
    bool is_forward = c->node->op == &op_experts;
    int output = is_forward ? EXPERTS_Y : EXPERTS_DX;
    const struct tensor *result = &c->out[output];
    const struct tensor *rows = hidden_rows_of(c);
    int64_t block = MIN(BLOCK_ROWS, tensor_rows(x));
    struct carving room = {.memory = c->workspace};
    struct work w = {
        .call = *c, .backend = backend, .width = tensor_width(x), .size = tensor_width(rows)};

    w.sorted = ISA(sort_picks)(c, &room);
    w.tokens = carve_matrix(&room, block, w.width, x->dtype);
    if (c->in[EXPERTS_GATE].shape)
        w.hidden = carve_matrix(&room, block, w.size, is_forward ? rows->dtype : DTYPE_F32);
    if (result->shape) {
        w.results = carve_matrix(&room, block, w.width,
                                 experts_have_adapters(c->node) ? DTYPE_F32 : type_of_sums(result));
        w.sums = ISA(carve_sums)(result, &room);
    }
    w.adapters = carve_for_adapters(&room, c, block);
    w.workspace_bytes = room.bytes;
    if (backend && c->node->leaves) {
        find_leaves(&w);
        w.adder = adder_for(c, output, (double)w.sorted.groups.top);
    }
    return w;
}

static struct workspace_size workspace(const struct call *c)
{
    struct call sizes = *c;

    sizes.workspace = NULL;
    return (struct workspace_size){.bytes = work_of(NULL, &sizes).workspace_bytes,
                                   .per_thread = ISA(gemm_workspace)(c).per_thread};
}

static bool has_onednn(const struct work *w)
{
    return ((const struct cpu_state *)w->backend->state)->onednn != NULL;
}

/* How many of the rows that are left make the next block. Weights' gradients need whole leaves. */
static int64_t next_count(const struct work *w, int64_t left)
{
    int64_t begin = w->rows.end, count = ceil_div(left, ceil_div(left, BLOCK_ROWS));

    if (has_onednn(w) && count > ONEDNN_MULTIPLE)
        return count - count % ONEDNN_MULTIPLE;
    if (!w->row_leaves.places || count == left)
        return count;
    return end_of_leaf(&w->row_leaves, begin + MIN(count, BLOCK_ROWS - MOST_LEAF) - 1,
                       begin + left) -
           begin;
}

/* Moves on to the next block that has rows, and gathers its tokens. False after the last. */
static bool next_block(struct work *w)
{
    int64_t held = range_size(w->sorted.groups.held);

    while (w->expert < held && w->rows.end == w->sorted.starts[w->expert + 1])
        w->expert++;
    if (w->expert == held)
        return false;

    int64_t count = next_count(w, w->sorted.starts[w->expert + 1] - w->rows.end);
    w->rows = (struct range){w->rows.end, w->rows.end + count};
    ISA(gather_tokens)(w->backend, &w->sorted, w->rows, &w->call.in[EXPERTS_TOKENS], w->tokens);
    return true;
}

/* Then calls `follow`, if it is set, on each span of the result, which has no gaps. */
static void multiply(const struct work *w, struct product p, span_fn *follow)
{
    const struct epilogue epilogue = {.call = &w->call, .on_c = follow};

    if (p.m == 0 || p.n == 0)
        return;
    if (!has_onednn(w) || range_size(w->rows) % ONEDNN_MULTIPLE != 0) {
        p.epilogue = follow ? &epilogue : NULL;
        ISA(gemm)(w->backend, &w->call, &p);
        return;
    }
    ISA(multiply)(w->backend, &w->call, p);
    if (!follow)
        return;
#pragma omp parallel for num_threads(threads_for(w->backend, p.m *p.n)) schedule(static)
    for (int64_t row = 0; row < p.m; row++)
        for (int64_t column = 0; column < p.n; column += CHUNK)
            follow(&w->call, row * p.n + column, MIN(CHUNK, p.n - column));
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
                        .b = expert_matrix(weights, w->expert),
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
        int64_t first = first_mask_index(&masks, token, w->sorted.groups.held.begin + w->expert);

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
    multiply(w, p, NULL);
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
    multiply(w, plus(p, addend), NULL);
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
    int64_t first = w->rows.begin * w->size + at;
    float spare[3][CHUNK], weight = weight_of_row(w, w->rows.begin + at / w->size);
    const float *gate = read_floats(&c->out[EXPERTS_GATED], first, count, spare[0]);
    const float *up = read_floats(&c->out[EXPERTS_UPPED], first, count, spare[1]);
    float *out = begin_write(&hidden, at, spare[2]);

#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        out[i] = weight * (gate[i] * fast_sigmoid(gate[i]) * up[i]);
    end_write(&hidden, at, count, out);
}

/* An expert has a token only once, so no two threads add to the same sum. */
static void add_to_tokens(const struct call *c, int64_t at, int64_t count)
{
    const struct work *w = (const struct work *)c;
    int64_t token = token_of_row(&w->sorted, w->rows.begin + at / w->width);
    void *sums = element_at(w->sums, adder_is_exact(&w->adder) ? DTYPE_EXACT : DTYPE_F32,
                            token * w->width + at % w->width);

    if (w->results.dtype == DTYPE_EXACT)
        add_integers(sums, (const int64_t *)w->results.data + at, count);
    else
        add_terms(&w->adder, sums, (const float *)w->results.data + at, count);
}

static void forward(const struct backend *backend, const struct call *c)
{
    struct work w = work_of(backend, c);

    ISA(clear_sums)(backend, &c->out[EXPERTS_Y], w.sums);
    while (w.size > 0 && next_block(&w)) {
        struct matrix gated = block_of(&w, &c->out[EXPERTS_GATED]);
        struct matrix upped = block_of(&w, &c->out[EXPERTS_UPPED]);
        struct matrix kept = dropped(&w, EXPERTS_GATE, w.tokens, w.adapters.dropped);

        multiply(&w, forward_product(&w, EXPERTS_GATE, w.tokens, kept, gated), NULL);
        multiply(&w, forward_product(&w, EXPERTS_UP, w.tokens, kept, upped), activate);
        kept = dropped(&w, EXPERTS_DOWN, w.hidden, w.adapters.dropped);
        multiply(&w, forward_product(&w, EXPERTS_DOWN, w.hidden, kept, w.results), add_to_tokens);
    }
    ISA(round_sums)(backend, &c->out[EXPERTS_Y], w.sums);
}

/* Also adds to the gradient of the row's weight. */
static void differentiate_row(const struct work *w, const struct adder *adder, int64_t row)
{
    const struct call *c = &w->call;
    float spare[5][CHUNK], weight = weight_of_row(w, row);
    const struct tensor *dweights = &c->out[EXPERTS_DWEIGHTS];
    int64_t span = adder_is_exact(adder) ? w->feature_leaves.size : CHUNK;

    for (int64_t f = 0; f < w->size; f += span) {
        int64_t at = row * w->size + f, count = MIN(span, w->size - f);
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
    multiply(w, plus(by_expert(w, w->tokens, EXPERTS_DOWN, false, w->hidden), sum), NULL);
}

static void add_to_dx(const struct work *w)
{
    struct matrix dgated = block_of(w, &w->call.out[EXPERTS_DGATED]);
    struct matrix dupped = block_of(w, &w->call.out[EXPERTS_DUPPED]);
    struct matrix sum = adapted(w, EXPERTS_GATE, dgated, false, w->results, NO_MATRIX);

    sum = adapted(w, EXPERTS_UP, dupped, false, w->results, sum);
    sum = dropped(w, EXPERTS_GATE, sum, sum.data);
    multiply(w, plus(by_expert(w, dgated, EXPERTS_GATE, false, w->results), sum), NULL);
    multiply(w, plus(by_expert(w, dupped, EXPERTS_UP, false, w->results), w->results),
             add_to_tokens);
}

static void input_grad(const struct backend *backend, const struct call *c)
{
    const struct tensor *dx = &c->out[EXPERTS_DX];
    const struct tensor *dweights = &c->out[EXPERTS_DWEIGHTS];
    struct work w = work_of(backend, c);
    const struct adder adder = adder_for(c, EXPERTS_DWEIGHTS, w.feature_leaves.count);

    ISA(clear_sums)(backend, dweights, dweights->data);
    if (dx->shape)
        ISA(clear_sums)(backend, dx, w.sums);
    while (w.size > 0 && next_block(&w)) {
        find_dhidden(&w);
#pragma omp parallel for num_threads(threads_for(backend, range_size(w.rows) * w.size)) \
    schedule(static)
        for (int64_t row = w.rows.begin; row < w.rows.end; row++)
            differentiate_row(&w, &adder, row);
        if (dx->shape)
            add_to_dx(&w);
    }
    if (dx->shape)
        ISA(round_sums)(backend, dx, w.sums);
}

static void clear_unpicked(const struct work *w, const struct tensor *out)
{
    for (int64_t e = 0; e < tensor_dim(out, 0) && tensor_count(out) && !w->call.accumulate; e++)
        if (range_size(rows_of_group(&w->sorted, e)) == 0)
            zero_sums(out->dtype, matrix_at(expert_matrix(out, e), 0, 0),
                      tensor_dim(out, 1) * tensor_dim(out, 2));
}

/* Adds the block's share to the gradient of the expert's matrix, from both sides of its product. */
static void add_to_gradient(const struct work *w, const struct tensor *out, struct matrix dresult,
                            struct matrix input)
{
    struct product p = {.m = tensor_dim(out, 1),
                        .n = tensor_dim(out, 2),
                        .k = range_size(w->rows),
                        .a = matrix_transposed(dresult),
                        .b = input,
                        .c = expert_matrix(out, w->expert)};
    struct depth_leaves leaves = w->row_leaves;

    if (leaves.places) {
        leaves.places += w->rows.begin;
        p.leaves = &leaves;
    }
    if (w->call.accumulate || w->rows.begin > w->sorted.starts[w->expert])
        p.addend = p.c;
    multiply(w, p, NULL);
}

static void weight_grad(const struct backend *backend, const struct call *c)
{
    bool is_down = c->node->op == &op_experts_down_grad;
    struct work w = work_of(backend, c);

    clear_unpicked(&w, &c->out[0]);
    while (tensor_count(&c->out[0]) > 0 && next_block(&w)) {
        struct matrix rows = block_of(&w, &c->in[EXPERTS_ROWS]);

        add_to_gradient(&w, &c->out[0], is_down ? w.tokens : rows, is_down ? rows : w.tokens);
    }
}

static void adapter_grad(const struct backend *backend, const struct call *c)
{
    const struct tensor *da = &c->out[EXPERTS_DA], *db = &c->out[EXPERTS_DB];
    int stack = adapted_stack(c);
    struct work w = work_of(backend, c);

    clear_unpicked(&w, da);
    clear_unpicked(&w, db);
    while (next_block(&w)) {
        struct matrix rows = block_of(&w, &c->in[EXPERTS_ROWS]);
        struct matrix dresult = stack == EXPERTS_DOWN ? w.tokens : rows;
        struct matrix input =
            dropped(&w, stack, stack == EXPERTS_DOWN ? rows : w.tokens, w.adapters.dropped);

        add_to_gradient(&w, db, dresult, narrowed(&w, stack, input, true));
        add_to_gradient(&w, da, narrowed(&w, stack, dresult, false), input);
    }
}

const struct kernel ISA(experts)[] = {
    {.op = &op_experts, .run = forward, .workspace = workspace},
    {.op = &op_experts_input_grad, .run = input_grad, .workspace = workspace},
    {.op = &op_experts_weight_grad, .run = weight_grad, .workspace = workspace},
    {.op = &op_experts_down_grad, .run = weight_grad, .workspace = workspace},
    {.op = &op_experts_adapter_grad, .run = adapter_grad, .workspace = workspace},
    {.op = &op_experts_down_adapter_grad, .run = adapter_grad, .workspace = workspace},
    {0},
};
