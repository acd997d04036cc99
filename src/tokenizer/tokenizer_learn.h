/*
 * tokenizer_learn.h: a byte-level BPE of the user's own, with GPT-2's pattern and end token.
 *
 * Its text is read as any is, by a tokenizer that only splits words. So it learns from just what
 * training would see, and the counts depend on no thread.
 */
#ifndef APT_TOKENIZER_TOKENIZER_LEARN_H
#define APT_TOKENIZER_TOKENIZER_LEARN_H

#include "tokenizer/bpe/bpe_learn.h"
#include "tokenizer/tokenizer.h"

/* It starts zeroed, but for the arena. */
struct learning {
    struct arena *arena;
    struct word_counts words;
    byte_list word; /* room for the one in hand */
};

/* Its ids are for learning_count alone. Its chat template shows every message, tool and call. */
int learning_splitter(struct arena *arena, struct tokenizer *splitter, struct error *err);
/* Takes whole words. Bits above WORD_START_BIT are not looked at. Errors have no place. */
int learning_count(struct learning *learning, const int32_t *ids, int count, struct error *err);

/* The files of a tokenizer of these tokens and then the end token; tokenizer.json is the last. */
document_list learned_files(struct arena *arena, const struct learned_vocabulary *learned);

#endif
