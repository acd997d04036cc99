/* hf_check.c: which keys of config.json pass. Transformers keeps any key, and a key that its class
 * for the model_type never reads cannot change the result. So where a family lists all that its
 * class reads, the rest passes with a note. */
#include <ctype.h>
#include <strings.h>

#include "family/hf_config.h"

static bool is_number(const struct setting *setting)
{
    return setting->type == SETTING_INT || setting->type == SETTING_REAL;
}

/* Of a list, every item must be the one value. */
static int check_only(const struct hf_config *c, const struct setting *given,
                      const struct setting *only)
{
    setting_list values = setting_items(c->arena, given);
    const char *wanted = setting_format(c->arena, only);

    EACH (value, values)
        if (is_number(value) && is_number(only)
                ? value->real != only->real
                : !same_text(setting_format(c->arena, value), wanted))
            return FAIL(c->err, given->loc, "%s is %.100s; only %s is supported", given->name,
                        setting_format(c->arena, value), wanted);
    return 0;
}

/* Whether it is a group of strings that all match. An empty one is. */
static bool is_excepted(const struct setting *given, name_list patterns)
{
    EACH (item, given->items)
        if (item->type != SETTING_TEXT || !matches_any(patterns, item->text))
            return false;
    return given->type == SETTING_GROUP;
}

/* As in LlamaForSequenceClassification. */
static bool names_another_head(const char *architecture)
{
    const char *task = strstr(architecture, "For");

    return task && isupper((unsigned char)task[strlen("For")]) && !strstr(task, "ForCausalLM");
}

/* AutoModelForCausalLM goes by model_type alone. The name is that of whatever class saved the
 * model, such as a wrapper's FSDPLlamaForCausalLM, or the first conversions' LLaMAForCausalLM. */
static int check_architectures(struct hf_config *c, const struct setting *given)
{
    const char *own = c->family->architecture, *name = NULL;
    setting_list names = setting_items(c->arena, given);

    EACH (item, names) {
        TRY(setting_text(item, &name, c->err));
        if (strlen(name) >= strlen(own) && strcasecmp(name + strlen(name) - strlen(own), own) == 0)
            return 0;
    }
    if (name && (!c->family->complete || names_another_head(name)))
        return FAIL(c->err, given->loc, "architectures is \"%.100s\"; only \"%s\" is supported",
                    name, own);
    if (name)
        PUSH(c->arena, c->unread, arena_printf(c->arena, "architectures (%.100s)", name));
    return 0;
}

static int check_key(struct hf_config *c, const struct setting *given)
{
    const struct family_setting *setting = family_find_setting(c->family, given->name);

    if (same_text(given->name, "architectures"))
        return check_architectures(c, given);
    if (same_text(given->name, "model_type") || matches_any(c->family->ignored, given->name))
        return 0;
    if (setting && setting->refused && !is_excepted(given, setting->except))
        return FAIL(c->err, given->loc, "%s is not supported; %s", given->name, setting->refused);
    if (!setting || (setting->refused && given->items.count && c->family->complete))
        PUSH(c->arena, c->unread, given->name);
    return setting && setting->only ? check_only(c, given, setting->only) : 0;
}

int hf_config_check(struct hf_config *c, const struct setting *keys)
{
    EACH (given, keys->items)
        TRY(check_key(c, given));
    if (c->unread.count && !c->family->complete)
        return FAIL(c->err, IN_FILE(c->path),
                    "the setting %.100s is not supported for %s; if it changes nothing that the "
                    "model computes, remove it, or list it as ignored in %s",
                    c->unread.at[0], c->family->type, c->family->path);
    return 0;
}

const char *hf_config_note(const struct hf_config *c)
{
    enum { MOST_NAMED = 12 };
    name_list named = c->unread;

    if (named.count == 0)
        return NULL;
    named.count = MIN(named.count, MOST_NAMED);
    return arena_printf(c->arena, "%s: ignoring what transformers' %s ignores: %.600s%s", c->path,
                        c->family->architecture, join_texts(c->arena, named, ", "),
                        named.count < c->unread.count ? " and more" : "");
}
