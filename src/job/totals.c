/* totals.c: what each kind of total does with its slots. */
#include "job/totals.h"

#include <math.h>

#include "backend/exact.h"

/* Of the parts before that one; of all, if it is NULL. */
static int counts_before(const struct graph_output *output, const struct value *part)
{
    int count = 0;

    for (int i = 0; i < output->parts.count && output->parts.at[i] != part; i++)
        count += (int)shape_count(&output->parts.at[i]->shape);
    return count;
}

static int slot_count_of(const struct graph_output *output, int ranks)
{
    if (output->factors)
        return WIDE_DIGITS * counts_before(output, NULL);
    if (output->total == TOTAL_IMBALANCE)
        return counts_before(output, NULL);
    return output->total == TOTAL_MAXIMUM ? ranks : 1;
}

struct totals totals_make(struct arena *arena, const struct graph *graph, int rank, int ranks)
{
    struct totals totals = {.graph = graph,
                            .rank = rank,
                            .ranks = ranks,
                            .first_slots = NEW_ARRAY(arena, int, graph->outputs.count)};

    assert(graph->outputs.count <= MOST_METRICS);
    EACH (output, graph->outputs) {
        totals.first_slots[output->index] = totals.slot_count;
        totals.slot_count += slot_count_of(output, ranks);
    }

    int of_outputs = totals.slot_count;
    totals.slot_count += graph->is_exact ? (int)(sizeof *totals.exact / sizeof(double)) : 0;
    totals.slots = NEW_ARRAY(arena, double, totals.slot_count);
    totals.exact = graph->is_exact ? (struct exact_slots *)(totals.slots + of_outputs) : NULL;
    return totals;
}

static double *slots_of(const struct totals *totals, const struct graph_output *output)
{
    return totals->slots + totals->first_slots[output->index];
}

void totals_clear(struct totals *totals, bool is_training)
{
    totals->is_training = is_training;
    memset(totals->slots, 0, (size_t)totals->slot_count * sizeof *totals->slots);
    EACH (output, totals->graph->outputs)
        if (output->total == TOTAL_MAXIMUM)
            slots_of(totals, output)[totals->rank] = -INFINITY;
}

/* Unlike fmax, it hides no NaN. */
static double larger(double a, double b)
{
    return isnan(a) || a > b ? a : b;
}

void totals_add(struct totals *totals, const struct graph_output *output, double part)
{
    double *slots = slots_of(totals, output);

    assert(output->total != TOTAL_NONE);
    if (output->total == TOTAL_MAXIMUM)
        slots[totals->rank] = larger(slots[totals->rank], part);
    else
        *slots += part;
}

void totals_add_exact(struct totals *totals, const struct value *part, int64_t steps)
{
    int64_t index = counts_before(part->output, part);

    wide_sum_add(slots_of(totals, part->output) + index * WIDE_DIGITS, steps, 0);
}

void totals_add_counts(struct totals *totals, const struct value *part, const float *counts)
{
    double *slots = slots_of(totals, part->output) + counts_before(part->output, part);

    for (int64_t i = 0; i < shape_count(&part->shape); i++)
        slots[i] += counts[i];
}

static double imbalance_of(const struct graph_output *output, const double *slots)
{
    double worst = 0;

    EACH (part, output->parts) {
        int64_t count = shape_count(&part->shape);
        double sum = 0, most = 0;

        for (int64_t i = 0; i < count; i++, slots++) {
            sum += *slots;
            most = MAX(most, *slots);
        }
        worst = MAX(worst, most * (double)count / MAX(sum, 1));
    }
    return worst;
}

/* A sum that failed counted as 0, so nothing that follows from it is of use. */
static double exact_total_of(const struct totals *totals, const struct graph_output *output)
{
    const double *digits = slots_of(totals, output);
    double sum = 0;

    for (int i = 0; i < output->parts.count; i++, digits += WIDE_DIGITS)
        sum += output->factors[i] * wide_sum_value(digits) * LOSS_STEP;
    return totals->exact->failures[0] > 0 ? NAN : (float)sum;
}

static double total_of(const struct totals *totals, const struct graph_output *output,
                       const int64_t *targets)
{
    const double *slots = slots_of(totals, output);
    double largest = -INFINITY;
    int64_t counted = 0;

    if (output->factors)
        return exact_total_of(totals, output);
    if (output->total == TOTAL_SHARE) {
        EACH (input, output->counted)
            counted += targets[input->index];
        return counted ? *slots / (double)counted : NAN;
    }
    if (output->total == TOTAL_IMBALANCE)
        return imbalance_of(output, slots);
    if (output->total == TOTAL_MAXIMUM) {
        for (int rank = 0; rank < totals->ranks; rank++)
            largest = larger(largest, slots[rank]);
        return largest;
    }
    return (float)*slots; /* rounded, so that it does not show the order in which it was added */
}

struct results totals_read(const struct totals *totals, const int64_t *targets)
{
    struct results results = {0};

    EACH (output, totals->graph->outputs) {
        struct metric metric = {.name = output->name, .value = total_of(totals, output, targets)};

        if (same_text(output->name, OUTPUT_LOSS))
            results.loss = metric.value;
        else if (output->total != TOTAL_NONE && !(output->forward_only && totals->is_training))
            results.metrics.at[results.metrics.count++] = metric;
    }
    return results;
}
