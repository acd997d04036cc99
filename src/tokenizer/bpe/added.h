/* added.h: added tokens, which are found in a text before it is split into words. */
#ifndef APT_TOKENIZER_BPE_ADDED_H
#define APT_TOKENIZER_BPE_ADDED_H

#include "base/buffer.h"

struct added_token {
    struct document text;
    int32_t id;
    bool lstrip, rstrip; /* it takes the white space on that side with it */
    bool is_normalized, is_special;
    int shorter; /* the index of the longest token that starts this one, or -1 */
};

/* Push the tokens, and then index them. A search takes the logarithm of their number. */
struct added_set {
    LIST(struct added_token) tokens; /* in the order of their bytes */
    int starts[257];                 /* by first byte */
    int64_t longest;                 /* in bytes */
};

void added_index(struct added_set *set);

/* The token with exactly this text, or NULL. */
const struct added_token *added_named(const struct added_set *set, struct document text);
/* The first token at or after *at, and the longest there; or NULL. *at moves to its start. */
const struct added_token *added_find(const struct added_set *set, struct document text,
                                     int64_t *at);

#endif
