/*
 * padding.h: pads the rows of logits in memory, since a GPU's fast products need rows that start
 * at multiples of 16 bytes, and vocabularies are often odd.
 *
 * Requires: no later pass adds readers. `on_gpu` is by stage.
 * Ensures:  only GPU kernels that go by its pitch touch a padded value, so padding is never read,
 *           sent or saved.
 */
#ifndef APT_PASSES_PADDING_H
#define APT_PASSES_PADDING_H

#include "graph/graph.h"

void padding_assign(struct graph *graph, const bool *on_gpu);

#endif
