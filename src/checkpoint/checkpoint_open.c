/* checkpoint_open.c: holds, verifies and lists a checkpoint's files. */
#include "checkpoint/checkpoint_open.h"

#include <xxhash.h>

#include "checkpoint/run_folder.h"
#include "store/weights_files.h"

enum { MOST_SEARCHES = 20 };

bool checkpoint_is_damaged(const struct error *failure)
{
    return !failure->cause || failure->cause == ENOENT || failure->cause == ENOTDIR ||
           failure->cause == EIO;
}

static int hold_files(struct arena *arena, const struct manifest *manifest, held_list *files,
                      struct error *err)
{
    EACH (listed, manifest->files) {
        struct held_file *file;

        TRY(file_hold(arena, path_join(arena, manifest->folder, listed.name), NOWHERE, &file, err));
        PUSH(arena, *files, file);
    }
    return 0;
}

static int verify_and_list(struct arena *arena, const struct manifest *manifest, held_list files,
                           int first, int stride, struct pieces *pieces, struct error *err)
{
    for (int i = first; i < files.count; i += stride)
        TRY(file_verify(files.at[i], manifest->files.at[i].digest, err));
    TRY(pieces_list(arena, manifest->folder, files, pieces, err));
    TRY(pieces_check_whole(pieces, err));
    EACH (listed, manifest->files)
        pieces->fingerprint =
            XXH3_64bits_withSeed(&listed.digest, sizeof listed.digest, pieces->fingerprint);
    return 0;
}

int checkpoint_open(struct arena *arena, const struct manifest *manifest, int first, int stride,
                    struct pieces *pieces, struct error *err)
{
    held_list files = {0};

    if (hold_files(arena, manifest, &files, err) == 0 &&
        verify_and_list(arena, manifest, files, first, stride, pieces, err) == 0)
        return 0;
    EACH (file, files)
        held_file_release(file);
    return -1;
}

static int list_candidates(struct arena *arena, const char *path, struct loc named_at,
                           name_list *candidates, struct error *err)
{
    step_list steps;

    TRY(run_checkpoints(arena, path, &steps, err));
    if (path_exists(path_join(arena, path, "manifest.json")))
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
            checkpoint_open(arena, &found->manifest, 0, 1, &found->pieces, err) == 0)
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
