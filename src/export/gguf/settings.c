/* settings.c: a model's vars to llama.cpp's keys, and what llama.cpp has no key for. */
#include "export/gguf/contents.h"

typedef int key_writer(struct gguf_contents *c, const char *key, const struct setting *value);

static int put_count(struct gguf_contents *c, const char *key, const struct setting *value)
{
    int64_t count;

    TRY(expr_int(&c->scope, value, &count, c->err));
    if (count < 0 || count > INT32_MAX)
        return FAIL(c->err, value->loc, "%s is %" PRId64 "; it must be from 0 to %d", key, count,
                    INT32_MAX);
    gguf_put_count(c->header, key, (uint32_t)count);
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

/* Works an expression out with each block's `index`. */
static int for_each_block(const struct gguf_contents *c, const struct setting *expression,
                          int64_t **values, int64_t *depth)
{
    const struct setting *block_count;
    struct scope scope = c->scope;

    TRY(need_member(c, c->group, "counts.block_count", &block_count));
    TRY(expr_int(&scope, block_count, depth, c->err));
    *values = NEW_ARRAY(c->arena, int64_t, MAX(*depth, 0));
    for (scope.in_repeat = true; scope.index < *depth; scope.index++)
        TRY(expr_int(&scope, expression, *values + scope.index, c->err));
    return 0;
}

/* *reason is NULL unless the rule holds in some block. */
static int try_rule(const struct gguf_contents *c, const struct setting *rule, const char **reason)
{
    const struct setting *when, *because;
    int64_t *holds, depth;

    *reason = NULL;
    TRY(setting_check_keys(rule, "when because", c->err));
    TRY(need_member(c, rule, "when", &when));
    TRY(need_member(c, rule, "because", &because));
    TRY(for_each_block(c, when, &holds, &depth));
    for (int64_t i = 0; i < depth; i++)
        if (holds[i])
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
static void stay_within(struct gguf_contents *c, const int64_t *windows, int64_t depth)
{
    for (int64_t i = 0; i < depth; i++)
        if (windows[i] > 0)
            c->context = MIN(c->context, windows[i]);
    if (c->context < c->model.context)
        NOTIFY(c,
               "warning: sliding_window: llama.cpp's %s has no window, so the file gives its "
               "%" PRId64 " positions as the context, in place of %" PRId64
               "; beyond them the results differ",
               c->export->architecture, c->context, c->model.context);
}

/* llama.cpp has one size, in all blocks but the last of each period. A period of 0 has no last. */
static int put_windows(struct gguf_contents *c, const int64_t *windows, int64_t depth)
{
    int64_t period = 0;

    for (int64_t i = 0; i < depth && !period; i++)
        if (!windows[i])
            period = i + 1;
    for (int64_t i = 0; i < depth; i++)
        if (windows[i] != (period && (i + 1) % period == 0 ? 0 : windows[0]))
            return CANNOT_EXPORT(c,
                                 "layer_types: llama.cpp has full attention in every Nth layer "
                                 "and one window in the others, and layer %" PRId64
                                 " breaks that pattern; use --format hf",
                                 i);
    if (depth > 0 && windows[0]) {
        gguf_put_count(c->header, model_key(c, "attention.sliding_window"),
                       (uint32_t)MIN(windows[0], INT32_MAX));
        gguf_put_count(c->header, model_key(c, "attention.sliding_window_pattern"),
                       (uint32_t)period);
    }
    return 0;
}

static int add_window(struct gguf_contents *c, const struct setting *window)
{
    const struct setting *size, *applied;
    int64_t *windows, depth;
    bool is_applied;

    TRY(setting_check_keys(window, "size applied", c->err));
    TRY(need_member(c, window, "size", &size));
    TRY(need_member(c, window, "applied", &applied));
    TRY(setting_bool(applied, &is_applied, c->err));
    TRY(for_each_block(c, size, &windows, &depth));
    if (is_applied)
        return put_windows(c, windows, depth);
    stay_within(c, windows, depth);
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
    return window ? add_window(c, window) : 0;
}
