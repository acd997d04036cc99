/* held_file.h: a file that is read later as it was when it was opened, or not at all.
 *
 * An open descriptor keeps it readable if it is removed or replaced. Where descriptors run short it
 * is opened again by its path, and must then be the same file. One that is written in place is an
 * error either way. */
#ifndef APT_OS_HELD_FILE_H
#define APT_OS_HELD_FILE_H

#include "os/file.h"

struct held_file {
    const char *path;
    struct file_stamp stamp;
    int fd; /* -1 once it is released */
};

/* It is held until it is released, or the arena is freed. */
int file_hold(struct arena *arena, const char *path, struct loc named_at, struct held_file **file,
              struct error *err);
/* Lets the disk have the space of a removed file back. It can still be read by its path. */
void held_file_release(struct held_file *file);

/* Every read stands between these two. The second closes fd and passes on the reads' status, unless
 * the file has changed. */
int held_file_open(const struct held_file *file, int *fd, struct error *err);
int held_file_close(const struct held_file *file, int fd, int status, struct error *err);

#endif
