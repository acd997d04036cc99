/*
 * leaves.h: where train.exact cuts each sum, and how that limits the splits.
 *
 * A leaf is summed in floating point, so no split may fall inside one. Leaves go by the model
 * alone:
 *
 *     sum over                               leaf
 *     features of heads                      a head, or a group of heads that shares its keys
 *     other features, or a vocabulary        equal runs of at most `most`; the last may be short
 *     tokens, in a product                   a run of `most` positions of one sample
 *     tokens, in a norm, bias, table, loss   one token, so any split will do
 *
 * So 1,408 hidden features are five leaves of 240 and one of 208, which four ranks hold as 480,
 * 480, 240 and 208. Ranks beyond the number of leaves hold nothing.
 *
 * Requires: a forward graph, before completion.
 * Ensures:  every node has its leaves, and the graph is marked as exact.
 */
#ifndef APT_PARALLEL_EXACT_LEAVES_H
#define APT_PARALLEL_EXACT_LEAVES_H

#include "graph/graph.h"

/* Fails if an op cannot keep the promise. `most` is at most MOST_LEAF. */
int leaves_assign(struct graph *graph, int64_t most, struct error *err);

/* Moves the edges of the rule that the axis is to take, so that they lie between leaves. False if
 * the node may not split that label there. Without train.exact it changes nothing. */
bool rule_fit_leaves(struct arena *arena, const struct node *node, const struct axes *axes,
                     int axis, struct rule *rule);

#endif
