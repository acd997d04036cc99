/*
 * positions.h: what a model's results at one position owe to the other positions.
 *
 * A node treats each position alone if its signature lets a mesh axis split the positions, with
 * nothing to reduce, and no operand has a fixed number of them. Any other node mixes them, and is
 * taken to read all, unless its op says that it is causal.
 */
#ifndef APT_PASSES_POSITIONS_H
#define APT_PASSES_POSITIONS_H

#include "graph/graph.h"

/* Whether the loss is the same however much padding follows each sample. If not, all samples must
 * be padded to the declared length, or the layout would change the result. */
bool positions_may_be_padded(const struct graph *graph);

/* Whether the graph can run on fewer positions than were declared. Of the ops that mix them, only
 * those that can be causal are taken to. */
bool positions_may_be_fewer(const struct graph *graph);

/* A general op that reduces a sample over all its positions, later ones included; or NULL. */
const struct node *positions_first_summed(const struct graph *graph);

/* Keeps a sample's documents apart, by giving the data's positions to each node that takes them.
 * Each positions_separate_* comes before the other passes. */
int positions_separate_documents(struct graph *graph, struct error *err);
/* Likewise lets examples share a sample. If the pass `drops`, random nodes get the tokens' origins
 * too. False, with nothing changed, if sharing would change the result. */
bool positions_separate_examples(struct graph *graph, bool drops);
/* The first node for which that would give false, or NULL. */
const struct node *positions_joining_examples(const struct graph *graph, bool drops);
/* Gives INPUT_LENGTHS to each node that takes them. It is for data with examples, packed or not. */
void positions_give_lengths(struct graph *graph);
/* Keeps texts apart that are generated together. The cache runs its nodes on each text alone, so
 * those get no positions. */
void positions_separate_texts(struct graph *graph);

/* Whether new positions of `result` can be computed alone, given each op's cached inputs. If not,
 * generation runs the whole text again for each token. */
bool positions_may_be_cached(const struct graph *graph, const struct value *result);

#endif
