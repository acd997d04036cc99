/* file.h: paths, whole-file reads, and writes that survive a crash. */
#ifndef APT_OS_FILE_H
#define APT_OS_FILE_H

#include <errno.h>

#include "base/error.h"
#include "base/text.h"

/* As FAIL, after a call that has set errno. */
#define FAIL_ERRNO(err, loc, ...) \
    (error_set(err, loc, __FILE__, __LINE__, __VA_ARGS__), (err)->cause = errno, -1)
#define FAIL_SYSTEM(err, action, path) \
    FAIL_ERRNO(err, IN_FILE(path), "cannot %s: %s", action, strerror(errno))

const char *path_join(struct arena *arena, const char *folder, const char *name);
const char *path_name(const char *path);
const char *path_folder(struct arena *arena, const char *path);
/* Absolute, and without links; empty if it leads nowhere. */
const char *path_resolved(struct arena *arena, const char *path);
/* Where a file or folder of the package's data is, such as "models". */
const char *path_shipped(struct arena *arena, const char *name);
bool path_exists(const char *path);
/* The same, but a link to nothing counts. */
bool path_has_entry(const char *path);
bool path_is_folder(const char *path);
/* The first of STEM-1, STEM-2 and so on that does not exist. */
const char *path_unused(struct arena *arena, const char *stem);

/* It stays when a file is renamed or removed, and changes when one is written or replaced. It is
 * zero if there is no such file. */
struct file_stamp {
    uint64_t inode;
    int64_t bytes, seconds, nanoseconds;
};

struct file_stamp path_stamp(const char *path);
struct file_stamp descriptor_stamp(int fd);

static inline bool same_stamp(struct file_stamp a, struct file_stamp b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

/* Whether the path still leads to what fd has open. */
bool path_is_open_as(const char *path, int fd);
/* One that no other process, on any node, will come to. */
struct label unique_name(void);
bool is_unique_name(const char *name);
/* Locks a file until fd is closed. False if another holds it; true if the file system has no locks.
 */
bool file_try_lock(int fd);

/* Opens a regular file to read; the caller closes *fd. `loc` is where the user named it. */
int file_open(const char *path, struct loc loc, int *fd, int64_t *size, struct error *err);
/* Reads exactly `bytes`; a file that ends sooner is an error. */
int file_read_at(int fd, const char *path, void *data, int64_t bytes, int64_t offset,
                 struct error *err);
/* The whole file, followed by a NUL; one of over `limit` bytes is refused unread. size may be NULL.
 */
int file_read_at_most(struct arena *arena, const char *path, struct loc loc, int64_t limit,
                      char **text, int64_t *size, struct error *err);

/* Mixes the size and an even spread of 64 KiB blocks into *fingerprint. */
enum { FINGERPRINT_BLOCKS = 1024 };
int file_fingerprint(const char *path, int most_blocks, uint64_t *fingerprint, struct error *err);
/* The same, of a file that is open. */
int descriptor_fingerprint(int fd, const char *path, int most_blocks, uint64_t *fingerprint,
                           struct error *err);

int file_write_all(int fd, const char *path, const void *data, int64_t bytes, struct error *err);
/* Replaces the file in one step: a crash leaves the old contents or the new, and of two writers
 * the later wins. For several files, or a large one, see output.h. */
int file_replace(const char *path, const void *data, int64_t bytes, struct error *err);
/* The same for a symbolic link. */
int link_replace(const char *path, const char *target, struct error *err);
/* Whether the name is that of a hidden file which those two leave if they are killed. */
bool is_replacement_draft(const char *name);
/* Renames, and makes the new name durable. */
int path_rename(const char *from, const char *to, struct error *err);

int folder_create(const char *path, struct error *err); /* with its parents */
/* Makes the names in it durable. */
int folder_sync(const char *path, struct error *err);
/* Removes a folder of plain files; of a link to one, only the link. */
int folder_remove(const char *path, struct error *err);
/* The names in a folder, in byte order; none if there is no such folder. */
int folder_read(struct arena *arena, const char *path, name_list *names, struct error *err);
/* The same, and none if it cannot be read. */
name_list folder_list(struct arena *arena, const char *path);

int compare_paths(const void *a, const void *b); /* of a name_list, for qsort and bsearch */

#endif
