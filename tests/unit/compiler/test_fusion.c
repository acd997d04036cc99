/* test_fusion.c: the work that products take over from their neighbours. */
#include "ops/siblings.h"
#include "plan/memplan.h"
#include "unit/unit.h"

/* The ops of the nodes that compute for layers under the path, in order. */
static const char *ops_of(struct fixture *f, const char *text, const char *path, enum phase phase)
{
    const struct plan *plan = MUST(fixture_plan(f, text, "", 1));
    name_list names = {0};

    EACH (node, plan->graph->nodes)
        if (node->phase == phase && pattern_covers(path, node->layer->path))
            PUSH(&f->arena, names, node->op->name);
    return join_texts(&f->arena, names, " ");
}

TEST(a_block_is_only_products_norms_and_attention)
{
    assert_string_equal(ops_of(f, small_gpt2, "block.1", PHASE_FORWARD),
                        "norm linears attention linear norm linear_activation linear");
    assert_string_equal(ops_of(f, small_gpt2, "block.1", PHASE_INPUT_GRAD),
                        "linear_activation_grad linear_input_grad norm_grad linear_input_grad "
                        "attention_grad linears_input_grad norm_grad");
    assert_string_equal(
        ops_of(f, small_llama, "block.1", PHASE_FORWARD),
        "norm linears rope rope attention linear norm linear linear_activation linear");
    assert_null(strstr(ops_of(f, small_gpt2, "block.1", PHASE_WEIGHT_GRAD), "bias"));
}

TEST(a_softcap_on_the_logits_joins_the_head)
{
    const char *text =
        "model = { layers = ({ op = \"embedding\"; in = \"tokens\"; rows = 13; size = 8; },"
        "{ name = \"head\"; op = \"linear\"; size = 13; }, { op = \"softcap\"; cap = 2; },"
        "{ op = \"cross_entropy\"; in = [\"softcap\", \"targets\"]; }); };"
        "data = { seq_len = 4; }; train = { batch = 1; steps = 1; };";

    assert_non_null(strstr(ops_of(f, text, "head", PHASE_INPUT_GRAD), "head_sweep"));
    assert_string_equal(ops_of(f, text, "softcap", PHASE_FORWARD), "");
}

TEST(q_k_and_v_have_one_weight_gradient_under_amp_too)
{
    const struct plan *plan = MUST(fixture_plan(f, small_gpt2, "amp.level=O2", 1));
    int joined = 0;

    EACH (node, plan->graph->nodes)
        if (node->op == &op_linears_weight_grad) {
            assert_int_equal(sibling_count(node), 3);
            joined++;
        }
    assert_true(joined > 0);
}

TEST(q_k_and_v_lie_side_by_side_and_their_weights_in_a_run)
{
    const struct plan *plan = MUST(fixture_plan(f, small_llama, "", 1));
    const struct memplan *memory = memplan_build(&f->arena, plan, layout_coords(&plan->layout, 0));
    const char *const paths[] = {"block.1.attn.q", "block.1.attn.k", "block.1.attn.v"};
    const int64_t first_row[] = {0, 24, 32}, width = 24;
    int64_t outputs[COUNT(paths)], weights[COUNT(paths)];

    for (int i = 0; i < COUNT(paths); i++) {
        const struct layer *layer = graph_find_layer(plan->graph, paths[i]);
        const struct value *weight = layer_find_parameter(layer, "weight")->master;

        outputs[i] = memplan_offset(memory, memory->values[layer->result->id], PASS_TRAIN, 0);
        weights[i] = memplan_offset(memory, memory->values[weight->id], PASS_TRAIN, 0);
        assert_int_equal(outputs[i] - outputs[0], first_row[i] * sizeof(float));
        assert_int_equal(weights[i] - weights[0], first_row[i] * width * sizeof(float));
    }
}

SUITE(fusion, CASE(a_block_is_only_products_norms_and_attention),
      CASE(a_softcap_on_the_logits_joins_the_head),
      CASE(q_k_and_v_have_one_weight_gradient_under_amp_too),
      CASE(q_k_and_v_lie_side_by_side_and_their_weights_in_a_run));
