/* family.c: reads a file of models/hf, and applies its names to a graph's parameters. */
#include "model/family.h"

#include <fnmatch.h>

#include "os/file.h"

name_list family_types(struct arena *arena)
{
    return model_files_in(arena, path_shipped(arena, "models/hf"));
}

bool matches_any(name_list patterns, const char *name)
{
    EACH (pattern, patterns)
        if (fnmatch(pattern, name, 0) == 0)
            return true;
    return false;
}

/* Appends a string, or those of a list or group, however nested. `setting` may be NULL. */
static int read_names(struct arena *arena, const struct setting *setting, name_list *names,
                      struct error *err)
{
    const char *name;

    if (!setting)
        return 0;
    EACH (item, setting->items)
        TRY(read_names(arena, item, names, err));
    if (setting->type == SETTING_LIST || setting->type == SETTING_GROUP)
        return 0;
    TRY(setting_text(setting, &name, err));
    PUSH(arena, *names, name);
    return 0;
}

static int require(const struct setting *group, const char *key, struct error *err)
{
    return setting_find(group, key) ? 0 : FAIL(err, group->loc, "the key %s is missing", key);
}

static int read_text(const struct setting *group, const char *key, const char **text,
                     struct error *err)
{
    TRY(require(group, key, err));
    return setting_text(setting_find(group, key), text, err);
}

static int read_optional_text(const struct setting *group, const char *key, const char **text,
                              struct error *err)
{
    return setting_find(group, key) ? read_text(group, key, text, err) : 0;
}

static int read_vars(struct arena *arena, const struct family *family,
                     const struct setting *setting, name_list *vars, struct error *err)
{
    TRY(read_names(arena, setting, vars, err));
    EACH (var, *vars)
        if (!setting_find(family->model.vars, var))
            return FAIL(err, setting->loc, "the model has no var %s", var);
    return 0;
}

static int read_setting(struct arena *arena, const struct setting *group, struct family *family,
                        struct error *err)
{
    struct family_setting setting = {.key = group->name,
                                     .dflt = setting_find(group, "default"),
                                     .only = setting_find(group, "only"),
                                     .values = setting_find(group, "values")};

    TRY(setting_check_keys(group, "var default values only alias copy refused", err));
    TRY(read_optional_text(group, "alias", &setting.alias, err));
    TRY(read_optional_text(group, "copy", &setting.copy, err));
    TRY(read_optional_text(group, "refused", &setting.refused, err));
    if (setting.values && setting.values->type != SETTING_GROUP)
        return FAIL(err, setting.values->loc, "values must be a group: { WORD = VALUE; ... }");
    TRY(read_vars(arena, family, setting_find(group, "var"), &setting.vars, err));
    PUSH(arena, family->settings, setting);
    return 0;
}

static int read_tensor(struct arena *arena, const struct setting *group, struct family *family,
                       struct error *err)
{
    const struct setting *transposed = setting_find(group, "transposed");
    struct family_tensor tensor = {0};

    TRY(setting_check_keys(group, "ours theirs transposed", err));
    TRY(read_text(group, "theirs", &tensor.theirs, err));
    TRY(read_names(arena, setting_find(group, "ours"), &tensor.ours, err));
    if (!tensor.ours.count)
        return FAIL(err, group->loc, "ours must name the layers that %s holds", tensor.theirs);
    if (transposed)
        TRY(setting_bool(transposed, &tensor.transposed, err));
    PUSH(arena, family->tensors, tensor);
    return 0;
}

static int read_keys(struct arena *arena, const struct setting *root, struct family *family,
                     struct error *err)
{
    TRY(setting_check_keys(root,
                           "extends architecture model vars context settings complete ignored "
                           "prefix tensors skipped zeros whole gguf",
                           err));
    TRY(read_text(root, "architecture", &family->architecture, err));
    TRY(read_text(root, "context", &family->context, err));
    TRY(read_optional_text(root, "prefix", &family->prefix, err));
    if (setting_find(root, "complete"))
        TRY(setting_bool(setting_find(root, "complete"), &family->complete, err));
    TRY(require(root, "model", err));
    TRY(model_source_find(arena, setting_find(root, "model"), &family->model, err));
    TRY(model_override_vars(arena, &family->model, setting_find(root, "vars"), err));
    TRY(require(root, "settings", err));
    EACH (group, setting_find(root, "settings")->items)
        TRY(read_setting(arena, group, family, err));
    TRY(require(root, "tensors", err));
    EACH (group, setting_find(root, "tensors")->items)
        TRY(read_tensor(arena, group, family, err));
    TRY(read_names(arena, setting_find(root, "ignored"), &family->ignored, err));
    TRY(read_names(arena, setting_find(root, "skipped"), &family->skipped, err));
    family->whole = setting_find(root, "whole");
    family->gguf = setting_find(root, "gguf");
    return read_vars(arena, family, setting_find(root, "zeros"), &family->zeros, err);
}

int family_read(struct arena *arena, const char *type, struct loc named_at, struct family *family,
                struct error *err)
{
    const char *folder = path_shipped(arena, "models/hf");
    name_list types = family_types(arena);
    struct setting *root;

    *family = (struct family){.prefix = ""};
    EACH (known, types)
        if (same_text(known, type))
            family->type = known;
    if (!family->type)
        return FAIL(err, named_at,
                    "model_type \"%.100s\" has no mapping in %s; use %s, or add one as "
                    "apt-train-family(5) describes",
                    type, folder, join_choices(arena, types));
    family->path = arena_printf(arena, "%s/%s.cfg", folder, type);
    TRY(setting_read_extended(arena, family->path, &root, err));
    return read_keys(arena, root, family, err);
}

int64_t family_default_context(const struct family *family)
{
    EACH (setting, family->settings)
        if (same_text(setting.key, family->context) && setting.dflt)
            return setting.dflt->integer;
    return 0;
}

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

static const struct parameter *parameter_of(const struct graph *graph, const char *path,
                                            const char *role)
{
    const struct layer *layer = graph_find_layer(graph, path);

    return layer ? layer_find_parameter(layer, role) : NULL;
}

/* Adds the tensor that starts with the layer's parameter of that role. */
static int add_tensor(const struct family *family, const struct family_tensor *rule,
                      const struct graph *graph, const struct layer *layer, const char *role,
                      mapped_list *tensors, struct error *err)
{
    struct arena *arena = graph->arena;
    const struct parameter *first = layer_find_parameter(layer, role);
    const struct shape *shape = &first->master->shape;
    const char *module = translate(arena, layer->path, rule->ours.at[0], rule->theirs);
    struct mapped_tensor tensor = {
        .name = arena_printf(arena, "%s.%s", module, role),
        .module = module,
        .transposed = rule->transposed && shape->ndims == 2,
        .is_twin = first->owner != layer,
    };

    EACH (pattern, rule->ours) {
        const char *path = translate(arena, layer->path, rule->ours.at[0], pattern);
        const struct parameter *part = parameter_of(graph, path, role);

        if (!part || part->master->shape.dim[1] != shape->dim[1])
            return FAIL(err, IN_FILE(family->path),
                        "%s stacks %s on %s, which has no such parameter of the same width",
                        tensor.name, first->name, path);
        PUSH(arena, tensor.parts, part);
        PUSH(arena, tensor.layers, path);
    }
    PUSH(arena, *tensors, tensor);
    return 0;
}

static int check_all_placed(const struct family *family, const struct graph *graph,
                            mapped_list tensors, struct error *err)
{
    int *places = NEW_ARRAY(graph->arena, int, graph->parameters.count);

    EACH (tensor, tensors)
        EACH (part, tensor.parts)
            places[part->index] += !tensor.is_twin;
    EACH (parameter, graph->parameters)
        if (places[parameter->index] != 1)
            return FAIL(err, IN_FILE(family->path), "tensors names %s %d times; name it once",
                        parameter->owner->path, places[parameter->index]);
    return 0;
}

int family_map(const struct family *family, const struct graph *graph, mapped_list *tensors,
               struct error *err)
{
    *tensors = (mapped_list){0};
    EACH (layer, graph->layers)
        EACH (rule, family->tensors) {
            if (pattern_covers(rule.ours.at[0], layer->path) != strlen(layer->path))
                continue;
            EACH (held, layer->parameters)
                TRY(add_tensor(family, &rule, graph, layer, held.role, tensors, err));
        }
    return check_all_placed(family, graph, *tensors, err);
}

struct box mapped_box(const struct mapped_tensor *tensor)
{
    struct shape shape = tensor->parts.at[0]->master->shape;

    shape.dim[0] = 0;
    EACH (part, tensor->parts)
        shape.dim[0] += part->master->shape.dim[0];
    if (tensor->transposed)
        shape = MATRIX(shape.dim[1], shape.dim[0]);
    return box_whole(shape.ndims, shape.dim);
}
