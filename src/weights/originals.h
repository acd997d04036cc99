/*
 * originals.h: the fp32 values of frozen weights that a rank keeps narrower.
 *
 * No step reads them, but a checkpoint must have them, or an export or a resume at another
 * precision would find its frozen weights rounded. So they wait in a file without a name, on the
 * run folder's disk, and each save copies them from there. An adapter's base needs none.
 * The tensors that a model only carries, such as a vision tower's, wait there too.
 */
#ifndef APT_WEIGHTS_ORIGINALS_H
#define APT_WEIGHTS_ORIGINALS_H

#include "graph/graph.h"
#include "store/pieces.h"

/* A zeroed one keeps nothing. */
struct originals {
    struct arena *arena;
    const char *folder;
    int fd;        /* open once `bytes` is above 0 */
    int64_t bytes; /* so far */
    int64_t *ends; /* of each parameter's elements in the file */
    LIST(struct tensor_to_save) carried;
};

/* The run folder need not exist yet. */
struct originals originals_beside(struct arena *arena, const char *run, int parameter_count);
/* Appends the next elements of the piece that this rank saves. Parameters come one at a time. */
int originals_add(struct originals *originals, const struct parameter *parameter, const float *data,
                  int64_t count, struct error *err);
/* Appends the carried tensors among the pieces, unless it has them already. */
int originals_carry(struct originals *originals, const struct pieces *pieces, struct error *err);
/* `box` is that piece. */
struct tensor_to_save originals_piece(const struct originals *originals,
                                      const struct parameter *parameter, struct box box);
void originals_close(struct originals *originals);

#endif
