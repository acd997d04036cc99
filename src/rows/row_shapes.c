/* row_shapes.c: data.columns, the choice of a shape, and other projects' forms of a chat. */
#include "rows/row_shapes.h"

#include "readers/format.h"
#include "rows/chat/messages.h"
#include "rows/members.h"
#include "rows/roles.h"

static const struct {
    const char *key;    /* it shows the shape */
    const char *others; /* that only this shape has, between spaces */
} shapes[SHAPES] = {
    [SHAPE_MESSAGES] = {"messages", ""},
    [SHAPE_COMPLETION] = {"completion", " prompt "},
    [SHAPE_TEXT] = {"text", ""},
    [SHAPE_IDS] = {"input_ids", " labels "},
    [SHAPE_SHAREGPT] = {"conversations", ""},
    [SHAPE_ALPACA] = {"output", " instruction input history "},
};

static const char all_keys[] =
    "text prompt completion messages conversations instruction input output history system tools "
    "documents chat_template_kwargs input_ids labels label chosen rejected choices answer";
enum { MOST_COLUMNS = 20 }; /* one for each of those keys */

int columns_read(struct arena *arena, const struct setting *setting, column_list *columns,
                 struct error *err)
{
    if (setting->type != SETTING_GROUP)
        return FAIL(err, setting->loc, "data.columns is a group, as in { prompt = \"question\"; }");
    TRY(setting_check_keys(setting, all_keys, err));
    EACH (member, setting->items) {
        struct column column = {.ours = member->name, .loc = member->loc};

        TRY(setting_text(member, &column.theirs, err));
        PUSH(arena, *columns, column);
    }
    assert(columns->count <= MOST_COLUMNS);
    return 0;
}

name_list columns_keys(struct arena *arena, column_list columns)
{
    name_list keys = {0};

    for (char *rest = arena_strdup(arena, all_keys); rest;)
        PUSH(arena, keys, strsep(&rest, " "));
    EACH (column, columns)
        PUSH(arena, keys, column.theirs);
    return keys;
}

/* All are taken before any is given, so that two may change places. */
static void rename_columns(json_t *row, column_list columns, struct row_outcome *outcome)
{
    json_t *values[MOST_COLUMNS];

    EACH (column, columns)
        values[column_index] = json_incref(json_object_get(row, column.theirs));
    EACH (column, columns)
        json_object_del(row, column.theirs);
    EACH (column, columns)
        if (values[column_index]) {
            outcome->columns |= 1U << column_index;
            json_object_set_new(row, column.ours, values[column_index]);
        }
}

static bool shape_owns(enum row_shape shape, const char *key)
{
    const char *other = strstr(shapes[shape].others, key);

    return same_text(key, shapes[shape].key) ||
           (other && other[-1] == ' ' && other[strlen(key)] == ' ');
}

/* By one of the columns whose bits are in `present`. */
static bool is_named(enum row_shape shape, column_list columns, unsigned present)
{
    EACH (column, columns)
        if (present >> column_index & 1 && shape_owns(shape, column.ours))
            return true;
    return false;
}

enum row_shape row_find_shape(json_t *row, column_list columns, struct row_outcome *outcome)
{
    enum row_shape found = SHAPE_UNKNOWN;
    bool names_any = false;

    rename_columns(row, columns, outcome);
    for (enum row_shape shape = 0; shape < SHAPES; shape++)
        names_any |= is_named(shape, columns, outcome->columns);
    for (enum row_shape shape = 0; shape < SHAPES; shape++) {
        const json_t *value = json_object_get(row, shapes[shape].key);

        if (!value || (names_any && !is_named(shape, columns, outcome->columns)) ||
            (shape == SHAPE_ALPACA && !json_object_get(row, "instruction")))
            continue;
        if (found > SHAPES)
            found = json_is_null(value) ? SHAPE_EMPTY : shape;
        else if (shape != SHAPE_TEXT && !json_is_null(value))
            remark(outcome, REMARK_SECOND_SHAPE);
    }
    return found;
}

const char *row_shape_key(enum row_shape shape)
{
    return shapes[shape].key;
}

static bool has_value(const json_t *row, const char *key)
{
    const json_t *value = json_given(row, key);

    return json_is_string(value) ? json_string_length(value) > 0
                                 : value && (!json_is_array(value) || json_array_size(value) > 0);
}

/* A string or a list of parts. Anything else under that name is a column of the file's own. */
static bool has_system_text(const json_t *row)
{
    const json_t *system = json_object_get(row, "system");

    return json_string_length(system) > 0 || json_array_size(system) > 0;
}

static bool shape_reads(enum row_shape shape, bool is_chat, const char *key)
{
    for (enum row_shape owner = 0; owner < SHAPES; owner++)
        if (shape_owns(owner, key))
            return owner == shape;
    return same_text(key, "label") ? shape != SHAPE_TEXT : is_chat;
}

bool row_has_unread_key(const json_t *row, enum row_shape shape, bool is_chat, column_list columns)
{
    EACH (column, columns)
        if (has_value(row, column.ours) && !shape_reads(shape, is_chat, column.ours))
            return true;
    return shape == SHAPE_COMPLETION && !is_chat &&
           (has_system_text(row) || has_value(row, "tools"));
}

bool is_message(const json_t *value)
{
    return (json_object_get(value, "role") &&
            (json_object_get(value, "content") || json_object_get(value, "tool_calls"))) ||
           (json_object_get(value, "from") && json_object_get(value, "value"));
}

/* pandas writes Python's spelling of a list, which is taken for one here so that it is refused, and
 * not learned as it stands. */
bool is_message_list(const json_t *value)
{
    struct document text = json_bytes(value);

    if (starts_with(text.text, "[{'"))
        return strstr(text.text, "'role': '") && strstr(text.text, "'content': ");
    if (!looks_like_json(text))
        return json_is_array(value);

    json_t *list = json_parse(text, &(json_error_t){0});
    bool is_list = is_message(json_array_get(list, 0));
    json_decref(list);
    return is_list;
}

bool row_is_chat(const json_t *row, enum row_shape shape)
{
    if (shape == SHAPE_COMPLETION)
        return is_message_list(json_object_get(row, "prompt")) &&
               is_message_list(json_object_get(row, "completion"));
    return shape != SHAPE_TEXT && shape != SHAPE_IDS;
}

static json_t *message_of(const char *role, json_t *content)
{
    return json_pack("{ss sO}", "role", role, "content", content);
}

static int need_text(struct arena *arena, json_t *row, const char *key, struct error *err)
{
    member_spell_number(arena, row, key);
    return json_given(row, key) && !json_is_string(json_object_get(row, key))
               ? FAIL(err, NOWHERE, "\"%s\" must be a string", key)
               : 0;
}

static int add_alpaca(struct arena *arena, json_t *row, json_t *messages, struct error *err)
{
    TRY(need_text(arena, row, "instruction", err));
    TRY(need_text(arena, row, "input", err));
    TRY(need_text(arena, row, "output", err));
    TRY(member_parse_text(row, "history", err));

    const json_t *history = json_object_get(row, "history");
    if (history && !json_is_array(history))
        return FAIL(err, NOWHERE, "\"history\" must be a list of [question, answer] pairs");
    for (size_t i = 0; i < json_array_size(history); i++) {
        const json_t *pair = json_array_get(history, i);

        if (json_array_size(pair) != 2)
            return FAIL(err, NOWHERE, "item %zu of \"history\" must be a [question, answer] pair",
                        i + 1);
        json_array_append_new(messages, message_of("user", json_array_get(pair, 0)));
        json_array_append_new(messages, message_of("assistant", json_array_get(pair, 1)));
    }

    struct document instruction = json_bytes(json_object_get(row, "instruction"));
    struct document input = json_bytes(json_object_get(row, "input"));
    json_array_append_new(messages,
                          json_pack("{ss ss%+%+%}", "role", "user", "content", instruction.text,
                                    (size_t)instruction.size, "\n", (size_t)(input.size > 0),
                                    input.text, (size_t)input.size));
    json_array_append_new(messages, message_of("assistant", json_object_get(row, "output")));
    return 0;
}

/* A message with `from` and `value`. Any other is left as it is. */
static int translate_sharegpt(json_t *message, struct error *err)
{
    const char *from = json_member_text(message, "from");

    if (!*from || json_given(message, "role"))
        return 0;

    const char *usual = role_meant_by(from);
    json_object_set_new(message, "role", json_string(usual ? usual : from));
    if (role_is_spelled(from, "function_call")) { /* its value is one call, or a list of them */
        TRY(member_parse_text(message, "value", err));

        json_t *value = json_object_get(message, "value"), *calls = json_array();
        for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : 1); i++)
            json_array_append_new(
                calls, typed_function(json_is_array(value) ? json_array_get(value, i) : value));
        json_object_set_new(message, "tool_calls", calls);
    } else {
        json_object_set(message, "content", json_object_get(message, "value"));
    }
    json_object_del(message, "from");
    json_object_del(message, "value");
    return 0;
}

static int add_list(json_t *row, const char *key, json_t *messages, struct error *err)
{
    TRY(member_parse_text(row, key, err));

    json_t *list = json_object_get(row, key);
    if (list && !json_is_array(list))
        return FAIL(err, NOWHERE, "\"%s\" must be a list of messages", key);
    for (size_t i = 0; i < json_array_size(list); i++)
        TRY(translate_sharegpt(json_array_get(list, i), err));
    json_array_extend(messages, list);
    return 0;
}

static int add_messages(struct arena *arena, json_t *row, enum row_shape shape, json_t *messages,
                        size_t *first_answer, struct error *err)
{
    *first_answer = 0;
    if (shape == SHAPE_COMPLETION) {
        TRY(add_list(row, "prompt", messages, err));
        *first_answer = json_array_size(messages);
    }
    TRY(shape == SHAPE_ALPACA ? add_alpaca(arena, row, messages, err)
                              : add_list(row, shapes[shape].key, messages, err));

    if (has_system_text(row) && json_array_size(messages) > 0 &&
        !same_text(message_role(messages, 0), "system")) {
        json_array_insert_new(messages, 0, message_of("system", json_object_get(row, "system")));
        ++*first_answer;
    }
    return 0;
}

int row_make_messages(struct arena *arena, json_t *row, enum row_shape shape, size_t *first_answer,
                      struct error *err)
{
    json_t *messages = json_array();
    int status = add_messages(arena, row, shape, messages, first_answer, err);

    json_object_set_new(row, "messages", messages);
    return status;
}
