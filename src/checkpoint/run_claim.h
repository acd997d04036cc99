/* run_claim.h: a job's hold on its run folder. One rank locks the folder against other jobs, and
 * every rank reaches it through an anchor, so that a job follows a folder that is moved and never
 * touches one that has taken its name. */
#ifndef APT_CHECKPOINT_RUN_CLAIM_H
#define APT_CHECKPOINT_RUN_CLAIM_H

#include "base/error.h"
#include "base/text.h"

/* A zeroed one may be closed. */
struct run_claim {
    const char *path; /* an anchor; NULL unless the folder is open */
    int fd;
    const char *lock_path; /* NULL unless this rank holds the lock */
    int lock;
};

/* Creates the folder if need be, and locks it. */
int run_claim_take(struct arena *arena, const char *run, struct run_claim *claim,
                   struct error *err);
/* Leaves a new token in the lock file, by which the other ranks know the folder. */
int run_claim_sign(const struct run_claim *claim, struct label *token, struct error *err);
/* For the other ranks. A network file system gets `patience` seconds to show the token. */
int run_claim_join(struct arena *arena, const char *run, struct label token, double patience,
                   struct run_claim *claim, struct error *err);
void run_claim_close(struct run_claim *claim);

/* Whether a job has that folder, as far as its file system can tell. This takes no lock. */
bool run_is_claimed(struct arena *arena, const char *run);

/* Where the folder is now, or was last. */
const char *run_claim_location(struct arena *arena, const struct run_claim *claim);

/* These are for the rank that holds the lock. */

/* "was removed" or "was taken by another job"; NULL while the folder is this job's. */
const char *run_claim_loss(const struct run_claim *claim);
/* Fails if the folder is lost. */
int run_claim_check(const struct run_claim *claim, struct error *err);
/* The same, and restores a lock file that was removed. Only for the main thread. */
int run_claim_renew(const struct run_claim *claim, struct error *err);

#endif
