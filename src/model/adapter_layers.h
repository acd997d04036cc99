/*
 * adapter_layers.h: an adapter as further layers. For the linear layer q, with input x, these are:
 *
 *     q.lora_dropout   dropout(x)                  unless the probability is 0
 *     q.lora_A         a linear layer, to the rank
 *     q.lora_scale     times the factor            unless that is 1
 *     q.lora_B         a linear layer, to q's size
 *     q.lora           plus q's own output
 *
 * Only a value as wide as the rank is scaled, and fusion lets B's product add as it writes. The
 * paths lie under the layer's, so a pattern that covers a layer covers its adapter. They need no
 * annotations: A splits its inputs if q does, and B its outputs.
 *
 * Of experts, gate.lora_A and gate.lora_B have no nodes. They only own their weights, which the
 * experts' node reads.
 */
#ifndef APT_MODEL_ADAPTER_LAYERS_H
#define APT_MODEL_ADAPTER_LAYERS_H

#include "model/adapter.h"
#include "ops/builder.h"

/* An adapter, while a graph is built. */
struct adapting {
    const struct adapter *adapter;  /* NULL for none */
    struct name_table indices;      /* in its layers, by path */
    struct projection *projections; /* by that index */
};

struct adapting adapting_start(struct arena *arena, const struct adapter *adapter);
/* Follows the layer that has just been built with its adapter, if it has one. `input` is the
 * layer's own, from before any pin. */
int adapting_follow(struct adapting *adapting, const struct layer_builder *base,
                    const struct value *input, struct value **result);
/* Freezes the base. */
void adapting_end(const struct adapting *adapting, struct graph *graph);

#endif
