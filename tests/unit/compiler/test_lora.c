/* test_lora.c: an adapter's layers, their placements and costs, and the keys that ask for one. */
#include "graph/op.h"
#include "unit/unit.h"

static const struct graph *graph_of(struct fixture *f, const char *text, const char *settings,
                                    int ranks)
{
    return MUST(fixture_plan(f, text, settings, ranks))->graph;
}

static const struct parameter *parameter_of(struct fixture *f, const struct graph *graph,
                                            const char *name)
{
    return MUST(graph_find_parameter(graph, name));
}

TEST(only_an_adapter_and_what_is_named_train)
{
    const struct graph *graph = graph_of(f, small_llama, "lora.rank=2 lora.train=block.1.mlp", 1);
    int adapters = 0;

    EACH (parameter, graph->parameters) {
        bool trains =
            strstr(parameter->name, ".lora_") || starts_with(parameter->name, "block.1.mlp");

        assert_int_equal(parameter->gradient != NULL, trains);
        assert_int_equal(parameter->state.count > 0, trains);
        assert_int_equal(parameter->in_base, !trains);
        adapters += ends_with(parameter->name, ".lora_B.weight");
    }
    assert_int_equal(adapters, 4 * 7 - 3);
    assert_null(graph_find_layer(graph, "head.lora_B"));
}

static double fullest_stage(struct fixture *f, const char *settings)
{
    const char *all = arena_printf(&f->arena, "parallel.pp=2 lora.rank=2 %s", settings);

    return MUST(fixture_plan(f, small_llama, all, 2))->fullest_stage;
}

TEST(automatic_cuts_count_frozen_weights_as_they_are_kept)
{
    assert_true(fullest_stage(f, "model.storage=bf16") < fullest_stage(f, "model.storage=f32"));
    assert_true(fullest_stage(f, "model.storage=nf4") < fullest_stage(f, "model.storage=int8"));
}

TEST(layers_that_a_family_stacks_share_their_a)
{
    const struct graph *gpt2 = graph_of(f, small_gpt2, "lora.rank=2", 1);
    const struct graph *part =
        graph_of(f, small_gpt2, "lora.rank=2 lora.layers=[\"*.*.attn.v\",\"*.*.attn.k\"]", 1);

    assert_non_null(graph_find_layer(gpt2, "block.2.attn.q.lora_A"));
    assert_null(graph_find_layer(gpt2, "block.2.attn.v.lora_A"));
    assert_non_null(graph_find_layer(gpt2, "block.2.attn.v.lora_B"));
    assert_non_null(graph_find_layer(part, "block.2.attn.k.lora_A"));
    assert_null(graph_find_layer(part, "block.2.attn.v.lora_A"));
    assert_non_null(
        graph_find_layer(graph_of(f, small_llama, "lora.rank=2", 1), "block.2.attn.v.lora_A"));
}

TEST(a_starts_uniform_and_b_at_zero)
{
    const struct job *job = MUST(fixture_job(f, small_llama, "lora.rank=100", NULL));
    const struct graph *graph = job->plan->graph;
    struct tensor a = executor_tensor(
        &job->executor, parameter_of(f, graph, "block.0.mlp.down.lora_A.weight")->master);
    struct tensor b = executor_tensor(
        &job->executor, parameter_of(f, graph, "block.0.mlp.down.lora_B.weight")->master);
    double bound = 1 / sqrt(22), count = (double)tensor_count(&a), sum = 0, squares = 0;

    for (int64_t i = 0; i < tensor_count(&a); i++) {
        double x = ((const float *)a.data)[i] / bound;

        assert_near(x, 0, 1);
        sum += x;
        squares += x * x;
    }
    assert_near(sum / count, 0, 0.04);
    assert_near(squares / count, 1.0 / 3, 0.02);
    for (int64_t i = 0; i < tensor_count(&b); i++)
        assert_near(((const float *)b.data)[i], 0, 0);
}

/* Beside its products, it has no node as wide as the layer, and the base's fusions stay. */
TEST(an_adapter_adds_as_it_writes_and_nothing_below_it_gets_a_gradient)
{
    const struct graph *graph = graph_of(
        f, small_llama, "lora.rank=2 lora.alpha=3 lora.layers=[\"block.2\",\"block.3\"]", 1);
    int first = graph_find_layer(graph, "block.2.attn.q.lora_A")->index, gates = 0, sweeps = 0;

    EACH (node, graph->nodes) {
        if (node->phase != PHASE_FORWARD && node->phase != PHASE_INPUT_GRAD)
            continue;
        if (node->layer->adapts && !node->op->flops)
            assert_int_equal(shape_width(&node->out[0]->shape), 2);
        assert_true(node->phase == PHASE_FORWARD || node->layer->index > first);
        gates += same_text(node->op->name, "linear_activation_grad");
        sweeps += same_text(node->op->name, "head_sweep");
    }
    assert_int_equal(gates, 2);
    assert_int_equal(sweeps, 1);
}

static int wide_transfers(const struct graph *graph)
{
    int count = 0;

    EACH (node, graph->nodes)
        count += node->phase <= PHASE_INPUT_GRAD && same_text(node->op->name, "reshard") &&
                 node->out[0]->shape.ndims == 3 && shape_width(&node->out[0]->shape) > 2;
    return count;
}

/* The embedding trains, so that both backward passes go all the way. */
TEST(under_mp_an_adapter_sends_nothing_wider_than_its_rank)
{
    static const char *const layouts[] = {
        "parallel.mp=2 parallel.sequence=false parallel.recompute=[]",
        "parallel.mp=3 parallel.sequence=true parallel.recompute=[]"};

    for (int i = 0; i < COUNT(layouts); i++) {
        const char *settings =
            arena_printf(&f->arena, "%s lora.rank=2 lora.alpha=3 lora.train=embed", layouts[i]);
        int full = wide_transfers(graph_of(f, small_llama, layouts[i], 2 + i));

        assert_in_range(wide_transfers(graph_of(f, small_llama, settings, 2 + i)), 1, full);
    }
}

TEST(no_stage_starts_within_an_adapter)
{
    const struct graph *graph = graph_of(
        f, small_llama, "lora.rank=8 lora.dropout=0.1 parallel.pp=12 parallel.chunks=2", 12);

    EACH (layer, graph->layers)
        assert_true(!layer->adapts || layer->stage == layer->adapts->stage);
}

TEST(lora_keys_that_would_do_nothing_are_refused)
{
    static const char *const rows[][2] = {
        {"lora.alpha=8", "lora.alpha has no effect|set lora.rank"},
        {"lora.rank=0", "lora.rank is 0"},
        {"lora.load=x lora.rank=2", "lora.rank has no effect with lora.load"},
        {"lora.rank=2 lora.layers=q_proj", "\"q_proj\" matches no linear layer|block.*.attn.q"},
        {"lora.rank=2 lora.layers=embed", "\"embed\" matches no linear layer"},
        {"lora.rank=2 lora.layers=[]", "no linear layer to adapt"},
        {"lora.rank=2 lora.layers=head lora.train=head", "trains in full"},
        {"lora.rank=2 lora.train=nrom", "lora.train: \"nrom\" matches no parameter|norm"},
        {"model.fresh=head", "model.fresh has no effect"},
        {"model.load=x model.fresh=haed", "model.fresh: \"haed\" matches no parameter|head"},
        {"lora.r=2", "did you mean lora.rank?"},
        {"peft.target_modules=q_proj", "did you mean lora.layers?"},
        {"model.dropout=0.1", "did you mean model.vars.dropout?"},
    };

    for (int i = 0; i < COUNT(rows); i++)
        assert_refused(f, !fixture_plan(f, small_llama, rows[i][0], 1), rows[i][1]);
}

SUITE(lora, CASE(only_an_adapter_and_what_is_named_train),
      CASE(automatic_cuts_count_frozen_weights_as_they_are_kept),
      CASE(layers_that_a_family_stacks_share_their_a), CASE(a_starts_uniform_and_b_at_zero),
      CASE(an_adapter_adds_as_it_writes_and_nothing_below_it_gets_a_gradient),
      CASE(under_mp_an_adapter_sends_nothing_wider_than_its_rank),
      CASE(no_stage_starts_within_an_adapter), CASE(lora_keys_that_would_do_nothing_are_refused));
