/* originals.c: the file is unlinked at once, so that no crash leaves it behind. */
#include "weights/originals.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/file.h"

struct originals originals_beside(struct arena *arena, const char *run, int parameter_count)
{
    while (!path_exists(run) && !same_text(run, path_folder(arena, run)))
        run = path_folder(arena, run);
    return (struct originals){.folder = run, .ends = NEW_ARRAY(arena, int64_t, parameter_count)};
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

int originals_add(struct originals *originals, const struct parameter *parameter, const float *data,
                  int64_t count, struct error *err)
{
    int64_t bytes = count * (int64_t)sizeof *data;

    if (!originals->folder || parameter->in_base || bytes == 0)
        return 0;
    if (originals->bytes == 0)
        TRY(open_unnamed(originals, err));
    originals->ends[parameter->index] = originals->bytes += bytes;
    return file_write_all(originals->fd, originals->folder, data, bytes, err);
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
