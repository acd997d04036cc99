/* bucketing.c: fills buckets, and holds nodes back until those that they follow have started. */
#include "pipeline/bucketing.h"

#include <stdlib.h>

#include "ops/ops.h"
#include "parallel/reshard.h"

enum { LONE_FRACTION = 8 }; /* of a bucket: a tensor that large travels alone */

struct filling {
    struct bucket *bucket;
    int64_t bytes;
    int depth;
    bool is_gather, has_started;
    int ready; /* of its reshards, those whose input is there */
};

struct bucketer {
    struct arena *arena, *scratch;
    const struct layout *layout;
    int64_t bucket_bytes;

    /* By value id. */
    int *depth;       /* how many transfers in a row have led to it; a bucket's are equal */
    bool *feeds_link; /* if only through other reshards */
    bool *is_awaited; /* a node that is held back writes it */

    struct filling **fillings; /* by the id of a transfer's node */
    const_node_list held;
    instruction_list placed;
};

bool gathers_weight(const struct node *transfer, enum action_kind kind)
{
    return kind >= ACTION_FORWARD && kind <= ACTION_WEIGHT && transfer->phase < PHASE_REDUCE &&
           transfer->in[0]->lifetime != LIVES_MICRO_BATCH;
}

bool reduces_gradient(const struct node *transfer)
{
    return transfer->phase >= PHASE_WEIGHT_GRAD && transfer->phase <= PHASE_EPILOGUE &&
           transfer->in[0]->is_gradient;
}

static void measure_depth(struct bucketer *b, const struct node *node)
{
    bool is_prologue = node->phase == PHASE_PROLOGUE;
    int depth = 0;

    EACH_OPERAND (i, node)
        if (is_prologue || node_operand(node, i)->is_gradient)
            depth = MAX(depth, b->depth[node_operand(node, i)->id]);
    depth += reshard_is_transfer(node, b->layout) && (is_prologue || reduces_gradient(node));
    for (int o = 0; o < node->noutputs; o++)
        b->depth[node->out[o]->id] = depth;
}

struct bucketer *bucketer_new(struct arena *scratch, const struct graph *graph,
                              const struct layout *layout, int64_t bucket_bytes)
{
    struct bucketer *b = NEW(scratch, struct bucketer);

    *b = (struct bucketer){.arena = graph->arena,
                           .scratch = scratch,
                           .layout = layout,
                           .bucket_bytes = bucket_bytes,
                           .depth = NEW_ARRAY(scratch, int, graph->values.count),
                           .feeds_link = NEW_ARRAY(scratch, bool, graph->values.count),
                           .is_awaited = NEW_ARRAY(scratch, bool, graph->values.count),
                           .fillings = NEW_ARRAY(scratch, struct filling *, graph->node_ids)};
    EACH (node, graph->nodes)
        measure_depth(b, node);
    for (int i = graph->nodes.count - 1; i >= 0; i--) {
        const struct node *node = graph->nodes.at[i];

        if (node->op == &op_reshard)
            b->feeds_link[node->in[0]->id] |=
                node->in[0]->stage != node->stage || b->feeds_link[node->out[0]->id];
    }
    return b;
}

static struct bucket *new_bucket(struct arena *arena, const struct layout *layout,
                                 const struct node *reshard)
{
    struct move move = move_of(reshard, layout);
    struct bucket *bucket = NEW(arena, struct bucket);

    *bucket = bucket_of_move(arena, &move, layout_binding(layout));
    PUSH(arena, bucket->reshards, reshard);
    return bucket;
}

const struct bucket *bucket_of_reshard(struct bucketer *bucketer, const struct node *reshard)
{
    return new_bucket(bucketer->arena, bucketer->layout, reshard);
}

/* Filling */

static struct filling filling_of(struct bucketer *b, const struct node *transfer,
                                 enum action_kind kind)
{
    struct filling own = {.bucket = new_bucket(b->arena, b->layout, transfer),
                          .is_gather = gathers_weight(transfer, kind)};
    const struct value *value = transfer->in[0];

    /* Another stage waits for a tied weight's gradient, and the schedule says when it is reduced.
     */
    bool may_share = own.is_gather || kind == ACTION_PROLOGUE ||
                     (reduces_gradient(transfer) && !b->feeds_link[transfer->out[0]->id]);
    own.depth = own.is_gather ? 0 : b->depth[value->id];
    own.bytes = b->bucket_bytes;
    if (may_share && own.bucket->collective && !shape_has_samples(&value->shape))
        own.bytes = bucket_group_size(own.bucket) * dtype_size(value->dtype) *
                    padded_share(
                        bucket_share(own.bucket, layout_binding(b->layout), (struct mesh_point){0}),
                        value->dtype);
    return own;
}

static bool run_alike(const struct node *a, const struct node *b, bool are_gathers)
{
    bool same_micro_batches = are_gathers
                                  ? phase_is_per_step(a->phase) == phase_is_per_step(b->phase)
                                  : a->phase == b->phase;

    return same_micro_batches && a->forward_only == b->forward_only;
}

static bool go_together(const struct filling *a, const struct filling *b)
{
    return a->is_gather == b->is_gather && a->depth == b->depth &&
           run_alike(a->bucket->reshards.at[0], b->bucket->reshards.at[0], a->is_gather) &&
           buckets_match(a->bucket, b->bucket);
}

typedef LIST(struct filling *) filling_list;

/* `open` has the latest bucket of each sort. */
static struct filling *add_to_bucket(struct bucketer *b, filling_list *open, struct filling own)
{
    int sort = 0;

    if (own.bytes >= b->bucket_bytes / LONE_FRACTION)
        return arena_copy(b->scratch, &own, 1, sizeof own);
    while (sort < open->count && !go_together(open->at[sort], &own))
        sort++;
    if (sort == open->count)
        PUSH(b->scratch, *open, NULL);

    struct filling *latest = open->at[sort];
    if (!latest || latest->bytes + own.bytes > b->bucket_bytes)
        return open->at[sort] = arena_copy(b->scratch, &own, 1, sizeof own);
    PUSH(b->arena, latest->bucket->moves, own.bucket->moves.at[0]);
    PUSH(b->arena, latest->bucket->reshards, own.bucket->reshards.at[0]);
    latest->bytes += own.bytes;
    return latest;
}

static int by_id(const void *left, const void *right)
{
    const struct node *const *a = left, *const *b = right;

    return (*a)->id - (*b)->id;
}

/* Gathers go in the order of their use. The others go by id, which fusion does not move. */
static void fill_buckets(struct bucketer *b, enum action_kind kind, node_list nodes)
{
    const_node_list others = {0};
    filling_list open = {0};

    EACH (node, nodes) {
        if (!reshard_is_transfer(node, b->layout))
            continue;
        if (gathers_weight(node, kind))
            b->fillings[node->id] = add_to_bucket(b, &open, filling_of(b, node, kind));
        else
            PUSH(b->scratch, others, node);
    }
    if (others.at)
        qsort(others.at, (size_t)others.count, sizeof *others.at, by_id);
    EACH (node, others)
        b->fillings[node->id] = add_to_bucket(b, &open, filling_of(b, node, kind));
}

/* Placing */

static void mark_outputs(struct bucketer *b, const struct node *node, bool is_awaited)
{
    for (int o = 0; o < node->noutputs; o++)
        b->is_awaited[node->out[o]->id] = is_awaited;
}

static void place(struct bucketer *b, const struct node *node);

/* Starts the bucket, and then tries again all that was held back. */
static void start_bucket(struct bucketer *b, struct filling *filling)
{
    const_node_list held = b->held;

    filling->has_started = true;
    PUSH(b->scratch, b->placed,
         (struct instruction){.kind = INSTRUCTION_START,
                              .node = filling->bucket->reshards.at[0],
                              .bucket = filling->bucket});
    if (filling->is_gather || filling->bucket->reshards.count == 1)
        return;
    b->held = (const_node_list){0};
    EACH (node, held) {
        mark_outputs(b, node, false);
        if (b->fillings[node->id])
            b->fillings[node->id]->ready = 0;
    }
    EACH (node, held)
        place(b, node);
}

static void place(struct bucketer *b, const struct node *node)
{
    struct filling *filling = b->fillings[node->id];
    bool is_ready = true;

    if (filling && filling->has_started)
        return;
    EACH_OPERAND (i, node)
        is_ready &= !b->is_awaited[node_operand(node, i)->id];
    if (is_ready && !filling) {
        PUSH(b->scratch, b->placed, (struct instruction){.kind = INSTRUCTION_RUN, .node = node});
    } else if (is_ready &&
               (filling->is_gather || ++filling->ready == filling->bucket->reshards.count)) {
        start_bucket(b, filling);
    } else {
        PUSH(b->scratch, b->held, node);
        mark_outputs(b, node, true);
    }
}

instruction_list bucket_program(struct bucketer *bucketer, enum action_kind kind, node_list nodes)
{
    bucketer->placed = (instruction_list){0};
    fill_buckets(bucketer, kind, nodes);
    EACH (node, nodes)
        place(bucketer, node);
    assert(bucketer->held.count == 0);
    return bucketer->placed;
}
