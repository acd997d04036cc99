/* test_muon.c: which parameters Muon takes, and how a plan shares out its work. */
#include "parallel/owners.h"
#include "plan/estimate.h"
#include "plan/search/sketch.h"
#include "report/flops.h"
#include "unit/unit.h"

static const char wide[] =
    "model = { use = \"llama\"; vars = { vocab = 64; width = 512; depth = 12; heads = 8;"
    "  kv_heads = 2; ffn = 1376; }; };"
    "data = { seq_len = 2; }; train = { batch = 12; micro_batches = 1; };"
    "optimizer = { type = \"muon\"; }; checkpoint = { keep = \"none\"; };";

static const struct {
    const char *settings;
    int ranks;
} layouts[] = {
    {"parallel.dp=2 parallel.zero=0", 2},
    {"parallel.dp=5 parallel.zero=0", 5},
    {"parallel.mp=4 parallel.dp=1 parallel.pp=1", 4},
    {"parallel.mp=2 parallel.dp=3 parallel.pp=2 parallel.zero=3", 12},
    {"parallel.mp=2 parallel.dp=4 parallel.zero=2 parallel.zero_group=2", 8},
    {"parallel.meshes=({mp=3;},{dp=1;},{mp=2;dp=2;}) parallel.zero=1", 8},
};

static const struct plan *plan_in_layout(struct fixture *f, int index)
{
    return MUST(fixture_plan(f, wide, layouts[index].settings, layouts[index].ranks));
}

static const char *taken_by_muon(struct fixture *f, const char *run, const char *settings)
{
    const struct plan *plan = MUST(fixture_plan(f, run, settings, 1));
    name_list layers = {0};

    EACH (parameter, plan->graph->parameters)
        if (parameter->gradient && parameter->group->type == OPTIMIZER_MUON)
            PUSH(&f->arena, layers, parameter->owner->path);
    return join_texts(&f->arena, layers, " ");
}

TEST(muon_takes_linear_layers_but_heads_and_tied_ones)
{
    static const char tied_and_mse[] =
        "model = { layers = ({ op = \"embedding\"; in = \"tokens\"; rows = 13; size = 4; },"
        "{ name = \"a\"; op = \"linear\"; size = 4; },"
        "{ name = \"b\"; op = \"linear\"; size = 4; tie = \"a.weight\"; },"
        "{ name = \"c\"; op = \"linear\"; size = 4; }, { name = \"d\"; op = \"linear\"; size = 4; "
        "},"
        "{ op = \"tanh\"; }, { op = \"mse\"; in = [\"tanh\", \"embedding\"]; }); };"
        "data = { seq_len = 5; }; train = { batch = 2; };";

    assert_string_equal(taken_by_muon(f, every_op, "optimizer.type=muon"), "q k v a b out");
    assert_string_equal(taken_by_muon(f, tied_and_mse, "optimizer.type=muon"), "c");
    assert_string_equal(
        taken_by_muon(f, small_llama,
                      "optimizer.groups={parameters=[\"block.1.mlp\",\"head\"];type=\"muon\";}"),
        "block.1.mlp.up block.1.mlp.gate block.1.mlp.down");
}

TEST(muon_takes_adapters_but_not_a_head_s)
{
    assert_string_equal(
        taken_by_muon(f, small_llama,
                      "optimizer.type=muon lora.rank=2 lora.layers=[\"block.0.attn.v\",\"head\"]"),
        "block.0.attn.v.lora_A block.0.attn.v.lora_B");
}

static double update_flops(const struct plan *plan, int rank)
{
    struct rank_coords coords = layout_coords(&plan->layout, rank);
    double flops = 0;

    EACH (node, plan->graph->nodes)
        if (node->phase == PHASE_UPDATE && node->op->flops &&
            plan_holds(plan, coords, node->out[0])) {
            struct call call = planned_call(plan, coords, node);
            struct box pieces[MAX_INPUTS + MAX_OUTPUTS];

            call_pieces(&call, pieces);
            flops += node->op->flops(node, pieces);
        }
    return flops;
}

TEST(muon_works_on_each_matrix_once_and_the_ranks_share_that)
{
    const double largest = 10.0 * 512 * (2 * 512 * 1376 + 512 * 512); /* an MLP's matrix */
    const double all = update_flops(MUST(fixture_plan(f, wide, "", 1)), 0);

    for (int i = 0; i < COUNT(layouts); i++) {
        const struct plan *plan = plan_in_layout(f, i);
        double total = 0;

        for (int m = 0; m < plan->layout.pp; m++) {
            const struct mesh *mesh = &plan->layout.meshes[m];
            double first = update_flops(plan, mesh->ranks[0]), in_mesh = 0;

            for (int r = 0; r < mesh->size; r++) {
                assert_true(update_flops(plan, mesh->ranks[r]) <= first);
                in_mesh += update_flops(plan, mesh->ranks[r]);
            }
            assert_true(first <= in_mesh / mesh->size + largest);
            total += in_mesh;
        }
        assert_near(total, all, 0);
    }
}

/* MPI moves nothing during a product, so an owner would hold up those that it still sends to. */
TEST(muon_owners_have_nothing_in_flight_while_they_work)
{
    for (int i = 0; i < COUNT(layouts); i++) {
        const struct plan *plan = plan_in_layout(f, i);
        int in_flight = 0, most = 0;

        EACH (instruction, plan->programs.at[plan_update_program(plan, 0, 0)].instructions) {
            in_flight +=
                (instruction.kind == INSTRUCTION_START) - (instruction.kind == INSTRUCTION_WAIT);
            most = MAX(most, in_flight);
            assert_true(!instruction.node->op->flops || in_flight == 0);
        }
        assert_true(most > 1);
    }
}

TEST(muon_is_planned_with_its_time_and_a_few_matrices_of_memory)
{
    const int64_t matrix = sizeof(float) * 512 * 1376;
    const struct plan *alone = MUST(fixture_plan(f, wide, "", 1));
    const struct plan *adamw = MUST(fixture_plan(f, wide, "optimizer.type=adamw", 1));
    const struct plan *shared = MUST(fixture_plan(f, wide, "parallel.dp=12 parallel.zero=0", 12));
    const struct rank_estimate *ranks = estimate_ranks(&f->arena, shared);

    assert_near(model_flops(alone->graph), model_flops(adamw->graph), 0);
    assert_true(timing_of_update(alone, 0) > 5 * timing_of_update(adamw, 0));
    assert_true(timing_of_update(alone, 0) > 5 * timing_of_update(shared, 0));
    for (int rank = 0; rank < 12; rank++) {
        assert_true((double)ranks[rank].state_bytes < 1.01 * (double)ranks[rank].parameter_bytes);
        assert_true(ranks[rank].activation_bytes < 5 * matrix);
    }
}

TEST(muon_and_groups_are_sketched_as_they_compile)
{
    const struct plan *plan = MUST(fixture_plan(
        f, wide, "parallel.dp=12 parallel.zero=1 optimizer.groups={parameters=\"block.2\";}", 12));
    struct folded_model folded;
    struct time_estimate time;

    assert_int_equal(fold_model(&f->arena, &plan->request, &folded, &f->err), 0);
    assert_int_equal(estimate_time(&f->arena, plan, &time, &f->err), 0);

    struct sketch sketch = sketch_take(
        &folded, MUST(sketch_compile(&f->arena, &folded, &plan->layout)), &plan->layout);
    assert_near(sketch_seconds(&sketch, &plan->layout) / time.seconds, 1, 0.1);
}

SUITE(muon, CASE(muon_takes_linear_layers_but_heads_and_tied_ones),
      CASE(muon_takes_adapters_but_not_a_head_s),
      CASE(muon_works_on_each_matrix_once_and_the_ranks_share_that),
      CASE(muon_owners_have_nothing_in_flight_while_they_work),
      CASE(muon_is_planned_with_its_time_and_a_few_matrices_of_memory),
      CASE(muon_and_groups_are_sketched_as_they_compile));
