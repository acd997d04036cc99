/* bpe_merge.h: words to tokens, for one thread. */
#ifndef APT_TOKENIZER_BPE_BPE_MERGE_H
#define APT_TOKENIZER_BPE_BPE_MERGE_H

#include "tokenizer/bpe/bpe.h"

struct token_sink {
    struct arena *arena;
    token_list *ids, *ends; /* `ends` may be NULL */
    const char *origin;     /* that ends are counted from */
};

static inline void sink_add(const struct token_sink *sink, int32_t id, const char *end)
{
    ids_add(sink->arena, sink->ids, &id, 1);
    if (sink->ends)
        ids_add(sink->arena, sink->ends, &(int32_t){(int32_t)(end - sink->origin)}, 1);
}

/* It keeps the arena, and grows in it. */
struct merger *merger_open(struct arena *arena, const struct bpe *bpe);
/* Fails only over characters, for one that has no token at all. */
int merger_add(struct merger *merger, struct document word, const struct token_sink *sink,
               struct error *err);

#endif
