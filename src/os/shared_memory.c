/* shared_memory.c: a memfd, which others open through its maker's folder in /proc. */
#include "os/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static int low_bits(uint64_t number)
{
    return (int)(number & INT_MAX);
}

int shared_memory_create(const char *label, int bytes, struct shared_handle *handle,
                         struct error *err)
{
    int fd = memfd_create(label, MFD_CLOEXEC);
    struct stat file;

    if (fd < 0 || fallocate(fd, 0, 0, bytes) != 0 || fstat(fd, &file) != 0) {
        int cause = errno;

        if (fd >= 0)
            close(fd);
        return FAIL(err, NOWHERE, "cannot get shared memory: %s", strerror(cause));
    }
    *handle = (struct shared_handle){.pid = getpid(),
                                     .fd = fd,
                                     .device = low_bits(file.st_dev),
                                     .inode = low_bits(file.st_ino),
                                     .bytes = bytes};
    return 0;
}

int shared_memory_map(struct shared_handle handle, struct range part, void **memory,
                      struct error *err)
{
    char path[64];
    struct stat file;

    /* In another container the same numbers may name some other file, which must not be opened. */
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.fd);
    if (stat(path, &file) != 0)
        return FAIL(err, NOWHERE, "cannot reach %s: %s", path, strerror(errno));
    if (low_bits(file.st_dev) != handle.device || low_bits(file.st_ino) != handle.inode)
        return FAIL(err, NOWHERE, "%s is not the memory that was shared", path);

    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return FAIL(err, NOWHERE, "cannot open %s: %s", path, strerror(errno));

    void *mapped =
        mmap(NULL, (size_t)range_size(part), PROT_READ | PROT_WRITE, MAP_SHARED, fd, part.begin);
    int cause = errno;
    close(fd);
    if (mapped == MAP_FAILED)
        return FAIL(err, NOWHERE, "cannot map %s: %s", path, strerror(cause));
    *memory = mapped;
    return 0;
}

void shared_memory_unmap(void *memory, int64_t bytes)
{
    if (memory)
        munmap(memory, (size_t)bytes);
}
