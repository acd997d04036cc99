/* executor.h: runs one rank's timeline: any schedule, training or forward only. */
#ifndef APT_EXECUTE_EXECUTOR_H
#define APT_EXECUTE_EXECUTOR_H

#include "execute/batch_io.h"
#include "execute/kv_cache.h"
#include "plan/memplan.h"
#include "transfer/transfer.h"

struct executor {
    const struct plan *plan;
    const struct memplan *memplan;
    char *memory;
    struct transfers transfers;
    struct batch_io io;
    struct kv_cache cache;          /* the caller may set one, for generation */
    struct reshard_state *reshards; /* by the id of a bucket's first output */
    struct transfer **crossings;    /* [link][micro] */
    struct host_input **inputs; /* [value id][micro]; NULL for a value that is not read as data */
    int started;                /* transfers within the mesh, which numbers their tags */
    LIST(struct event) early;   /* receives that were started ahead of their turn */
    int early_served;
    LIST(struct tensor_buffers) buffers; /* room for those of a bucket that starts */
};

/* `memory` has memplan_bytes. All that is passed in must outlive the executor, whose
 * transfers the caller then opens. */
struct executor executor_make(const struct plan *plan, const struct memplan *memplan, void *memory,
                              struct transfers transfers);

/* Collective. When it returns, a GPU has finished too. */
void executor_run(struct executor *executor, enum pass pass, const struct batch *batch);

/* Moves the weights by the gradients of the last training pass. Collective. A GPU may lag. */
void executor_update(struct executor *executor, const struct batch_context *update);

/* A persistent value, or a parameter's gradient after a training pass. Empty where it is not held.
 */
struct tensor executor_tensor(const struct executor *executor, const struct value *value);

#endif
