/* decoder.c: ids to text, as they come. */
#include <string.h>
#include <utf8proc.h>

#include "tokenizer/bpe/bpe.h"

/* Of a character of several bytes. */
static bool is_lead(int byte)
{
    return byte >= 0xC2 && byte <= 0xF4;
}

/* How many of the bytes belong to the character that the first one starts. *whole is false if they
 * are no character, or not yet. */
static int measure_character(const uint8_t *at, int64_t available, bool *whole)
{
    int lead = at[0], wanted = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4, length = 1;
    int least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    int most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;

    *whole = lead < 0x80;
    if (!is_lead(lead))
        return 1;
    for (; length < MIN(wanted, available) && at[length] >= least && at[length] <= most; length++) {
        least = 0x80;
        most = 0xBF;
    }
    *whole = length == wanted;
    return length;
}

static struct document bytes_of(const struct tokenizer *tokenizer, int32_t id, char room[4])
{
    if (id < 0 || id >= tokenizer_size(tokenizer))
        return text_of("");
    if (tokenizer->bpe)
        return tokenizer->bpe->pieces[id].text ? tokenizer->bpe->pieces[id] : text_of("");
    if (tokenizer->kind == TOKENIZER_CHARS)
        return (struct document){
            .name = NULL,
            .text = room,
            .size = utf8proc_encode_char(tokenizer->alphabet.at[id], (uint8_t *)room)};
    room[0] = (char)id;
    return (struct document){.text = room, .size = 1};
}

struct document decoder_next(struct arena *arena, struct decoder *decoder, int32_t id)
{
    char room[4];
    struct document piece = bytes_of(decoder->tokenizer, id, room);
    const struct bpe *bpe = decoder->tokenizer->bpe;

    if (decoder->is_at_start && piece.size > 0) {
        decoder->is_at_start = false;
        if (bpe && bpe->strips_first_space && piece.text[0] == ' ')
            piece = text_part(piece, 1, piece.size);
    }

    int64_t size = decoder->held_count + piece.size, written = 0;
    uint8_t *bytes = arena_alloc(arena, size, 1);
    char *text = arena_alloc(arena, 3 * size + 1, 1);

    memcpy(mempcpy(bytes, decoder->held, (size_t)decoder->held_count), piece.text,
           (size_t)piece.size);
    decoder->held_count = 0;
    for (int64_t at = 0; at < size;) {
        bool whole;
        int length = measure_character(bytes + at, size - at, &whole);

        if (whole) {
            memcpy(text + written, bytes + at, (size_t)length);
            written += length;
        } else if (at + length == size && id != NO_TOKEN && is_lead(bytes[at])) {
            memcpy(decoder->held, bytes + at, (size_t)length);
            decoder->held_count = length;
        } else {
            /* The library marks each byte of a byte fallback. */
            for (int i = 0; i < (bpe && !bpe->is_byte_level ? length : 1); i++)
                written += utf8proc_encode_char(0xFFFD, (uint8_t *)text + written);
        }
        at += length;
    }
    return (struct document){.name = "the decoded text", .text = text, .size = written};
}
