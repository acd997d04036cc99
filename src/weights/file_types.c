/* file_types.c: asks the pieces and the manifest. */
#include "weights/file_types.h"

enum storage weights_kept_as(const struct stored_weights *weights, const char *name)
{
    return storage_named(table_find(weights->manifest.storage, name));
}

void weights_forget_asked_storage(struct stored_weights *checkpoint)
{
    if (storage_named(table_find(checkpoint->manifest.identity, "model.storage")) != STORAGE_AUTO)
        checkpoint->manifest.storage = (text_table){0};
}

/* A table that grows gets new rows, which need not fit its file's type. */
static struct file_type type_of(const void *owner, const struct parameter *parameter)
{
    const struct stored_weights *weights = owner;
    struct box stored, whole = shape_bind(&parameter->master->shape, (struct binding){0});

    if (!pieces_extent(&weights->pieces, parameter->name, &stored))
        return (struct file_type){.dtype = weights->lacks_tensors ? weights->dtype : DTYPE_F32};
    return (struct file_type){
        .dtype = box_equal(&stored, &whole)
                     ? stored_dtype(pieces_first(&weights->pieces, parameter->name))
                     : DTYPE_F32,
        .kept_as = weights_kept_as(weights, parameter->name)};
}

struct stored_types weights_types(const struct stored_weights *weights)
{
    return (struct stored_types){.of = weights ? type_of : NULL, .owner = weights};
}
