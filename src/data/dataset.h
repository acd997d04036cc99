/* dataset.h: the training and validation data, and which sample comes when.
 * The order is a pure function of the mix and the count consumed, so no rank has loader state. */
#ifndef APT_DATA_DATASET_H
#define APT_DATA_DATASET_H

#include "data/mix.h"
#include "sources/source.h"

/* Sources of `valid` that are scored together. */
struct valid_set {
    const char *name; /* NULL if data.valid names none, and this is all of it */
    struct range sources;
};

struct dataset {
    source_list train, valid; /* either may be empty */
    LIST(struct valid_set) valid_sets;
    bool holds_out;                 /* each of `valid` is the end of that one of `train` */
    LIST(struct data_file *) files; /* each once */
    struct tokenizer tokenizer;
    struct data_spec spec;
    int64_t seed;
    bool shuffle;
    bool is_unread; /* from dataset_describe: no source is open, so none has samples */
    struct mix mix; /* see dataset_set_mix */
    share_list shares;
    name_list notices; /* whole lines, to show the user once */
};

struct sample {
    const struct source *source;
    int64_t index;
};

typedef LIST(struct sample) sample_list;

/* `loaded` is the starting weights' tokenizer, which may be of kind none; NULL from scratch. */
int dataset_open(struct arena *arena, const struct config *config, const struct tokenizer *loaded,
                 struct data_progress *progress, struct dataset *dataset, struct error *err);

/* As much as planning needs: the spec, which for token files takes no look at them. Small files of
 * rows are tokenized, for their examples' lengths. */
int dataset_describe(struct arena *arena, const struct config *config,
                     const struct tokenizer *loaded, struct dataset *dataset, struct error *err);
/* The same, for a model whose tokenizer is not at hand. */
int dataset_describe_untokenized(struct arena *arena, const struct config *config,
                                 struct dataset *dataset, struct error *err);

/* Checks share `part` of `parts` of the numbers against the model's limits: those of the validation
 * data, and with `training` the rest. What would take too long is checked as it is read. A source
 * without any target is refused. */
int dataset_check(const struct dataset *dataset, const struct graph *graph, bool training, int part,
                  int parts, struct error *err);

/* Of the bytes that were pinned, for ranks to compare. */
uint64_t dataset_checksum(const struct dataset *dataset);
/* Gives every source its fingerprint. */
int dataset_fingerprint(struct dataset *dataset, struct error *err);
/* Holds as many files open as can be spared, so that they may be replaced or removed. End with
 * dataset_release, also after a failure. */
int dataset_hold(const struct dataset *dataset, struct error *err);
void dataset_release(const struct dataset *dataset);
/* A path that no longer leads to the file that was opened, or NULL. */
const char *dataset_first_replaced(const struct dataset *dataset);

int64_t sources_samples(source_list sources);
/* Whether any of the training data went through the chat template. */
bool dataset_has_chats(const struct dataset *dataset);

/* Of a new run, in which the source has that position. */
struct place source_first_place(struct arena *arena, const struct source *source, int position,
                                bool shuffle, int64_t seed);
/* A new run's, which dataset_open sets. */
struct mix dataset_first_mix(struct arena *arena, const struct dataset *dataset);
/* For a run that resumes, or comes to another phase. */
void dataset_set_mix(struct arena *arena, struct dataset *dataset, struct mix mix);

/* How many samples into an epoch `consumed` is. An epoch has as many as all the sources have, and
 * counts what those sources have given, so other data starts its own. */
int64_t dataset_into_epoch(const struct dataset *dataset, int64_t consumed);

/* The training sample that follows `consumed` others. */
struct sample dataset_training_sample(const struct dataset *dataset, int64_t consumed);

#endif
