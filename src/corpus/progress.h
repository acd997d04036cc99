/* progress.h: how far tokenizing has come. */
#ifndef APT_CORPUS_PROGRESS_H
#define APT_CORPUS_PROGRESS_H

#include <stdatomic.h>

#include "base/error.h"

/* Another thread may watch it. */
struct data_progress {
    _Atomic int64_t done, total;
    atomic_bool is_waiting;  /* for another job, which is tokenizing the same file */
    bool (*must_stop)(void); /* may be NULL; any thread calls it */
};

static inline int progress_check(const struct data_progress *progress, struct error *err)
{
    return progress->must_stop && progress->must_stop()
               ? FAIL(err, NOWHERE, "tokenizing was stopped")
               : 0;
}

/* Tokenizing a byte counts this much, and finding its checksum 1. */
enum { TOKENIZING_WORK = 15 };

#endif
