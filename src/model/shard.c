/* shard.c: annotations on weights, inputs and outputs, and forced rules. */
#include "model/shard.h"

#include <strings.h>

#include "graph/annotation.h"

#define REFUSE_AT(b, setting, format, ...) \
    FAIL((b)->err, (setting)->loc, "%s: " format, (b)->layer->path, __VA_ARGS__)

static const struct axis_use *find_use(const struct annotation *annotation, const char *axis)
{
    for (int i = 0; i < annotation->uses.count; i++)
        if (strcasecmp(annotation->uses.at[i].axis, axis) == 0)
            return &annotation->uses.at[i];
    return NULL;
}

/* An item of the list is "-", an axis, or several that + joins. */
static int read_uses(const struct layer_builder *b, const struct setting *list,
                     const struct setting *item, int dim, struct annotation *annotation)
{
    struct arena *arena = b->graph->arena;

    if (item->type == SETTING_TEXT && same_text(item->text, "-") && dim != PARTIAL_DIM)
        return 0;
    for (const char *rest = item->type == SETTING_TEXT ? item->text : "";; rest++) {
        const char *axis = arena_strndup(arena, rest, strcspn(rest, "+"));

        if (!*axis || annotation->uses.count == MAX_AXES)
            return REFUSE_AT(
                b, list,
                "%s is no mesh axis; use \"mp\", \"dp\", \"ep\", \"cp\"%s or one of parallel.axes",
                setting_format(arena, item), dim == PARTIAL_DIM ? "" : ", \"-\"");
        if (find_use(annotation, axis))
            return REFUSE_AT(b, list, "shard.%s uses %s %s", list->name, axis,
                             dim == PARTIAL_DIM
                                 ? "again; on one axis the output is either split or partial"
                                 : "twice; an axis splits one dimension, so make the other "
                                   "\"-\" or another axis");
        PUSH(arena, annotation->uses,
             (struct axis_use){.axis = axis, .dim = dim, .loc = list->loc});
        rest += strlen(axis);
        if (!*rest)
            return 0;
    }
}

static int read_annotation(const struct layer_builder *b, const struct setting *list,
                           const struct value *value, struct annotation **out)
{
    struct annotation *annotation = NEW(b->graph->arena, struct annotation);

    if (list->type != SETTING_LIST || list->items.count != value->shape.ndims)
        return REFUSE_AT(b, list,
                         "shard.%s is for %s, which has %d dimensions; give a list with \"mp\", "
                         "\"dp\", another axis or \"-\" for each",
                         list->name, shape_format(&value->shape).text, value->shape.ndims);
    for (int dim = 0; dim < list->items.count; dim++)
        TRY(read_uses(b, list, list->items.at[dim], dim, annotation));
    annotation->loc = list->loc;
    *out = annotation;
    return 0;
}

static void pin(struct layer_builder *b, const struct annotation *annotation, struct value **value)
{
    const struct axis_use *dp = find_use(annotation, "dp"), *ep = find_use(annotation, "ep");
    const struct axis_use *cp = find_use(annotation, "cp");
    struct value *source = *value;

    *value = APPLY(b, &op_reshard, source->shape, source);
    (*value)->name = source->name;
    (*value)->dtype = source->dtype;
    (*value)->input = source->input;
    (*value)->limit = source->limit;
    (*value)->producer->pin = annotation;
    if (dp && dp->dim > 0)
        b->layer->freed_roles |= 1U << SPLITS_SAMPLES;
    if (ep && ep->dim > 0)
        b->layer->freed_roles |= 1U << SPLITS_EXPERTS;
    if (cp && cp->dim != PARTIAL_DIM && source->shape.kind[cp->dim] != EXTENT_POSITIONS)
        b->layer->freed_roles |= 1U << SPLITS_POSITIONS;
}

static int pin_input(struct layer_builder *b, const struct setting *list, int input)
{
    struct annotation *annotation;

    TRY(read_annotation(b, list, b->in[input], &annotation));
    annotation->input = input + 1;
    pin(b, annotation, &b->in[input]);
    return 0;
}

/* Either setting may be NULL. */
static int pin_output(struct layer_builder *b, const struct setting *out,
                      const struct setting *partial, struct value **result)
{
    setting_list pending = setting_items(b->graph->arena, partial);
    struct annotation *annotation = NEW(b->graph->arena, struct annotation);

    assert(out || partial);
    if (partial && (*result)->dtype == DTYPE_I32)
        return REFUSE_AT(b, partial, "%s holds integers, which cannot be partial", (*result)->name);
    if (out)
        TRY(read_annotation(b, out, *result, &annotation));
    else
        *annotation = (struct annotation){.loc = partial->loc, .leaves_others = true};
    for (int i = 0; partial && i < pending.count; i++)
        TRY(read_uses(b, partial, pending.at[i], PARTIAL_DIM, annotation));
    if (out || pending.count)
        pin(b, annotation, result);
    return 0;
}

int shard_inputs(struct layer_builder *b, const struct setting *shard)
{
    const struct setting *in = setting_find(shard, "in");

    if (!in)
        return 0;
    if (b->ninputs == 0)
        return REFUSE_AT(b, in, "%s has no input; remove shard.in", b->layer->op_name);
    if (in->items.count == 0 || in->items.at[0]->type != SETTING_LIST)
        return pin_input(b, in, 0);
    if (in->items.count != b->ninputs)
        return REFUSE_AT(b, in, "shard.in has %d lists for %d inputs; give one for each",
                         in->items.count, b->ninputs);
    for (int i = 0; i < b->ninputs; i++)
        TRY(pin_input(b, in->items.at[i], i));
    return 0;
}

/* mp if the weight names it, else its first further axis, else dp. */
static const struct axis_use *use_with_sizes(const struct annotation *weight)
{
    const struct axis_use *mp = find_use(weight, "mp"), *first = weight->uses.at;

    return mp ? mp : first + (first == find_use(weight, "dp") && weight->uses.count > 1);
}

/* They are for the layer's first parameter, whose annotation this is. */
static int read_sizes(const struct layer_builder *b, const struct setting *list,
                      struct annotation *weight)
{
    const struct layer_parameter *first = b->layer->parameters.at;

    if (!first || !weight || weight->uses.count == 0)
        return REFUSE_AT(b, list, "shard.%s needs shard.%s to name an axis", list->name,
                         first ? first->role : "weight");
    weight->sized = use_with_sizes(weight);

    int dim = weight->sized->dim;
    EACH (use, weight->uses)
        if (use.dim == dim && use.axis != weight->sized->axis)
            return REFUSE_AT(b, list,
                             "shard.sizes is for a dimension that one axis splits, but %s and %s "
                             "both split dimension %d",
                             weight->sized->axis, use.axis, dim);

    int64_t extent = first->parameter->master->shape.dim[dim], total = 0;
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

int shard_check_roles(const struct layer_builder *b, const struct setting *shard, name_list roles)
{
    EACH (role, roles)
        if (setting_find(shard, role) && !layer_find_parameter(b->layer, role))
            return REFUSE_AT(b, setting_find(shard, role),
                             "this %s has no %s to shard; remove that entry", b->layer->op_name,
                             role);
    return 0;
}

/* *first is the annotation of the first parameter, if that has one. */
static int read_parameters(const struct layer_builder *b, const struct setting *shard,
                           struct annotation **first, bool *applied)
{
    for (int i = 0; i < b->layer->parameters.count; i++) {
        struct layer_parameter *held = &b->layer->parameters.at[i];
        const struct setting *list = setting_find(shard, held->role);
        struct annotation *annotation = NULL;

        if (list)
            TRY(read_annotation(b, list, held->parameter->master, &annotation));
        if (i == 0)
            *first = annotation;
        held->annotation = annotation;
        *applied |= list != NULL;
    }
    return 0;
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
    const struct setting *impl = setting_find(shard, "impl"),
                         *partial = setting_find(shard, "partial");
    struct layer *layer = b->layer;
    struct annotation *first = NULL;

    TRY(read_parameters(b, shard, &first, applied));
    if (sizes && (layer->parameters.count || !lenient))
        TRY(read_sizes(b, sizes, first));
    if (impl)
        TRY(read_impl(b, kind, impl, lenient));
    if (out || partial)
        TRY(pin_output(b, out, partial, result));
    /* A group with nothing but its pattern applies too: it takes the model's annotations away. */
    *applied |= out || partial || layer->has_impl || setting_find(shard, "in") ||
                (shard && shard->items.count == 1);
    return 0;
}
