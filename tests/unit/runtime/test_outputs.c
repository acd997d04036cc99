/* test_outputs.c: the graph's named outputs: what is computed for them, and how they add up. */
#include "ops/reductions/cross_entropy.h"
#include "passes/autodiff.h"
#include "unit/unit.h"

static struct graph_output *declare(struct graph *graph, const char *name, enum total total)
{
    struct value *part = graph_value(graph, name, SCALAR, DTYPE_F32);

    part->is_statistic = true;
    return graph_report(graph, (struct graph_output){.name = name, .total = total}, part);
}

/* Three ranks, of which the last holds no part of anything. */
TEST(one_sum_over_the_ranks_finishes_every_kind_of_total)
{
    enum { RANKS = 3 };
    static const double parts[][2] = {{-5, -2}, {-1, -7}};
    static const int64_t targets[] = {9, 20, 40};
    static const struct data_input inputs[] = {{.index = 1}, {.index = 2}};
    struct graph graph = {.arena = &f->arena};
    struct graph_output *peak = declare(&graph, "peak", TOTAL_MAXIMUM);
    struct graph_output *loss = declare(&graph, OUTPUT_LOSS, TOTAL_SUM);
    struct graph_output *share = declare(&graph, "share", TOTAL_SHARE);
    struct totals all = totals_make(&f->arena, &graph, 0, RANKS);

    assert_ptr_equal(declare(&graph, "share", TOTAL_SHARE), share);
    PUSH(&f->arena, share->counted, &inputs[0]);
    PUSH(&f->arena, share->counted, &inputs[1]);
    for (int rank = 0; rank < RANKS; rank++) {
        struct totals own = totals_make(&f->arena, &graph, rank, RANKS);

        totals_add(&own, loss, 100); /* of an earlier batch */
        totals_clear(&own, true);
        for (int micro = 0; rank < COUNT(parts) && micro < COUNT(*parts); micro++) {
            totals_add(&own, peak, parts[rank][micro]);
            totals_add(&own, loss, parts[rank][micro]);
            totals_add(&own, share, -parts[rank][micro]);
        }
        for (int i = 0; i < own.slot_count; i++)
            all.slots[i] += own.slots[i];
    }

    struct results results = totals_read(&all, targets);
    assert_near(results.loss, -15, 0);
    assert_int_equal(results.metrics.count, 2);
    assert_string_equal(results.metrics.at[0].name, "peak");
    assert_near(results.metrics.at[0].value, -1, 0);
    assert_near(results.metrics.at[1].value, 0.25, 0);

    totals_add(&all, peak, NAN);
    totals_add(&all, peak, 3);
    assert_true(isnan(totals_read(&all, targets).metrics.at[0].value));
}

static bool has_gradient_work(const struct graph *graph, const char *path)
{
    EACH (node, graph->nodes)
        if (node->phase > PHASE_FORWARD && same_text(node->layer->path, path))
            return true;
    return false;
}

TEST(what_is_differentiated_need_not_be_what_is_reported)
{
    const struct plan_request request = MUST(fixture_plan(f, every_op, "", 1))->request;
    struct graph *graph;

    assert_int_equal(model_build_plain(&f->arena, request.model, request.data, &graph, &f->err), 0);
    graph->objective.at[0] = graph_find_layer(graph, "mse")->result;
    assert_int_equal(autodiff_run(graph, &f->err), 0);
    assert_true(has_gradient_work(graph, "goal"));
    assert_false(has_gradient_work(graph, "head"));

    assert_int_equal(model_build_plain(&f->arena, request.model, request.data, &graph, &f->err), 0);
    graph->objective.at[0] = graph_find_layer(graph, "mse")->result;
    PUSH(&f->arena, graph->objective, graph_find_layer(graph, "cross_entropy")->result);
    assert_int_equal(autodiff_run(graph, &f->err), 0);
    assert_true(has_gradient_work(graph, "goal") && has_gradient_work(graph, "head"));
    assert_false(has_gradient_work(graph, "scale"));
}

static struct kernel (*find_kernel)(const struct backend *backend, const struct op *op);

static struct kernel find_training_kernel(const struct backend *backend, const struct op *op)
{
    assert_true(op != &op_argmax_misses && op != &op_count_hits);
    return find_kernel(backend, op);
}

TEST(a_training_pass_does_no_work_for_the_accuracy)
{
    struct job *job = MUST(fixture_job(f, small_gpt2, "", NULL));
    const struct plan *split = MUST(fixture_plan(f, small_gpt2, "parallel.mp=2", 2));
    int skipped = 0;

    find_kernel = job->backend.kernel;
    job->backend.kernel = find_training_kernel;

    struct batch_result result =
        feed_training_batch(job, (struct training_batch){.step = 1, .loss_scale = 1});
    assert_true(result.loss > 0);
    assert_int_equal(result.metrics.count, 0);
    EACH (node, split->graph->nodes)
        skipped += node->forward_only;
    assert_int_equal(skipped, 4); /* the two kernels, the reduction between them, and the output */
}

SUITE(outputs, CASE(one_sum_over_the_ranks_finishes_every_kind_of_total),
      CASE(what_is_differentiated_need_not_be_what_is_reported),
      CASE(a_training_pass_does_no_work_for_the_accuracy));
