/* vocabulary.h: the parameters that have a row for each token, and making room for added tokens. */
#ifndef APT_MODEL_VOCABULARY_H
#define APT_MODEL_VOCABULARY_H

#include "model/model.h"

/* Sets has_token_rows on each embedding of `tokens`, and on the weight and bias of each linear
 * layer that makes as many logits for a cross_entropy. For a graph that no pass has changed. */
void vocabulary_mark_tables(struct graph *graph);

/* If data.add_tokens leaves the tokenizer with more tokens than the model has rows, raises the var
 * that counts them. *notice then says so, and is else NULL. */
int vocabulary_fit(struct arena *arena, const struct config *config, const struct data_spec *data,
                   struct model_source *source, const char **notice, struct error *err);

/* The layer whose product made a loss's logits, behind any bias, scale, softcap or adapter; or
 * NULL. */
const struct layer *vocabulary_head_of(const struct layer *loss);

#endif
