/* format.c: renders conversations, and puts a template through its trials. */
#include "rows/chat/format.h"

#include "base/text.h"
#include "rows/chat/answers.h"

static const char *const trial_roles[] = {"user", "assistant", "system", "tool"};

int chat_render(struct arena *arena, const struct chat_format *format, const json_t *row,
                size_t count, bool prompting, struct rendered *rendered, struct error *err)
{
    json_t *taken = json_array();
    json_t *variables = json_pack("{sO? sO?}", "tools", json_object_get(row, "tools"), "documents",
                                  json_object_get(row, "documents"));

    for (size_t i = 0; i < count; i++)
        json_array_append(taken, json_array_get(json_object_get(row, "messages"), i));
    EACH (token, format->tokenizer->bpe->named)
        json_object_set_new(variables, token.name, json_string(token.text));
    json_object_update(variables, json_object_get(row, "chat_template_kwargs"));
    json_object_set_new(variables, "messages", taken);
    json_object_set_new(variables, "add_generation_prompt", json_boolean(prompting));

    int status = template_render(arena, format->template, variables, rendered, err);
    json_decref(variables);
    return status;
}

struct trial {
    struct arena arena;
    struct chat_format *format;
    bool is_for_tools;
    json_t *row, *messages;
    struct rendered rendered;
};

/* Starts a conversation with a user's question. */
static void trial_begin(struct trial *t, bool has_tools)
{
    json_decref(t->row);
    arena_free(&t->arena);
    t->messages = json_pack("[{ss ss}]", "role", "user", "content", "Question");
    t->row = json_pack("{so}", "messages", t->messages);
    if (has_tools || t->is_for_tools)
        json_object_set_new(t->row, "tools",
                            json_pack("[{ss s{ss ss s{ss s{s{ss ss}} s[s]}}}]", "type", "function",
                                      "function", "name", "f", "description", "F", "parameters",
                                      "type", "object", "properties", "x", "type", "string",
                                      "description", "X", "required", "x"));
}

static json_t *trial_add(struct trial *t, const char *role)
{
    json_t *message = json_pack("{ss ss}", "role", role, "content", "Text");

    json_array_insert_new(t->messages, same_text(role, "system") ? 0 : json_array_size(t->messages),
                          message);
    return message;
}

/* Mistral's templates want an id of nine characters. Gives the function. */
static json_t *trial_add_call(struct trial *t, enum no_content content, bool arguments_as_text)
{
    json_t *message = trial_add(t, "assistant");
    json_t *function =
        json_pack("{ss so}", "name", "f", "arguments",
                  arguments_as_text ? json_string("{\"x\": \"y\"}") : json_pack("{ss}", "x", "y"));

    json_object_set_new(message, "content",
                        content == NO_CONTENT_EMPTY ? json_string("") : json_null());
    if (content == NO_CONTENT_ABSENT)
        json_object_del(message, "content");
    json_object_set_new(
        message, "tool_calls",
        json_pack("[{ss ss so}]", "id", "123456789", "type", "function", "function", function));
    return function;
}

/* A template may refuse a trial and still take the user's rows. */
static bool trial_renders(struct trial *t, bool prompting)
{
    return chat_render(&t->arena, t->format, t->row, json_array_size(t->messages), prompting,
                       &t->rendered, &(struct error){0}) == 0;
}

static bool trial_shows(const struct trial *t, const json_t *datum)
{
    for (int i = 0; datum && i < t->rendered.span_count; i++)
        if (t->rendered.spans[i].datum == datum)
            return true;
    return false;
}

static bool try_parts(struct trial *t, const char *role)
{
    json_t *part = json_pack("{ss ss}", "type", "text", "text", "Text");

    trial_begin(t, false);
    if (same_text(role, "tool"))
        trial_add_call(t, t->format->no_content, t->format->wants_arguments_as_text);

    json_t *message = same_text(role, "user") ? json_array_get(t->messages, 0) : trial_add(t, role);
    json_object_set_new(message, "content", json_pack("[o]", part));
    if (same_text(role, "tool"))
        json_object_set_new(message, "tool_call_id", json_string("123456789"));
    return trial_renders(t, false) && trial_shows(t, json_object_get(part, "text")) &&
           !trial_shows(t, json_object_get(part, "type"));
}

/* The first way in which the call is shown, or else the first that renders at all. transformers'
 * own comes first. */
static void try_calls(struct trial *t)
{
    bool has_rendered = false;

    for (int way = 0; way < 2 * NO_CONTENT_WAYS; way++) {
        enum no_content content = (enum no_content)(way % NO_CONTENT_WAYS);
        bool as_text = way >= NO_CONTENT_WAYS;

        trial_begin(t, true);

        const json_t *arguments = json_object_get(trial_add_call(t, content, as_text), "arguments");
        if (!trial_renders(t, false))
            continue;

        bool is_shown = trial_shows(t, as_text ? arguments : json_object_get(arguments, "x"));
        if (is_shown || !has_rendered) {
            t->format->no_content = content;
            t->format->wants_arguments_as_text = as_text;
        }
        if (is_shown)
            return;
        has_rendered = true;
    }
}

static void try_tokens(struct arena *arena, struct trial *t)
{
    struct encoder encoder = {.tokenizer = t->format->tokenizer};
    struct placed_text placed;

    trial_begin(t, false);
    if (trial_renders(t, true) &&
        place_tokens(&t->arena, &encoder, t->rendered, &placed, &(struct error){0}) == 0) {
        t->format->prompt = t->rendered;
        t->format->opening = find_opening(&placed);
        arena_adopt(arena, &t->arena);
    }
    /* Some templates close an answer only when a second question follows it. */
    for (int i = 1; i <= 2 && t->format->closing == NO_TOKEN; i++) {
        trial_add(t, trial_roles[i % 2]);
        if (trial_renders(t, false) &&
            place_tokens(&t->arena, &encoder, t->rendered, &placed, &(struct error){0}) == 0)
            t->format->closing = find_closing(&placed, t->format);
    }
    encoder_close(&encoder);
}

int chat_format_open(struct arena *arena, const struct tokenizer *tokenizer, struct document source,
                     bool is_for_tools, struct chat_format *format, struct error *err)
{
    struct trial trial = {.format = format, .is_for_tools = is_for_tools};

    *format = (struct chat_format){.tokenizer = tokenizer,
                                   .source = source,
                                   .prompt = {.text = text_of("")},
                                   .opening = NO_TOKEN,
                                   .closing = NO_TOKEN};
    TRY(template_parse(arena, source, &format->template, err));
    try_tokens(arena, &trial);
    try_calls(&trial);
    for (int i = 0; i < COUNT(trial_roles); i++)
        format->reads_parts |= (unsigned)try_parts(&trial, trial_roles[i]) << i;
    json_decref(trial.row);
    arena_free(&trial.arena);
    return 0;
}

bool chat_format_reads_parts(const struct chat_format *format, const char *role)
{
    int i = COUNT(trial_roles) - 1;

    while (i > 0 && !same_text(trial_roles[i], role))
        i--;
    return format->reads_parts >> i & 1;
}
