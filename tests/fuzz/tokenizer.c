/* tokenizer.c: the bytes as a JSON object of a tokenizer's files by name, with a "text" to encode
 * and decode, plainly and through the chat template. */
#include "tokenizer/tokenizer.h"

#include <jansson.h>
#include <stdlib.h>

#include "fuzz.h"

/* A string stands for its text, and anything else for its JSON. */
static struct document document_of(struct arena *arena, const char *name, const json_t *value)
{
    char *dump = json_dumps(value, JSON_ENCODE_ANY);
    const char *text = json_is_string(value) ? json_string_value(value) : dump ? dump : "";
    size_t size = json_is_string(value) ? json_string_length(value) : strlen(text);
    struct document document = {arena_strdup(arena, name), arena_strndup(arena, text, size),
                                (int64_t)size};

    free(dump);
    return document;
}

static void decode(struct trial *t, const struct tokenizer *tokenizer, const int32_t *ids,
                   int64_t count)
{
    struct decoder decoder = {tokenizer};

    for (int64_t i = 0; i < count; i++) {
        assert(ids[i] >= 0 && ids[i] < tokenizer_size(tokenizer));
        decoder_next(&t->arena, &decoder, ids[i]);
    }
    decoder_next(&t->arena, &decoder, NO_TOKEN);
}

int fuzz_one(struct trial *t)
{
    json_t *root = json_loadb(t->data, (size_t)t->size, JSON_ALLOW_NUL, NULL);
    struct document text = document_of(&t->arena, "text", json_object_get(root, "text"));
    document_list files = {0};
    struct tokenizer tokenizer;
    int32_t *ids, stop;
    int64_t count;

    for (void *at = json_object_iter(root); at; at = json_object_iter_next(root, at))
        PUSH(&t->arena, files,
             document_of(&t->arena, json_object_iter_key(at), json_object_iter_value(at)));
    json_decref(root);
    TRY(tokenizer_from_files(&t->arena, t->folder, files, &tokenizer, &t->err));
    tokenizer_export(&t->arena, &tokenizer);
    TRY(tokenizer_encode(&t->arena, &tokenizer, text, &ids, &count, &t->err));
    decode(t, &tokenizer, ids, count);
    TRY(chat_encode_prompt(&t->arena, &tokenizer, text, &ids, &count, &stop, &t->err));
    decode(t, &tokenizer, ids, count);
    return 0;
}
