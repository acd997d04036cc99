/* adapter.h: a LoRA adapter: its settings, and the layers and parameters that it concerns. */
#ifndef APT_MODEL_ADAPTER_H
#define APT_MODEL_ADAPTER_H

#include "config/config.h"
#include "graph/graph.h"

/* A linear layer, whose output gains factor * B A dropout(x). Or likewise one parameter of a layer
 * of experts, with an A and a B for each expert; the path is then the layer's and its role. */
struct adapted_layer {
    const char *path;
    const char *a_from; /* the layer whose A it uses: itself, or an earlier one with its input */
    bool is_tied;       /* another layer has its weight too, so the adapter cannot be merged */
    bool has_experts;
    int64_t rank; /* if not 0, this and the next replace the adapter's; only experts have them */
    double alpha;
};

/* A parameter of the model that the adapter has in full, in place of the base's. */
struct whole_parameter {
    const char *name;
    bool trains; /* PEFT also saves embeddings that do not */
};

/* It has names, and no patterns, so it means the same wherever it is stored. */
struct adapter {
    int64_t rank;
    double alpha, dropout;
    bool rank_stabilized;
    LIST(struct adapted_layer) layers;
    LIST(struct whole_parameter) whole;
};

typedef LIST(name_list) stack_list;

/* From lora.rank and the keys that go with it, for a graph that has no adapter. Each of `stacks`
 * lists layers that share their A. `resumed` is the adapter that the run has had so far, or NULL.
 */
int adapter_choose(const struct graph *graph, const struct config *config, stack_list stacks,
                   const struct adapter *resumed, struct adapter *adapter, struct error *err);
/* Adapts those layers of the graph, with one A. */
void adapter_add_stack(const struct graph *graph, name_list paths, struct adapter *adapter);

bool layer_is_adaptable(const struct layer *layer);
bool layer_has_experts(const struct layer *layer);
int64_t adapted_rank(const struct adapter *adapter, const struct adapted_layer *layer);
double adapted_alpha(const struct adapter *adapter, const struct adapted_layer *layer);
double adapted_factor(const struct adapter *adapter, const struct adapted_layer *layer);

/* Each gives NULL if there is none. */
const struct adapted_layer *adapter_find_layer(const struct adapter *adapter, const char *path);
const struct whole_parameter *adapter_find_whole(const struct adapter *adapter, const char *name);

/* The names of its two parameters: A is [rank, inputs], and B is [outputs, rank], after any
 * dimension of experts. */
const char *adapted_a(struct arena *arena, const struct adapted_layer *layer);
const char *adapted_b(struct arena *arena, const struct adapted_layer *layer);

#endif
