/* test_gradients.c: the backward pass against finite differences, on the reference kernels. */
#include "backend/ref/ref.h"
#include "ops/ops.h"
#include "support/trial_ops.h"
#include "unit/unit.h"

/* The memory plan has the workspaces of the CPU's kernels, so this finds the reference its own. */
static void run_reference(const struct backend *backend, const struct call *planned)
{
    struct kernel kernel = reference_kernel(planned->node->op);
    struct workspace_size size = kernel_workspace(kernel, planned);
    struct call call = *planned;
    struct arena arena = {0};

    call.workspace = memset(arena_alloc(&arena, size.bytes, 1), 0xff, (size_t)size.bytes);
    call.thread_workspaces = arena_alloc(&arena, size.per_thread, 1);
    kernel.run(backend, &call);
    arena_free(&arena);
}

static struct kernel find_reference(const struct backend *backend, const struct op *op)
{
    (void)backend;
    return (struct kernel){.op = op, .run = run_reference};
}

/* All that is differentiated. */
static double loss_of(struct job *job)
{
    struct batch_result result = feed_training_batch(
        job, (struct training_batch){.step = 1, .consumed = 0, .loss_scale = 1});

    for (int i = 0; i < result.metrics.count; i++)
        result.loss +=
            same_text(result.metrics.at[i].name, "balance_loss") ? result.metrics.at[i].value : 0;
    return result.loss;
}

static double slope_along(struct job *job, float *weight, float step)
{
    float start = *weight;

    *weight = start + step;
    double above = loss_of(job);
    *weight = start - step;
    double below = loss_of(job);
    *weight = start;
    return (above - below) / (2 * step);
}

/* Of a large parameter, a spread of 200 elements. */
static void check_gradients(struct fixture *f, struct job *job)
{
    EACH (parameter, job->plan->graph->parameters) {
        struct tensor master = executor_tensor(&job->executor, parameter->master);
        int64_t count = tensor_count(&master);
        double largest = 0;

        if (parameter->frozen)
            continue;
        loss_of(job);

        const float *gradient =
            arena_copy(&f->arena, executor_tensor(&job->executor, parameter->gradient).data, count,
                       sizeof(float));
        for (int64_t i = 0; i < count; i++)
            largest = fmax(largest, fabsf(gradient[i]));
        if (!(largest > 0.01 && isfinite(largest)))
            FAIL_TEST("the gradient of %s, %g, is too small to test", parameter->name, largest);
        for (int64_t i = 0; i < count; i += ceil_div(count, 200))
            assert_near(gradient[i], slope_along(job, (float *)master.data + i, 0x1p-9F),
                        1e-3 + 2e-3 * largest);
    }
}

static void check_every_op(struct fixture *f, const char *settings)
{
    struct job *job = MUST(fixture_job(f, every_op, settings, NULL));

    job->backend.kernel = find_reference;
    check_gradients(f, job);
}

/* Each op lies between some parameter and the loss, so a wrong gradient in any shows here. */
TEST(every_gradient_matches_finite_differences)
{
    check_every_op(f, "train.batch=2 data.seq_len=4");
}

/* The CPU's kernels too, since their own trial draws no ties for the maximum. */
TEST(general_gradients_match_finite_differences)
{
    struct job *job = MUST(
        fixture_job(f, general_ops, "train.batch=3 train.micro_batches=2 data.seq_len=4", NULL));

    check_gradients(f, job);
    job->backend.kernel = find_reference;
    check_gradients(f, job);
}

static void check_experts(struct fixture *f, bool renormalize, const char *settings)
{
    const char *text = arena_printf(
        &f->arena,
        "model = { layers = ("
        "{ name = \"x\"; op = \"embedding\"; in = \"tokens\"; rows = 13; size = 4; init = 1; },"
        "{ name = \"router\"; op = \"linear\"; size = 5; init = 1; },"
        "{ op = \"experts\"; in = [\"x\", \"router\"]; size = 3; top = 2; balance = 0.7;"
        "  renormalize = %d; init = 0.6; }, { op = \"linear\"; size = 13; init = 1; },"
        "{ op = \"cross_entropy\"; in = [\"linear\", \"targets\"]; }); };"
        "data = { train = \"tokens.u16\"; seq_len = 3; }; train = { batch = 3; micro_batches = 2; "
        "};",
        renormalize);
    struct job *job = MUST(fixture_job(f, text, settings, NULL));

    EACH (parameter, job->plan->graph->parameters) { /* or else A would get no gradient */
        struct tensor master = executor_tensor(&job->executor, parameter->master);

        if (ends_with(parameter->name, "lora_B.weight"))
            random_normals(random_stream(1, parameter->name, 0), 0, tensor_count(&master), 0.3,
                           master.data);
    }
    check_gradients(f, job);
    job->backend.kernel = find_reference;
    check_gradients(f, job);
}

TEST(experts_and_their_balance_match_finite_differences)
{
    check_experts(f, false, "");
    check_experts(f, true, "");
}

TEST(experts_adapters_match_finite_differences)
{
    check_experts(f, true,
                  "lora.rank=2 lora.alpha=3 lora.dropout=0.3 lora.train=[\"x\",\"router\"]");
}

TEST(gradients_match_finite_differences_under_a_document_mask)
{
    static const uint16_t ids[] = {3, END_TOKEN, 5, 1, 8, 2, 7, 4, END_TOKEN, 9, 6, 0, 2};

    fixture_write(f, "tokens.u16", ids, sizeof ids);
    check_every_op(f, arena_printf(&f->arena,
                                   "train.batch=2 data.seq_len=6 model.vars.causal=true "
                                   "model.vars.width=4 model.vars.head=4 model.vars.vocab=%d %s",
                                   END_TOKEN + 1, with_documents(f)));
}

/* On the CPU's back end, which has to fall to the reference, in the planned workspaces. */
TEST(gradients_hold_for_absent_inputs_and_several_outputs)
{
    static const char *const settings[] = {
        "train.freeze=pick train.micro_batches=1",
        "train.freeze=pick train.micro_batches=3 parallel.recompute=[\"full\",\"bare\"]",
        "train.freeze=[\"pick\",\"embed\",\"full.shift\"] parallel.schedule=zb-h1",
    };
    const char *text =
        arena_printf(&f->arena, "%s %s", routed_model,
                     "data = { train = \"tokens.u16\"; seq_len = 3; }; train = { batch = 3; };");

    trial_ops_are_listed = true;
    for (int i = 0; i < COUNT(settings); i++)
        check_gradients(f, MUST(fixture_job(f, text, settings[i], NULL)));
}

/* Or else its gradient and its kernels would go untested. */
TEST(every_op_has_a_layer_of_each_kind)
{
    const struct graph *graphs[] = {MUST(fixture_plan(f, every_op, "", 1))->graph,
                                    MUST(fixture_plan(f, general_ops, "", 1))->graph,
                                    MUST(fixture_plan(f, small_moe, "", 1))->graph};

    for (int i = 0; layer_kind_at(i); i++) {
        bool used = false;

        for (int g = 0; g < COUNT(graphs); g++)
            EACH (layer, graphs[g]->layers)
                used |= same_text(layer->op_name, layer_kind_at(i)->name);
        if (!used)
            FAIL_TEST("models/every_op.cfg has no %s", layer_kind_at(i)->name);
    }
}

TEST(frozen_layers_cost_no_gradient_work)
{
    const struct plan *plan = MUST(
        fixture_plan(f, small_llama,
                     "train.freeze=[\"embed\",\"block.0\",\"block.1\"] parallel.cuts=block.2", 2));

    EACH (node, plan->graph->nodes)
        assert_true(node->stage == 1 || node->phase <= PHASE_FORWARD);
    assert_int_equal(plan->programs.links.count, 1);
    assert_null(graph_find_parameter(plan->graph, "block.1.mlp.up.weight")->gradient);
}

SUITE(gradients, CASE(every_gradient_matches_finite_differences),
      CASE(general_gradients_match_finite_differences),
      CASE(experts_and_their_balance_match_finite_differences),
      CASE(experts_adapters_match_finite_differences),
      CASE(gradients_match_finite_differences_under_a_document_mask),
      CASE(gradients_hold_for_absent_inputs_and_several_outputs),
      CASE(every_op_has_a_layer_of_each_kind), CASE(frozen_layers_cost_no_gradient_work));
