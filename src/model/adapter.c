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

bool layer_has_experts(const struct layer *layer)
{
    return same_text(layer->op_name, adapter_kinds.mixture->name);
}

int64_t adapted_rank(const struct adapter *adapter, const struct adapted_layer *layer)
{
    return layer->rank ? layer->rank : adapter->rank;
}

double adapted_alpha(const struct adapter *adapter, const struct adapted_layer *layer)
{
    return layer->rank ? layer->alpha : adapter->alpha;
}

double adapted_factor(const struct adapter *adapter, const struct adapted_layer *layer)
{
    double rank = (double)adapted_rank(adapter, layer);

    return adapted_alpha(adapter, layer) / (adapter->rank_stabilized ? sqrt(rank) : rank);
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

static bool is_tied(const struct graph *graph, const struct layer *layer, const char *role)
{
    const struct parameter *weight = layer_find_parameter(layer, role);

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
                                        is_tied(graph, graph_find_layer(graph, path), "weight")});
}

/* A linear layer, or one parameter of a layer of experts. */
struct target {
    const char *path, *role;
    const struct layer *layer;
    bool trains_in_full; /* as in PEFT, it then gets no adapter */
    bool is_chosen;
};

struct choice {
    const struct graph *graph;
    struct adapter *adapter;
    LIST(struct target) targets;
    struct name_table indices; /* of those, by path */
};

static void add_target(struct choice *c, const struct layer *layer, const char *path,
                       const char *role)
{
    const char *weight = layer_find_parameter(layer, role)->name;

    name_table_set(c->graph->arena, &c->indices, path, c->targets.count);
    PUSH(c->graph->arena, c->targets,
         (struct target){.path = path,
                         .role = role,
                         .layer = layer,
                         .trains_in_full = adapter_find_whole(c->adapter, weight) != NULL});
}

static struct target *find_target(const struct choice *c, const char *path)
{
    int index = name_table_find(&c->indices, path);

    return index == NOT_FOUND ? NULL : &c->targets.at[index];
}

/* A run goes on without adapters on its experts if it began so. */
static void list_targets(struct choice *c, const struct adapter *resumed)
{
    bool with_experts = !resumed;

    for (int i = 0; resumed && i < resumed->layers.count; i++)
        with_experts |= resumed->layers.at[i].has_experts;
    EACH (layer, c->graph->layers)
        if (layer_is_adaptable(layer))
            add_target(c, layer, layer->path, "weight");
        else if (with_experts && layer_has_experts(layer))
            EACH (held, layer->parameters)
                add_target(c, layer, arena_printf(c->graph->arena, "%s.%s", layer->path, held.role),
                           held.role);
}

static int nothing_to_adapt(const struct choice *c, const struct setting *pattern,
                            struct error *err)
{
    struct arena *arena = c->graph->arena;
    name_list known = {0};

    if (same_text(pattern->text, "all-linear"))
        return FAIL(err, pattern->loc,
                    "lora.layers: \"all-linear\" is the default; leave the key out");
    EACH (target, c->targets) {
        if (pattern_covers(pattern->text, target.path))
            return FAIL(err, pattern->loc,
                        "lora.layers: \"%s\" matches only layers that lora.train trains in full",
                        pattern->text);

        const char *general = pattern_of_path(arena, target.path);
        if (!names_hold(known, general))
            PUSH(arena, known, general);
    }
    return FAIL(err, pattern->loc, "lora.layers: \"%s\" matches no linear layer; %s", pattern->text,
                suggest(arena, pattern->text, known));
}

static int choose_by_patterns(const struct choice *c, setting_list patterns, struct error *err)
{
    EACH (pattern, patterns) {
        bool matched = false;
        const char *text;

        TRY(setting_text(pattern, &text, err));
        EACH (target, c->targets)
            if (pattern_covers(text, target.path) && !target.trains_in_full)
                matched = c->targets.at[target_index].is_chosen = true;
        if (!matched)
            return nothing_to_adapt(c, pattern, err);
    }
    return 0;
}

static void choose_by_default(const struct choice *c)
{
    EACH (target, c->targets)
        c->targets.at[target_index].is_chosen = !target.trains_in_full && !target.layer->is_router;
    EACH (layer, c->graph->layers) {
        const struct layer *head = vocabulary_head_of(layer);
        struct target *target = head ? find_target(c, head->path) : NULL;

        if (target)
            target->is_chosen = false;
    }
}

/* Adapts those of the linear layers that are chosen, and unchooses them. */
static void take_chosen(const struct choice *c, name_list paths)
{
    name_list taken = {0};

    EACH (path, paths) {
        struct target *target = find_target(c, path);

        if (target && target->is_chosen) {
            PUSH(c->graph->arena, taken, path);
            target->is_chosen = false;
        }
    }
    adapter_add_stack(c->graph, taken, c->adapter);
}

int adapter_choose(const struct graph *graph, const struct config *config, stack_list stacks,
                   const struct adapter *resumed, struct adapter *adapter, struct error *err)
{
    const struct lora_config *lora = &config->lora;
    struct choice c = {.graph = graph, .adapter = adapter};
    bool *trained;

    *adapter = (struct adapter){.rank = lora->rank,
                                .alpha = lora->alpha,
                                .dropout = lora->dropout,
                                .rank_stabilized = lora->rank_stabilized};
    TRY(model_match_parameters(graph, "lora.train", lora->train, &trained, err));
    EACH (parameter, graph->parameters)
        if (trained[parameter->index])
            PUSH(graph->arena, adapter->whole,
                 (struct whole_parameter){.name = parameter->name, .trains = true});
    list_targets(&c, resumed);
    if (config_given(config, "lora.layers"))
        TRY(choose_by_patterns(&c, lora->layers, err));
    else
        choose_by_default(&c);
    EACH (stack, stacks)
        take_chosen(&c, stack);
    EACH (target, c.targets)
        if (!layer_has_experts(target.layer))
            take_chosen(&c, (name_list){.at = &target.path, .count = 1});
        else if (target.is_chosen)
            PUSH(graph->arena, adapter->layers,
                 (struct adapted_layer){.path = target.path,
                                        .a_from = target.path,
                                        .is_tied = is_tied(graph, target.layer, target.role),
                                        .has_experts = true});
    if (adapter->layers.count == 0)
        return FAIL(err, config_loc(config, "lora.layers"),
                    "lora.rank finds no linear layer to adapt; name some in lora.layers, which "
                    "may also name the head");
    return 0;
}
