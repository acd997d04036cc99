/* test_repetitions.c: the planner and the cuts, on repetitions that differ or that share weights.
 */
#include "plan/estimate.h"
#include "plan/search/sketch.h"
#include "unit/unit.h"

static const char run[] =
    "model = { vars = { depth = 24; ffn = 64; width = 64; shared = false; }; layers = ("
    "{ name = \"embed\"; op = \"embedding\"; in = \"tokens\"; rows = 16; size = 64; },"
    "{ name = \"block\"; repeat = \"depth\"; shared = \"shared\"; layers = ("
    "  { name = \"up\"; op = \"linear\"; size = \"ffn\"; }, { op = \"gelu\"; },"
    "  { name = \"down\"; op = \"linear\"; size = \"width\"; }); },"
    "{ name = \"head\"; op = \"linear\"; size = 16; },"
    "{ op = \"cross_entropy\"; in = [\"head\", \"targets\"]; }); };"
    "data = { seq_len = 256; }; train = { batch = 4; micro_batches = 1; };";

TEST(a_sketch_keeps_one_of_each_kind_of_repetition)
{
    static const struct {
        const char *settings;
        int blocks; /* that are kept */
    } rows[] = {
        {"", 2},
        {"model.vars.shared=true", 2},
        {"model.vars.ffn=\"index%6==5?4096:64\"", 3},
        {"model.vars.ffn=\"index<20?64:index<22?1024:4096\"", 4},
        {"model.vars.width=\"index<9?64:512\"", 4},
        {"model.vars.width=\"index%2?64:512\"", 24},
    };

    for (int i = 0; i < COUNT(rows); i++) {
        const struct plan *plan = MUST(fixture_plan(f, run, rows[i].settings, 1));
        struct folded_model folded;
        struct time_estimate time;

        assert_int_equal(fold_model(&f->arena, &plan->request, &folded, &f->err), 0);
        assert_int_equal(estimate_time(&f->arena, plan, &time, &f->err), 0);

        struct plan *compiled = MUST(sketch_compile(&f->arena, &folded, &plan->layout));
        struct sketch sketch = sketch_take(&folded, compiled, &plan->layout);
        assert_int_equal(compiled->graph->layers.count, 3 + 3 * rows[i].blocks);
        assert_near(sketch_seconds(&sketch, &plan->layout) / time.seconds, 1, 0.1);
    }
}

TEST(automatic_cuts_weigh_each_repetition)
{
    const struct plan *plan =
        MUST(fixture_plan(f, run, "parallel.pp=2 model.vars.ffn=\"index<20?64:8192\"", 2));

    assert_int_equal(graph_find_layer(plan->graph, "block.20.down")->stage, 0);
    assert_int_equal(graph_find_layer(plan->graph, "block.22.down")->stage, 1);
}

/* The weights outweigh the activations here, and a stage has one block's. */
TEST(automatic_cuts_count_shared_weights_once)
{
    const char *settings = "parallel.pp=2 data.seq_len=1 model.vars.ffn=4096";
    const struct plan *pair =
        MUST(fixture_plan(f, run, arena_printf(&f->arena, "%s model.vars.depth=2", settings), 2));
    const struct plan *shared = MUST(
        fixture_plan(f, run, arena_printf(&f->arena, "%s model.vars.shared=true", settings), 2));

    assert_near(shared->fullest_stage / pair->fullest_stage, 1.2, 0.2);
}

SUITE(repetitions, CASE(a_sketch_keeps_one_of_each_kind_of_repetition),
      CASE(automatic_cuts_weigh_each_repetition), CASE(automatic_cuts_count_shared_weights_once));
