/* manifest.h: manifest.json, which makes a folder a checkpoint. apt-train-checkpoint(5) gives the
 * format. */
#ifndef APT_CHECKPOINT_MANIFEST_H
#define APT_CHECKPOINT_MANIFEST_H

#include "checkpoint/adapter_record.h"
#include "checkpoint/piece_index.h"
#include "checkpoint/places.h"
#include "store/safetensors.h"

enum { CHECKPOINT_FORMAT = 3 };
#define MOST_SPENT_TOKENS ((int64_t)1 << 62)

/* All that a run carries from step to step, besides tensors. */
struct progress {
    int64_t step;
    int64_t samples;     /* consumed, of all the sources */
    int64_t tokens;      /* that train.tokens counts for those; 0 before format 3 */
    double loss_scale;   /* 0 unless fp16 was in use */
    int64_t clean_steps; /* since the scale last changed */
    int64_t best_step;   /* the checkpoint with the lowest validation loss, or 0 */
    double best_loss;
    int64_t best_samples;   /* the validation samples that it was scored on */
    int64_t validation_due; /* 1 if a stop came before this step's validation had ended */
    int64_t lowest_step;    /* as best_step, whether or not it was saved */
    double lowest_loss;
    int64_t stale_validations; /* since then, which eval.patience counts */
    bool has_start_loss;
    double start_loss;  /* the validation loss of the loaded weights, before the first step */
    uint64_t scored_on; /* a checksum of the samples behind these losses; 0 before format 3 */
};

/* What model.load was, beyond its entry in the identity. Either is 0 if it is not known. */
struct load_origin {
    uint64_t path;    /* a checksum of the absolute path, without links */
    uint64_t weights; /* of a checkpoint: a checksum of its tensor files' checksums */
};

/* What --from named, if the run is a branch. */
struct parent_checkpoint {
    const char *path; /* absolute; NULL for any other run */
    int64_t step;
    uint64_t weights; /* as in a load_origin */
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

struct named_checksum {
    const char *name;
    uint64_t checksum;
};

/* Of whole tensors, so no layout shows in them; see weights/checksums.h. */
struct checksums {
    uint64_t weights, state; /* state is 0 if the optimizer has none */
    LIST(struct named_checksum) tensors;
};

struct listed_file {
    const char *name;
    struct file_digest digest;
};

typedef LIST(struct listed_file) file_list;

/* A file that travels with the weights, such as their tokenizer. The name has no slash. */
struct attachment {
    const char *name;
    const char *data; /* as read from a checkpoint, it is followed by a NUL */
    int64_t bytes;
};

typedef LIST(struct attachment) attachment_list;

/* A change of settings that --amend let through. */
struct amendment {
    int64_t after_step;
    const char *changes; /* as identity_changes gives them */
};

typedef LIST(struct amendment) amendment_list;

struct manifest {
    const char *folder; /* these two are set by manifest_read */
    int format;
    struct progress progress;
    struct mix mix; /* without places before format 3 */
    struct load_origin origin;
    struct parent_checkpoint parent;
    int64_t steps;         /* that the run was to have in all; 0 before format 3 */
    text_table identity;   /* the settings that shape results */
    const char *model;     /* vars and layers, in libconfig syntax */
    int64_t seq_len;       /* 0 unless the data was tokens */
    const char *tokenizer; /* "bytes", "chars", or "" for none */
    const char *alphabet;  /* for chars: the characters in id order */
    int64_t alphabet_bytes;
    const struct adapter *adapter; /* or NULL */
    struct base_record base;       /* of the adapter */
    text_table storage;            /* of the parameters that model.storage rounded, by name */
    LIST(struct update_count) counts;
    struct checksums checksums; /* older checkpoints have no tensors here */
    file_list files;            /* of tensors */
    struct piece_index index;
    attachment_list attachments;
    amendment_list amendments;
};

/* Writes the attachments too. */
int manifest_write(const char *folder, const struct manifest *manifest, struct error *err);

/* Reads the attachments too, and checks every checksum but the tensor files'. *too_new tells a
 * later release's checkpoint from a damaged one. */
int manifest_read(struct arena *arena, const char *folder, struct manifest *manifest, bool *too_new,
                  struct error *err);

/* Of its tensor files' checksums, so it depends on the layout. */
uint64_t files_checksum(const struct manifest *manifest);

/* A new array. */
json_t *amendments_json(amendment_list amendments);

/* NULL if absent. */
const char *table_find(text_table table, const char *name);
const struct attachment *attachment_find(attachment_list attachments, const char *name);

#endif
