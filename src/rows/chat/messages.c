/* messages.c: nulls, JSON text, lists of parts, and the names of reasoning. */
#include "rows/chat/messages.h"

#include "rows/members.h"

json_t *typed_function(json_t *function)
{
    return json_pack("{ss sO}", "type", "function", "function", function);
}

/* Makes the member a list of objects, from one object, or from JSON text for the list or for each
 * item. An empty list goes. */
static int need_objects(json_t *holder, const char *key, struct error *err)
{
    TRY(member_parse_text(holder, key, err));

    json_t *list = json_object_get(holder, key);
    if (json_is_object(list))
        json_object_set_new(holder, key, list = json_pack("[O]", list));
    if (list && !json_is_array(list))
        return FAIL(err, NOWHERE, "\"%s\" must be a list", key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (json_is_string(json_array_get(list, i)))
            json_array_set_new(
                list, i, json_parse_exact(json_bytes(json_array_get(list, i)), &(json_error_t){0}));
        if (!json_is_object(json_array_get(list, i)))
            return FAIL(err, NOWHERE, "item %zu of \"%s\" must be a JSON object", i + 1, key);
    }
    if (json_array_size(list) == 0)
        json_object_del(holder, key);
    return 0;
}

/* OpenAI's older form. Under that name, anything else is a column of the file's own. */
static void take_functions_as_tools(json_t *row)
{
    member_parse_text(row, "functions", &(struct error){0});

    const json_t *functions = json_object_get(row, "functions");
    if (json_given(row, "tools") || !json_object_get(json_array_get(functions, 0), "name"))
        return;

    json_t *tools = json_array();
    for (size_t i = 0; i < json_array_size(functions); i++)
        json_array_append_new(tools, typed_function(json_array_get(functions, i)));
    json_object_set_new(row, "tools", tools);
}

int chat_prepare_tools(json_t *row, struct row_outcome *outcome, struct error *err)
{
    take_functions_as_tools(row);
    if (json_drop_nulls(json_object_get(row, "tools")) > 0)
        remark(outcome, REMARK_NULL_ARGUMENT);
    TRY(need_objects(row, "tools", err));

    const json_t *tools = json_object_get(row, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++)
        TRY(member_parse_text(function_of(json_array_get(tools, i)), "parameters", err));
    member_parse_text(row, "documents", &(struct error){0});

    json_t *documents = json_object_get(row, "documents");
    if (json_is_object(json_array_get(documents, 0))) /* else it is a column of the file's own */
        json_drop_nulls(documents);
    else
        json_object_del(row, "documents");
    TRY(member_parse_text(row, "chat_template_kwargs", err));

    json_t *kwargs = json_object_get(row, "chat_template_kwargs");
    if (kwargs && !json_is_object(kwargs))
        return FAIL(err, NOWHERE, "\"chat_template_kwargs\" must be an object");
    json_drop_nulls(kwargs);
    return 0;
}

/* Arguments that are no JSON object, such as a program, stay as they are. */
static int prepare_arguments(struct arena *arena, const struct chat_format *format,
                             json_t *function, struct error *err)
{
    const json_t *arguments = json_object_get(function, "arguments");
    const char *text = json_bytes(arguments).text;

    if (json_object_get(function, "name") && (!arguments || json_is_blank(arguments)))
        json_object_set_new(function, "arguments", json_object());
    else if (!format->wants_arguments_as_text && text[strspn(text, " \t\r\n")] == '{')
        TRY(member_parse_text(function, "arguments", err));
    if (format->wants_arguments_as_text && json_is_object(json_object_get(function, "arguments")))
        TRY(member_dump_text(arena, function, "arguments", err));
    return 0;
}

/* Gives 0 for a list of anything else, which a tool may have answered with. */
static int count_text_parts(const json_t *content, bool is_tools, size_t *count, struct error *err)
{
    for (*count = 0; *count < json_array_size(content); ++*count) {
        const json_t *part = json_array_get(content, *count);
        const char *type = json_member_text(part, "type");

        if (json_is_string(json_object_get(part, "text")) &&
            (ends_with(type, "text") || (!*type && !is_tools)))
            continue;
        if (is_tools && !strstr(type, "image") && !strstr(type, "audio") && !strstr(type, "video"))
            break;
        if (!json_is_string(part))
            return FAIL(err, NOWHERE,
                        "part %zu of its content is %s%s, and only text can be trained on",
                        *count + 1, *type ? "of the type " : "without \"text\"", type);
    }
    return 0;
}

static int prepare_parts(struct arena *arena, const struct chat_format *format, json_t *message,
                         struct error *err)
{
    const char *role = json_member_text(message, "role");
    json_t *content = json_object_get(message, "content");
    byte_list all = {0};
    size_t count;

    TRY(count_text_parts(content, same_text(role, "tool") || same_text(role, "ipython"), &count,
                         err));
    if (count < json_array_size(content))
        return 0;
    for (size_t i = 0; i < count; i++) {
        json_t *part = json_array_get(content, i);
        json_t *text = json_is_string(part) ? part : json_object_get(part, "text");

        bytes_add(arena, &all, json_string_value(text), (int64_t)json_string_length(text));
        json_array_set_new(content, i, json_pack("{ss sO}", "type", "text", "text", text));
    }
    if (count == 0 || !chat_format_reads_parts(format, role))
        json_object_set_new(message, "content",
                            json_stringn_nocheck(text_of_bytes(all).text, (size_t)all.count));
    return 0;
}

/* As transformers does: most templates read the first name, and gpt-oss's the second. */
static bool alias_reasoning(json_t *message)
{
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    json_t *reasoning = NULL;

    for (int i = 0; !reasoning && i < COUNT(names); i++)
        reasoning = json_object_get(message, names[i]);
    for (int i = 0; reasoning && i < 2; i++)
        if (!json_object_get(message, names[i]))
            json_object_set(message, names[i], reasoning);
    return reasoning != NULL;
}

static int prepare_calls(struct arena *arena, const struct chat_format *format, json_t *message,
                         struct row_outcome *outcome, struct error *err)
{
    json_t *calls = json_object_get(message, "tool_calls");

    for (size_t i = 0; i < json_array_size(calls); i++)
        if (json_drop_nulls(json_object_get(function_of(json_array_get(calls, i)), "arguments")) >
            0)
            remark(outcome, REMARK_NULL_ARGUMENT);
    json_drop_nulls(message);
    if (!json_object_get(message, "tool_calls") && json_object_get(message, "function_call")) {
        TRY(member_parse_text(message, "function_call", err)); /* OpenAI's older form */
        json_object_set_new(
            message, "tool_calls",
            json_pack("[o]", typed_function(json_object_get(message, "function_call"))));
    }
    TRY(need_objects(message, "tool_calls", err));
    calls = json_object_get(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++)
        TRY(prepare_arguments(arena, format, function_of(json_array_get(calls, i)), err));
    return 0;
}

static int prepare_message(struct arena *arena, const struct chat_format *format, json_t *message,
                           struct row_outcome *outcome, struct error *err)
{
    if (!*json_member_text(message, "role"))
        return FAIL(err, NOWHERE,
                    "it must be an object with a \"role\", such as user or assistant");
    TRY(prepare_calls(arena, format, message, outcome, err));
    member_spell_number(arena, message, "content");

    bool has_reasoning = alias_reasoning(message),
         has_calls = json_object_get(message, "tool_calls");
    const json_t *content = json_object_get(message, "content");
    const char *role = json_member_text(message, "role");
    if (json_is_array(content))
        return prepare_parts(arena, format, message, err);
    if (content
            ? !json_is_string(content) && (same_text(role, "user") || same_text(role, "assistant"))
            : !has_calls && !has_reasoning)
        return FAIL(err, NOWHERE, "it needs a string or a list of text parts as its \"content\"");
    if (!content && (!has_calls || format->no_content != NO_CONTENT_ABSENT))
        json_object_set_new(message, "content",
                            has_calls && format->no_content == NO_CONTENT_NULL ? json_null()
                                                                               : json_string(""));
    return 0;
}

int chat_prepare_messages(struct arena *arena, const struct chat_format *format, json_t *row,
                          struct row_outcome *outcome, struct error *err)
{
    const json_t *messages = json_object_get(row, "messages");

    for (size_t i = 0; i < json_array_size(messages); i++)
        if (prepare_message(arena, format, json_array_get(messages, i), outcome, err) != 0)
            return FAIL(err, NOWHERE, "message %zu: %s", i + 1, err->message);
    return 0;
}
