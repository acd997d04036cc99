/* test_ops.c: what the passes make of ops that they have never heard of. */
#include "passes/positions.h"
#include "plan/memplan.h"
#include "support/trial_ops.h"
#include "unit/unit.h"

#define DATA "data = { train = \"tokens.u16\"; seq_len = 7; }; train = { batch = 6; };"

static const char *routed(struct fixture *f)
{
    trial_ops_are_listed = true;
    return arena_printf(&f->arena, "%s" DATA, routed_model);
}

/* The layers lie between an embedding and a head. */
static const char *around(struct fixture *f, const char *layers)
{
    trial_ops_are_listed = true;
    return arena_printf(
        &f->arena,
        "model = { layers = ({ name = \"embed\"; op = \"embedding\"; in = \"tokens\"; rows = 13;"
        "size = 6; }, %s, { name = \"head\"; op = \"linear\"; size = 13; },"
        "{ op = \"cross_entropy\"; in = [\"head\", \"targets\"]; }); };" DATA,
        layers);
}

static const struct graph *graph_around(struct fixture *f, const char *layers)
{
    return MUST(fixture_plan(f, around(f, layers), "train.freeze=embed", 1))->graph;
}

static const struct node *node_of(const struct graph *graph, const char *path, const char *op)
{
    EACH (node, graph->nodes)
        if (same_text(node->layer->path, path) && same_text(node->op->name, op))
            return node;
    FAIL_TEST("%s has no %s", path, op);
}

TEST(any_parameter_can_be_tied_frozen_initialised_and_annotated)
{
    const struct graph *graph =
        MUST(fixture_plan(f, routed(f),
                          "train.freeze=full.scale parallel.dp=2 parallel.zero=0 "
                          "parallel.shard=({layer=\"bare\";shift=[\"dp\"];})",
                          2))
            ->graph;
    const struct layer *full = graph_find_layer(graph, "full");
    const struct layer *bare = graph_find_layer(graph, "bare");

    assert_int_equal(full->parameters.count, 3);
    assert_null(layer_find_parameter(bare, "scale"));
    assert_ptr_equal(layer_find_parameter(bare, "gate"), layer_find_parameter(full, "gate"));
    assert_near(layer_find_parameter(full, "gate")->init_deviation, 0.5, 0);
    assert_null(layer_find_parameter(full, "scale")->gradient);
    assert_non_null(layer_find_parameter(full, "shift")->gradient);
    assert_false(placement_equal(&layer_find_parameter(bare, "shift")->master->placement,
                                 &layer_find_parameter(full, "shift")->master->placement));

    assert_refused(
        f, !fixture_plan(f, routed(f), "parallel.shard=({layer=\"bare\";scale=[\"-\"];})", 1),
        "this router has no scale to shard");
    assert_refused(
        f, !fixture_plan(f, around(f, "{ op = \"router\"; tie_gate = \"router.shift\"; }"), "", 1),
        "tie_gate names router.shift, which is no earlier parameter");
}

TEST(an_integer_output_keeps_its_type_and_is_never_a_pending_sum)
{
    const struct graph *graph =
        MUST(fixture_plan(f, routed(f),
                          "amp.level=O2 parallel.mp=2 "
                          "parallel.shard=({layer=\"pick\";gate=[\"mp\"];})",
                          2))
            ->graph;
    const struct value *pick = graph_find_layer(graph, "pick")->result;

    assert_int_equal(pick->dtype, DTYPE_I32);
    assert_false(placement_is_pending(&pick->placement));
    assert_refused(f,
                   !fixture_plan(f,
                                 around(f, "{ op = \"router\"; picks = true; },"
                                           "{ op = \"embedding\"; rows = 5; size = 6; }"),
                                 "", 1),
                   "holds integers up to 5; embedding takes them up to 4");
}

TEST(a_workspace_is_planned_and_lives_only_during_its_node)
{
    const struct plan *plan = MUST(fixture_plan(f, routed(f), "train.micro_batches=1", 1));
    struct rank_coords coords = layout_coords(&plan->layout, 0);
    struct memplan *memory = memplan_build(&f->arena, plan, coords);
    const struct node *first = node_of(plan->graph, "full", "router");
    const struct node *second = node_of(plan->graph, "bare", "router");

    assert_int_equal(planned_workspace(plan, coords, first).bytes,
                     round_up((int64_t)6 * 7 * 6 * sizeof(double), WORKSPACE_ALIGNMENT));
    assert_int_equal(memplan_offset(memory, memory->workspaces[first->id], PASS_TRAIN, 0),
                     memplan_offset(memory, memory->workspaces[second->id], PASS_TRAIN, 0));
    assert_int_equal(memplan_verify(memory, &f->err), 0);
    memory->workspaces[first->id] = memory->values[first->in[0]->id];
    assert_refused(f, memplan_verify(memory, &f->err) != 0, "is lost under a node's scratch");
}

TEST(a_missing_gradient_or_kernel_is_refused_by_name)
{
    assert_refused(f, !fixture_plan(f, around(f, "{ op = \"prefix_sum\"; }"), "", 1),
                   "prefix_sum has no gradient for embed");
    assert_refused(f, !fixture_plan(f, around(f, "{ op = \"forgetful\"; }"), "", 1),
                   "forgetful has no gradient from forgetful:energy");
    assert_refused(f,
                   !fixture_job(f, around(f, "{ name = \"odd\"; op = \"no_kernel\"; }"), "", NULL),
                   "odd: no_kernel has no kernel for the CPU");
}

TEST(only_ops_that_keep_positions_apart_or_are_causal_allow_caches_and_padding)
{
    static const struct {
        const char *layers;
        bool allows;
    } rows[] = {
        {"{ op = \"router\"; }", true},
        {"{ op = \"prefix_sum\"; }", false},
        {"{ op = \"attention\"; in = [\"embed\", \"embed\", \"embed\"]; head_size = 2; }", true},
        {"{ op = \"attention\"; in = [\"embed\", \"embed\", \"embed\"]; head_size = 2;"
         "causal = false; }",
         false},
    };

    for (int r = 0; r < COUNT(rows); r++) {
        const struct graph *graph = graph_around(f, rows[r].layers);

        assert_int_equal(
            positions_may_be_cached(graph, node_of(graph, "head", "head_scores")->out[0]),
            rows[r].allows);
        assert_int_equal(positions_may_be_padded(graph), rows[r].allows);
    }
    assert_true(positions_may_be_padded(MUST(fixture_plan(f, small_llama, "", 1))->graph));
    assert_true(positions_may_be_padded(MUST(fixture_plan(f, small_gpt2, "", 1))->graph));
}

TEST(models_differ_where_the_bytes_of_their_settings_or_their_absent_inputs_do)
{
#define ROPE(keys) "{ op = \"rope\"; head_size = 6; " keys " }"
    static const struct {
        const char *a, *b;
        bool differ;
    } rows[] = {
        {"{ op = \"router\"; }", "{ op = \"router\"; gain = 1; }", false},
        {"{ op = \"router\"; }", "{ op = \"router\"; gain = 2; }", true},
        {"{ op = \"router\"; }", "{ op = \"router\"; scale = false; }", true},
        {"{ op = \"scale\"; by = 0.0; }", "{ op = \"scale\"; by = -0.0; }", false},
        {ROPE(""), ROPE("scaling = { type = \"linear\"; factor = 1; };"), false},
        {ROPE(""), ROPE("theta = 10001;"), true},
    };

    for (int r = 0; r < COUNT(rows); r++)
        assert_int_equal(model_difference(graph_around(f, rows[r].a), graph_around(f, rows[r].b)) !=
                             NULL,
                         rows[r].differ);
}

SUITE(ops, CASE(any_parameter_can_be_tied_frozen_initialised_and_annotated),
      CASE(an_integer_output_keeps_its_type_and_is_never_a_pending_sum),
      CASE(a_workspace_is_planned_and_lives_only_during_its_node),
      CASE(a_missing_gradient_or_kernel_is_refused_by_name),
      CASE(only_ops_that_keep_positions_apart_or_are_causal_allow_caches_and_padding),
      CASE(models_differ_where_the_bytes_of_their_settings_or_their_absent_inputs_do));
