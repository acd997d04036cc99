/* family.c: reads a file of models/hf. */
#include "family/family.h"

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

static int read_flag(const struct setting *group, const char *key, bool *flag, struct error *err)
{
    return setting_find(group, key) ? setting_bool(setting_find(group, key), flag, err) : 0;
}

/* A group of strings, or NULL if the key is absent. */
static int read_words(const struct setting *group, const char *key, const struct setting **words,
                      struct error *err)
{
    const char *word;

    *words = setting_find(group, key);
    if (!*words)
        return 0;
    if ((*words)->type != SETTING_GROUP)
        return FAIL(err, (*words)->loc, "%s must be a group: { WORD = \"WORD\"; ... }", key);
    EACH (item, (*words)->items)
        TRY(setting_text(item, &word, err));
    return 0;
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
    const struct setting *var = setting_find(group, "var");
    struct family_setting setting = {.key = group->name,
                                     .dflt = setting_find(group, "default"),
                                     .only = setting_find(group, "only"),
                                     .values = setting_find(group, "values"),
                                     .null = setting_find(group, "null")};

    TRY(setting_check_keys(group,
                           "var default null values only alias copy refused except enabled_by "
                           "per_layer indices needs optional internal",
                           err));
    TRY(read_optional_text(group, "alias", &setting.alias, err));
    TRY(read_optional_text(group, "copy", &setting.copy, err));
    TRY(read_optional_text(group, "refused", &setting.refused, err));
    TRY(read_names(arena, setting_find(group, "except"), &setting.except, err));
    TRY(read_optional_text(group, "enabled_by", &setting.enabled_by, err));
    TRY(read_optional_text(group, "needs", &setting.needs, err));
    TRY(read_flag(group, "per_layer", &setting.per_layer, err));
    TRY(read_flag(group, "indices", &setting.indices, err));
    setting.per_layer |= setting.indices;
    TRY(read_flag(group, "optional", &setting.optional, err));
    TRY(read_flag(group, "internal", &setting.internal, err));
    if (setting.values && setting.values->type != SETTING_GROUP)
        return FAIL(err, setting.values->loc, "values must be a group: { WORD = VALUE; ... }");
    TRY(read_vars(arena, family, var, &setting.vars, err));
    if (setting.per_layer &&
        (setting.vars.count != 1 || !setting_find(family->model.vars, "depth")))
        return FAIL(err, group->loc, "per_layer needs one var, and a model with the var depth");
    if (setting.enabled_by && !setting.null)
        return FAIL(err, group->loc, "enabled_by needs null, the var's value when it is off");
    if (var && setting.only && var->priority > setting.only->priority)
        setting.only = NULL;
    PUSH(arena, family->settings, setting);
    return 0;
}

static int read_settings(struct arena *arena, const struct setting *root, struct family *family,
                         struct error *err)
{
    TRY(require(root, "settings", err));
    EACH (group, setting_find(root, "settings")->items)
        TRY(read_setting(arena, group, family, err));
    EACH (setting, family->settings) {
        const struct family_setting *needed =
            setting.needs ? family_find_setting(family, setting.needs) : NULL;

        if (setting.needs && (!needed || !needed->vars.count))
            return FAIL(err, IN_FILE(family->path), "%s needs %s, which is no setting with a var",
                        setting.key, setting.needs);
    }
    return 0;
}

static int read_tensor(struct arena *arena, const struct setting *group, tensor_rules *rules,
                       struct error *err)
{
    const struct setting *unsqueezed = setting_find(group, "unsqueezed");
    struct family_tensor tensor = {.interleaved = setting_find(group, "interleaved")};

    TRY(setting_check_keys(group, "ours theirs transposed interleaved minus_one unsqueezed", err));
    TRY(read_text(group, "theirs", &tensor.theirs, err));
    TRY(read_names(arena, setting_find(group, "ours"), &tensor.ours, err));
    if (!tensor.ours.count)
        return FAIL(err, group->loc, "ours must name the layers that %s holds", tensor.theirs);
    TRY(read_flag(group, "transposed", &tensor.transposed, err));
    TRY(read_flag(group, "minus_one", &tensor.minus_one, err));
    if (unsqueezed)
        TRY(setting_int(unsqueezed, &tensor.unsqueezed, err));
    if (unsqueezed && (tensor.unsqueezed < 1 || tensor.unsqueezed >= MAX_DIMS))
        return FAIL(err, unsqueezed->loc, "unsqueezed must be from 1 to %d", MAX_DIMS - 1);
    if (tensor.transposed && (tensor.interleaved || tensor.minus_one || unsqueezed))
        return FAIL(err, group->loc,
                    "a transposed tensor cannot be interleaved, minus_one or unsqueezed");
    PUSH(arena, *rules, tensor);
    return 0;
}

static int read_spellings(struct arena *arena, const struct setting *root, struct family *family,
                          struct error *err)
{
    setting_list groups = setting_items(arena, setting_find(root, "spellings"));

    EACH (group, groups) {
        struct family_spelling spelling = {0};

        TRY(setting_check_keys(group, "names carried in_memory", err));
        TRY(read_words(group, "names", &spelling.names, err));
        TRY(read_names(arena, setting_find(group, "carried"), &spelling.carried, err));
        TRY(read_flag(group, "in_memory", &spelling.in_memory, err));
        PUSH(arena, family->spellings, spelling);
    }
    if (!family->spellings.count)
        PUSH(arena, family->spellings, (struct family_spelling){0});
    return 0;
}

/* `group` may be NULL. */
static int read_ropes(struct arena *arena, const struct setting *group, struct family *family,
                      struct error *err)
{
    const struct setting *by_type = setting_find(group, "layer_types");

    family->rope_type_key = "rope_type";
    if (group)
        TRY(setting_check_keys(group, "layer_types types type_key", err));
    TRY(read_words(group, "types", &family->rope_types, err));
    TRY(read_optional_text(group, "type_key", &family->rope_type_key, err));
    for (int i = 0; by_type && i < by_type->items.count; i++) {
        const struct setting *keys = by_type->items.at[i];
        struct family_rope rope = {.layer_type = keys->name};

        TRY(setting_check_keys(keys, "theta scaling", err));
        TRY(read_text(keys, "theta", &rope.theta, err));
        TRY(read_text(keys, "scaling", &rope.scaling, err));
        PUSH(arena, family->ropes, rope);
    }
    if (!family->ropes.count)
        PUSH(arena, family->ropes,
             (struct family_rope){.theta = "rope_theta", .scaling = "rope_scaling"});
    return 0;
}

#define SHARED_KEYS "extends architecture settings complete ignored spellings skipped "

/* What a wrapper has too. */
static int read_shared_keys(struct arena *arena, const struct setting *root, struct family *family,
                            struct error *err)
{
    TRY(read_text(root, "architecture", &family->architecture, err));
    TRY(read_flag(root, "complete", &family->complete, err));
    TRY(read_settings(arena, root, family, err));
    TRY(read_spellings(arena, root, family, err));
    TRY(read_names(arena, setting_find(root, "ignored"), &family->ignored, err));
    return read_names(arena, setting_find(root, "skipped"), &family->skipped, err);
}

static int read_wrapper(struct arena *arena, const struct setting *root, struct family *family,
                        struct error *err)
{
    TRY(setting_check_keys(root, SHARED_KEYS "wraps overrides", err));
    TRY(read_text(root, "wraps", &family->wraps, err));
    family->overrides = setting_find(root, "overrides");
    if (family->overrides)
        TRY(setting_check_keys(family->overrides, "settings ignored", err));
    return read_shared_keys(arena, root, family, err);
}

static int read_keys(struct arena *arena, const struct setting *root, struct family *family,
                     struct error *err)
{
    TRY(setting_check_keys(
        root, SHARED_KEYS "model vars context rope prefix tensors fused zeros whole offered gguf",
        err));
    TRY(read_text(root, "context", &family->context, err));
    TRY(read_optional_text(root, "prefix", &family->prefix, err));
    TRY(require(root, "model", err));
    TRY(model_source_find(arena, setting_find(root, "model"), &family->model, err));
    TRY(model_override_vars(arena, &family->model, setting_find(root, "vars"), err));
    TRY(read_shared_keys(arena, root, family, err));
    TRY(read_ropes(arena, setting_find(root, "rope"), family, err));
    TRY(require(root, "tensors", err));
    EACH (group, setting_find(root, "tensors")->items)
        TRY(read_tensor(arena, group, &family->tensors, err));
    if (setting_find(root, "fused"))
        EACH (group, setting_find(root, "fused")->items)
            TRY(read_tensor(arena, group, &family->fused, err));
    family->whole = setting_find(root, "whole");
    family->offered = setting_find(root, "offered");
    family->gguf = setting_find(root, "gguf");
    return read_vars(arena, family, setting_find(root, "zeros"), &family->zeros, err);
}

/* `wrapper` may be NULL. */
static int read_within(struct arena *arena, const struct family *wrapper, const char *type,
                       struct loc named_at, struct family *family, struct error *err)
{
    const char *folder = path_shipped(arena, "models/hf");
    name_list types = family_types(arena);
    struct setting *root;

    *family = (struct family){.prefix = "", .wrapper = wrapper};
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
    if (setting_find(root, "wraps") && wrapper)
        return FAIL(err, named_at, HF_TEXT_CONFIG " is of the type %s, which is a wrapper too",
                    type);
    if (setting_find(root, "wraps"))
        return read_wrapper(arena, root, family, err);
    if (wrapper && wrapper->overrides)
        setting_merge(arena, root, wrapper->overrides);
    return read_keys(arena, root, family, err);
}

int family_read(struct arena *arena, const char *type, struct loc named_at, struct family *family,
                struct error *err)
{
    return read_within(arena, NULL, type, named_at, family, err);
}

int family_of_config(struct arena *arena, const char *path, const json_t *config,
                     struct family *family, struct error *err)
{
    const char *type = json_string_value(json_object_get(config, "model_type"));
    const json_t *text = json_object_get(config, HF_TEXT_CONFIG);

    if (!type)
        return FAIL(err, IN_FILE(path), "model_type is missing; set it to %s",
                    join_choices(arena, family_types(arena)));
    TRY(family_read(arena, type, IN_FILE(path), family, err));
    if (!family->wraps)
        return 0;
    if (!json_is_object(text))
        return FAIL(err, IN_FILE(path),
                    "a %s needs " HF_TEXT_CONFIG ", an object with its language model's settings",
                    type);

    const struct family *wrapper = arena_copy(arena, family, 1, sizeof *family);
    type = json_given(text, "model_type") ? json_member_text(text, "model_type") : wrapper->wraps;
    TRY(read_within(arena, wrapper, type, IN_FILE(path), family, err));
    family->spellings.count = 0;
    EACH (spelling, wrapper->spellings)
        PUSH(arena, family->spellings, spelling);
    /* An adapter may have been made on the language model's own class. */
    PUSH(arena, family->spellings, (struct family_spelling){0});
    EACH (pattern, wrapper->skipped)
        PUSH(arena, family->skipped, pattern);
    return 0;
}

const struct family_setting *family_find_setting(const struct family *family, const char *key)
{
    for (int i = 0; i < family->settings.count; i++)
        if (same_text(family->settings.at[i].key, key))
            return &family->settings.at[i];
    return NULL;
}

int64_t family_default_context(const struct family *family)
{
    const struct family_setting *setting = family_find_setting(family, family->context);

    return setting && setting->dflt ? setting->dflt->integer : 0;
}
