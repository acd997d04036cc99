/* pinned_file.c: times say that a file may have changed, and checksums whether it has. */
#include "sources/pinned_file.h"

#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { BLOCK = 64 * KIB, SAMPLED_BLOCKS = 3 };

static int read_checksum(const struct pinned_file *pin, int fd, uint64_t *checksum,
                         struct error *err)
{
    int64_t blocks = ceil_div(pin->bytes, BLOCK);
    char block[BLOCK];

    *checksum = (uint64_t)pin->bytes;
    for (int64_t i = 0; i < (pin->is_whole ? blocks : SAMPLED_BLOCKS); i++) {
        int64_t at = BLOCK * (pin->is_whole ? i : i * (blocks - 1) / (SAMPLED_BLOCKS - 1));
        int64_t bytes = MIN(BLOCK, pin->bytes - at);

        TRY(file_read_at(fd, pin->path, block, bytes, at, err));
        *checksum = XXH3_64bits_withSeed(block, (size_t)bytes, *checksum);
    }
    return 0;
}

static bool same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

int pin_check_unchanged(const char *path, struct file_stamp stamp, struct error *err)
{
    if (!same_stamp(path_stamp(path), stamp))
        return FAIL(err, IN_FILE(path),
                    "it changed while the job was starting; run it again once the file is whole");
    return 0;
}

int pin_take(const char *path, struct file_stamp stamp, int64_t *budget, struct pinned_file *pin,
             struct error *err)
{
    struct stat now = {0};
    int fd;

    *pin = (struct pinned_file){
        .path = path,
        .bytes = stamp.bytes,
        .is_whole = stamp.bytes <= MAX(*budget, SAMPLED_BLOCKS * (int64_t)BLOCK),
    };
    *budget -= pin->is_whole ? stamp.bytes : 0;
    TRY(pin_open(pin, &fd, err));
    fstat(fd, &now);
    pin->written = now.st_mtim;
    pin->altered = now.st_ctim;

    int status = read_checksum(pin, fd, &pin->checksum, err);
    close(fd);
    TRY(pin_check_unchanged(path, stamp, err));
    return status;
}

int pin_open(const struct pinned_file *pin, int *fd, struct error *err)
{
    int64_t bytes;

    *fd = pin->fd;
    if (pin->is_held || file_open(pin->path, NOWHERE, fd, &bytes, err) == 0)
        return 0;
    if (err->cause != ENOENT)
        return -1;
    return FAIL(err, IN_FILE(pin->path), "it was removed or moved while the job was reading it");
}

void pin_close(const struct pinned_file *pin, int fd)
{
    if (!pin->is_held)
        close(fd);
}

/* chmod, ln, mv and rm change only the ctime. A new mtime may be a touch or a write, and a
 * few blocks cannot tell which. */
int pin_confirm(struct pinned_file *pin, int fd, struct error *err)
{
    struct stat now;
    uint64_t checksum;

    if (fstat(fd, &now) != 0)
        return FAIL_SYSTEM(err, "read", pin->path);
    if (now.st_size != pin->bytes)
        return FAIL(err, IN_FILE(pin->path),
                    "it changed while the job was reading it, from %" PRId64 " bytes to %" PRId64,
                    pin->bytes, (int64_t)now.st_size);
    if (same_time(now.st_mtim, pin->written) && same_time(now.st_ctim, pin->altered))
        return 0;
    TRY(read_checksum(pin, fd, &checksum, err));
    if (checksum != pin->checksum)
        return FAIL(err, IN_FILE(pin->path), "it changed while the job was reading it");
    if (!pin->is_whole && !same_time(now.st_mtim, pin->written))
        return FAIL(err, IN_FILE(pin->path),
                    "it was changed or touched while the job was reading it, and is too large to "
                    "tell which");
    pin->written = now.st_mtim;
    pin->altered = now.st_ctim;
    return 0;
}

int pin_hold(struct pinned_file *pin, struct error *err)
{
    TRY(pin_open(pin, &pin->fd, err));
    pin->is_held = true;
    return pin_confirm(pin, pin->fd, err);
}

void pin_release(struct pinned_file *pin)
{
    if (pin->is_held)
        close(pin->fd);
    pin->is_held = false;
}
