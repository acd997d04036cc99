/* test_placements.c: what completion infers, and which collectives the programs end up with. */
#include "parallel/route.h"
#include "parallel/zero.h"
#include "plan/estimate.h"
#include "unit/unit.h"

/* Transfers of that kind, in that kind of program, for layers that the pattern covers. */
static int count_transfers(const struct plan *plan, enum action_kind kind, const char *pattern,
                           const char *verb)
{
    int count = 0;

    for (int stage = 0; stage < layout_stages(&plan->layout); stage++)
        EACH (instruction, plan->programs.at[program_index(stage, kind)].instructions) {
            if (instruction.kind != INSTRUCTION_START || !plan_runs(plan, instruction.node))
                continue;

            EACH (node, instruction.bucket->reshards)
                count += pattern_covers(pattern, node->layer->path) &&
                         starts_with(move_describe(&instruction.bucket->moves.at[node_index]).text,
                                     verb);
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

/* The layers follow an embedding of 12 features, and make the loss's only input. */
static const struct plan *plan_of_layers(struct fixture *f, const char *layers, int mp)
{
    const char *text = arena_printf(
        &f->arena,
        "model = { layers = ({ name = \"x\"; op = \"embedding\"; in = \"tokens\"; rows = 13; size "
        "= 12; },"
        "{ name = \"net\"; layers = (%s); }, { op = \"tanh\"; }, { op = \"average\"; }); };"
        "data = { seq_len = 7; }; train = { batch = 2; }; parallel = { mp = %d; };",
        layers, mp);

    return MUST(fixture_plan(f, text, "", mp));
}

#define HEADS(name, keys)                                                                         \
    "{ name = \"" name "\"; in = \"x\"; layers = ({ op = \"linear\"; size = 12; " keys " },"      \
    "{ op = \"reshape\"; shape = [-1, 3, 4]; }, { op = \"transpose\"; order = [0, 2, 1, 3]; }); " \
    "},"

TEST(attention_written_by_hand_splits_by_heads_from_one_annotation)
{
    static const char layers[] =
        HEADS("q", "shard = { weight = [\"mp\", \"-\"]; };") HEADS("k", "") HEADS(
            "v",
            "") "{ name = \"scores\"; op = \"matmul\"; in = [\"q\", \"k\"]; transpose_b = true; },"
                "{ op = \"softmax\"; }, { op = \"matmul\"; in = [\"softmax\", \"v\"]; },"
                "{ op = \"transpose\"; order = [0, 2, 1, 3]; }, { op = \"reshape\"; shape = [-1, "
                "12]; },"
                "{ name = \"out\"; op = \"linear\"; size = 12; }";
    const struct plan *plan = plan_of_layers(f, layers, 2);

    assert_string_equal(placement_of(f, plan, "net.v.linear.weight"), "mp: split 0 0:8 8:12");
    assert_string_equal(placement_of(f, plan, "net.out.weight"), "mp: split 1 0:8 8:12");
    for (enum action_kind kind = ACTION_FORWARD; kind <= ACTION_BACKWARD; kind++) {
        assert_int_equal(count_transfers(plan, kind, "*", ""), 1);
        assert_int_equal(count_transfers(plan, kind, "*", "all-reduce over mp"), 1);
    }
}

TEST(a_pending_sum_passes_through_the_general_ops_that_are_linear)
{
    const struct plan *plan = plan_of_layers(
        f,
        "{ name = \"a\"; op = \"linear\"; size = 6; bias = false; shard = { impl = \"row\"; }; },"
        "{ name = \"b\"; op = \"linear\"; in = \"x\"; size = 2; bias = false; shard = { impl = "
        "\"row\"; }; },"
        "{ op = \"concat\"; in = [\"a\", \"b\"]; }, { op = \"reshape\"; shape = [-1, 4, 2]; },"
        "{ op = \"transpose\"; order = [0, 3, 2, 1]; }, { op = \"slice\"; axis = 2; end = 3; },"
        "{ op = \"reduce\"; how = \"mean\"; }",
        2);

    assert_true(
        placement_is_pending(&graph_find_layer(plan->graph, "net.reduce")->result->placement));
    assert_int_equal(count_transfers(plan, ACTION_FORWARD, "*", "all-reduce over mp"), 1);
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
    const char *layer = "block.1.mlp.up";

    for (int zero = 0; zero <= 3; zero++) {
        const struct plan *plan = MUST(fixture_plan(
            f, small_llama, arena_printf(&f->arena, "parallel.dp=2 parallel.zero=%d", zero), 2));

        assert_int_equal(
            count_transfers(plan, ACTION_BACKWARD, layer, zero ? "reduce-scatter" : "all-reduce"),
            1);
        assert_int_equal(count_transfers(plan, ACTION_FORWARD, layer, "all-gather"), zero > 0);
        assert_int_equal(count_transfers(plan, ACTION_BACKWARD, layer, "all-gather"), zero == 3);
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

TEST(axes_nest_in_one_order_for_samples_and_one_for_the_rest)
{
    struct shape shape = {.ndims = 2, .dim = {1, 16}, .kind = {EXTENT_SAMPLES}};
    struct mesh_point at = {.on = {1, 0, 0, 1}};
    struct axes axes = {0};

    for (int axis = 0; axis < 4; axis++)
        axes_append(&axes, (struct axis){.name = "a",
                                         .role = axis < 2 ? SPLITS_SAMPLES : SPLITS_WEIGHTS,
                                         .degree = 2});
    at.on[2] = 1;
    for (int dim = 0; dim < 2; dim++) {
        struct placement all = {0};

        for (int axis = 0; axis < axes.count; axis++)
            all.on[axis] = split_along(dim, 16, NULL);

        struct box box = placement_box(&all, &shape, (struct binding){.samples = 16}, &axes, at);
        assert_int_equal(box.at[dim].begin, dim == 0 ? 8 + 2 + 1 : 8 + 4 + 1);
        assert_int_equal(range_size(box.at[dim]), 1);
    }
}

static struct plan *sharded(struct fixture *f, const char *settings, const char *layer,
                            const char *shard, int ranks)
{
    return fixture_plan(
        f, small_gpt2,
        arena_printf(&f->arena, "%s parallel.shard={layer=\"%s\";%s}", settings, layer, shard),
        ranks);
}

TEST(a_weight_on_two_further_axes_is_multiplied_in_its_pieces)
{
    const struct plan *plan = MUST(sharded(f, "parallel.axes.x=2 parallel.axes.y=3",
                                           "block.*.mlp.up", "weight=[\"x\",\"y\"];", 6));
    int products = 0;

    assert_string_equal(placement_of(f, plan, "block.1.mlp.up.weight"), "x: split 0, y: split 1");
    EACH (node, plan->graph->nodes)
        EACH_INPUT (i, node)
            if (node->phase != PHASE_UPDATE &&
                same_text(node->in[i]->name, "block.1.mlp.up.weight")) {
                assert_non_null(node->op->flops);
                assert_non_null(node->in[i]->parameter);
                products++;
            }
    assert_int_equal(products, 2);

    const struct rank_estimate *rank = estimate_ranks(&f->arena, plan);
    int64_t on_x = estimate_sent_over(rank, layout_axes(&plan->layout), "x");
    int64_t on_y = estimate_sent_over(rank, layout_axes(&plan->layout), "y");
    assert_true(on_x > 0 && on_y > 0 && on_x + on_y == rank->traffic.sent_bytes);
}

TEST(several_axes_split_heads_that_they_divide)
{
    const char *shard = "weight=[\"mp+x\",\"-\"];";
    const struct plan *plan =
        MUST(sharded(f, "parallel.mp=2 parallel.axes.x=3", "block.*.attn.q", shard, 6));

    assert_string_equal(placement_of(f, plan, "block.1.attn.out.weight"),
                        "x: split 1, mp: split 1");
    assert_int_equal(count_transfers(plan, ACTION_FORWARD, "block.1.attn", "all-gather"), 0);

    /* Three heads on two ranks would be cut in the middle, so attention gathers them. */
    plan = MUST(sharded(f, "parallel.mp=2 parallel.axes.x=2", "block.*.attn.q", shard, 4));
    assert_int_not_equal(count_transfers(plan, ACTION_FORWARD, "block.1.attn", "all-gather"), 0);
}

TEST(an_output_that_is_marked_partial_joins_the_next_reduction)
{
    const char *text =
        "data = { seq_len = 4; }; train = { batch = 2; }; model = { layers = ("
        "{ name = \"e\"; op = \"embedding\"; in = \"tokens\"; rows = 9; size = 8; },"
        "{ name = \"a\"; op = \"linear\"; size = 9; bias = false; shard = { impl = \"row\"; }; },"
        "{ name = \"b\"; op = \"linear\"; in = \"e\"; size = 9;"
        "  shard = { impl = \"column\"; partial = [\"mp\"]; }; },"
        "{ op = \"add\"; in = [\"a\", \"b\"]; },"
        "{ op = \"cross_entropy\"; in = [\"add\", \"targets\"]; }); };";
    const struct plan *plan = MUST(fixture_plan(f, text, "parallel.mp=2 parallel.dp=2", 4));
    const struct value *result = graph_find_layer(plan->graph, "b")->result;
    struct move move = move_of(result->producer->in[0]->producer, &plan->layout);

    assert_string_equal(placement_format(&f->arena, &result->placement, layout_axes(&plan->layout)),
                        "dp: split 0, mp: partial sum");
    assert_string_equal(move_describe(&move).text, "to-partial over mp");
    for (int rank = 0; rank < 4; rank++)
        assert_int_equal(move_sent_bytes(&move, layout_binding(&plan->layout), rank), 0);
    assert_int_equal(count_transfers(plan, ACTION_FORWARD, "*", "all-reduce"), 1);
}

TEST(zero_groups_scatter_within_and_reduce_across_once_a_step)
{
    const struct plan *plan = MUST(
        fixture_plan(f, small_llama, "parallel.dp=6 parallel.zero=3 parallel.zero_group=3", 6));
    const struct parameter *up = graph_find_parameter(plan->graph, "block.1.mlp.up.weight");
    const char *layer = "block.1.mlp.up";

    assert_string_equal(placement_of(f, plan, up->name), "zero_group: split 0");
    assert_string_equal(
        placement_format(&f->arena, &up->placed.accumulator, layout_axes(&plan->layout)),
        "dp: partial sum, zero_group: split 0");
    assert_int_equal(count_transfers(plan, ACTION_FORWARD, layer, "all-gather over zero_group"), 1);
    assert_int_equal(
        count_transfers(plan, ACTION_BACKWARD, layer, "reduce-scatter over zero_group"), 1);
    assert_int_equal(count_transfers(plan, ACTION_BACKWARD, layer, "all-reduce over dp"), 1);
    EACH (node, plan->graph->nodes)
        if (node->ninputs == 1 && node->in[0]->is_accumulator)
            assert_true(phase_is_per_step(node->phase));
    assert_int_equal(layout_coords(&plan->layout, 2).at.on[0], 0); /* neighbours form a group */
    assert_int_equal(layout_coords(&plan->layout, 3).at.on[0], 1);
}

static const char *notices_of(struct fixture *f, const struct plan *plan)
{
    return join_texts(&f->arena, plan_notices(&f->arena, plan), "\n");
}

TEST(a_zero_group_that_does_not_divide_is_rounded_up_with_a_note)
{
    static const struct {
        int dp, asked, size;
        const char *notice;
    } rows[] = {
        {.dp = 6, .asked = 2, .size = 2, .notice = ""},
        {.dp = 9,
         .asked = 2,
         .size = 3,
         .notice = "parallel.zero_group = 2 does not divide dp 9, so ZeRO splits over 3 replicas"},
        {.dp = 2,
         .asked = 8,
         .size = 2,
         .notice = "parallel.zero_group = 8 is above dp 2, so ZeRO splits over 2 replicas"},
    };

    for (int i = 0; i < COUNT(rows); i++) {
        const char *settings = arena_printf(&f->arena, "parallel.dp=%d parallel.zero_group=%d",
                                            rows[i].dp, rows[i].asked);
        const struct plan *plan = MUST(fixture_plan(f, small_llama, settings, rows[i].dp));

        assert_true(plan->layout.zero > 0);
        assert_int_equal(zero_group_size(plan->layout.meshes), rows[i].size);
        assert_string_equal(notices_of(f, plan), rows[i].notice);
    }
}

TEST(an_axis_that_only_repeats_work_gets_a_note)
{
    const char *settings = "parallel.mp=2 parallel.axes.x=2";

    assert_true(starts_with(notices_of(f, MUST(fixture_plan(f, small_gpt2, settings, 4))),
                            "no layer is split over x, so its 2 ranks repeat the same work"));
    assert_string_equal(
        notices_of(f, MUST(sharded(f, settings, "block.0.mlp.up", "weight=[\"x\",\"-\"];", 4))),
        "");
    assert_true(starts_with(
        notices_of(f, MUST(fixture_plan(f, small_gpt2,
                                        "parallel.axes.x=1 parallel.meshes=({mp=2;},{x=3;})", 5))),
        "no layer on mesh 1 is split over x, so its 3 ranks"));
}

TEST(further_axes_are_numbered_before_mp_unless_the_order_names_them)
{
    const char *grid = "parallel.mp=2 parallel.axes.x=2 parallel.dp=1";
    const char *ordered =
        arena_printf(&f->arena, "%s parallel.order=[\"dp\",\"mp\",\"pp\",\"x\"]", grid);
    const struct layout *layout = &MUST(fixture_plan(f, small_gpt2, grid, 8))->layout;

    assert_memory_equal(layout->meshes[1].ranks, ((int[]){4, 5, 6, 7}), 4 * sizeof(int));
    layout = &MUST(fixture_plan(f, small_gpt2, ordered, 8))->layout;
    assert_memory_equal(layout->meshes[1].ranks, ((int[]){2, 6, 3, 7}), 4 * sizeof(int));
    layout =
        &MUST(fixture_plan(f, small_gpt2, "parallel.axes.x=2 parallel.meshes=({x=3;},{dp=2;})", 7))
             ->layout;
    assert_int_equal(axes_degree(layout->meshes[0].axes, "x"), 3);
    assert_int_equal(axes_degree(layout->meshes[1].axes, "x"), 2);
}

TEST(mistakes_with_axes_are_refused_by_name)
{
    static const char *const rows[][2] = {
        {"parallel.axes.dp=2", "cannot be named dp|parallel.dp"},
        {"parallel.axes.MP=2", "cannot be named MP|parallel.mp"},
        {"parallel.axes.pp=2", "cannot be named pp|pipeline"},
        {"parallel.axes.cp=2", "cannot be named cp|context"},
        {"parallel.axes.ep=2", "cannot be named ep|expert"},
        {"parallel.axes.a-b=2", "\"a-b\" cannot name an axis"},
        {"parallel.axes.a234567890123456x=2", "cannot name an axis|15"},
        {"parallel.axes={x=2;X=2;}", "already an axis X"},
        {"parallel.axes={a=1;b=1;c=1;d=1;e=1;g=1;}", "axis g is one too many|5"},
        {"parallel.axes=2", "must be a group"},
        {"parallel.axes.x=0", "parallel.axes.x must be a whole number"},
        {"parallel.axes.x=auto", "parallel.axes.x must be a whole number"},
        {"parallel.axes.x=3", "x 3 needs a multiple of 3 ranks|has 4"},
        {"parallel.axes.x=2 parallel.order=[\"pp\",\"x\",\"mp\"]", "pp, dp and mp once each"},
        {"parallel.axes.x=2 parallel.order=[\"pp\",\"x\",\"dp\",\"x\",\"mp\"]", "at most once"},
        {"parallel.meshes=({mp=2;rank=2;})", "unknown key rank|did you mean ranks"},
        {"parallel.meshes=({tp=4;})", "unknown key tp"},
        {"parallel.meshes=({mp=2;pp=2;})", "pp"},
        {"parallel.axes.x=2 parallel.meshes=({x=2;},{dp=2;})", "6 ranks|from parallel.axes"},
        {"parallel.zero=0 parallel.zero_group=2", "zero_group has no effect"},
        {"parallel.zero_group=0", "zero_group|at least 1"},
        {"parallel.shard={layer=\"head\";weight=[\"x\",\"-\"];}",
         "head: \"x\" is no mesh axis|parallel.axes"},
        {"parallel.shard={layer=\"head\";weight=[\"mp+\",\"-\"];}", "\"mp+\" is no mesh axis"},
        {"parallel.shard={layer=\"head\";weight=[\"mp+mp\",\"-\"];}", "uses mp twice"},
        {"parallel.shard={layer=\"head\";partial=[\"-\"];}", "\"-\" is no mesh axis"},
        {"parallel.shard={layer=\"head\";out=[\"-\",\"-\",\"mp\"];partial=[\"mp\"];}",
         "shard.partial uses mp again"},
        {"parallel.shard={layer=\"head\";weight=[\"mp+dp\",\"-\"];sizes=[9,4];}",
         "mp and dp both split dimension 0"},
        {"parallel.dp=4 parallel.zero_group=2 "
         "parallel.shard={layer=\"head\";weight=[\"dp\",\"-\"];sizes=[9,4,0,0];}",
         "sizes on dp cannot go with parallel.zero_group"},
    };

    for (int i = 0; i < COUNT(rows); i++)
        assert_refused(f, !fixture_plan(f, small_llama, rows[i][0], 4), rows[i][1]);
}

SUITE(placements, CASE(a_block_costs_two_all_reduces_each_way),
      CASE(attention_written_by_hand_splits_by_heads_from_one_annotation),
      CASE(a_pending_sum_passes_through_the_general_ops_that_are_linear),
      CASE(splits_fall_between_heads_and_key_heads_are_shared),
      CASE(sizes_travel_to_the_neighbours), CASE(partial_sums_are_added_before_they_are_reduced),
      CASE(sequence_parallelism_scatters_and_gathers_again),
      CASE(each_zero_level_moves_what_it_should),

      CASE(ranks_are_numbered_as_asked),
      CASE(axes_nest_in_one_order_for_samples_and_one_for_the_rest),
      CASE(a_weight_on_two_further_axes_is_multiplied_in_its_pieces),
      CASE(several_axes_split_heads_that_they_divide),
      CASE(an_output_that_is_marked_partial_joins_the_next_reduction),
      CASE(zero_groups_scatter_within_and_reduce_across_once_a_step),
      CASE(a_zero_group_that_does_not_divide_is_rounded_up_with_a_note),
      CASE(an_axis_that_only_repeats_work_gets_a_note),
      CASE(further_axes_are_numbered_before_mp_unless_the_order_names_them),
      CASE(mistakes_with_axes_are_refused_by_name));
