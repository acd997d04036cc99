/* base.c: a base is known by its tensors' names, shapes and values, so it may move, and its files
 * may be cut or converted in any way that changes no value. */
#include "weights/base.h"

#include <xxhash.h>

#include "checkpoint/run_folder.h"
#include "os/file.h"
#include "weights/hf_folder.h"
#include "weights/peft_folder.h"
#include "weights/weights.h"

/* The checksum is stored in checkpoints, so this may not change. */
enum { BLOCK_ELEMENTS = 1 << 20 };

/* A sum over blocks of rows, which the ranks take in turn. */
struct checksum {
    const struct comm *comm;
    int64_t blocks;
    uint64_t sum;
};

static int add_tensor(struct arena *scratch, const struct pieces *pieces, const char *name,
                      struct checksum *checksum, struct error *err)
{
    struct box box;

    pieces_extent(pieces, name, &box);
    if (box.ndims == 0 || box_count(&box) == 0)
        return 0;

    int64_t rows = box.at[0].end, width = box_count(&box) / rows;
    int64_t block_rows = MIN(ceil_div(BLOCK_ELEMENTS, width), rows);
    float *data = NEW_ARRAY(scratch, float, (block_rows * width));
    for (int64_t first = 0; first < rows; first += block_rows) {
        if (checksum->blocks++ % comm_size(checksum->comm) != comm_rank(checksum->comm))
            continue;
        box.at[0] = (struct range){first, MIN(first + block_rows, rows)};
        TRY(pieces_read(pieces, name, &box, data, err));

        uint64_t place = XXH3_64bits_withSeed(box.at, (size_t)box.ndims * sizeof *box.at,
                                              XXH3_64bits(name, strlen(name)));
        checksum->sum += XXH3_64bits_withSeed(data, (size_t)box_count(&box) * sizeof *data, place);
    }
    return 0;
}

static int add_tensors(const struct pieces *pieces, struct checksum *checksum, struct error *err)
{
    EACH (piece, pieces->sorted) {
        struct arena scratch = {0};

        if (!is_parameter_name(piece.name) || !pieces_is_first(pieces, piece_index))
            continue;

        int status = add_tensor(&scratch, pieces, piece.name, checksum, err);
        arena_free(&scratch);
        TRY(status);
    }
    return 0;
}

int base_adopt(struct arena *arena, struct stored_weights *weights, struct error *err)
{
    weights->base = (struct base_record){.path = path_resolved(arena, weights->pieces.source)};
    weights->of_base = (struct pieces){.source = weights->pieces.source};
    EACH (piece, weights->pieces.sorted)
        PUSH(arena, weights->of_base.sorted, piece);
    return pieces_check_whole(&weights->pieces, err);
}

int base_check_apart(struct arena *arena, const struct stored_weights *weights, const char *run,
                     struct error *err)
{
    if (!weights || !weights->of_base.source)
        return 0;

    const char *base = weights->base.path, *folder = path_resolved(arena, run);
    bool is_own_checkpoint =
        starts_with(path_name(base), "step-") && same_text(path_folder(arena, base), folder);
    if (!is_own_checkpoint && !same_text(base, folder))
        return 0;
    return FAIL(err, IN_FILE(run),
                "this folder holds the adapter's base, which must stay as it is; choose another "
                "with -o");
}

int base_verify(struct comm *comm, const struct stored_weights *weights, uint64_t *contents,
                struct error *err)
{
    struct checksum own = {.comm = comm};

    if (!weights || !weights->of_base.source || (!contents && !weights->base.contents))
        return 0;
    TRY(comm_agree(comm, add_tensors(&weights->of_base, &own, err), err, "read the base"));
    comm_sum_checksums(comm, &own.sum, 1, "read the base");
    if (contents)
        *contents = own.sum;
    if (!weights->base.contents || own.sum == weights->base.contents)
        return 0;
    return FAIL(err, IN_FILE(weights->pieces.source),
                "%s has other weights than the base that this adapter was trained on; restore "
                "those, or say where they are with --base PATH",
                weights->of_base.source);
}

struct base_record base_describe(struct arena *arena, const struct graph *graph,
                                 const struct stored_weights *start, uint64_t contents,
                                 int64_t seed)
{
    struct base_record base = {.path = start && start->base.path ? start->base.path : "",
                               .contents = contents};

    EACH (parameter, graph->parameters) {
        const struct stored_tensor *piece =
            start ? pieces_first(&start->pieces, parameter->name) : NULL;

        if (!parameter->in_base)
            continue;
        if (piece && !piece->drawn)
            PUSH(arena, base.loaded, (struct base_tensor){parameter->name});
        else
            PUSH(arena, base.drawn,
                 (struct drawn_tensor){
                     .name = parameter->name,
                     .box = shape_bind(&parameter->master->shape, (struct binding){0}),
                     .from = piece ? *piece->drawn : weights_distribution(graph, parameter, seed)});
    }
    return base;
}

/* In a run folder, the base is the checkpoint that was the newest when it was loaded. */
static const char *within_run(struct arena *arena, const char *path, const char *recorded)
{
    const char *checkpoint = path_join(arena, path, path_name(recorded));

    return is_checkpoint_folder(arena, checkpoint) ? checkpoint : path;
}

static int open_base(struct arena *arena, struct comm *comm, const char *path,
                     const struct stored_weights *adapted, struct stored_weights *base,
                     struct error *err)
{
    struct loc loc = IN_FILE(adapted->pieces.source);
    bool is_open = weights_share_checkpoint(arena, comm, path, base);

    if (!path_exists(path))
        return FAIL(err, loc,
                    "this checkpoint holds only an adapter, and its base is missing from %s; if "
                    "that has moved, say where with --base PATH",
                    path);
    if ((!is_open && weights_open_alone(arena, path, NOWHERE, base, err) != 0) ||
        base_adopt(arena, base, err) != 0)
        return FAIL(err, loc,
                    "this checkpoint holds only an adapter, and its base cannot be read (%s); give "
                    "a sound copy with --base PATH",
                    arena_strdup(arena, err->message));
    return 0;
}

int base_attach(struct arena *arena, struct comm *comm, const char *path,
                struct stored_weights *weights, struct error *err)
{
    struct base_record *record = &weights->base;
    struct pieces *pieces = &weights->pieces;
    struct stored_weights base = {0};

    if (path && (!weights->adapter || !record->loaded.count))
        return FAIL(err, IN_FILE(pieces->source), "--base has no effect, as %s; remove it",
                    weights->adapter ? "this adapter's base is drawn from the seed"
                                     : "these weights are a whole model, and no adapter");
    if (record->loaded.count) {
        path = path ? within_run(arena, path, record->path) : record->path;
        TRY(open_base(arena, comm, path, weights, &base, err));
        record->path = base.base.path;
        weights->of_base = base.of_base;
    }
    EACH (tensor, record->loaded)
        pieces_copy(arena, &base.pieces, tensor.name, tensor.name, &pieces->sorted);
    EACH (piece, base.pieces.sorted)
        if (starts_with(piece.name, CARRIED))
            PUSH(arena, pieces->sorted, piece);
    EACH (tensor, record->drawn)
        PUSH(arena, pieces->sorted, stored_drawn(arena, tensor.name, tensor.box, tensor.from));
    pieces_sort(pieces);
    return 0;
}

/* Whether it is a PEFT folder, a LoRA checkpoint or a LoRA run's folder, and so no base. */
static bool holds_adapter(struct arena *arena, const char *path)
{
    struct error unreadable;
    struct manifest manifest;
    step_list steps;
    bool too_new;

    if (is_peft_folder(path))
        return true;
    if (run_checkpoints(arena, path, &steps, &unreadable) == 0 && steps.count)
        path = checkpoint_path(arena, path, steps.at[0]);
    return manifest_read(arena, path, &manifest, &too_new, &unreadable) == 0 && manifest.adapter;
}

int base_attach_configured(struct arena *arena, struct comm *comm, const struct config *config,
                           const char *path, struct stored_weights *weights, struct error *err)
{
    const char *load = "";

    if (!path && weights->base.loaded.count && config->model.load)
        TRY(setting_path(arena, config->model.load, &load, err));
    if (*load && path_exists(load) && !holds_adapter(arena, load))
        path = load;
    return base_attach(arena, comm, path, weights, err);
}
