/* tokenizer.c: the bytes as a JSON object of a tokenizer's files by name, with a "text" to encode
 * and decode, plainly and through the chat template, and a token to "add". */
#include "tokenizer/tokenizer.h"

#include <jansson.h>
#include <stdlib.h>

#include "fuzz.h"
#include "rows/chat.h"
#include "text/unicode.h"
#include "tokenizer/encoder.h"
#include "tokenizer/tokenizer_files.h"

/* A string stands for its text, and anything else for its JSON. */
static struct document document_of(struct arena *arena, const char *name, const json_t *value)
{
    char *dump = json_dumps(value, JSON_ENCODE_ANY);
    const char *text = json_is_string(value) ? json_string_value(value) : dump ? dump : "";
    size_t size = json_is_string(value) ? json_string_length(value) : strlen(text);
    struct document document = {.name = arena_strdup(arena, name),
                                .text = arena_strndup(arena, text, size),
                                .size = (int64_t)size};

    free(dump);
    return document;
}

static void decode(struct trial *t, const struct tokenizer *tokenizer, const int32_t *ids,
                   int64_t count)
{
    struct decoder decoder = {.tokenizer = tokenizer, .is_at_start = true};

    for (int64_t i = 0; i <= count; i++) {
        struct document text = decoder_next(&t->arena, &decoder, i < count ? ids[i] : NO_TOKEN);

        assert(i == count || (ids[i] >= 0 && ids[i] < tokenizer_size(tokenizer)));
        assert(utf8_valid_length(text) == text.size);
    }
}

/* Placing changes no id, and its offsets rise within the text. */
static void check_places(struct trial *t, const struct tokenizer *tokenizer, struct document text)
{
    struct encoder encoder = {.tokenizer = tokenizer};
    token_list plain = {0}, ids = {0}, ends = {0};
    int status = encoder_add(&t->arena, &encoder, text, &plain, &t->err);

    status |= encoder_add_placed(&t->arena, &encoder, text, &ids, &ends, &t->err);
    assert(status == 0 && ids.count == plain.count && ends.count == ids.count);
    EACH (end, ends) {
        assert(ids.at[end_index] == plain.at[end_index]);
        assert(end >= (end_index ? ends.at[end_index - 1] : 0) && end <= text.size);
    }
    assert(encoder_find_cut(&encoder, text, 0) <= text.size);
    encoder_close(&encoder);
}

/* The files that come of it give the same tokenizer. */
static int check_adding(struct trial *t, struct tokenizer tokenizer, struct document token)
{
    struct tokenizer again;

    if (!tokenizer.bpe || token.size == 0 || memchr(token.text, 0, (size_t)token.size) ||
        tokenizer_added_id(&tokenizer, token) != NO_TOKEN)
        return 0;
    TRY(tokenizer_add_tokens(&t->arena, &tokenizer, (document_list){.at = &token, .count = 1},
                             &t->err));
    assert(tokenizer_is_added(&tokenizer, tokenizer_added_id(&tokenizer, token)));

    int status = tokenizer_from_files(&t->arena, t->folder, tokenizer.files, &again, &t->err);
    assert(status == 0 && same_text(tokenizer_identity(&t->arena, &again),
                                    tokenizer_identity(&t->arena, &tokenizer)));
    return 0;
}

int fuzz_one(struct trial *t)
{
    json_t *root = json_loadb(t->data, (size_t)t->size, JSON_ALLOW_NUL, NULL);
    struct document text = document_of(&t->arena, "text", json_object_get(root, "text"));
    struct document token = document_of(&t->arena, "add", json_object_get(root, "add"));
    document_list files = {0};
    struct tokenizer tokenizer;
    int32_t *ids, stop;
    int64_t count;

    for (void *at = json_object_iter(root); at; at = json_object_iter_next(root, at))
        PUSH(&t->arena, files,
             document_of(&t->arena, json_object_iter_key(at), json_object_iter_value(at)));
    json_decref(root);
    TRY(tokenizer_from_files(&t->arena, t->folder, files, &tokenizer, &t->err));
    tokenizer_export_with_class(&t->arena, &tokenizer);
    TRY(tokenizer_encode(&t->arena, &tokenizer, text, &ids, &count, &t->err));
    decode(t, &tokenizer, ids, count);
    check_places(t, &tokenizer, text);
    TRY(check_adding(t, tokenizer, token));
    TRY(chat_encode_prompt(&t->arena, &tokenizer, text, &ids, &count, &stop, &t->err));
    decode(t, &tokenizer, ids, count);
    return 0;
}
