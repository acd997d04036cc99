/* hf_write.c: a model's vars to config.json's keys. */
#include "config/expr.h"
#include "family/hf_config.h"

/* Transformers insists on the difference between 1, 1.0 and true. */
static json_t *number_json(double value, enum setting_type type)
{
    if (type == SETTING_BOOL)
        return json_boolean(value != 0);
    return type == SETTING_INT ? json_integer((json_int_t)(value + 0.5)) : json_real(value);
}

/* A number, or a list of them; NULL if it is neither. */
static json_t *numbers_json(const struct scope *scope, const struct setting *setting,
                            enum setting_type type)
{
    struct error no_number;
    double value;

    if (setting->type != SETTING_LIST)
        return expr_real(scope, setting, &value, &no_number) == 0 ? number_json(value, type) : NULL;

    json_t *list = json_array();
    EACH (item, setting->items)
        json_array_append_new(list, numbers_json(scope, item, type));
    return list;
}

/* The group is a rope scaling, of which only the type is a word and only the context a count. */
static json_t *group_json(const struct scope *scope, const struct setting *group)
{
    json_t *object = json_object();

    EACH (item, group->items) {
        enum setting_type type = ends_with(item->name, "embeddings") ? SETTING_INT
                                 : same_text(item->name, "truncate") ? SETTING_BOOL
                                                                     : SETTING_REAL;

        if (ends_with(item->name, "type"))
            json_object_set_new(object, "rope_type", json_string(item->text));
        else
            json_object_set_new(object, item->name, numbers_json(scope, item, type));
    }
    return object;
}

static bool means(const struct setting *literal, double value)
{
    struct error no_number;
    double meaning;

    return literal && expr_real(&(struct scope){0}, literal, &meaning, &no_number) == 0 &&
           meaning == value;
}

/* NULL if no word of the setting means that value. */
static json_t *value_json(const struct family_setting *setting, double value)
{
    const struct setting *like = setting->dflt ? setting->dflt : setting->null;

    if (means(setting->null, value))
        return json_null();
    if (!setting->values)
        return number_json(value, like && like->type != SETTING_TEXT ? like->type : SETTING_INT);
    EACH (word, setting->values->items)
        if (means(word, value))
            return json_string(word->name);
    return NULL;
}

static int write_per_layer(struct arena *arena, const struct family *family,
                           const struct family_setting *setting, const struct setting *vars,
                           json_t *config, struct error *err)
{
    bool is_used = hf_need_is_met(family, setting, vars);
    bool is_wanted = !setting->optional || json_given(config, setting->key);
    block_values values;

    TRY(hf_block_values(arena, vars, setting_find(vars, setting->vars.at[0]), &values, err));

    json_t *list = json_array();
    EACH (value, values) {
        if (!setting->indices)
            json_array_append_new(list, value_json(setting, is_used ? value : 0));
        else if (value != 0)
            json_array_append_new(list, json_integer(value_index));
        is_wanted |= is_used && value != values.at[0];
    }
    if (is_wanted)
        json_object_set(config, setting->key, list);
    json_decref(list);
    return 0;
}

static int write_setting(const struct family_setting *setting, const struct setting *vars,
                         json_t *config, struct error *err)
{
    const struct setting *var = setting_find(vars, setting->vars.at[0]);
    const struct scope scope = {.vars = vars};
    double value;

    if (var->type == SETTING_GROUP) {
        json_object_set_new(config, setting->key, group_json(&scope, var));
        return 0;
    }
    TRY(expr_real(&scope, var, &value, err));

    bool is_on = !means(setting->null, value);
    if (setting->enabled_by)
        json_object_set_new(config, setting->enabled_by, json_boolean(is_on));
    if (is_on || !setting->enabled_by)
        json_object_set_new(config, setting->key, value_json(setting, value));
    return 0;
}

/* The longer of the training's and an earlier config.json's, which may be the default. */
static void write_context(const struct family *family, int64_t seq_len, json_t *config)
{
    const json_t *given = json_given(config, family->context);
    int64_t earlier = given                          ? (int64_t)json_number_value(given)
                      : json_object_size(config) > 0 ? family_default_context(family)
                                                     : 0;

    if (seq_len > earlier || (!given && earlier > 0))
        json_object_set_new(config, family->context, json_integer(MAX(seq_len, earlier)));
}

static int write_language_model(struct arena *arena, const struct family *family,
                                const struct setting *vars, const json_t *earlier, json_t *config,
                                struct error *err)
{
    json_object_set_new(config, "model_type", json_string(family->type));
    EACH (setting, family->settings) {
        if (setting.per_layer)
            TRY(write_per_layer(arena, family, &setting, vars, config, err));
        else if (setting.vars.count)
            TRY(write_setting(&setting, vars, config, err));
        if (setting.alias)
            json_object_del(config, setting.alias);
        if (setting.copy)
            json_object_set(config, setting.copy, json_object_get(config, setting.key));
    }
    hf_rope_spread(family, earlier, config);
    EACH (setting, family->settings)
        if (setting.internal || setting.except.count)
            json_object_del(config, setting.key);
    return 0;
}

int hf_config_write(struct arena *arena, const struct family *family, const struct setting *vars,
                    int64_t seq_len, json_t *config, struct error *err)
{
    const struct family *outermost = family->wrapper ? family->wrapper : family;
    json_t *text = family->wrapper ? hf_text_config(config) : config;
    int64_t whole;

    if (family->whole)
        TRY(expr_int(&(struct scope){.vars = vars}, family->whole, &whole, err));

    json_t *earlier = json_deep_copy(text);
    write_context(family, seq_len, text);
    json_object_set_new(config, "architectures", json_pack("[s]", outermost->architecture));

    int status = write_language_model(arena, family, vars, earlier, text, err);
    if (family->wrapper) /* transformers 4 reads the inner one, and 5 the outer */
        json_object_set(config, HF_TIE, json_object_get(text, HF_TIE));
    json_decref(earlier);
    return status;
}
