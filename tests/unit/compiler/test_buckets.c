/* test_buckets.c: which tensors travel together, when, and what the planner makes of that. */
#include "plan/estimate.h"
#include "unit/unit.h"

/* Its larger matrices travel alone on a CPU, and the rest in buckets. */
static const char *const mixed =
    "model = { use = \"gpt2\"; vars = { vocab = 64; width = 192; heads = 4; depth = 4;"
    "  context = 16; }; };"
    "data = { seq_len = 16; }; train = { batch = 48; micro_batches = 4; };";

static int64_t calls_of(struct fixture *f, const char *run, const char *settings, int ranks)
{
    return estimate_ranks(&f->arena, MUST(fixture_plan(f, run, settings, ranks)))[0].traffic.calls;
}

TEST(calls_depend_on_neither_the_degree_nor_the_count_of_tensors)
{
    for (int zero = 0; zero <= 3; zero++) {
        const char *level =
            arena_printf(&f->arena, "parallel.mp=1 parallel.pp=1 parallel.zero=%d", zero);
        const char *tiny = arena_printf(&f->arena, "%s model.vars.width=16", level);
        const char *deep = arena_printf(&f->arena, "%s model.vars.depth=32", tiny);

        assert_true(calls_of(f, mixed, level, 2) > 16);
        assert_int_equal(calls_of(f, mixed, level, 2), calls_of(f, mixed, level, 12));
        assert_int_equal(calls_of(f, mixed, tiny, 4), calls_of(f, mixed, deep, 4));
    }
}

TEST(the_calls_for_experts_do_not_depend_on_ep)
{
    const char *moe = "parallel.dispatch=all-to-all model.vars.experts=12 train.batch=12 "
                      "train.micro_batches=1 parallel.zero=0";

    assert_int_equal(calls_of(f, small_moe, arena_printf(&f->arena, "%s parallel.ep=2", moe), 2),
                     calls_of(f, small_moe, arena_printf(&f->arena, "%s parallel.ep=12", moe), 12));
}

/* Transfers that are waited for with no product since their start. */
static int count_exposed(struct fixture *f, const struct plan *plan, int stage,
                         enum action_kind kind)
{
    int *started_at = NEW_ARRAY(&f->arena, int, plan->graph->values.count), products = 0,
        exposed = 0;

    EACH (instruction, plan->programs.at[program_index(stage, kind)].instructions)
        if (instruction.kind == INSTRUCTION_RUN)
            products += instruction.node->op->flops != NULL;
        else if (instruction.kind == INSTRUCTION_START)
            started_at[instruction.node->out[0]->id] = products;
        else
            exposed += started_at[instruction.node->out[0]->id] == products;
    return exposed;
}

/* The first gather has nothing before it, and the first block's two buckets nothing after. */
TEST(weight_gathers_and_gradient_reductions_have_compute_to_hide_behind)
{
    for (int zero = 1; zero <= 3; zero++) {
        const struct plan *plan = MUST(fixture_plan(
            f, mixed, arena_printf(&f->arena, "parallel.dp=2 parallel.zero=%d", zero), 2));

        assert_int_equal(count_exposed(f, plan, 0, ACTION_PROLOGUE), 0);
        assert_int_equal(count_exposed(f, plan, 0, ACTION_FORWARD), 1);
        assert_in_range(count_exposed(f, plan, 0, ACTION_BACKWARD), 1, 2 + (zero == 3));
    }
}

TEST(a_later_stage_gathers_while_it_waits_for_the_first)
{
    const struct plan *plan = MUST(fixture_plan(
        f, mixed, "parallel.dp=2 parallel.pp=2 parallel.zero=1 parallel.schedule=interleaved", 4));

    assert_int_equal(count_exposed(f, plan, 0, ACTION_PROLOGUE), 0);
    for (int stage = 1; stage < 4; stage++) {
        assert_true(count_exposed(f, plan, stage, ACTION_PROLOGUE) > 0);
        assert_int_equal(count_exposed(f, plan, stage, ACTION_FORWARD), 0);
    }
}

/* For each bucket of several gradients, their names in order. */
static name_list gradient_buckets(struct fixture *f, const char *settings)
{
    const char *all = arena_printf(
        &f->arena, "parallel.dp=4 parallel.zero_group=2 parallel.pp=2 parallel.cuts=block.2 %s",
        settings);
    const struct plan *plan = MUST(fixture_plan(f, mixed, all, 8));
    name_list buckets = {0};

    EACH (bucket, plan->programs.buckets) {
        const char *names = collective_name(bucket->collective);

        EACH (reshard, bucket->reshards)
            names = arena_printf(&f->arena, "%s %s", names, reshard->in[0]->name);
        if (bucket->moves.count > 1 && move_reduction(bucket->moves.at))
            PUSH(&f->arena, buckets, names);
    }
    return buckets;
}

/* NCCL's order of summation follows a number's place in its bucket. */
TEST(gradients_share_the_same_buckets_under_every_schedule_and_recomputation)
{
    const char *const ways[] = {"parallel.schedule=gpipe", "parallel.schedule=zb-h1",
                                "parallel.recompute=block.*.attn.k"};

    for (int i = 0; i < 3 * COUNT(ways); i++) {
        const char *zero = arena_printf(&f->arena, "parallel.zero=%d", 1 + i / COUNT(ways));
        name_list plain = gradient_buckets(f, zero);
        name_list other =
            gradient_buckets(f, arena_printf(&f->arena, "%s %s", zero, ways[i % COUNT(ways)]));

        assert_true(plain.count >= 4 && other.count == plain.count);
        EACH (names, plain) {
            bool is_there = false;

            EACH (same, other)
                is_there |= same_text(names, same);
            assert_true(is_there);
        }
    }
}

/* Each byte of a ring enters a node once, through one of eight adapters. */
TEST(a_ring_across_nodes_is_priced_by_all_their_adapters)
{
    const char *run =
        "model = { layers = ({ op = \"embedding\"; in = \"tokens\"; rows = 1048576; size = 1024; },"
        "{ op = \"average\"; }); }; data = { seq_len = 1; }; train = { batch = 16; micro_batches = "
        "1; };"
        "parallel = { cluster = \"h100\"; dp = 16; zero = 1; };";
    const struct plan *plan = MUST(fixture_plan(f, run, "", 16));
    phase_seconds *layers = NEW_ARRAY(&f->arena, phase_seconds, plan->graph->layers.count);
    double bytes = 4.0 * GIB * 15 / 16;

    timing_by_layer(plan, layers);
    assert_near(layers[0][PHASE_PROLOGUE] * 8 * 45e9 / bytes, 1, 0.01);
    assert_near(layers[0][PHASE_REDUCE] * 8 * 45e9 / bytes, 1, 0.01);
}

SUITE(buckets, CASE(calls_depend_on_neither_the_degree_nor_the_count_of_tensors),
      CASE(the_calls_for_experts_do_not_depend_on_ep),
      CASE(weight_gathers_and_gradient_reductions_have_compute_to_hide_behind),
      CASE(a_later_stage_gathers_while_it_waits_for_the_first),
      CASE(gradients_share_the_same_buckets_under_every_schedule_and_recomputation),
      CASE(a_ring_across_nodes_is_priced_by_all_their_adapters));
