/* hf_read.c: config.json to a model's vars. */
#include <stdlib.h>

#include "config/expr.h"
#include "model/hf_config.h"
#include "text/json.h"

enum { LARGEST_CONFIG = 4 * MIB };

static int parse_object(const char *path, const char *text,
                        json_t *(*parse)(struct document, json_error_t *), json_t **object,
                        struct error *err)
{
    json_error_t problem;

    *object = parse(text_of(text), &problem);
    if (!*object)
        return FAIL(err, ((struct loc){path, MAX(problem.line, 0)}), "this is not JSON: %s",
                    problem.text);
    if (json_is_object(*object))
        return 0;
    json_decref(*object);
    *object = NULL;
    return FAIL(err, IN_FILE(path), "this must be a JSON object");
}

int json_object_parse(const char *path, const char *text, json_t **object, struct error *err)
{
    return parse_object(path, text, json_parse, object, err);
}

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

static int look_up(struct arena *arena, const struct setting *values, const struct setting **value,
                   struct error *err)
{
    const struct setting *given = *value;
    name_list words = {0};
    const char *word;

    TRY(setting_text(given, &word, err));
    *value = setting_find(values, word);
    if (*value)
        return 0;
    EACH (known, values->items)
        PUSH(arena, words, arena_printf(arena, "\"%s\"", known->name));
    return FAIL(err, given->loc, "%s is \"%.100s\"; only %s is supported", given->name, word,
                join_choices(arena, words));
}

/* A string would be taken for an expression. */
static int check_type(const struct setting *value, const struct setting *var, struct error *err)
{
    double real;
    bool flag;

    if (var->type == SETTING_GROUP)
        return value->type == SETTING_GROUP
                   ? 0
                   : FAIL(err, value->loc, "%s must be an object", value->name);
    return var->type == SETTING_BOOL ? setting_bool(value, &flag, err)
                                     : setting_real(value, &real, err);
}

static int apply(struct arena *arena, const struct family_setting *setting,
                 const struct setting *config, struct hf_model *model, struct error *err)
{
    const struct setting *value = setting_find(config, setting->key);

    if (!value)
        value = setting->dflt;
    if (!value)
        return 0;
    if (same_text(setting->key, model->family.context))
        TRY(setting_int(value, &model->context, err));
    if (setting->values)
        TRY(look_up(arena, setting->values, &value, err));
    EACH (var, setting->vars) {
        TRY(check_type(value, setting_find(model->family.model.vars, var), err));
        model_set_var(arena, &model->source, var, value);
    }
    return 0;
}

/* A var keeps its expression where that gives the same, and so follows an override of the vars
 * that it uses: dropout = 0 turns all three of GPT-2's off. */
static void keep_expressions(struct arena *arena, struct hf_model *model)
{
    if (model->family.model.vars)
        EACH (var, model->family.model.vars->items) {
            struct scope scope = {.vars = model->source.vars};
            struct error no_number;
            double own, given;

            if (var->type == SETTING_TEXT && expr_real(&scope, var, &own, &no_number) == 0 &&
                expr_real(&scope, setting_find(scope.vars, var->name), &given, &no_number) == 0 &&
                own == given)
                model_set_var(arena, &model->source, var->name, var);
        }
}

/* The fault shows in our model's file, but lies in the folder's. */
static int blame_config(struct arena *arena, const char *path, struct error *err)
{
    const char *cause = arena_strdup(arena, err->message);

    return starts_with(cause, path)
               ? -1
               : FAIL(err, IN_FILE(path), "these settings make no model: %s", cause);
}

/* Finds the family, and gives the keys that it follows. */
static int read_keys(struct arena *arena, const char *path, json_t *json, struct hf_model *model,
                     struct setting **keys, struct error *err)
{
    struct hf_config c = {.arena = arena, .path = path, .family = &model->family, .err = err};
    const char *type = json_string_value(json_object_get(json, "model_type"));

    if (!type)
        return FAIL(err, IN_FILE(path), "model_type is missing; set it to %s",
                    join_choices(arena, family_types(arena)));
    TRY(family_read(arena, type, IN_FILE(path), &model->family, err));
    TRY(hf_config_normalise(&c, json));
    *keys = convert(arena, json, "", IN_FILE(path));
    TRY(hf_config_check(&c, *keys));
    model->note = hf_config_note(&c);
    return 0;
}

int hf_model_read(struct arena *arena, const char *path, const char *config_text,
                  struct hf_model *model, struct error *err)
{
    struct data_spec data = data_spec_for_tokens(arena, 1, 0);
    struct setting *config = NULL;
    json_t *json;

    *model = (struct hf_model){0};
    if (strlen(config_text) > LARGEST_CONFIG)
        return FAIL(err, IN_FILE(path), "a config.json has at most %s",
                    format_bytes(LARGEST_CONFIG).text);
    TRY(parse_object(path, config_text, json_parse_with_nan, &json, err));

    int status = read_keys(arena, path, json, model, &config, err);
    json_decref(json);
    TRY(status);
    model->source = model->family.model;
    EACH (setting, model->family.settings)
        TRY(apply(arena, &setting, config, model, err));
    if (model->context < 1)
        return FAIL(err, IN_FILE(path), "%s must be at least 1", model->family.context);
    keep_expressions(arena, model);
    if (model_build_plain(arena, &model->source, &data, &model->graph, err) != 0)
        return blame_config(arena, path, err);
    return 0;
}
