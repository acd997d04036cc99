/* template_calls.c: the functions, methods, filters and tests that a template may use. */
#include "base/unicode.h"
#include "jinja/template_tree.h"

typedef json_t *builtin(struct rendering *r, const struct call_values *call);

static json_t *raise_exception(struct rendering *r, const struct call_values *call)
{
    return rendering_fail(r, "%s", value_text(r, call->at[0]).text);
}

static json_t *namespace(struct rendering *r, const struct call_values *call)
{
    json_t *made = call->by_name ? call->by_name : value_own(r, json_object());

    PUSH(&r->scratch, r->namespaces, made);
    return made;
}

static json_t *range(struct rendering *r, const struct call_values *call)
{
    json_t *numbers = value_own(r, json_array());
    int64_t start = call->count > 1 ? json_integer_value(call->at[0]) : 0;
    int64_t stop = json_integer_value(call->at[call->count > 1]);
    int64_t step = call->count > 2 ? json_integer_value(call->at[2]) : 1;

    for (int64_t i = start; !r->failed && (step < 0 ? i > stop : i < stop);) {
        json_array_append(numbers, value_own(r, json_integer(i)));
        if (__builtin_add_overflow(i, step, &i))
            break;
    }
    return numbers;
}

/* Python's white space also has the four separators. */
static bool is_stripped(struct rendering *r, int32_t code, const json_t *characters)
{
    struct document set = json_bytes(characters);

    if (!json_is_string(characters))
        return unicode_is_space(code) || (code >= 0x1C && code <= 0x1F);
    for (int64_t at = 0; at < set.size && rendering_spend(r, 1);)
        if (utf8_next(set, &at) == code)
            return true;
    return false;
}

static json_t *strip(struct rendering *r, const struct call_values *call)
{
    struct document text = value_text(r, call->at[0]);
    int64_t begin = 0, end = text.size;

    rendering_spend(r, text.size);
    for (int64_t at = 0;
         call->name[0] != 'r' && at < end && is_stripped(r, utf8_next(text, &at), call->at[1]);)
        begin = at;
    for (int64_t at = end; call->name[0] != 'l' && at > begin &&
                           is_stripped(r, utf8_previous(text, &at), call->at[1]);)
        end = at;
    return value_of_text(r, text_part(text, begin, end));
}

static json_t *has_affix(struct rendering *r, const struct call_values *call)
{
    struct document text = json_bytes(call->at[0]), affix = json_bytes(call->at[1]);

    if (!json_is_string(call->at[1]) || !rendering_spend(r, affix.size))
        return rendering_fail(r, "%s needs a string", call->name);
    if (same_text(call->name, "endswith") && affix.size <= text.size)
        text = text_part(text, text.size - affix.size, text.size);
    return json_boolean(text_starts_with(text, affix));
}

static json_t *split(struct rendering *r, const struct call_values *call)
{
    struct document text = value_text(r, call->at[0]), separator = json_bytes(call->at[1]);
    json_t *parts = value_own(r, json_array());

    if (separator.size == 0 || !rendering_spend(r, text.size))
        return rendering_fail(r, "%s needs a text to look for", call->name);
    for (int64_t at = 0, end = 0; !r->failed && end >= 0; at = end + separator.size) {
        end = text_find(text, at, separator);
        json_array_append(parts, value_of_text(r, text_part(text, at, end < 0 ? text.size : end)));
    }
    return parts;
}

static json_t *join(struct rendering *r, const struct call_values *call)
{
    json_t *items = value_items(r, call->at[0]);
    struct document separator = value_text(r, call->at[1]);
    byte_list out = {0};

    for (size_t i = 0; i < json_array_size(items); i++) {
        struct document text = value_text(r, json_array_get(items, i));

        if (!rendering_spend(r, 16 + separator.size + text.size))
            return NULL;
        bytes_add(&r->scratch, &out, separator.text, i ? separator.size : 0);
        bytes_add(&r->scratch, &out, text.text, text.size);
    }
    return value_of_text(r, text_of_bytes(out));
}

static json_t *replace(struct rendering *r, const struct call_values *call)
{
    return join(r, &(struct call_values){call->name, 2, {split(r, call), call->at[2]}});
}

static json_t *get(struct rendering *r, const struct call_values *call)
{
    json_t *found = value_index(r, call->at[0], call->at[1]);

    return found ? found : call->count > 2 ? call->at[2] : json_null();
}

static json_t *pairs(struct rendering *r, const struct call_values *call)
{
    json_t *list = value_own(r, json_array()), *value;
    const char *key;

    if ((call->at[0] && !json_is_object(call->at[0])) || !value_spend(r, call->at[0]))
        return rendering_fail(r, "items needs a map");
    json_object_foreach (call->at[0], key, value)
        json_array_append_new(list, json_pack("[sO]", key, value));
    return list;
}

static json_t *of_items(struct rendering *r, const struct call_values *call)
{
    json_t *items = value_items(r, call->at[0]);
    size_t count = json_array_size(items);

    if (same_text(call->name, "length"))
        return value_own(r, json_integer((json_int_t)count));
    if (same_text(call->name, "list"))
        return items;
    return json_array_get(items, same_text(call->name, "first") ? 0 : count - 1);
}

static json_t *to_text(struct rendering *r, const struct call_values *call)
{
    return value_of_text(r, value_text(r, call->at[0]));
}

static json_t *to_json(struct rendering *r, const struct call_values *call)
{
    const json_t *indent = json_object_get(call->by_name, "indent");
    size_t understood = (size_t)json_is_integer(indent) +
                        json_is_false(json_object_get(call->by_name, "ensure_ascii"));

    if (json_object_size(call->by_name) > understood)
        return rendering_fail(r, "tojson is supported with indent alone");
    return value_to_json(r, call->at[0], indent ? MAX(json_integer_value(indent), 0) : -1);
}

static json_t *or_default(struct rendering *r, const struct call_values *call)
{
    if (call->at[0] && (value_is_true(call->at[0]) || !value_is_true(call->at[2])))
        return call->at[0];
    return call->count > 1 ? call->at[1] : value_of_text(r, text_of(""));
}

static json_t *test(struct rendering *r, const struct call_values *call)
{
    const json_t *v = call->at[0];
    bool has_items = !v || json_is_string(v) || json_is_array(v) || json_is_object(v);
    const struct {
        const char *name;
        bool holds;
    } tests[] = {
        {"defined", v != NULL},          {"undefined", v == NULL},
        {"none", json_is_null(v)},       {"string", json_is_string(v)},
        {"mapping", json_is_object(v)},  {"iterable", has_items},
        {"sequence", has_items},         {"boolean", json_is_boolean(v)},
        {"true", json_is_true(v)},       {"false", json_is_false(v)},
        {"integer", json_is_integer(v)}, {"number", json_is_number(v) || json_is_boolean(v)},
    };

    for (int i = 0; call->count == 1 && !call->by_name && i < COUNT(tests); i++)
        if (same_text(tests[i].name, call->name))
            return json_boolean(tests[i].holds);
    return rendering_fail(r, "the test \"%s\" is not supported", call->name);
}

static const struct {
    enum term_kind kind;
    const char *name;
    builtin *run;
    int least, most; /* values, with the subject */
} builtins[] = {
    {TERM_FUNCTION, "raise_exception", raise_exception, 1, 1},
    {TERM_FUNCTION, "namespace", namespace, 0, 0},
    {TERM_FUNCTION, "range", range, 1, 3},
    {TERM_METHOD, "strip", strip, 1, 2},
    {TERM_METHOD, "lstrip", strip, 1, 2},
    {TERM_METHOD, "rstrip", strip, 1, 2},
    {TERM_METHOD, "startswith", has_affix, 2, 2},
    {TERM_METHOD, "endswith", has_affix, 2, 2},
    {TERM_METHOD, "split", split, 2, 2},
    {TERM_METHOD, "replace", replace, 3, 3},
    {TERM_METHOD, "get", get, 2, 3},
    {TERM_METHOD, "items", pairs, 1, 1},
    {TERM_FILTER, "trim", strip, 1, 2},
    {TERM_FILTER, "replace", replace, 3, 3},
    {TERM_FILTER, "join", join, 1, 2},
    {TERM_FILTER, "items", pairs, 1, 1},
    {TERM_FILTER, "length", of_items, 1, 1},
    {TERM_FILTER, "list", of_items, 1, 1},
    {TERM_FILTER, "first", of_items, 1, 1},
    {TERM_FILTER, "last", of_items, 1, 1},
    {TERM_FILTER, "string", to_text, 1, 1},
    {TERM_FILTER, "safe", to_text, 1, 1},
    {TERM_FILTER, "tojson", to_json, 1, 1},
    {TERM_FILTER, "default", or_default, 1, 3},
};

json_t *template_call(struct rendering *r, enum term_kind kind, const struct call_values *call)
{
    if (kind == TERM_TEST)
        return test(r, call);
    for (int i = 0; i < COUNT(builtins); i++) {
        builtin *run = builtins[i].run;
        bool on_map = run == get || run == pairs;

        if (builtins[i].kind != kind || !same_text(builtins[i].name, call->name))
            continue;
        if (call->count < builtins[i].least || call->count > builtins[i].most ||
            (call->by_name && run != namespace && run != to_json))
            return rendering_fail(r, "\"%s\" is not supported with these arguments", call->name);
        if (kind == TERM_METHOD &&
            !(on_map ? json_is_object(call->at[0]) : json_is_string(call->at[0])))
            return rendering_fail(r, "\"%s\" needs a %s", call->name, on_map ? "map" : "string");
        return run(r, call);
    }
    return rendering_fail(r, "\"%s\" is not supported", call->name);
}
