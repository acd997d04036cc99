/*
 * bpe.h: byte-level BPE, with the ids of Hugging Face's tokenizers library.
 *
 * Text is cut at added tokens, normalized, cut at the added tokens that are matched after that, and
 * split into words. Each word starts as one token for each byte, and pairs then merge by rank.
 */
#ifndef APT_TOKENIZER_BPE_H
#define APT_TOKENIZER_BPE_H

#include <jansson.h>

#include "tokenizer/added.h"
#include "tokenizer/tokenizer.h"

enum { MOST_TOKENS = 1 << 22, MOST_SPLITS = 8, MOST_ADDED_BYTES = 1024 };

struct merge {
    int32_t left, right, merged;
    int32_t rank; /* from 1; 0 marks a free slot */
};

struct split {
    const char *pattern; /* may be NULL */
    bool drops_gaps;     /* the text between matches */
    bool adds_space;     /* before a piece that starts with none */
};

struct bpe {
    int32_t size;
    struct document *pieces; /* by id, its bytes */
    int32_t byte_ids[256];   /* NO_TOKEN for a byte that the vocabulary lacks */
    int32_t unknown;         /* for such a byte; with NO_TOKEN it is dropped */
    bool fuses_unknown, nfc;

    /* Hash tables with linear probing. Their sizes are powers of two. */
    struct merge *merges;
    int32_t *whole_words; /* 1 + the id of a word that is taken without merging; may be NULL */
    uint64_t merge_mask, word_mask;

    struct added_set added[2]; /* matched before normalizing, and after */
    struct added_set contents; /* all added tokens, by their texts as written */
    bool *is_added;            /* by id */
    LIST(struct split) splits;
    token_list before, after; /* what the post-processor puts around a text */
    uint64_t checksum;        /* of all the above but the added tokens and the post-processor */

    /* From the files beside tokenizer.json. */
    int32_t begin, end;
    document_list named;           /* bos_token and the like, with their texts */
    struct document chat_template; /* its text is NULL if there is none */
    struct document tool_template; /* the same; it is for chats that have tools */
};

/* Reads the contents of tokenizer.json. `extra` lists further added tokens in the same form; those
 * without an id take the next. */
int bpe_read(struct arena *arena, json_t *root, json_t *extra, struct loc loc, struct bpe *bpe,
             struct error *err);
/* Its part for the vocabulary and the merges. It leaves room for `spare` more pieces. */
int bpe_read_model(struct arena *arena, json_t *model, int64_t spare, struct loc loc,
                   struct bpe *bpe, struct error *err);

/* The character that stands for a byte in a vocabulary. */
int32_t bpe_symbol(int byte);

/* The slots that hold these, or else the free ones where they belong. */
struct merge *bpe_merge_slot(const struct bpe *bpe, int32_t left, int32_t right);
int32_t *bpe_word_slot(const struct bpe *bpe, struct document word);

/* One thread's patterns, and the words that it has met. */
struct bpe_encoder *bpe_encoder_open(const struct bpe *bpe);
void bpe_encoder_close(struct bpe_encoder *encoder);
/* Appends the ids of valid UTF-8, without the post-processor's, and to `ends`, unless it is NULL,
 * the offset at which each ends. */
int bpe_encode(struct arena *arena, struct bpe_encoder *encoder, struct document text,
               token_list *ids, token_list *ends, struct error *err);

#endif
