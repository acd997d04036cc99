/* variables.c: JSON to objects. This is where the data's strings and numbers get their origin. */
#include <stdlib.h>

#include "jinja/object.h"

/* What is known of a value from its place among the variables. */
struct place {
    bool is_data;
    int message, turn;
};

static const struct place template_text = {.message = NO_MESSAGE, .turn = NO_MESSAGE};

static struct object convert(struct rendering *r, json_t *json, struct place place);

static const struct string *spelled(struct rendering *r, const json_t *json, struct document text,
                                    struct place place)
{
    struct text_span origin = {.datum = json, .message = place.message, .turn = place.turn};

    return place.is_data ? string_of_datum(r, text, origin) : string_of(r, text);
}

static struct object convert_number(struct rendering *r, const json_t *json, struct place place)
{
    const char *huge = json_huge_number(json);
    struct object number = json_is_integer(json) ? object_of_integer(json_integer_value(json))
                           : huge                ? object_of_real(strtod(huge, NULL))
                                                 : object_of_real(json_real_value(json));
    bool has_digits = huge && !ends_with(huge, "Infinity");

    number.string =
        spelled(r, json, has_digits ? text_of(huge) : object_str(r, number)->text, place);
    return number;
}

static struct object convert_object(struct rendering *r, json_t *json, struct place place,
                                    bool is_message)
{
    struct object dict = object_new_dict(r, TYPE_DICT);
    const char *key;
    json_t *member;

    dict.dict->message = is_message ? place.message : NO_MESSAGE;
    json_object_foreach (json, key, member) {
        struct place inner = is_message && same_text(key, "role") ? template_text : place;

        /* Wherever it is written, content is its own message's turn. */
        if (is_message && same_text(key, "content"))
            inner.turn = place.message;
        dict_append(r, dict.dict, object_of_string(string_of(r, text_of(key))),
                    convert(r, member, inner));
    }
    return dict;
}

static struct object convert_array(struct rendering *r, const json_t *json, struct place place,
                                   bool of_messages)
{
    object_list items = {0};

    for (size_t i = 0; i < json_array_size(json) && !r->failed; i++) {
        json_t *item = json_array_get(json, i);

        place.message = of_messages ? (int)i : place.message;
        items_add(r, &items,
                  of_messages && json_is_object(item) ? convert_object(r, item, place, true)
                                                      : convert(r, item, place));
    }
    return object_of_items(r, TYPE_LIST, items);
}

static struct object convert(struct rendering *r, json_t *json, struct place place)
{
    struct object o = NONE;

    rendering_allow(r, json_bytes(json).size);
    if (!rendering_enter(r))
        return UNDEFINED;
    if (json_is_string(json))
        o = object_of_string(spelled(r, json, json_bytes(json), place));
    else if (json_is_number(json) || json_huge_number(json))
        o = convert_number(r, json, place);
    else if (json_is_object(json))
        o = convert_object(r, json, place, false);
    else if (json_is_array(json))
        o = convert_array(r, json, place, false);
    else if (json_is_boolean(json))
        o = object_of_boolean(json_is_true(json));
    rendering_leave(r);
    return o;
}

struct object object_of_json(struct rendering *r, json_t *json)
{
    return convert(r, json, template_text);
}

struct object object_of_variables(struct rendering *r, json_t *variables)
{
    struct object all = object_new_dict(r, TYPE_DICT);
    const char *name;
    json_t *value;

    json_object_foreach (variables, name, value) {
        bool of_messages = same_text(name, "messages") && json_is_array(value);
        struct place place = template_text;

        place.is_data = of_messages || same_text(name, "tools") || same_text(name, "documents");
        dict_append(r, all.dict, object_of_string(string_of(r, text_of(name))),
                    of_messages ? convert_array(r, value, place, true) : convert(r, value, place));
    }
    return all;
}
