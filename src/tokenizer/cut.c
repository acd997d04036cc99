/* cut.c: places where a long text can be cut, and its parts still give its ids. */
#include <utf8proc.h>

#include "base/unicode.h"
#include "tokenizer/encoder.h"

/* Before a space that follows a word, and between a letter or digit and a sign. */
static bool may_end_word(int32_t before, int32_t after)
{
    const char *left = utf8proc_category_string(before), *right = utf8proc_category_string(after);

    if (after == ' ')
        return !unicode_is_space(before);
    return (*left == 'L' || *left == 'N') && after != '\'' &&
           (*right == 'P' || *right == 'S' || unicode_is_space(after));
}

static int64_t character_start(struct document text, int64_t at)
{
    for (int i = 0; i < 3 && at < text.size && (text.text[at] & 0xC0) == 0x80; i++)
        at++;
    return at;
}

/* Whether the text around a cut gives the same ids in two parts. It does not within an added
 * token, or where the tokenizer would put a space. Bad text is left for its chunk to report. */
static bool survives_cut(struct encoder *encoder, struct document text, int64_t cut, int64_t reach)
{
    int64_t begin = character_start(text, cut - reach), end = character_start(text, cut + reach);
    token_list whole = {0}, parts = {0};
    struct arena arena = {0};
    struct error bad;
    bool survives = encoder_add(&arena, encoder, text_part(text, begin, end), &whole, &bad) ||
                    encoder_add(&arena, encoder, text_part(text, begin, cut), &parts, &bad) ||
                    encoder_add(&arena, encoder, text_part(text, cut, end), &parts, &bad) ||
                    (whole.count == parts.count && whole.count > 0 &&
                     memcmp(whole.at, parts.at, (size_t)whole.count * sizeof *whole.at) == 0);

    arena_free(&arena);
    return survives;
}

static int64_t cut_between_words(struct encoder *encoder, struct document text, int64_t from)
{
    const struct bpe *bpe = encoder->tokenizer->bpe;
    int64_t reach = 0;
    int32_t before = ' ';

    for (int i = 0; i < COUNT(bpe->added); i++)
        EACH (token, bpe->added[i].tokens)
            reach = MAX(reach, token.text.size);
    reach = 3 * reach + 64; /* normalizing can shorten text threefold */
    for (int64_t at = character_start(text, from); at + reach + 4 < text.size;) {
        int64_t cut = at;
        int32_t after = utf8_next(text, &at);

        if (after < 0)
            return cut;
        if (may_end_word(before, after) && survives_cut(encoder, text, cut, reach))
            return cut;
        before = after;
    }
    return -1;
}

int64_t encoder_find_cut(struct encoder *encoder, struct document text, int64_t from)
{
    return encoder->tokenizer->bpe ? cut_between_words(encoder, text, from)
                                   : character_start(text, from);
}
