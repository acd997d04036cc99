/*
 * corpus.h: files of text or rows to ids, on several threads.
 *
 * Ensures: the ids come in order, and depend on neither the threads nor the pieces read.
 * Memory:  some MiB for each thread, and a multiple of the longest row or word.
 */
#ifndef APT_CORPUS_CORPUS_H
#define APT_CORPUS_CORPUS_H

#include "corpus/progress.h"
#include "readers/format.h"
#include "rows/row.h"

/* A row, a side of a pair, or a part of a text file. */
struct passage {
    const int32_t *ids;
    int count;
    bool is_example, is_last; /* of its document */
};

struct passage_sink {
    int (*take)(void *owner, struct passage passage, struct error *err);
    void *owner;
};

struct corpus {
    struct recipe recipe;
    int threads;
    struct data_progress *progress;

    /* Its own, which start as zeros. */
    struct arena arena;
    struct encoder *encoders;
    int *cache_locks; /* a descriptor; see cache_use.h */
};

int corpus_read(struct corpus *corpus, const char *path, struct loc named_at,
                enum data_format format, struct passage_sink sink, struct row_counts *counts,
                struct error *err);

/* Of the first row that is not empty. A fault gives SHAPE_EMPTY or SHAPE_UNKNOWN, and is left for
 * corpus_read to tell. */
enum row_shape corpus_first_shape(const char *path, enum data_format format, column_list columns);

void corpus_close(struct corpus *corpus);

#endif
