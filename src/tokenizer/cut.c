/* cut.c: places where a long text can be cut, and its parts still give its ids. */
#include <utf8proc.h>

#include "text/unicode.h"
#include "tokenizer/encoder.h"

enum { CLOSE_TRIALS = 64 };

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

/* Over characters nothing need split words, and a change far off can move every merge after it. So
 * it is not enough that the ids near the cut agree: no merge may be able to cross it. */
static bool may_merge_across(const struct bpe *bpe, token_list ids, int at)
{
    return !bpe->is_byte_level &&
           (at == 0 || at == ids.count || bpe_may_join_tokens(bpe, ids.at[at - 1], ids.at[at]));
}

/* Whether the text around a cut gives the same ids in two parts. It does not within an added
 * token, or where the tokenizer would put a space. Bad text is left for its chunk to report. */
static bool survives_cut(struct encoder *encoder, struct document text, int64_t cut, int64_t reach)
{
    int64_t begin = character_start(text, cut - reach), end = character_start(text, cut + reach);
    token_list whole = {0}, parts = {0};
    struct arena arena = {0};
    struct error bad;
    bool is_bad = encoder_add(&arena, encoder, text_part(text, begin, end), &whole, &bad) ||
                  encoder_add(&arena, encoder, text_part(text, begin, cut), &parts, &bad);
    int before_cut = parts.count;
    bool survives = is_bad ||
                    encoder_add_rest(&arena, encoder, text_part(text, cut, end), &parts, &bad) ||
                    (whole.count == parts.count && whole.count > 0 &&
                     memcmp(whole.at, parts.at, (size_t)whole.count * sizeof *whole.at) == 0 &&
                     !may_merge_across(encoder->tokenizer->bpe, parts, before_cut));

    arena_free(&arena);
    return survives;
}

/* A trial encodes four times `reach`. After the first few, trials are therefore spread that far
 * apart, so that a text without a cut costs about as much as encoding it. */
static int64_t cut_between_words(struct encoder *encoder, struct document text, int64_t from)
{
    const struct bpe *bpe = encoder->tokenizer->bpe;
    /* Normalizing can shorten text threefold. */
    int64_t reach = 3 * MAX(bpe->added[0].longest, bpe->added[1].longest) + 64;
    int64_t trials = 0;
    int32_t before = ' ';

    from = MAX(from, reach);
    for (int64_t at = character_start(text, from); at + reach + 4 < text.size;) {
        int64_t cut = at;
        int32_t after = utf8_next(text, &at);

        if (after < 0)
            return cut;
        if (trials <= CLOSE_TRIALS + (cut - from) / (4 * reach) && may_end_word(before, after)) {
            if (survives_cut(encoder, text, cut, reach))
                return cut;
            trials++;
        }
        before = after;
    }
    return -1;
}

int64_t encoder_find_cut(struct encoder *encoder, struct document text, int64_t from)
{
    return encoder->tokenizer->bpe ? cut_between_words(encoder, text, from)
                                   : character_start(text, from);
}
