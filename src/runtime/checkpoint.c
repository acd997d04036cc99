/* checkpoint.c: the ranks' parts in saving and restoring. */
#include "runtime/checkpoint.h"

#include "base/file.h"
#include "report/progress.h"
#include "runtime/optimizer.h"

typedef LIST(struct tensor_to_save) save_list;

static const char *rank_file_name(struct arena *arena, int rank)
{
    return arena_printf(arena, "rank-%05d.safetensors", rank);
}

static save_list owned_pieces(struct arena *arena, const struct job *job)
{
    save_list pieces = {0};

    EACH (parameter, job->plan->graph->parameters) {
        if (!plan_holds(job->plan, job->memplan->seat, parameter->master))
            continue;

        struct tensor master = executor_tensor(&job->executor, parameter->master);
        struct box owned = plan_owned_piece(job->plan, job->memplan->seat, parameter->master);
        if (box_count(&owned) == 0)
            continue;
        PUSH(arena, pieces,
             (struct tensor_to_save){parameter->name, owned, master.box, master.data});
        for (int k = 0; parameter->gradient && k < job->plan->moments; k++)
            PUSH(arena, pieces,
                 (struct tensor_to_save){moment_name(arena, &job->config->optimizer, parameter, k),
                                         owned, master.box,
                                         executor_moment(&job->executor, parameter, k)});
    }
    return pieces;
}

static struct manifest describe(struct arena *arena, const struct job *job,
                                const struct file_digest *digests)
{
    const struct dataset *dataset = &job->dataset;
    struct document alphabet = tokenizer_alphabet(arena, &dataset->tokenizer);
    struct manifest manifest = {
        .model = arena_printf(arena, "vars = %s; layers = %s;",
                              job->model.vars ? setting_format(arena, job->model.vars) : "{}",
                              setting_format(arena, job->model.layers)),
        .seq_len = dataset->spec.seq_len,
        .tokenizer = tokenizer_name(&dataset->tokenizer),
        .alphabet = alphabet.text,
        .alphabet_bytes = alphabet.size,
    };

    EACH (parameter, job->plan->graph->parameters)
        if (parameter->gradient && job->plan->moments > 0)
            PUSH(arena, manifest.counts,
                 (struct update_count){parameter->name, job->updates[parameter->index]});
    for (int rank = 0; rank < comm_size(job->comm); rank++)
        if (digests[rank].bytes > 0)
            PUSH(arena, manifest.files,
                 (struct listed_file){rank_file_name(arena, rank), digests[rank]});
    return manifest;
}

static int write_and_publish(struct arena *arena, struct job *job, const char *run,
                             const struct progress *progress, text_table identity,
                             struct error *err)
{
    struct comm *comm = job->comm;
    const char *draft = checkpoint_draft_path(arena, run, progress->step);
    const char *own_file = path_join(arena, draft, rank_file_name(arena, comm_rank(comm)));
    struct file_digest own = {0}, *digests = NEW_ARRAY(arena, struct file_digest, comm_size(comm));
    save_list pieces = owned_pieces(arena, job);
    int status = comm_rank(comm) == 0 ? folder_create(draft, err) : 0;

    TRY(comm_agree(comm, status, err, "start a checkpoint"));
    if (pieces.count)
        status = safetensors_write(own_file, pieces.at, pieces.count, &own, err);
    TRY(comm_agree(comm, status, err, "write a checkpoint"));
    comm_gather(comm, &own, sizeof own, digests, "write a checkpoint");
    if (comm_rank(comm) == 0) {
        struct manifest manifest = describe(arena, job, digests);

        manifest.progress = *progress;
        manifest.identity = identity;
        status = manifest_write(draft, &manifest, err);
        if (status == 0)
            status = path_rename(draft, checkpoint_path(arena, run, progress->step), err);
    }
    return comm_agree(comm, status, err, "finish a checkpoint");
}

int checkpoint_save(struct job *job, const char *run, const struct progress *progress,
                    text_table identity, struct error *err)
{
    struct arena arena = {0};
    int64_t keep = job->config->checkpoint.keep;
    int status = write_and_publish(&arena, job, run, progress, identity, err);
    struct error untidy;

    arena_free(&arena);
    if (comm_rank(job->comm) != 0)
        return status;
    if (status != 0)
        run_tidy(run, &untidy);
    else if (keep != KEEP_ALL && run_prune(run, keep, progress->best_step, &untidy) != 0)
        say(job->comm, "warning: %s", untidy.message);
    return status;
}

/* The ranks share out the files to verify. */
static int open_verified(struct job *job, const char *path, struct stored_weights *weights,
                         bool *too_new, struct error *err)
{
    struct manifest manifest;

    TRY(manifest_read(job->arena, path, &manifest, too_new, err));
    TRY(manifest_verify(&manifest, comm_rank(job->comm), comm_size(job->comm), err));
    return weights_of_checkpoint(job->arena, &manifest, weights, err);
}

int checkpoint_latest(struct job *job, const char *run, struct resume_point *point,
                      struct error *err)
{
    step_list steps = run_checkpoints(job->arena, run);
    struct stored_weights *weights = NEW(job->arena, struct stored_weights);

    *point = (struct resume_point){0};
    for (int i = 0;; i++) {
        int64_t step = i < steps.count ? steps.at[i] : -1;
        bool too_new = false;

        comm_broadcast(job->comm, &step, sizeof step, 0, "find a checkpoint");
        if (step < 0)
            break;

        int status =
            open_verified(job, checkpoint_path(job->arena, run, step), weights, &too_new, err);
        if (comm_agree(job->comm, status, err, "verify a checkpoint") == 0) {
            point->weights = weights;
            return 0;
        }
        if (comm_min(job->comm, !too_new, "verify a checkpoint") == 0)
            return -1;
        say(job->comm, "warning: %s", err->message);
        PUSH(job->arena, point->damaged, step);
    }
    if (point->damaged.count)
        return FAIL(err, IN_FILE(run),
                    "no checkpoint here is sound; restore one, or start again with --fresh, which "
                    "deletes nothing");
    return 0;
}

/* After --amend a parameter may have state that the checkpoint lacks; that starts at zero. */
static int restore_own(struct job *job, const struct stored_weights *stored, struct error *err)
{
    const struct pieces *pieces = &stored->pieces;

    TRY(weights_load(&job->executor, pieces, err));
    EACH (parameter, job->plan->graph->parameters)
        for (int k = 0; parameter->gradient && k < job->plan->moments; k++) {
            const char *name = moment_name(job->arena, &job->config->optimizer, parameter, k);
            struct box whole, piece = executor_tensor(&job->executor, parameter->master).box;

            if (!pieces_extent(pieces, name, &whole))
                continue;
            TRY(pieces_read(pieces, name, &piece, executor_moment(&job->executor, parameter, k),
                            err));
            EACH (count, stored->manifest.counts)
                if (same_text(count.parameter, parameter->name))
                    job->updates[parameter->index] = count.updates;
        }
    return 0;
}

int checkpoint_restore(struct job *job, const struct stored_weights *stored, struct error *err)
{
    return comm_agree(job->comm, restore_own(job, stored, err), err, "load a checkpoint");
}
