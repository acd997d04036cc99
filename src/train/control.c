/* control.c: checks, looks up and describes the steps that the settings single out. */
#include "train/control.h"

#include "config/keys.h"
#include "data/phases.h"

enum { MOST_NAMED = 6 }; /* in one line of a summary */

/* As with any key that has no effect, it is only noted if a later file or -s is the cause: a short
 * trial or a branch of a long recipe ends early. */
static int check_reached(const struct control *c, const char *key, int64_t step, name_list *notices,
                         struct error *err)
{
    const struct setting *setting = config_given(c->config, key);
    const char *budget = config_budget_key(c->config);

    if (step <= c->steps)
        return 0;

    const char *problem =
        arena_printf(c->arena, "%s names step %" PRId64 ", and the run ends with step %" PRId64,
                     key, step, c->steps);
    if (config_given(c->config, budget)->priority <= setting->priority)
        return FAIL(err, setting->loc, "%s; remove that, or raise %s", problem, budget);
    PUSH(c->arena, *notices, arena_printf(c->arena, "note: %s", problem));
    return 0;
}

/* Unread rows may be examples, which would make the run longer than it seems. */
static bool is_lower_bound(const struct control *c)
{
    EACH (file, c->dataset->files)
        if (c->config->train.tokens && c->dataset->is_unread && format_has_rows(file->format))
            return true;
    return false;
}

int control_check_validation(const struct config *config, struct error *err)
{
    const char *key = config->eval.patience                ? "eval.patience"
                      : config->eval.prompts.count         ? "eval.prompts"
                      : config_given(config, "eval.every") ? "eval.every"
                      : config->eval.samples               ? "eval.samples"
                      : config->checkpoint.best            ? "checkpoint.best"
                                                           : NULL;

    if (key && config->data.train && !config->data.valid && config->data.holdout == 0)
        return FAIL(err, config_loc(config, key),
                    "%s has no effect without validation; set data.valid or data.holdout", key);
    return 0;
}

int control_check(const struct control *c, name_list *notices, struct error *err)
{
    const struct mix_phase *last_phase = phase_at(c->config, INT64_MAX);
    range_list skipped = c->config->train.skipped_steps;

    if (phase_at(c->config, 1))
        PUSH(c->arena, *notices,
             "note: data.phases starts at step 1, so weights in data.train have no effect");
    if (is_lower_bound(c))
        PUSH(c->arena, *notices,
             "note: train.tokens is counted as if each sample filled data.seq_len; shorter "
             "examples will take more steps");
    if (c->steps == 0 || is_lower_bound(c))
        return 0;
    if (last_phase)
        TRY(check_reached(c, "data.phases", last_phase->from, notices, err));
    if (skipped.count == 0)
        return 0;
    return check_reached(c, "train.skip", skipped.at[skipped.count - 1].end - 1, notices, err);
}

bool control_skips(const struct control *c, int64_t step)
{
    EACH (span, c->config->train.skipped_steps)
        if (range_holds(span, step))
            return true;
    return false;
}

bool control_is_due(const struct control *c, struct interval every, const struct progress *progress)
{
    if (every.is_epoch)
        return dataset_into_epoch(c->dataset, progress->samples) < c->config->train.batch;
    return every.steps > 0 && progress->step % every.steps == 0;
}

static const char *join_some(struct arena *arena, name_list texts)
{
    int more = texts.count - MOST_NAMED;

    texts.count = MIN(texts.count, MOST_NAMED);

    const char *named = join_texts(arena, texts, ", ");
    return more > 0 ? arena_printf(arena, "%s, and %d more", named, more) : named;
}

static const char *describe_tokens(const struct control *c)
{
    int64_t next = c->saved ? c->saved->progress.step + 1 : 1;

    return arena_printf(c->arena, "a budget of %s, at %s%s a step",
                        format_count((double)c->config->train.tokens).text,
                        c->dataset->spec.mean_length > 0 ? "about " : "",
                        format_count((double)budget_step_tokens(c, next)).text);
}

/* The samples of earlier steps count, though they may have come from other data. */
static const char *describe_epochs_spent(const struct control *c)
{
    int64_t spent = c->saved->progress.samples;

    return arena_printf(
        c->arena, "a budget of %g; the %" PRId64 " samples of earlier steps have used %.3g",
        c->config->train.epochs, spent, (double)spent / (double)sources_samples(c->dataset->train));
}

static const char *describe_phases(const struct control *c)
{
    name_list texts = {0};

    EACH (phase, c->config->data.parsed_phases)
        PUSH(c->arena, texts,
             arena_printf(c->arena, "weights %s from step %" PRId64,
                          weights_format(c->arena, phase.weights), phase.from));
    return join_some(c->arena, texts);
}

static const char *describe_skipped(const struct control *c)
{
    name_list texts = {0};
    int64_t count = 0;

    EACH (span, c->config->train.skipped_steps) {
        count += range_size(span);
        PUSH(c->arena, texts,
             range_size(span) == 1
                 ? arena_printf(c->arena, "%" PRId64, span.begin)
                 : arena_printf(c->arena, "%" PRId64 " to %" PRId64, span.begin, span.end - 1));
    }
    return arena_printf(c->arena, "no update in step%s %s", count > 1 ? "s" : "",
                        join_some(c->arena, texts));
}

static const char *describe_epoch(const struct control *c)
{
    bool validates = c->config->eval.every.is_epoch, saves = c->config->checkpoint.every.is_epoch;
    double steps = (double)sources_samples(c->dataset->train) / (double)c->config->train.batch;

    return arena_printf(c->arena, "%g steps, and then %s", steps,
                        validates && saves ? "a validation and a checkpoint"
                        : validates        ? "a validation"
                                           : "a checkpoint");
}

static const char *describe_patience(const struct control *c)
{
    if (c->config->eval.patience == 1)
        return "early, once a validation gives no new best";
    return arena_printf(c->arena, "early, once %" PRId64 " validations in a row give no new best",
                        c->config->eval.patience);
}

text_table control_describe(const struct control *c)
{
    const struct config *config = c->config;
    text_table lines = {0};

    if (config->train.tokens)
        PUSH(c->arena, lines, (struct named_text){"tokens", describe_tokens(c)});
    if (config->train.epochs > 0 && c->saved && !c->dataset->is_unread)
        PUSH(c->arena, lines, (struct named_text){"epochs", describe_epochs_spent(c)});
    if (config->data.parsed_phases.count)
        PUSH(c->arena, lines, (struct named_text){"phases", describe_phases(c)});
    if (config->train.skipped_steps.count)
        PUSH(c->arena, lines, (struct named_text){"skip", describe_skipped(c)});
    if ((config->eval.every.is_epoch || config->checkpoint.every.is_epoch) &&
        !c->dataset->is_unread)
        PUSH(c->arena, lines, (struct named_text){"epoch", describe_epoch(c)});
    if (config->eval.patience)
        PUSH(c->arena, lines, (struct named_text){"end", describe_patience(c)});
    return lines;
}
