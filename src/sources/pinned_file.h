/*
 * pinned_file.h: a file that a job reads for as long as it runs, and that must keep its bytes.
 *
 * A descriptor that is held open outlives a file's replacement or removal, but not a write in
 * place, and there are too few for every file. So each run of reads ends with pin_confirm, before
 * anything is learned from it. That costs one fstat, unless the file's times have changed.
 */
#ifndef APT_SOURCES_PINNED_FILE_H
#define APT_SOURCES_PINNED_FILE_H

#include <time.h>

#include "os/file.h"

struct pinned_file {
    const char *path;
    int64_t bytes;
    struct timespec written; /* mtime */
    struct timespec altered; /* ctime, which also shows a write whose mtime was put back */
    uint64_t checksum;
    bool is_whole; /* the checksum is of every byte, so the file may be touched or copied over */
    bool is_held;
    int fd; /* while it is held */
};

/* `stamp` is from before the file's header was read. It is read whole if *budget, in bytes, allows
 * that, and else a few blocks of it are. */
int pin_take(const char *path, struct file_stamp stamp, int64_t *budget, struct pinned_file *pin,
             struct error *err);

/* Gives the held descriptor, or a new one. Either goes back through pin_close. */
int pin_open(const struct pinned_file *pin, int *fd, struct error *err);
void pin_close(const struct pinned_file *pin, int fd);
/* Fails unless what has been read from fd is what the file had when it was pinned. */
int pin_confirm(struct pinned_file *pin, int fd, struct error *err);

int pin_hold(struct pinned_file *pin, struct error *err);
void pin_release(struct pinned_file *pin);

/* While a job starts: fails if the path no longer has that stamp. */
int pin_check_unchanged(const char *path, struct file_stamp stamp, struct error *err);

#endif
