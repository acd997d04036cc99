/* optimizer.h: what an optimizer's file builds a parameter's update with. */
#ifndef APT_OPS_OPTIMIZERS_OPTIMIZER_H
#define APT_OPS_OPTIMIZERS_OPTIMIZER_H

#include "ops/ops.h"

extern const struct optimizer_kind optimizer_adamw, optimizer_sgd, optimizer_muon;

/* Its group's, or else the run's on matrices and 0 on vectors. */
double weight_decay_of(const struct parameter *parameter, const struct optimizer_config *config);

/* Appends a node that works where the master lies. Its first outputs are its persistent inputs, in
 * order, which it overwrites. */
struct node *append_update(struct graph *graph, const struct parameter *parameter,
                           struct node node);

#endif
