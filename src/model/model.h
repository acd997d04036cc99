/*
 * model.h: declared layers to a forward graph.
 *
 * Ensures: every shape is checked, every layer leads to the loss, and `shard` entries are recorded
 *          on layers or as pinned reshards. Nothing is placed yet.
 * Memory:  all belongs to the arena.
 */
#ifndef APT_MODEL_MODEL_H
#define APT_MODEL_MODEL_H

#include "model/adapter.h"

/* A tensor that the data offers. The shape's dimension 0 is the samples. */
struct input_spec {
    const char *name;
    enum input_role role;
    struct shape shape;
    enum dtype dtype;
};

/* All that a model may know of the data. */
struct data_spec {
    LIST(struct input_spec) inputs;
    int64_t seq_len, vocab; /* 0 if there is none */
    bool has_documents;     /* a sample may hold several, which must not see each other */
    bool is_paired;         /* a sample is a preference pair: two documents of up to seq_len each */
    bool scores_rows;       /* each sample's log-probability is wanted, beside the mean */

    /* If any samples are examples, these are over all samples; else they are 0. */
    double mean_length;  /* positions */
    double target_share; /* of those: from the first target on */

    const char **lacked; /* if not NULL, gets the name of an input that fails a build by absence */
};

/* The most that a sample has; 0 if it has none. */
static inline int64_t data_spec_positions(const struct data_spec *spec)
{
    return spec->is_paired ? 2 * spec->seq_len : spec->seq_len;
}

/* A model's text, with the run file's vars merged in. */
struct model_source {
    const struct setting *vars, *layers; /* vars may be NULL */
    const struct adapter *adapter;       /* or NULL */
    const struct name_table *skipped;    /* repetitions to leave out, by path; or NULL */
};

/* `tokens` and `targets`, as a stream of tokens offers them. */
struct data_spec data_spec_for_tokens(struct arena *arena, int64_t seq_len, int64_t vocab);
/* The same two, for preference pairs. */
struct data_spec data_spec_for_pairs(struct arena *arena, int64_t seq_len, int64_t vocab);

/* Finds and reads what model.use names, or takes the run file's own layers. */
int model_source_read(struct arena *arena, const struct config *config, struct model_source *source,
                      struct error *err);

/* Reads a shipped model, or a model file. */
int model_source_find(struct arena *arena, const struct setting *use, struct model_source *source,
                      struct error *err);
/* `name` stands for the text in errors. */
int model_source_parse(struct arena *arena, const char *text, const char *name,
                       struct model_source *source, struct error *err);
/* The names of a folder's .cfg files, without that ending. */
name_list model_files_in(struct arena *arena, const char *folder);

/* Each leaves other copies of the source as they were. Groups merge, and `vars` may be NULL. */
void model_set_var(struct arena *arena, struct model_source *source, const char *name,
                   const struct setting *value);
void model_set_vars(struct arena *arena, struct model_source *source, const struct setting *vars);
/* As model_set_vars, but only for vars that the model has. */
int model_override_vars(struct arena *arena, struct model_source *source,
                        const struct setting *overrides, struct error *err);

/* `shards` are the groups of parallel.shard, and `freeze` the patterns of train.freeze. */
int model_build(struct arena *arena, const struct model_source *source,
                const struct data_spec *data, setting_list shards, setting_list freeze,
                struct graph **graph, struct error *err);

/* The graph that the text alone gives, without any adapter, for its parameters and their shapes. */
int model_build_plain(struct arena *arena, const struct model_source *source,
                      const struct data_spec *data, struct graph **graph, struct error *err);

/* The path of the first layer at which two built graphs compute differently, or NULL. Initial
 * values, `shard` and `stage` do not count. */
const char *model_difference(const struct graph *a, const struct graph *b);

/* Drops what only steers or watches the training, such as the experts' balance. */
void model_keep_loss(struct graph *graph);

/* Those of the first loss over tokens, or NULL. */
struct value *model_logits(const struct graph *graph);
/* Makes them the graph's only output, and drops the rest. */
int model_keep_logits(struct graph *graph, struct error *err);

/* Which parameters the patterns of that key cover, by index. Each must cover one. */
int model_match_parameters(const struct graph *graph, const char *key, setting_list patterns,
                           bool **covered, struct error *err);
/* Freezes those that the patterns of train.freeze cover. */
int model_freeze(struct graph *graph, setting_list patterns, struct error *err);
/* Fails unless the setting is a pattern that covers a layer. */
int model_check_pattern(const struct graph *graph, const struct setting *pattern,
                        struct error *err);
/* The path, with `*` for each repeat's index. */
const char *pattern_of_path(struct arena *arena, const char *path);

#endif
