/* chat_history.c: the template renders the whole chat anew for each answer, since many write the
 * earlier answers otherwise than the last. */
#include "generate/chat_history.h"

#include "text/unicode.h"

static void release_messages(void *messages)
{
    json_decref(messages);
}

static void append(struct chat_history *history, const char *role, struct document text)
{
    json_array_append_new(history->messages, json_pack("{ss ss%}", "role", role, "content",
                                                       text.text, (size_t)text.size));
}

static int check_utf8(struct document text, struct loc loc, struct error *err)
{
    return utf8_valid_length(text) == text.size ? 0 : FAIL(err, loc, "the text is not UTF-8");
}

int chat_history_open(struct arena *arena, const struct tokenizer *tokenizer, const char *system,
                      struct chat_history *history, struct error *err)
{
    struct prompt trial;

    *history = (struct chat_history){.messages = json_array()};
    arena_on_free(arena, release_messages, history->messages);
    TRY(chat_open(arena, tokenizer, &history->chat, err));
    if (!system)
        return 0;
    TRY(check_utf8(text_of(system), IN_FILE("--system"), err));
    append(history, "system", text_of(system));
    return chat_history_prompt(arena, history, text_of("?"), IN_FILE("--system"), &trial, err);
}

int chat_history_prompt(struct arena *arena, struct chat_history *history, struct document message,
                        struct loc loc, struct prompt *prompt, struct error *err)
{
    token_list ids = {0};

    TRY(check_utf8(message, loc, err));
    append(history, "user", message);

    int status = chat_encode_messages(arena, &history->chat, history->messages, &ids, err);
    json_array_remove(history->messages, json_array_size(history->messages) - 1);
    if (status != 0)
        return FAIL(err, loc, "%s", err->message);
    *prompt = (struct prompt){.loc = loc, .ids = ids.at, .length = ids.count, .opens_text = true};
    return prompt_fill(arena, history->chat.plain.tokenizer, prompt, err);
}

void chat_history_add(struct chat_history *history, struct document message, struct document answer)
{
    append(history, "user", message);
    append(history, "assistant", answer);
}

bool chat_history_forget(struct chat_history *history)
{
    size_t count = json_array_size(history->messages), first = count % 2; /* after the system's */

    for (int i = 0; i < 2; i++)
        json_array_remove(history->messages, first);
    return count >= 2;
}
