/* test_runtime.c: rate schedules, starting weights, the loss scale, sampling and limits. */
#include "console/console.h"
#include "generate/generate.h"
#include "host/cgroup.h"
#include "job/optimizer.h"
#include "os/file.h"
#include "train/train.h"
#include "unit/unit.h"

TEST(rates_follow_their_schedules)
{
    static const struct {
        enum rate_schedule schedule;
        int decay_steps;
        double at_steps[5]; /* 1, 2, 4, 8 and 10, of 10 */
    } rows[] = {
        {RATE_CONSTANT, 0, {5, 10, 10, 10, 10}},
        {RATE_LINEAR, 0, {5, 10, 8, 4, 2}},
        {RATE_COSINE, 4, {5, 10, 6, 2, 2}},
        {RATE_WSD, 4, {5, 10, 10, 6, 2}},
    };
    const int steps[] = {1, 2, 4, 8, 10};

    for (int r = 0; r < COUNT(rows); r++) {
        struct optimizer_config optimizer = {.schedule = rows[r].schedule,
                                             .lr = 10,
                                             .min_lr = 2,
                                             .warmup.steps = 2,
                                             .decay_steps.steps = rows[r].decay_steps};

        for (int i = 0; i < COUNT(steps); i++)
            assert_near(learning_rate(&optimizer, steps[i], 10), rows[r].at_steps[i], 1e-12);
    }
}

static double mean_square(const struct job *job, const char *name)
{
    struct tensor t =
        executor_tensor(&job->executor, graph_find_parameter(job->plan->graph, name)->master);

    return job->backend.sum_squares(&job->backend, t.data, tensor_count(&t)) /
           (double)tensor_count(&t);
}

TEST(starting_weights_have_their_scales_and_all_differ)
{
    const struct job *job = MUST(fixture_job(f, small_gpt2, "model.vars.width=96", NULL));

    assert_near(sqrt(mean_square(job, "block.0.mlp.up.weight")), 0.02, 5e-4);
    assert_near(sqrt(mean_square(job, "block.0.mlp.down.weight")), 0.02 / sqrt(8), 2e-4);
    assert_near(mean_square(job, "block.0.mlp.up.bias"), 0, 0);
    assert_near(mean_square(job, "norm.weight"), 1, 0);
    EACH (a, job->plan->graph->parameters)
        EACH (b, job->plan->graph->parameters)
            if (a != b && a->init_deviation > 0 && b->init_deviation > 0)
                assert_memory_not_equal(executor_tensor(&job->executor, a->master).data,
                                        executor_tensor(&job->executor, b->master).data, 8);
}

TEST(the_loss_scale_halves_grows_and_gives_up_at_one)
{
    const struct amp_config amp = {.growth_interval = 2};
    const bool overflows[] = {false, true, false, false, true, true};
    const double scales[] = {4, 2, 2, 4, 2, 1};
    struct progress progress = {.loss_scale = 4};

    for (int i = 0; i < COUNT(overflows); i++) {
        assert_true(loss_scale_adjust(&amp, overflows[i], &progress));
        assert_near(progress.loss_scale, scales[i], 0);
    }
    assert_false(loss_scale_adjust(&amp, true, &progress));
}

/* The share of evenly spaced draws that give id 1, whose probability is 0.6. */
static double share_of_likeliest(struct sampling sampling)
{
    int hits = 0;

    for (int i = 0; i < 1000; i++) {
        struct scored_token tokens[] = {{log(0.1), 0}, {log(0.6), 1}, {log(0.3), 2}};

        hits += sampling_draw(&sampling, tokens, COUNT(tokens), (i + 0.5) / 1000) == 1;
    }
    return hits / 1000.0;
}

TEST(sampling_obeys_temperature_top_k_and_top_p)
{
    assert_near(share_of_likeliest((struct sampling){.temperature = 1, .top_k = 0, .top_p = 1}),
                0.6, 1e-3);
    assert_near(share_of_likeliest((struct sampling){.temperature = 0, .top_k = 0, .top_p = 1}), 1,
                0);
    assert_near(share_of_likeliest((struct sampling){.temperature = 0.5, .top_k = 0, .top_p = 1}),
                0.36 / 0.46, 1e-3);
    assert_near(share_of_likeliest((struct sampling){.temperature = 1, .top_k = 2, .top_p = 1}),
                2.0 / 3, 1e-3);
    assert_near(share_of_likeliest((struct sampling){.temperature = 1, .top_k = 0, .top_p = 0.8}),
                2.0 / 3, 1e-3);
    assert_near(share_of_likeliest((struct sampling){.temperature = 1, .top_k = 0, .top_p = 0.5}),
                1, 0);
}

/* Arenas get their memory from calloc, which the linker routes through here. */
static int allocations;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size)
{
    allocations++;
    return __real_calloc(count, size);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static int allocations_in(struct fixture *f, int steps)
{
    const char *settings = arena_printf(&f->arena,
                                        "train.steps=%d optimizer.lr=0.01 checkpoint.keep=none "
                                        "data.holdout=0.05 eval.every=4 train.micro_batches=4",
                                        steps);
    struct arena arena = {0};
    struct training training = {.job = {.arena = &arena,
                                        .comm = comm_alone(&arena),
                                        .config = MUST(fixture_config(f, every_op, settings))},
                                .run = arena_printf(&f->arena, "%s/run", f->folder)};
    enum stop_reason reason;

    console_open(VERBOSITY_QUIET);
    assert_int_equal(training_prepare(&training, &f->err), 0);
    allocations = 0;
    assert_int_equal(training_run(&training, &reason, &f->err), 0);

    int counted = allocations;
    training_close(&training);
    arena_free(&arena);
    assert_int_equal(folder_remove(training.run, &f->err), 0);
    return counted;
}

/* One early step is timed for the report, which takes memory. */
TEST(later_steps_allocate_nothing)
{
    assert_int_equal(allocations_in(f, 17), allocations_in(f, 9));
}

static void write_under(struct fixture *f, const char *name, const char *text)
{
    const char *folder = path_folder(&f->arena, path_join(&f->arena, f->folder, name));

    assert_int_equal(folder_create(folder, &f->err), 0);
    fixture_write(f, name, text, (int64_t)strlen(text));
}

TEST(limits_come_from_any_control_group_above_the_process)
{
    assert_true(cgroup_memory(f->folder) == INFINITY && cgroup_cores(f->folder) == INFINITY);
    write_under(f, "proc/self/cgroup",
                "4:memory:/old/job\n3:cpu,cpuacct:/old\n0::/job/step/task\n");
    write_under(f, "sys/fs/cgroup/job/step/task/memory.max", "max\n");
    write_under(f, "sys/fs/cgroup/job/memory.max", "5000\n");
    write_under(f, "sys/fs/cgroup/other/memory.max", "1\n");
    write_under(f, "sys/fs/cgroup/cpu.max", "250000 100000\n");
    assert_true(cgroup_memory(f->folder) == 5000 && cgroup_cores(f->folder) == 2.5);
    write_under(f, "sys/fs/cgroup/memory/old/memory.limit_in_bytes", "4000\n");
    write_under(f, "sys/fs/cgroup/cpu/old/cpu.cfs_quota_us", "200000\n");
    write_under(f, "sys/fs/cgroup/cpu/old/cpu.cfs_period_us", "100000\n");
    assert_true(cgroup_memory(f->folder) == 4000 && cgroup_cores(f->folder) == 2);
}

SUITE(runtime, CASE(limits_come_from_any_control_group_above_the_process),
      CASE(later_steps_allocate_nothing), CASE(rates_follow_their_schedules),
      CASE(starting_weights_have_their_scales_and_all_differ),
      CASE(the_loss_scale_halves_grows_and_gives_up_at_one),
      CASE(sampling_obeys_temperature_top_k_and_top_p));
