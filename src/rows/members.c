/* members.c: converts a member in place, between JSON text and the value that it spells. */
#include "rows/members.h"

#include "jinja/template.h"

bool json_is_blank(const json_t *value)
{
    return json_is_null(value) ||
           (json_is_string(value) &&
            strspn(json_string_value(value), " \t\r\n") == json_string_length(value));
}

int member_parse_text(json_t *holder, const char *key, struct error *err)
{
    json_t *value = json_object_get(holder, key);
    json_error_t problem;

    if (json_is_string(value) && !json_is_blank(value)) {
        json_t *parsed = json_parse_exact(json_bytes(value), &problem);

        if (!parsed)
            return FAIL(err, NOWHERE, "\"%s\" is a string, and not JSON: %s%s", key, problem.text,
                        strstr(json_string_value(value), "{'") ? "; write it with json.dumps" : "");
        json_object_set_new(holder, key, value = parsed);
    }
    if (json_is_blank(value))
        json_object_del(holder, key);
    return 0;
}

int member_dump_text(struct arena *arena, json_t *holder, const char *key, struct error *err)
{
    struct document text;

    TRY(template_to_json(arena, json_object_get(holder, key), &text, err));
    return json_object_set_new(holder, key, json_stringn_nocheck(text.text, (size_t)text.size));
}

void member_spell_number(struct arena *arena, json_t *holder, const char *key)
{
    const json_t *value = json_object_get(holder, key);

    if (json_is_number(value) || json_huge_number(value))
        member_dump_text(arena, holder, key, &(struct error){0});
}
