/* exact_sums.c: kernels mark failures by layer, and these reach all ranks among the totals. */
#include "job/exact_sums.h"

#include "backend/exact.h"

enum { FORWARD, BACKWARD };

/* Pairs count as targets, and so do elements where a loss is a mean of those. */
static int64_t fewest_targets(const struct job *job, int64_t samples)
{
    const struct graph *graph = job->plan->graph;
    int64_t fewest = INT64_MAX;

    EACH (input, graph->inputs)
        if (input->is_target || input->role == INPUT_SIDES)
            fewest = MIN(fewest, job->targets[input->index]);
    EACH (node, graph->nodes)
        if (node->op->loss == LOSS_OVER_ELEMENTS)
            fewest = MIN(fewest, samples * shape_count(&node->in[0]->shape));
    return fewest;
}

void exact_sums_start(struct job *job, struct batch_context *context)
{
    const struct graph *graph = job->plan->graph;

    if (!graph->is_exact)
        return;
    if (!job->failed_sums)
        job->failed_sums = arena_alloc(job->arena, graph->layers.count, sizeof *job->failed_sums);
    memset(job->failed_sums, 0, (size_t)graph->layers.count * sizeof *job->failed_sums);
    context->failed_sums = job->failed_sums;
    context->tokens = context->samples * MAX(data_spec_positions(&job->dataset.spec), 1);
    context->fewest_targets = fewest_targets(job, context->samples);
}

static void add_squares(const struct job *job, const struct value *value)
{
    struct tensor gradient = executor_tensor(&job->executor, value);
    struct box owned = plan_owned_piece(job->plan, job->memplan->coords, value);

    for (struct box_walk walk = box_walk_start(&owned, &gradient.box, &gradient.box);
         box_walk_next(&walk);)
        job->backend.add_exact_squares(&job->backend, (const float *)gradient.data + walk.offset[0],
                                       walk.length, job->totals.gradient_step,
                                       job->totals.exact->squares);
}

void exact_sums_finish(struct job *job, const struct batch_context *context, bool with_norm)
{
    const struct graph *graph = job->plan->graph;

    if (!graph->is_exact)
        return;
    for (int layer = 0; layer < graph->layers.count; layer++)
        for (int pass = FORWARD; pass <= BACKWARD; pass++)
            job->totals.exact->failures[pass] += job->failed_sums[layer][pass];
    job->totals.gradient_step = exact_step(context, SUM_WEIGHT_GRADIENT);
    EACH (parameter, graph->parameters)
        if (with_norm && parameter->gradient &&
            plan_holds(job->plan, job->memplan->coords, parameter->gradient))
            add_squares(job, parameter->gradient);
}

bool exact_sums_failed(const struct job *job)
{
    const struct exact_slots *slots = job->totals.exact;

    return slots && slots->failures[FORWARD] + slots->failures[BACKWARD] > 0;
}

double exact_sums_norm(const struct job *job)
{
    if (exact_sums_failed(job))
        return NAN;
    return sqrt(wide_sum_value(job->totals.exact->squares)) * job->totals.gradient_step;
}

/* Through the layers, and then back. */
static int64_t turn_of(const struct graph *graph, int layer, int pass)
{
    return pass == FORWARD ? layer : 2 * (int64_t)graph->layers.count - 1 - layer;
}

const char *exact_sums_describe_failure(const struct job *job, const bool *non_finite)
{
    const struct graph *graph = job->plan->graph;
    int64_t layers = graph->layers.count, first = 2 * layers - 1;

    for (int layer = 0; layer < layers; layer++)
        for (int pass = FORWARD; pass <= BACKWARD; pass++)
            if (job->failed_sums[layer][pass])
                first = MIN(first, turn_of(graph, layer, pass));
    EACH (node, graph->nodes)
        for (int o = 0; non_finite && o < node->noutputs; o++)
            if (non_finite[node->out[o]->id])
                first = MIN(first, turn_of(graph, node->layer->index, node->phase > PHASE_FORWARD));
    first = comm_min(job->comm, first, "find the first bad layer");
    return arena_printf(job->arena,
                        "%s, in its %s pass, gives a number that is not finite, or is out of the "
                        "range of train.exact's sums",
                        graph->layers.at[first < layers ? first : 2 * layers - 1 - first]->path,
                        first < layers ? "forward" : "backward");
}

int exact_sums_check(const struct job *job, const char *when, struct error *err)
{
    if (!exact_sums_failed(job))
        return 0;
    return FAIL(err, NOWHERE, "%s, %s; check the weights and the data", when,
                exact_sums_describe_failure(job, NULL));
}
