/* row.c: documents, prompts with completions, and conversations. */
#include "corpus/row.h"

#include <ctype.h>
#include <stdio.h>

#include "base/text.h"
#include "base/unicode.h"

struct row {
    struct arena *arena;
    const struct recipe *recipe;
    struct encoder *encoder;
    json_t *members;
    token_list *ids;
    struct error *err;
};

struct recipe recipe_make(struct arena *arena, const struct tokenizer *tokenizer, const char *field,
                          bool ends_documents)
{
    struct recipe recipe = {tokenizer, field, ends_documents, tokenizer_end(tokenizer)};
    struct error problem;
    int32_t *newline;
    int64_t count;

    if (!tokenizer->bpe &&
        tokenizer_encode(arena, tokenizer, text_of("\n"), &newline, &count, &problem) == 0)
        recipe.end = *newline;
    if (chat_open(arena, tokenizer, &recipe.chat, &problem) != 0)
        recipe.no_chat = arena_copy(arena, &problem, 1, sizeof problem);
    return recipe;
}

struct document recipe_identity(struct arena *arena, const struct recipe *recipe)
{
    const struct bpe *bpe = recipe->tokenizer->bpe;
    const char *all = recipe->field ? recipe->field : "";

    if (bpe && bpe->chat_template.text && !recipe->field) {
        all = arena_printf(arena, "\n%s", bpe->chat_template.text);
        EACH (token, bpe->named)
            all = arena_printf(arena, "%s %s=%s", all, token.name, token.text);
    }
    return text_of(all);
}

/* The post-processor's tokens, and the end token unless it is the last of them. */
static void add_ending(struct arena *arena, const struct recipe *recipe, bool wants_end,
                       token_list *ids)
{
    token_list after = recipe->tokenizer->bpe ? recipe->tokenizer->bpe->after : (token_list){0};

    ids_add(arena, ids, after.at, after.count);
    if (wants_end && recipe->end != NO_TOKEN &&
        !(after.count > 0 && after.at[after.count - 1] == recipe->end))
        ids_add(arena, ids, &recipe->end, 1);
}

void recipe_end_file(struct arena *arena, const struct recipe *recipe, token_list *ids)
{
    add_ending(arena, recipe, recipe->ends_documents && recipe->tokenizer->bpe, ids);
}

static int end_row(struct row *r, bool wants_end)
{
    if (wants_end && r->recipe->end == NO_TOKEN)
        return FAIL(r->err, NOWHERE, "the tokenizer has no token to end a row with; %s",
                    r->recipe->tokenizer->bpe ? "set eos_token in its tokenizer_config.json"
                                              : "its alphabet needs a newline");
    add_ending(r->arena, r->recipe, wants_end, r->ids);
    return 0;
}

static int refuse_keys(struct row *r)
{
    name_list keys = {0};
    const char *key;
    json_t *value;

    json_object_foreach (r->members, key, value)
        PUSH(r->arena, keys, key);

    const char *has = keys.count ? join_texts(r->arena, keys, ", ") : "no keys";
    if (r->recipe->field)
        return FAIL(r->err, NOWHERE, "the row lacks the field \"%s\"; it has %.300s",
                    r->recipe->field, has);
    return FAIL(r->err, NOWHERE,
                "the row has %.300s; it needs \"text\", or \"prompt\" and \"completion\", or "
                "\"messages\", or a key that data.field (for tokenize, --field) names",
                has);
}

static int encode_document(struct row *r, enum row_kind *kind)
{
    const char *field = r->recipe->field ? r->recipe->field : "text";
    const json_t *text = json_object_get(r->members, field);

    if (!text)
        return refuse_keys(r);
    if (!json_is_string(text) && !json_is_null(text))
        return FAIL(r->err, NOWHERE, "\"%s\" must be a string", field);
    if (json_string_length(text) == 0)
        return 0;
    *kind = ROW_DOCUMENT;
    encoder_add_before(r->arena, r->encoder, r->ids);
    TRY(encoder_add(r->arena, r->encoder, json_bytes(text), r->ids, r->err));
    return end_row(r, r->recipe->ends_documents);
}

/* The two are encoded apart, as they are when the model is prompted. */
static int encode_completion(struct row *r, const json_t *prompt, const json_t *completion,
                             enum row_kind *kind)
{
    int start = r->ids->count;

    if (!json_is_string(prompt) || !json_is_string(completion))
        return FAIL(r->err, NOWHERE,
                    "\"prompt\" and \"completion\" must be two strings, or two lists of messages");
    encoder_add_before(r->arena, r->encoder, r->ids);
    TRY(encoder_add(r->arena, r->encoder, json_bytes(prompt), r->ids, r->err));

    int first = r->ids->count;
    TRY((json_string_length(prompt) ? encoder_add_rest : encoder_add)(
        r->arena, r->encoder, json_bytes(completion), r->ids, r->err));
    if (r->ids->count == first) {
        r->ids->count = start;
        return 0;
    }
    TRY(end_row(r, true));
    for (int i = first; i < r->ids->count; i++)
        r->ids->at[i] |= ANSWER_BIT;
    *kind = ROW_COMPLETION;
    return 0;
}

static int encode_chat(struct row *r, json_t *messages, size_t first_answer, enum row_kind *kind)
{
    struct arena scratch = {0};
    token_list ids = {0};

    if (!json_is_array(messages))
        return FAIL(r->err, NOWHERE, "\"messages\" must be a list");
    if (r->recipe->no_chat)
        return FAIL(r->err, NOWHERE, "%s", r->recipe->no_chat->message);
    if (json_array_size(messages) == 0)
        return 0;

    int status = chat_encode(&scratch, &r->recipe->chat, r->encoder, r->members, messages,
                             first_answer, &ids, r->err);
    EACH (id, ids)
        if (id & ANSWER_BIT)
            *kind = ROW_CHAT;
    if (*kind == ROW_CHAT)
        ids_add(r->arena, r->ids, ids.at, ids.count);
    arena_free(&scratch);
    return status;
}

static bool lacks_answer(const json_t *members)
{
    return !json_object_get(members, "text") &&
           (json_is_null(json_object_get(members, "completion")) ||
            json_is_null(json_object_get(members, "messages")));
}

static int encode_members(struct row *r, enum row_kind *kind)
{
    json_t *messages = json_given(r->members, "messages");
    json_t *prompt = json_given(r->members, "prompt");
    json_t *completion = json_given(r->members, "completion");

    if (!json_is_object(r->members))
        return FAIL(r->err, NOWHERE, "this is no JSON object; JSONL has one on each line");
    if (r->recipe->field || (!messages && !completion && !lacks_answer(r->members)))
        return encode_document(r, kind);
    if (!messages && !completion)
        return 0;
    if (messages)
        return encode_chat(r, messages, 0, kind);
    if (!json_is_array(prompt) || !json_is_array(completion))
        return encode_completion(r, prompt, completion, kind);

    size_t first_answer = json_array_size(prompt);
    json_array_extend(prompt, completion);
    return encode_chat(r, prompt, first_answer, kind);
}

int row_encode(struct arena *arena, const struct recipe *recipe, struct encoder *encoder,
               struct document line, token_list *ids, struct row_outcome *outcome,
               struct error *err)
{
    json_error_t problem;
    int64_t blanks = 0;

    *outcome = (struct row_outcome){ROW_SKIPPED};
    line = utf8_without_mark(line); /* files that were joined keep theirs */
    while (blanks < line.size && isspace((uint8_t)line.text[blanks]))
        blanks++;
    if (blanks == line.size)
        return 0;

    struct row row = {arena, recipe, encoder, json_parse(line, &problem), ids, err};
    if (!row.members)
        return FAIL(
            err, NOWHERE,
            "broken JSON at column %d: %s; JSONL has one whole object on each line, in UTF-8",
            problem.column, problem.text);

    int status = encode_members(&row, &outcome->kind);
    json_decref(row.members);
    return status;
}
