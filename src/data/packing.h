/*
 * packing.h: lays a batch's examples into the rows that the graph takes as its samples.
 *
 * Ensures: each example is in one row, and no row is longer than the capacity. Rows come longest
 *          first, and there are never more than examples. All ranks get the same result.
 * Method:  longest example first, each into the shortest row; then exchanges between the longest
 *          row and the others. Rows are about equally long, so ranks and micro-batches that take
 *          equally many get equal work.
 */
#ifndef APT_DATA_PACKING_H
#define APT_DATA_PACKING_H

#include "base/arena.h"

struct packed_example {
    int64_t index, length; /* in the batch; positions */
    int64_t sorted_index;  /* its row in the unpacked batch, which is sort_examples' */
};

struct packed_row {
    LIST(struct packed_example) examples;
    int64_t length;
};

typedef LIST(struct packed_row) packed_rows;

/* The count of rows is the multiple of `unit` that pads the least, or else the count of examples.
 */
packed_rows pack_examples(struct arena *arena, const int64_t *lengths, int64_t count,
                          int64_t capacity, int64_t unit);
/* One example in each row. Dropout draws by this order, so it must never change. */
packed_rows sort_examples(struct arena *arena, const int64_t *lengths, int64_t count);

#endif
