/* word_counts.c: the hash table. */
#include "tokenizer/word_counts.h"

#include <xxhash.h>

#include "base/text.h"

/* The word's slot, or the free one that it would take. The capacity is a power of two. */
static struct counted_word *slot_for(const struct word_counts *words, struct document word)
{
    for (uint64_t hash = XXH3_64bits(word.text, (size_t)word.size);; hash++) {
        struct counted_word *slot = &words->slots[hash & ((uint64_t)words->capacity - 1)];

        if (!slot->count || text_equal(word_text(words, *slot), word))
            return slot;
    }
}

static void grow(struct arena *arena, struct word_counts *words)
{
    struct word_counts old = *words;

    words->capacity = MAX(2 * old.capacity, 1024);
    words->slots = NEW_ARRAY(arena, struct counted_word, words->capacity);
    for (int64_t i = 0; i < old.capacity; i++)
        if (old.slots[i].count)
            *slot_for(words, word_text(words, old.slots[i])) = old.slots[i];
}

int word_counts_add(struct arena *arena, struct word_counts *words, struct document word,
                    struct error *err)
{
    if (2 * words->distinct >= words->capacity)
        grow(arena, words);

    struct counted_word *slot = slot_for(words, word);
    if (!slot->count) {
        if (words->text.count + word.size > MOST_WORD_BYTES)
            return FAIL(err, NOWHERE, "the distinct words pass %s; learn from a sample of the text",
                        format_bytes(MOST_WORD_BYTES).text);
        *slot = (struct counted_word){.start = words->text.count, .size = (int32_t)word.size};
        bytes_add(arena, &words->text, word.text, word.size);
        words->distinct++;
    }
    slot->count++;
    words->bytes += word.size;
    return 0;
}
