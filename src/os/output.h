/*
 * output.h: a command's output of several files, which appears whole or not at all.
 *
 *   struct output out = {0};
 *   output_open_files(&out, "data/corpus", err);
 *   ... write and fsync output_path(&out, "corpus.bin"), then output_path(&out, "corpus.idx") ...
 *   output_publish(&out, err);
 *   output_close(&out);
 *
 * Method:  the files are written in a hidden folder on the destination's file system, such as
 *          data/.corpus.partial. A new folder then appears by one rename. Into a folder that exists
 *          the files move in the order of output_path, so the last should be the one that readers
 *          look for: it is there only when all are.
 * Ensures: a failure or a signal leaves nothing behind. What SIGKILL or a power cut leaves is
 *          removed when the output is next opened. A second command on an open output is refused.
 * Threads: a process has one output open at a time, and uses it from one thread.
 */
#ifndef APT_OS_OUTPUT_H
#define APT_OS_OUTPUT_H

#include "base/error.h"
#include "base/text.h"

/* A zeroed one may be closed. */
struct output {
    struct arena arena;
    enum { OUTPUT_FILES, OUTPUT_NEW_FOLDER, OUTPUT_EMPTY_FOLDER } kind;
    const char *folder;  /* where the files are to appear */
    const char *staging; /* the hidden folder */
    const char *lock;    /* in staging; NULL unless it is held */
    int lock_fd;
    const char *draft; /* in staging, under a name of this process's own */
    name_list paths;   /* in draft */
};

/* For files whose paths start with `prefix`. They replace any that are there. */
int output_open_files(struct output *output, const char *prefix, struct error *err);
/* For a folder that is new, or holds only hidden files, such as those of a Git repository. */
int output_open_folder(struct output *output, const char *folder, struct error *err);

/* Where to write the file that is to be called `name`, which has no slash. */
const char *output_path(struct output *output, const char *name);
/* The files must be on disk. */
int output_publish(struct output *output, struct error *err);
/* Removes whatever was not published. */
void output_close(struct output *output);

#endif
