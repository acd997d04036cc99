/* chat.c: templates do not say where the answers are. One starts where the prompt for it ends, and
 * runs through the next closing token, which a trial conversation shows. */
#include "corpus/chat.h"

#include <strings.h>

#include "base/encoding.h"
#include "base/file.h"
#include "tokenizer/tokenizer_files.h"

static const struct {
    const char *name, *needs, *source;
} named_templates[] = {
    {"chatml", "<|im_start|>",
     "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
     "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"},
    {"llama3", "<|start_header_id|>",
     "<|begin_of_text|>{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
     "{{ m.content | trim }}<|eot_id|>{% endfor %}{% if add_generation_prompt %}"
     "<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"},
    {"plain", NULL,
     "{% for m in messages %}{{ m.role }}:\n{{ m.content }}"
     "{{ eos_token if m.role == 'assistant' else '\\n' }}{% endfor %}"
     "{% if add_generation_prompt %}assistant:\n{% endif %}"},
};

/* The first added token in the text, or NULL. */
static const struct added_token *first_added(const struct bpe *bpe, struct document text)
{
    int64_t at[2] = {0};
    const struct added_token *raw = added_find(&bpe->added[0], text, &at[0]);
    const struct added_token *normalized = added_find(&bpe->added[1], text, &at[1]);

    return at[0] <= at[1] ? raw : normalized;
}

static int read_template(struct arena *arena, const struct setting *named, struct document *source,
                         struct error *err)
{
    char *text;

    TRY(setting_path(arena, named, &source->name, err));
    if (!strpbrk(named->text, "/."))
        return FAIL(err, named->loc,
                    "the chat template \"%s\" is not known; use chatml, llama3, plain, or the path "
                    "of a Jinja file, or leave data.template out for the tokenizer's own",
                    named->text);
    TRY(file_read_at_most(arena, source->name, named->loc, MIB, &text, &source->size, err));
    TRY(encoding_to_utf8(arena, source->name, &text, &source->size, err));
    source->text = text;
    return 0;
}

int chat_choose_template(struct arena *arena, const struct setting *named,
                         struct tokenizer *tokenizer, struct error *err)
{
    struct document source = {0};
    const char *name, *needs = NULL;

    TRY(setting_text(named, &name, err));
    for (int i = 0; i < COUNT(named_templates); i++)
        if (strcasecmp(name, named_templates[i].name) == 0) {
            source = text_of(named_templates[i].source);
            source.name = named_templates[i].name;
            needs = named_templates[i].needs;
        }
    if (!source.text)
        TRY(read_template(arena, named, &source, err));
    if (!tokenizer->bpe)
        return FAIL(err, named->loc,
                    "data.template needs a tokenizer from a file; set data.tokenizer");
    if (needs && !first_added(tokenizer->bpe, text_of(needs)))
        return FAIL(err, named->loc,
                    "the template %s needs the token %s, which the tokenizer lacks; use \"plain\"",
                    name, needs);
    tokenizer_set_template(arena, tokenizer, source);
    return 0;
}

/* The first `count` messages; with `prompting`, up to where the next answer starts. */
static int render(struct arena *arena, const struct chat *chat, const json_t *row,
                  const json_t *messages, size_t count, bool prompting, struct document *text,
                  struct error *err)
{
    json_t *taken = json_array();
    json_t *variables = json_pack("{sO? sn}", "tools", json_given(row, "tools"), "documents");

    for (size_t i = 0; i < count; i++)
        json_array_append(taken, json_array_get(messages, i));
    EACH (token, chat->bpe->named)
        json_object_set_new(variables, token.name, json_string(token.text));
    json_object_update(variables, json_object_get(row, "chat_template_kwargs"));
    json_object_set_new(variables, "messages", taken);
    json_object_set_new(variables, "add_generation_prompt", json_boolean(prompting));

    int status = template_render(arena, chat->template, variables, text, err);
    json_decref(variables);
    return status;
}

int chat_open(struct arena *arena, const struct tokenizer *tokenizer, struct chat *chat,
              struct error *err)
{
    static const char answer[] = "a-trial-answer";
    struct document text;

    *chat = (struct chat){tokenizer->bpe};
    if (!chat->bpe || !chat->bpe->chat_template.text)
        return FAIL(err, NOWHERE, "the tokenizer has no chat template; %s",
                    chat->bpe ? "train with data.template set to chatml, llama3, plain or a path"
                              : "chat needs a tokenizer from a file");
    TRY(template_parse(arena, chat->bpe->chat_template, &chat->template, err));

    json_t *trial = json_pack("[{ss ss} {ss ss}]", "role", "user", "content", "?", "role",
                              "assistant", "content", answer);
    int status = render(arena, chat, NULL, trial, 2, false, &text, err);
    json_decref(trial);
    TRY(status);

    int64_t at = text_find(text, 0, text_of(answer));
    const struct added_token *closing =
        at < 0 ? NULL : first_added(chat->bpe, text_part(text, at, text.size));
    if (!closing)
        return FAIL(err, IN_FILE(chat->bpe->chat_template.name),
                    "this chat template is not supported: it ends an answer with none of the "
                    "tokenizer's added tokens; name another in data.template");
    chat->closing = *closing;
    return 0;
}

static int check_messages(const json_t *messages, struct error *err)
{
    static const char *const roles[] = {"system", "user", "assistant", "tool", "ipython"};

    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        const json_t *content = json_given(message, "content");
        const char *role = json_member_text(message, "role");
        bool is_known = false;

        for (int k = 0; k < COUNT(roles); k++)
            is_known |= same_text(role, roles[k]);
        if (!is_known)
            return FAIL(err, NOWHERE,
                        "message %zu has the role \"%s\"; each needs a \"role\" of system, user, "
                        "assistant or tool",
                        i + 1, role);
        if (!json_is_string(content) && (content || !json_given(message, "tool_calls")))
            return FAIL(err, NOWHERE, "message %zu needs a string as its \"content\"", i + 1);
    }
    return 0;
}

/* A template that never names one of these would drop it, or print "None" for an answer. */
static int check_shown(const struct chat *chat, const json_t *holder, const char *key,
                       struct error *err)
{
    const json_t *given = json_given(holder, key);

    if (!given || (json_is_array(given) && json_array_size(given) == 0) ||
        text_find(chat->bpe->chat_template, 0, text_of(key)) >= 0)
        return 0;
    return FAIL(err, NOWHERE,
                "the row has \"%s\", which the chat template would leave out; remove them, or "
                "name a template that shows them in data.template",
                key);
}

struct conversation {
    struct arena *arena;
    const struct chat *chat;
    struct encoder *encoder;
    const json_t *row, *messages;
    struct error *err;
    struct document text;
    token_list ids;
    int64_t byte; /* where the last closing token that was passed starts; at first 0 */
    int index;    /* the same place in the ids */
    bool has_passed;
};

static int find_answer(struct conversation *c, size_t message, int64_t *start)
{
    struct document prompt, earlier;

    TRY(render(c->arena, c->chat, c->row, c->messages, message, true, &prompt, c->err));
    for (*start = 0;
         *start < MIN(prompt.size, c->text.size) && prompt.text[*start] == c->text.text[*start];)
        ++*start;
    if (*start == prompt.size && *start >= c->byte)
        return 0;

    /* A prompt may open a thought that earlier answers are written without. */
    while (*start > 0 && (prompt.text[*start] & 0xC0) == 0x80)
        --*start;
    TRY(render(c->arena, c->chat, c->row, c->messages, message, false, &earlier, c->err));
    if (*start >= earlier.size && *start >= c->byte)
        return 0;
    return FAIL(c->err, NOWHERE,
                "the chat template rewrites what comes before message %zu, so its answer cannot be "
                "found; join answers that follow each other",
                message + 1);
}

/* Moves to the next closing token, unless it starts at or after `limit`. */
static bool pass_closing(struct conversation *c, int64_t limit)
{
    const struct added_token *closing = &c->chat->closing;
    int64_t byte = text_find(c->text, c->byte + c->has_passed * closing->text.size, closing->text);
    int index = c->index + c->has_passed;

    while (index < c->ids.count && c->ids.at[index] != closing->id)
        index++;
    if (byte < 0 || byte >= limit || index >= c->ids.count)
        return false;
    c->byte = byte;
    c->index = index;
    c->has_passed = true;
    return true;
}

static int mark_answer(struct conversation *c, size_t message)
{
    const json_t *content = json_object_get(json_array_get(c->messages, message), "content");
    token_list lead = {0};
    int64_t start;

    TRY(find_answer(c, message, &start));
    while (pass_closing(c, start))
        continue;

    /* The answer has the first token that the text before it does not give by itself. */
    int first = c->index;
    TRY(encoder_add(c->arena, c->encoder, text_part(c->text, c->byte, start), &lead, c->err));
    while (first < MIN(c->ids.count, c->index + lead.count) &&
           (c->ids.at[first] & ~ANSWER_BIT) == lead.at[first - c->index])
        first++;
    for (int64_t i = text_count(json_bytes(content), c->chat->closing.text); i >= 0; i--)
        if (!pass_closing(c, c->text.size))
            return FAIL(c->err, NOWHERE, "the chat template does not end message %zu with %s",
                        message + 1, c->chat->closing.text.text);
    for (int i = first; i <= c->index; i++)
        c->ids.at[i] |= ANSWER_BIT;
    return 0;
}

int chat_encode(struct arena *arena, const struct chat *chat, struct encoder *encoder,
                const json_t *row, json_t *messages, size_t first_answer, token_list *ids,
                struct error *err)
{
    struct conversation c = {arena, chat, encoder, row, messages, err};
    size_t count = json_array_size(messages);

    TRY(check_messages(messages, err));
    TRY(check_shown(chat, row, "tools", err));
    for (size_t i = 0; i < count; i++)
        TRY(check_shown(chat, json_array_get(messages, i), "tool_calls", err));
    TRY(render(arena, chat, row, messages, count, false, &c.text, err));
    TRY(encoder_add(arena, encoder, c.text, &c.ids, err));
    for (size_t i = MAX(first_answer, 1); i < count; i++) {
        const json_t *message = json_array_get(messages, i),
                     *weight = json_given(message, "weight");

        if (weight && !(json_is_number(weight) &&
                        (json_number_value(weight) == 0 || json_number_value(weight) == 1)))
            return FAIL(err, NOWHERE, "the \"weight\" of message %zu must be 0 or 1", i + 1);
        if (same_text(json_member_text(message, "role"), "assistant") &&
            (!weight || json_number_value(weight) == 1))
            TRY(mark_answer(&c, i));
    }
    *ids = c.ids;
    return 0;
}

int chat_encode_prompt(struct arena *arena, const struct tokenizer *tokenizer,
                       struct document message, int32_t **ids, int64_t *count, int32_t *stop,
                       struct error *err)
{
    struct encoder encoder = {tokenizer};
    struct document text;
    struct chat chat;
    token_list list = {0};

    TRY(chat_open(arena, tokenizer, &chat, err));

    json_t *messages = json_pack("[{ss so}]", "role", "user", "content",
                                 json_stringn_nocheck(message.text, (size_t)message.size));
    int status = render(arena, &chat, NULL, messages, 1, true, &text, err);
    json_decref(messages);
    if (status == 0 && encoder_add(arena, &encoder, text, &list, err) != 0)
        status = FAIL(err, IN_FILE(message.name), "%s", err->message);
    encoder_close(&encoder);
    *ids = list.at ? list.at : NEW(arena, int32_t);
    *count = list.count;
    *stop = chat.closing.id;
    return status;
}
