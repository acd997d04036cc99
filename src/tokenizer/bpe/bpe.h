/*
 * bpe.h: BPE over bytes or over characters, with the ids of Hugging Face's tokenizers library.
 *
 * Text is cut at added tokens, normalized, cut at the added tokens that are matched after that, and
 * split into words. Each word starts as one token for each byte or character, and pairs then merge
 * by rank. With byte fallback, a character that has no token starts as <0xNN> for each byte.
 */
#ifndef APT_TOKENIZER_BPE_BPE_H
#define APT_TOKENIZER_BPE_BPE_H

#include <jansson.h>

#include "text/rewrite.h"
#include "tokenizer/bpe/added.h"
#include "tokenizer/tokenizer.h"

enum {
    MOST_TOKENS = 1 << 22,
    MOST_MERGES = 1 << 23,
    MOST_STEPS = 8, /* of the normalizer, and of the pre-tokenizer */
    MOST_ADDED_BYTES = 1024,
    WORD_START_BIT = 1 << 29,
};

struct merge {
    int32_t left, right, merged;
    int32_t rank; /* from 1; 0 marks a free slot */
};

struct normalizer {
    enum { NORMALIZE_NFC, NORMALIZE_PREPEND, NORMALIZE_REPLACE } kind;
    struct document from, to; /* a character each, where the kind has them */
};

/* A step of the pre-tokenizer. It may mark spaces in each piece of text, and may then cut it. */
struct split {
    struct document marker; /* Metaspace's, which replaces each space; else empty */
    /* Which pieces get a space or the marker before them, unless they start with one. */
    enum { PREFIX_NEVER, PREFIX_ALWAYS, PREFIX_FIRST } prefix;

    const char *pattern;     /* may be NULL */
    struct document literal; /* in place of a pattern; may be empty */
    enum { CUT_AROUND, CUT_OUT_MATCHES, CUT_AFTER, CUT_BEFORE } cut;
};

struct bpe {
    int32_t size;
    bool is_byte_level;
    struct document *entries; /* by id, the bytes that it matches in a word */
    struct document *pieces;  /* by id, the bytes that it decodes to */
    int32_t byte_ids[256];    /* NO_TOKEN for a byte that the vocabulary lacks */
    int32_t unknown;          /* for such a byte, or a character with one; may be NO_TOKEN */
    bool fuses_unknown;
    bool ignores_merges;     /* for a word that is an entry */
    bool strips_first_space; /* of a decoded text */
    bool only_splits;        /* a word gives its bytes' values, the first with WORD_START_BIT */

    /* Hash tables with linear probing. Their sizes are powers of two. */
    struct merge *merges;
    int32_t *words; /* 1 + the id of an entry; NULL if nothing looks for one */
    uint64_t merge_mask, word_mask;

    /* Over characters. */
    uint64_t *joins;    /* the bits of bpe_may_join */
    bool has_odd_joins; /* characters without a token may fuse, or merge as bytes */

    struct added_set added[2]; /* matched before normalizing, and after */
    struct added_set contents; /* all added tokens, by their texts as written */
    bool *is_added;            /* by id */
    LIST(struct normalizer) normalizers;
    LIST(struct split) splits;
    token_list before, after; /* what the post-processor puts around a text */
    uint64_t checksum;        /* of all that decides ids, but added tokens and the post-processor */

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

/* The character that stands for a byte in a byte-level vocabulary. */
int32_t bpe_symbol(int byte);

/* The slots that hold these, or else the free ones where they belong. */
static inline struct merge *bpe_merge_slot(const struct bpe *bpe, int32_t left, int32_t right)
{
    uint64_t hash = ((uint64_t)left << 32 | (uint32_t)right) * 0x9E3779B97F4A7C15U >> 36;

    for (;; hash++) {
        struct merge *slot = &bpe->merges[hash & bpe->merge_mask];

        if (!slot->rank || (slot->left == left && slot->right == right))
            return slot;
    }
}
int32_t *bpe_word_slot(const struct bpe *bpe, struct document word);

/* Over characters: false only if no merge puts these two side by side, so that a word gives the
 * same ids when it is cut between them. It is a Bloom filter with one hash. */
bool bpe_may_join(const struct bpe *bpe, int32_t left, int32_t right);
/* The same for the last character of one token and the first of another. */
bool bpe_may_join_tokens(const struct bpe *bpe, int32_t left, int32_t right);

void normalizer_apply(const struct normalizer *normalizer, struct rewrite *rewrite);

/* A text in UTF-8, and the lists that its tokens are appended to. */
struct bpe_request {
    struct arena *arena; /* of the lists */
    struct document text;
    bool is_rest;     /* it continues a text, and so gets no marker before it */
    token_list *ids;  /* without the post-processor's */
    token_list *ends; /* the offset in the text at which each ends; may be NULL */
};

/* One thread's patterns, and the words that it has met. */
struct bpe_encoder *bpe_encoder_open(const struct bpe *bpe);
void bpe_encoder_close(struct bpe_encoder *encoder);
int bpe_encode(struct bpe_encoder *encoder, struct bpe_request request, struct error *err);

#endif
