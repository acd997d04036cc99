/* safetensors.c: the bytes as a safetensors file, with every tensor read. */
#include <unistd.h>

#include "fuzz.h"
#include "store/pieces.h"

static int read_stored(struct trial *t, const struct stored_tensor *tensor)
{
    void *data = NEW_ARRAY(&t->arena, float, box_count(&tensor->box));
    int64_t size;
    int fd;

    TRY(file_open(tensor->path, NOWHERE, &fd, &size, &t->err));

    int status = safetensors_read(fd, tensor, &tensor->box, &tensor->box, data, &t->err);
    close(fd);
    return status;
}

int fuzz_one(struct trial *t)
{
    name_list files = {0};
    struct pieces pieces;

    PUSH(&t->arena, files, trial_write(t, "a.safetensors", t->data, t->size));
    TRY(pieces_open(&t->arena, "pieces", files, NOWHERE, &pieces, &t->err));
    pieces_check_whole(&pieces, &t->err); /* a piece of a larger tensor is read all the same */
    EACH (piece, pieces.sorted)
        TRY(read_stored(t, &piece));
    EACH (piece, pieces.sorted) {
        struct box whole;

        if (!pieces_extent(&pieces, piece.name, &whole))
            __builtin_trap();
        TRY(pieces_read(&pieces, piece.name, &piece.box,
                        NEW_ARRAY(&t->arena, float, box_count(&piece.box)), &t->err));
    }
    return 0;
}
