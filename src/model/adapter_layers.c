/* adapter_layers.c: builds each part as a model's text would, from a kind of layer and its keys. */
#include "model/adapter_layers.h"

#include <math.h>

/* What a layer's A has made of its input, scaled. Later layers may share it. */
struct projection {
    const struct value *input;
    struct value *output; /* for experts, A itself */
};

struct part {
    const char *name;
    const struct layer_kind *kind;
    struct {
        const char *name;
        double value;
    } keys[3];
    struct value *in[2];
};

static const struct setting *keys_of(struct arena *arena, const struct part *part, struct loc loc)
{
    struct setting *group = NEW(arena, struct setting);

    *group = (struct setting){.name = part->name, .type = SETTING_GROUP, .loc = loc};
    for (int i = 0; i < COUNT(part->keys) && part->keys[i].name; i++) {
        struct setting *key = NEW(arena, struct setting);

        *key = (struct setting){.name = part->keys[i].name,
                                .type = SETTING_REAL,
                                .real = part->keys[i].value,
                                .loc = loc};
        PUSH(arena, group->items, key);
    }
    return group;
}

/* For a further layer that goes with the base's. */
static struct layer_builder start_part(const struct layer_builder *base, const char *path,
                                       const struct layer_kind *kind)
{
    struct layer *layer = NEW(base->graph->arena, struct layer);

    *layer = (struct layer){.path = path,
                            .opens = path,
                            .op_name = kind->name,
                            .loc = base->layer->loc,
                            .closes_group = true,
                            .adapts = base->layer,
                            .precision = kind->precision,
                            .pinned_stage = base->layer->pinned_stage,
                            .pinned_at = base->layer->pinned_at};
    graph_add_layer(base->graph, layer);
    return (struct layer_builder){
        .graph = base->graph, .layer = layer, .scope = base->scope, .err = base->err};
}

static int add_part(const struct layer_builder *base, struct part part, struct value **result)
{
    struct arena *arena = base->graph->arena;
    struct layer_builder b =
        start_part(base, arena_printf(arena, "%s.%s", base->layer->path, part.name), part.kind);

    b.keys = keys_of(arena, &part, base->layer->loc);
    b.in = part.in;
    b.ninputs = part.in[1] ? 2 : 1;
    TRY(part.kind->build(&b, &b.layer->result));
    *result = b.layer->result;
    return 0;
}

/* Its weight starts uniform within `bound`. */
static int add_product(const struct layer_builder *base, const char *name, int64_t size,
                       double bound, struct value **x)
{
    TRY(add_part(base,
                 (struct part){.name = name,
                               .kind = adapter_kinds.product,
                               .keys = {{"size", (double)size}, {"bias", 0}, {"init", 0}},
                               .in = {*x}},
                 x));
    layer_find_parameter((*x)->producer->layer, "weight")->init_bound = bound;
    return 0;
}

static int project(const struct adapter *adapter, const struct adapted_layer *layer,
                   const struct layer_builder *base, struct value **x)
{
    double factor = adapted_factor(adapter, layer);

    *x = base->in[0];
    if (adapter->dropout != 0)
        TRY(add_part(base,
                     (struct part){.name = "lora_dropout",
                                   .kind = adapter_kinds.dropout,
                                   .keys = {{"p", adapter->dropout}},
                                   .in = {*x}},
                     x));
    TRY(add_product(base, "lora_A", adapted_rank(adapter, layer),
                    1 / sqrt((double)shape_width(&(*x)->shape)), x));
    if (factor == 1)
        return 0;
    return add_part(base,
                    (struct part){.name = "lora_scale",
                                  .kind = adapter_kinds.scale,
                                  .keys = {{"by", factor}},
                                  .in = {*x}},
                    x);
}

struct adapting adapting_start(struct arena *arena, const struct adapter *adapter)
{
    struct adapting adapting = {.adapter = adapter};

    if (!adapter)
        return adapting;
    adapting.projections = NEW_ARRAY(arena, struct projection, adapter->layers.count);
    EACH (layer, adapter->layers)
        name_table_set(arena, &adapting.indices, layer.path, layer_index);
    return adapting;
}

/* The layer PATH.name, which owns a matrix for each expert, and has no node. */
static int add_factors(const struct layer_builder *base, const char *path, const char *name,
                       struct shape shape, struct value **weight)
{
    struct layer_builder b = start_part(base, arena_printf(base->graph->arena, "%s.%s", path, name),
                                        adapter_kinds.mixture);

    b.layer->result = base->layer->result;
    return add_parameter(&b, (struct parameter_spec){.role = "weight", .shape = shape}, weight);
}

static int adapt_stack(struct adapting *adapting, const struct layer_builder *base, int index,
                       const struct value *stack)
{
    const struct adapted_layer *layer = &adapting->adapter->layers.at[index];
    struct stack_adapter adapter = {.stack = stack,
                                    .factor = adapted_factor(adapting->adapter, layer),
                                    .dropout = adapting->adapter->dropout};
    struct shape of_a = stack->shape, of_b = stack->shape;
    int owner = name_table_find(&adapting->indices, layer->a_from);

    of_a.dim[1] = of_b.dim[2] = adapted_rank(adapting->adapter, layer);
    if (owner == index) {
        TRY(add_factors(base, layer->path, "lora_A", of_a, &adapter.a));
        adapter.a->parameter->init_bound = 1 / sqrt((double)shape_width(&of_a));
        adapting->projections[index].output = adapter.a;
    }
    adapter.a = owner == NOT_FOUND ? NULL : adapting->projections[owner].output;
    if (!adapter.a || !adapter.a->parameter || !shape_equal(&adapter.a->shape, &of_a))
        return REFUSE(base, "its adapter shares A with %s, which must come earlier, with its shape",
                      layer->a_from);
    TRY(add_factors(base, layer->path, "lora_B", of_b, &adapter.b));
    adapter_kinds.adapt_stack(base->graph, adapter);
    return 0;
}

static int adapt_experts(struct adapting *adapting, const struct layer_builder *base)
{
    EACH (held, base->layer->parameters) {
        int index = name_table_find(&adapting->indices, arena_printf(base->graph->arena, "%s.%s",
                                                                     base->layer->path, held.role));

        if (index != NOT_FOUND)
            TRY(adapt_stack(adapting, base, index, held.parameter->master));
    }
    return 0;
}

int adapting_follow(struct adapting *adapting, const struct layer_builder *base,
                    const struct value *input, struct value **result)
{
    int index = name_table_find(&adapting->indices, base->layer->path);

    if (index == NOT_FOUND)
        return adapting->adapter && layer_has_experts(base->layer) ? adapt_experts(adapting, base)
                                                                   : 0;
    if (!layer_is_adaptable(base->layer))
        return REFUSE(base, "the adapter is for a linear layer here, and this is %s",
                      base->layer->op_name);

    const char *a_from = adapting->adapter->layers.at[index].a_from;
    int owner = name_table_find(&adapting->indices, a_from);
    if (owner == index) {
        adapting->projections[index].input = input;
        TRY(project(adapting->adapter, &adapting->adapter->layers.at[index], base,
                    &adapting->projections[index].output));
    }
    if (owner == NOT_FOUND || adapting->projections[owner].input != input)
        return REFUSE(base, "its adapter shares A with %s, which must come earlier, with its input",
                      a_from);

    struct value *update = adapting->projections[owner].output;
    TRY(add_product(base, "lora_B", shape_width(&(*result)->shape), 0, &update));
    return add_part(
        base, (struct part){.name = "lora", .kind = adapter_kinds.sum, .in = {*result, update}},
        result);
}

void adapting_end(const struct adapting *adapting, struct graph *graph)
{
    if (!adapting->adapter)
        return;
    EACH (parameter, graph->parameters)
        parameter->frozen = parameter->in_base = !parameter->owner->adapts;
    EACH (whole, adapting->adapter->whole) {
        struct parameter *parameter = graph_find_parameter(graph, whole.name);

        if (!parameter) /* the planner leaves repetitions out */
            continue;
        parameter->in_base = false;
        parameter->frozen = !whole.trains;
    }
}
