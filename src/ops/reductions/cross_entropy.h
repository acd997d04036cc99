/* cross_entropy.h: cross_entropy's three ops, and their gradients. */
#ifndef APT_OPS_REDUCTIONS_CROSS_ENTROPY_H
#define APT_OPS_REDUCTIONS_CROSS_ENTROPY_H

#include "graph/op.h"

/* A row's target is a distribution: `on_target` on the class that the data names, and `on_each` on
 * every class. Without label smoothing they are 1 and 0. */
struct cross_entropy_settings {
    double on_target, on_each;
    double z_loss; /* times logsumexp^2 */
};

/* Where log_loss and its gradient take the rows' maxima, which only a z_loss needs. */
enum { LOG_LOSS_MAX = 2, LOG_LOSS_GRAD_MAX = 3 };

extern const struct op op_logit_max, op_softmax_sums, op_softmax_sums_grad;
extern const struct op op_log_loss, op_log_loss_grad;

/* The data input whose targets a log_loss node, or its gradient, is a mean over. */
static inline int log_loss_targets(const struct node *node)
{
    return node->in[1]->input->index;
}
extern const struct op op_argmax_misses, op_count_hits;

#endif
