/* writer.h: a random model as it is written, layer by layer, with random annotations. */
#ifndef APT_TESTS_LAYOUTS_WRITER_H
#define APT_TESTS_LAYOUTS_WRITER_H

#include "support/fixture.h"

enum { MOST_FURTHER = 2 };
extern const char *const FURTHER_AXES[MOST_FURTHER];

struct drawn_value {
    const char *name;
    int width;
};

struct writer {
    struct fixture *f;
    const char *layers, *bare_layers; /* with and without the annotations */
    int count;
    int mp;      /* 0 if the meshes differ in it */
    int further; /* how many of FURTHER_AXES the meshes have */
    bool has_ep_and_cp, is_half, is_exact;
    bool has_experts;
    int linears;
    const char *frozen; /* patterns, each with a comma; the first linear layer always trains */
    LIST(struct drawn_value) values; /* each [samples, positions, width] */
};

#define FORMAT(w, ...) arena_printf(&(w)->f->arena, __VA_ARGS__)
#define ONE_OF(w, ...) \
    ((const char *[]){__VA_ARGS__}[draw_int((w)->f, 0, COUNT(((const char *[]){__VA_ARGS__})) - 1)])

static inline bool one_in(const struct writer *w, int n)
{
    return draw_int(w->f, 1, n) == 1;
}

/* A list for a shard group: an axis, several or none for each dimension. */
const char *axes(const struct writer *w, int ndims);

/* Gives its name. `shard` is what is particular to the op; any layer may also pin its output, which
 * has `ndims`, and its first input, unless `in_ndims` is 0. */
const char *add_layer(struct writer *w, const char *keys, const char *shard, int in_ndims,
                      int ndims);
/* The same for a layer whose result joins w->values. */
struct drawn_value add_value(struct writer *w, const char *keys, const char *shard, int in_ndims,
                             int width);
struct drawn_value unary(struct writer *w, struct drawn_value x, const char *keys);
struct drawn_value linear(struct writer *w, struct drawn_value x, int size);
/* Any of w->values, through a linear layer if its width is another. */
struct drawn_value earlier_value(struct writer *w, int width);

/* model.c. Writes the layers, and gives the losses, which follow them. */
const char *draw_layers(struct writer *w);

/* general.c. A few of the general ops or those for images, from one such value to another. */
struct drawn_value general_ops(struct writer *w, struct drawn_value x);
/* Gives the name of a loss that is an average. */
const char *average_loss(struct writer *w);

#endif
