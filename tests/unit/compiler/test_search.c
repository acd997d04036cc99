/* test_search.c: the planner's choices, beside trying every layout. */
#include "parallel/zero.h"
#include "plan/estimate.h"
#include "unit/unit.h"

static const char run[] =
    "model = { use = \"gpt2\"; vars = { vocab = 4096; width = 512; heads = 8; depth = 4; }; };"
    "data = { seq_len = 512; }; train = { batch = 8; }; checkpoint = { keep = \"none\"; };";
static const char all_open[] =
    "parallel.schedule=auto parallel.sequence=auto parallel.recompute=auto";

static struct trial outcome(struct fixture *f, const char *settings, int ranks)
{
    const struct plan *plan = MUST(fixture_plan(f, run, settings, ranks));
    struct time_estimate time;

    assert_int_equal(estimate_time(&f->arena, plan, &time, &f->err), 0);
    return (struct trial){
        .layout = plan->layout, .seconds = time.seconds, .peak_bytes = estimate_largest_peak(plan)};
}

TEST(search_finds_the_fastest_of_all_that_fit)
{
    static const char *const layouts[] = {"dp=2 parallel.zero=0",
                                          "dp=2 parallel.zero=1",
                                          "dp=2 parallel.zero=2",
                                          "dp=2 parallel.zero=3",
                                          "mp=2",
                                          "mp=2 parallel.sequence=true",
                                          "pp=2",
                                          "pp=2 parallel.schedule=zb-v",
                                          "pp=2 parallel.schedule=zb-h1",
                                          "pp=2 parallel.schedule=interleaved"};
    static const char *const recomputes[] = {"[]", "block.*.mlp", "block.*"};
    LIST(struct trial) all = {0};

    for (int i = 0; i < COUNT(layouts); i++)
        for (int r = 0; r < COUNT(recomputes); r++)
            for (int micros = 2; micros <= 8; micros *= 2)
                PUSH(
                    &f->arena, all,
                    outcome(f,
                            arena_printf(&f->arena,
                                         "parallel.%s parallel.recompute=%s train.micro_batches=%d",
                                         layouts[i], recomputes[r], micros),
                            2));
    for (int64_t mib = 200; mib <= 500; mib += 50) {
        struct trial chosen =
            outcome(f, arena_printf(&f->arena, "%s train.memory=%" PRId64 "MiB", all_open, mib), 2);
        double best = INFINITY;

        EACH (trial, all)
            if (trial.peak_bytes <= mib * MIB)
                best = fmin(best, trial.seconds);
        assert_true(isfinite(best) && chosen.peak_bytes <= mib * MIB);
        assert_true(chosen.seconds > 0 && chosen.seconds <= 1.02 * best);
    }
}

TEST(an_open_zero_group_keeps_gathers_within_a_node)
{
    const char *settings = "parallel.cluster=a100 parallel.dp=32 parallel.zero=3 train.batch=128 "
                           "train.micro_batches=4 model.vars.width=2048 amp.level=O2";
    struct trial all = outcome(f, settings, 32);
    struct trial open =
        outcome(f, arena_printf(&f->arena, "%s parallel.zero_group=auto", settings), 32);
    struct trial tight =
        outcome(f,
                arena_printf(&f->arena, "%s parallel.zero_group=auto train.memory=%" PRId64 "B",
                             settings, all.peak_bytes),
                32);

    assert_int_equal(zero_group_size(all.layout.meshes), 32);
    assert_int_equal(zero_group_size(open.layout.meshes), 8);
    assert_true(open.seconds < all.seconds && open.peak_bytes > all.peak_bytes);
    assert_int_equal(zero_group_size(tight.layout.meshes), 32);
}

TEST(search_leaves_defaults_and_settings_alone)
{
    const char *tight = "parallel.mp=2 parallel.pp=2 train.memory=1MiB";
    struct layout kept = outcome(f, tight, 4).layout;
    struct layout open = outcome(f, arena_printf(&f->arena, "%s %s", tight, all_open), 4).layout;

    assert_true(kept.schedule == SCHEDULE_1F1B && kept.chunks == 1);
    assert_true(!kept.sequence && !kept.recompute.count);
    assert_true(open.pp == 2 && open.sequence && open.recompute.count);
    assert_int_equal(outcome(f, "parallel.pp=2 parallel.schedule=interleaved", 2).layout.chunks, 2);

    const char *cuts = "parallel.cuts=[\"block.1\",\"block.2\",\"block.3\"]";
    assert_int_equal(outcome(f, cuts, 8).layout.pp, 4);
    assert_int_equal(
        outcome(f, arena_printf(&f->arena, "%s parallel.pp=2 parallel.chunks=auto", cuts), 2)
            .layout.chunks,
        2);
}

TEST(search_lists_runners_up_that_are_no_faster)
{
    const struct plan *plan = MUST(fixture_plan(f, run, all_open, 4));
    double seconds = outcome(f, all_open, 4).seconds;

    assert_int_equal(plan->runners_up.count, 3);
    EACH (trial, plan->runners_up) {
        assert_true(trial.seconds >= seconds);
        seconds = trial.seconds;
    }
}

TEST(search_takes_any_rank_count)
{
    static const int counts[] = {3, 13, 18, 97, 1009};

    for (int i = 0; i < COUNT(counts); i++) {
        struct layout layout = outcome(f, all_open, counts[i]).layout;

        assert_int_equal(layout.pp * layout.meshes[0].size, counts[i]);
    }
    assert_int_equal(outcome(f, "parallel.dp=1 parallel.pp=1", 37).layout.meshes[0].size, 37);
}

TEST(search_passes_over_layouts_that_the_model_forbids)
{
    const char *sizes = "parallel.shard=({layer=\"block.3.mlp.up\";weight=[\"mp\",\"-\"];"
                        "sizes=[1000,1000,48];}) parallel.dp=1 parallel.pp=auto";
    struct layout layout = outcome(f, sizes, 6).layout;

    assert_true(layout.pp == 2 || layout.pp == 6);
    assert_refused(f, !fixture_plan(f, run, "parallel.recompute=blok.*", 4), "blok|matches no");
}

TEST(search_is_not_tipped_by_recomputation)
{
    for (int ranks = 1; ranks <= 6; ranks++) {
        const struct plan *plain = MUST(fixture_plan(f, run, "", ranks));
        const struct plan *saving = MUST(fixture_plan(f, run, "parallel.recompute=block.*", ranks));

        assert_int_equal(saving->layout.recompute.count, 1);
        assert_int_equal(saving->layout.micro_batches, plain->layout.micro_batches);
        assert_true(axes_same_degrees(layout_axes(&saving->layout), layout_axes(&plain->layout)));
        EACH (layer, plain->graph->layers)
            assert_int_equal(saving->graph->layers.at[layer->index]->stage, layer->stage);
    }
}

static const char *refusal(struct fixture *f, const char *settings, int ranks)
{
    assert_int_equal(plan_check_memory(MUST(fixture_plan(f, run, settings, ranks)), &f->err), -1);
    return f->err.message;
}

TEST(search_says_what_would_fit)
{
    const char *one_batch = "train.micro_batches=1 train.memory=400MiB";

    assert_refused(f, refusal(f, one_batch, 1), "more than train.memory|with train.micro_batches");
    assert_true(outcome(f, "train.memory=400MiB", 1).peak_bytes <= 400 * MIB);
    assert_refused(f, refusal(f, "train.memory=220MiB", 1), "would fit in|on 2 ranks");
    /* Without mp, sequence parallelism changes nothing, and so is no part of the remedy. */
    assert_refused(
        f, refusal(f, "train.micro_batches=1 train.memory=400MiB parallel.sequence=true", 1),
        "with train.micro_batches");
    assert_refused(f, refusal(f, "train.memory=1MiB", 1), "no layout was found");
}

SUITE(search, CASE(search_finds_the_fastest_of_all_that_fit),
      CASE(an_open_zero_group_keeps_gathers_within_a_node),
      CASE(search_leaves_defaults_and_settings_alone),
      CASE(search_lists_runners_up_that_are_no_faster), CASE(search_takes_any_rank_count),
      CASE(search_passes_over_layouts_that_the_model_forbids),
      CASE(search_is_not_tipped_by_recomputation), CASE(search_says_what_would_fit));
