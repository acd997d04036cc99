/* selftest_kernels.c: runs the nodes of models/every_op.cfg, general_ops.cfg and moe.cfg one by
 * one, at awkward sizes against the reference, and at large ones against the clock. */
#include <math.h>

#include "backend/host_view.h"
#include "backend/ref/ref.h"
#include "execute/executor.h"
#include "host/device_open.h"
#include "selftest/kernel_trial.h"
#include "selftest/selftest.h"
#include "weights/stored.h"

struct size {
    int batch, positions, vocab, width, head;
    int mp, dp, ep; /* 0 means 1 */
    int experts;    /* 0 unless it is a model of experts, whose size is then 2 * head */
    int rank;       /* of an adapter on those; or 0 */
    bool has_documents, is_packed, has_pairs, is_general;
    bool is_o2;           /* in bf16, which is otherwise tried at O1; fp16 always is at O2 */
    enum storage storage; /* of two layers, which are then frozen */
};

/* Uneven and empty pieces; an odd vocabulary; shapes that cuDNN takes; wide rows; many blocks.
 * A size with wide heads needs about ten positions: an error is measured against its output's
 * largest element, and with fewer, a rank's few gradients of decays may all nearly cancel. */
static const struct size awkward[] = {
    {.batch = 1, .positions = 7, .vocab = 13, .width = 10, .head = 4, .mp = 3, .dp = 2},
    {.batch = 1,
     .positions = 11,
     .vocab = 5,
     .width = 150,
     .head = 38,
     .mp = 2,
     .storage = STORAGE_NF4},
    {.batch = 2, .positions = 8, .vocab = 1201, .width = 64, .head = 8},
    {.batch = 2, .positions = 64, .vocab = 13, .width = 24, .head = 16, .mp = 3},
    {.batch = 1, .positions = 3, .vocab = 2100, .width = 11, .head = 4},
    {.batch = 3, .positions = 13, .vocab = 9, .width = 328, .head = 8, .is_o2 = true},
    {.batch = 1, .positions = 5, .vocab = 32771, .width = 8, .head = 8, .is_o2 = true},
    {.batch = 1, .positions = 131, .vocab = 5, .width = 8, .head = 72},
    {.batch = 1, .positions = 3, .vocab = 3, .width = 8200, .head = 2, .is_o2 = true},
    {.batch = 1, .positions = 259, .vocab = 5, .width = 6, .head = 2},
    {.batch = 1, .positions = 2, .vocab = 5, .width = 2060, .head = 2, .storage = STORAGE_INT8},
    {.batch = 3, .positions = 20, .vocab = 5, .width = 9, .head = 8, .has_documents = true},
    {.batch = 2, .positions = 70, .vocab = 5, .width = 9, .head = 8, .mp = 3, .is_packed = true},
    {.batch = 2, .positions = 5, .vocab = 5, .width = 9, .head = 2, .mp = 2, .experts = 5, .ep = 3},
    {.batch = 2,
     .positions = 37,
     .vocab = 5,
     .width = 16,
     .head = 8,
     .experts = 6,
     .is_packed = true},
    {.batch = 2,
     .positions = 5,
     .vocab = 5,
     .width = 9,
     .head = 2,
     .mp = 2,
     .experts = 5,
     .ep = 2,
     .rank = 3},
    {.batch = 2,
     .positions = 19,
     .vocab = 5,
     .width = 16,
     .head = 8,
     .experts = 4,
     .rank = 8,
     .is_packed = true},
    {.batch = 3, .positions = 21, .vocab = 5, .width = 4, .dp = 2, .has_pairs = true},
    {.batch = 1,
     .positions = 4,
     .vocab = 5,
     .width = 10,
     .head = 4,
     .mp = 2,
     .dp = 2,
     .is_general = true},
    {.batch = 4, .positions = 17, .vocab = 5, .width = 520, .head = 8, .is_general = true},
};
/* Timing goes on to the next of these while the device is quick enough for it. */
static const struct size large[] = {
    {.batch = 1, .positions = 64, .vocab = 256, .width = 64, .head = 16},
    {.batch = 2, .positions = 256, .vocab = 1024, .width = 256, .head = 64},
    {.batch = 4, .positions = 1024, .vocab = 4096, .width = 1024, .head = 128}};

struct finding *finding_named(struct arena *arena, finding_list *findings, const char *name)
{
    for (int i = 0; i < findings->count; i++)
        if (same_text(findings->at[i].name, name))
            return &findings->at[i];
    PUSH(arena, *findings, (struct finding){.name = name});
    return &findings->at[findings->count - 1];
}

void verdict_add(struct verdict *verdict, double error, double tolerance)
{
    verdict->ran = true;
    verdict->failed |= !(error <= tolerance);
    verdict->error = isnan(error) || isnan(verdict->error) ? NAN : fmax(verdict->error, error);
}

/* One size at one precision. */
struct setup {
    struct selftest *test;
    finding_list *findings;
    enum dtype dtype;
    struct arena arena;
    struct config config;
    struct plan *plan;
    struct backend backend;
};

static int ranks_of(struct size size)
{
    return MAX(size.mp, 1) * MAX(size.dp, 1) * MAX(size.ep, 1);
}

/* DPO takes a model with one loss. */
static const char *model_settings(struct arena *arena, struct size size)
{
    if (size.is_general)
        return arena_printf(
            arena,
            "model = { use = \"general_ops\"; vars = { vocab = %d; width = %d; head = %d; }; };",
            size.vocab, size.width, size.head);
    if (size.experts)
        return arena_printf(
            arena,
            "model = { use = \"moe\"; vars = { vocab = %d; width = %d; depth = 1; "
            "heads = 1; head_size = %d; ffn = %d; experts = %d; top = 3; balance = 0.5; "
            "renormalize = %d; }; }; optimizer = { type = \"muon\"; }; %s",
            size.vocab, size.width, size.head, 2 * size.head, size.experts, size.is_packed,
            size.rank ? arena_printf(arena,
                                     "lora = { rank = %d; alpha = 1; dropout = 0.5; layers = "
                                     "\"block.0.mlp\"; train = \"block.0.mlp.norm\"; };",
                                     size.rank)
                      : "");
    if (size.has_pairs)
        return arena_printf(arena,
                            "model = { use = \"llama\"; vars = { vocab = %d; width = %d; depth = "
                            "0; }; }; objective = { type = \"dpo\"; beta = 0.7; };",
                            size.vocab, size.width);
    return arena_printf(arena,
                        "model = { use = \"every_op\"; vars = { vocab = %d; width = %d; head = %d; "
                        "causal = %d; mse = %d; smoothing = %s; }; storage = \"%s\"; };"
                        "optimizer = { weight_decay = 0.2; momentum = %s; groups = ("
                        "{ parameters = [\"q\"]; type = \"sgd\"; lr_scale = 2; },"
                        "{ parameters = [\"v\"]; type = \"muon\"; lr_scale = 3; }); };",
                        size.vocab, size.width, size.head, size.has_documents || size.is_packed,
                        !size.is_packed, size.storage || size.has_documents ? "0" : "0.2",
                        storage_name(size.storage), size.batch > 1 ? "0.9" : "0");
}

static int start_setup(struct setup *s, struct size size, struct error *err)
{
    const char *const amp[] = {"", size.is_o2 ? "level = \"O2\";" : "level = \"O1\";",
                               "level = \"O2\"; dtype = \"fp16\";"};
    const char *text = arena_printf(
        &s->arena,
        "%s train = { batch = %d; micro_batches = 1; freeze = [%s]; }; amp = { %s };"
        "parallel = { mp = %d; dp = %d; ep = %d; pp = 1; zero = 2; %s };",
        model_settings(&s->arena, size), size.batch, size.storage ? "\"k\", \"out\"" : "",
        amp[s->dtype], MAX(size.mp, 1), MAX(size.dp, 1), MAX(size.ep, 1),
        size.ep > 1 ? "dispatch = \"all-to-all\";" : "");
    struct data_spec data = (size.has_pairs ? data_spec_for_pairs : data_spec_for_tokens)(
        &s->arena, size.positions, size.vocab);
    struct model_source model;
    struct setting *root;

    data.target_share = 0.5; /* so that a split head is fused too */
    data.has_documents = size.has_documents;
    data.mean_length = size.is_packed ? 10 : 0;
    TRY(setting_parse(&s->arena, text, "selftest", &root, err));
    TRY(config_from_tree(&s->arena, root, &s->config, err));
    TRY(model_source_read(&s->arena, &s->config, &model, err));
    TRY(weights_settle_adapter(&s->arena, &s->config, NULL, &data, &model, err));
    TRY(plan_make(&s->arena,
                  &(struct plan_request){.config = &s->config,
                                         .model = &model,
                                         .data = &data,
                                         .purpose = PURPOSE_TRAIN,
                                         .ranks = ranks_of(size),
                                         .memory_limit = INT64_MAX / 2,
                                         .device = s->test->resources.device},
                  &s->plan, err));
    TRY(backend_open(&s->arena, &s->config, &s->test->resources, s->plan->graph, &s->backend, err));
    s->backend.is_on_trial = true;
    s->test->description = arena_strdup(s->test->arena, s->backend.description);
    return 0;
}

static struct verdict *verdict_for(struct setup *s, const char *name)
{
    return &finding_named(s->test->arena, s->findings, name)->by_type[s->dtype];
}

static int check_node(struct setup *s, struct arena *arena, struct rank_coords coords,
                      const struct node *node, int seed, struct error *err)
{
    const struct backend reference = backend_reference();
    struct call call = trial_draw(arena, s->plan, coords, node, seed), expected, got;

    TRY(trial_run(arena, &reference, &call, &expected, NULL, err));
    TRY(trial_run(arena, &s->backend, &call, &got, NULL, err));
    for (int o = 0; o < node->noutputs; o++)
        verdict_add(verdict_for(s, node->op->name), trial_error(&got.out[o], &expected.out[o]),
                    trial_tolerance(node, o));
    return 0;
}

/* Gives the time too. */
static int time_node(struct setup *s, struct arena *arena, const struct node *node, double *seconds,
                     struct error *err)
{
    struct call call = trial_draw(arena, s->plan, layout_coords(&s->plan->layout, 0), node, 0),
                result;
    struct batch_context batch = *call.batch;
    struct box pieces[MAX_INPUTS + MAX_OUTPUTS];
    double bytes = 0;

    batch.training = !node->op->flops; /* a rate of arithmetic is that without dropout */
    call.batch = &batch;
    TRY(trial_run(arena, &s->backend, &call, &result, seconds, err));
    call_pieces(&call, pieces);
    EACH_OPERAND (i, node)
        bytes += (double)tensor_bytes(call_operand(&call, i));
    finding_named(s->test->arena, s->findings, node->op->name)->counts_flops = node->op->flops;
    verdict_for(s, node->op->name)->rate =
        (node->op->flops ? node->op->flops(node, pieces) : bytes) / *seconds;
    return 0;
}

/* Of its op's nodes, the first with the most bytes. */
static bool stands_for_its_op(const struct plan *plan, const struct node *node)
{
    const struct node *best = NULL;
    double most = -1;

    EACH (other, plan->graph->nodes) {
        double bytes = 0;

        if (other->op != node->op)
            continue;
        EACH_OPERAND (i, other)
            bytes += value_bytes(node_operand(other, i), layout_binding(&plan->layout));
        best = bytes > most ? other : best;
        most = fmax(most, bytes);
    }
    return best == node;
}

/* Checks every node, or if `busy` is not NULL times one of each op and adds up their times. */
static int run_setup(struct setup s, struct size size, double *busy, struct error *err)
{
    int status = start_setup(&s, size, err), seed = 0;

    for (int rank = 0; status == 0 && rank < ranks_of(size); rank++)
        EACH (node, s.plan->graph->nodes) {
            struct arena arena = {0};
            double seconds = 0;

            if (status != 0 || node->op->has_no_kernel)
                continue;
            if (!busy)
                status =
                    check_node(&s, &arena, layout_coords(&s.plan->layout, rank), node, seed++, err);
            else if (stands_for_its_op(s.plan, node) &&
                     (status = time_node(&s, &arena, node, &seconds, err)) == 0)
                *busy += seconds;
            arena_free(&arena);
        }
    if (s.backend.close)
        s.backend.close(&s.backend);
    arena_free(&s.arena);
    return status;
}

static int compare_sum_squares(struct setup *s, struct error *err)
{
    const struct backend reference = backend_reference();
    const int64_t count = 9001, bytes = count * (int64_t)sizeof(float);
    float *x = NEW_ARRAY(&s->arena, float, count);
    void *memory;

    random_normals(random_stream(1, "gradient", 0), 0, count, 1, x);
    TRY(backend_reserve(&s->backend, bytes, &memory, err));

    struct host_view view = view_for_writing(&s->backend, memory, bytes);
    memcpy(view.data, x, (size_t)bytes);
    view_close(&view);

    double ratio = s->backend.sum_squares(&s->backend, memory, count) /
                   reference.sum_squares(&reference, x, count);
    backend_release(&s->backend, memory, bytes);
    verdict_add(verdict_for(s, "sum_squares"), fabs(ratio - 1), 1e-12);
    return 0;
}

static int check_sum_squares(struct setup s, struct error *err)
{
    int status = start_setup(&s, awkward[0], err);

    if (status == 0)
        status = compare_sum_squares(&s, err);
    if (s.backend.close)
        s.backend.close(&s.backend);
    arena_free(&s.arena);
    return status;
}

int selftest_kernels(struct selftest *test, finding_list *findings, struct error *err)
{
    const double quick =
        0.01; /* seconds for one node of each op; the next size takes 30 times that */

    for (enum dtype dtype = DTYPE_F32; dtype < DTYPE_I32; dtype++) {
        struct setup setup = {.test = test, .findings = findings, .dtype = dtype};
        double busy = 0;

        for (int i = 0; i < COUNT(awkward); i++)
            TRY(run_setup(setup, awkward[i], NULL, err));
        for (int i = 0; i < COUNT(large) && busy < quick; i++) {
            struct size size = large[i];

            busy = 0;
            size.is_o2 = size.is_general = true;
            TRY(run_setup(setup, size, &busy, err));
            size.is_general = false;
            TRY(run_setup(setup, size, &busy, err));
        }
    }
    return check_sum_squares((struct setup){.test = test, .findings = findings, .dtype = DTYPE_F32},
                             err);
}
