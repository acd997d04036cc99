/* folder.c: makes, lists and removes folders. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"

int folder_sync(const char *path, struct error *err)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), status = 0;

    if (fd < 0)
        return FAIL_SYSTEM(err, "open", path);
    if (fsync(fd) != 0 && errno != EINVAL) /* some network file systems cannot sync a folder */
        status = FAIL_SYSTEM(err, "write", path);
    close(fd);
    return status;
}

int folder_create(const char *path, struct error *err)
{
    struct arena arena = {0};
    const char *parent = path_folder(&arena, path);
    int status = 0;

    if (!path_exists(parent) && !same_text(parent, path))
        status = folder_create(parent, err);
    if (status == 0 && mkdir(path, 0777) != 0 && !(errno == EEXIST && path_is_folder(path)))
        status = FAIL_SYSTEM(err, "create this folder", path);
    arena_free(&arena);
    return status;
}

int folder_remove(const char *path, struct error *err)
{
    struct arena arena = {0};
    name_list names = {0};
    struct stat entry;
    int status = 0;

    if (lstat(path, &entry) == 0 && !S_ISDIR(entry.st_mode))
        return unlink(path) == 0 ? 0 : FAIL_SYSTEM(err, "remove", path);
    names = folder_list(&arena, path);
    EACH (name, names) {
        const char *file = path_join(&arena, path, name);

        if (status == 0 && unlink(file) != 0)
            status = FAIL_SYSTEM(err, "remove", file);
    }
    if (status == 0 && rmdir(path) != 0)
        status = FAIL_SYSTEM(err, "remove", path);
    arena_free(&arena);
    return status;
}

int compare_paths(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

int folder_read(struct arena *arena, const char *path, name_list *names, struct error *err)
{
    DIR *folder = opendir(path);

    *names = (name_list){0};
    if (!folder)
        return errno == ENOENT || errno == ENOTDIR ? 0 : FAIL_SYSTEM(err, "list this folder", path);
    for (const struct dirent *entry; errno = 0, (entry = readdir(folder));)
        if (!same_text(entry->d_name, ".") && !same_text(entry->d_name, ".."))
            PUSH(arena, *names, arena_strdup(arena, entry->d_name));

    int status = errno ? FAIL_SYSTEM(err, "list this folder", path) : 0;
    closedir(folder);
    if (names->count)
        qsort(names->at, (size_t)names->count, sizeof *names->at, compare_paths);
    return status;
}

name_list folder_list(struct arena *arena, const char *path)
{
    struct error unreadable;
    name_list names;

    return folder_read(arena, path, &names, &unreadable) == 0 ? names : (name_list){0};
}
