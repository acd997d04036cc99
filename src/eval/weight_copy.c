/* weight_copy.c: each piece comes from the rank that would save it. It is broadcast, since tagged
 * messages are the executor's. */
#include "eval/weight_copy.h"

#include "backend/host_view.h"
#include "save/contents.h"

static const int64_t MOST_SENT_BYTES = 64 * MIB; /* at a time */

static struct file_type type_of(const void *graph, const struct parameter *parameter)
{
    const struct parameter *kept = graph_find_parameter(graph, parameter->name);

    switch (kept->master->dtype) {
    case DTYPE_BF16:
        return (struct file_type){.kept_as = STORAGE_BF16};
    case DTYPE_F16:
        return (struct file_type){.kept_as = STORAGE_F16};
    default:
        return (struct file_type){.kept_as = kept->storage};
    }
}

struct stored_types weight_copy_types(const struct graph *from)
{
    return (struct stored_types){.of = type_of, .owner = from};
}

static const struct value *bytes_of(const struct parameter *parameter)
{
    return parameter->blocks ? parameter->blocks : parameter->master;
}

/* `to` is in the host's memory. */
static void copy_box(const struct backend *backend, const struct box *box, struct tensor from,
                     struct tensor to)
{
    int64_t size = dtype_size(from.dtype);

    assert(from.dtype == to.dtype);
    for (struct box_walk walk = box_walk_start(box, &from.box, &to.box); box_walk_next(&walk);)
        copy_to_host(backend, (char *)to.data + walk.offset[1] * size,
                     (const char *)from.data + walk.offset[0] * size, walk.length * size);
}

static void copy_piece(const struct job *from, const struct job *to,
                       const struct parameter *parameter, int owner, struct box box)
{
    const struct value *value = bytes_of(parameter);
    int rank = comm_rank(from->comm);
    int64_t bytes = box_count(&box) * dtype_size(value->dtype);
    struct arena arena = {0};
    struct tensor sent = {.dtype = value->dtype, .box = box};

    if (owner == 0 && rank != 0)
        return;
    if (owner == 0)
        sent = executor_tensor(&from->executor, value);
    else
        sent.data = arena_alloc(&arena, bytes, 1);
    if (owner != 0 && owner == rank)
        copy_box(&from->backend, &box, executor_tensor(&from->executor, value), sent);
    for (int64_t at = 0; owner != 0 && at < bytes; at += MOST_SENT_BYTES)
        comm_broadcast(from->comm, (char *)sent.data + at, (int)MIN(bytes - at, MOST_SENT_BYTES),
                       owner, "gather the weights");
    if (rank == 0) {
        const struct parameter *copy = graph_find_parameter(to->plan->graph, parameter->name);

        copy_box(owner == 0 ? &from->backend : &to->backend, &box, sent,
                 executor_tensor(&to->executor, bytes_of(copy)));
    }
    arena_free(&arena);
}

void weight_copy(const struct job *from, const struct job *to, bool with_frozen)
{
    EACH (parameter, from->plan->graph->parameters) {
        if (parameter->frozen && !with_frozen)
            continue;

        struct arena scratch = {0};
        owned_list pieces = contents_owners(&scratch, from->plan, bytes_of(parameter));
        EACH (piece, pieces)
            copy_piece(from, to, parameter, piece.rank, piece.box);
        arena_free(&scratch);
    }
}
