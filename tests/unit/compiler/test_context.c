/* test_context.c: what cp and ep split, and when the planner takes or suggests cp. */
#include "ops/attention.h"
#include "plan/estimate.h"
#include "plan/search/search.h"
#include "unit/unit.h"

/* Six query heads on two key heads. */
static const char llama[] =
    "model = { use = \"llama\"; vars = { vocab = 512; width = 96; depth = 2; heads = 6;"
    "  kv_heads = 2; ffn = 128; }; }; data = { seq_len = 8192; };"
    "train = { batch = 1; }; checkpoint = { keep = \"none\"; };";

static const char llama_3_8b[] =
    "model = { use = \"llama\"; vars = { vocab = 128256; width = 4096; depth = 32; heads = 32;"
    "  kv_heads = 8; ffn = 14336; }; }; train = { batch = 4; }; amp = { level = \"O2\"; };"
    "parallel = { cluster = \"h100\"; sequence = true; recompute = \"auto\"; };";

static const struct node *first_with(const struct plan *plan, const struct op *op)
{
    EACH (node, plan->graph->nodes)
        if (node->op == op)
            return node;
    FAIL_TEST("there is no %s", op->name);
}

static struct box piece_at(const struct plan *plan, int rank, const struct value *value,
                           int64_t positions)
{
    return plan_piece(plan, layout_coords(&plan->layout, rank), value,
                      (struct binding){.samples = 1, .positions = positions});
}

/* The most scores that a rank computes, over an even share. The ranks must have all between them.
 */
static double imbalance(const struct plan *plan, int64_t positions, int64_t window)
{
    const struct value *q = first_with(plan, &op_attention)->in[0];
    int64_t most = 0, total = 0, elements = 0;

    for (int rank = 0; rank < plan->layout.ranks; rank++) {
        struct box piece = piece_at(plan, rank, q, positions), planned = piece_at(plan, rank, q, 0);
        int64_t scores = 0;

        assert_true(box_count(&piece) <= box_count(&planned));
        for (int64_t t = piece.at[1].begin; t < piece.at[1].end; t++)
            scores += MIN(t + 1, window) * range_size(piece.at[2]);
        most = MAX(most, scores);
        total += scores;
        elements += box_count(&piece);
    }
    assert_int_equal(elements, positions * shape_width(&q->shape));
    return (double)most * plan->layout.ranks / (double)total;
}

TEST(cp_balances_causal_work_on_any_degree_and_length)
{
    for (int cp = 2; cp <= 13; cp++)
        for (int window = 0; window <= 1000; window += 1000) {
            const char *settings =
                arena_printf(&f->arena, "parallel.cp=%d model.vars.window=%d", cp, window);
            const struct plan *plan = MUST(fixture_plan(f, llama, settings, cp));

            assert_int_equal(attention_splits_queries(first_with(plan, &op_attention)),
                             6 % cp != 0);
            assert_near(imbalance(plan, 8192, window ? window : 8192), 1, 0.05);
            if (!window)
                assert_near(imbalance(plan, 3001, 3001), 1, 0.05);
        }
}

TEST(cp_takes_the_heads_that_mp_leaves_only_if_key_heads_divide)
{
    const char *settings = "parallel.mp=2 parallel.cp=3 model.vars.kv_heads=";

    for (int key_heads = 2; key_heads <= 6; key_heads += 4) {
        const struct plan *plan =
            MUST(fixture_plan(f, llama, arena_printf(&f->arena, "%s%d", settings, key_heads), 6));

        assert_int_equal(attention_splits_queries(first_with(plan, &op_attention)), key_heads == 2);
        assert_near(imbalance(plan, 8192, 8192), 1, 0.05);
    }
}

TEST(gathered_keys_are_not_kept_for_the_backward_pass)
{
    const struct plan *plan = MUST(fixture_plan(f, llama, "parallel.cp=4", 4));
    const struct node *gradient = first_with(plan, &op_attention_grad);

    assert_int_equal(range_size(piece_at(plan, 0, gradient->in[1], 0).at[1]), 8192);
    assert_int_equal(gradient->in[1]->producer->phase, PHASE_INPUT_GRAD);
    assert_int_equal(gradient->in[0]->producer->phase, PHASE_FORWARD);
}

TEST(zero_splits_over_ep_and_cp_within_the_piece_of_mp)
{
    const char *settings =
        "parallel.mp=2 parallel.dp=2 parallel.ep=2 parallel.cp=2 parallel.zero=3";
    const struct plan *plan = MUST(fixture_plan(f, llama, settings, 16));
    const struct value *q = graph_find_parameter(plan->graph, "block.0.attn.q.weight")->master;

    for (int rank = 0; rank < 16; rank++) {
        struct range rows = piece_at(plan, rank, q, 0).at[0];

        assert_int_equal(range_size(rows), 96 / 16);
        assert_int_equal(rows.begin / 48, rank % 2);
    }
}

TEST(ep_and_cp_are_numbered_between_dp_and_mp_and_absent_unless_used)
{
    const char *settings = "parallel.mp=2 parallel.dp=1 parallel.ep=2 parallel.cp=2";
    const struct layout *layout = &MUST(fixture_plan(f, llama, settings, 8))->layout;

    assert_memory_equal(layout->meshes[0].ranks, ((int[]){0, 1, 2, 3, 4, 5, 6, 7}), sizeof(int[8]));
    settings =
        arena_printf(&f->arena, "%s parallel.order=[\"cp\",\"pp\",\"dp\",\"mp\",\"ep\"]", settings);
    layout = &MUST(fixture_plan(f, llama, settings, 8))->layout;
    assert_memory_equal(layout->meshes[0].ranks, ((int[]){0, 2, 4, 6, 1, 3, 5, 7}), sizeof(int[8]));

    settings = "parallel.order=[\"pp\",\"dp\",\"cp\",\"mp\"] "
               "parallel.shard={layer=\"head\";weight=[\"ep\",\"-\"];}";
    assert_int_equal(layout_axes(&MUST(fixture_plan(f, llama, settings, 2))->layout)->count, 2);
    assert_refused(f, !fixture_plan(f, llama, "parallel.cp=3", 4),
                   "cp 3 needs a multiple of 3|has 4");
    assert_refused(f, !fixture_plan(f, llama, "parallel.context_parallel_size=2", 4),
                   "parallel.cp");
}

static int cp_of(const struct plan *plan)
{
    return axes_degree(layout_axes(&plan->layout), "cp");
}

TEST(the_planner_takes_cp_only_if_asked_and_else_says_when_it_would_help)
{
    const struct plan *plan = MUST(fixture_plan(f, llama_3_8b, "data.seq_len=131072", 64));
    const char *advice = search_advise_cp(&f->arena, plan);

    assert_int_equal(cp_of(plan), 1);
    assert_true(advice && strstr(advice, "less time with parallel.cp = "));
    plan = MUST(fixture_plan(f, llama_3_8b, "data.seq_len=1048576 parallel.cp=auto", 256));
    assert_true(cp_of(plan) > 1 && plan_fits(plan));
    assert_null(search_advise_cp(&f->arena, plan));
    assert_null(search_advise_cp(&f->arena, MUST(fixture_plan(f, llama, "train.batch=8", 2))));
}

TEST(cp_is_tried_for_short_samples_when_nothing_else_fits)
{
    const char *fixed = "data.seq_len=1500 train.batch=2 parallel.mp=1 parallel.pp=1";
    const struct plan *split = MUST(fixture_plan(
        f, llama,
        arena_printf(&f->arena, "%s parallel.cp=2 parallel.zero=3 train.micro_batches=2", fixed),
        2));
    const char *tight = arena_printf(&f->arena, "%s train.memory=%" PRId64 "B", fixed,
                                     estimate_largest_peak(split));
    const struct plan *open =
        MUST(fixture_plan(f, llama, arena_printf(&f->arena, "%s parallel.cp=auto", tight), 2));

    assert_true(cp_of(open) == 2 && plan_fits(open));
}

TEST(a_tensor_may_be_long_but_its_bytes_must_be_countable)
{
    assert_refused(f, !fixture_plan(f, llama, "data.seq_len=16777216 model.vars.vocab=2000000", 1),
                   "head is|at most 2^44");
    assert_refused(
        f,
        !fixture_plan(f, llama, "data.seq_len=16777216 model.vars.vocab=1000000 train.batch=100000",
                      1),
        "train.batch|at most 2^60");
}

SUITE(context, CASE(cp_balances_causal_work_on_any_degree_and_length),
      CASE(cp_takes_the_heads_that_mp_leaves_only_if_key_heads_divide),
      CASE(gathered_keys_are_not_kept_for_the_backward_pass),
      CASE(zero_splits_over_ep_and_cp_within_the_piece_of_mp),
      CASE(ep_and_cp_are_numbered_between_dp_and_mp_and_absent_unless_used),
      CASE(the_planner_takes_cp_only_if_asked_and_else_says_when_it_would_help),
      CASE(cp_is_tried_for_short_samples_when_nothing_else_fits),
      CASE(a_tensor_may_be_long_but_its_bytes_must_be_countable));
