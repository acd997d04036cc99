/* cudnn_accepts.c: asks the real cuDNN for an engine for our attention graphs for a card that is
 * described in a JSON file. It needs no GPU, only a libcuda.so.1 to load, which may be the
 * toolkit's stub. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/cuda/attention_graph.h"
#include "os/file.h"

static bool is_accepted(struct arena *arena, descriptor target, int capability,
                        struct attention_shape shape)
{
    struct fusion_graph graph = {.arena = arena};

    attention_graph(&graph, &shape, target, capability);

    bool accepted = graph.engines.count > 0;
    printf("%s %s, %s, %" PRId64 " x %" PRId64 " queries on %" PRId64 " keys, %" PRId64
           " heads of %" PRId64 " on %" PRId64 ": %d operations, workspace %s\n",
           accepted ? "accepts" : "REFUSES", shape.backward ? "backward" : "forward",
           dtype_name((enum dtype)shape.dtype), shape.samples, shape.positions, shape.keys,
           shape.heads, shape.head_size, shape.key_heads, graph.operations.count,
           format_bytes(graph.workspace_bytes).text);
    cudnn_release(&graph);
    return accepted;
}

#define SIZES(b, h, k, t, d) \
    .samples = (b), .heads = (h), .key_heads = (k), .positions = (t), .keys = (t), .head_size = (d)
#define RECTANGLE(t, s)                                                                           \
    .dtype = DTYPE_BF16, .samples = 1, .heads = 4, .key_heads = 1, .positions = (t), .keys = (s), \
    .head_size = 128

int main(int argc, char **argv)
{
    const struct attention_shape shapes[] = {
        {.dtype = DTYPE_BF16, SIZES(16, 12, 12, 1024, 64), .causal = true},
        {.dtype = DTYPE_BF16, SIZES(16, 12, 12, 1024, 64), .causal = true, .backward = true},
        {.dtype = DTYPE_F16, SIZES(1, 32, 8, 8192, 128)},
        {.dtype = DTYPE_F16, SIZES(1, 32, 8, 8192, 128), .causal = true, .backward = true},
        {.dtype = DTYPE_F16, SIZES(12, 6, 2, 16, 8), .causal = true},
        {.dtype = DTYPE_F16, SIZES(12, 6, 2, 16, 8), .causal = true, .backward = true},
        {.dtype = DTYPE_BF16, SIZES(64, 9, 3, 64, 64), .causal = true},
        {.dtype = DTYPE_BF16, SIZES(64, 9, 3, 64, 64), .causal = true, .backward = true},
        {.dtype = DTYPE_BF16, SIZES(1, 32, 8, 192, 128), .causal = true},
        {.dtype = DTYPE_BF16, SIZES(1, 32, 8, 192, 128), .causal = true, .backward = true},
        {.dtype = DTYPE_BF16, SIZES(1, 8, 2, 4096, 128), .backward = true},
        {RECTANGLE(2368, 5824)},
        {RECTANGLE(2368, 5824), .backward = true},
        {RECTANGLE(4096, 76), .backward = true},
        {.dtype = DTYPE_BF16, SIZES(1, 8, 2, 4096, 128), .causal = true, .window = 512},
        {.dtype = DTYPE_BF16,
         SIZES(1, 8, 2, 4096, 128),
         .causal = true,
         .window = 512,
         .backward = true},
        {.dtype = DTYPE_BF16,
         SIZES(1, 4, 1, 6144, 128),
         .causal = true,
         .window = 4096,
         .backward = true},
        {.dtype = DTYPE_BF16, SIZES(1, 4, 1, 2048, 256), .causal = true, .window = 512},
        {.dtype = DTYPE_BF16,
         SIZES(1, 4, 1, 2048, 256),
         .causal = true,
         .window = 512,
         .backward = true},
        {.dtype = DTYPE_BF16, SIZES(1, 4, 1, 2048, 256), .causal = true, .backward = true},
        {.dtype = DTYPE_BF16,
         SIZES(1, 4, 1, 2048, 256),
         .causal = true,
         .backward = true,
         .atomic_sums = true},
        {.dtype = DTYPE_BF16,
         SIZES(1, 32, 8, 8192, 128),
         .causal = true,
         .backward = true,
         .atomic_sums = true},
    };
    struct arena arena = {0};
    struct fusion_graph owner = {.arena = &arena};
    struct error err = {.message = "usage: cudnn-accepts CARD.json CAPABILITY"};
    char *json;
    bool all = true;

    if (argc != 3 || file_read_at_most(&arena, argv[1], NOWHERE, GIB, &json, NULL, &err) != 0 ||
        cudnn_load(&err) != 0) {
        fprintf(stderr, "%s\n", err.message);
        return 2;
    }

    int capability = (int)strtol(argv[2], NULL, 10);
    descriptor target = cudnn_target(&owner, NULL, json);
    for (int i = 0; i < COUNT(shapes); i++)
        all &= is_accepted(&arena, target, capability, shapes[i]) ||
               shapes[i].head_size > 128; /* Hopper only */
    cudnn_release(&owner);
    arena_free(&arena);
    return !all;
}
