/* keys_together.c: keys that replace, need or undo each other. */
#include "config/keys.h"

static void remove_setting(struct setting *root, const struct setting *setting)
{
    EACH (group, root->items) {
        int kept = 0;

        EACH (item, group->items)
            if (item != setting)
                group->items.at[kept++] = item;
        group->items.count = kept;
    }
}

static bool is_zero(const struct setting *setting)
{
    return setting->type <= SETTING_REAL && setting->real == 0;
}

int keys_settle_alternatives(const struct config *config, struct setting *root, struct error *err)
{
    static const char *const pairs[][2] = {
        {"model.use", "model.layers"},      {"train.steps", "train.epochs"},
        {"data.valid", "data.holdout"},     {"train.micro_batches", "train.micro_batch_size"},
        {"parallel.meshes", "parallel.mp"}, {"parallel.meshes", "parallel.dp"},
        {"parallel.meshes", "parallel.ep"}, {"parallel.meshes", "parallel.cp"},
        {"parallel.meshes", "parallel.pp"}, {"train.steps", "train.tokens"},
        {"train.epochs", "train.tokens"},
    };

    for (int i = 0; i < COUNT(pairs); i++) {
        const struct setting *first = config_given(config, pairs[i][0]);
        const struct setting *second = config_given(config, pairs[i][1]);

        if (!first || !second || is_zero(second))
            continue;
        if (first->priority == second->priority)
            return FAIL(err, second->loc, "%s and %s are both given; keep one", pairs[i][0],
                        pairs[i][1]);
        remove_setting(root, first->priority < second->priority ? first : second);
    }
    return 0;
}

/* Refuses a key that has no effect because of `cause`. One that was inherited, from a base file or
 * from under a -s, cannot be taken back, so it gets a notice instead. */
static int check_useful(struct arena *arena, struct config *config, const char *path,
                        const char *cause_path, struct error *err)
{
    const struct setting *setting = config_given(config, path);
    const struct setting *cause = config_given(config, cause_path);

    if (!setting)
        return 0;

    const char *problem = arena_printf(arena, "%s has no effect with %s = %s", path, cause_path,
                                       cause ? setting_format(arena, cause)
                                             : key_format(arena, key_find(cause_path), config));
    if (!cause || cause->priority <= setting->priority)
        return FAIL(err, setting->loc, "%s; remove it, or change %s", problem, cause_path);
    PUSH(arena, config->notices, problem);
    return 0;
}

static bool loads_model(const struct config *config)
{
    const struct setting *load = config->model.load;

    return load && (load->type != SETTING_TEXT || *load->text);
}

static int check_useless_keys(struct arena *arena, struct config *config, struct error *err)
{
    bool no_adamw = !optimizer_uses(&config->optimizer, OPTIMIZER_ADAMW);
    bool no_sgd = !optimizer_uses(&config->optimizer, OPTIMIZER_SGD);
    bool constant = config->optimizer.schedule == RATE_CONSTANT;
    bool fp32 = config->amp.level == AMP_O0, bf16 = !fp32 && config->amp.dtype == AMP_BF16;
    bool cpu_only = config->train.device == DEVICE_CPU && !config->parallel.meshes.count;
    bool unsharded = config_given(config, "parallel.zero") && config->parallel.zero == 0;
    bool dpo = config->objective.type == OBJECTIVE_DPO;
    bool unsaved = config->checkpoint.keep == KEEP_NONE;
    const struct {
        bool useless;
        const char *path, *cause;
    } rows[] = {
        {config->model.fresh.count && !loads_model(config), "model.fresh", "model.load"},
        {!dpo, "objective.beta", "objective.type"},
        {dpo && config->lora.dropout > 0, "lora.dropout", "objective.type"},
        {dpo, "data.field", "objective.type"},
        {no_adamw, "optimizer.betas", "optimizer.type"},
        {no_adamw, "optimizer.eps", "optimizer.type"},
        {no_sgd && config->optimizer.momentum > 0, "optimizer.momentum", "optimizer.type"},
        {constant && config->optimizer.min_lr > 0, "optimizer.min_lr", "optimizer.schedule"},
        {constant, "optimizer.decay_steps", "optimizer.schedule"},
        {unsharded, "parallel.zero_group", "parallel.zero"},
        {fp32, "amp.dtype", "amp.level"},
        {fp32 && config->amp.white.count, "amp.white", "amp.level"},
        {fp32 && config->amp.black.count, "amp.black", "amp.level"},
        {fp32 || bf16, "amp.loss_scale", fp32 ? "amp.level" : "amp.dtype"},
        {fp32 || bf16, "amp.growth_interval", fp32 ? "amp.level" : "amp.dtype"},
        {config->amp.tf32 && cpu_only, "amp.tf32", "train.device"},
        {!config->train.deterministic && cpu_only, "train.deterministic", "train.device"},
        {!config->eval.prompts.count, "eval.tokens", "eval.prompts"},
        {unsaved, "checkpoint.every", "checkpoint.keep"},
        {unsaved && config->checkpoint.best, "checkpoint.best", "checkpoint.keep"},
    };

    for (int i = 0; i < COUNT(rows); i++)
        if (rows[i].useless)
            TRY(check_useful(arena, config, rows[i].path, rows[i].cause, err));
    return 0;
}

/* An adapter comes from lora.load, or else from lora.rank and the keys that go with it. */
static int settle_lora(struct arena *arena, struct config *config, struct error *err)
{
    static const char *const keys[] = {"lora.rank",   "lora.alpha", "lora.dropout",
                                       "lora.layers", "lora.train", "lora.rank_stabilized"};
    struct lora_config *lora = &config->lora;

    for (int i = 0; i < COUNT(keys); i++)
        if (lora->load)
            TRY(check_useful(arena, config, keys[i], "lora.load", err));
        else if (!lora->rank && config_given(config, keys[i]))
            return FAIL(err, config_loc(config, keys[i]),
                        "%s has no effect without an adapter; set lora.rank, such as 16", keys[i]);
    if (lora->load)
        *lora = (struct lora_config){.load = lora->load};
    else if (lora->alpha == 0)
        lora->alpha = (double)lora->rank;
    return 0;
}

/* A run that ends for want of a new best is of little use without its best. */
static int settle_eval(struct config *config, struct error *err)
{
    const char *text;

    EACH (prompt, config->eval.prompts)
        TRY(setting_text(prompt, &text, err));
    if (!config->eval.patience)
        return 0;
    if (!config_given(config, "eval.every"))
        return FAIL(err, config_loc(config, "eval.patience"),
                    "eval.patience has no effect, as only the last step is validated; set "
                    "eval.every");
    config->checkpoint.best |=
        !config_given(config, "checkpoint.best") && config->checkpoint.keep != KEEP_NONE;
    return 0;
}

static int check_needed_keys(const struct config *config, struct error *err)
{
    const struct optimizer_config *optimizer = &config->optimizer;

    if (!config->model.use && !config->model.layers && !config->model.load)
        return FAIL(err, config_loc(config, "model.use"),
                    "there is no model; set model.load to fine-tune one, or to train from scratch "
                    "set model.use or write model.layers");
    if (!config->train.batch)
        return FAIL(err, config_loc(config, "train.batch"),
                    "train.batch is missing; set the number of samples per update");
    if (config->train.micro_batches > config->train.batch)
        return FAIL(err, config_loc(config, "train.micro_batches"),
                    "train.micro_batches is %" PRId64 "; it must be at most train.batch, %" PRId64,
                    config->train.micro_batches, config->train.batch);
    if (optimizer->lr > 0 && optimizer->min_lr > optimizer->lr)
        return FAIL(err, config_loc(config, "optimizer.min_lr"),
                    "optimizer.min_lr is %g; it must be at most optimizer.lr, %g",
                    optimizer->min_lr, optimizer->lr);
    if (optimizer->schedule == RATE_WSD && !config_given(config, "optimizer.decay_steps"))
        return FAIL(err, config_loc(config, "optimizer.schedule"),
                    "the wsd schedule needs optimizer.decay_steps");
    return 0;
}

int keys_check_together(struct arena *arena, struct config *config, struct error *err)
{
    TRY(settle_lora(arena, config, err));
    TRY(settle_eval(config, err));
    TRY(check_useless_keys(arena, config, err));
    return check_needed_keys(config, err);
}
