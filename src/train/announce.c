/* announce.c: the first and the last lines of a run. */
#include "train/announce.h"

#include <errno.h>

#include "checkpoint/run_folder.h"
#include "job/summary.h"
#include "report/flops.h"
#include "report/say.h"
#include "save/restore.h"
#include "text/unicode.h"
#include "train/record.h"
#include "train/train_scores.h"

static void say_start(const struct job *job, text_table summary)
{
    EACH (notice, job->config->notices)
        say(job->comm, "note: %s", notice);
    EACH (line, summary)
        say(job->comm, "%s:%*s%s", line.name, (int)(sizeof "layout" - strlen(line.name)), "",
            line.text);
    if (job->resources.unused_cores > 0)
        say(job->comm,
            "note: no rank may run on %d of this node's cores; if they are this job's, start it "
            "with mpirun --bind-to none, or with srun --cpus-per-task",
            job->resources.unused_cores);
}

void announce_job(const struct job *job)
{
    say_start(job, summary_of(job, 0, 0));
}

/* The job's summary, with the lines on the run's course after that on its training. */
static text_table summarise(const struct training *t)
{
    struct arena *arena = t->job.arena;
    text_table of_job = summary_of(&t->job, t->control.steps, budget_samples(&t->control));
    text_table course = control_describe(&t->control);
    text_table lines = {0};

    if (t->parent.path)
        PUSH(arena, course,
             (struct named_text){"from", arena_printf(arena, "step %" PRId64 ", in %s",
                                                      t->parent.step, t->parent.path)});
    EACH (line, of_job) {
        PUSH(arena, lines, line);
        if (same_text(line.name, "train"))
            EACH (further, course)
                PUSH(arena, lines, further);
    }
    return lines;
}

int announce_training(const struct training *t, const char *resumed_from, struct error *err)
{
    const struct job *job = &t->job;
    text_table summary = summarise(t);

    say_start(job, summary);
    say(job->comm, "folder: %s", t->run);
    if (console_is_verbose()) {
        resolved_list settings = summary_settings(job, t->control.steps);

        EACH (setting, settings)
            say(job->comm, "  %s = %s (%s)", setting.key, setting.value, setting.origin);
    }
    if (resumed_from)
        say(job->comm, "%s from %s, after step %" PRId64, t->branches ? "branching" : "resuming",
            resumed_from, t->progress.step);
    return record_start(t, summary, err);
}

struct progress_meter announce_meter(const struct training *t)
{
    const struct job *job = &t->job;
    int64_t positions = data_spec_positions(&job->dataset.spec);
    double own = job->backend.peak_flops,
           peak[] = {own, own == 0}; /* the second counts ranks that do not know */
    double flops = model_flops(job->plan->graph) / (double)MAX(positions, 1);

    comm_sum(job->comm, peak, COUNT(peak), "start");
    return (struct progress_meter){.last_step = t->control.steps,
                                   .unit = positions ? "tokens" : "samples",
                                   .ideal_rate = peak[1] == 0 && flops > 0 ? peak[0] / flops : 0};
}

/* A line has a limit, and completions.jsonl has the whole. */
static const char *abridged(struct arena *arena, struct document text)
{
    enum { MOST_CHARACTERS = 200 };
    int64_t end = 0;

    for (int i = 0; i < MOST_CHARACTERS && end < text.size && text.text[end]; i++)
        utf8_next(text, &end);
    return arena_printf(arena, "\"%.*s\"%s", (int)end, text.text, end < text.size ? "..." : "");
}

void announce_validation(const struct training *t, struct set_losses sets)
{
    struct arena arena = {0};
    name_list losses = {0};

    if (comm_rank(t->job.comm) != 0)
        return;
    EACH (set, sets)
        PUSH(&arena, losses, arena_printf(&arena, "%s %.4f", set.name, set.value));
    if (losses.count)
        say(t->job.comm, "        %s", join_texts(&arena, losses, "  "));
    EACH (prompt, t->job.config->eval.prompts)
        say(t->job.comm, "        %s -> %s", abridged(&arena, text_of(prompt->text)),
            abridged(&arena, text_of_bytes(t->completer.texts[prompt_index])));
    arena_free(&arena);
}

static const char *for_shell(struct arena *arena, const char *path)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+=,@:-";
    const char *text = *path == '-' ? "./" : "";

    if (path[strspn(path, plain)] == '\0')
        return arena_printf(arena, "%s%s", text, path);
    for (const char *quote; (quote = strchr(path, '\'')); path = quote + 1)
        text = arena_printf(arena, "%s%.*s'\\''", text, (int)(quote - path), path);
    return arena_printf(arena, "'%s%s'", text, path);
}

/* The same command would stop at once with --stop-at, and start over with --fresh. */
static void say_how_to_go_on(const struct training *t)
{
    const char *without = t->stop_at && t->fresh ? ", without --stop-at and --fresh"
                          : t->stop_at           ? ", without --stop-at"
                          : t->fresh             ? ", without --fresh"
                                                 : "";

    say(t->job.comm, "        to go on, run the same command%s", without);
}

static void say_next(const struct training *t)
{
    const struct job *job = &t->job;
    const char *program = for_shell(job->arena, program_invocation_name);
    const char *run = for_shell(job->arena, t->run);
    int64_t best = t->progress.best_step;

    say(job->comm, "next:   %s report %s", program, run);
    if (job->config->checkpoint.keep == KEEP_NONE)
        return;
    if (job->dataset.tokenizer.kind != TOKENIZER_NONE && job->dataset.spec.seq_len)
        say(job->comm, "        %s sample %s %s", program,
            best ? for_shell(job->arena, run_best_path(job->arena, t->run, best)) : run,
            dataset_has_chats(&job->dataset) ? "--chat" : "--prompt \"The \"");
    if (!training_is_done(t))
        say_how_to_go_on(t);
}

void announce_end(const struct training *t, enum stop_reason reason)
{
    const struct job *job = &t->job;
    const char *saved = job->config->checkpoint.keep == KEEP_NONE
                            ? "nothing is saved, as checkpoint.keep is \"none\""
                        : t->progress.step == 0
                            ? "nothing is saved"
                            : arena_printf(job->arena, "saved in %s",
                                           checkpoint_path(job->arena, t->run, t->progress.step));

    bar_end();
    record_end(t);
    trace_summarise(&job->trace, job->comm);
    scores_announce(t);
    if (training_is_done(t))
        say(job->comm, "done after step %" PRId64 "; %s", t->progress.step, saved);
    else
        say(job->comm, "stopped by %s after step %" PRId64 "; %s", stop_reason_text(reason),
            t->progress.step, saved);
    if (t->progress.step > 0)
        say_next(t);
}
