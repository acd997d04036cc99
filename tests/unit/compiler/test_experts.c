/* test_experts.c: picks, costs, memory and traffic of a mixture of experts. */
#include "backend/experts.h"
#include "backend/ref/ref.h"
#include "model/adapter.h"
#include "ops/ops.h"
#include "parallel/experts/dispatch.h"
#include "plan/estimate.h"
#include "report/flops.h"
#include "selftest/kernel_trial.h"
#include "unit/unit.h"

static const struct node *node_with(const struct plan *plan, const struct op *op)
{
    EACH (node, plan->graph->nodes)
        if (node->op == op)
            return node;
    FAIL_TEST("there is no %s", op->name);
}

TEST(ties_go_to_the_lower_expert_and_nan_is_picked_once)
{
    static const float scores[][5] = {
        {1, 3, 3, 0, 3}, {2, 2, 2, 2, 2}, {NAN, NAN, NAN, NAN, NAN}, {0, 5, NAN, 0, 0}};
    static const int32_t picks[][3] = {{1, 2, 4}, {0, 1, 2}, {0, 1, 2}, {2, 1, 0}};
    const struct job *job = MUST(fixture_job(f, small_moe, "train.batch=1 data.seq_len=4", NULL));
    const struct backend backends[] = {job->backend, backend_reference()};
    struct call call = trial_draw(&f->arena, job->plan, job->memplan->coords,
                                  node_with(job->plan, &op_top_k), 0),
                got;

    memcpy(call.in[0].data, scores, sizeof scores);
    for (int i = 0; i < COUNT(backends); i++) {
        assert_int_equal(trial_run(&f->arena, &backends[i], &call, &got, NULL, &f->err), 0);
        assert_memory_equal(got.out[1].data, picks, sizeof picks);
        assert_true(isnan(((const float *)got.out[0].data)[9]));
    }
}

TEST(model_flops_count_the_picked_experts_and_the_router)
{
    const double router = 6 * 10 * 5;
    const struct plan *sparse = MUST(fixture_plan(f, small_moe, "", 1));
    const struct plan *dense =
        MUST(fixture_plan(f, small_moe, "model.vars.dense=true model.vars.ffn=21", 1));

    assert_near(model_flops(sparse->graph),
                model_flops(dense->graph) + router * (double)sparse->request.data->seq_len, 1e-6);
}

/* Of five experts, of which a token picks three. */
TEST(a_rank_has_room_for_all_the_picks_that_it_can_get)
{
    static const int slots_by_degree[] = {[1] = 3, [2] = 3, [3] = 2, [4] = 2, [5] = 1, [6] = 1};

    for (int ep = 1; ep < COUNT(slots_by_degree); ep++) {
        const struct plan *plan = MUST(fixture_plan(
            f, small_moe,
            arena_printf(&f->arena, "parallel.ep=%d train.batch=7 train.micro_batches=1", ep), ep));
        struct call call =
            planned_call(plan, layout_coords(&plan->layout, 0), node_with(plan, &op_experts));

        assert_int_equal(tensor_rows(&call.out[EXPERTS_GATED]),
                         7 * plan->request.data->seq_len * slots_by_degree[ep]);
    }
}

static const struct plan *plan_wide(struct fixture *f, int ep, int top, const char *dispatch)
{
    return MUST(fixture_plan(
        f, small_moe,
        arena_printf(&f->arena,
                     "parallel.cluster=h100 parallel.ep=%d parallel.dispatch=%s train.batch=%d "
                     "train.micro_batches=1 data.seq_len=4096 model.vars.width=4096 "
                     "model.vars.heads=32 model.vars.experts=64 model.vars.top=%d amp.level=O2",
                     ep, dispatch, ep, top),
        ep));
}

static const char *dispatch_of(const struct plan *plan)
{
    return dispatch_describe(plan->graph, &plan->layout);
}

static double seconds_of(struct fixture *f, const struct plan *plan)
{
    struct time_estimate time;

    assert_int_equal(estimate_time(&f->arena, plan, &time, &f->err), 0);
    return time.seconds;
}

TEST(the_planner_takes_the_faster_way_to_move_tokens)
{
    static const struct {
        int ep, top;
        const char *faster, *slower;
    } rows[] = {{32, 2, "all-to-all", "gather"}, {2, 8, "gather", "all-to-all"}};

    for (int i = 0; i < COUNT(rows); i++) {
        const struct plan *chosen = plan_wide(f, rows[i].ep, rows[i].top, "auto");
        const struct plan *other = plan_wide(f, rows[i].ep, rows[i].top, rows[i].slower);

        assert_string_equal(dispatch_of(chosen), rows[i].faster);
        assert_string_equal(dispatch_of(other), rows[i].slower);
        assert_true(seconds_of(f, chosen) < seconds_of(f, other));
    }
}

/* With one pick, a token goes to one rank and not to all eight. */
TEST(the_all_to_all_is_priced_for_an_even_routing)
{
    const struct plan *plan = plan_wide(f, 8, 2, "all-to-all");
    double needed = 1 - 56.0 / 64 * 55 / 63; /* that a rank holds one of a token's two picks */
    int moves = 0;

    EACH (node, plan->graph->nodes)
        if (node->op == &op_reshard && node->ninputs > 1) {
            assert_near((double)estimate_sent_bytes(plan, node, layout_binding(&plan->layout), 3),
                        4096 * 4096 * 2 * 7 * needed, 2);
            moves++;
        }
    assert_int_equal(moves, 4);
}

TEST(zero_leaves_no_rank_without_its_share_of_few_experts)
{
    const struct plan *plan = MUST(fixture_plan(
        f, small_moe,
        "parallel.ep=2 parallel.dp=4 parallel.zero=1 model.vars.experts=4 model.vars.ffn=8", 8));
    const struct value *master =
        graph_find_parameter(plan->graph, "block.0.mlp.experts.up")->master;

    for (int rank = 0; rank < 8; rank++) {
        struct box piece =
            plan_piece(plan, layout_coords(&plan->layout, rank), master, (struct binding){0});

        assert_int_equal(box_count(&piece), shape_count(&master->shape) / 8);
    }
}

/* Of two stages, in bytes for each hidden feature of the experts. */
static double counted_by_cuts(struct fixture *f, const char *settings, int ep)
{
    double bytes[2];

    for (int i = 0; i < COUNT(bytes); i++) {
        const char *all = arena_printf(
            &f->arena,
            "parallel.pp=2 parallel.ep=%d parallel.zero=0 parallel.schedule=1f1b "
            "train.micro_batches=1 model.vars.top=2 model.vars.experts=8 model.vars.ffn=%d %s",
            ep, 50000 << i, settings);

        bytes[i] = MUST(fixture_plan(f, small_moe, all, 2 * ep))->fullest_stage;
    }
    return (bytes[1] - bytes[0]) / 50000;
}

TEST(automatic_cuts_count_a_ranks_own_experts_and_their_rows)
{
    const char *only_weights = "parallel.recompute=block.*";

    assert_near(counted_by_cuts(f, only_weights, 4) / counted_by_cuts(f, only_weights, 1), 0.25,
                1e-9);

    double rows_on_one = counted_by_cuts(f, "", 1) - counted_by_cuts(f, only_weights, 1);
    assert_true(rows_on_one > 0);
    for (int ep = 4; ep <= 8; ep *= 2) /* a token has both its picks on a rank, or its one expert */
        assert_near(counted_by_cuts(f, "", ep) - counted_by_cuts(f, only_weights, ep),
                    rows_on_one * (ep == 4 ? 1 : 0.5), 1e-6);
}

static int adapted_stacks(struct fixture *f, const char *settings, const struct adapter *resumed)
{
    const struct plan *plan = MUST(fixture_plan(f, small_moe, "", 1));
    struct adapter adapter;
    int count = 0;

    assert_int_equal(adapter_choose(plan->graph, MUST(fixture_config(f, small_moe, settings)),
                                    (stack_list){0}, resumed, &adapter, &f->err),
                     0);
    EACH (layer, adapter.layers)
        count += layer.has_experts;
    return count;
}

TEST(experts_get_adapters_unless_they_train_in_full_or_the_run_began_without)
{
    assert_int_equal(adapted_stacks(f, "lora.rank=2", NULL), 3);
    assert_int_equal(adapted_stacks(f, "lora.rank=2 lora.layers=block.*.attn", NULL), 0);
    assert_int_equal(adapted_stacks(f, "lora.rank=2 lora.layers=block.*.mlp.experts.up", NULL), 1);
    assert_int_equal(adapted_stacks(f, "lora.rank=2 lora.train=block.*.mlp.experts.up", NULL), 2);
    assert_int_equal(adapted_stacks(f, "lora.rank=2", &(struct adapter){.rank = 2}), 0);
}

/* Forward, and twice backward: 3 picks of 3 adapters, between 10 and 7 features, wider by 2. */
TEST(model_flops_count_the_picked_experts_adapters)
{
    const char *adapted = "lora.layers=block.*.mlp.experts lora.train=embed lora.rank=";
    const struct plan *plans[2];

    for (int i = 0; i < COUNT(plans); i++)
        plans[i] = MUST(
            fixture_plan(f, small_moe, arena_printf(&f->arena, "%s%d", adapted, 1 + 2 * i), 1));
    assert_near(model_flops(plans[1]->graph) - model_flops(plans[0]->graph),
                3.0 * 2 * 3 * 3 * (10 + 7) * 2 * (double)plans[0]->request.config->data.seq_len,
                1e-6);
}

static bool notes_idle_dispatch(struct fixture *f, const char *settings)
{
    name_list notices = plan_notices(&f->arena, MUST(fixture_plan(f, small_moe, settings, 2)));

    return strstr(join_texts(&f->arena, notices, "\n"), "parallel.dispatch has no effect");
}

TEST(a_dispatch_that_moves_no_token_gets_a_note)
{
    assert_true(notes_idle_dispatch(f, "parallel.dp=2 parallel.dispatch=gather"));
    assert_false(notes_idle_dispatch(f, "parallel.ep=2 parallel.dispatch=gather"));
    assert_false(notes_idle_dispatch(f, "parallel.dp=2"));
}

TEST(routing_reads_the_scores_as_wide_as_the_router_leaves_them)
{
    const struct plan *plan =
        MUST(fixture_plan(f, small_moe, "amp.level=O1 amp.black=block.0.mlp.router", 1));

    assert_int_equal(node_with(plan, &op_top_k)->in[0]->producer->in[0]->dtype, DTYPE_F32);
    assert_int_equal(node_with(plan, &op_experts)->in[EXPERTS_TOKENS]->dtype, DTYPE_BF16);
}

TEST(a_router_is_known_behind_an_annotation)
{
    const char *pinned = "parallel.shard={layer=\"block.0.mlp.experts\";"
                         "in=([\"dp\",\"-\",\"-\"],[\"dp\",\"-\",\"-\"]);}";
    const struct graph *graph = MUST(fixture_plan(f, small_moe, pinned, 1))->graph;

    EACH (layer, graph->layers)
        assert_int_equal(layer->is_router, ends_with(layer->path, "router"));
}

TEST(the_planner_splits_experts_whose_gradients_would_cost_more_to_send)
{
    const struct plan *plan = MUST(fixture_plan(
        f, small_moe,
        "parallel.cluster=h100 parallel.mp=1 parallel.pp=1 train.batch=8 model.vars.experts=64 "
        "model.vars.width=1024 model.vars.ffn=1024",
        8));

    assert_int_equal(axes_degree(layout_axes(&plan->layout), "ep"), 8);
}

TEST(wrong_experts_are_refused_by_name)
{
    assert_refused(f, !fixture_plan(f, small_moe, "model.vars.top=6", 1),
                   "block.0.mlp.experts|top is 6|only 5 experts");
    assert_refused(f, !fixture_plan(f, small_moe, "model.vars.balance=-1", 1), "balance is -1");
    assert_refused(f,
                   !fixture_plan(f, small_moe,
                                 "parallel.ep=2 parallel.mp=2 parallel.dispatch=all-to-all "
                                 "parallel.shard={layer=\"block.0.mlp.experts\";impl=\"experts\";}",
                                 4),
                   "block.0.mlp.experts|all-to-all|use \"gather\"");
    assert_refused(
        f,
        !fixture_plan(f, small_moe,
                      "parallel.ep=2 parallel.mp=2 parallel.dispatch=all-to-all "
                      "parallel.shard={layer=\"block.0.mlp.experts\";in=[\"mp\",\"-\",\"-\"];}",
                      4),
        "block.0.mlp.experts|last axis that splits the samples");
}

SUITE(experts, CASE(ties_go_to_the_lower_expert_and_nan_is_picked_once),
      CASE(model_flops_count_the_picked_experts_and_the_router),
      CASE(a_rank_has_room_for_all_the_picks_that_it_can_get),
      CASE(the_planner_takes_the_faster_way_to_move_tokens),
      CASE(the_all_to_all_is_priced_for_an_even_routing),
      CASE(zero_leaves_no_rank_without_its_share_of_few_experts),
      CASE(automatic_cuts_count_a_ranks_own_experts_and_their_rows),
      CASE(experts_get_adapters_unless_they_train_in_full_or_the_run_began_without),
      CASE(model_flops_count_the_picked_experts_adapters),
      CASE(a_dispatch_that_moves_no_token_gets_a_note),
      CASE(routing_reads_the_scores_as_wide_as_the_router_leaves_them),
      CASE(a_router_is_known_behind_an_annotation),
      CASE(the_planner_splits_experts_whose_gradients_would_cost_more_to_send),
      CASE(wrong_experts_are_refused_by_name));
