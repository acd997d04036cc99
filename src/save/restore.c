/* restore.c: the ranks' parts in verifying and restoring. */
#include "save/restore.h"

#include "backend/host_view.h"
#include "base/name_table.h"
#include "report/say.h"

/* `status` is that of reading the manifest. */
static int verify(struct arena *arena, struct comm *comm, int status,
                  const struct manifest *manifest, enum whose_run whose,
                  struct stored_weights *weights, struct error *err)
{
    struct pieces pieces;

    TRY(comm_agree(comm, status, err, "verify a checkpoint"));
    TRY(checkpoint_open(arena, comm, manifest, whose, &pieces, err));
    return comm_agree(comm, weights_of_checkpoint(arena, manifest, pieces, weights, err), err,
                      "verify a checkpoint");
}

static int read_manifest_of(struct arena *arena, const char *run, int64_t step,
                            struct manifest *manifest, bool *too_new, struct error *err)
{
    const char *path = checkpoint_path(arena, run, step);

    TRY(manifest_read(arena, path, manifest, too_new, err));
    if (manifest->progress.step != step)
        return FAIL(err, IN_FILE(path), "this is the checkpoint of step %" PRId64 "; rename it %s",
                    manifest->progress.step, checkpoint_path(arena, run, manifest->progress.step));
    return 0;
}

int checkpoint_named(struct arena *arena, struct comm *comm, const char *path,
                     struct stored_weights **weights, struct error *err)
{
    struct manifest manifest;
    bool too_new;
    int status = manifest_read(arena, path, &manifest, &too_new, err);

    *weights = NEW(arena, struct stored_weights);
    return verify(arena, comm, status, &manifest, ANOTHER_RUN, *weights, err);
}

int checkpoint_latest(struct arena *arena, struct comm *comm, const char *run, enum whose_run whose,
                      struct resume_point *point, struct error *err)
{
    step_list steps = {0};
    int listed = comm_rank(comm) == 0 ? run_checkpoints(arena, run, &steps, err) : 0;
    struct stored_weights *weights = NEW(arena, struct stored_weights);

    *point = (struct resume_point){0};
    TRY(comm_agree(comm, listed, err, "find a checkpoint"));
    for (int i = 0;; i++) {
        int64_t step = i < steps.count ? steps.at[i] : -1;
        struct manifest manifest;
        bool too_new;

        comm_broadcast(comm, &step, sizeof step, 0, "find a checkpoint");
        if (step < 0)
            break;

        int status = read_manifest_of(arena, run, step, &manifest, &too_new, err);
        if (verify(arena, comm, status, &manifest, whose, weights, err) == 0) {
            point->weights = weights;
            return 0;
        }
        pieces_release(&weights->pieces);
        if (comm_min(comm, !too_new, "verify a checkpoint") == 0 || !checkpoint_is_damaged(err))
            return -1;
        say(comm, "warning: %s", err->message);
        PUSH(arena, point->damaged, step);
    }
    if (point->damaged.count)
        return FAIL(err, IN_FILE(run),
                    "no checkpoint here is sound; restore one, or start again with --fresh, which "
                    "deletes nothing");
    return 0;
}

static int restore_value(const struct executor *executor, const struct pieces *pieces,
                         const struct value *value, struct error *err)
{
    struct tensor piece = executor_tensor(executor, value);
    struct host_view view =
        view_for_writing(executor->transfers.backend, piece.data, tensor_bytes(&piece));
    int status = pieces_read(pieces, value->name, &piece.box, view.data, err);

    view_close(&view);
    return status;
}

/* After --amend a parameter may have state that the checkpoint lacks; that starts at zero. */
static int restore_own(struct job *job, const struct stored_weights *stored, struct error *err)
{
    const struct pieces *pieces = &stored->pieces;
    struct name_table counted = {0};

    EACH (count, stored->manifest.counts)
        name_table_set(job->arena, &counted, count.parameter, count_index);
    TRY(weights_load(&job->executor, pieces, &job->originals, err));
    EACH (kept, job->plan->graph->persistent) {
        int count = name_table_find(&counted, kept.parameter->name);

        if (kept.value == kept.parameter->master || !pieces_first(pieces, kept.value->name))
            continue;
        TRY(restore_value(&job->executor, pieces, kept.value, err));
        if (count != NOT_FOUND)
            job->updates[kept.parameter->index] = stored->manifest.counts.at[count].updates;
    }
    pieces_release(pieces);
    return 0;
}

int checkpoint_restore(struct job *job, const struct stored_weights *stored, struct error *err)
{
    return comm_agree(job->comm, restore_own(job, stored, err), err, "load a checkpoint");
}
