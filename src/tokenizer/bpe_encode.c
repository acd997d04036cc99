/* bpe_encode.c: text to words, and words to ids. */
#include <xxhash.h>

#include "base/unicode.h"
#include "tokenizer/bpe.h"
#include "tokenizer/pattern.h"

enum { REMEMBERED_WORDS = 1 << 15 };

/* One cache line. A word takes the place of any other with its hash. */
struct remembered {
    uint8_t size, count;
    char word[22];
    uint8_t ends[8];
    int32_t ids[8];
};

struct symbol {
    int32_t id; /* NO_TOKEN once it has merged into the one before */
    int previous, next;
    int end; /* in the word */
};

struct bpe_encoder {
    struct arena arena;
    const struct bpe *bpe;
    struct matcher *matchers[MOST_SPLITS];
    struct remembered *remembered;
    LIST(struct symbol) symbols;
    LIST(uint64_t) queue; /* a heap of pairs: the rank, above the left symbol's index */

    /* Of the call in progress. */
    struct arena scratch, *owner;
    token_list *ids, *ends;
    const char *origin; /* of the text, perhaps a rewritten one, in which new ends are counted */
    struct error *err;
};

struct merge *bpe_merge_slot(const struct bpe *bpe, int32_t left, int32_t right)
{
    uint64_t hash = ((uint64_t)left << 32 | (uint32_t)right) * 0x9E3779B97F4A7C15U >> 36;

    for (;; hash++) {
        struct merge *slot = &bpe->merges[hash & bpe->merge_mask];

        if (!slot->rank || (slot->left == left && slot->right == right))
            return slot;
    }
}

int32_t *bpe_word_slot(const struct bpe *bpe, struct document word)
{
    for (uint64_t hash = XXH3_64bits(word.text, (size_t)word.size);; hash++) {
        int32_t *slot = &bpe->whole_words[hash & bpe->word_mask];

        if (!*slot || text_equal(bpe->pieces[*slot - 1], word))
            return slot;
    }
}

/* Of a symbol with the next one; NULL if there is none. */
static const struct merge *merge_at(const struct bpe_encoder *e, int left)
{
    const struct symbol *symbols = e->symbols.at;

    if (left < 0 || symbols[left].id == NO_TOKEN || symbols[left].next == e->symbols.count)
        return NULL;

    const struct merge *merge =
        bpe_merge_slot(e->bpe, symbols[left].id, symbols[symbols[left].next].id);
    return merge->rank ? merge : NULL;
}

static void offer_pair(struct bpe_encoder *e, int left)
{
    const struct merge *merge = merge_at(e, left);

    if (!merge)
        return;

    uint64_t pair = (uint64_t)merge->rank << 32 | (uint32_t)left;
    int at = e->queue.count;
    PUSH(&e->arena, e->queue, pair);
    for (; at > 0 && e->queue.at[(at - 1) / 2] > pair; at = (at - 1) / 2)
        e->queue.at[at] = e->queue.at[(at - 1) / 2];
    e->queue.at[at] = pair;
}

static uint64_t take_first_pair(struct bpe_encoder *e)
{
    uint64_t *heap = e->queue.at, first = heap[0], last = heap[--e->queue.count];
    int at = 0;

    for (int child = 1; child < e->queue.count; at = child, child = 2 * at + 1) {
        child += child + 1 < e->queue.count && heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static void start_symbols(struct bpe_encoder *e, struct document word)
{
    bool was_unknown = false;

    e->symbols.count = 0;
    for (int64_t i = 0; i < word.size; i++) {
        int32_t id = e->bpe->byte_ids[(uint8_t)word.text[i]];
        int index = e->symbols.count;
        bool is_unknown = id == NO_TOKEN;

        if (is_unknown && !(was_unknown && e->bpe->fuses_unknown))
            id = e->bpe->unknown;
        if (id != NO_TOKEN)
            PUSH(&e->arena, e->symbols, (struct symbol){id, index - 1, index + 1});
        if (e->symbols.count > 0)
            e->symbols.at[e->symbols.count - 1].end = (int)i + 1;
        was_unknown = is_unknown;
    }
}

/* Lowest rank first, and then leftmost. O(n log n), as a word can be as long as a file. */
static void merge_word(struct bpe_encoder *e, struct document word)
{
    start_symbols(e, word);

    struct symbol *symbols = e->symbols.at;
    for (int i = 0; i < e->symbols.count; i++)
        offer_pair(e, i);
    while (e->queue.count > 0) {
        uint64_t pair = take_first_pair(e);
        int left = (int)(uint32_t)pair;
        const struct merge *merge = merge_at(e, left);

        if (!merge || (uint64_t)merge->rank != pair >> 32) /* one of the two has merged since */
            continue;

        struct symbol *right = &symbols[symbols[left].next];
        right->id = NO_TOKEN;
        symbols[left].id = merge->merged;
        symbols[left].next = right->next;
        symbols[left].end = right->end;
        if (right->next < e->symbols.count)
            symbols[right->next].previous = left;
        offer_pair(e, symbols[left].previous);
        offer_pair(e, left);
    }
}

static inline void add_token(struct bpe_encoder *e, int32_t id, const char *end)
{
    ids_add(e->owner, e->ids, &id, 1);
    if (e->ends)
        ids_add(e->owner, e->ends, &(int32_t){(int32_t)(end - e->origin)}, 1);
}

static void encode_word(struct bpe_encoder *e, struct document word)
{
    struct remembered *known =
        &e->remembered[XXH3_64bits(word.text, (size_t)word.size) % REMEMBERED_WORDS];

    if (text_equal(word, (struct document){NULL, known->word, known->size})) {
        for (int i = 0; i < known->count; i++)
            add_token(e, known->ids[i], word.text + known->ends[i]);
        return;
    }

    int32_t whole = e->bpe->whole_words ? *bpe_word_slot(e->bpe, word) - 1 : NO_TOKEN;
    e->symbols.count = 0;
    if (whole == NO_TOKEN)
        merge_word(e, word);
    else
        PUSH(&e->arena, e->symbols, (struct symbol){whole, -1, 1, (int)word.size});

    struct remembered met = {.size = (uint8_t)word.size};
    bool fits = word.size <= COUNT(met.word);
    for (int i = 0; i < e->symbols.count; i = e->symbols.at[i].next) {
        struct symbol symbol = e->symbols.at[i];

        add_token(e, symbol.id, word.text + symbol.end);
        fits &= met.count < COUNT(met.ids);
        if (fits) {
            met.ends[met.count] = (uint8_t)symbol.end;
            met.ids[met.count++] = symbol.id;
        }
    }
    if (fits) {
        memcpy(met.word, word.text, (size_t)word.size);
        *known = met;
    }
}

/* While a rewritten text is encoded, ends are counted in it; afterwards they are moved back. */
struct detour {
    struct rewrite rewrite;
    const char *origin;
    int first_end;
};

static struct detour detour_start(struct bpe_encoder *e, struct document text)
{
    return (struct detour){
        .rewrite = {.arena = &e->scratch, .source = text, .keeps_edits = e->ends != NULL},
        .origin = e->origin,
        .first_end = e->ends ? e->ends->count : 0};
}

static struct document detour_enter(struct bpe_encoder *e, struct detour *detour)
{
    struct document text = rewrite_finish(&detour->rewrite);

    e->origin = text.text;
    return text;
}

static void detour_leave(struct bpe_encoder *e, const struct detour *detour)
{
    e->origin = detour->origin;
    if (!e->ends || e->ends->count == detour->first_end)
        return;
    rewrite_restore(&detour->rewrite, e->ends->at + detour->first_end,
                    e->ends->count - detour->first_end);
    for (int i = detour->first_end; i < e->ends->count; i++)
        e->ends->at[i] += (int32_t)(detour->rewrite.source.text - e->origin);
}

/* Patterns look at `seen`, which is the text with stand-ins. */
static int split_words(struct bpe_encoder *e, int level, struct document text, struct document seen)
{
    if (text.size == 0)
        return 0;
    if (level == e->bpe->splits.count) {
        encode_word(e, text);
        return 0;
    }

    const struct split *split = &e->bpe->splits.at[level];
    if (split->adds_space && text.text[0] != ' ') {
        struct detour detour = detour_start(e, text);

        rewrite_replace(&detour.rewrite, (struct range){0, 0}, text_of(" "));
        text = detour_enter(e, &detour);
        TRY(split_words(e, level, text, unicode_with_stand_ins(&e->scratch, text)));
        detour_leave(e, &detour);
        return 0;
    }
    if (!split->pattern)
        return split_words(e, level + 1, text, seen);
    for (int64_t done = 0, from = 0; done < text.size;) {
        struct range match;

        TRY(matcher_find(e->matchers[level], seen, from, &match, e->err));
        if (match.begin > done && !split->drops_gaps)
            TRY(split_words(e, level + 1, text_part(text, done, match.begin),
                            text_part(seen, done, match.begin)));
        TRY(split_words(e, level + 1, text_part(text, match.begin, match.end),
                        text_part(seen, match.begin, match.end)));
        done = from = match.end;
        if (range_size(match) == 0 && from < text.size)
            utf8_next(seen, &from);
    }
    return 0;
}

static struct document without_end_space(struct document text)
{
    for (int64_t at = text.size; at > 0 && unicode_is_space(utf8_previous(text, &at));)
        text.size = at;
    return text;
}

static int64_t skip_space(struct document text, int64_t from)
{
    for (int64_t at = from; at < text.size && unicode_is_space(utf8_next(text, &at));)
        from = at;
    return from;
}

static int cut_at_added(struct bpe_encoder *e, bool is_normalized, struct document text)
{
    for (int64_t done = 0, at = 0; done < text.size;) {
        const struct added_token *token = added_find(&e->bpe->added[is_normalized], text, &at);
        struct document gap = text_part(text, MIN(done, at), at);

        if (token && token->lstrip)
            gap = without_end_space(gap);
        if (is_normalized) {
            TRY(split_words(e, 0, gap, unicode_with_stand_ins(&e->scratch, gap)));
        } else {
            struct detour detour = detour_start(e, gap);

            if (e->bpe->nfc)
                unicode_nfc(&detour.rewrite);
            TRY(cut_at_added(e, true, detour_enter(e, &detour)));
            detour_leave(e, &detour);
        }
        if (!token)
            break;
        at += token->text.size;
        done = token->rstrip ? skip_space(text, MAX(at, done)) : at;
        add_token(e, token->id, text.text + done);
    }
    return 0;
}

int bpe_encode(struct arena *arena, struct bpe_encoder *encoder, struct document text,
               token_list *ids, token_list *ends, struct error *err)
{
    encoder->origin = text.text;
    encoder->ends = ends;
    encoder->owner = arena;
    encoder->ids = ids;
    encoder->err = err;

    int first = ends ? ends->count : 0, status = cut_at_added(encoder, false, text);
    /* A token of white space may lie within what the one before it has stripped. */
    for (int i = first + 1; ends && i < ends->count; i++)
        ends->at[i] = MAX(ends->at[i], ends->at[i - 1]);
    arena_free(&encoder->scratch);
    return status;
}

struct bpe_encoder *bpe_encoder_open(const struct bpe *bpe)
{
    struct arena arena = {0};
    struct bpe_encoder *e = NEW(&arena, struct bpe_encoder);

    *e = (struct bpe_encoder){arena, bpe};
    e->remembered = NEW_ARRAY(&e->arena, struct remembered, REMEMBERED_WORDS);
    EACH (split, bpe->splits)
        if (split.pattern)
            e->matchers[split_index] = matcher_open(&e->arena, split.pattern);
    return e;
}

void bpe_encoder_close(struct bpe_encoder *encoder)
{
    struct arena arena = encoder->arena;

    for (int i = 0; i < MOST_SPLITS; i++)
        if (encoder->matchers[i])
            matcher_close(encoder->matchers[i]);
    arena_free(&arena);
}
