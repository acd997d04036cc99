/* merge.c: a row's update is summed apart, so that the weight is rounded once. */
#include "export/merge.h"

#include "weights/file_types.h"
#include "weights/hf_folder.h"

int merge_check(const struct stored_weights *weights, struct error *err)
{
    if (weights->adapter)
        EACH (layer, weights->adapter->layers)
            if (layer.is_tied)
                return FAIL(err, IN_FILE(weights->pieces.source),
                            "the adapter of %s cannot be merged, as that layer's weight is tied to "
                            "another's; use --format peft if transformers has the model, or sample "
                            "and eval the run as it is",
                            layer.path);
    return 0;
}

/* The adapted layer whose path, with that ending, is the name; or NULL. */
static const struct adapted_layer *layer_of(struct arena *arena, const struct adapter *adapter,
                                            const char *name, const char *ending)
{
    if (!adapter || !ends_with(name, ending))
        return NULL;
    return adapter_find_layer(adapter, arena_strndup(arena, name, strlen(name) - strlen(ending)));
}

bool merge_absorbs(struct arena *arena, const struct stored_weights *weights, const char *name)
{
    return layer_of(arena, weights->adapter, name, ".lora_A.weight") ||
           layer_of(arena, weights->adapter, name, ".lora_B.weight");
}

/* NULL if that parameter has no adapter. */
static const struct adapted_layer *adapter_of(struct arena *arena, const struct adapter *adapter,
                                              const char *name)
{
    const struct adapted_layer *experts = layer_of(arena, adapter, name, "");

    return experts && experts->has_experts ? experts : layer_of(arena, adapter, name, ".weight");
}

static int add_update(struct arena *scratch, const struct stored_weights *weights, const char *name,
                      const struct box *box, float *data, struct error *err)
{
    const struct adapted_layer *layer = adapter_of(scratch, weights->adapter, name);

    if (!layer || box->ndims < 2 || box_count(box) == 0)
        return 0;

    int64_t rank = adapted_rank(weights->adapter, layer), last = box->ndims - 1;
    int64_t rows = range_size(box->at[last - 1]), width = range_size(box->at[last]);
    struct box of_a = *box, of_b = *box;
    of_a.at[last - 1] = of_b.at[last] = (struct range){0, rank};

    float *a = NEW_ARRAY(scratch, float, box_count(&of_a));
    float *b = NEW_ARRAY(scratch, float, box_count(&of_b));
    float *update = NEW_ARRAY(scratch, float, width);
    double factor = adapted_factor(weights->adapter, layer);

    TRY(pieces_read(&weights->pieces, adapted_a(scratch, layer), &of_a, a, err));
    TRY(pieces_read(&weights->pieces, adapted_b(scratch, layer), &of_b, b, err));
    for (int64_t row = 0; row < box_count(box) / width; row++, data += width) {
        const float *own_a = a + row / rows * rank * width; /* that of the row's expert */

        memset(update, 0, (size_t)width * sizeof *update);
        for (int64_t r = 0; r < rank; r++)
#pragma omp simd
            for (int64_t i = 0; i < width; i++)
                update[i] += b[row * rank + r] * own_a[r * width + i];
        for (int64_t i = 0; i < width; i++)
            data[i] = (float)(data[i] + factor * update[i]);
    }
    return 0;
}

/* As the run computed with it. The box has whole rows. */
static void round_as_kept(enum storage storage, const struct box *box, float *data)
{
    int64_t width = box->ndims ? range_size(box->at[box->ndims - 1]) : 1;

    for (int64_t at = 0, count = storage ? box_count(box) : 0; at < count; at += width)
        storage_round_row(storage, data + at, width);
}

int merge_read(const struct stored_weights *weights, const char *name, const struct box *box,
               float *data, struct error *err)
{
    struct arena scratch = {0};

    TRY(weight_read(&weights->pieces, name, box, data, err));
    round_as_kept(weights_kept_as(weights, name), box, data);

    int status = add_update(&scratch, weights, name, box, data, err);
    arena_free(&scratch);
    return status;
}
