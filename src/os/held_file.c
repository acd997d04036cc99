/* held_file.c: held files take at most half of the descriptors that the process may have, since MPI
 * opens its connections late. */
#include "os/held_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

/* Descriptors are given out from the lowest, so fd tells how many are in use. */
static bool can_spare(int fd)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return false;
    if ((rlim_t)fd < limit.rlim_cur / 2)
        return true;
    limit.rlim_cur = limit.rlim_max;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd < limit.rlim_cur / 2;
}

void held_file_release(struct held_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

static void release(void *file)
{
    held_file_release(file);
}

int file_hold(struct arena *arena, const char *path, struct loc named_at, struct held_file **file,
              struct error *err)
{
    int64_t size;
    int fd;

    TRY(file_open(path, named_at, &fd, &size, err));
    *file = NEW(arena, struct held_file);
    **file = (struct held_file){.path = path, .stamp = descriptor_stamp(fd), .fd = fd};
    arena_on_free(arena, release, *file);
    if (!can_spare(fd))
        held_file_release(*file);
    return 0;
}

static int has_changed(const struct held_file *file, struct error *err)
{
    errno = ESTALE;
    return FAIL_ERRNO(err, IN_FILE(file->path),
                      "the file was changed or removed while it was being read; try again");
}

int held_file_open(const struct held_file *file, int *fd, struct error *err)
{
    int64_t size;

    if (file->fd >= 0) {
        *fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
        return *fd < 0 ? FAIL_SYSTEM(err, "read", file->path) : 0;
    }
    if (file_open(file->path, NOWHERE, fd, &size, err) != 0)
        return err->cause == ENOENT ? has_changed(file, err) : -1;
    return 0;
}

int held_file_close(const struct held_file *file, int fd, int status, struct error *err)
{
    bool is_same = same_stamp(descriptor_stamp(fd), file->stamp);

    close(fd);
    return is_same ? status : has_changed(file, err);
}
