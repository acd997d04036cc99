/* chat.c: renders a conversation once, and decides which of its answers count. */
#include "rows/chat.h"

#include "rows/chat/answers.h"
#include "rows/chat/messages.h"
#include "rows/chat/omissions.h"
#include "rows/roles.h"
#include "text/unicode.h"

int chat_open(struct arena *arena, const struct tokenizer *tokenizer, struct chat *chat,
              struct error *err)
{
    const struct bpe *bpe = tokenizer->bpe;

    if (!bpe || !bpe->chat_template.text)
        return FAIL(err, NOWHERE, "the tokenizer has no chat template; %s",
                    bpe ? "train with data.template set to chatml, llama3, plain or a path"
                        : "chat needs a tokenizer from a file");
    *chat = (struct chat){0};
    TRY(chat_format_open(arena, tokenizer, bpe->chat_template, false, &chat->plain, err));
    chat->with_tools = chat->plain;
    if (bpe->tool_template.text &&
        chat_format_open(arena, tokenizer, bpe->tool_template, true, &chat->with_tools, err) != 0)
        chat->no_tools = arena_copy(arena, err, 1, sizeof *err);
    return 0;
}

struct conversation {
    struct arena *arena;
    const struct chat_format *format;
    json_t *row, *messages;
    int count;
    struct answer *answers; /* by message */
    struct row_outcome *outcome;
    struct error *err;
};

/* Without this, rows that call the assistant "gpt" or "model" would only be skipped. */
static int check_roles(const struct conversation *c)
{
    bool has_answer = false;
    int odd = -1;

    for (int i = 0; i < c->count; i++) {
        const char *role = message_role(c->messages, (size_t)i), *meant = role_meant_by(role);

        has_answer |= same_text(role, "assistant");
        if (role_is_common(role))
            continue;
        odd = i;
        if (meant && !same_text(meant, "tool")) /* GLM's templates say "observation" */
            remark(c->outcome, REMARK_ROLE_MISSPELLED);
    }
    if (has_answer || odd < 0)
        return 0;
    return FAIL(c->err, NOWHERE,
                "message %d has the role \"%s\", and none has the role assistant, whose messages "
                "are the answers",
                odd + 1, message_role(c->messages, (size_t)odd));
}

/* Whether a flag of axolotl's, ms-swift's or torchtune's says so of its being in the loss. */
static bool is_flagged(const json_t *message, bool counts)
{
    const json_t *flag = json_boolean(counts); /* Jansson has one true and one false */

    return json_object_get(message, "train") == flag ||
           json_object_get(message, "training") == flag ||
           json_object_get(message, "loss") == flag ||
           json_object_get(message, "masked") == json_boolean(!counts);
}

static int choose_answers(struct conversation *c, size_t first_answer)
{
    for (size_t i = 0; i < (size_t)c->count; i++) {
        const json_t *message = json_array_get(c->messages, i);
        const json_t *given = json_object_get(message, "weight");
        bool is_answer = same_text(message_role(c->messages, i), "assistant");
        double weight = json_is_number(given)           ? json_number_value(given)
                        : !given || json_is_true(given) ? 1
                        : json_is_false(given)          ? 0
                                                        : -1;

        if (json_object_get(message, "train_detail") || (!is_answer && is_flagged(message, true)))
            remark(c->outcome, REMARK_MASK_UNREAD);
        if (i < MAX(first_answer, 1))
            continue;
        if (weight != 0 && weight != 1)
            return FAIL(c->err, NOWHERE, "the \"weight\" of message %zu must be 0 or 1", i + 1);
        c->answers[i].counts = is_answer && weight == 1 && !is_flagged(message, false);
    }
    return 0;
}

static void follow_markers(struct conversation *c, const struct rendered *rendered)
{
    bool *is_marked = NEW_ARRAY(c->arena, bool, c->count);

    for (int i = 0; i < rendered->span_count; i++)
        if (rendered->spans[i].is_generated && rendered->spans[i].turn != NO_MESSAGE)
            is_marked[rendered->spans[i].turn] = true;
    for (int i = 0; i < c->count; i++)
        if (c->answers[i].counts && !is_marked[i]) {
            c->answers[i].counts = false;
            remark(c->outcome, REMARK_ANSWER_UNMARKED);
        }
}

/* A generation prompt may depend on the row's settings and on who spoke last. One is rendered for
 * each kind of speaker, so that the work stays linear in the turns. Where the template refuses to
 * prompt, as some do after an answer, the trial's serves. */
static void render_prompts(struct conversation *c)
{
    static const char *const speakers[] = {"user", "assistant", "system"};
    const struct rendered *prompts[COUNT(speakers) + 1] = {0};

    for (int i = 1; i < c->count; i++) {
        int kind = 0;

        if (!c->answers[i].counts)
            continue;
        while (kind < COUNT(speakers) &&
               !same_text(message_role(c->messages, (size_t)i - 1), speakers[kind]))
            kind++;
        if (!prompts[kind]) {
            struct rendered *own = NEW(c->arena, struct rendered);
            int status =
                chat_render(c->arena, c->format, c->row, (size_t)i, true, own, &(struct error){0});

            prompts[kind] = status == 0 ? own : &c->format->prompt;
        }
        c->answers[i].prompt = prompts[kind];
    }
}

static void remark_on_ending(struct conversation *c)
{
    int last = c->count - 1;

    while (last > 0 && !c->answers[last].counts)
        last--;
    if (last > 0 && !c->answers[last].is_ended)
        remark(c->outcome, REMARK_ANSWER_UNENDED);
}

int chat_encode(struct arena *arena, const struct chat *chat, struct encoder *encoder, json_t *row,
                size_t first_answer, token_list *ids, struct row_outcome *outcome,
                struct error *err)
{
    struct conversation c = {.arena = arena, .row = row, .outcome = outcome, .err = err};
    struct rendered rendered;
    struct placed_text placed;

    TRY(chat_prepare_tools(row, outcome, err));
    if (json_object_get(row, "tools") && chat->no_tools)
        return FAIL(err, NOWHERE, "%s", chat->no_tools->message);
    c.format = json_object_get(row, "tools") ? &chat->with_tools : &chat->plain;
    c.messages = json_object_get(row, "messages");
    c.count = (int)json_array_size(c.messages);
    c.answers = NEW_ARRAY(arena, struct answer, c.count);
    TRY(chat_prepare_messages(arena, c.format, row, outcome, err));
    TRY(check_roles(&c));
    TRY(choose_answers(&c, first_answer));

    TRY(chat_render(arena, c.format, row, (size_t)c.count, false, &rendered, err));
    TRY(chat_find_omissions(arena, c.format, row, &rendered, outcome, err));
    if (template_marks_generation(c.format->template))
        follow_markers(&c, &rendered);
    render_prompts(&c);

    TRY(place_tokens(arena, encoder, rendered, &placed, err));
    mark_answers(arena, &placed, c.format, c.answers, c.count);
    remark_on_ending(&c);
    if (drop_doubled_tokens(&placed, c.format))
        remark(outcome, REMARK_TOKEN_DOUBLED);
    *ids = placed.ids;
    return 0;
}

static bool leaves_out_system(const json_t *messages, const struct rendered *rendered)
{
    const json_t *content = json_object_get(json_array_get(messages, 0), "content");
    const char *text = json_bytes(content).text;

    if (!same_text(message_role(messages, 0), "system") || !text[strspn(text, " \t\r\n")])
        return false;
    for (int i = 0; i < rendered->span_count; i++)
        if (rendered->spans[i].datum == content)
            return false;
    return true;
}

int chat_encode_messages(struct arena *arena, const struct chat *chat, json_t *messages,
                         token_list *ids, struct error *err)
{
    struct encoder encoder = {.tokenizer = chat->plain.tokenizer};
    struct arena scratch = {0};
    struct rendered rendered;
    json_t *row = json_pack("{sO}", "messages", messages);
    int status =
        chat_render(&scratch, &chat->plain, row, json_array_size(messages), true, &rendered, err);

    if (status == 0 && leaves_out_system(messages, &rendered))
        status =
            FAIL(err, NOWHERE,
                 "the chat template leaves out the system message; put its text in the user's");
    if (status == 0)
        status = encoder_add(arena, &encoder, rendered.text, ids, err);
    encoder_close(&encoder);
    json_decref(row);
    arena_free(&scratch);
    return status;
}

int chat_encode_prompt(struct arena *arena, const struct tokenizer *tokenizer,
                       struct document message, int32_t **ids, int64_t *count, int32_t *stop,
                       struct error *err)
{
    struct chat chat;
    token_list list = {0};

    TRY(chat_open(arena, tokenizer, &chat, err));
    if (utf8_valid_length(message) < message.size)
        return FAIL(err, IN_FILE(message.name), "the text is not UTF-8");

    json_t *messages =
        json_pack("[{ss ss%}]", "role", "user", "content", message.text, (size_t)message.size);
    int status = chat_encode_messages(arena, &chat, messages, &list, err);
    json_decref(messages);
    *ids = list.at ? list.at : NEW(arena, int32_t);
    *count = list.count;
    *stop = chat.plain.closing;
    return status;
}
