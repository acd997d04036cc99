/* weights.h: fills a rank's pieces of the parameters, from the seed or from files. */
#ifndef APT_RUNTIME_WEIGHTS_H
#define APT_RUNTIME_WEIGHTS_H

#include "data/tokenizer.h"
#include "runtime/executor.h"
#include "store/manifest.h"
#include "store/pieces.h"

/* A safetensors file, a checkpoint, or a run folder's newest sound one. */
struct stored_weights {
    struct pieces pieces;
    bool is_checkpoint;
    struct manifest manifest;   /* if it is one */
    struct tokenizer tokenizer; /* of kind none if it has none */
    name_list notices;
};

int weights_open(struct arena *arena, const char *path, struct loc named_at,
                 struct stored_weights *weights, struct error *err);
/* Opens model.load. *weights is NULL if that names nothing. */
int weights_open_configured(struct arena *arena, const struct config *config,
                            struct stored_weights **weights, struct error *err);
/* For a checkpoint whose manifest has been read. */
int weights_of_checkpoint(struct arena *arena, const struct manifest *manifest,
                          struct stored_weights *weights, struct error *err);

/* Every parameter must be there in its shape, and nothing else but optimizer state. */
int weights_load(const struct executor *executor, const struct pieces *pieces, struct error *err);
void weights_initialise(const struct executor *executor, int64_t seed, int threads);

#endif
