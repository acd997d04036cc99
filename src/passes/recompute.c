/* recompute.c: clones forward nodes on demand, in front of the backward node that needs them. */
#include "passes/recompute.h"

#include "ops/ops.h"

struct recompute {
    struct graph *graph;
    const int *segment;   /* by layer; 0 for none */
    struct value **again; /* by id of a forward value: its copy, once made */
    node_list wanted;     /* a stack, since a segment can be as deep as the model */
};

const int *recompute_segments(const struct graph *graph, setting_list patterns)
{
    int *segment = NEW_ARRAY(graph->arena, int, graph->layers.count);
    const char *current = "";
    int count = 0;

    EACH (layer, graph->layers) {
        size_t length = 0; /* of the largest group that a pattern matches */

        EACH (pattern, patterns) {
            size_t covered = pattern_covers(pattern->text, layer->path);

            if (covered && (!length || covered < length))
                length = covered;
        }
        if (!length)
            continue;
        if (strlen(current) != length || strncmp(current, layer->path, length) != 0) {
            current = arena_strndup(graph->arena, layer->path, length);
            count++;
        }
        segment[layer->index] = count;
    }
    return segment;
}

static bool made_inside(const struct recompute *r, const struct value *value, int segment,
                        int stage)
{
    const struct node *node = value->producer;

    if (!node || node->phase != PHASE_FORWARD || node->stage != stage ||
        r->segment[node->layer->index] != segment)
        return false;
    if (node->op != &op_reshard)
        return true;
    /* A reshard at the segment's edge is a better thing to keep than its input. */
    return node->in[0]->lifetime != LIVES_MICRO_BATCH ||
           made_inside(r, node->in[0], segment, stage);
}

static bool reads_copy(const struct recompute *r, const struct node *node, int input)
{
    int segment = r->segment[node->layer->index];

    return segment && made_inside(r, node->in[input], segment, node->stage);
}

/* The producer of the node's first input that is still to be copied, or NULL. */
static struct node *missing_source(const struct recompute *r, const struct node *node)
{
    EACH_INPUT (i, node)
        if (reads_copy(r, node, i) && !r->again[node->in[i]->id])
            return node->in[i]->producer;
    return NULL;
}

static void read_copies(const struct recompute *r, struct node *node)
{
    EACH_INPUT (i, node)
        if (reads_copy(r, node, i))
            node->in[i] = r->again[node->in[i]->id];
}

static void append_clone(struct recompute *r, const struct node *source)
{
    struct node *clone = graph_append(r->graph, *source);

    read_copies(r, clone);
    clone->phase = PHASE_INPUT_GRAD;
    clone->recomputes = true;
    for (int i = 0; i < source->noutputs; i++)
        r->again[source->out[i]->id] =
            node_produce(clone, graph_value_like(r->graph, source->out[i]));
}

/* Clones all that the node needs, depth first. */
static void copy_inputs(struct recompute *r, const struct node *node)
{
    for (;;) {
        const struct node *top = r->wanted.count ? r->wanted.at[r->wanted.count - 1] : node;
        struct node *source = missing_source(r, top);

        if (source)
            PUSH(r->graph->arena, r->wanted, source);
        else if (r->wanted.count)
            append_clone(r, r->wanted.at[--r->wanted.count]);
        else
            return;
    }
}

void recompute_run(struct graph *graph, const int *segment)
{
    struct recompute r = {
        .graph = graph,
        .segment = segment,
        .again = NEW_ARRAY(graph->arena, struct value *, graph->values.count),
    };
    node_list before = graph->nodes;

    graph->nodes = (node_list){0};
    EACH (node, before) {
        if (node->phase > PHASE_FORWARD) {
            copy_inputs(&r, node);
            read_copies(&r, node);
        }
        PUSH(graph->arena, graph->nodes, node);
    }
}
