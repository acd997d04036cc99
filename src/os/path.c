/* path.c: the parts of a path, and what it leads to. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "os/program.h"

const char *path_join(struct arena *arena, const char *folder, const char *name)
{
    if (name[0] == '/' || same_text(folder, "."))
        return arena_strdup(arena, name);
    return arena_printf(arena, "%s%s%s", folder, ends_with(folder, "/") ? "" : "/", name);
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

const char *path_folder(struct arena *arena, const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? arena_strndup(arena, path, (size_t)MAX(slash - path, 1)) : ".";
}

const char *path_resolved(struct arena *arena, const char *path)
{
    char *real = realpath(path, NULL);
    const char *copy = arena_strdup(arena, real ? real : "");

    free(real);
    return copy;
}

/* A build folder has a link to the sources beside the binary, an installation has the data under
 * its prefix, and DATA_DIR is where configure was told that it would be. */
const char *path_shipped(struct arena *arena, const char *name)
{
    static const char *const beside_binary[] = {"source", "../share/apt-train"};
    const char *folder = program_folder(arena);

    for (int i = 0; i < COUNT(beside_binary); i++) {
        const char *path = arena_printf(arena, "%s/%s/%s", folder, beside_binary[i], name);

        if (path_exists(path))
            return path;
    }
    return path_join(arena, DATA_DIR, name);
}

bool path_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool path_has_entry(const char *path)
{
    struct stat entry;

    return lstat(path, &entry) == 0;
}

bool path_is_folder(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

const char *path_unused(struct arena *arena, const char *stem)
{
    for (int number = 1;; number++) {
        const char *path = arena_printf(arena, "%s-%d", stem, number);

        if (!path_exists(path))
            return path;
    }
}

static struct file_stamp stamp_of(const struct stat *status)
{
    return (struct file_stamp){.inode = status->st_ino,
                               .bytes = status->st_size,
                               .seconds = status->st_mtim.tv_sec,
                               .nanoseconds = status->st_mtim.tv_nsec};
}

struct file_stamp path_stamp(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 ? stamp_of(&status) : (struct file_stamp){0};
}

struct file_stamp descriptor_stamp(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 ? stamp_of(&status) : (struct file_stamp){0};
}

bool path_is_open_as(const char *path, int fd)
{
    struct stat named, opened;

    return stat(path, &named) == 0 && fstat(fd, &opened) == 0 && named.st_dev == opened.st_dev &&
           named.st_ino == opened.st_ino;
}
