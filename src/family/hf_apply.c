/* hf_apply.c: config.json's keys to a model's vars. */
#include "config/expr.h"
#include "family/hf_config.h"

enum { MOST_BLOCKS = 50000 };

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

/* A value must have its var's type. A string would otherwise be worked out as an expression. */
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

static int apply(const struct hf_config *c, const struct family_setting *setting,
                 const struct setting *keys, struct model_source *source)
{
    const struct setting *value = setting_find(keys, setting->key);
    bool is_null = names_hold(c->nulled, setting->key);

    if (!value)
        value = is_null ? setting->null : setting->dflt;
    if (!value)
        return 0;
    if (setting->values && !is_null)
        TRY(look_up(c->arena, setting->values, &value, c->err));
    EACH (var, setting->vars) {
        if (!is_null)
            TRY(check_type(value, setting_find(c->family->model.vars, var), c->err));
        model_set_var(c->arena, source, var, value);
    }
    return 0;
}

/* `blocks` is the depth. */
static int values_up_to(struct arena *arena, const struct setting *vars,
                        const struct setting *expression, int64_t blocks, block_values *values,
                        struct error *err)
{
    struct scope scope = {.vars = vars, .in_repeat = true};

    *values = (block_values){0};
    for (; scope.index < blocks; scope.index++) {
        PUSH(arena, *values, 0);
        TRY(expr_real(&scope, expression, &values->at[scope.index], err));
    }
    return 0;
}

static int count_blocks(const struct setting *vars, int64_t *blocks, struct error *err)
{
    const struct setting *depth = setting_find(vars, "depth");

    *blocks = 1;
    if (depth)
        TRY(expr_int(&(struct scope){.vars = vars}, depth, blocks, err));
    if (depth && (*blocks < 0 || *blocks > MOST_BLOCKS))
        return FAIL(err, depth->loc, "the model has %" PRId64 " blocks; it may have 0 to %d",
                    *blocks, MOST_BLOCKS);
    return 0;
}

int hf_block_values(struct arena *arena, const struct setting *vars,
                    const struct setting *expression, block_values *values, struct error *err)
{
    int64_t blocks;

    TRY(count_blocks(vars, &blocks, err));
    return values_up_to(arena, vars, expression, blocks, values, err);
}

bool hf_need_is_met(const struct family *family, const struct family_setting *setting,
                    const struct setting *vars)
{
    struct error varies;
    double value;

    if (!setting->needs)
        return true;

    const char *var = family_find_setting(family, setting->needs)->vars.at[0];
    return expr_real(&(struct scope){.vars = vars}, setting_find(vars, var), &value, &varies) !=
               0 ||
           value != 0;
}

/* The numbers that a default may use: the keys that have no var, as given or by default. */
static int keys_as_vars(const struct hf_config *c, const struct setting *keys,
                        struct model_source *numbers)
{
    EACH (setting, c->family->settings) {
        const struct setting *given = setting_find(keys, setting.key);

        if (setting.vars.count || !setting.dflt || setting.dflt->type == SETTING_TEXT)
            continue;
        if (given)
            TRY(check_type(given, setting.dflt, c->err));
        model_set_var(c->arena, numbers, setting.key, given ? given : setting.dflt);
    }
    return 0;
}

static int listed_values(const struct hf_config *c, const struct family_setting *setting,
                         const struct setting *list, int64_t blocks, block_values *values)
{
    if (list->type != SETTING_LIST || list->items.count < blocks)
        return FAIL(c->err, list->loc,
                    "%s must be a list with an entry for each of the %" PRId64 " layers",
                    setting->key, blocks);
    for (int i = 0; i < blocks; i++) {
        const struct setting *item = list->items.at[i];

        if (setting->values)
            TRY(look_up(c->arena, setting->values, &item, c->err));
        PUSH(c->arena, *values, (double)item->integer);
        if (item->type != SETTING_BOOL)
            TRY(setting_real(item, &values->at[i], c->err));
    }
    return 0;
}

/* As transformers does, it passes over an index that no block has. */
static int indexed_values(const struct hf_config *c, const struct setting *list, int64_t blocks,
                          block_values *values)
{
    if (list->type != SETTING_LIST)
        return FAIL(c->err, list->loc, "%s must be a list of layers' indices", list->name);
    while (values->count < blocks)
        PUSH(c->arena, *values, 0);
    EACH (item, list->items) {
        int64_t index;

        TRY(setting_int(item, &index, c->err));
        if (index >= 0 && index < values->count)
            values->at[index] = 1;
    }
    return 0;
}

/* *values stays empty if the var is to stay as the model has it. */
static int read_per_layer(const struct hf_config *c, const struct family_setting *setting,
                          const struct setting *keys, const struct setting *vars,
                          block_values *values)
{
    const struct setting *list = setting_find(keys, setting->key);
    struct model_source numbers = {0};
    int64_t blocks;

    TRY(count_blocks(vars, &blocks, c->err));
    TRY(keys_as_vars(c, keys, &numbers));
    if (list && setting->indices)
        TRY(indexed_values(c, list, blocks, values));
    else if (list)
        TRY(listed_values(c, setting, list, blocks, values));
    else if (setting->dflt)
        TRY(values_up_to(c->arena, numbers.vars, setting->dflt, blocks, values, c->err));
    if (hf_need_is_met(c->family, setting, vars))
        return 0;
    EACH (value, *values)
        if (list && value != 0)
            return FAIL(c->err, list->loc,
                        "%s[%d] is %s, but no %s is in force; set one, or change the list",
                        setting->key, value_index,
                        setting_format(c->arena, list->items.at[value_index]), setting->needs);
    *values = (block_values){0};
    return 0;
}

/* The list becomes a var under the key's name, and the setting's var reads that at its index. */
static void set_list(struct arena *arena, const struct family_setting *setting, block_values values,
                     struct model_source *source)
{
    struct setting list = {.type = SETTING_LIST};

    EACH (value, values) {
        struct setting item = {.name = setting->key, .type = SETTING_REAL, .real = value};

        PUSH(arena, list.items, arena_copy(arena, &item, 1, sizeof item));
    }
    model_set_var(arena, source, setting->key, &list);
    model_set_var(arena, source, setting->vars.at[0],
                  &(struct setting){.type = SETTING_TEXT,
                                    .text = arena_printf(arena, "%s[index]", setting->key)});
}

static bool gives_values(struct arena *arena, const struct setting *vars,
                         const struct setting *expression, block_values wanted)
{
    struct error no_values;
    block_values own;

    if (values_up_to(arena, vars, expression, wanted.count, &own, &no_values) != 0)
        return false;
    EACH (value, own)
        if (value != wanted.at[value_index])
            return false;
    return true;
}

/* A var keeps its pattern where that gives the list, and so follows an override of the depth. One
 * pattern may use another's var, so each is tried with all the lists in place. */
static int apply_per_layer(const struct hf_config *c, const struct setting *keys,
                           struct model_source *source)
{
    block_values *lists = NEW_ARRAY(c->arena, block_values, c->family->settings.count);
    struct model_source listed = *source;

    EACH (setting, c->family->settings) {
        if (setting.per_layer)
            TRY(read_per_layer(c, &setting, keys, source->vars, &lists[setting_index]));
        if (lists[setting_index].count)
            set_list(c->arena, &setting, lists[setting_index], &listed);
    }
    EACH (setting, c->family->settings)
        if (lists[setting_index].count &&
            !gives_values(c->arena, listed.vars, setting_find(source->vars, setting.vars.at[0]),
                          lists[setting_index]))
            set_list(c->arena, &setting, lists[setting_index], source);
    return 0;
}

/* A var keeps its expression where that gives the same, and so follows an override of the vars
 * that it uses: dropout = 0 turns all three of GPT-2's off. */
static void keep_expressions(struct arena *arena, const struct family *family,
                             struct model_source *source)
{
    if (family->model.vars)
        EACH (var, family->model.vars->items) {
            struct scope scope = {.vars = source->vars};
            struct error no_number;
            double own, given;

            if (var->type == SETTING_TEXT && expr_real(&scope, var, &own, &no_number) == 0 &&
                expr_real(&scope, setting_find(scope.vars, var->name), &given, &no_number) == 0 &&
                own == given)
                model_set_var(arena, source, var->name, var);
        }
}

int hf_config_apply(const struct hf_config *c, const struct setting *keys,
                    struct model_source *source)
{
    EACH (setting, c->family->settings)
        if (!setting.per_layer)
            TRY(apply(c, &setting, keys, source));
    keep_expressions(c->arena, c->family, source);
    return apply_per_layer(c, keys, source);
}
