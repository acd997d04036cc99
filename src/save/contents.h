/* contents.h: the tensors that a checkpoint holds, this rank's pieces of them, and what the
 * manifest says of them. */
#ifndef APT_SAVE_CONTENTS_H
#define APT_SAVE_CONTENTS_H

#include "job/job.h"

struct saved_tensor {
    const char *name;
    const struct value *value; /* NULL for a carried tensor */
    struct tensor_sum sum;
};

struct contents {
    /* The persistent values, which all ranks list alike. On rank 0 the carried tensors follow. */
    LIST(struct saved_tensor) tensors;
    int persistent_count;
    LIST(struct tensor_to_save) pieces; /* that this rank writes; each adds to its tensor's sum */
};

/* A part of a persistent value, and the one rank that saves it. */
struct owned_piece {
    struct box box;
    int rank;
};

typedef LIST(struct owned_piece) owned_list;

/* Every rank's piece that is not empty. Together they hold each element once. */
owned_list contents_owners(struct arena *arena, const struct plan *plan, const struct value *value);

struct contents contents_list(struct arena *arena, const struct job *job);
/* Collective, once every rank has written its pieces. Only rank 0's result is whole. */
struct checksums contents_checksums(struct arena *arena, const struct contents *contents,
                                    struct comm *comm);
/* Rank 0's, from the plan alone. `files` has the index of each rank's file, if it wrote one. */
struct piece_index contents_index(struct arena *arena, const struct contents *contents,
                                  const struct plan *plan, const int *files);

#endif
