/* hf_normalise.c: the forms that transformers' releases have given one setting, to one form. */
#include "model/hf_config.h"
#include "ops/ops.h"
#include "text/json.h"

#define CONTEXT "max_position_embeddings"
#define UNSCALED_CONTEXT "original_max_position_embeddings"

/* Transformers sets an alias last, so that one holds. */
static void resolve_aliases(const struct family *family, json_t *json)
{
    EACH (setting, family->settings) {
        if (!setting.alias)
            continue;
        if (json_given(json, setting.alias))
            json_object_set(json, setting.key, json_given(json, setting.alias));
        json_object_del(json, setting.alias);
    }
}

/* Only the layers from max_window_layers on would have it. */
static void drop_unused_window(json_t *json)
{
    const json_t *first = json_given(json, "max_window_layers");
    const json_t *layers = json_given(json, "num_hidden_layers");

    if (json_is_null(json_object_get(json, "sliding_window")) ||
        (json_is_number(layers) && json_number_value(first) >= json_number_value(layers)))
        json_object_del(json, "use_sliding_window");
}

/* Puts the value under `key`, unless that holds another. */
static int settle(const struct hf_config *c, json_t *object, const char *key, json_t *value)
{
    json_t *old = json_given(object, key);
    bool same = json_is_number(old) && json_is_number(value)
                    ? json_number_value(old) == json_number_value(value)
                    : json_equal(old, value);

    if (old && value && !same)
        return FAIL(c->err, IN_FILE(c->path),
                    "the rope settings give two values for %s, of which each version of "
                    "transformers would take another; remove the wrong one",
                    key);
    if (value)
        json_object_set(object, key, value);
    return 0;
}

static int gather_rope_group(const struct hf_config *c, json_t *json, const char *name,
                             json_t *scaling)
{
    json_t *group = json_given(json, name);

    if (group && !json_is_object(group))
        return FAIL(c->err, IN_FILE(c->path), "%s must be an object or null", name);
    for (void *at = json_object_iter(group); at; at = json_object_iter_next(group, at)) {
        const char *key = json_object_iter_key(at);
        json_t *value = json_given(group, key);
        bool outer = same_text(key, "rope_theta") || same_text(key, "partial_rotary_factor");

        if (json_is_object(value) && !json_huge_number(value))
            return FAIL(c->err, IN_FILE(c->path),
                        "%s.%.100s is an object; only one rope for all layers is supported", name,
                        key);
        TRY(settle(c, outer ? json : scaling, same_text(key, "type") ? "rope_type" : key, value));
    }
    json_object_del(json, name);
    return 0;
}

/* Gives the scaling the lengths that transformers takes from beside it. */
static int add_lengths(const struct hf_config *c, json_t *json, const char *type, json_t *scaling)
{
    const char *key = rope_scaling_reads(type, CONTEXT) ? CONTEXT : UNSCALED_CONTEXT;
    json_t *context = json_given(json, c->family->context);

    if (!rope_scaling_reads(type, key))
        return 0;
    if (same_text(key, UNSCALED_CONTEXT)) {
        TRY(settle(c, scaling, key, json_given(json, key)));
        json_object_del(json, key);
        if (json_given(scaling, key))
            return 0;
    }
    json_object_set_new(scaling, key,
                        context ? json_incref(context)
                                : json_integer(family_default_context(c->family)));
    return 0;
}

/* Transformers 4 writes rope_theta and rope_scaling, and 5 rope_parameters. Leaves the first. */
static int gather_rope(struct hf_config *c, json_t *json, json_t *scaling)
{
    const char *key;
    json_t *value;
    void *next;

    TRY(gather_rope_group(c, json, "rope_scaling", scaling));
    TRY(gather_rope_group(c, json, "rope_parameters", scaling));

    const char *type =
        json_given(scaling, "rope_type") ? json_member_text(scaling, "rope_type") : "default";
    json_object_foreach_safe (scaling, next, key, value)
        if (!same_text(key, "rope_type") && !rope_scaling_reads(type, key)) {
            PUSH(c->arena, c->unread, arena_printf(c->arena, "rope_scaling.%s", key));
            json_object_del(scaling, key);
        }
    TRY(add_lengths(c, json, type, scaling));
    if (json_object_size(scaling) > 0)
        json_object_set(json, "rope_scaling", scaling);
    return 0;
}

int hf_config_normalise(struct hf_config *c, json_t *json)
{
    json_t *scaling = json_object();

    resolve_aliases(c->family, json);
    drop_unused_window(json);

    int status = gather_rope(c, json, scaling);
    json_decref(scaling);
    return status;
}
