/* shared_memory.h: memory that a user's other processes on this machine can map. It has no name in
 * any file system, so it ends with its last process, and the size of /dev/shm does not limit it. */
#ifndef APT_OS_SHARED_MEMORY_H
#define APT_OS_SHARED_MEMORY_H

#include "base/error.h"

/* All that another process needs. Of the file's device and inode it has the low bits. */
struct shared_handle {
    int pid, fd, device, inode, bytes;
};

/* Zeros, whose pages are all set aside now, so that touching them cannot fail. The handle is good
 * until its `fd` is closed, which the caller does. `label` shows in /proc/PID/maps. */
int shared_memory_create(const char *label, int bytes, struct shared_handle *handle,
                         struct error *err);
/* In any process, the maker included. The part starts at a multiple of the page size. */
int shared_memory_map(struct shared_handle handle, struct range part, void **memory,
                      struct error *err);
void shared_memory_unmap(void *memory, int64_t bytes);

#endif
