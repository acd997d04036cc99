/* adapter.c: from the patterns of a run file to an adapter's names. */
#include "model/adapter.h"

#include <math.h>

#include "model/model.h"
#include "model/vocabulary.h"
#include "ops/ops.h"

bool layer_is_adaptable(const struct layer *layer)
{
    return same_text(layer->op_name, adapter_kinds.product->name);
}

double adapter_factor(const struct adapter *adapter)
{
    double rank = (double)adapter->rank;

    return adapter->alpha / (adapter->rank_stabilized ? sqrt(rank) : rank);
}

const struct adapted_layer *adapter_find_layer(const struct adapter *adapter, const char *path)
{
    for (int i = 0; i < adapter->layers.count; i++)
        if (same_text(adapter->layers.at[i].path, path))
            return &adapter->layers.at[i];
    return NULL;
}

const struct whole_parameter *adapter_find_whole(const struct adapter *adapter, const char *name)
{
    for (int i = 0; i < adapter->whole.count; i++)
        if (same_text(adapter->whole.at[i].name, name))
            return &adapter->whole.at[i];
    return NULL;
}

const char *adapted_a(struct arena *arena, const struct adapted_layer *layer)
{
    return arena_printf(arena, "%s.lora_A.weight", layer->a_from);
}

const char *adapted_b(struct arena *arena, const struct adapted_layer *layer)
{
    return arena_printf(arena, "%s.lora_B.weight", layer->path);
}

static bool has_tied_weight(const struct graph *graph, const struct layer *layer)
{
    const struct parameter *weight = layer_find_parameter(layer, "weight");

    EACH (other, graph->layers)
        EACH (held, other->parameters)
            if (other != layer && held.parameter == weight)
                return true;
    return false;
}

void adapter_add_stack(const struct graph *graph, name_list paths, struct adapter *adapter)
{
    int first = graph->layers.count;

    EACH (path, paths)
        first = MIN(first, graph_find_layer(graph, path)->index);
    EACH (path, paths)
        PUSH(graph->arena, adapter->layers,
             (struct adapted_layer){.path = path,
                                    .a_from = graph->layers.at[first]->path,
                                    .is_tied =
                                        has_tied_weight(graph, graph_find_layer(graph, path))});
}

/* As in PEFT, a layer that trains in full gets no adapter. */
static bool is_candidate(const struct adapter *adapter, const struct layer *layer)
{
    return layer_is_adaptable(layer) &&
           !adapter_find_whole(adapter, layer_find_parameter(layer, "weight")->name);
}

static int nothing_to_adapt(const struct graph *graph, const struct setting *pattern,
                            struct error *err)
{
    name_list known = {0};

    EACH (layer, graph->layers) {
        if (!layer_is_adaptable(layer))
            continue;
        if (pattern_covers(pattern->text, layer->path))
            return FAIL(err, pattern->loc,
                        "lora.layers: \"%s\" matches only layers that lora.train trains in full",
                        pattern->text);

        const char *general = pattern_of_path(graph->arena, layer->path);
        if (!names_hold(known, general))
            PUSH(graph->arena, known, general);
    }
    return FAIL(err, pattern->loc, "lora.layers: \"%s\" matches no linear layer; %s", pattern->text,
                suggest(graph->arena, pattern->text, known));
}

/* `chosen` is by the layer's index. */
static int choose_by_patterns(const struct graph *graph, setting_list patterns,
                              const struct adapter *adapter, bool *chosen, struct error *err)
{
    EACH (pattern, patterns) {
        bool matched = false;
        const char *text;

        TRY(setting_text(pattern, &text, err));
        EACH (layer, graph->layers)
            if (pattern_covers(text, layer->path) && is_candidate(adapter, layer))
                matched = chosen[layer->index] = true;
        if (!matched)
            return nothing_to_adapt(graph, pattern, err);
    }
    return 0;
}

static void choose_by_default(const struct graph *graph, const struct adapter *adapter,
                              bool *chosen)
{
    EACH (layer, graph->layers) {
        const struct layer *head = vocabulary_head_of(layer);

        chosen[layer->index] = is_candidate(adapter, layer) && !layer->is_router;
        if (head)
            chosen[head->index] = false;
    }
}

/* Adapts those of the paths that are chosen, and unchooses them. */
static void take_chosen(const struct graph *graph, name_list paths, bool *chosen,
                        struct adapter *adapter)
{
    name_list taken = {0};

    EACH (path, paths) {
        const struct layer *layer = graph_find_layer(graph, path);

        if (layer && chosen[layer->index]) {
            PUSH(graph->arena, taken, path);
            chosen[layer->index] = false;
        }
    }
    adapter_add_stack(graph, taken, adapter);
}

int adapter_choose(const struct graph *graph, const struct config *config, stack_list stacks,
                   struct adapter *adapter, struct error *err)
{
    const struct lora_config *lora = &config->lora;
    bool *chosen = NEW_ARRAY(graph->arena, bool, graph->layers.count), *trained;

    *adapter = (struct adapter){.rank = lora->rank,
                                .alpha = lora->alpha,
                                .dropout = lora->dropout,
                                .rank_stabilized = lora->rank_stabilized};
    TRY(model_match_parameters(graph, "lora.train", lora->train, &trained, err));
    EACH (parameter, graph->parameters)
        if (trained[parameter->index])
            PUSH(graph->arena, adapter->whole,
                 (struct whole_parameter){.name = parameter->name, .trains = true});
    if (config_given(config, "lora.layers"))
        TRY(choose_by_patterns(graph, lora->layers, adapter, chosen, err));
    else
        choose_by_default(graph, adapter, chosen);
    EACH (stack, stacks)
        take_chosen(graph, stack, chosen, adapter);
    EACH (layer, graph->layers)
        take_chosen(graph, (name_list){.at = &layer->path, .count = 1}, chosen, adapter);
    if (adapter->layers.count == 0)
        return FAIL(err, config_loc(config, "lora.layers"),
                    "lora.rank finds no linear layer to adapt; name some in lora.layers, which "
                    "may also name the head");
    return 0;
}
