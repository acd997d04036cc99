/* summary_settings.c: each key as it was given, else as it was chosen, else its default. */
#include "config/keys.h"
#include "job/summary.h"
#include "pipeline/cuts.h"
#include "plan/search/choices.h"

static const char *chosen_cuts(const struct job *job)
{
    const char *text = "";

    for (int stage = 1; stage < layout_stages(&job->plan->layout); stage++)
        text = arena_printf(job->arena, "%s%s\"%s\"", text, stage > 1 ? ", " : "",
                            stage_first_layer(job->plan->graph, stage));
    return arena_printf(job->arena, "[%s]", text);
}

/* The settings, with what was left open filled in from the job. */
static struct config with_choices(const struct job *job, int64_t steps)
{
    const struct layout *layout = &job->plan->layout;
    struct config config = *job->config;

    config.train.steps = steps;
    config.train.micro_batches = layout->micro_batches;
    config.train.threads = job->resources.threads;
    config.train.device = job->resources.device;
    config.parallel.chunks = layout->chunks;
    config.parallel.zero = layout->zero;
    if (layout->zero && choice_origin(&job->plan->request, CHOICE_ZERO_GROUP) == ORIGIN_CHOSEN)
        config.parallel.zero_group = choice_zero_group(layout);
    config.parallel.schedule = layout->schedule;
    config.parallel.sequence = layout->sequence;
    config.parallel.recompute = layout->recompute;
    if (config.parallel.meshes.count == 0) {
        config.parallel.mp = axes_degree(layout_axes(layout), "mp");
        config.parallel.dp = axes_degree(layout_axes(layout), "dp");
        config.parallel.ep = axes_degree(layout_axes(layout), "ep");
        config.parallel.cp = axes_degree(layout_axes(layout), "cp");
        config.parallel.pp = layout->pp;
    }
    return config;
}

/* NULL for a key that was left out, and then has no value. */
static const char *value_in_force(const struct job *job, const struct config *config,
                                  const struct key *key)
{
    const char *value = key_format(job->arena, key, config);

    if (key->choices)
        return arena_printf(job->arena, "\"%s\"", value);
    if (key->dflt)
        return key->dflt;
    if (same_text(key->path, "parallel.cuts") && layout_stages(&job->plan->layout) > 1)
        return chosen_cuts(job);
    if (same_text(value, "()") || same_text(value, "") ||
        (same_text(value, "0") && (key->min > 0 || key->above)))
        return NULL;
    return value;
}

/* Of a key that was not given. A choice or a switch keeps its default, unless it was "auto". */
static bool is_chosen(const struct job *job, const struct config *config, const struct key *key)
{
    bool has_default = key->type == KEY_CHOICE || key->type == KEY_BOOL;

    for (enum choice choice = 0; choice < CHOICES; choice++)
        if (same_text(key->path, choice_key(choice)) &&
            choice_origin(&job->plan->request, choice) == ORIGIN_DEFAULT)
            return false;
    if (key->unset && same_text(key->unset, "auto"))
        return !has_default || setting_find(config->root, key->path);
    return !same_text(key_format(job->arena, key, config),
                      key_format(job->arena, key, job->config));
}

static void add_vars(const struct job *job, resolved_list *settings)
{
    EACH (var, job->model.vars->items)
        PUSH(job->arena, *settings,
             (struct resolved_setting){
                 .key = arena_printf(job->arena, "model.vars.%s", var->name),
                 .value = setting_format(job->arena, var),
                 .origin = setting_find(job->config->model.vars, var->name) ? "given" : "default"});
}

resolved_list summary_settings(const struct job *job, int64_t steps)
{
    struct arena *arena = job->arena;
    struct config config = with_choices(job, steps);
    resolved_list settings = {0};

    for (const struct key *key = config_keys; key < config_keys + config_key_count; key++) {
        const struct setting *given = config_given(&config, key->path);
        const char *value =
            given ? setting_format(arena, given) : value_in_force(job, &config, key);

        if (same_text(key->path, "model.vars") && job->model.vars)
            add_vars(job, &settings);
        else if (value)
            PUSH(arena, settings,
                 (struct resolved_setting){.key = key->path,
                                           .value = value,
                                           .origin = given                          ? "given"
                                                     : is_chosen(job, &config, key) ? "chosen"
                                                                                    : "default"});
    }
    return settings;
}
