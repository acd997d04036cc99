/* selftest.h: checks and times a device's kernels, and the transfers between ranks. */
#ifndef APT_SELFTEST_SELFTEST_H
#define APT_SELFTEST_SELFTEST_H

#include "base/dtype.h"
#include "host/resources.h"

enum { PRECISIONS = DTYPE_I32 }; /* the floating types */

/* One line of the table. */
struct finding {
    const char *name;
    struct verdict {
        bool ran, failed;
        double error; /* the worst, as trial_error gives it */
        double rate;  /* a second; 0 if it was not timed */
    } by_type[PRECISIONS];
    bool counts_flops; /* else bytes */
};

typedef LIST(struct finding) finding_list;

/* Set all but the last member. */
struct selftest {
    struct arena *arena;
    struct comm *comm;
    const struct config *config; /* only its device settings count */
    struct resources resources;
    const char *description; /* of the back end, or of the way between ranks, once tested */
};

/* This rank's device. Every rank gets the same lines. */
int selftest_kernels(struct selftest *test, finding_list *findings, struct error *err);
/* Collective, over two ranks or more. Rates are of the whole tensor's bytes. */
int selftest_transfers(struct selftest *test, finding_list *findings, struct error *err);

/* The line of that name, which is added if it is new. */
struct finding *finding_named(struct arena *arena, finding_list *findings, const char *name);
void verdict_add(struct verdict *verdict, double error, double tolerance);

#endif
