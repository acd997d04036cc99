/* hf_match.c: a model to a config.json. Each family writes the settings that the vars suggest;
 * they are right only if reading them back gives the model's own graph. */
#include <stdlib.h>

#include "config/expr.h"
#include "model/family.h"
#include "text/json.h"

const char *json_text(struct arena *arena, const json_t *json)
{
    for (int digits = 15;; digits++) {
        char *dumped = json_dumps(json, JSON_INDENT(2) | JSON_REAL_PRECISION(digits));
        const char *text = arena_printf(arena, "%s\n", dumped);
        json_t *read_back = json_loads(text, JSON_ALLOW_NUL, NULL);
        bool exact = digits == 17 || json_equal(json, read_back);

        json_decref(read_back);
        free(dumped);
        if (exact)
            return text;
    }
}

/* Transformers insists on the difference between 1, 1.0 and true. */
static json_t *number_json(double value, enum setting_type type)
{
    if (type == SETTING_BOOL)
        return json_boolean(value != 0);
    return type == SETTING_INT ? json_integer((json_int_t)(value + 0.5)) : json_real(value);
}

/* The group is a rope scaling, of which only the type is a word and only the context a count. */
static json_t *group_json(const struct scope *scope, const struct setting *group)
{
    json_t *object = json_object();

    EACH (item, group->items) {
        enum setting_type type = ends_with(item->name, "embeddings") ? SETTING_INT
                                 : same_text(item->name, "truncate") ? SETTING_BOOL
                                                                     : SETTING_REAL;
        struct error no_number;
        double value;

        if (ends_with(item->name, "type"))
            json_object_set_new(object, "rope_type", json_string(item->text));
        else if (expr_real(scope, item, &value, &no_number) == 0)
            json_object_set_new(object, item->name, number_json(value, type));
    }
    return object;
}

static int write_setting(const struct scope *scope, const struct family_setting *setting,
                         json_t *config, struct error *err)
{
    const struct setting *var = setting_find(scope->vars, setting->vars.at[0]);
    double value, meaning;

    if (var->type == SETTING_GROUP) {
        json_object_set_new(config, setting->key, group_json(scope, var));
        return 0;
    }
    TRY(expr_real(scope, var, &value, err));
    if (!setting->values) {
        json_object_set_new(config, setting->key,
                            number_json(value, setting->dflt ? setting->dflt->type : SETTING_INT));
        return 0;
    }
    EACH (word, setting->values->items) {
        TRY(expr_real(scope, word, &meaning, err));
        if (meaning == value) {
            json_object_set_new(config, setting->key, json_string(word->name));
            break;
        }
    }
    return 0;
}

/* Transformers 4 and 5 each fall silently back on defaults if they miss their own form. */
static void write_both_ropes(json_t *config, const char *context)
{
    json_t *theta = json_object_get(config, "rope_theta");
    json_t *scaling = json_object_get(config, "rope_scaling");

    if (!theta || !json_is_object(scaling))
        return;

    /* A dynamic rope's length is the model's context, and any other is the scaling's own. */
    if (json_object_get(scaling, context))
        json_object_set(config, context, json_object_get(scaling, context));
    json_object_del(scaling, context);
    json_object_del(config, "original_max_position_embeddings");

    json_t *parameters = json_copy(scaling);
    json_object_set(parameters, "rope_theta", theta);
    json_object_set_new(config, "rope_parameters", parameters);
    if (json_object_size(scaling) == 1)
        json_object_set_new(config, "rope_scaling", json_null());
}

/* The longer of the training's and an earlier config.json's, which may have left it to a default.
 */
static void write_context(const struct family *family, int64_t seq_len, json_t *config)
{
    const json_t *given = json_given(config, family->context);
    int64_t earlier = given                          ? (int64_t)json_number_value(given)
                      : json_object_size(config) > 0 ? family_default_context(family)
                                                     : 0;

    if (seq_len > earlier || (!given && earlier > 0))
        json_object_set_new(config, family->context, json_integer(MAX(seq_len, earlier)));
}

static int write_settings(struct arena *arena, const struct family *family,
                          const struct model_source *source, int64_t seq_len, json_t *config,
                          struct error *err)
{
    struct model_source filled = family->model;
    int64_t whole;

    model_set_vars(arena, &filled, source->vars);

    struct scope scope = {.vars = filled.vars};
    if (family->whole)
        TRY(expr_int(&scope, family->whole, &whole, err));
    write_context(family, seq_len, config);
    json_object_set_new(config, "architectures", json_pack("[s]", family->architecture));
    json_object_set_new(config, "model_type", json_string(family->type));
    EACH (setting, family->settings) {
        if (setting.vars.count)
            TRY(write_setting(&scope, &setting, config, err));
        if (setting.alias)
            json_object_del(config, setting.alias);
        if (setting.copy)
            json_object_set(config, setting.copy, json_object_get(config, setting.key));
    }
    write_both_ropes(config, family->context);
    return 0;
}

struct search {
    struct arena *arena;
    const struct model_source *source;
    int64_t seq_len;
    json_t *config;
    struct hf_model *model;
};

static int check_read_back(const struct search *s, const struct model_source *source,
                           const json_t *config, struct error *err)
{
    struct data_spec data = data_spec_for_tokens(s->arena, 1, 0);
    struct graph *graph;

    TRY(model_build_plain(s->arena, source, &data, &graph, err));
    TRY(hf_model_read(s->arena, "config.json", json_text(s->arena, config), s->model, err));

    const char *layer = model_difference(graph, s->model->graph);
    return layer ? FAIL(err, NOWHERE, "differs at %s", layer) : 0;
}

static bool is_of_type(const json_t *config, const char *type)
{
    const char *own = json_string_value(json_object_get(config, "model_type"));

    return own && same_text(own, type);
}

static int try_family(const struct search *s, const char *type, bool with_zeros, struct error *err)
{
    static const struct setting on = {.type = SETTING_BOOL, .integer = 1};
    struct model_source source = *s->source;
    struct family family;

    TRY(family_read(s->arena, type, NOWHERE, &family, err));
    EACH (var, family.zeros)
        if (with_zeros)
            model_set_var(s->arena, &source, var, &on);

    json_t *config = is_of_type(s->config, type) ? json_deep_copy(s->config) : json_object();
    int status = write_settings(s->arena, &family, &source, s->seq_len, config, err);
    if (status == 0)
        status = check_read_back(s, &source, config, err);
    if (status == 0) {
        json_object_clear(s->config);
        json_object_update(s->config, config);
    }
    json_decref(config);
    return status;
}

static int refuse(const char *name, const char *reasons, struct error *err)
{
    return FAIL(err, IN_FILE(name),
                "no Hugging Face architecture computes this model (%s); use --format safetensors, "
                "or add a mapping as apt-train-family(5) describes",
                reasons);
}

int hf_model_match(struct arena *arena, const char *name, const struct model_source *source,
                   int64_t seq_len, json_t *config, struct hf_model *model, struct error *err)
{
    const struct search search = {
        .arena = arena, .source = source, .seq_len = seq_len, .config = config, .model = model};
    name_list types = family_types(arena);
    struct data_spec data = data_spec_for_tokens(arena, 1, 0);
    const char *reasons = "";
    struct graph *graph;

    if (model_build_plain(arena, source, &data, &graph, err) != 0)
        return refuse(name, "it reads other inputs than tokens and targets", err);
    EACH (type, types)
        if (is_of_type(config, type) && try_family(&search, type, false, err) == 0)
            return 0;
    EACH (type, types) {
        if (try_family(&search, type, false, err) == 0)
            return 0;
        reasons = arena_printf(arena, "%s%s%s: %.160s", reasons, *reasons ? "; " : "", type,
                               err->message);
    }
    EACH (type, types)
        if (try_family(&search, type, true, err) == 0)
            return 0;
    return refuse(name, reasons, err);
}
