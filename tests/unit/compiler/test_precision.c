/* test_precision.c: the types that each level gives, and where casts run. */
#include "ops/ops.h"
#include "ops/plumbing.h"
#include "unit/unit.h"

static const char *types_of(struct fixture *f, const char *settings)
{
    static const char *const paths[] = {
        "embed", "block.0.mlp.norm", "block.0.mlp.up", "block.0.mlp.gelu", "block.0.mlp", "loss"};
    const struct plan *plan = MUST(fixture_plan(f, small_gpt2, settings, 1));
    const char *types = "";

    for (int i = 0; i < COUNT(paths); i++)
        EACH (layer, plan->graph->layers)
            if (same_text(layer->path, paths[i]))
                types = arena_printf(&f->arena, "%s%s%s", types, i ? " " : "",
                                     dtype_name(layer->result->dtype));
    return types;
}

TEST(levels_and_lists_set_the_types)
{
    assert_string_equal(types_of(f, ""), "f32 f32 f32 f32 f32 f32");
    assert_string_equal(types_of(f, "amp.level=O1"), "f32 f32 bf16 bf16 f32 f32");
    assert_string_equal(types_of(f, "amp.level=O2 amp.dtype=fp16"), "f16 f16 f16 f16 f16 f32");
    assert_string_equal(types_of(f, "amp.level=O1 amp.white=layer_norm amp.black=gelu"),
                        "f32 bf16 bf16 f32 f32 f32");
    assert_string_equal(types_of(f, "amp.level=O1 amp.black=linear amp.white=block.0.mlp.up"),
                        "f32 f32 bf16 bf16 f32 f32");
    assert_refused(f, !fixture_plan(f, small_gpt2, "amp.level=O1 amp.black=linaer", 1),
                   "did you mean linear");
    assert_refused(f, !fixture_plan(f, small_gpt2, "amp.level=O1 amp.black=head amp.white=head", 1),
                   "both");
}

TEST(weights_are_cast_once_a_step_and_gradients_stay_fp32)
{
    const struct plan *plan =
        MUST(fixture_plan(f, small_gpt2, "amp.level=O2 parallel.dp=2 parallel.zero=3", 2));
    int casts = 0;

    EACH (node, plan->graph->nodes) {
        if (node->op == &op_cast && node->in[0]->lifetime != LIVES_MICRO_BATCH) {
            assert_int_equal(node->phase, PHASE_PROLOGUE);
            assert_true(placement_equal(&node->out[0]->placement,
                                        &node->in[0]->parameter->master->placement));
            assert_null(strstr(node->in[0]->name, "norm"));
            casts++;
        }
        if (node->op == &op_reshard && node->in[0]->is_gradient)
            assert_int_equal(node->in[0]->dtype, DTYPE_F32);
    }
    assert_int_equal(casts, 2 + 4 * 12); /* two tables, and six linear layers in each block */
}

TEST(activations_travel_in_16_bits)
{
    const struct plan *plan = MUST(fixture_plan(f, small_llama, "amp.level=O2 parallel.pp=2", 2));

    assert_true(plan->programs.links.count >= 2);
    EACH (link, plan->programs.links)
        assert_int_equal(link.node->in[0]->dtype, DTYPE_BF16);
}

SUITE(precision, CASE(levels_and_lists_set_the_types),
      CASE(weights_are_cast_once_a_step_and_gradients_stay_fp32),
      CASE(activations_travel_in_16_bits));
