/* bpe_steps.h: the readers of tokenizer.json's parts, in the order in which bpe_read calls them. */
#ifndef APT_TOKENIZER_BPE_BPE_STEPS_H
#define APT_TOKENIZER_BPE_BPE_STEPS_H

#include "text/json.h"
#include "tokenizer/bpe/bpe.h"

struct bpe_reading {
    struct arena *arena;
    struct loc loc;
    struct bpe *bpe;
    struct error *err;
    struct document space_marker; /* what some step puts for a space; may be empty */
};

/* The normalizer, the pre-tokenizer and the decoder. */
int bpe_read_steps(struct bpe_reading *r, json_t *root);
/* The vocabulary and the merges. It leaves room for `spare` more entries. */
int bpe_read_model(struct bpe_reading *r, json_t *model, int64_t spare);
int bpe_read_post_processors(struct bpe_reading *r, json_t *root);

/* `known` has a space on both sides of each key. */
int bpe_check_keys(struct bpe_reading *r, json_t *object, const char *what, const char *known);
/* Always -1. */
int bpe_unsupported(struct bpe_reading *r, const char *part, const char *type, const char *known);

#endif
