/* unfused.c: what cuDNN's backward pass lacks on some cards. */
#include "cost/unfused.h"

enum { QUERIES, KEYS }; /* operands */

/* A rank's heads that share one key head, in one sample. */
struct head_group {
    int64_t heads, head_size, positions;
    int64_t window; /* the positions, if there is none */
};

/* A repeatable pass keeps 2 bytes for each of the group's scores. Tiles also need its dk and dv in
 * fp32, and their own results. */
static bool some_tile_fits(struct head_group g)
{
    const int64_t room = DEVICE_WORKSPACE_BYTES / 8 * 7; /* products have the rest */
    int64_t sums = 8 * g.positions * g.head_size;
    int64_t left = sums > DEVICE_WORKSPACE_BYTES / 2 ? DEVICE_WORKSPACE_BYTES : room - sums;

    if (2 * g.heads * g.positions <= room / g.positions)
        return true;
    for (int64_t side = g.positions; (side = smaller_tile_side(side, g.window)) > 0;)
        if (2 * g.heads * side + (6 * g.heads + 4) * g.head_size <= left / side)
            return true;
    return false;
}

static const char *backward_lacks(const struct machine *machine, const struct node *node,
                                  const struct box *pieces)
{
    struct grain key_head = node->op->grain(node, KEYS);
    struct head_group group = {
        .heads = MIN(key_head.share, range_size(pieces[QUERIES].at[2]) / key_head.size),
        .head_size = key_head.size,
        .positions = range_size(pieces[KEYS].at[1]),
        .window = (int64_t)node->op->keys(node, pieces)};
    int generation = machine->capability / 10;
    bool keeps_scores = !machine->atomic_sums && generation != 10;

    if (group.head_size > 128 && generation && generation != 9 && generation != 10)
        return "heads of 256, in the backward pass on this card";
    if (keeps_scores && group.window < group.positions && !some_tile_fits(group))
        return "so long a window, in the backward pass under train.deterministic";
    return NULL;
}

const char *unfused_reason(const struct machine *machine, const struct node *node,
                           const struct box *pieces, bool drops)
{
    /* fp32 is never fused, and a machine's rate allows for that. */
    if (!node->op->unfused_for || node->in[QUERIES]->dtype == DTYPE_F32)
        return NULL;

    const char *setting = node->op->unfused_for(node, drops);
    bool is_forward = node->op->grad != NULL;
    return setting || is_forward ? setting : backward_lacks(machine, node, pieces);
}
