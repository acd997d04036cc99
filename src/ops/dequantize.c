/* dequantize.c: weight[*, n, k] from blocks[*, n, words], which base/storage.h describes.
 * A piece has all the blocks that hold any of its columns, so neighbours may share one. */
#include "ops/dequantize.h"

#include "ops/ops.h"

static struct grain columns_to_blocks(const struct node *node, int operand)
{
    struct grain of_blocks = {.size = block_words(SETTINGS(node, dequantize)->storage),
                              .share = BLOCK_COLUMNS};

    return operand == 0 ? of_blocks : (struct grain){.size = 1, .share = 1};
}

const struct op op_dequantize = {
    .name = "dequantize",
    .signature = "*nk>*nk",
    .splits = "*nk",
    .grained = 'k',
    .grain = columns_to_blocks,
};

struct node as_dequantization(struct arena *arena, struct node node,
                              const struct parameter *parameter)
{
    struct dequantize_settings *s = NEW(arena, struct dequantize_settings);

    s->storage = parameter->storage;
    node.op = &op_dequantize;
    node.in[0] = parameter->blocks;
    node.settings = (struct op_settings){s, sizeof *s};
    return node;
}
