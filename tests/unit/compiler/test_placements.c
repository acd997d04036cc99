/* test_placements.c: what completion infers, and which collectives the programs end up with. */
#include "parallel/route.h"
#include "unit/unit.h"

/* Transfers of that kind, in that kind of program, for layers that the pattern covers. */
static int count_transfers(const struct plan *plan, enum action_kind kind, const char *pattern,
                           const char *verb)
{
    int count = 0;

    for (int stage = 0; stage < layout_stages(&plan->layout); stage++)
        EACH (instruction, plan->programs.at[program_index(stage, kind)].instructions) {
            if (instruction.kind != INSTRUCTION_START)
                continue;

            struct move move = move_of(instruction.node, &plan->layout);
            count += pattern_covers(pattern, instruction.node->layer->path) &&
                     starts_with(move_describe(&move).text, verb);
        }
    return count;
}

static const char *placement_of(struct fixture *f, const struct plan *plan, const char *parameter)
{
    return placement_format(&f->arena,
                            &graph_find_parameter(plan->graph, parameter)->master->placement,
                            layout_axes(&plan->layout));
}

TEST(a_block_costs_two_all_reduces_each_way)
{
    const char *const models[] = {small_gpt2, small_llama};

    for (int m = 0; m < COUNT(models); m++) {
        const struct plan *plan = MUST(fixture_plan(f, models[m], "parallel.mp=2", 2));

        for (enum action_kind kind = ACTION_FORWARD; kind <= ACTION_BACKWARD; kind++) {
            assert_int_equal(count_transfers(plan, kind, "block.2", ""), 2);
            assert_int_equal(count_transfers(plan, kind, "block.2", "all-reduce over mp"), 2);
        }
        /* Besides: the embedding, the maximum and the sums; and the head's input gradient. */
        assert_int_equal(count_transfers(plan, ACTION_FORWARD, "*", ""), 4 * 2 + 3);
        assert_int_equal(count_transfers(plan, ACTION_BACKWARD, "*", ""), 4 * 2 + 1);
        assert_int_equal(count_transfers(plan, ACTION_FORWARD, "*", "all-gather"), 0);
    }
}

TEST(splits_fall_between_heads_and_key_heads_are_shared)
{
    const struct plan *plan = MUST(fixture_plan(f, small_gpt2, "parallel.mp=4", 4));
    const char *const settings[] = {
        "parallel.mp=3",
        "parallel.mp=3 parallel.shard={layer=\"block.*.attn.k\";weight=[\"mp\",\"-\"];}"};

    assert_string_equal(placement_of(f, plan, "block.0.attn.v.bias"),
                        "mp: split 0 0:8 8:16 16:20 20:24");
    assert_string_equal(placement_of(f, plan, "block.0.attn.out.weight"),
                        "mp: split 1 0:8 8:16 16:20 20:24");
    for (int i = 0; i < COUNT(settings); i++) {
        plan = MUST(fixture_plan(f, small_llama, settings[i], 3));
        assert_string_equal(placement_of(f, plan, "block.0.attn.k.weight"),
                            "mp: split 0 0:4 0:8 4:8");
        assert_int_equal(count_transfers(plan, ACTION_FORWARD, "block.1", ""), 2);
    }
}

TEST(sizes_travel_to_the_neighbours)
{
    const struct plan *plan = MUST(fixture_plan(
        f, small_llama,
        "parallel.mp=2 "
        "parallel.shard={layer=\"block.1.mlp.down\";weight=[\"-\",\"mp\"];sizes=[20,2];}",
        2));

    assert_string_equal(placement_of(f, plan, "block.1.mlp.up.weight"), "mp: split 0 0:20 20:22");
    assert_string_equal(placement_of(f, plan, "block.2.mlp.up.weight"), "mp: split 0");
    assert_refused(
        f,
        !fixture_plan(
            f, small_llama,
            "parallel.mp=3 parallel.shard={layer=\"head\";weight=[\"mp\",\"-\"];sizes=[9,4];}", 3),
        "head: |2 entries|3 ranks");
    assert_refused(f, !fixture_plan(f, small_llama, "parallel.shard={layer=\"haed\";}", 1),
                   "did you mean head");
}

TEST(partial_sums_are_added_before_they_are_reduced)
{
    const struct plan *plan = MUST(fixture_plan(
        f,
        "data = { seq_len = 4; }; train = { batch = 2; }; model = { layers = ("
        "{ name = \"e\"; op = \"embedding\"; in = \"tokens\"; rows = 9; size = 8; },"
        "{ name = \"a\"; op = \"linear\"; size = 9; bias = false; shard = { impl = \"row\"; }; },"
        "{ name = \"b\"; op = \"linear\"; in = \"e\"; size = 9; bias = false; shard = { impl = "
        "\"row\"; }; },"
        "{ op = \"scale\"; by = 2; }, { op = \"add\"; in = [\"a\", \"scale\"]; },"
        "{ op = \"cross_entropy\"; in = [\"add\", \"targets\"]; }); };",
        "parallel.mp=2", 2));

    assert_int_equal(count_transfers(plan, ACTION_FORWARD, "*", ""), 1);
}

TEST(sequence_parallelism_scatters_and_gathers_again)
{
    const struct plan *plan =
        MUST(fixture_plan(f, small_llama, "parallel.mp=2 parallel.sequence=true", 2));

    assert_int_equal(count_transfers(plan, ACTION_FORWARD, "block.2", "reduce-scatter"), 2);
    assert_int_equal(count_transfers(plan, ACTION_FORWARD, "block.2", "all-gather"), 2);
    assert_int_equal(count_transfers(plan, ACTION_FORWARD, "block.2", "all-reduce"), 0);
    assert_int_equal(count_transfers(plan, ACTION_BACKWARD, "block.2", "all-gather"), 4);
}

TEST(each_zero_level_moves_what_it_should)
{
    static const struct {
        const char *reduction;
        int prologue_gathers, forward_gathers;
    } levels[] = {{"all-reduce", 0, 0},
                  {"reduce-scatter", 1, 0},
                  {"reduce-scatter", 1, 0},
                  {"reduce-scatter", 0, 1}};
    const char *layer = "block.1.mlp.up";

    for (int zero = 0; zero < COUNT(levels); zero++) {
        const struct plan *plan = MUST(fixture_plan(
            f, small_llama, arena_printf(&f->arena, "parallel.dp=2 parallel.zero=%d", zero), 2));

        assert_int_equal(count_transfers(plan, ACTION_BACKWARD, layer, levels[zero].reduction), 1);
        assert_int_equal(count_transfers(plan, ACTION_PROLOGUE, layer, ""),
                         levels[zero].prologue_gathers);
        assert_int_equal(count_transfers(plan, ACTION_FORWARD, layer, ""),
                         levels[zero].forward_gathers);
    }
}

TEST(weight_gathers_and_gradient_reductions_have_compute_to_hide_behind)
{
    const struct plan *plan =
        MUST(fixture_plan(f, small_llama, "parallel.dp=2 parallel.zero=3", 2));

    for (enum action_kind kind = ACTION_FORWARD; kind <= ACTION_BACKWARD; kind++) {
        int *started_at = NEW_ARRAY(&f->arena, int, plan->graph->values.count), runs = 0,
            exposed = 0;

        EACH (instruction, plan->programs.at[program_index(0, kind)].instructions)
            if (instruction.kind == INSTRUCTION_RUN)
                runs++;
            else if (instruction.kind == INSTRUCTION_START)
                started_at[instruction.node->out[0]->id] = runs;
            else
                exposed += started_at[instruction.node->out[0]->id] == runs;
        assert_in_range(exposed, 0, 1); /* the first gather has nothing before it */
    }
}

TEST(ranks_are_numbered_as_asked)
{
    const char *grid = "parallel.mp=2 parallel.dp=3 parallel.order=[\"dp\",\"mp\",\"pp\"]";
    const struct layout *layout = &MUST(fixture_plan(f, small_gpt2, grid, 12))->layout;

    assert_memory_equal(layout->meshes[1].ranks, ((int[]){1, 3, 5, 7, 9, 11}), 6 * sizeof(int));
    layout = &MUST(fixture_plan(f, small_gpt2, "parallel.meshes=({dp=3;},{mp=2;ranks=[3,0];})", 5))
                  ->layout;
    assert_memory_equal(layout->meshes[0].ranks, ((int[]){1, 2, 4}), 3 * sizeof(int));
    assert_refused(f, !fixture_plan(f, small_gpt2, "parallel.meshes=({mp=2;ranks=[1,1];})", 2),
                   "twice");
    assert_refused(f, !fixture_plan(f, small_gpt2, "parallel.meshes=({mp=2;})", 3),
                   "2 ranks|has 3");
    assert_refused(f, !fixture_plan(f, small_gpt2, "parallel.mp=2", 3), "multiple of 2|has 3");
}

SUITE(placements, CASE(a_block_costs_two_all_reduces_each_way),
      CASE(splits_fall_between_heads_and_key_heads_are_shared),
      CASE(sizes_travel_to_the_neighbours), CASE(partial_sums_are_added_before_they_are_reduced),
      CASE(sequence_parallelism_scatters_and_gathers_again),
      CASE(each_zero_level_moves_what_it_should),
      CASE(weight_gathers_and_gradient_reductions_have_compute_to_hide_behind),
      CASE(ranks_are_numbered_as_asked));
