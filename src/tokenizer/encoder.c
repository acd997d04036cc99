/* encoder.c: text to ids, for each kind of tokenizer. */
#include "tokenizer/encoder.h"

#include <stdlib.h>

#include "text/unicode.h"

void encoder_close(struct encoder *encoder)
{
    if (encoder->bpe)
        bpe_encoder_close(encoder->bpe);
    encoder->bpe = NULL;
}

static int compare_codes(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

static int add_characters(struct encoder *encoder, struct bpe_request request, struct error *err)
{
    struct document text = request.text;
    const int32_t *alphabet = encoder->tokenizer->alphabet.at;
    size_t size = (size_t)encoder->tokenizer->alphabet.count;

    for (int64_t at = 0; at < text.size;) {
        int64_t start = encoder->failed_at = at;
        int32_t code = utf8_next(text, &at);
        const int32_t *found =
            size ? bsearch(&code, alphabet, size, sizeof code, compare_codes) : NULL;

        if (size && !found)
            return FAIL(err, NOWHERE,
                        "the character \"%.*s\" (U+%04X) is not in the model's alphabet",
                        (int)(at - start), text.text + start, (unsigned)code);
        ids_add(request.arena, request.ids, &(int32_t){found ? (int32_t)(found - alphabet) : code},
                1);
        if (request.ends)
            PUSH(request.arena, *request.ends, (int32_t)at);
    }
    return 0;
}

static int encode(struct encoder *encoder, struct bpe_request request, struct error *err)
{
    const struct tokenizer *tokenizer = encoder->tokenizer;
    struct document text = request.text;

    if (tokenizer->kind == TOKENIZER_BYTES) {
        for (int64_t at = 0; at < text.size; at++)
            ids_add(request.arena, request.ids, &(int32_t){(uint8_t)text.text[at]}, 1);
        for (int32_t end = 1; request.ends && end <= text.size; end++)
            PUSH(request.arena, *request.ends, end);
        return 0;
    }
    encoder->failed_at = utf8_valid_length(text);
    if (encoder->failed_at < text.size)
        return FAIL(err, NOWHERE,
                    "the byte 0x%02X is not UTF-8; convert the text, or use the bytes tokenizer",
                    (uint8_t)text.text[encoder->failed_at]);
    if (tokenizer->kind != TOKENIZER_BPE)
        return add_characters(encoder, request, err);
    if (!encoder->bpe)
        encoder->bpe = bpe_encoder_open(tokenizer->bpe);
    encoder->failed_at = 0;
    return bpe_encode(encoder->bpe, request, err);
}

int encoder_add(struct arena *arena, struct encoder *encoder, struct document text, token_list *ids,
                struct error *err)
{
    return encode(encoder, (struct bpe_request){.arena = arena, .text = text, .ids = ids}, err);
}

int encoder_add_rest(struct arena *arena, struct encoder *encoder, struct document text,
                     token_list *ids, struct error *err)
{
    struct bpe_request request = {.arena = arena, .text = text, .is_rest = true, .ids = ids};

    return encode(encoder, request, err);
}

int encoder_add_placed(struct arena *arena, struct encoder *encoder, struct document text,
                       token_list *ids, token_list *ends, struct error *err)
{
    struct bpe_request request = {.arena = arena, .text = text, .ids = ids, .ends = ends};

    return encode(encoder, request, err);
}

void encoder_add_before(struct arena *arena, const struct encoder *encoder, token_list *ids)
{
    const struct bpe *bpe = encoder->tokenizer->bpe;

    if (bpe)
        ids_add(arena, ids, bpe->before.at, bpe->before.count);
}

bool ids_drop_repeat(token_list *ids, int at)
{
    if (at == 0 || at >= ids->count || ids->at[at] != ids->at[at - 1])
        return false;
    ids->count--;
    memmove(ids->at + at, ids->at + at + 1, (size_t)(ids->count - at) * sizeof *ids->at);
    return true;
}

int encoder_place_error(const struct encoder *encoder, struct document text, struct loc start,
                        struct error *err)
{
    start.line += (int)text_count(text_part(text, 0, encoder->failed_at), text_of("\n"));
    return FAIL(err, start, "%s", err->message);
}

int tokenizer_encode(struct arena *arena, const struct tokenizer *tokenizer, struct document text,
                     int32_t **ids, int64_t *count, struct error *err)
{
    struct encoder encoder = {.tokenizer = tokenizer};
    token_list list = {0};

    encoder_add_before(arena, &encoder, &list);

    int first = list.count, status = encoder_add(arena, &encoder, text, &list, err);
    ids_drop_repeat(&list, first);
    encoder_close(&encoder);
    *ids = list.at ? list.at : NEW(arena, int32_t);
    *count = list.count;
    return status ? encoder_place_error(&encoder, text, (struct loc){text.name, 1}, err) : 0;
}
