/*
 * characters.c: a BPE over characters, as scores.
 *
 * llama.cpp has no list of merges here. It joins any two neighbours whose text is a token, that of
 * the highest score first. But within any text, a token's characters merge as they do alone, so
 * only one pair can ever stand for it: the last two symbols when its own text is merged. Its score
 * is minus that pair's rank, and both methods then take the same steps. If that pair is no merge,
 * only llama.cpp would join it, and the tokenizer is refused.
 */
#include "export/gguf/vocabulary.h"
#include "text/unicode.h"

#define SPACE_MARKER "\u2581"

enum { NEVER_MERGED = -2 * MOST_MERGES }; /* a score */

struct spaces {
    bool are_marked;
    bool start_words; /* no token reaches over a marker */
    /* Each piece between added tokens gets a marker, or each that lacks one, or the first. */
    enum { MARKS_NONE, MARKS_ALL, MARKS_BARE, MARKS_FIRST } prefix;
};

static bool is_marker(struct document text)
{
    return text_equal(text, text_of(SPACE_MARKER));
}

static int read_spaces(struct vocabulary *v, const struct bpe *bpe, struct spaces *s)
{
    EACH (step, bpe->normalizers) {
        if (step.kind == NORMALIZE_PREPEND && is_marker(step.to) && !s->prefix)
            s->prefix = MARKS_ALL;
        else if (step.kind == NORMALIZE_REPLACE && is_marker(step.to) && *step.from.text == ' ')
            s->are_marked = true;
        else if (step.kind != NORMALIZE_NFC)
            return CANNOT_TOKENIZE(v, "its normalizer does more than mark spaces with %s",
                                   SPACE_MARKER);
    }
    EACH (split, bpe->splits) {
        if (s->are_marked && text_equal(split.literal, text_of(" ")) &&
            split.cut != CUT_OUT_MATCHES)
            continue; /* no space is left to split at */
        if (!is_marker(split.marker))
            return CANNOT_TOKENIZE(v, "its pre_tokenizer does more than mark spaces with %s",
                                   SPACE_MARKER);
        s->are_marked = true;
        s->start_words |= split.literal.size > 0;
        if (split.prefix != PREFIX_NEVER && !s->prefix)
            s->prefix = split.prefix == PREFIX_FIRST ? MARKS_FIRST : MARKS_BARE;
    }
    if (!s->are_marked)
        return CANNOT_TOKENIZE(v, "it does not mark spaces with %s", SPACE_MARKER);
    return bpe->ignores_merges ? CANNOT_TOKENIZE(v, "it has %s", "ignore_merges") : 0;
}

/* llama.cpp marks all pieces or none. Where only the first should be, and a chat starts with an
 * added token, marking none gets every chat right. */
static bool choose_prefix(struct vocabulary *v, const struct bpe *bpe, const struct spaces *s)
{
    if (s->prefix == MARKS_FIRST && v->chat.count && bpe->is_added[v->chat.at[0]]) {
        NOTIFY(v->c, "warning: prepend_scheme: llama.cpp cannot put a space before a text's first "
                     "word alone; chats get this tokenizer's ids, but start any other prompt with "
                     "a space");
        return false;
    }
    if (s->prefix == MARKS_FIRST || s->prefix == MARKS_BARE)
        NOTIFY(v->c,
               "warning: prepend_scheme: llama.cpp puts a space before a text that starts with "
               "one, and after every added token, where this tokenizer %s",
               s->prefix == MARKS_FIRST ? "does not" : "does only if none is there");
    else if (s->prefix == MARKS_ALL && bpe->added[true].tokens.count)
        NOTIFY(v->c,
               "warning: normalized: llama.cpp gives other ids for the spaces around %s, and any "
               "other added token that has this setting",
               bpe->entries[bpe->added[true].tokens.at[0].id].text);
    return s->prefix != MARKS_NONE;
}

/* Merges a token's text down to two symbols, or as far as it goes. Gives how many are left. */
static int merge_to_pair(const struct bpe *bpe, struct document text, int32_t *symbols)
{
    int count = 0;

    for (int64_t at = 0, start = 0; at < text.size; start = at) {
        utf8_next(text, &at);
        symbols[count++] = *bpe_word_slot(bpe, text_part(text, start, at)) - 1;
    }
    for (; count > 2; count--) {
        const struct merge *first = NULL;
        int left = 0;

        for (int i = 0; i + 1 < count; i++) {
            const struct merge *merge = bpe_merge_slot(bpe, symbols[i], symbols[i + 1]);

            if (merge->rank && (!first || merge->rank < first->rank)) {
                first = merge;
                left = i;
            }
        }
        if (!first)
            break;
        symbols[left + 1] = first->merged;
        memmove(symbols + left, symbols + left + 1, (size_t)(count - left - 1) * sizeof *symbols);
    }
    return count;
}

static int score_token(struct vocabulary *v, const struct spaces *s, int id, float *score)
{
    const struct bpe *bpe = v->tokenizer->bpe;
    struct document text = bpe->entries[id], marker = text_of(SPACE_MARKER);
    int32_t symbols[MOST_ADDED_BYTES];

    /* The library looks for an added token before it marks spaces, so a run of spaces gets to one
     * that is a run of markers only by merges. */
    if (v->texts[id].text && (v->types[id] != TOKEN_USER_DEFINED || text_find(text, 0, marker) < 0))
        return 0;
    if (text.size > COUNT(symbols))
        return CANNOT_TOKENIZE(v, "token %d has over %d bytes", id, COUNT(symbols));

    bool is_pair = merge_to_pair(bpe, text, symbols) == 2;
    int32_t rank = is_pair ? bpe_merge_slot(bpe, symbols[0], symbols[1])->rank : 0;
    if (is_pair && !rank)
        return CANNOT_TOKENIZE(v, "it would form the token \"%s\", which no merge does", text.text);
    if (is_pair && s->start_words && text_find(text, 1, marker) >= 0)
        return CANNOT_TOKENIZE(
            v, "it would form the token \"%s\", which Metaspace's split prevents", text.text);
    if (rank)
        *score = (float)-rank;
    if (rank || !v->texts[id].text) {
        v->texts[id] = text;
        v->types[id] = TOKEN_NORMAL;
    }
    return 0;
}

static int add_bpe(struct vocabulary *v, const struct bpe *bpe, float *scores, bool *has_prefix)
{
    struct spaces spaces = {0};

    TRY(read_spaces(v, bpe, &spaces));
    *has_prefix = choose_prefix(v, bpe, &spaces);
    for (int byte = 0; byte < 256; byte++) {
        int32_t id = bpe->byte_ids[byte];

        if (id != NO_TOKEN && id < v->size) {
            v->texts[id] = bpe->entries[id];
            v->types[id] = TOKEN_BYTE;
        }
    }
    for (const struct merge *merge = bpe->merges; merge <= bpe->merges + bpe->merge_mask; merge++)
        if (merge->rank && MAX(merge->left, merge->right) < v->size &&
            (v->types[merge->left] == TOKEN_BYTE || v->types[merge->right] == TOKEN_BYTE))
            return CANNOT_TOKENIZE(v, "merge %d joins a byte's token", merge->rank);
    for (int id = 0; id < MIN(v->size, bpe->size); id++)
        if (bpe->entries[id].text)
            TRY(score_token(v, &spaces, id, &scores[id]));
    return 0;
}

static void add_alphabet(struct vocabulary *v)
{
    EACH (code, v->tokenizer->alphabet) {
        byte_list text = {0};

        utf8_add(v->c->arena, &text, code);
        v->texts[code_index] = code == ' ' ? text_of(SPACE_MARKER) : text_of_bytes(text);
        v->types[code_index] = TOKEN_NORMAL;
    }
}

int vocabulary_of_characters(struct vocabulary *v)
{
    float *scores = NEW_ARRAY(v->c->arena, float, v->size);
    bool has_prefix = false;

    for (int id = 0; id < v->size; id++)
        scores[id] = NEVER_MERGED;
    if (v->tokenizer->bpe)
        TRY(add_bpe(v, v->tokenizer->bpe, scores, &has_prefix));
    else
        add_alphabet(v);
    gguf_put_text(v->c->header, "tokenizer.ggml.model", text_of("llama"));
    gguf_put_flag(v->c->header, "tokenizer.ggml.add_space_prefix", has_prefix);
    gguf_put_reals(v->c->header, "tokenizer.ggml.scores", scores, v->size);
    return 0;
}
