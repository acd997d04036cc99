/* test_recurrent.c: the causal convolution and the delta rule: restarts, long memories, generation.
 */
#include "backend/cpu/cpu.h"
#include "backend/recurrent.h"
#include "backend/ref/ref.h"
#include "generate/predictor.h"
#include "selftest/kernel_trial.h"
#include "unit/unit.h"

static const char recurrent[] =
    "model = { vars = { kernel = 4; key_size = 3; keys = \"2 * key_size\"; values = 20; heads = 4;"
    "                   b_heads = \"heads\"; }; layers = ("
    "{ name = \"x\"; op = \"embedding\"; in = \"tokens\"; rows = 300; size = 6; init = 1; },"
    "{ name = \"q\"; op = \"linear\"; in = \"x\"; size = \"keys\"; init = 0.4; },"
    "{ name = \"k\"; op = \"linear\"; in = \"x\"; size = \"keys\"; init = 0.4; },"
    "{ name = \"a\"; op = \"linear\"; in = \"x\"; size = \"heads\"; init = 0.4; },"
    "{ name = \"b\"; op = \"linear\"; in = \"x\"; size = \"b_heads\"; init = 0.4; },"
    "{ name = \"v\"; op = \"linear\"; in = \"x\"; size = \"values\"; init = 0.4; },"
    "{ name = \"conv\"; op = \"causal_conv\"; kernel = \"kernel\"; silu = true; init = 0.5; },"
    "{ name = \"rule\"; op = \"delta_rule\"; in = [\"q\", \"k\", \"conv\", \"a\", \"b\"];"
    "  head_size = \"key_size\"; },"
    "{ name = \"head\"; op = \"linear\"; size = 300; init = 1; },"
    "{ op = \"cross_entropy\"; in = [\"head\", \"targets\"]; }); };"
    "data = { train = \"tokens.u16\"; seq_len = 140; }; train = { batch = 1; steps = 1; };"
    "optimizer = { lr = 0.1; };";

static const struct op *const OPS[] = {&op_causal_conv, &op_causal_conv_grad, &op_delta_rule,
                                       &op_delta_rule_grad};

static struct call draw_call(struct fixture *f, const struct plan *plan, const struct op *op)
{
    EACH (node, plan->graph->nodes)
        if (node->op == op)
            return trial_draw(&f->arena, plan, layout_coords(&plan->layout, 0), node, 0);
    FAIL_TEST("there is no %s", op->name);
}

enum { REFERENCE = -1 }; /* in the place of an instruction set */

static struct call run(struct fixture *f, const struct plan *plan, struct call call, int isa)
{
    struct backend backend =
        isa == REFERENCE
            ? backend_reference()
            : backend_cpu(&f->arena, plan->graph, (struct cpu_options){.threads = 2, .isa = isa});
    struct call result;

    assert_int_equal(trial_run(&f->arena, &backend, &call, &result, NULL, &f->err), 0);
    if (backend.close)
        backend.close(&backend);
    return result;
}

/* The trial's own rates forget a chunk's start before its end, which would hide the carried state.
 * Every 37th position here forgets all, and slow ones follow it. */
static void slow_the_decay(const struct call *call, bool has_jolts)
{
    const struct tensor *a = &call->in[DELTA_A];

    for (int64_t head = 0; head < tensor_width(a); head++)
        ((float *)call->in[DELTA_DT_BIAS].data)[head] = -6;
    for (int64_t row = 36; has_jolts && row < tensor_rows(a); row += 37)
        ((float *)a->data)[row * a->pitch] = 900;
}

TEST(kernels_match_on_long_memories_and_wide_heads)
{
    static const char *const sizes[] = {
        "data.seq_len=197 train.batch=2 train.micro_batches=1 model.vars.kernel=16",
        ("data.seq_len=97 model.vars.key_size=256 model.vars.keys=256 model.vars.heads=3 "
         "model.vars.values=555 model.vars.kernel=1"),
        "data.seq_len=144 model.vars.key_size=48 model.vars.heads=2 model.vars.values=96",
    };

    for (int i = 0; i < COUNT(sizes); i++) {
        const struct plan *plan = MUST(fixture_plan(f, recurrent, sizes[i], 1));

        for (int n = 0; n < COUNT(OPS); n++) {
            struct call call = draw_call(f, plan, OPS[n]);

            if (OPS[n]->keys)
                slow_the_decay(&call, i == 0);

            struct call expected = run(f, plan, call, REFERENCE);
            for (int isa = 0; isa <= (int)cpu_best_isa(); isa++) {
                struct call got = run(f, plan, call, isa);

                for (int o = 0; o < call.node->noutputs; o++)
                    assert_near(trial_error(&got.out[o], &expected.out[o]), 0, 1e-5);
            }
        }
    }
}

/* Makes those of a sample's rows a sample of their own. */
static void keep_rows(struct tensor *t, struct range kept)
{
    if (!shape_has_samples(t->shape))
        return;
    t->data = (char *)t->data + kept.begin * (tensor_bytes(t) / tensor_dim(t, 1));
    t->box.at[1] = (struct range){0, range_size(kept)};
    if (t->box.ndims == 2)
        t->pitch = range_size(kept);
}

static void check_document(struct fixture *f, const struct plan *plan, struct call call,
                           struct range rows, int isa)
{
    struct call packed = run(f, plan, call, isa);

    EACH_OPERAND (i, call.node)
        keep_rows(call_operand(&call, i), rows);

    struct call alone = run(f, plan, call, isa);
    for (int o = 0; o < call.node->noutputs; o++) {
        keep_rows(&packed.out[o], rows);
        if (shape_has_samples(packed.out[o].shape))
            assert_near(trial_error(&packed.out[o], &alone.out[o]), 0, 1e-5);
    }
}

TEST(a_packed_document_gets_what_it_gets_alone)
{
    static const int64_t starts[] = {0, 5, 6, 8, 48, 127, 140};
    const struct plan *plan = MUST(fixture_plan(f, recurrent, with_documents(f), 1));

    for (int n = 0; n < COUNT(OPS); n++) {
        struct call call = draw_call(f, plan, OPS[n]);
        int32_t *positions = call.in[OPS[n]->keys ? DELTA_POSITIONS : CONV_POSITIONS].data;

        if (OPS[n]->keys)
            slow_the_decay(&call, false);
        for (int d = 0; d + 1 < COUNT(starts); d++)
            for (int64_t t = starts[d]; t < starts[d + 1]; t++)
                positions[t] = (int32_t)(t - starts[d]);
        for (int d = 0; d + 1 < COUNT(starts); d++) {
            check_document(f, plan, call, (struct range){starts[d], starts[d + 1]}, REFERENCE);
            check_document(f, plan, call, (struct range){starts[d], starts[d + 1]}, cpu_best_isa());
        }
    }
}

/* Runs the call on those positions alone, from and to the state. */
static void check_resumed(struct fixture *f, const struct plan *plan, struct call call,
                          struct tensor expected, struct range rows, int isa)
{
    EACH_OPERAND (i, call.node) {
        struct tensor *t = call_operand(&call, i);

        keep_rows(t, rows);
        if (shape_has_samples(t->shape))
            t->box.at[1] = rows;
    }
    keep_rows(&expected, rows);

    struct tensor got = run(f, plan, call, isa).out[0];
    assert_near(trial_error(&got, &expected), 0, 1e-5);
}

TEST(a_state_carries_a_text_from_call_to_call)
{
    static const int64_t starts[] = {0, 2, 3, 4, 134, 135, 140};
    const struct plan *plan = MUST(fixture_plan(f, recurrent, "", 1));

    for (int n = 0; n < COUNT(OPS); n += 2)
        for (int isa = REFERENCE; isa <= (int)cpu_best_isa(); isa++) {
            struct call call = draw_call(f, plan, OPS[n]);
            int64_t bytes = OPS[n]->state_floats(call.node) * (int64_t)sizeof(float);

            if (OPS[n]->keys)
                slow_the_decay(&call, false);

            struct tensor whole = run(f, plan, call, REFERENCE).out[0];
            call.state = memset(arena_alloc(&f->arena, bytes, 1), 0xff, (size_t)bytes);
            for (int d = 0; d + 1 < COUNT(starts); d++)
                check_resumed(f, plan, call, whole, (struct range){starts[d], starts[d + 1]}, isa);
        }
}

TEST(generation_from_states_gives_a_full_pass_s_logits)
{
    enum { LENGTH = 60 };
    struct job *job = drawn_generator(f, recurrent), *other = drawn_generator(f, recurrent);
    struct predictor stepping = predictor_start(job);
    int32_t ids[LENGTH];

    /* 3 rows of 20 features, and 4 heads of 3 x 5, each in a unit of 256 bytes. */
    assert_int_equal(job->executor.cache.bytes, 2 * 256);
    for (int length = 1; length <= LENGTH; length++) {
        struct predictor full = predictor_start(other);

        ids[length - 1] = draw_int(f, 0, 12);
        predict(&stepping, ids, length);
        predict(&full, ids, length);
        assert_near(largest_difference(&stepping, &full), 0, 1e-5);
    }
}

TEST(the_delta_rule_s_memory_is_linear_in_the_positions)
{
    double bytes[2];

    for (int i = 0; i < COUNT(bytes); i++) {
        const struct plan *plan =
            MUST(fixture_plan(f, recurrent, i ? "data.seq_len=960" : "data.seq_len=480", 1));
        struct call call = draw_call(f, plan, &op_delta_rule_grad);
        struct workspace_size size = kernel_workspace(cpu_planned_kernel(call.node->op), &call);

        bytes[i] = (double)(size.bytes + size.per_thread);
    }
    assert_true(bytes[0] < bytes[1] && bytes[1] <= 2 * bytes[0]);
}

TEST(recurrent_layers_refuse_shapes_that_do_not_fit)
{
    static const char *const rows[][2] = {
        {"model.vars.kernel=17", "conv|kernel is 17|at most 16"},
        {"model.vars.key_size=257", "rule|head_size is 257|at most 256"},
        {"model.vars.keys=7", "q is 7 wide|head_size = 3"},
        {"model.vars.keys=9", "a has 4 heads, which k's 3"},
        {"model.vars.values=21", "v is 21 wide|4 heads"},
        {"model.vars.b_heads=2", "a is [samples, 140, 4]|must be equal"},
    };

    for (int r = 0; r < COUNT(rows); r++)
        assert_refused(f, !fixture_plan(f, recurrent, rows[r][0], 1), rows[r][1]);
}

SUITE(recurrent, CASE(kernels_match_on_long_memories_and_wide_heads),
      CASE(a_packed_document_gets_what_it_gets_alone),
      CASE(a_state_carries_a_text_from_call_to_call),
      CASE(generation_from_states_gives_a_full_pass_s_logits),
      CASE(the_delta_rule_s_memory_is_linear_in_the_positions),
      CASE(recurrent_layers_refuse_shapes_that_do_not_fit));
