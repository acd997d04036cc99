/* file.c: POSIX file calls with errors that name the path. */
#include "os/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "os/interrupt.h"

#define DRAFT_PREFIX ".partial-"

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
    char binary[4096] = "";

    if (readlink("/proc/self/exe", binary, sizeof binary - 1) > 0)
        for (int i = 0; i < COUNT(beside_binary); i++) {
            const char *path =
                arena_printf(arena, "%s/%s/%s", path_folder(arena, binary), beside_binary[i], name);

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

struct label unique_name(void)
{
    struct label name;
    uint64_t bits;

    if (getrandom(&bits, sizeof bits, 0) != sizeof bits)
        bits = (uint64_t)getpid();
    snprintf(name.text, sizeof name.text, "%016" PRIx64, bits);
    return name;
}

bool is_unique_name(const char *name)
{
    return strlen(name) == 16 && strspn(name, "0123456789abcdef") == 16;
}

bool file_try_lock(int fd)
{
    struct flock whole = {.l_type = F_WRLCK};

    return fcntl(fd, F_OFD_SETLK, &whole) == 0 || (errno != EACCES && errno != EAGAIN);
}

int file_open(const char *path, struct loc loc, int *fd, int64_t *size, struct error *err)
{
    struct stat status;

    *fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a named pipe must not block here */
    if (*fd < 0)
        return FAIL_ERRNO(err, loc, "cannot read %s: %s", path, strerror(errno));
    if (fstat(*fd, &status) != 0 || !S_ISREG(status.st_mode)) {
        close(*fd);
        *fd = -1;
        return FAIL(err, loc, "cannot read %s: it is %s; name a file", path,
                    path_is_folder(path) ? "a folder" : "not a regular file");
    }
    *size = status.st_size;
    return 0;
}

int file_read_at(int fd, const char *path, void *data, int64_t bytes, int64_t offset,
                 struct error *err)
{
    for (int64_t done = 0; done < bytes;) {
        ssize_t got = pread(fd, (char *)data + done, (size_t)(bytes - done), offset + done);

        if (got == 0)
            return FAIL(err, IN_FILE(path), "the file ends before byte %" PRId64, offset + bytes);
        if (got < 0 && errno != EINTR)
            return FAIL_SYSTEM(err, "read", path);
        done += MAX(got, 0);
    }
    return 0;
}

int file_read_at_most(struct arena *arena, const char *path, struct loc loc, int64_t limit,
                      char **text, int64_t *size, struct error *err)
{
    int64_t bytes;
    int fd;

    TRY(file_open(path, loc, &fd, &bytes, err));
    if (bytes > limit) {
        close(fd);
        return FAIL(err, loc, "cannot read %s: it has %s, and such a file has at most %s", path,
                    format_bytes(bytes).text, format_bytes(limit).text);
    }
    *text = arena_alloc(arena, bytes + 1, 1);
    if (size)
        *size = bytes;

    int status = file_read_at(fd, path, *text, bytes, 0, err);
    close(fd);
    return status;
}

int descriptor_fingerprint(int fd, const char *path, int most_blocks, uint64_t *fingerprint,
                           struct error *err)
{
    char block[64 * KIB];
    int64_t size = descriptor_stamp(fd).bytes;
    int64_t blocks = ceil_div(size, sizeof block), taken = MIN(blocks, most_blocks);

    *fingerprint = XXH3_64bits_withSeed(&size, sizeof size, *fingerprint);
    for (int64_t i = 0; i < taken; i++) {
        int64_t at = i * (blocks - 1) / MAX(taken - 1, 1) * (int64_t)sizeof block;
        int64_t length = MIN((int64_t)sizeof block, size - at);

        TRY(file_read_at(fd, path, block, length, at, err));
        *fingerprint = XXH3_64bits_withSeed(block, (size_t)length, *fingerprint);
    }
    return 0;
}

int file_fingerprint(const char *path, int most_blocks, uint64_t *fingerprint, struct error *err)
{
    int64_t size;
    int fd;

    TRY(file_open(path, NOWHERE, &fd, &size, err));

    int status = descriptor_fingerprint(fd, path, most_blocks, fingerprint, err);
    close(fd);
    return status;
}

int file_write_all(int fd, const char *path, const void *data, int64_t bytes, struct error *err)
{
    for (int64_t done = 0; done < bytes;) {
        ssize_t put = write(fd, (const char *)data + done, (size_t)(bytes - done));

        if (put < 0 && errno != EINTR)
            return FAIL_SYSTEM(err, "write", path);
        done += MAX(put, 0);
    }
    return 0;
}

/* Errors name `path`, which is what the user asked for. */
static int write_and_rename(const char *draft, const char *path, const void *data, int64_t bytes,
                            struct error *err)
{
    int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);

    if (fd < 0)
        return FAIL_SYSTEM(err, "create", path);

    int status = file_write_all(fd, path, data, bytes, err);
    if (status == 0 && fsync(fd) != 0)
        status = FAIL_SYSTEM(err, "write", path);
    close(fd);
    if (status == 0 && rename(draft, path) != 0)
        status = FAIL_SYSTEM(err, "write", path);
    if (status != 0)
        unlink(draft);
    return status;
}

static const char *replacement_draft(struct arena *arena, const char *folder)
{
    return arena_printf(arena, "%s/" DRAFT_PREFIX "%s", folder, unique_name().text);
}

int file_replace(const char *path, const void *data, int64_t bytes, struct error *err)
{
    struct arena arena = {0};
    const char *folder = path_folder(&arena, path);
    const char *draft = replacement_draft(&arena, folder);
    sigset_t held = interrupt_hold();
    int status = write_and_rename(draft, path, data, bytes, err);

    interrupt_release(&held);
    if (status == 0)
        status = folder_sync(folder, err);
    arena_free(&arena);
    return status;
}

int link_replace(const char *path, const char *target, struct error *err)
{
    struct arena arena = {0};
    const char *draft = replacement_draft(&arena, path_folder(&arena, path));
    int status = symlink(target, draft) == 0 ? path_rename(draft, path, err)
                                             : FAIL_SYSTEM(err, "create", path);

    unlink(draft);
    arena_free(&arena);
    return status;
}

bool is_replacement_draft(const char *name)
{
    return starts_with(name, DRAFT_PREFIX) && is_unique_name(name + strlen(DRAFT_PREFIX));
}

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

int path_rename(const char *from, const char *to, struct error *err)
{
    struct arena arena = {0};

    if (rename(from, to) != 0)
        return FAIL_ERRNO(err, IN_FILE(from), "cannot rename to %s: %s", to, strerror(errno));

    int status = folder_sync(path_folder(&arena, to), err);
    arena_free(&arena);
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
