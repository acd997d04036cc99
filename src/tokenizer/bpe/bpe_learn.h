/*
 * bpe_learn.h: finds the merges of a byte-level BPE.
 *
 * Each merge joins the pair of neighbours that occurs most often within words, and makes the next
 * id. As in the tokenizers library's trainer, a tie goes to the lower ids, the left one first.
 *
 *     words           low x5   lot x2   glow x1
 *     l o (8 times)   lo w     lo t     g lo w
 *     lo w (6)        low      lo t     g low
 *
 * Ensures: the merges depend on the counts alone, and not on the order of the words.
 * Method:  each pair keeps a list of its places, so a merge visits only those. O(n log n) for n
 *          bytes of distinct words, however long a word is.
 * Memory:  32 bytes for each of those bytes, and about 100 for each pair that ever forms.
 */
#ifndef APT_TOKENIZER_BPE_BPE_LEARN_H
#define APT_TOKENIZER_BPE_BPE_LEARN_H

#include "tokenizer/word_counts.h"

/* A long run of one character would else give tokens as long as itself. */
enum { MOST_LEARNED_BYTES = 1024 };

struct learned_token {
    struct document bytes;
    int32_t left, right; /* the ids that it merges; zeros for the first 256 */
};

struct learned_vocabulary {
    LIST(struct learned_token) tokens; /* by id; first the bytes, in the order of their symbols */
    int64_t length;                    /* of all the words' occurrences, in these tokens */
};

/* There are fewer than `size` tokens if no pair is left, or once must_stop, if any, gives true. */
struct learned_vocabulary bpe_learn(struct arena *arena, const struct word_counts *words,
                                    int32_t size, bool (*must_stop)(void));

#endif
