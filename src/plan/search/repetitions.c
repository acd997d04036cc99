/* repetitions.c: a repetition is a run of layers whose paths start alike, and is known by a hash.
 */
#include "plan/search/repetitions.h"

#include <stdlib.h>
#include <xxhash.h>

#include "graph/op.h"

struct finder {
    struct arena *arena;
    const struct graph *graph;
    int64_t keep;
    uint64_t *hashes;         /* by layer: of its nodes */
    struct name_table firsts; /* by a group's path and a repetition's hash: the first layer */
    struct repetitions found;
};

/* As block.12 is, for the layer block.12.mlp.up. */
struct repetition {
    int begin, end;              /* its layers */
    size_t group_length, length; /* of "block", and of "block.12" */
    int64_t index;
};

static uint64_t mix(uint64_t hash, const void *data, size_t bytes)
{
    return XXH3_64bits_withSeed(data, bytes, hash);
}

static uint64_t hash_node(uint64_t hash, const struct node *node)
{
    hash = mix(hash, node->op->name, strlen(node->op->name));
    hash = mix(hash, node->settings.data, (size_t)node->settings.bytes);
    EACH_OPERAND (i, node) {
        const struct value *value = node_operand(node, i);
        const struct parameter *weight = value->parameter;
        const bool traits[] = {weight && weight->frozen, weight && weight->owner == node->layer};

        hash = mix(hash, value->shape.dim, (size_t)value->shape.ndims * sizeof *value->shape.dim);
        hash = mix(hash, traits, sizeof traits);
    }
    return hash;
}

static const char *path_at(const struct finder *f, int layer)
{
    return f->graph->layers.at[layer]->path;
}

/* The outermost that starts at this layer, past the first `outside` characters of its path. Its
 * length is 0 if there is none. */
static struct repetition repetition_at(const struct finder *f, int layer, size_t outside)
{
    const char *path = path_at(f, layer);
    struct repetition r = {.begin = layer, .end = layer + 1};

    for (const char *dot = strchr(path + outside, '.'); dot && !r.length;
         dot = strchr(dot + 1, '.')) {
        size_t digits = strspn(dot + 1, "0123456789");

        if (digits == 0 || (dot[1 + digits] != '.' && dot[1 + digits] != '\0'))
            continue;
        r.group_length = (size_t)(dot - path);
        r.length = r.group_length + 1 + digits;
        r.index = strtoll(dot + 1, NULL, 10);
    }
    for (; r.length && r.end < f->graph->layers.count; r.end++) {
        const char *next = path_at(f, r.end);

        if (strncmp(next, path, r.length) != 0 || (next[r.length] != '.' && next[r.length] != '\0'))
            break;
    }
    return r;
}

static const char *key_of(const struct finder *f, struct repetition r)
{
    uint64_t hash = 0;

    for (int layer = r.begin; layer < r.end; layer++) {
        const char *within = path_at(f, layer) + r.length;

        hash = mix(mix(hash, within, strlen(within)), &f->hashes[layer], sizeof *f->hashes);
    }
    return arena_printf(f->arena, "%.*s %d %" PRIx64, (int)r.group_length, path_at(f, r.begin),
                        r.end - r.begin, hash);
}

/* Or else what follows could not take what comes before. */
static bool keeps_shape(const struct finder *f, struct repetition r)
{
    struct layer *const *layers = f->graph->layers.at;

    return r.begin > 0 &&
           shape_equal(&layers[r.begin - 1]->result->shape, &layers[r.end - 1]->result->shape);
}

/* False if no earlier one can stand for it. It may then stand for later ones. */
static bool skip(struct finder *f, struct repetition r)
{
    const char *key = key_of(f, r);
    int first = name_table_find(&f->firsts, key);

    if (first == NOT_FOUND || !keeps_shape(f, r)) {
        name_table_set(f->arena, &f->firsts, key, r.begin);
        return false;
    }
    name_table_set(f->arena, &f->found.skipped,
                   arena_strndup(f->arena, path_at(f, r.begin), r.length), 0);
    for (int layer = r.begin; layer < r.end; layer++)
        f->found.stand_ins[layer] = f->found.stand_ins[first + layer - r.begin];
    return true;
}

static void search(struct finder *f, struct repetition within)
{
    for (int layer = within.begin; layer < within.end;) {
        struct repetition r = repetition_at(f, layer, within.length);

        if (!r.length)
            f->found.stand_ins[layer] = layer;
        else if (r.index < f->keep - 1 || !skip(f, r))
            search(f, r);
        layer = r.end;
    }
}

struct repetitions repetitions_find(struct arena *arena, const struct graph *graph, int64_t keep)
{
    struct finder f = {.arena = arena,
                       .graph = graph,
                       .keep = keep,
                       .hashes = NEW_ARRAY(arena, uint64_t, graph->layers.count),
                       .found = {.stand_ins = NEW_ARRAY(arena, int, graph->layers.count)}};

    EACH (node, graph->nodes)
        f.hashes[node->layer->index] = hash_node(f.hashes[node->layer->index], node);
    search(&f, (struct repetition){.end = graph->layers.count});
    return f.found;
}
