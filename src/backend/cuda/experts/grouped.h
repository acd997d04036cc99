/* grouped.h: one product for each group of rows, with sizes that only the GPU knew so far. */
#ifndef APT_BACKEND_CUDA_EXPERTS_GROUPED_H
#define APT_BACKEND_CUDA_EXPERTS_GROUPED_H

#include "backend/cuda/products.h"

/* Groups follow each other without gaps. It holds for one kernel. */
struct row_groups {
    const int32_t *sizes;
    int64_t count, rows;
};

/* Before the first step, for the most groups that will come. Gives a warning, or NULL. */
const char *grouped_prepare(struct cuda_state *state, const struct backend *backend, int64_t count);
void grouped_close(struct grouped *grouped);

/* A value that has those rows, as one micro-batch holds it. All zero stands for none. */
struct rows_place {
    const struct value *value;
    const void *data;
};

/* `sizes` are in the GPU's memory, so it waits for the kernels so far; but mostly not if the groups
 * of `same_as` were noted. */
struct row_groups grouped_fetch(const struct backend *backend, const int32_t *sizes, int64_t count,
                                struct rows_place same_as);
void grouped_note(const struct backend *backend, const struct row_groups *groups,
                  struct rows_place place);

/* `p` has no bias, and leaves out the size that the groups give. If a is transposed that is k, and
 * each group has a c of its own; otherwise it is m, and each has a b. Those follow each other.
 * At most nine for each fetch. */
void grouped_multiply(const struct cuda_state *state, const struct row_groups *groups,
                      struct product p);

#endif
