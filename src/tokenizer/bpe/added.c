/* added.c: in sorted order, every token that starts a text also starts the last token that is not
 * after the text. So one binary search and a few steps to shorter tokens find the longest. */
#include "tokenizer/bpe/added.h"

#include <stdlib.h>

static int compare_texts(struct document a, struct document b)
{
    int order = memcmp(a.text, b.text, (size_t)MIN(a.size, b.size));

    return order ? order : (a.size > b.size) - (a.size < b.size);
}

/* Of tokens that normalize alike, the lowest id comes last, and so is the one found. */
static int compare_tokens(const void *a, const void *b)
{
    const struct added_token *x = a, *y = b;
    int order = compare_texts(x->text, y->text);

    return order ? order : y->id - x->id;
}

/* The longest token that starts the text, of the one at `index` and those that start it; or -1. */
static int longest_start(const struct added_set *set, int index, struct document text)
{
    if (index < 0)
        return -1;

    struct document token = set->tokens.at[index].text;
    int64_t common = 0;
    while (common < MIN(token.size, text.size) && token.text[common] == text.text[common])
        common++;
    while (index >= 0 && set->tokens.at[index].text.size > common)
        index = set->tokens.at[index].shorter;
    return index;
}

void added_index(struct added_set *set)
{
    if (set->tokens.count > 0)
        qsort(set->tokens.at, (size_t)set->tokens.count, sizeof *set->tokens.at, compare_tokens);
    EACH (token, set->tokens) {
        set->tokens.at[token_index].shorter = longest_start(set, token_index - 1, token.text);
        set->starts[(uint8_t)token.text.text[0] + 1]++;
        set->longest = MAX(set->longest, token.text.size);
    }
    for (int byte = 0; byte < 256; byte++)
        set->starts[byte + 1] += set->starts[byte];
}

static const struct added_token *token_at_start(const struct added_set *set, struct document text)
{
    int low = set->starts[(uint8_t)text.text[0]], high = set->starts[(uint8_t)text.text[0] + 1];

    while (low < high) {
        int middle = low + (high - low) / 2;

        if (compare_texts(set->tokens.at[middle].text, text) <= 0)
            low = middle + 1;
        else
            high = middle;
    }

    int index = longest_start(set, low - 1, text);
    return index < 0 ? NULL : &set->tokens.at[index];
}

const struct added_token *added_named(const struct added_set *set, struct document text)
{
    const struct added_token *token = text.size > 0 ? token_at_start(set, text) : NULL;

    return token && token->text.size == text.size ? token : NULL;
}

const struct added_token *added_find(const struct added_set *set, struct document text, int64_t *at)
{
    for (int64_t i = *at; set->tokens.count > 0 && i < text.size; i++) {
        const int *start = &set->starts[(uint8_t)text.text[i]];

        if (start[0] == start[1])
            continue;

        const struct added_token *token = token_at_start(set, text_part(text, i, text.size));
        if (token) {
            *at = i;
            return token;
        }
    }
    *at = text.size;
    return NULL;
}
