/* test_gradients.c: the backward pass against finite differences, on the reference kernels. */
#include "backend/ref/ref.h"
#include "unit/unit.h"

static double loss_of(struct job *job)
{
    return feed_training_batch(job, (struct training_batch){1, 0, 1}).loss;
}

static double slope_along(struct job *job, float *weight, float step)
{
    float start = *weight;

    *weight = start + step;
    double above = loss_of(job);
    *weight = start - step;
    double below = loss_of(job);
    *weight = start;
    return (above - below) / (2 * step);
}

/* Each op lies between some parameter and the loss, so a wrong gradient in any shows here. */
TEST(every_gradient_matches_finite_differences)
{
    struct job *job = MUST(fixture_job(f, every_op, "train.batch=2 data.seq_len=4", NULL));
    bool seen[KERNELS] = {[KERNEL_NONE] = true, [KERNEL_COPY] = true, [KERNEL_BIAS] = true};

    job->backend = backend_reference();
    EACH (parameter, job->plan->graph->parameters) {
        struct tensor master = executor_tensor(&job->executor, parameter->master);
        int64_t count = tensor_count(&master);
        double largest = 0;

        loss_of(job);

        const float *gradient =
            arena_copy(&f->arena, executor_tensor(&job->executor, parameter->gradient).data, count,
                       sizeof(float));
        for (int64_t i = 0; i < count; i++)
            largest = fmax(largest, fabsf(gradient[i]));
        assert_true(largest > 0.01 && isfinite(largest));
        for (int64_t i = 0; i < count; i++)
            assert_near(gradient[i], slope_along(job, (float *)master.data + i, 0x1p-9F),
                        1e-3 + 2e-3 * largest);
    }
    EACH (node, job->plan->graph->nodes)
        seen[node->op->kernel] = true;
    for (int kernel = 0; kernel < KERNELS; kernel++)
        assert_true(seen[kernel]);
}

TEST(frozen_layers_cost_no_gradient_work)
{
    const struct plan *plan = MUST(
        fixture_plan(f, small_llama,
                     "train.freeze=[\"embed\",\"block.0\",\"block.1\"] parallel.cuts=block.2", 2));

    EACH (node, plan->graph->nodes)
        assert_true(node->stage == 1 || node->phase <= PHASE_FORWARD);
    assert_int_equal(plan->programs.links.count, 1);
    assert_null(graph_find_parameter(plan->graph, "block.1.mlp.up.weight")->gradient);
}

SUITE(gradients, CASE(every_gradient_matches_finite_differences),
      CASE(frozen_layers_cost_no_gradient_work));
