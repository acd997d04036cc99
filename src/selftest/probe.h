/* probe.h: runs a small model through the executor, with a stopwatch round every kernel, so that
 * kernels and transfers meet the caches and the other ranks as they do in training. */
#ifndef APT_SELFTEST_PROBE_H
#define APT_SELFTEST_PROBE_H

#include "job/job.h"

/* One pass, on this rank. */
struct reading {
    double seconds;
    double between; /* seconds from each kernel to the next */
    struct tally {
        int kernels;
        double seconds, amount;
        double size; /* the mean, weighted by the amount */
    } by_work[WORKS];
};

struct probe {
    struct job job;
    struct arena arena;
};

/* All are collective. probe_close is safe after a failure too. */

/* `run` is a run file without data, for samples of `seq_len` tokens. */
int probe_open(struct probe *probe, struct comm *comm, enum device device, const char *run,
               int64_t seq_len, struct error *err);
void probe_close(struct probe *probe);
/* Its passes then exchange nothing within a mesh, so their results mean nothing. */
void probe_drop_transfers(struct probe *probe);

/* Each time is its own median over a few passes, so that little of other load shows. Without
 * `by_kernel` a GPU is not waited for between kernels, and only their count holds. */
struct reading probe_read(struct probe *probe, enum pass pass, bool by_kernel);
/* Bytes a second that the optimizer moves. */
double probe_update(struct probe *probe);

#endif
