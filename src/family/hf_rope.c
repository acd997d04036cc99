/* hf_rope.c: the forms that transformers' releases have given the rope settings. */
#include <stdio.h>

#include "family/hf_config.h"
#include "ops/ops.h"

#define CONTEXT "max_position_embeddings"
#define UNSCALED_CONTEXT "original_max_position_embeddings"
#define PARAMETERS "rope_parameters"
#define SHARE "partial_rotary_factor"

/* A scaling's key, as notes and a family's `ignored` name it. */
static struct label scaling_key(const char *key)
{
    struct label name;

    snprintf(name.text, sizeof name.text, "rope_scaling.%.60s", key);
    return name;
}

/* Puts the value under `key`, unless that holds another. */
static int settle(const struct hf_config *c, json_t *object, const char *key, json_t *value)
{
    if (json_values_differ(json_given(object, key), value))
        return FAIL(c->err, IN_FILE(c->path),
                    "the rope settings give two values for %s, of which each version of "
                    "transformers would take another; remove the wrong one",
                    key);
    if (value)
        json_object_set(object, key, value);
    return 0;
}

/* Turns the type into our word for it, if the family lists those that it takes. */
static int translate_type(const struct hf_config *c, json_t *type)
{
    const struct setting *types = c->family->rope_types;
    name_list words = {0};

    if (!types || !type)
        return 0;
    EACH (known, types->items) {
        if (same_text(known->name, json_bytes(type).text))
            return json_string_set(type, known->text);
        PUSH(c->arena, words, known->name);
    }
    return FAIL(c->err, IN_FILE(c->path), "the rope's type is \"%.100s\"; %s takes only %s",
                json_bytes(type).text, c->family->type, join_choices(c->arena, words));
}

static int check_object(const struct hf_config *c, const json_t *group, const char *name)
{
    return !group || json_is_object(group)
               ? 0
               : FAIL(c->err, IN_FILE(c->path), "%s must be an object or null", name);
}

/* Moves the members of `group`, which may be NULL, to `scaling` or beside it. */
static int gather_group(const struct hf_config *c, const struct family_rope *rope, json_t *group,
                        const char *name, json_t *json, json_t *scaling)
{
    TRY(check_object(c, group, name));
    for (void *at = json_object_iter(group); at; at = json_object_iter_next(group, at)) {
        const char *key = json_object_iter_key(at);
        json_t *value = json_given(group, key);

        if (json_is_object(value) && !json_huge_number(value))
            return FAIL(c->err, IN_FILE(c->path),
                        "%s.%.100s is an object; only one rope for all layers is supported", name,
                        key);
        if (same_text(key, "rope_theta") || same_text(key, SHARE)) {
            TRY(settle(c, json, same_text(key, SHARE) ? key : rope->theta, value));
        } else if (same_text(key, "type") || same_text(key, "rope_type")) {
            TRY(translate_type(c, value));
            TRY(settle(c, scaling, "rope_type", value));
        } else {
            TRY(settle(c, scaling, key, value));
        }
    }
    return 0;
}

/* Copies into the scaling the context lengths that transformers takes from config.json's top level.
 * It takes the original length from there only if all layers have one rope. */
static int add_lengths(const struct hf_config *c, const struct family_rope *rope, json_t *json,
                       const char *type, json_t *scaling)
{
    const struct family_setting *unscaled = family_find_setting(c->family, UNSCALED_CONTEXT);
    json_t *given = json_given(json, c->family->context);
    json_t *context = given ? json_incref(given) : json_integer(family_default_context(c->family));
    int status = 0;

    if (rope_scaling_reads(type, CONTEXT))
        json_object_set(scaling, CONTEXT, context);
    if (rope_scaling_reads(type, UNSCALED_CONTEXT) && !rope->layer_type) {
        if (unscaled && unscaled->dflt && !json_given(json, UNSCALED_CONTEXT))
            json_object_set_new(json, UNSCALED_CONTEXT, json_integer(unscaled->dflt->integer));
        status = settle(c, scaling, UNSCALED_CONTEXT, json_given(json, UNSCALED_CONTEXT));
        json_object_del(json, UNSCALED_CONTEXT);
    }
    if (rope_scaling_reads(type, UNSCALED_CONTEXT) && !json_given(scaling, UNSCALED_CONTEXT))
        json_object_set(scaling, UNSCALED_CONTEXT, context);
    json_decref(context);
    return status;
}

/* Transformers 4 gave a rope without a key of its own the first one's theta. In rope_parameters
 * each stands alone, and has the default if it names none. */
static void default_internal_theta(const struct family *family, const struct family_rope *rope,
                                   json_t *json)
{
    const struct family_setting *own = family_find_setting(family, rope->theta);
    const struct family_setting *first = family_find_setting(family, family->ropes.at[0].theta);

    if (own && own->internal && first && first->dflt && json_given(json, PARAMETERS) &&
        !json_given(json, rope->theta))
        json_object_set_new(json, rope->theta, json_real(first->dflt->real));
}

static int gather_one(struct hf_config *c, const struct family_rope *rope, json_t *json,
                      json_t *scaling)
{
    json_t *parameters = json_given(json, PARAMETERS), *value;
    const char *name = PARAMETERS, *key;
    void *next;

    if (rope->layer_type) {
        parameters = json_given(parameters, rope->layer_type);
        name = arena_printf(c->arena, PARAMETERS ".%s", rope->layer_type);
    }
    TRY(gather_group(c, rope, json_given(json, rope->scaling), rope->scaling, json, scaling));
    TRY(gather_group(c, rope, parameters, name, json, scaling));
    json_object_del(json, rope->scaling);
    default_internal_theta(c->family, rope, json);

    const char *type =
        json_given(scaling, "rope_type") ? json_member_text(scaling, "rope_type") : "default";
    json_object_foreach_safe (scaling, next, key, value) {
        if (same_text(key, "rope_type") || rope_scaling_reads(type, key))
            continue;
        if (!matches_any(c->family->ignored, scaling_key(key).text))
            PUSH(c->arena, c->unread, arena_strdup(c->arena, scaling_key(key).text));
        json_object_del(scaling, key);
    }
    TRY(add_lengths(c, rope, json, type, scaling));
    if (json_object_size(scaling) > 0)
        json_object_set(json, rope->scaling, scaling);
    return 0;
}

static int check_layer_types(const struct hf_config *c, json_t *parameters)
{
    name_list types = {0};

    TRY(check_object(c, parameters, PARAMETERS));
    EACH (rope, c->family->ropes)
        if (rope.layer_type)
            PUSH(c->arena, types, rope.layer_type);
    for (void *at = json_object_iter(parameters); at; at = json_object_iter_next(parameters, at))
        if (types.count && !names_hold(types, json_object_iter_key(at)))
            return FAIL(c->err, IN_FILE(c->path),
                        PARAMETERS " has %.100s, but %s has a rope for each type of layer; put "
                                   "that in %s",
                        json_object_iter_key(at), c->family->type, join_choices(c->arena, types));
    return 0;
}

int hf_rope_gather(struct hf_config *c, json_t *json)
{
    TRY(check_layer_types(c, json_given(json, PARAMETERS)));
    EACH (rope, c->family->ropes) {
        json_t *scaling = json_object();
        int status = gather_one(c, &rope, json, scaling);

        json_decref(scaling);
        TRY(status);
    }
    json_object_del(json, PARAMETERS);
    return 0;
}

/* Keys that we ignore may matter to the rest of a wrapper, as those of a rope over images do. */
static void keep_ignored(const struct family *family, json_t *earlier, json_t *scaling)
{
    for (void *at = json_object_iter(earlier); at; at = json_object_iter_next(earlier, at))
        if (matches_any(family->ignored, scaling_key(json_object_iter_key(at)).text))
            json_object_set(scaling, json_object_iter_key(at), json_object_iter_value(at));
}

/* A scaling that reads the model's context has it beside itself, and so may the original length. */
static void spread_lengths(const struct family *family, json_t *json, json_t *scaling)
{
    if (json_object_get(scaling, CONTEXT))
        json_object_set(json, family->context, json_object_get(scaling, CONTEXT));
    json_object_del(scaling, CONTEXT);
    if (!family_find_setting(family, UNSCALED_CONTEXT))
        json_object_del(json, UNSCALED_CONTEXT);
    else if (json_object_get(scaling, UNSCALED_CONTEXT))
        json_object_set(json, UNSCALED_CONTEXT, json_object_get(scaling, UNSCALED_CONTEXT));
}

/* Gives the rope as transformers 5 has it, and leaves its keys as 4 has them. */
static json_t *spread_one(const struct family *family, const struct family_rope *rope,
                          const json_t *earlier, json_t *json)
{
    json_t *scaling = json_object_get(json, rope->scaling);
    json_t *before = json_object_get(earlier, PARAMETERS);
    const struct family_setting *share = family_find_setting(family, SHARE);

    keep_ignored(family, json_object_get(earlier, rope->scaling), scaling);
    keep_ignored(family, rope->layer_type ? json_object_get(before, rope->layer_type) : before,
                 scaling);
    spread_lengths(family, json, scaling);

    json_t *parameters = json_copy(scaling), *type = json_object_get(parameters, "rope_type");
    json_object_set(parameters, "rope_theta", json_object_get(json, rope->theta));
    if (share && share->vars.count)
        json_object_set(parameters, SHARE, json_object_get(json, SHARE));
    if (family_find_setting(family, UNSCALED_CONTEXT))
        json_object_del(scaling, UNSCALED_CONTEXT);
    if (!same_text(family->rope_type_key, "rope_type")) {
        json_object_del(scaling, "rope_type");
        json_object_set(scaling, family->rope_type_key, type);
    }
    if (same_text(json_bytes(type).text, "default"))
        json_object_set_new(json, rope->scaling, json_null());
    return parameters;
}

/* Transformers 4 and 5 each fall silently back on defaults if they miss their own form. */
void hf_rope_spread(const struct family *family, const json_t *earlier, json_t *json)
{
    json_t *by_type = json_object();

    EACH (rope, family->ropes)
        if (json_object_get(json, rope.theta) &&
            json_is_object(json_object_get(json, rope.scaling)))
            json_object_set_new(rope.layer_type ? by_type : json,
                                rope.layer_type ? rope.layer_type : PARAMETERS,
                                spread_one(family, &rope, earlier, json));
    if (json_object_size(by_type) > 0)
        json_object_set(json, PARAMETERS, by_type);
    json_decref(by_type);
}
