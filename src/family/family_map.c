/* family_map.c: applies a family's names to a graph's parameters. */
#include "family/family.h"

/* `to`, with each `*` replaced by the part of `path` at which `from` has one. */
static const char *translate(struct arena *arena, const char *path, const char *from,
                             const char *to)
{
    for (const char *star; *from && (star = strchr(to, '*'));) {
        size_t part = strcspn(path, "."), pattern_part = strcspn(from, ".");

        if (*from == '*')
            to = arena_printf(arena, "%.*s%.*s%s", (int)(star - to), to, (int)part, path, star + 1);
        path += part + (path[part] != '\0');
        from += pattern_part + (from[pattern_part] != '\0');
    }
    return to;
}

static bool matches_whole(const char *pattern, const char *name)
{
    return pattern_covers(pattern, name) == strlen(name);
}

static const struct parameter *parameter_of(const struct graph *graph, const char *path,
                                            const char *role)
{
    const struct layer *layer = graph_find_layer(graph, path);

    return layer ? layer_find_parameter(layer, role) : NULL;
}

static int add_part(const struct family *family, const struct graph *graph, const char *name,
                    struct mapped_tensor *tensor, struct error *err)
{
    const char *role = strrchr(name, '.') + 1;
    const char *path = arena_strndup(graph->arena, name, (size_t)(role - 1 - name));
    const struct parameter *part = parameter_of(graph, path, role);
    const struct parameter *first = tensor->parts.count ? tensor->parts.at[0] : part;

    if (!part || part->master->shape.dim[1] != first->master->shape.dim[1])
        return FAIL(err, IN_FILE(family->path),
                    "%s stacks %s, which has no such parameter of the same width", tensor->name,
                    path);
    if (part->master->shape.dim[0] % tensor->groups != 0)
        return FAIL(err, IN_FILE(family->path),
                    "%s is interleaved %" PRId64 " times, which does not divide the rows of %s",
                    tensor->name, tensor->groups, name);
    if (tensor->unsqueezed > part->master->shape.ndims ||
        (tensor->unsqueezed && part->master->shape.ndims == MAX_DIMS))
        return FAIL(err, IN_FILE(family->path), "%s cannot be unsqueezed at %d", name,
                    tensor->unsqueezed);
    PUSH(graph->arena, tensor->parts, part);
    PUSH(graph->arena, tensor->layers, path);
    return 0;
}

static void name_module(struct arena *arena, struct mapped_tensor *tensor)
{
    const char *dot = strrchr(tensor->name, '.');

    tensor->module = arena_strndup(arena, tensor->name, dot ? (size_t)(dot - tensor->name) : 0);
}

static bool is_plain_stack(const struct mapped_tensor *tensor)
{
    bool is_plain = tensor->groups == 1 && !tensor->unsqueezed;

    EACH (part, tensor->parts)
        is_plain &= part->master->shape.ndims == 3 &&
                    shape_equal(&part->master->shape, &tensor->parts.at[0]->master->shape);
    return is_plain;
}

/* The `*` that is left in the name becomes each expert's index. */
static int add_for_each_expert(const struct family *family, struct arena *arena,
                               struct mapped_tensor tensor, mapped_list *tensors, struct error *err)
{
    const char *name = tensor.name, *star = strchr(name, '*');

    assert(tensor.parts.at);
    if (tensor.parts.count != 1 || !is_plain_stack(&tensor))
        return FAIL(err, IN_FILE(family->path),
                    "%s has a * for the expert, so it must hold just one parameter that has a "
                    "matrix for each",
                    name);
    for (int64_t e = 0; e < tensor.parts.at[0]->master->shape.dim[0]; e++) {
        tensor.name =
            arena_printf(arena, "%.*s%" PRId64 "%s", (int)(star - name), name, e, star + 1);
        tensor.experts = (struct range){e, e + 1};
        name_module(arena, &tensor);
        PUSH(arena, *tensors, tensor);
    }
    return 0;
}

/* Adds the rule's tensor, if that starts with the layer's parameter of that role. */
static int add_tensor(const struct family *family, const struct family_tensor *rule,
                      const struct graph *graph, const struct layer *layer, const char *role,
                      mapped_list *tensors, struct error *err)
{
    struct arena *arena = graph->arena;
    const struct parameter *first = layer_find_parameter(layer, role);
    const char *from = rule->ours.at[0], *name = arena_printf(arena, "%s.%s", layer->path, role);
    bool is_bare = !matches_whole(from, layer->path);

    if (is_bare && !matches_whole(from, name))
        return 0;

    if (rule->transposed && first->master->shape.ndims > 2)
        return FAIL(err, IN_FILE(family->path), "%s cannot be transposed, as it has %d dimensions",
                    name, first->master->shape.ndims);

    const char *ending = is_bare ? "" : name + strlen(layer->path);
    struct mapped_tensor tensor = {
        .name = arena_printf(arena, "%s%s", translate(arena, name, from, rule->theirs), ending),
        .groups = MAX(rule->groups, 1),
        .unsqueezed = same_text(role, "bias") ? 0 : (int)rule->unsqueezed,
        .transposed = rule->transposed && first->master->shape.ndims == 2,
        .minus_one = rule->minus_one && !same_text(role, "bias"),
        .is_twin = first->owner != layer,
        .is_bare = is_bare,
    };

    name_module(arena, &tensor);
    EACH (pattern, rule->ours) {
        const char *part =
            arena_printf(arena, "%s%s", translate(arena, name, from, pattern), ending);

        if (!strchr(part, '.'))
            return FAIL(err, IN_FILE(family->path), "%s stacks a parameter and the layer %s",
                        tensor.name, part);
        TRY(add_part(family, graph, part, &tensor, err));
    }
    if (strchr(tensor.name, '*'))
        return add_for_each_expert(family, arena, tensor, tensors, err);
    PUSH(arena, *tensors, tensor);
    return 0;
}

static int check_all_placed(const struct family *family, const struct graph *graph,
                            mapped_list tensors, struct error *err)
{
    int *places = NEW_ARRAY(graph->arena, int, graph->parameters.count);

    EACH (tensor, tensors)
        EACH (part, tensor.parts)
            places[part->index] += !tensor.is_twin && tensor.experts.begin == 0;
    EACH (parameter, graph->parameters)
        if (places[parameter->index] != 1)
            return FAIL(err, IN_FILE(family->path), "tensors names %s %d times; name it once",
                        parameter->owner->path, places[parameter->index]);
    return 0;
}

static int apply_rules(const struct family *family, tensor_rules rules, const struct graph *graph,
                       mapped_list *tensors, struct error *err)
{
    *tensors = (mapped_list){0};
    EACH (layer, graph->layers)
        EACH (rule, rules)
            EACH (held, layer->parameters)
                TRY(add_tensor(family, &rule, graph, layer, held.role, tensors, err));
    return 0;
}

int family_map(const struct family *family, const struct graph *graph, mapped_list *tensors,
               struct error *err)
{
    TRY(apply_rules(family, family->tensors, graph, tensors, err));
    return check_all_placed(family, graph, *tensors, err);
}

int family_map_fused(const struct family *family, const struct graph *graph, mapped_list *tensors,
                     struct error *err)
{
    TRY(apply_rules(family, family->fused, graph, tensors, err));
    for (int i = 0; i < tensors->count; i++) {
        struct mapped_tensor *t = &tensors->at[i];

        if (t->groups > 1 && t->parts.at[0]->master->shape.ndims == 3)
            return FAIL(err, IN_FILE(family->path),
                        "%s cannot be interleaved, as it has a matrix for each expert", t->name);
        if (range_size(t->experts) == 0 && is_plain_stack(t)) {
            t->is_fused = true;
            t->groups = t->parts.at[0]->master->shape.dim[0];
        }
    }
    return 0;
}

int family_map_in_memory(const struct family *family, const struct graph *graph,
                         mapped_list *tensors, struct error *err)
{
    bool *is_fused = NEW_ARRAY(graph->arena, bool, graph->parameters.count);
    mapped_list plain, fused;

    TRY(family_map(family, graph, &plain, err));
    TRY(family_map_fused(family, graph, &fused, err));
    EACH (tensor, fused)
        EACH (part, tensor.parts)
            is_fused[part->index] = true;
    *tensors = (mapped_list){0};
    EACH (tensor, plain)
        if (!is_fused[tensor.parts.at[0]->index])
            PUSH(graph->arena, *tensors, tensor);
    EACH (tensor, fused)
        PUSH(graph->arena, *tensors, tensor);
    return 0;
}

struct box mapped_box(const struct mapped_tensor *tensor)
{
    struct shape shape = tensor->parts.at[0]->master->shape;
    int stacked = tensor->is_fused ? 1 : 0;

    if (range_size(tensor->experts))
        return box_whole(2, shape.dim + 1);
    shape.dim[stacked] = 0;
    EACH (part, tensor->parts)
        shape.dim[stacked] += part->master->shape.dim[stacked];
    if (tensor->transposed)
        shape = MATRIX(shape.dim[1], shape.dim[0]);
    if (tensor->unsqueezed) {
        for (int d = shape.ndims++; d > tensor->unsqueezed; d--)
            shape.dim[d] = shape.dim[d - 1];
        shape.dim[tensor->unsqueezed] = 1;
    }
    return box_whole(shape.ndims, shape.dim);
}

run_list mapped_runs(struct arena *arena, const struct mapped_tensor *tensor)
{
    struct range stored = {0};
    run_list runs = {0};

    if (range_size(tensor->experts)) {
        PUSH(arena, runs, (struct mapped_run){.rows = tensor->experts, .stored = {0, 1}});
        return runs;
    }
    for (int64_t group = 0; group < tensor->groups; group++)
        EACH (part, tensor->parts) {
            int64_t rows = part->master->shape.dim[0] / tensor->groups;

            stored = (struct range){stored.end, stored.end + rows};
            PUSH(arena, runs,
                 (struct mapped_run){.part = part_index,
                                     .rows = {group * rows, (group + 1) * rows},
                                     .stored = stored});
        }
    return runs;
}

const char *spelt_name(struct arena *arena, const struct family_spelling *spelling,
                       const char *name)
{
    size_t length = strcspn(name, ".");
    const struct setting *start = setting_find(spelling->names, arena_strndup(arena, name, length));

    return start ? arena_printf(arena, "%s%s", start->text, name + length) : name;
}

mapped_list spelt_tensors(struct arena *arena, const struct family_spelling *spelling,
                          mapped_list tensors)
{
    mapped_list spelt = {0};

    EACH (tensor, tensors) {
        tensor.name = spelt_name(arena, spelling, tensor.name);
        tensor.module = spelt_name(arena, spelling, tensor.module);
        PUSH(arena, spelt, tensor);
    }
    return spelt;
}

const struct family_spelling *family_carrier(const struct family *family, const char *name)
{
    for (int i = 0; i < family->spellings.count; i++)
        if (matches_any(family->spellings.at[i].carried, name))
            return &family->spellings.at[i];
    return NULL;
}
