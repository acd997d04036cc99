/* checksums.c: sorts tensors into weights and state, and adds them up. */
#include "weights/checksums.h"

#include <xxhash.h>

#include "weights/tensor_names.h"

static bool is_state(const char *name)
{
    return !is_parameter_name(name) && !starts_with(name, CARRIED);
}

void checksums_add(struct arena *arena, struct checksums *checksums, const char *name,
                   const struct tensor_sum *sum)
{
    uint64_t checksum = tensor_checksum(sum);
    uint64_t *total = is_state(name) ? &checksums->state : &checksums->weights;

    PUSH(arena, checksums->tensors, (struct named_checksum){name, checksum});
    *total += XXH3_64bits_withSeed(name, strlen(name), checksum);
}

static int add_elements(void *adder, const float *data, int64_t count, struct error *err)
{
    (void)err;
    adder_put(adder, data, count);
    return 0;
}

int checksums_of(struct arena *arena, const struct stored_weights *checkpoint,
                 struct checksums *checksums, struct error *err)
{
    const struct pieces *pieces = &checkpoint->pieces;

    *checksums = checkpoint->manifest.checksums;
    if (checksums->tensors.count)
        return 0;
    EACH (piece, pieces->sorted) {
        struct tensor_sum sum = {0};

        if (!pieces_is_first(pieces, piece_index))
            continue;
        pieces_extent(pieces, piece.name, &sum.whole);

        struct piece_adder adder = adder_start(&sum, &sum.whole);
        TRY(pieces_stream(pieces, piece.name, add_elements, &adder, err));
        checksums_add(arena, checksums, piece.name, &sum);
    }
    return 0;
}
