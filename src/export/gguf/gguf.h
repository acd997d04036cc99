/*
 * gguf.h: stored weights to one file that llama.cpp runs.
 *
 * The names come from the `gguf` group of the model's family; apt-train-gguf(7) describes it.
 * Ensures: what llama.cpp would compute differently is refused, or named in a notice if it
 *          differs only on some texts. The file appears whole or not at all.
 * Memory:  beside the header, a block of one tensor's rows at a time.
 * Ranks:   needs none.
 */
#ifndef APT_EXPORT_GGUF_GGUF_H
#define APT_EXPORT_GGUF_GGUF_H

#include "export/gguf/format.h"
#include "os/output.h"
#include "weights/stored.h"

/* Each run of first * second blocks of `size` goes from [first, second] to [second, first]. So
 * {2, 3, 1} puts the rows of a head of 6 in the order 0 3 1 4 2 5. A zeroed one moves nothing. */
struct reorder {
    int64_t first, second, size;
};

/* A parameter's share of a tensor. */
struct gguf_part {
    const char *name;
    struct box box;      /* whole rows of it */
    const float *values; /* if it is not among the weights: a rope's factors, or a bias of zeros */
    struct reorder rows, columns;
    bool is_log;   /* the file holds its exponential */
    double factor; /* after that */
};

struct gguf_tensor {
    const char *name;
    struct box box;
    enum gguf_type type;
    LIST(struct gguf_part) parts; /* row after row */
};

/* The caller sets the members from arena to type. */
struct gguf_export {
    struct arena *arena;
    const struct stored_weights *weights;
    const char *path;
    enum gguf_type type; /* of the matrices */

    const char *architecture; /* llama.cpp's name */
    name_list notices;        /* each starts with "note:" or "warning:" */
    struct gguf_header header;
    LIST(struct gguf_tensor) tensors;
    struct output output;
};

/* Makes every check that can come first, and claims the name. After a success, call gguf_write. */
int gguf_prepare(struct gguf_export *export, struct error *err);
int gguf_write(struct gguf_export *export, struct error *err);

#endif
