/* manifest.h: manifest.json, which makes a folder a checkpoint. apt-train(1) gives the format. */
#ifndef APT_STORE_MANIFEST_H
#define APT_STORE_MANIFEST_H

#include "store/safetensors.h"

enum { CHECKPOINT_FORMAT = 1 };

/* All that a run carries from step to step, besides tensors. */
struct progress {
    int64_t step;
    int64_t samples;     /* consumed, which is the place in the data */
    double loss_scale;   /* 0 unless fp16 was in use */
    int64_t clean_steps; /* since the scale last changed */
    int64_t best_step;   /* the checkpoint with the lowest validation loss, or 0 */
    double best_loss;
    int64_t best_samples; /* the validation samples that it was scored on */
};

struct named_text {
    const char *name, *text;
};

typedef LIST(struct named_text) text_table;

/* How many updates a parameter's optimizer state has seen. */
struct update_count {
    const char *parameter;
    int64_t updates;
};

struct listed_file {
    const char *name;
    struct file_digest digest;
};

struct manifest {
    const char *folder; /* set by manifest_read */
    struct progress progress;
    text_table identity;   /* the settings that shape results */
    const char *model;     /* vars and layers, in libconfig syntax */
    int64_t seq_len;       /* 0 unless the data was tokens */
    const char *tokenizer; /* "bytes", "chars", or "" for none */
    const char *alphabet;  /* for chars: the characters in id order */
    int64_t alphabet_bytes;
    LIST(struct update_count) counts;
    LIST(struct listed_file) files;
};

int manifest_write(const char *folder, const struct manifest *manifest, struct error *err);

/* Checks the manifest's own checksum, and not its files'. *too_new tells a later release's
 * checkpoint from a damaged one. */
int manifest_read(struct arena *arena, const char *folder, struct manifest *manifest, bool *too_new,
                  struct error *err);

/* Compares files first, first + stride, and so on, with their checksums. */
int manifest_verify(const struct manifest *manifest, int first, int stride, struct error *err);

name_list manifest_paths(struct arena *arena, const struct manifest *manifest);

/* NULL if absent. */
const char *table_find(text_table table, const char *name);

#endif
