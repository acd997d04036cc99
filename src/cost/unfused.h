/* unfused.h: when a GPU runs attention as batched products, and not in cuDNN's fused kernels. */
#ifndef APT_COST_UNFUSED_H
#define APT_COST_UNFUSED_H

#include "cost/machine.h"
#include "graph/op.h"

/* What keeps the node from cuDNN, or NULL. The op knows its own settings and lengths, and the run
 * goes by those too. The rest is a forecast for the described card: the run asks cuDNN itself.
 * `pieces` are a rank's, of the node's operands. */
const char *unfused_reason(const struct machine *machine, const struct node *node,
                           const struct box *pieces, bool drops);

/* For backend/cuda/attention_tiles.c. A window of 0 is none. */

enum { TILE_STEP = 64 };

static inline int64_t tile_overlap(int64_t window)
{
    return round_up(window, TILE_STEP);
}

/* The next side to try, or 0: with shorter strides, batched products are faster. */
static inline int64_t smaller_tile_side(int64_t side, int64_t window)
{
    int64_t overlap = tile_overlap(window), stride = side - overlap;

    return stride > MAX(TILE_STEP, overlap / 4) ? overlap + round_up(stride / 2, TILE_STEP) : 0;
}

#endif
