/* shard.c: annotations on weights, inputs and outputs, and forced rules. */
#include "model/shard.h"

#define REFUSE_AT(b, setting, format, ...) \
    FAIL((b)->err, (setting)->loc, "%s: " format, (b)->layer->path, __VA_ARGS__)

static int read_annotation(const struct layer_builder *b, const struct setting *list,
                           const struct value *value, struct annotation **out)
{
    struct annotation *annotation = NEW(b->graph->arena, struct annotation);

    if (list->type != SETTING_LIST || list->items.count != value->shape.ndims)
        return REFUSE_AT(b, list,
                         "shard.%s is for %s, which has %d dimensions; give a list with \"mp\", "
                         "\"dp\" or \"-\" for each",
                         list->name, shape_format(&value->shape).text, value->shape.ndims);
    for (int dim = 0; dim < list->items.count; dim++) {
        int axis;

        if (setting_choice(list->items.at[dim], "dp mp -", &axis, b->err) != 0)
            return REFUSE_AT(b, list, "%s is no mesh axis; use \"mp\", \"dp\" or \"-\"",
                             setting_format(b->graph->arena, list->items.at[dim]));
        if (axis == AXES)
            continue;
        if (annotation->names[axis])
            return REFUSE_AT(b, list,
                             "shard.%s uses %s twice; an axis splits one dimension, so make the "
                             "other \"%s\" or \"-\"",
                             list->name, axis_name(axis), axis_name(AXES - 1 - axis));
        annotation->names[axis] = true;
        annotation->dim[axis] = dim;
    }
    annotation->loc = list->loc;
    *out = annotation;
    return 0;
}

static int pin(struct layer_builder *b, const struct setting *list, struct value **value)
{
    struct value *source = *value;
    struct annotation *annotation;

    TRY(read_annotation(b, list, source, &annotation));
    *value = APPLY(b, &op_reshard, NO_ATTRS, source->shape, source);
    (*value)->name = source->name;
    (*value)->dtype = source->dtype;
    (*value)->input = source->input;
    (*value)->producer->pin = annotation;
    b->layer->annotates_dp |= annotation->names[AXIS_DP] && annotation->dim[AXIS_DP] != 0;
    return 0;
}

int shard_inputs(struct layer_builder *b, const struct setting *shard)
{
    const struct setting *in = setting_find(shard, "in");

    if (!in)
        return 0;
    if (in->items.count == 0 || in->items.at[0]->type != SETTING_LIST)
        return pin(b, in, &b->in[0]);
    if (in->items.count != b->ninputs)
        return REFUSE_AT(b, in, "shard.in has %d lists for %d inputs; give one for each",
                         in->items.count, b->ninputs);
    for (int i = 0; i < b->ninputs; i++)
        TRY(pin(b, in->items.at[i], &b->in[i]));
    return 0;
}

static int read_sizes(const struct layer_builder *b, const struct setting *list,
                      struct annotation *weight)
{
    if (!weight || (!weight->names[AXIS_MP] && !weight->names[AXIS_DP]))
        return REFUSE_AT(b, list, "shard.%s needs shard.weight to name an axis", list->name);

    int dim = weight->dim[weight->names[AXIS_MP] ? AXIS_MP : AXIS_DP];
    int64_t extent = b->layer->weight->master->shape.dim[dim], total = 0;
    setting_list items = setting_items(b->graph->arena, list);
    int64_t *sizes = NEW_ARRAY(b->graph->arena, int64_t, items.count);

    for (int i = 0; i < items.count; i++) {
        TRY(expr_int(b->scope, items.at[i], &sizes[i], b->err));
        if (sizes[i] < 0 || sizes[i] > extent)
            return REFUSE_AT(b, list, "shard.sizes holds %" PRId64 "; each is from 0 to %" PRId64,
                             sizes[i], extent);
        total += sizes[i];
    }
    if (total != extent)
        return REFUSE_AT(
            b, list, "shard.sizes add up to %" PRId64 "; dimension %d of the weight has %" PRId64,
            total, dim, extent);
    weight->sizes = sizes;
    weight->size_count = items.count;
    return 0;
}

static int read_parameter(const struct layer_builder *b, const struct setting *list,
                          const struct parameter *parameter, bool lenient, struct annotation **out)
{
    *out = NULL;
    if (!list || (!parameter && lenient))
        return 0;
    if (!parameter)
        return REFUSE_AT(b, list, "this %s has no %s to shard; use in, out or impl",
                         b->layer->op_name, list->name);
    return read_annotation(b, list, parameter->master, out);
}

static int read_impl(const struct layer_builder *b, const struct layer_kind *kind,
                     const struct setting *impl, bool lenient)
{
    const char *choices =
        kind->impls ? arena_printf(b->graph->arena, "replicated %s", kind->impls) : "replicated";
    int choice;

    if (setting_choice(impl, choices, &choice, b->err) != 0)
        return lenient ? 0
                       : REFUSE_AT(b, impl, "%s has no rule %s; use one of: %s", kind->name,
                                   setting_format(b->graph->arena, impl), choices);
    b->layer->has_impl = true;
    b->layer->impl_label = (char)(choice ? kind->impl_labels[choice - 1] : 0);
    return 0;
}

int shard_layer(struct layer_builder *b, const struct layer_kind *kind, const struct setting *shard,
                bool lenient, struct value **result, bool *applied)
{
    const struct setting *sizes = setting_find(shard, "sizes"), *out = setting_find(shard, "out");
    const struct setting *impl = setting_find(shard, "impl");
    struct layer *layer = b->layer;
    struct annotation *weight, *bias;

    TRY(read_parameter(b, setting_find(shard, "weight"), layer->weight, lenient, &weight));
    TRY(read_parameter(b, setting_find(shard, "bias"), layer->bias, lenient, &bias));
    if (sizes && (layer->weight || !lenient))
        TRY(read_sizes(b, sizes, weight));
    if (impl)
        TRY(read_impl(b, kind, impl, lenient));
    if (out)
        TRY(pin(b, out, result));
    layer->weight_annotation = weight;
    layer->bias_annotation = bias;
    /* A group with nothing but its pattern applies too: it takes the model's annotations away. */
    *applied |= weight || bias || out || layer->has_impl || setting_find(shard, "in") ||
                (shard && shard->items.count == 1);
    return 0;
}
