/* originals.c: the file is unlinked at once, so that no crash leaves it behind. */
#include "weights/originals.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/file.h"
#include "weights/hf_folder.h"

struct originals originals_beside(struct arena *arena, const char *run, int parameter_count)
{
    while (!path_exists(run) && !same_text(run, path_folder(arena, run)))
        run = path_folder(arena, run);
    return (struct originals){
        .arena = arena, .folder = run, .ends = NEW_ARRAY(arena, int64_t, parameter_count)};
}

static int open_unnamed(struct originals *originals, struct error *err)
{
    struct arena arena = {0};
    char *path = arena_printf(&arena, "%s/.frozen-XXXXXX", originals->folder);
    int status = 0;

    originals->fd = mkostemp(path, O_CLOEXEC);
    if (originals->fd < 0)
        status = FAIL_SYSTEM(err, "create a file for the frozen weights", originals->folder);
    else
        unlink(path);
    arena_free(&arena);
    return status;
}

static int append(void *owner, const float *data, int64_t count, struct error *err)
{
    struct originals *originals = owner;
    int64_t bytes = count * (int64_t)sizeof *data;

    if (originals->bytes == 0)
        TRY(open_unnamed(originals, err));
    originals->bytes += bytes;
    return file_write_all(originals->fd, originals->folder, data, bytes, err);
}

int originals_add(struct originals *originals, const struct parameter *parameter, const float *data,
                  int64_t count, struct error *err)
{
    if (!originals->folder || parameter->in_base || count == 0)
        return 0;
    TRY(append(originals, data, count, err));
    originals->ends[parameter->index] = originals->bytes;
    return 0;
}

int originals_carry(struct originals *originals, const struct pieces *pieces, struct error *err)
{
    if (!originals->folder || originals->carried.count)
        return 0;
    EACH (piece, pieces->sorted) {
        struct tensor_to_save saved = {.name = piece.name, .offset = originals->bytes};

        if (!starts_with(piece.name, CARRIED) || !pieces_is_first(pieces, piece_index))
            continue;
        pieces_extent(pieces, piece.name, &saved.box);
        TRY(pieces_stream(pieces, piece.name, append, originals, err));
        saved.fd = originals->fd;
        PUSH(originals->arena, originals->carried, saved);
    }
    return 0;
}

struct tensor_to_save originals_piece(const struct originals *originals,
                                      const struct parameter *parameter, struct box box)
{
    return (struct tensor_to_save){
        .name = parameter->name,
        .box = box,
        .fd = originals->fd,
        .offset = originals->ends[parameter->index] - box_count(&box) * (int64_t)sizeof(float),
    };
}

void originals_close(struct originals *originals)
{
    if (originals->bytes > 0)
        close(originals->fd);
    *originals = (struct originals){0};
}
