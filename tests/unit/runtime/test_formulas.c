/* test_formulas.c: ops whose keys change a formula, against values worked out here. */
#include <float.h>

#include "backend/cpu/cpu.h"
#include "backend/ref/ref.h"
#include "selftest/kernel_trial.h"
#include "unit/unit.h"

/* The reference, and then the CPU with each instruction set. */
static int backend_count(void)
{
    return 2 + (int)cpu_best_isa();
}

/* One sample of two positions, with an embedding as wide as it has rows before the layers. */
static const struct plan *plan_of(struct fixture *f, int width, const char *layers)
{
    return MUST(fixture_plan(
        f,
        arena_printf(
            &f->arena,
            "data = { seq_len = 2; }; train = { batch = 1; }; model = { layers = ("
            "{ name = \"x\"; op = \"embedding\"; in = \"tokens\"; rows = %d; size = %d; },"
            "{ name = \"y\"; %s }, { op = \"cross_entropy\"; in = [\"y\", \"targets\"]; }); };",
            width, width, layers),
        "", 1));
}

static struct call call_of_y(struct fixture *f, const struct plan *plan)
{
    const struct node *node = graph_find_layer(plan->graph, "y")->result->producer;

    return trial_draw(&f->arena, plan, layout_coords(&plan->layout, 0), node, 0);
}

static const float *result_on(struct fixture *f, const struct plan *plan, struct call call,
                              int index)
{
    struct backend backend =
        index == 0 ? backend_reference()
                   : backend_cpu(&f->arena, plan->graph,
                                 (struct cpu_options){.threads = 1, .isa = (enum isa)(index - 1)});
    struct call result;

    assert_int_equal(trial_run(&f->arena, &backend, &call, &result, NULL, &f->err), 0);
    if (backend.close)
        backend.close(&backend);
    return result.out[0].data;
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double softplus(double x)
{
    return x > 50 ? x : log1p(exp(x));
}

TEST(activations_hold_over_all_of_fp32s_range)
{
    static const float xs[] = {-INFINITY, -1e30F, -200,  -80,    -20,   -1,      -1e-9F,   0,
                               1e-42F,    1e-20F, 0.01F, 0.749F, 0.75F, 1,       1.0001F,  1.5F,
                               7,         30,     88.5F, 89,     500,   FLT_MAX, INFINITY, NAN};
    static const struct {
        const char *op;
        double (*formula)(double);
    } rows[] = {
        {"sigmoid", sigmoid}, {"softplus", softplus}, {"exp", exp}, {"log", log}, {"abs", fabs}};

    for (int r = 0; r < COUNT(rows); r++) {
        const struct plan *plan =
            plan_of(f, COUNT(xs), arena_printf(&f->arena, "op = \"%s\";", rows[r].op));
        struct call call = call_of_y(f, plan);

        memcpy(call.in[0].data, xs, sizeof xs);
        for (int b = 0; b < backend_count(); b++) {
            const float *y = result_on(f, plan, call, b);

            for (int i = 0; i < COUNT(xs); i++) {
                float wanted = (float)rows[r].formula(xs[i]);

                if (isnan(wanted) || isinf(wanted))
                    assert_true(isnan(wanted) ? isnan(y[i]) : y[i] == wanted);
                else
                    assert_near(y[i], wanted, 1e-6 * fabsf(wanted) + 2 * FLT_MIN);
            }
        }
    }
}

/* The second query has dot products 6 and 9, and values 2 and 3. */
TEST(attention_scales_its_scores_and_then_caps_them)
{
    static const float x[] = {2, 0, 3, 0};
    const struct {
        const char *keys;
        double lead; /* of the second score */
    } rows[] = {{"", 3 / M_SQRT2},
                {"scale = 0.25;", 0.75},
                {"scale = 0.25; softcap = 2;", 2 * tanh(2.25 / 2) - 2 * tanh(1.5 / 2)}};

    for (int r = 0; r < COUNT(rows); r++) {
        const struct plan *plan = plan_of(
            f, 2,
            arena_printf(&f->arena,
                         "op = \"attention\"; in = [\"x\", \"x\", \"x\"]; head_size = 2; %s",
                         rows[r].keys));
        struct call call = call_of_y(f, plan);

        for (int i = 0; i < 3; i++)
            memcpy(call.in[i].data, x, sizeof x);
        for (int b = 0; b < backend_count(); b++)
            assert_near(result_on(f, plan, call, b)[2], 2 + sigmoid(rows[r].lead), 1e-6);
    }
}

/* With no weights to speak of, each row's logits are the bias. */
TEST(cross_entropy_smooths_its_targets_and_adds_a_z_loss)
{
    static const uint16_t ids[] = {1, 2, 0};
    static const float logits[] = {1, 5, 2};
    static const char *const heads[] = {"linear", "scale"}; /* fused, and not */
    const double logsumexp = log(exp(1) + exp(5) + exp(2));
    const double wanted =
        logsumexp - 0.7 * (2 + 1) / 2 - 0.3 * 8 / 3 + 0.02 * logsumexp * logsumexp;

    fixture_write(f, "tokens.u16", ids, sizeof ids);
    for (int i = 0; i < COUNT(heads); i++) {
        const char *text = arena_printf(
            &f->arena,
            "data = { train = \"tokens.u16\"; seq_len = 2; }; train = { batch = 1; }; model = {"
            "layers = ({ op = \"embedding\"; in = \"tokens\"; rows = 3; size = 4; init = 0; },"
            "{ op = \"linear\"; size = 3; }, { op = \"scale\"; by = 1; when = %d; },"
            "{ op = \"cross_entropy\"; in = [\"%s\", \"targets\"]; smoothing = 0.3; z_loss = 0.02; "
            "}); };",
            i, heads[i]);
        struct job *job = MUST(fixture_job(f, text, "", NULL));
        const struct parameter *bias = graph_find_parameter(job->plan->graph, "linear.bias");

        memcpy(executor_tensor(&job->executor, bias->master).data, logits, sizeof logits);
        assert_near(
            feed_training_batch(job, (struct training_batch){.step = 1, .loss_scale = 1}).loss,
            wanted, 1e-5);

        const float *gradient = executor_tensor(&job->executor, bias->gradient).data;
        for (int v = 0; v < COUNT(logits); v++)
            assert_near(gradient[v],
                        exp(logits[v] - logsumexp) * (1 + 0.04 * logsumexp) - 0.1 -
                            (v == 1 ? 0 : 0.35),
                        1e-6);
    }
}

SUITE(formulas, CASE(activations_hold_over_all_of_fp32s_range),
      CASE(attention_scales_its_scores_and_then_caps_them),
      CASE(cross_entropy_smooths_its_targets_and_adds_a_z_loss));
