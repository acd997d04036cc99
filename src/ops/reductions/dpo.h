/*
 * dpo.h: Direct Preference Optimization's loss, in the place of a cross_entropy's last node.
 *
 * A token's log-probability is sums[1] - log sums[0], from cross_entropy.c's sums, so the head
 * stays fused and a split vocabulary is never gathered. For each pair:
 *
 *     margin  the log-probabilities of its chosen targets, less those of its rejected ones
 *     reward  beta (margin - the reference model's margin)
 *     loss    -log sigmoid(reward)
 */
#ifndef APT_OPS_REDUCTIONS_DPO_H
#define APT_OPS_REDUCTIONS_DPO_H

#include "graph/op.h"

/* The inputs. The last two are the gradient's. */
enum { DPO_SUMS, DPO_TARGETS, DPO_SIDES, DPO_REFERENCE, DPO_KEPT_MARGINS, DPO_DLOSS };
/* The outputs: two means over the batch's pairs; the count of rewards above 0; and each pair's
 * margin at its first position, with zeros between. */
enum { DPO_LOSS, DPO_REWARD, DPO_WINS, DPO_MARGINS };

struct dpo_settings {
    double beta;
};

extern const struct op op_dpo, op_dpo_grad;

#endif
