/* tokenizer.c: what tells tokenizers apart, and the alphabet of chars. */
#include "tokenizer/tokenizer.h"

#include <xxhash.h>

#include "base/text.h"
#include "text/unicode.h"
#include "tokenizer/bpe/bpe.h"

const char *tokenizer_name(const struct tokenizer *tokenizer)
{
    static const char *const names[] = {"", "bytes", "chars", "bpe"};

    return names[tokenizer->kind];
}

static uint64_t mix_ids(uint64_t checksum, token_list ids)
{
    return XXH3_64bits_withSeed(ids.at, (size_t)ids.count * sizeof *ids.at, checksum);
}

/* Checkpoints store it, so it must not change between releases. */
const char *tokenizer_identity(struct arena *arena, const struct tokenizer *tokenizer)
{
    const struct bpe *bpe = tokenizer->bpe;

    if (!bpe)
        return tokenizer_name(tokenizer);

    uint64_t checksum =
        mix_ids(mix_ids(bpe->checksum + (uint64_t)bpe->end, bpe->before), bpe->after);
    for (int i = 0; i < COUNT(bpe->added); i++)
        EACH (token, bpe->added[i].tokens) {
            int settings =
                8 * token.id + 4 * (i && bpe->normalizers.count) + 2 * token.lstrip + token.rstrip;

            checksum +=
                XXH3_64bits_withSeed(token.text.text, (size_t)token.text.size, (uint64_t)settings);
        }
    return arena_printf(arena, "#%016" PRIx64, checksum);
}

int64_t tokenizer_size(const struct tokenizer *tokenizer)
{
    if (tokenizer->bpe)
        return tokenizer->bpe->size;
    return tokenizer->kind == TOKENIZER_BYTES ? 256 : tokenizer->alphabet.count;
}

int32_t tokenizer_begin(const struct tokenizer *tokenizer)
{
    return tokenizer->bpe ? tokenizer->bpe->begin : NO_TOKEN;
}

int32_t tokenizer_end(const struct tokenizer *tokenizer)
{
    return tokenizer->bpe ? tokenizer->bpe->end : NO_TOKEN;
}

bool tokenizer_is_added(const struct tokenizer *tokenizer, int32_t id)
{
    return tokenizer->bpe && id >= 0 && id < tokenizer->bpe->size && tokenizer->bpe->is_added[id];
}

int32_t tokenizer_added_id(const struct tokenizer *tokenizer, struct document text)
{
    const struct added_token *token =
        tokenizer->bpe ? added_named(&tokenizer->bpe->contents, text) : NULL;

    return token ? token->id : NO_TOKEN;
}

struct tokenizer tokenizer_of_characters(struct arena *arena, const bool *occurs)
{
    struct tokenizer tokenizer = {.kind = TOKENIZER_CHARS};

    for (int32_t code = 0; code < CODE_POINTS; code++)
        if (occurs[code])
            PUSH(arena, tokenizer.alphabet, code);
    return tokenizer;
}

int tokenizer_restore(struct arena *arena, const char *name, struct document alphabet,
                      struct tokenizer *tokenizer, struct error *err)
{
    struct arena scratch = {0};

    *tokenizer =
        (struct tokenizer){.kind = same_text(name, "bytes") ? TOKENIZER_BYTES : TOKENIZER_NONE};
    if (!same_text(name, "chars"))
        return 0;
    if (alphabet.size == 0 || utf8_valid_length(alphabet) < alphabet.size)
        return FAIL(err, IN_FILE(alphabet.name), "the alphabet is empty, or not UTF-8");

    bool *occurs = NEW_ARRAY(&scratch, bool, CODE_POINTS);
    for (int64_t at = 0; at < alphabet.size;)
        occurs[utf8_next(alphabet, &at)] = true;
    *tokenizer = tokenizer_of_characters(arena, occurs);
    arena_free(&scratch);
    return 0;
}

struct document tokenizer_alphabet(struct arena *arena, const struct tokenizer *tokenizer)
{
    byte_list text = {0};

    EACH (code, tokenizer->alphabet)
        utf8_add(arena, &text, code);
    return text_of_bytes(text);
}
