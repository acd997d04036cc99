/* word_counts.h: how often each distinct word occurs in a text. */
#ifndef APT_TOKENIZER_WORD_COUNTS_H
#define APT_TOKENIZER_WORD_COUNTS_H

#include "base/buffer.h"
#include "base/error.h"

/* Of the distinct words together. It keeps the indices of bpe_learn within an int. */
#define MOST_WORD_BYTES (256 * MIB)

struct counted_word {
    int64_t count;       /* 0 marks a free slot */
    int32_t start, size; /* in the text */
};

/* A zeroed one is empty. It grows in an arena. */
struct word_counts {
    byte_list text;             /* each word once */
    struct counted_word *slots; /* a hash table with linear probing, at most half full */
    int64_t capacity, distinct;
    int64_t bytes; /* of all occurrences */
};

int word_counts_add(struct arena *arena, struct word_counts *words, struct document word,
                    struct error *err);

static inline struct document word_text(const struct word_counts *words, struct counted_word word)
{
    return text_part(text_of_bytes(words->text), word.start, word.start + word.size);
}

#endif
