/* checkpoint_open.c: holds, verifies and lists a checkpoint's files. */
#include "checkpoint/checkpoint_open.h"

#include <stdlib.h>

#include "checkpoint/run_claim.h"
#include "checkpoint/run_folder.h"
#include "store/file_set.h"
#include "store/weights_files.h"

#define WHAT "verify a checkpoint"

enum { MOST_SEARCHES = 20 };

bool checkpoint_is_damaged(const struct error *failure)
{
    return !failure->cause || failure->cause == ENOENT || failure->cause == ENOTDIR ||
           failure->cause == EIO;
}

const char *checkpoint_file_name(struct arena *arena, int rank)
{
    return arena_printf(arena, "rank-%05d.safetensors", rank);
}

static int64_t writer_of(struct listed_file file)
{
    return strtoll(file.name + strcspn(file.name, "0123456789"), NULL, 10);
}

/* A file goes to the rank that wrote it, which needs it again if the layout is the same. A job that
 * lacks some of those ranks deals the files out evenly. */
static bool is_to_verify(const struct comm *comm, file_list files, int index)
{
    bool has_writers = writer_of(files.at[files.count - 1]) < comm_size(comm);

    return (has_writers ? writer_of(files.at[index]) : index) % comm_size(comm) == comm_rank(comm);
}

/* All are held before any is verified, which takes long. */
static int verify_share(const struct comm *comm, file_list files, bool holds_all,
                        struct file_set *set, struct error *err)
{
    struct held_file *file;

    for (int i = 0; i < files.count; i++)
        if (holds_all || is_to_verify(comm, files, i))
            TRY(file_set_hold(set, i, err));
    for (int i = 0; i < files.count; i++)
        if (is_to_verify(comm, files, i))
            TRY(file_set_open(set, i, &file, err));
    return 0;
}

static int list_from_headers(struct arena *arena, const struct manifest *manifest,
                             struct file_set *set, struct pieces *pieces, struct error *err)
{
    held_list files = {0};

    for (int i = 0; i < manifest->files.count; i++) {
        struct held_file *file;

        TRY(file_set_open(set, i, &file, err));
        PUSH(arena, files, file);
    }
    TRY(pieces_list(arena, manifest->folder, files, pieces, err));
    return pieces_check_whole(pieces, err);
}

static struct pieces list_from_index(struct arena *arena, const struct manifest *manifest,
                                     struct file_set *set)
{
    stored_list tensors = {0};

    EACH (indexed, manifest->index.tensors) {
        const struct tiled_tensor tiled = {.name = indexed.name,
                                           .tiling = &manifest->index.tilings.at[indexed.tiling],
                                           .files = set};
        struct stored_tensor tensor =
            stored_whole(tiled.name, manifest->folder, tiled.tiling->whole);

        tensor.tiled = arena_copy(arena, &tiled, 1, sizeof tiled);
        PUSH(arena, tensors, tensor);
    }
    return pieces_of(manifest->folder, tensors);
}

static int verify_and_list(struct arena *arena, struct comm *comm, const struct manifest *manifest,
                           enum whose_run whose, struct file_set *set, struct pieces *pieces,
                           struct error *err)
{
    bool has_index = manifest->index.tensors.count > 0;
    bool is_busy = whose == ANOTHER_RUN && comm_rank(comm) == 0 &&
                   run_is_claimed(arena, path_join(arena, manifest->folder, ".."));
    bool holds_all = !comm_min(comm, has_index && !is_busy, WHAT);

    TRY(comm_agree(comm, verify_share(comm, manifest->files, holds_all, set, err), err, WHAT));
    comm_sum_checksums(comm, file_set_stamps(set), manifest->files.count, WHAT);
    if (has_index)
        *pieces = list_from_index(arena, manifest, set);
    return comm_agree(comm, has_index ? 0 : list_from_headers(arena, manifest, set, pieces, err),
                      err, WHAT);
}

int checkpoint_open(struct arena *arena, struct comm *comm, const struct manifest *manifest,
                    enum whose_run whose, struct pieces *pieces, struct error *err)
{
    struct file_set *set = file_set_new(arena, manifest->files.count);
    uint64_t fingerprint = files_checksum(manifest);
    int other = comm_first_differing(comm, arena_printf(arena, "%" PRIx64, fingerprint), WHAT);

    if (other) {
        errno = ESTALE; /* neither is damaged */
        return FAIL_ERRNO(
            err, IN_FILE(manifest->folder),
            "ranks 0 and %d found different checkpoints here; give every node the same", other);
    }
    EACH (file, manifest->files)
        file_set_name(set, file_index, path_join(arena, manifest->folder, file.name), file.digest);
    if (verify_and_list(arena, comm, manifest, whose, set, pieces, err) != 0) {
        file_set_release(set);
        return -1;
    }
    pieces->fingerprint = fingerprint;
    return 0;
}

static int list_candidates(struct arena *arena, const char *path, struct loc named_at,
                           name_list *candidates, struct error *err)
{
    step_list steps;

    TRY(run_checkpoints(arena, path, &steps, err));
    if (is_checkpoint_folder(arena, path))
        PUSH(arena, *candidates, path);
    EACH (step, steps)
        PUSH(arena, *candidates, checkpoint_path(arena, path, step));
    if (candidates->count)
        return 0;
    TRY(weights_refuse_foreign(arena, path, err));
    return FAIL(err, named_at,
                "%s %s; give a checkpoint, a run folder that has one, or a Hugging Face folder "
                "with its config.json",
                path, path_exists(path) ? "holds no checkpoint" : "does not exist");
}

/* *was_overtaken tells a checkpoint that was pruned or replaced meanwhile from a damaged one. */
static int search(struct arena *arena, const char *path, struct loc named_at,
                  struct found_checkpoint *found, bool *was_overtaken, struct error *err)
{
    name_list candidates = {0};

    *found = (struct found_checkpoint){0};
    *was_overtaken = false;
    TRY(list_candidates(arena, path, named_at, &candidates, err));
    EACH (candidate, candidates) {
        struct file_stamp before = path_stamp(candidate);
        bool too_new;

        if (manifest_read(arena, candidate, &found->manifest, &too_new, err) == 0 &&
            checkpoint_open(arena, comm_alone(arena), &found->manifest, ANOTHER_RUN, &found->pieces,
                            err) == 0)
            return 0;
        *was_overtaken = !path_has_entry(candidate) || !same_stamp(before, path_stamp(candidate));
        if (*was_overtaken || too_new || !checkpoint_is_damaged(err))
            return -1;
        PUSH(arena, found->skipped, arena_strdup(arena, err->message));
    }
    return -1;
}

int checkpoint_find(struct arena *arena, const char *path, struct loc named_at,
                    struct found_checkpoint *found, struct error *err)
{
    bool was_overtaken = true;

    for (int i = 0; i < MOST_SEARCHES && was_overtaken; i++)
        if (search(arena, path, named_at, found, &was_overtaken, err) == 0)
            return 0;
    return -1;
}

bool checkpoint_find_together(struct arena *arena, struct comm *comm, const char *path,
                              struct found_checkpoint *found)
{
    name_list candidates = {0};
    struct error told_later;
    bool too_new;

    *found = (struct found_checkpoint){0};
    if (comm_size(comm) == 1)
        return false;

    bool is_read =
        path && list_candidates(arena, path, NOWHERE, &candidates, &told_later) == 0 &&
        manifest_read(arena, candidates.at[0], &found->manifest, &too_new, &told_later) == 0;
    return comm_min(comm, is_read, WHAT) &&
           checkpoint_open(arena, comm, &found->manifest, ANOTHER_RUN, &found->pieces,
                           &told_later) == 0;
}
