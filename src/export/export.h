/* export.h: stored weights to a folder for other programs. It needs no ranks, and holds at most one
 * tensor at a time. */
#ifndef APT_EXPORT_EXPORT_H
#define APT_EXPORT_EXPORT_H

#include "os/output.h"
#include "weights/stored.h"

enum export_format { EXPORT_HF, EXPORT_SAFETENSORS, EXPORT_PEFT };

/* A parameter's share of a tensor in the files. */
struct export_part {
    const char *name;
    struct box box;   /* whole rows of it */
    bool is_zero;     /* a bias, or rows of a B, that the architecture has and the weights lack */
    struct box place; /* in the tensor's `matrices`, if it has those */
};

struct export_tensor {
    const char *name;
    struct box box;
    LIST(struct export_part) parts; /* row after row, before any transposing */
    bool transposed;
    bool minus_one; /* each element is written less 1 */
    /* If it has dimensions: the parts lie among zeros in this stack, and the elements of its
     * matrices take turns in the file. */
    struct box matrices;
};

/* The caller sets the members from arena to file_bytes. */
struct export
{
    struct arena *arena;
    const struct stored_weights *weights;
    const char *folder;
    enum export_format format;
    enum dtype dtype;
    int64_t file_bytes; /* a larger model is split over several files; 0 for no limit */

    const char *architecture; /* unless the format is EXPORT_SAFETENSORS */
    name_list notices;
    LIST(struct export_tensor) tensors;
    document_list texts; /* the other files, in the order of writing */
    struct output output;
};

/* Makes every check that can come first, and claims the folder. After a success, call export_write.
 */
int export_prepare(struct export *export, struct error *err);
/* The folder gets all of its files, or none. */
int export_write(struct export *export, struct error *err);

/* Between export.c and export_peft.c. */
void export_add_text(struct export *e, const char *name, const char *text);
struct export_tensor export_tensor_of(const struct export *e, const struct mapped_tensor *from);
int export_choose_peft(struct export *e, struct error *err);

#endif
