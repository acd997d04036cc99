/* settings.c: a model's vars to llama.cpp's keys, and what llama.cpp has no key for. */
#include "export/gguf/contents.h"
#include "family/hf_config.h"

typedef int key_writer(struct gguf_contents *c, const char *key, const struct setting *value);

static int put_count(struct gguf_contents *c, const char *key, const struct setting *value)
{
    setting_list items = setting_items(c->arena, value);
    int32_t *counts = NEW_ARRAY(c->arena, int32_t, MAX(items.count, 1));

    EACH (item, items) {
        int64_t count;

        TRY(expr_int(&c->scope, item, &count, c->err));
        if (count < 0 || count > INT32_MAX)
            return FAIL(c->err, item->loc, "%s has %" PRId64 "; it must be from 0 to %d", key,
                        count, INT32_MAX);
        counts[item_index] = (int32_t)count;
    }
    if (value->type == SETTING_LIST)
        gguf_put_integers(c->header, key, counts, items.count);
    else
        gguf_put_count(c->header, key, (uint32_t)*counts);
    return 0;
}

static int put_real(struct gguf_contents *c, const char *key, const struct setting *value)
{
    double real;

    TRY(expr_real(&c->scope, value, &real, c->err));
    gguf_put_real(c->header, key, real);
    return 0;
}

static int put_flag(struct gguf_contents *c, const char *key, const struct setting *value)
{
    bool flag;

    TRY(expr_bool(&c->scope, value, &flag, c->err));
    gguf_put_flag(c->header, key, flag);
    return 0;
}

/* llama.cpp has full attention, where the value is 0, in the last block of each period, and all
 * other blocks alike. It crashes unless there is such a block. */
static int find_period(const struct gguf_contents *c, block_values values, int *period)
{
    *period = 0;
    EACH (value, values)
        if (value == 0 && !*period)
            *period = value_index + 1;
    if (!*period)
        return CANNOT_EXPORT(c, "layer_types: llama.cpp needs a layer with full attention; use "
                                "--format hf");
    EACH (value, values)
        if (value != ((value_index + 1) % *period ? values.at[0] : 0))
            return CANNOT_EXPORT(
                c,
                "layer_types: llama.cpp has full attention in every Nth layer and "
                "all others alike, and layer %d breaks that pattern; use --format hf",
                value_index);
    return 0;
}

static int put_period(struct gguf_contents *c, const char *key, const struct setting *value)
{
    block_values values;
    int period;

    TRY(hf_block_values(c->arena, c->scope.vars, value, &values, c->err));
    TRY(find_period(c, values, &period));
    gguf_put_count(c->header, key, (uint32_t)period);
    return 0;
}

/* Nested groups give a key's parts. */
static int put_members(struct gguf_contents *c, const char *prefix, setting_list members,
                       key_writer *put)
{
    EACH (member, members) {
        const char *key = arena_printf(c->arena, "%s.%s", prefix, member->name);

        TRY(member->type == SETTING_GROUP ? put_members(c, key, member->items, put)
                                          : put(c, key, member));
    }
    return 0;
}

/* *reason is NULL unless the rule holds in some block. */
static int try_rule(const struct gguf_contents *c, const struct setting *rule, const char **reason)
{
    const struct setting *when, *because;
    block_values holds;

    *reason = NULL;
    TRY(setting_check_keys(rule, "when because", c->err));
    TRY(need_member(c, rule, "when", &when));
    TRY(need_member(c, rule, "because", &because));
    TRY(hf_block_values(c->arena, c->scope.vars, when, &holds, c->err));
    EACH (value, holds)
        if (value != 0)
            return setting_text(because, reason, c->err);
    return 0;
}

static int check_rules(struct gguf_contents *c)
{
    const char *architecture = c->export->architecture, *reason;
    setting_list refused = members_of(c->group, "refused"), warned = members_of(c->group, "warned");

    EACH (rule, refused) {
        TRY(try_rule(c, rule, &reason));
        if (reason)
            return CANNOT_EXPORT(c, "%s: llama.cpp's %s %s; use --format hf", rule->name,
                                 architecture, reason);
    }
    EACH (rule, warned) {
        TRY(try_rule(c, rule, &reason));
        if (reason)
            NOTIFY(c, "warning: %s: llama.cpp's %s %s", rule->name, architecture, reason);
    }
    return 0;
}

/* Up to a window's length, attention with it and without are the same. */
static void stay_within(struct gguf_contents *c, block_values windows)
{
    EACH (size, windows)
        if (size > 0)
            c->context = MIN(c->context, (int64_t)size);
    if (c->context < c->model.context)
        NOTIFY(c,
               "warning: sliding_window: llama.cpp's %s has no window, so the file gives its "
               "%" PRId64 " positions as the context, in place of %" PRId64
               "; beyond them the results differ",
               c->export->architecture, c->context, c->model.context);
}

static int put_windows(struct gguf_contents *c, block_values windows)
{
    int period;

    TRY(find_period(c, windows, &period));
    if (period > 1) {
        gguf_put_count(c->header, model_key(c, "attention.sliding_window"),
                       (uint32_t)MIN(windows.at[0], INT32_MAX));
        gguf_put_count(c->header, model_key(c, "attention.sliding_window_pattern"),
                       (uint32_t)period);
    }
    return 0;
}

static int add_window(struct gguf_contents *c, const struct setting *window)
{
    const struct setting *size, *applied;
    block_values windows;
    bool is_applied;

    TRY(setting_check_keys(window, "size applied", c->err));
    TRY(need_member(c, window, "size", &size));
    TRY(need_member(c, window, "applied", &applied));
    TRY(setting_bool(applied, &is_applied, c->err));
    TRY(hf_block_values(c->arena, c->scope.vars, size, &windows, c->err));
    if (is_applied)
        return put_windows(c, windows);
    stay_within(c, windows);
    return 0;
}

int gguf_add_settings(struct gguf_contents *c)
{
    const struct setting *window = setting_find(c->group, "window");
    const char *architecture = c->export->architecture;

    TRY(check_rules(c));
    TRY(put_members(c, architecture, members_of(c->group, "counts"), put_count));
    TRY(put_members(c, architecture, members_of(c->group, "reals"), put_real));
    TRY(put_members(c, architecture, members_of(c->group, "flags"), put_flag));
    TRY(put_members(c, architecture, members_of(c->group, "periods"), put_period));
    return window ? add_window(c, window) : 0;
}
