/* test_machine.c: machine descriptions, and the times that follow from them. */
#include "plan/estimate.h"
#include "unit/unit.h"

static const char plain[] =
    "device = \"cpu\"; threads = 2; memory = \"4GiB\"; launch = 1e-6; memory_bandwidth = 1e10;\n"
    "products = { f32 = ([100, 1e10], [400, 4e10]); bf16 = 9e10; }; attention = { f32 = 2e10; };\n"
    "ranks_per_node = 4; node = { latency = 1e-6; bandwidth = 1e9; };\n";

static struct machine *described(struct fixture *f, const char *text)
{
    struct setting path = {
        .name = "cluster", .type = SETTING_TEXT, .folder = f->folder, .text = "machine.cfg"};
    struct machine *machine = NEW(&f->arena, struct machine);

    fixture_write(f, path.text, text, (int64_t)strlen(text));
    return machine_read(&f->arena, &path, machine, &f->err) == 0 ? machine : NULL;
}

static struct machine *plain_but(struct fixture *f, const char *old, const char *new)
{
    const char *at = strstr(plain, old);

    assert_non_null(at);
    return described(
        f, arena_printf(&f->arena, "%.*s%s%s", (int)(at - plain), plain, new, at + strlen(old)));
}

TEST(machine_rates_go_by_work_type_and_size)
{
    const struct machine *m = MUST(described(f, plain));

    assert_near(machine_rate(m, WORK_PRODUCTS, DTYPE_F32, 0), 1e10, 0);
    assert_near(machine_rate(m, WORK_PRODUCTS, DTYPE_F32, 200), 2e10, 1);
    assert_near(machine_rate(m, WORK_PRODUCTS, DTYPE_F32, 1e6), 4e10, 0);
    assert_near(machine_rate(m, WORK_PRODUCTS, DTYPE_BF16, 200), 9e10, 0);
    assert_near(machine_rate(m, WORK_PRODUCTS, DTYPE_F16, 400), 4e10, 1);
    assert_near(machine_rate(m, WORK_ELEMENTWISE, DTYPE_I32, 5), 1e10, 0);
}

TEST(machine_reads_back_as_it_was_written)
{
    struct machine written = *machine_built_in(DEVICE_CUDA);

    written.name = "a \"quoted\" name";
    written.memory = 80 * GIB;
    written.measured = true;
    written.capability = 89;

    struct machine *read = MUST(described(f, machine_format(&f->arena, &written)));
    assert_string_equal(read->name, written.name);
    assert_true(read->measured && read->memory == 80 * GIB && read->device == DEVICE_CUDA);
    assert_int_equal(read->capability, 89);
    assert_near(read->network.bandwidth, written.network.bandwidth, 0);
    assert_near(machine_rate(read, WORK_PRODUCTS, DTYPE_BF16, 999),
                machine_rate(&written, WORK_PRODUCTS, DTYPE_BF16, 999), 0);
}

TEST(machine_is_shared_by_the_ranks_of_a_node)
{
    struct machine *alone = MUST(described(f, plain)), crowded = *alone, one_thread = *alone;

    machine_share(alone, 1, 0);
    machine_share(&crowded, 8, 0);
    machine_share(&one_thread, 1, 1);
    assert_true(alone->memory == 16 * GIB && crowded.memory == 2 * GIB);
    assert_near(machine_rate(alone, WORK_ATTENTION, DTYPE_F32, 1), 8e10, 0);
    assert_near(machine_rate(&crowded, WORK_ATTENTION, DTYPE_F32, 1), 1e10, 0);
    assert_near(machine_rate(&one_thread, WORK_ATTENTION, DTYPE_F32, 1), 1e10, 0);
}

TEST(machine_mistakes_are_named)
{
    assert_refused(f, !plain_but(f, "launch", "lunch"), "machine.cfg:1|lunch|launch");
    assert_refused(f, !plain_but(f, "launch = 1e-6;", ""), "machine.cfg|launch is missing");
    assert_refused(f, !plain_but(f, "1e9", "0"), "machine.cfg:3|bandwidth is 0");
    assert_refused(f, !plain_but(f, "400", "50"), "machine.cfg:2|sizes must rise");
    assert_refused(f, !plain_but(f, "[400, 4e10]", "[400]"), "SIZE, RATE");
    assert_refused(f, !plain_but(f, "f32 = 2e10", "f16 = 2e10"), "f32 is missing");
    assert_refused(f, !plain_but(f, "\"4GiB\"", "4"), "unit");
    assert_refused(f, !plain_but(f, "cpu", "cuda"), "threads has no effect");
    assert_refused(f, !plain_but(f, "node = 4", "node = 0"), "ranks_per_node is 0");
    assert_refused(f, !fixture_plan(f, small_gpt2, "parallel.cluster=h101", 1), "h101|h100");
}

static double seconds_on(struct fixture *f, const char *cluster, const char *settings, int ranks)
{
    const char *run = "model = { use = \"llama\"; vars = { depth = 2; }; };"
                      "data = { seq_len = 4096; }; amp = { level = \"O2\"; };"
                      "train = { batch = 4; micro_batches = 1; }; parallel = { zero = 0; };";
    const char *all = arena_printf(&f->arena, "parallel.cluster=%s %s", cluster, settings);
    struct time_estimate time;

    assert_int_equal(
        estimate_time(&f->arena, MUST(fixture_plan(f, run, all, ranks)), &time, &f->err), 0);
    return time.seconds;
}

TEST(machine_times_follow_the_card_and_the_nodes)
{
    double flops = 6.0 * 4 * 4096 * (2 * (202e6 + 4096.0 * 4096) + 32000 * 4096);

    assert_near(flops / seconds_on(f, "h100", "", 1), 550e12, 150e12);
    assert_near(seconds_on(f, "A100", "", 1) / seconds_on(f, "h100", "", 1), 2.5, 0.5);
    assert_true(seconds_on(f, "h100", "parallel.mp=16", 16) >
                1.5 * seconds_on(f, "h100", "parallel.mp=8", 8));
}

TEST(machine_of_a_mesh_follows_its_device)
{
    const char *run = "model = { use = \"gpt2\"; }; data = { seq_len = 256; };"
                      "train = { batch = 8; }; parallel = { cluster = \"h100\"; };";
    const struct plan *plan =
        MUST(fixture_plan(f, run, "parallel.meshes=({device=\"cpu\";},{})", 2));

    assert_int_equal(plan_device(plan, 0), DEVICE_CPU);
    assert_int_equal(plan_device(plan, 1), DEVICE_CUDA);
    assert_int_equal(graph_find_parameter(plan->graph, "block.0.mlp.up.weight")->master->stage, 1);
    assert_true(estimate_overhead_bytes(plan, 0) < 64 * MIB);
    assert_true(estimate_overhead_bytes(plan, 1) > DEVICE_WORKSPACE_BYTES);
}

TEST(machine_of_a_gpu_mesh_among_cpus_follows_the_job)
{
    const struct plan *plan = MUST(fixture_plan(
        f, small_gpt2,
        "parallel.meshes=({},{device=\"cuda\";}) amp.tf32=true train.deterministic=false", 2));
    const struct machine *gpu = plan->sites[1].machine;

    assert_true(gpu->device == DEVICE_CUDA && gpu->atomic_sums);
    assert_near(machine_rate(gpu, WORK_PRODUCTS, DTYPE_F32, 4096),
                machine_rate(gpu, WORK_PRODUCTS, DTYPE_BF16, 4096) / 2, 1);
}

SUITE(machine, CASE(machine_rates_go_by_work_type_and_size),
      CASE(machine_reads_back_as_it_was_written), CASE(machine_is_shared_by_the_ranks_of_a_node),
      CASE(machine_mistakes_are_named), CASE(machine_times_follow_the_card_and_the_nodes),
      CASE(machine_of_a_mesh_follows_its_device),
      CASE(machine_of_a_gpu_mesh_among_cpus_follows_the_job));
