/* output.c: staging, publishing and recovery. Before files move one by one, their stamps are noted
 * in the lock file, so that a move that was cut short can be undone without touching any other. */
#include "os/output.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "os/interrupt.h"

enum { MOST_FILES = 100000, MOST_TRIES = 10 };

/* It runs in a signal handler too. */
static void discard(const void *owner)
{
    const struct output *o = owner;

    EACH (path, o->paths)
        unlink(path);
    if (o->draft)
        rmdir(o->draft);
    unlink(o->lock);
    close(o->lock_fd);
    rmdir(o->staging);
}

/* The lock file goes with its holder, so a lock counts only while the file still has its name. */
static int lock_staging(struct output *o, const char *named, struct error *err)
{
    const char *lock = path_join(&o->arena, o->staging, ".lock");

    for (int try = 0; try < MOST_TRIES; try++) {
        if (mkdir(o->staging, 0777) != 0 && errno != EEXIST)
            return FAIL_SYSTEM(err, "create", named);

        int fd = open(lock, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (fd < 0 && errno == ENOENT)
            continue;
        if (fd < 0)
            return FAIL_SYSTEM(err, "create", lock);

        bool is_free = file_try_lock(fd);
        if (is_free && path_is_open_as(lock, fd)) {
            o->lock = lock;
            o->lock_fd = fd;
            return 0;
        }
        close(fd);
        if (!is_free)
            break;
    }
    return FAIL(err, IN_FILE(named), "another command is writing this; wait, or give another name");
}

/* Removes the noted files from the folder, unless the last of them got there. */
static void undo_moves(struct output *o)
{
    struct error nothing_noted;
    name_list names = folder_list(&o->arena, o->folder), moved = {0};
    char *noted;
    int64_t bytes;

    if (file_read_at_most(&o->arena, o->lock, NOWHERE, MOST_FILES * sizeof(struct file_stamp),
                          &noted, &bytes, &nothing_noted) != 0 ||
        bytes == 0)
        return;
    EACH (name, names) {
        const char *path = path_join(&o->arena, o->folder, name);
        struct file_stamp stamp = path_stamp(path);
        const char *found = stamp.inode ? memmem(noted, (size_t)bytes, &stamp, sizeof stamp) : NULL;

        if (found && found + sizeof stamp == noted + bytes)
            return;
        if (found)
            PUSH(&o->arena, moved, path);
    }
    EACH (path, moved)
        unlink(path);
}

/* Clears away what a killed command left. */
static int recover(struct output *o, struct error *err)
{
    name_list names = folder_list(&o->arena, o->staging);

    undo_moves(o);
    EACH (name, names)
        if (is_unique_name(name))
            TRY(folder_remove(path_join(&o->arena, o->staging, name), err));
    return ftruncate(o->lock_fd, 0) == 0 ? 0 : FAIL_SYSTEM(err, "write", o->lock);
}

static int begin(struct output *o, const char *named, struct error *err)
{
    sigset_t held = interrupt_hold();
    int status = lock_staging(o, named, err);

    if (status == 0) {
        o->draft = path_join(&o->arena, o->staging, unique_name().text);
        interrupt_tidy_with(discard, o);
        status = recover(o, err);
    }
    interrupt_release(&held);
    TRY(status);
    return mkdir(o->draft, 0777) == 0 ? 0 : FAIL_SYSTEM(err, "create", named);
}

static const char *staging_beside(struct arena *arena, const char *path)
{
    return path_join(arena, path_folder(arena, path),
                     arena_printf(arena, ".%.200s.partial", path_name(path)));
}

int output_open_files(struct output *o, const char *prefix, struct error *err)
{
    *o = (struct output){.kind = OUTPUT_FILES};
    o->folder = path_folder(&o->arena, prefix);
    o->staging = staging_beside(&o->arena, prefix);
    TRY(folder_create(o->folder, err));
    return begin(o, prefix, err);
}

static int check_empty(struct output *o, struct error *err)
{
    name_list names;

    TRY(folder_read(&o->arena, o->folder, &names, err));
    EACH (name, names)
        if (name[0] != '.')
            return FAIL(err, IN_FILE(o->folder),
                        "this folder holds %s, and nothing is replaced; name a new or empty one",
                        name);
    return 0;
}

/* A folder that exists is filled and not replaced: it may be a mount point, a link, or someone's
 * working directory. */
int output_open_folder(struct output *o, const char *folder, struct error *err)
{
    size_t length = strlen(folder);

    while (length > 1 && folder[length - 1] == '/')
        length--;
    *o = (struct output){.kind = OUTPUT_NEW_FOLDER};
    o->folder = arena_strndup(&o->arena, folder, length);
    o->staging = staging_beside(&o->arena, o->folder);
    TRY(folder_create(path_folder(&o->arena, o->folder), err));
    if (path_has_entry(o->folder)) {
        if (!path_is_folder(o->folder))
            return FAIL(err, IN_FILE(o->folder), "this is %s; name a new or empty folder",
                        path_exists(o->folder) ? "a file" : "a link to nothing");
        o->kind = OUTPUT_EMPTY_FOLDER;
        o->staging = path_join(&o->arena, o->folder, ".apt-train.partial");
        if (!path_exists(o->staging)) /* else its files may be a killed command's */
            TRY(check_empty(o, err));
    } else if (errno != ENOENT) {
        return FAIL_SYSTEM(err, "create", o->folder);
    }
    TRY(begin(o, o->folder, err));
    return check_empty(o, err);
}

const char *output_path(struct output *o, const char *name)
{
    const char *path = path_join(&o->arena, o->draft, name);
    sigset_t held = interrupt_hold();

    PUSH(&o->arena, o->paths, path);
    interrupt_release(&held);
    return path;
}

static const char *destination(struct output *o, const char *path)
{
    return path_join(&o->arena, o->folder, path_name(path));
}

static int note_stamps(struct output *o, struct error *err)
{
    struct file_stamp *stamps = NEW_ARRAY(&o->arena, struct file_stamp, o->paths.count);

    EACH (path, o->paths)
        stamps[path_index] = path_stamp(path);
    TRY(file_write_all(o->lock_fd, o->folder, stamps, o->paths.count * (int64_t)sizeof *stamps,
                       err));
    return fsync(o->lock_fd) == 0 ? 0 : FAIL_SYSTEM(err, "write", o->folder);
}

/* An older last file goes first, so that it never stands beside the new others. */
static int move_files(struct output *o, struct error *err)
{
    const char *last = destination(o, o->paths.at[o->paths.count - 1]);

    if (o->kind != OUTPUT_FILES)
        TRY(check_empty(o, err));
    EACH (path, o->paths)
        if (path_is_folder(destination(o, path)))
            return FAIL(err, IN_FILE(destination(o, path)), "this is a folder; give another name");
    TRY(note_stamps(o, err));
    if (unlink(last) != 0 && errno != ENOENT)
        return FAIL_SYSTEM(err, "replace", last);
    EACH (path, o->paths)
        TRY(path_rename(path, destination(o, path), err));
    return 0;
}

int output_publish(struct output *o, struct error *err)
{
    assert(o->lock && o->paths.count > 0 && o->paths.count <= MOST_FILES);
    if (o->kind == OUTPUT_NEW_FOLDER && !path_exists(o->folder)) {
        TRY(folder_sync(o->draft, err));
        return path_rename(o->draft, o->folder, err);
    }

    sigset_t held = interrupt_hold();
    int status = move_files(o, err);
    if (status != 0)
        undo_moves(o);
    interrupt_release(&held);
    return status;
}

void output_close(struct output *o)
{
    if (o->lock) {
        sigset_t held = interrupt_hold();

        discard(o);
        interrupt_tidy_with(NULL, NULL);
        interrupt_release(&held);
    }
    arena_free(&o->arena);
    *o = (struct output){0};
}
