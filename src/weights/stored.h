/* stored.h: weights on disk, and what comes with them: a model, a tokenizer and settings. */
#ifndef APT_WEIGHTS_STORED_H
#define APT_WEIGHTS_STORED_H

#include "checkpoint/manifest.h"
#include "comm/comm.h"
#include "family/family.h"
#include "store/pieces.h"
#include "tokenizer/tokenizer.h"

/* A safetensors file, a Hugging Face folder, a checkpoint, or a run folder's newest sound one. A
 * PEFT folder is its base, which is one of those, with the adapter added. */
struct stored_weights {
    struct pieces pieces; /* by our parameters' names */
    bool is_checkpoint, is_hugging_face;
    bool lacks_tensors;         /* which plan allows; `dtype` is then config.json's */
    struct manifest manifest;   /* if it is a checkpoint */
    struct tokenizer tokenizer; /* of kind none if it has none */
    bool has_new_tokenizer;     /* from weights_replace_tokenizer */
    bool has_other_tokenizer;   /* and it gives other ids than the old one */
    int64_t trained_vocab;      /* a checkpoint's data_vocab */
    attachment_list files;      /* that pass on to checkpoints, such as config.json */
    enum dtype dtype;           /* that the weights first came in */
    name_list notices;
    const char *note; /* on a Hugging Face folder's config.json, or NULL */

    const struct adapter *adapter; /* or NULL; `pieces` has its tensors beside its base's */
    struct base_record base;       /* where that base is, or these weights if they are to be one */
    struct pieces of_base;         /* all that is there; its source is NULL without a base */
    const struct setting *vars;    /* those that a PEFT folder changes, or NULL */
};

/* If a Hugging Face folder fails for its tensors, all but `pieces` is still set. `base` is --base:
 * where an adapter's base is now, or NULL for where the adapter says. */
int weights_open(struct arena *arena, const char *path, const char *base, struct loc named_at,
                 struct stored_weights *weights, struct error *err);
/* The same, but the ranks share the work of verifying a checkpoint. All must call it, and it may
 * still fail on some alone. */
int weights_open_together(struct arena *arena, struct comm *comm, const char *path,
                          const char *base, struct loc named_at, struct stored_weights *weights,
                          struct error *err);
/* As weights_open, but it takes no PEFT folder, and leaves the base of a LoRA checkpoint alone. */
int weights_open_alone(struct arena *arena, const char *path, struct loc named_at,
                       struct stored_weights *weights, struct error *err);
/* Collective. Whether that is done at less cost, because all ranks find a sound checkpoint. */
bool weights_share_checkpoint(struct arena *arena, struct comm *comm, const char *path,
                              struct stored_weights *weights);
/* Opens model.load together, with lora.load and without model.fresh. *weights is NULL if it names
 * nothing. */
int weights_open_configured(struct arena *arena, struct comm *comm, const struct config *config,
                            const char *base, struct stored_weights **weights, struct error *err);
/* For a checkpoint that has been opened. */
int weights_of_checkpoint(struct arena *arena, const struct manifest *manifest,
                          struct pieces pieces, struct stored_weights *weights, struct error *err);

/* One of the weights' files, or an empty object. The caller releases it. */
int weights_json(struct arena *arena, const struct stored_weights *weights, const char *name,
                 json_t **object, struct error *err);
/* What the config.json describes that the weights must have among their files. */
int weights_origin(struct arena *arena, const struct stored_weights *weights,
                   struct hf_model *model, struct error *err);
/* The model of a checkpoint or a Hugging Face folder. It needs nothing of the data. */
int weights_own_model(struct arena *arena, const struct stored_weights *weights,
                      struct model_source *source, struct error *err);
/* The model of a job that starts from `start`, which may be NULL: the run file's, or else the
 * weights' own. Vars come from model.vars, else from a config.json, else from the model. */
int weights_settle_model(struct arena *arena, const struct config *config,
                         const struct stored_weights *start, struct model_source *source,
                         struct error *err);
/* Then, once the data has settled the vocabulary: gives the model the adapter that lora.rank asks
 * for, or else that of `start`. It also checks the patterns of model.fresh. */
int weights_settle_adapter(struct arena *arena, const struct config *config,
                           const struct stored_weights *start, const struct data_spec *data,
                           struct model_source *source, struct error *err);
/* The family that computes the model. That of the weights, which may be NULL, is tried first. */
int weights_family(struct arena *arena, const struct stored_weights *weights,
                   const struct model_source *source, struct hf_model *model, struct error *err);
/* The longest sequence that the weights were trained on; 0 if they read no tokens. */
int weights_context(struct arena *arena, const struct stored_weights *weights, int64_t *context,
                    struct error *err);

/* What to say if seq_len is beyond the context in their config.json, or NULL. Takes NULL. */
const char *weights_note_seq_len(struct arena *arena, const struct stored_weights *weights,
                                 int64_t seq_len);

typedef LIST(int32_t) id_list;

/* The ids that end a text: the generation settings', and the tokenizer's. */
int weights_end_ids(struct arena *arena, const struct stored_weights *weights, id_list *ids,
                    struct error *err);
void id_list_add(struct arena *arena, id_list *ids, int32_t id); /* once, and not NO_TOKEN */
bool id_list_has(id_list ids, int32_t id);

/* Puts another tokenizer in the place of the weights' own. */
int weights_replace_tokenizer(struct arena *arena, const char *path, struct stored_weights *weights,
                              struct error *err);
/* Fails if a new tokenizer has ids for which the model has no row. */
int weights_check_tokenizer(const struct stored_weights *weights, const struct graph *graph,
                            struct error *err);
/* As transformers reads them. They may be those of a tokenizer that we cannot run. */
document_list weights_tokenizer_files(struct arena *arena, const struct stored_weights *weights);

/* Whether that one of the weights' files is for a wrapper's images. */
bool is_processor_file(const char *name);

/* What a checkpoint carries that was trained from `start`, or NULL, with this tokenizer. */
attachment_list weights_attachments(struct arena *arena, const struct stored_weights *start,
                                    const struct tokenizer *tokenizer);

#endif
