/* hf_read.c: config.json to a family and its model. */
#include <stdlib.h>

#include "config/expr.h"
#include "family/hf_config.h"

enum { LARGEST_CONFIG = 4 * MIB };

/* A member that is null counts as absent. One that is NaN does not, or a default would hide it. */
static struct setting *convert(struct arena *arena, json_t *json, const char *name, struct loc loc)
{
    struct setting *to = NEW(arena, struct setting);

    *to = (struct setting){.name = name, .loc = loc};
    if (json_huge_number(json)) {
        to->type = SETTING_REAL;
        to->real = strtod(json_huge_number(json), NULL);
        return to;
    }
    to->type = json_is_integer(json)   ? SETTING_INT
               : json_is_real(json)    ? SETTING_REAL
               : json_is_boolean(json) ? SETTING_BOOL
               : json_is_string(json)  ? SETTING_TEXT
               : json_is_object(json)  ? SETTING_GROUP
                                       : SETTING_LIST;
    to->integer = json_is_true(json) ? 1 : json_integer_value(json);
    to->real = json_number_value(json);
    if (json_is_string(json))
        to->text = arena_strdup(arena, json_string_value(json));
    for (size_t i = 0; i < json_array_size(json); i++)
        PUSH(arena, to->items, convert(arena, json_array_get(json, i), name, loc));
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at))
        if (!json_is_null(json_object_iter_value(at)))
            PUSH(arena, to->items,
                 convert(arena, json_object_iter_value(at),
                         arena_strdup(arena, json_object_iter_key(at)), loc));
    return to;
}

/* The fault shows in our model's file, but lies in the folder's. */
static int blame_config(struct arena *arena, const char *path, struct error *err)
{
    const char *cause = arena_strdup(arena, err->message);

    return starts_with(cause, path)
               ? -1
               : FAIL(err, IN_FILE(path), "these settings make no model: %s", cause);
}

json_t *hf_text_config(json_t *config)
{
    json_t *text = json_object_get(config, HF_TEXT_CONFIG);

    return json_is_object(text) ? text : config;
}

/* Whether transformers 5 passes over the key, and takes the default in its place. */
static bool is_passed_over(const struct family_setting *setting, json_t *json)
{
    const json_t *value = json_given(json, setting->key);

    return json_is_number(value) && setting->dflt &&
           json_number_value(value) != setting->dflt->real && !json_given(json, setting->alias) &&
           !json_given(json_given(json, "rope_parameters"), setting->key);
}

/* Transformers sets an alias last, so that one holds. But if export writes both keys, that is
 * because its releases disagree on which to read. */
static int take_alias(const struct hf_config *c, const struct family_setting *setting, json_t *json)
{
    json_t *value = json_given(json, setting->alias);
    bool is_disputed = setting->copy && same_text(setting->copy, setting->alias);

    if (is_disputed && json_values_differ(value, json_given(json, setting->key)))
        return FAIL(c->err, IN_FILE(c->path),
                    "%s and %s differ, and each version of transformers would take another; make "
                    "them equal",
                    setting->key, setting->alias);
    if (is_disputed && is_passed_over(setting, json))
        return FAIL(c->err, IN_FILE(c->path),
                    "%s is given without %s, and transformers 5 then takes %g; add %s, with the "
                    "value that the model was trained with",
                    setting->key, setting->alias, setting->dflt->real, setting->alias);
    if (value)
        json_object_set(json, setting->key, value);
    json_object_del(json, setting->alias);
    return 0;
}

/* Rewrites in place what transformers takes in several forms: aliases, nulls, and the ropes. */
static int normalise(struct hf_config *c, json_t *json)
{
    EACH (setting, c->family->settings) {
        const json_t *enabled = setting.enabled_by ? json_given(json, setting.enabled_by) : NULL;

        if (setting.alias)
            TRY(take_alias(c, &setting, json));
        if (setting.internal && json_object_del(json, setting.key) == 0)
            PUSH(c->arena, c->unread, setting.key);
        if (setting.enabled_by && !json_is_true(enabled))
            json_object_set_new(json, setting.key, json_null());
        if (setting.null && json_is_null(json_object_get(json, setting.key)))
            PUSH(c->arena, c->nulled, setting.key);
    }
    return hf_rope_gather(c, json);
}

/* Checks the wrapper's own keys, and hands its word on the tie down to the language model. */
static int unwrap(struct hf_config *c, json_t *json, struct hf_model *model)
{
    json_t *text = hf_text_config(json), *tie = json_given(json, HF_TIE);

    TRY(hf_config_check(c, convert(c->arena, json, "", IN_FILE(c->path))));
    model->tie_is_disputed = json_is_true(tie) && json_is_false(json_object_get(text, HF_TIE));
    if (tie)
        json_object_set(text, HF_TIE, tie);
    return 0;
}

static int read_context(const struct hf_config *c, const struct setting *keys, int64_t *context)
{
    const struct setting *given = setting_find(keys, c->family->context);

    *context = family_default_context(c->family);
    if (given)
        TRY(setting_int(given, context, c->err));
    return *context < 1
               ? FAIL(c->err, IN_FILE(c->path), "%s must be at least 1", c->family->context)
               : 0;
}

static int read_keys(struct arena *arena, const char *path, json_t *json, struct hf_model *model,
                     struct error *err)
{
    struct hf_config c = {.arena = arena, .path = path, .family = &model->family, .err = err};
    struct hf_config outer = c;

    TRY(family_of_config(arena, path, json, &model->family, err));
    outer.family = model->family.wrapper;
    if (outer.family) {
        TRY(unwrap(&outer, json, model));
        json = hf_text_config(json);
    }
    TRY(normalise(&c, json));

    const struct setting *keys = convert(arena, json, "", IN_FILE(path));
    TRY(hf_config_check(&c, keys));
    EACH (key, outer.unread)
        PUSH(arena, c.unread, key);
    model->note = hf_config_note(&c);
    model->source = model->family.model;
    TRY(read_context(&c, keys, &model->context));
    return hf_config_apply(&c, keys, &model->source) == 0 ? 0 : blame_config(arena, path, err);
}

/* Works out each rule's `interleaved`. */
static int count_groups(const struct hf_model *model, tensor_rules rules, struct error *err)
{
    const struct scope scope = {.vars = model->source.vars};

    for (int i = 0; i < rules.count; i++) {
        struct family_tensor *tensor = &rules.at[i];

        if (!tensor->interleaved)
            continue;
        TRY(expr_int(&scope, tensor->interleaved, &tensor->groups, err));
        if (tensor->groups < 1)
            return FAIL(err, tensor->interleaved->loc, "interleaved must be at least 1");
    }
    return 0;
}

int hf_model_read(struct arena *arena, const char *path, const char *config_text,
                  struct hf_model *model, struct error *err)
{
    struct data_spec data = data_spec_for_tokens(arena, 1, 0);
    json_t *json;

    *model = (struct hf_model){0};
    if (strlen(config_text) > LARGEST_CONFIG)
        return FAIL(err, IN_FILE(path), "a config.json has at most %s",
                    format_bytes(LARGEST_CONFIG).text);
    TRY(json_object_parse_with_nan(path, config_text, &json, err));

    int status = read_keys(arena, path, json, model, err);
    json_decref(json);
    TRY(status);
    if (model_build_plain(arena, &model->source, &data, &model->graph, err) != 0)
        return blame_config(arena, path, err);
    TRY(count_groups(model, model->family.tensors, err));
    return count_groups(model, model->family.fused, err);
}
