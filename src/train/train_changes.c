/* train_changes.c: compares identities, and words the refusal or the amendment. */
#include "train/train_changes.h"

#include "job/identity.h"
#include "job/job_inputs.h"
#include "report/say.h"

/* Data are known by their ids, and the release that began format 3 corrected those of some rows. */
static bool may_be_corrected(const struct dataset *data, const struct manifest *saved,
                             const char *changes)
{
    bool is_tokenized = false;

    EACH (file, data->files)
        is_tokenized |=
            format_has_rows(file->format) || (format_is_text(file->format) && data->tokenizer.bpe);
    return saved->format < 3 && is_tokenized &&
           (strstr(changes, "data.train (") || strstr(changes, "data.valid ("));
}

static int refuse_changes(const struct training *t, const struct manifest *saved,
                          const char *changes, struct error *err)
{
    const char *jump = control_rate_jump(&t->control);

    return FAIL(err, IN_FILE(saved->folder),
                "this run was made with other settings: %s; go on with --amend, start again "
                "with --fresh, or choose another folder with -o%s%s%s",
                changes, jump ? ". With --amend the learning rate will jump " : "",
                jump ? jump : "",
                may_be_corrected(&t->job.dataset, saved, changes)
                    ? ". If the files are unchanged, the cause is the upgrade: this release "
                      "corrects which tokens of a chat count, and doubles no begin or end "
                      "token; --amend goes on with that"
                    : "");
}

static void accept_changes(struct training *t, const struct manifest *saved, const char *changes)
{
    const char *jump = control_rate_jump(&t->control);

    say(t->job.comm, "%s %s", t->branches ? "changing" : "amending", changes);
    if (jump)
        say(t->job.comm, "note: the learning rate will jump %s", jump);
    if (t->job.config->model.load && strstr(changes, "model.load ("))
        say(t->job.comm, "note: the weights that train come from %s, and not from model.load",
            saved->folder);
    if (strstr(changes, "lora.load ("))
        say(t->job.comm, "note: the adapter comes from %s, and not from lora.load", saved->folder);
    PUSH(t->job.arena, t->amendments, (struct amendment){saved->progress.step, changes});
}

/* What a checkpoint holds in full, the next must hold too. A run file that no longer asks for the
 * adapter must not go on with it unawares. */
static int check_same_adapter(const struct training *t, const struct manifest *saved,
                              struct error *err)
{
    const char *rank = table_find(saved->identity, "lora.rank");

    if (!saved->adapter)
        return 0;
    if (rank && !same_text(rank, "0") && !t->job.config->lora.rank)
        return FAIL(err, IN_FILE(saved->folder), "this run has an adapter; set lora.rank");
    EACH (whole, saved->adapter->whole)
        if (!adapter_find_whole(t->job.model.adapter, whole.name))
            return FAIL(err, IN_FILE(saved->folder), "this run trains %s; add it to lora.train",
                        whole.name);
    return 0;
}

int train_changes_check(struct training *t, const struct stored_weights *stored, struct error *err)
{
    const struct manifest *saved = &stored->manifest;
    const char *changes =
        identity_changes(t->job.arena, job_saved_identity(&t->job, stored), t->identity);

    if (weights_check_shapes(t->job.plan->graph, &stored->pieces, err) != 0 ||
        check_same_adapter(t, saved, err) != 0)
        return changes ? FAIL(err, IN_FILE(saved->folder),
                              "this run was made with another model, whose parameters cannot "
                              "change: %s; %s",
                              changes,
                              t->branches
                                  ? "a branch must keep the model"
                                  : "start again with --fresh, or choose another folder with -o")
                       : -1;
    if (changes && !t->amend && !t->branches)
        return refuse_changes(t, saved, changes, err);
    if (changes && saved->progress.step >= t->control.steps)
        return FAIL(err, IN_FILE(saved->folder),
                    "the run is at step %" PRId64 " of %" PRId64
                    ", so no step is left to amend; raise %s, or start again with --fresh",
                    saved->progress.step, t->control.steps, config_budget_key(t->job.config));
    t->amendments = saved->amendments;
    if (changes)
        accept_changes(t, saved, changes);
    return 0;
}
