/* file.c: reads and writes files, with errors that name the path. */
#include "os/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "os/interrupt.h"

#define DRAFT_PREFIX ".partial-"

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

int path_rename(const char *from, const char *to, struct error *err)
{
    struct arena arena = {0};

    if (rename(from, to) != 0)
        return FAIL_ERRNO(err, IN_FILE(from), "cannot rename to %s: %s", to, strerror(errno));

    int status = folder_sync(path_folder(&arena, to), err);
    arena_free(&arena);
    return status;
}
