/* work.c: lays out the experts' workspace, and goes through their blocks. */
#include "backend/cpu/isa/experts/work.h"

#include "backend/cpu/isa/exact/leaves.h"

enum {
    MOST_BLOCK_ROWS = 1536, /* enough to repay packing the weights */
    LEAST_BLOCK_ROWS = 2 * MOST_LEAF,
    OWN_BLOCK_ELEMENTS = 1 << 21, /* of the tokens and hidden rows that one thread has room for */
    ROUND_ELEMENTS = 1 << 24,     /* of results: a round should have blocks for many threads */
    ONEDNN_MULTIPLE = 96 /* of rows: oneDNN compiles a kernel for each shape, and we keep few */
};

static int64_t own_block_rows(const struct work *w)
{
    return MIN(OWN_BLOCK_ELEMENTS / MAX(w->width + w->ffn, 1), MOST_BLOCK_ROWS);
}

/* If so, each thread's workspace has room for one. If not, the shared workspace has. */
static bool block_fits_a_thread(const struct work *w)
{
    return own_block_rows(w) >= LEAST_BLOCK_ROWS;
}

static void carve_block(struct work *w, struct carving *room)
{
    const struct call *c = &w->call;
    const struct tensor *x = &c->in[EXPERTS_TOKENS];
    int64_t rows = MIN(w->block_rows, tensor_rows(x));

    w->tokens = carve_matrix(room, rows, w->width, x->dtype);
    if (c->in[EXPERTS_GATE].shape)
        w->hidden = carve_matrix(room, rows, w->ffn,
                                 c->node->op == &op_experts ? hidden_rows_of(c)->dtype : DTYPE_F32);
    w->adapters = carve_for_adapters(room, c, rows);
}

/* At call.thread_workspaces, after what products need there. Gives the size of both. */
static int64_t carve_own_block(struct work *w)
{
    struct carving own = {.memory = w->call.thread_workspaces};

    carve(&own, ISA(gemm_workspace)(&w->call).per_thread);
    if (block_fits_a_thread(w))
        carve_block(w, &own);
    return own.bytes;
}

static struct work lay_out(const struct call *c, struct workspace_size *size)
{
    const struct tensor *result = &c->out[c->node->op == &op_experts ? EXPERTS_Y : EXPERTS_DX];
    struct carving room = {.memory = c->workspace};
    struct work w = {.call = *c,
                     .width = tensor_width(&c->in[EXPERTS_TOKENS]),
                     .ffn = tensor_width(hidden_rows_of(c))};

    w.sorted = ISA(sort_picks)(c, &room);
    w.block_rows = block_fits_a_thread(&w) ? own_block_rows(&w) : MOST_BLOCK_ROWS;
    w.round_rows = block_fits_a_thread(&w) ? ROUND_ELEMENTS / MAX(w.width, 1) : w.block_rows;
    if (result->shape) {
        w.results = carve_matrix(&room, MIN(w.round_rows, most_rows(&w.sorted.groups)), w.width,
                                 experts_have_adapters(c->node) ? DTYPE_F32 : type_of_sums(result));
        w.sums = ISA(carve_sums)(result, &room);
    }
    if (!block_fits_a_thread(&w))
        carve_block(&w, &room);
    size->bytes = room.bytes;
    size->per_thread = carve_own_block(&w);
    return w;
}

struct workspace_size ISA(experts_workspace)(const struct call *c)
{
    struct call sizes = *c;
    struct workspace_size size;

    sizes.workspace = sizes.thread_workspaces = NULL;
    lay_out(&sizes, &size);
    return size;
}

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

struct work ISA(experts_work)(const struct backend *backend, const struct call *c)
{
    struct work w = lay_out(c, &(struct workspace_size){0});

    w.backend = backend;
    if (w.ffn > 0) /* else there is nothing to multiply */
        w.round = all_rows(&w.sorted);
    if (c->node->leaves)
        find_leaves(&w);
    return w;
}

static bool has_onednn(const struct work *w)
{
    return ((const struct cpu_state *)w->backend->state)->onednn != NULL;
}

/* Where the block that starts at that row of the task ends. Weights' gradients need whole leaves.
 */
static int64_t end_of_block(const struct work *w, int64_t begin)
{
    int64_t left = w->task.rows.end - begin, count = ceil_div(left, ceil_div(left, w->block_rows));

    if (has_onednn(w) && count > ONEDNN_MULTIPLE)
        return begin + count - count % ONEDNN_MULTIPLE;
    if (!w->row_leaves.places || count == left)
        return begin + count;
    return end_of_leaf(&w->row_leaves, begin + MIN(count, w->block_rows - MOST_LEAF) - 1,
                       begin + left);
}

static void take_tasks(struct work w, struct dealer *dealer, block_fn *run)
{
    while (ISA(deal_task)(dealer, &w.task))
        for (int64_t row = w.task.rows.begin; row < w.task.rows.end; row = w.rows.end) {
            w.rows = (struct range){row, end_of_block(&w, row)};
            ISA(gather_tokens)(w.backend, &w.sorted, w.rows, &w.call.in[EXPERTS_TOKENS], w.tokens);
            run(&w);
        }
}

static struct dealer dealer_of(const struct work *w, enum cut cut, int threads)
{
    return (struct dealer){
        .sorted = &w->sorted, .rows = w->round, .features = w->ffn, .cut = cut, .threads = threads};
}

void ISA(for_each_shared_block)(const struct work *w, block_fn *run)
{
    struct dealer dealer = dealer_of(w, CUT_ROWS, 1);

    take_tasks(*w, &dealer, run);
}

static void run_round(const struct work *w, enum cut cut, block_fn *run)
{
    int threads = w->backend->threads;
    struct dealer dealer = dealer_of(w, cut, threads);

    if (!block_fits_a_thread(w) || has_onednn(w) || !ISA(is_worth_dealing)(&dealer)) {
        ISA(for_each_shared_block)(w, run);
        return;
    }
#pragma omp parallel num_threads(threads)
    {
        struct backend alone = *w->backend;
        struct work own = *w;

        alone.threads = 1;
        own.backend = &alone;
        own.call.thread_workspaces = (char *)own_workspace(&w->call);
        carve_own_block(&own);
        take_tasks(own, &dealer, run);
    }
}

void ISA(for_each_block_of_features)(const struct work *w, block_fn *run)
{
    run_round(w, CUT_FEATURES, run);
}

/* With the last expert that fits, or else after an even share of the one that does not. */
static int64_t end_of_round(const struct work *w, int64_t begin)
{
    const int64_t *next = w->sorted.starts, all = all_rows(&w->sorted).end;

    if (all - begin <= w->round_rows)
        return all;
    while (*next - begin <= w->round_rows)
        next++;
    if (next[-1] > begin)
        return next[-1];
    return begin + ceil_div(*next - begin, ceil_div(*next - begin, w->round_rows));
}

void ISA(for_each_block_of_rows)(const struct work *work, int output, block_fn *run)
{
    const struct tensor *result = &work->call.out[output];
    struct work w = *work;

    if (!result->shape) {
        run_round(&w, CUT_ROWS, run);
        return;
    }

    const struct adder adder = adder_for(&w.call, output, (double)w.sorted.groups.top);
    ISA(clear_sums)(w.backend, result, w.sums.data);
    for (int64_t row = 0; row < work->round.end; row = w.round.end) {
        w.round = (struct range){row, end_of_round(&w, row)};
        run_round(&w, CUT_ROWS, run);
        ISA(add_to_tokens)(w.backend, &w.sorted, w.round, w.results, &adder, w.sums);
    }
    ISA(round_sums)(w.backend, result, w.sums.data);
}

void ISA(block_product)(const struct work *w, struct product p)
{
    const struct epilogue *epilogue = p.epilogue;

    if (p.m == 0 || p.n == 0)
        return;
    if (!has_onednn(w) || range_size(w->rows) % ONEDNN_MULTIPLE != 0) {
        ISA(gemm)(w->backend, &w->call, &p);
        return;
    }
    p.epilogue = NULL;
    ISA(multiply)(w->backend, &w->call, p);
    if (!epilogue)
        return;
#pragma omp parallel for num_threads(threads_for(w->backend, p.m *p.n)) schedule(static)
    for (int64_t row = 0; row < p.m; row++)
        for (int64_t column = 0; column < p.n; column += CHUNK)
            epilogue->on_c(epilogue->call, row * p.n + column, MIN(CHUNK, p.n - column));
}
