/* config.h: a run file's settings, checked and typed. keys.c declares each key. */
#ifndef APT_CONFIG_CONFIG_H
#define APT_CONFIG_CONFIG_H

#include "base/storage.h"
#include "config/setting.h"

enum { KEEP_NONE = 0, KEEP_ALL = -1 };
enum { MOST_RANKS = 1 << 20, MOST_MICRO_BATCHES = 4096, MOST_LORA_RANK = 1 << 16 };
enum { MOST_VALID_SETS = 32, LONGEST_SET_NAME = 48 };

enum data_format {
    FORMAT_AUTO,
    FORMAT_TEXT,
    FORMAT_U16,
    FORMAT_U32,
    FORMAT_TENSORS,
    FORMAT_JSONL,
    FORMAT_LLMC,
    FORMAT_MEGATRON,
    FORMAT_JSON,
    FORMAT_PARQUET,
    FORMAT_CSV,
    FORMAT_TSV
};
enum device { DEVICE_AUTO, DEVICE_CPU, DEVICE_CUDA };
#define DEVICE_CHOICES "auto cpu cuda"
enum objective_type { OBJECTIVE_MODEL, OBJECTIVE_DPO };
enum optimizer_type { OPTIMIZER_ADAMW, OPTIMIZER_SGD, OPTIMIZER_MUON, OPTIMIZER_TYPES };
enum rate_schedule { RATE_CONSTANT, RATE_COSINE, RATE_LINEAR, RATE_WSD };
enum schedule_kind {
    SCHEDULE_1F1B,
    SCHEDULE_GPIPE,
    SCHEDULE_INTERLEAVED,
    SCHEDULE_ZB_H1,
    SCHEDULE_ZB_V,
};
enum dispatch { DISPATCH_AUTO, DISPATCH_GATHER, DISPATCH_ALL_TO_ALL };
enum amp_level { AMP_O0, AMP_O1, AMP_O2 };
enum amp_dtype { AMP_BF16, AMP_FP16 };
/* Which files of rows are scored row by row. Each includes those before it. */
enum row_listing { LISTING_NONE, LISTING_QUESTIONS, LISTING_EXAMPLES, LISTING_DOCUMENTS };

/* At most one of the three is set. */
struct interval {
    int64_t steps;
    double seconds;
    bool is_epoch;
};

typedef LIST(double) weight_list;
typedef LIST(struct range) range_list;

/* An entry of data.phases. */
struct mix_phase {
    int64_t from;        /* the first step with these weights */
    weight_list weights; /* by source of data.train */
    struct loc loc;
};

/* A part of the run. At most one of the two is not 0. */
struct period {
    int64_t steps;
    double share; /* of the run's steps, below 1 */
};

/* An entry of optimizer.groups. */
struct parameter_group {
    setting_list parameters; /* patterns */
    enum optimizer_type type;
    double lr_scale, weight_decay;
    bool has_type, has_weight_decay;
};

/* A number that is 0, or a pointer that is NULL, was not given. */
struct config {
    struct {
        const struct setting *use, *vars, *layers, *load;
        setting_list fresh;
        enum storage storage;
    } model;
    struct lora_config {
        int64_t rank;
        double alpha, dropout;
        bool rank_stabilized;
        setting_list layers, train;
        const struct setting *load; /* with this, the others are zero */
    } lora;
    struct data_config {
        const struct setting *train, *valid, *tokenizer, *field, *columns, *template;
        setting_list add_tokens;
        double holdout;
        enum data_format format;
        int64_t seq_len;
        bool shuffle, document_mask;
        setting_list phases;
        LIST(struct mix_phase) parsed_phases; /* in order */
    } data;
    struct {
        int64_t steps, batch, micro_batches, micro_batch_size, seed, threads, memory;
        double epochs, time_limit, timeout;
        enum device device;
        bool deterministic, exact;
        setting_list freeze, trace;
        int64_t tokens;
        setting_list skip;
        range_list skipped_steps; /* in order, and apart */
    } train;
    struct {
        enum objective_type type;
        double beta;
    } objective;
    struct optimizer_config {
        enum optimizer_type type;
        enum rate_schedule schedule;
        double lr, min_lr, betas[2], eps, momentum, weight_decay, clip;
        struct period warmup, decay_steps;
        setting_list groups;
        LIST(struct parameter_group) parsed_groups;
    } optimizer;
    struct parallel_config {
        int64_t mp, dp, ep, cp, pp, chunks, zero, zero_group;
        enum schedule_kind schedule;
        enum dispatch dispatch;
        bool sequence;
        setting_list cuts, recompute, meshes, order, shard, devices;
        const struct setting *axes, *cluster;
    } parallel;
    struct amp_config {
        enum amp_level level;
        enum amp_dtype dtype;
        setting_list white, black;
        double loss_scale;
        int64_t growth_interval;
        bool tf32;
    } amp;
    struct {
        struct interval every;
        int64_t samples, patience, tokens;
        setting_list prompts;     /* each is a text */
        enum row_listing listing; /* no key: the eval command sets it */
    } eval;
    struct {
        struct interval every;
        int64_t keep;
        bool best;
    } checkpoint;

    const struct setting *root; /* as written, after extends and -s */
    name_list notices;          /* to show the user once */
};

/* Reads the file, applies each KEY=VALUE in order, and checks the result. */
int config_load(struct arena *arena, const char *path, name_list overrides, struct config *config,
                struct error *err);
int config_from_tree(struct arena *arena, struct setting *root, struct config *config,
                     struct error *err);

/* The setting, unless it was left out, or taken back with a word such as "auto". */
const struct setting *config_given(const struct config *config, const char *path);
/* Where the key was written, or else its group, or else the run file. */
struct loc config_loc(const struct config *config, const char *path);
/* Whichever of train.steps, train.epochs and train.tokens sets the run's length. */
const char *config_budget_key(const struct config *config);

/* Of the parameters that no group names. */
struct parameter_group parameter_group_default(const struct optimizer_config *optimizer);

/* Such as "fp32" or "O2 bf16". */
const char *config_precision(const struct config *config);

#endif
