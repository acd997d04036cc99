/* draft.h: a file that is written in order, and gets its name only when it is whole. */
#ifndef APT_CORPUS_DRAFT_H
#define APT_CORPUS_DRAFT_H

#include <stdio.h>

#include "base/error.h"

/* A zeroed one may be discarded. */
struct draft {
    const char *path;
    FILE *stream;
};

int draft_open(struct draft *draft, const char *path, struct error *err);
int draft_write(struct draft *draft, const void *data, int64_t bytes, struct error *err);
/* Each in its low `width` bytes. */
int draft_write_ids(struct draft *draft, const int32_t *ids, int count, int width,
                    struct error *err);
/* Reads what has been written. */
int draft_read_at(struct draft *draft, void *data, int64_t bytes, int64_t offset,
                  struct error *err);
/* Writes the header over the file's start, and makes all durable. */
int draft_finish(struct draft *draft, const void *header, int64_t bytes, struct error *err);
void draft_close(struct draft *draft);
/* Closes the file, and removes it unless it has been renamed. */
void draft_discard(struct draft *draft);

#endif
