/*
 * sketch.h: a quick guess at a layout's time and memory, to say which are worth compiling.
 *
 * Method: the model is folded, so that a repeated block keeps its first repetition and one of each
 *         kind among the rest, and is compiled as one stage on one of the layout's meshes. Each
 *         layer counts for as many as it stands for. The totals are spread evenly over the
 *         pipeline, whose bubble comes from a formula.
 */
#ifndef APT_PLAN_SEARCH_SKETCH_H
#define APT_PLAN_SEARCH_SKETCH_H

#include "plan/plan.h"

struct folded_model {
    struct plan_request request;
    double *counts;                        /* by folded layer: how many it stands for */
    int layers;                            /* of the whole model */
    double weights_factor, trained_factor; /* the whole model's parameters over the folded one's */
};

/* Fails only if the whole model cannot be built. It counts the experts, in folded->request. */
int fold_model(struct arena *arena, const struct plan_request *request, struct folded_model *folded,
               struct error *err);

/* Of the whole model on one mesh. */
struct sketch {
    double forward, input_grad, weight_grad; /* seconds for each micro-batch */
    double per_step;                         /* seconds */
    double typical_layer, largest_layer;     /* seconds for each micro-batch */
    double held_bytes;                       /* weights, gradients and state */
    double kept_bytes;                       /* by each live micro-batch, for its backward pass */
    double deferred_bytes;                   /* by one that waits for its weight gradients */
    double other_bytes;                      /* that no pipeline divides */
};

/* NULL if it does not compile. It serves layouts that differ in micro-batches and schedule. */
struct plan *sketch_compile(struct arena *arena, const struct folded_model *folded,
                            const struct layout *layout);
/* Only its times. */
struct sketch sketch_take(const struct folded_model *folded, struct plan *compiled,
                          const struct layout *layout);
/* Adds its bytes, to the sketch that was last taken of `compiled`. */
void sketch_weigh(const struct folded_model *folded, const struct plan *compiled,
                  struct sketch *sketch);

double sketch_seconds(const struct sketch *sketch, const struct layout *layout);
double sketch_bytes(const struct sketch *sketch, const struct layout *layout);

#endif
