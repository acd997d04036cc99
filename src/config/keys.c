/* keys.c: every key of the run file. A test checks that apt-train.cfg(5) describes each. */
#include "config/keys.h"

/* Path, offset and type come from one member, so they cannot disagree. An enum is unsigned. */
/* clang-format off */
#define KEY(m) .path = #m, .offset = offsetof(struct config, m), \
    .type = _Generic(((struct config *)0)->m, \
                     int64_t: KEY_INT, double: KEY_REAL, bool: KEY_BOOL, unsigned: KEY_CHOICE, \
                     double *: KEY_PAIR, struct interval: KEY_INTERVAL, struct period: KEY_PERIOD, \
                     setting_list: KEY_LIST, const struct setting *: KEY_TREE)
/* clang-format on */
#define POSITIVE .min = 0, .above = true
#define FRACTION .min = 0, .max = 1, .below = true
#define COUNTS(most) .min = 1, .max = (most)
#define SHORT_LIST .max = 4096 /* each item is compared with each layer, or each step */
#define AUTO .unset = "auto"
#define RESULTS .shapes_results = true

const struct key config_keys[] = {
    {KEY(model.use)},
    {KEY(model.vars)},
    {KEY(model.layers)},
    {KEY(model.load)},
    {KEY(model.storage), .choices = STORAGE_CHOICES, RESULTS, .in_older_runs = "auto"},
    {KEY(model.fresh), SHORT_LIST, RESULTS, .in_older_runs = "()"},

    {KEY(lora.rank), COUNTS(MOST_LORA_RANK), RESULTS, .in_older_runs = "0"},
    {KEY(lora.alpha), POSITIVE, RESULTS, .in_older_runs = "0"},
    {KEY(lora.dropout), FRACTION, RESULTS, .in_older_runs = "0"},
    {KEY(lora.rank_stabilized), RESULTS, .in_older_runs = "false"},
    {KEY(lora.layers), SHORT_LIST, RESULTS, .in_older_runs = "()"},
    {KEY(lora.train), SHORT_LIST, RESULTS, .in_older_runs = "()"},
    {KEY(lora.load), .unset = "", .in_older_runs = "none"},

    {KEY(data.train)},
    {KEY(data.valid), .unset = ""},
    {KEY(data.holdout), FRACTION, RESULTS},
    {KEY(data.format),
     .choices = "auto text u16 u32 tensors jsonl llmc megatron json parquet csv tsv"},
    {KEY(data.tokenizer)},
    {KEY(data.field)},
    {KEY(data.columns)},
    {KEY(data.template)},
    {KEY(data.add_tokens)},
    {KEY(data.seq_len), COUNTS(1 << 24), RESULTS},
    {KEY(data.shuffle), .dflt = "true", RESULTS},
    {KEY(data.document_mask), RESULTS, .in_older_runs = "false"},
    {KEY(data.phases), SHORT_LIST, RESULTS, .in_older_runs = "()", .format = phases_format},

    {KEY(train.steps), COUNTS(INT32_MAX), RESULTS},
    {KEY(train.epochs), POSITIVE, RESULTS},
    {KEY(train.tokens), COUNTS(1e18), RESULTS, .in_older_runs = "0"},
    {KEY(train.skip), SHORT_LIST, RESULTS, .in_older_runs = "()", .format = skip_format},
    {KEY(train.batch), COUNTS(1 << 24), RESULTS},
    {KEY(train.micro_batches), COUNTS(MOST_MICRO_BATCHES), AUTO},
    {KEY(train.micro_batch_size), COUNTS(1 << 24), AUTO},
    {KEY(train.seed), .dflt = "1", RESULTS},
    {KEY(train.device), .choices = DEVICE_CHOICES},
    {KEY(train.deterministic), .dflt = "true"},
    {KEY(train.exact), RESULTS, .in_older_runs = "false"},
    {KEY(train.threads), COUNTS(1024), AUTO},
    {KEY(train.freeze), SHORT_LIST, RESULTS},
    {KEY(train.time_limit), .unit = UNIT_SECONDS, POSITIVE, .unset = "none"},
    {KEY(train.timeout), .dflt = "600", .unit = UNIT_SECONDS, .min = 1},
    {KEY(train.memory), .unit = UNIT_BYTES, .min = 1, AUTO},
    {KEY(train.trace), .max = 65536},

    {KEY(objective.type), .choices = "model|sft dpo", RESULTS, .in_older_runs = "model"},
    {KEY(objective.beta), .dflt = "0.1", POSITIVE, RESULTS, .in_older_runs = "0.1"},

    {KEY(optimizer.type), .choices = "adamw sgd muon", RESULTS},
    {KEY(optimizer.lr), POSITIVE, RESULTS},
    {KEY(optimizer.min_lr), RESULTS},
    {KEY(optimizer.betas), .dflt = "[0.9, 0.95]", FRACTION, RESULTS},
    {KEY(optimizer.eps), .dflt = "1e-8", .min = 1e-30, RESULTS},
    {KEY(optimizer.momentum), FRACTION, RESULTS},
    {KEY(optimizer.weight_decay), RESULTS},
    {KEY(optimizer.clip), RESULTS},
    {KEY(optimizer.warmup), RESULTS},
    {KEY(optimizer.schedule), .choices = "constant cosine linear wsd", RESULTS},
    {KEY(optimizer.decay_steps), COUNTS(INT32_MAX), RESULTS},
    {KEY(optimizer.groups), SHORT_LIST, RESULTS, .in_older_runs = "none", .format = groups_format},

    {KEY(parallel.mp), COUNTS(MOST_RANKS), AUTO},
    {KEY(parallel.dp), COUNTS(MOST_RANKS), AUTO},
    {KEY(parallel.ep), COUNTS(MOST_RANKS), AUTO},
    {KEY(parallel.cp), COUNTS(MOST_RANKS), AUTO},
    {KEY(parallel.pp), COUNTS(MOST_RANKS), AUTO},
    {KEY(parallel.axes)},
    {KEY(parallel.cuts), SHORT_LIST, AUTO},
    {KEY(parallel.schedule), .choices = "1f1b gpipe|FThenB interleaved|VPP zb-h1|ZBH1 zb-v|ZBVPP",
     AUTO},
    {KEY(parallel.chunks), COUNTS(64), AUTO},
    {KEY(parallel.zero), .max = 3, AUTO},
    {KEY(parallel.zero_group), COUNTS(MOST_RANKS), AUTO},
    {KEY(parallel.sequence), AUTO},
    {KEY(parallel.dispatch), .choices = "auto gather|allgather all-to-all|alltoall"},
    {KEY(parallel.recompute), SHORT_LIST, AUTO},
    {KEY(parallel.meshes), AUTO},
    {KEY(parallel.order), .dflt = "[\"pp\", \"dp\", \"mp\"]"},
    {KEY(parallel.shard), SHORT_LIST},
    {KEY(parallel.cluster), AUTO},
    {KEY(parallel.devices), AUTO},

    {KEY(amp.level), .choices = "O0 O1 O2"},
    {KEY(amp.dtype), .choices = "bf16 fp16"},
    {KEY(amp.tf32)},
    {KEY(amp.white), SHORT_LIST},
    {KEY(amp.black), SHORT_LIST},
    {KEY(amp.loss_scale), .dflt = "65536", .min = 1, .max = 1e30},
    {KEY(amp.growth_interval), .dflt = "2000", .min = 1},

    {KEY(eval.every), .min = 1},
    {KEY(eval.samples), .min = 1},
    {KEY(eval.patience), COUNTS(INT32_MAX), .unset = "none"},
    {KEY(eval.prompts), .max = 256},
    {KEY(eval.tokens), .dflt = "64", COUNTS(1 << 16)},

    {KEY(checkpoint.every), .dflt = "\"30m\"", .unit = UNIT_SECONDS, POSITIVE},
    {KEY(checkpoint.keep), .dflt = "3", .unit = UNIT_KEPT, .min = 1},
    {KEY(checkpoint.best)},
};

const int config_key_count = COUNT(config_keys);

const struct key *key_find(const char *path)
{
    for (int i = 0; i < config_key_count; i++)
        if (same_text(config_keys[i].path, path))
            return &config_keys[i];
    return NULL;
}
