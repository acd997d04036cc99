/* contents.c: lists a job's tensors, brings the ranks' sums together, and indexes the pieces. */
#include "save/contents.h"

#include "weights/checksums.h"

/* The list has its room from the start, so the sum stays where it is. */
static struct tensor_sum *add_tensor(struct contents *contents, const char *name,
                                     const struct value *value, struct box whole)
{
    struct saved_tensor *tensor = &contents->tensors.at[contents->tensors.count++];

    *tensor = (struct saved_tensor){.name = name, .value = value, .sum = {.whole = whole}};
    return &tensor->sum;
}

/* It is empty if the rank owns none of the value. */
static struct tensor_to_save piece_to_save(const struct job *job, struct persistent kept)
{
    if (!plan_holds(job->plan, job->memplan->coords, kept.value))
        return (struct tensor_to_save){.box = {.ndims = 1}};

    struct tensor held = executor_tensor(&job->executor, kept.value);
    struct box owned = plan_owned_piece(job->plan, job->memplan->coords, kept.value);
    if (held.dtype != DTYPE_F32 && box_count(&owned) > 0)
        return originals_piece(&job->originals, kept.parameter, owned);
    return (struct tensor_to_save){
        .name = kept.value->name, .box = owned, .array = held.box, .data = held.data};
}

struct contents contents_list(struct arena *arena, const struct job *job)
{
    const struct graph *graph = job->plan->graph;
    int most = graph->persistent.count + job->originals.carried.count;
    struct contents contents = {
        .tensors = {.at = NEW_ARRAY(arena, struct saved_tensor, most), .capacity = most}};

    EACH (kept, graph->persistent) {
        if (kept.parameter->in_base)
            continue;

        struct tensor_to_save piece = piece_to_save(job, kept);
        piece.sum = add_tensor(&contents, kept.value->name, kept.value,
                               shape_bind(&kept.value->shape, (struct binding){0}));
        if (box_count(&piece.box) > 0)
            PUSH(arena, contents.pieces, piece);
    }
    contents.persistent_count = contents.tensors.count;
    EACH (piece, job->originals.carried) {
        piece.sum = add_tensor(&contents, piece.name, NULL, piece.box);
        PUSH(arena, contents.pieces, piece);
    }
    return contents;
}

struct checksums contents_checksums(struct arena *arena, const struct contents *contents,
                                    struct comm *comm)
{
    uint64_t *terms = NEW_ARRAY(arena, uint64_t, contents->tensors.count);
    struct checksums checksums = {0};

    EACH (tensor, contents->tensors)
        terms[tensor_index] = tensor.sum.terms;
    comm_sum_checksums(comm, terms, contents->persistent_count, "write a checkpoint");
    EACH (tensor, contents->tensors) {
        tensor.sum.terms = terms[tensor_index];
        checksums_add(arena, &checksums, tensor.name, &tensor.sum);
    }
    return checksums;
}

owned_list contents_owners(struct arena *arena, const struct plan *plan, const struct value *value)
{
    int index = layout_mesh_index(&plan->layout, value->stage);
    const struct mesh *mesh = &plan->layout.meshes[index];
    owned_list pieces = {0};

    for (int i = 0; i < mesh->size; i++) {
        struct rank_coords coords = {
            .rank = mesh->ranks[i], .mesh = index, .at = mesh_coordinates(mesh, i)};
        struct box owned = plan_owned_piece(plan, coords, value);

        if (box_count(&owned) > 0)
            PUSH(arena, pieces, (struct owned_piece){owned, coords.rank});
    }
    return pieces;
}

static struct tiling tiling_of_tensor(struct arena *arena, const struct plan *plan,
                                      const struct saved_tensor *tensor, const int *files)
{
    if (!tensor->value)
        return tiling_of(
            arena, (tile_list){.at = &(struct tile){tensor->sum.whole, files[0]}, .count = 1});

    struct arena scratch = {0};
    owned_list pieces = contents_owners(&scratch, plan, tensor->value);
    tile_list tiles = {0};

    EACH (piece, pieces)
        PUSH(&scratch, tiles, (struct tile){piece.box, files[piece.rank]});

    struct tiling tiling = tiling_of(arena, tiles);
    arena_free(&scratch);
    return tiling;
}

static bool lie_alike(const struct layout *layout, const struct saved_tensor *a,
                      const struct saved_tensor *b)
{
    if (!box_equal(&a->sum.whole, &b->sum.whole))
        return false;
    if (!a->value || !b->value)
        return a->value == b->value;
    return layout_mesh(layout, a->value->stage) == layout_mesh(layout, b->value->stage) &&
           placement_equal(&a->value->placement, &b->value->placement);
}

struct piece_index contents_index(struct arena *arena, const struct contents *contents,
                                  const struct plan *plan, const int *files)
{
    struct piece_index index = {0};
    LIST(struct saved_tensor) firsts = {0}; /* the first tensor of each tiling */

    EACH (tensor, contents->tensors) {
        int tiling = 0;

        while (tiling < firsts.count && !lie_alike(&plan->layout, &firsts.at[tiling], &tensor))
            tiling++;
        if (tiling == firsts.count) {
            PUSH(arena, firsts, tensor);
            PUSH(arena, index.tilings, tiling_of_tensor(arena, plan, &tensor, files));
        }
        PUSH(arena, index.tensors, (struct indexed_tensor){tensor.name, tiling});
    }
    return index;
}
