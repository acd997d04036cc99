/*
 * totals.h: adds up the graph's outputs over micro-batches, batches and ranks.
 *
 * A rank keeps its own parts in slots, which are laid out so that one sum over the ranks finishes
 * every kind of total: a maximum has a slot for each rank, which the other ranks leave at 0,
 * and an imbalance has one for each count. An exact sum has a wide sum's digits for each part.
 */
#ifndef APT_JOB_TOTALS_H
#define APT_JOB_TOTALS_H

#include "base/math/wide_sum.h"
#include "graph/graph.h"
#include "report/metrics.h"

/* The last slots, under train.exact. */
struct exact_slots {
    double failures[2];          /* of sums in the forward pass, and in the backward pass */
    double squares[WIDE_DIGITS]; /* of the gradient, in its steps */
};

struct totals {
    const struct graph *graph;
    int rank, ranks;
    bool is_training;
    int *first_slots; /* by output */
    int slot_count;
    double *slots;
    struct exact_slots *exact; /* or NULL */
    double gradient_step;      /* of exact->squares */
};

struct totals totals_make(struct arena *arena, const struct graph *graph, int rank, int ranks);
void totals_clear(struct totals *totals, bool is_training);
/* Takes what one micro-batch gave for one of the output's parts. */
void totals_add(struct totals *totals, const struct graph_output *output, double part);
/* Likewise for a part that is exact. */
void totals_add_exact(struct totals *totals, const struct value *part, int64_t steps);
/* Likewise for TOTAL_IMBALANCE. */
void totals_add_counts(struct totals *totals, const struct value *part, const float *counts);

struct results {
    double loss;
    struct metric_list metrics; /* the other outputs that the pass computes */
};

/* Whole once the caller has summed the slots over the ranks. `targets` are counts, by input. */
struct results totals_read(const struct totals *totals, const int64_t *targets);

#endif
