/* bpe_merge.c: merges a word's symbols by rank, and remembers short words. */
#include "tokenizer/bpe/bpe_merge.h"

#include <xxhash.h>

#include "text/unicode.h"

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

struct merger {
    struct arena *arena;
    const struct bpe *bpe;
    struct remembered *remembered;
    LIST(struct symbol) symbols;
    LIST(uint64_t) queue; /* a heap of pairs: the rank, above the left symbol's index */
};

struct merger *merger_open(struct arena *arena, const struct bpe *bpe)
{
    struct merger *m = NEW(arena, struct merger);

    *m = (struct merger){.arena = arena,
                         .bpe = bpe,
                         .remembered = NEW_ARRAY(arena, struct remembered, REMEMBERED_WORDS)};
    return m;
}

/* Of a symbol with the next one; NULL if there is none. */
static const struct merge *merge_at(const struct merger *m, int left)
{
    const struct symbol *symbols = m->symbols.at;

    if (left < 0 || symbols[left].id == NO_TOKEN || symbols[left].next == m->symbols.count)
        return NULL;

    const struct merge *merge =
        bpe_merge_slot(m->bpe, symbols[left].id, symbols[symbols[left].next].id);
    return merge->rank ? merge : NULL;
}

static void offer_pair(struct merger *m, int left)
{
    const struct merge *merge = merge_at(m, left);

    if (!merge)
        return;

    uint64_t pair = (uint64_t)merge->rank << 32 | (uint32_t)left;
    int at = m->queue.count;
    PUSH(m->arena, m->queue, pair);
    for (; at > 0 && m->queue.at[(at - 1) / 2] > pair; at = (at - 1) / 2)
        m->queue.at[at] = m->queue.at[(at - 1) / 2];
    m->queue.at[at] = pair;
}

static uint64_t take_first_pair(struct merger *m)
{
    uint64_t *heap = m->queue.at, first = heap[0], last = heap[--m->queue.count];
    int at = 0;

    for (int child = 1; child < m->queue.count; at = child, child = 2 * at + 1) {
        child += child + 1 < m->queue.count && heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

/* Lowest rank first, and then leftmost. O(n log n), as a word can be as long as a file. */
static void merge_symbols(struct merger *m)
{
    struct symbol *symbols = m->symbols.at;

    for (int i = 0; i < m->symbols.count; i++)
        offer_pair(m, i);
    while (m->queue.count > 0) {
        uint64_t pair = take_first_pair(m);
        int left = (int)(uint32_t)pair;
        const struct merge *merge = merge_at(m, left);

        if (!merge || (uint64_t)merge->rank != pair >> 32) /* one of the two has merged since */
            continue;

        struct symbol *right = &symbols[symbols[left].next];
        right->id = NO_TOKEN;
        symbols[left].id = merge->merged;
        symbols[left].next = right->next;
        symbols[left].end = right->end;
        if (right->next < m->symbols.count)
            symbols[right->next].previous = left;
        offer_pair(m, symbols[left].previous);
        offer_pair(m, left);
    }
}

static void push_symbol(struct merger *m, int32_t id, int64_t end)
{
    int index = m->symbols.count++;

    m->symbols.at[index] =
        (struct symbol){.id = id, .previous = index - 1, .next = index + 1, .end = (int)end};
}

/* Without an unknown token, a byte that has no token is dropped. */
static void start_from_bytes(struct merger *m, struct document word)
{
    bool was_unknown = false;

    for (int64_t i = 0; i < word.size; i++) {
        int32_t id = m->bpe->byte_ids[(uint8_t)word.text[i]];
        bool is_unknown = id == NO_TOKEN;

        if (is_unknown && !(was_unknown && m->bpe->fuses_unknown))
            id = m->bpe->unknown;
        if (id != NO_TOKEN)
            push_symbol(m, id, i + 1);
        else if (m->symbols.count > 0)
            m->symbols.at[m->symbols.count - 1].end = (int)i + 1;
        was_unknown = is_unknown;
    }
}

static int32_t entry_id(const struct bpe *bpe, struct document text)
{
    return *bpe_word_slot(bpe, text) - 1;
}

static bool has_byte_tokens(const struct bpe *bpe, struct document text)
{
    for (int64_t i = 0; i < text.size; i++)
        if (bpe->byte_ids[(uint8_t)text.text[i]] == NO_TOKEN)
            return false;
    return true;
}

/* As in the library, an unknown token waits until after any bytes that follow it. */
static int start_from_characters(struct merger *m, struct document word, struct error *err)
{
    const struct bpe *bpe = m->bpe;
    bool owes_unknown = false;

    for (int64_t at = 0; at < word.size;) {
        int64_t start = at;
        int32_t code = utf8_next(word, &at);
        struct document character = text_part(word, start, at);
        int32_t id = entry_id(bpe, character);

        if (id == NO_TOKEN && has_byte_tokens(bpe, character)) {
            for (int64_t i = start; i < at; i++)
                push_symbol(m, bpe->byte_ids[(uint8_t)word.text[i]], i + 1);
            continue;
        }
        if (id == NO_TOKEN && bpe->unknown == NO_TOKEN)
            return FAIL(err, NOWHERE,
                        "the tokenizer has no token for the character \"%.*s\" (U+%04X), and no "
                        "unk_token",
                        (int)character.size, character.text, (unsigned)code);
        if (owes_unknown && (id != NO_TOKEN || !bpe->fuses_unknown))
            push_symbol(m, bpe->unknown, start);
        if (id != NO_TOKEN)
            push_symbol(m, id, at);
        owes_unknown = id == NO_TOKEN;
    }
    if (owes_unknown)
        push_symbol(m, bpe->unknown, word.size);
    return 0;
}

static int find_symbols(struct merger *m, struct document word, struct error *err)
{
    const struct bpe *bpe = m->bpe;

    m->symbols.count = 0;
    if (word.size > m->symbols.capacity) { /* no byte gives more than one symbol */
        m->symbols.capacity = (int)MAX(word.size, 2 * (int64_t)m->symbols.capacity);
        m->symbols.at = NEW_ARRAY(m->arena, struct symbol, m->symbols.capacity);
    }
    if (!bpe->is_byte_level)
        TRY(start_from_characters(m, word, err));
    else if (bpe->ignores_merges && entry_id(bpe, word) != NO_TOKEN)
        push_symbol(m, entry_id(bpe, word), word.size);
    else
        start_from_bytes(m, word);
    merge_symbols(m);
    return 0;
}

static int merge_word(struct merger *m, struct document word, struct remembered *known,
                      const struct token_sink *sink, struct error *err)
{
    TRY(find_symbols(m, word, err));

    struct remembered met = {.size = (uint8_t)word.size};
    bool fits = word.size <= COUNT(met.word);
    for (int i = 0; i < m->symbols.count; i = m->symbols.at[i].next) {
        struct symbol symbol = m->symbols.at[i];

        sink_add(sink, symbol.id, word.text + symbol.end);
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
    return 0;
}

static inline int add_word(struct merger *m, struct document word, const struct token_sink *sink,
                           struct error *err)
{
    struct remembered *known =
        &m->remembered[XXH3_64bits(word.text, (size_t)word.size) % REMEMBERED_WORDS];

    if (!text_equal(word, (struct document){.text = known->word, .size = known->size}))
        return merge_word(m, word, known, sink, err);
    ids_add(sink->arena, sink->ids, known->ids, known->count);
    for (int i = 0; sink->ends && i < known->count; i++)
        PUSH(sink->arena, *sink->ends, (int32_t)(word.text - sink->origin) + known->ends[i]);
    return 0;
}

/* Over characters, a word is often a whole document. Cut wherever no merge can join it, its parts
 * are as short as the words of a language, and are remembered as those are. */
static int add_in_parts(struct merger *m, struct document word, const struct token_sink *sink,
                        struct error *err)
{
    const struct bpe *bpe = m->bpe;
    int64_t begin = 0;
    int32_t before = 0;
    bool was_plain = false;

    for (int64_t at = 0; at < word.size;) {
        int64_t start = at;
        int32_t code = utf8_next(word, &at);
        bool is_plain =
            !bpe->has_odd_joins || entry_id(bpe, text_part(word, start, at)) != NO_TOKEN;

        if (was_plain && is_plain && !bpe_may_join(bpe, before, code)) {
            TRY(add_word(m, text_part(word, begin, start), sink, err));
            begin = start;
        }
        before = code;
        was_plain = is_plain;
    }
    return add_word(m, text_part(word, begin, word.size), sink, err);
}

int merger_add(struct merger *m, struct document word, const struct token_sink *sink,
               struct error *err)
{
    if (m->bpe->only_splits) {
        for (int64_t i = 0; i < word.size; i++)
            sink_add(sink, (uint8_t)word.text[i] | (i ? 0 : WORD_START_BIT), word.text + i + 1);
        return 0;
    }
    if (m->bpe->is_byte_level)
        return add_word(m, word, sink, err);
    if (!m->bpe->ignores_merges || entry_id(m->bpe, word) == NO_TOKEN)
        return add_in_parts(m, word, sink, err);
    sink_add(sink, entry_id(m->bpe, word), word.text + word.size);
    return 0;
}
