/* progress.h: how far tokenizing has come. */
#ifndef APT_CORPUS_PROGRESS_H
#define APT_CORPUS_PROGRESS_H

#include <stdatomic.h>

#include "base/base.h"

/* Another thread may watch it. */
struct data_progress {
    _Atomic int64_t done, total;
    atomic_bool is_waiting; /* for another job, which is tokenizing the same file */
};

/* Tokenizing a byte counts this much, and finding its checksum 1. */
enum { TOKENIZING_WORK = 15 };

#endif
