/* builder.h: what a layer's build hook works with: its keys, inputs, parameters and nodes. */
#ifndef APT_OPS_BUILDER_H
#define APT_OPS_BUILDER_H

#include "config/expr.h"
#include "ops/ops.h"

struct layer_builder {
    struct graph *graph;
    struct layer *layer;
    const struct setting *keys;
    const struct scope *scope;
    struct value **in;
    int ninputs;
    const struct layer *lender;  /* whose parameters it takes, where they fit; or NULL */
    struct op_settings settings; /* that the next nodes get */
    struct error *err;
};

/* An error at the layer's line, with its path in front. */
#define REFUSE(b, format, ...) \
    FAIL((b)->err, (b)->layer->loc, "%s: " format, (b)->layer->path, __VA_ARGS__)

bool has_key(const struct layer_builder *b, const char *name);
int need_key(const struct layer_builder *b, const char *name);
/* Each leaves *value, the default, if the key is absent. A size with default 0 is required. */
int key_size(const struct layer_builder *b, const char *name, int64_t *value);
int key_count(const struct layer_builder *b, const char *name, int64_t *value); /* may be 0 */
int key_real(const struct layer_builder *b, const char *name, double *value);
int key_positive(const struct layer_builder *b, const char *name, double *value);
int key_not_negative(const struct layer_builder *b, const char *name, double *value);
int key_probability(const struct layer_builder *b, const char *name, double *value);
int key_bool(const struct layer_builder *b, const char *name, bool *value);
/* A required list of whole numbers, one for each of up to `most` dimensions. */
int key_list(const struct layer_builder *b, const char *name, int most, int64_t *items, int *count);
/* The key `axis`, by default the last: a dimension of x other than the samples, counted from 0. */
int key_axis(const struct layer_builder *b, const struct value *x, int *axis);

/* Requirements on an input. Features are a last dimension other than the samples. */
int need_reals(const struct layer_builder *b, int input);
int need_tensor(const struct layer_builder *b, int input);  /* reals, and not a loss */
int need_samples(const struct layer_builder *b, int input); /* a tensor that has them */
int need_features(const struct layer_builder *b, int input);
int need_sequence(const struct layer_builder *b, int input); /* [samples, positions, features] */
int need_width_divided(const struct layer_builder *b, int input, const char *key, int64_t size);
/* Integers, which must stay below `limit`. They are the data's if the value has an `input`. */
int need_integers(const struct layer_builder *b, int input, int64_t limit);

/* A parameter named PATH.role, which starts at mean + deviation * a normal deviate. */
struct parameter_spec {
    const char *role; /* the layer_kind lists it */
    struct shape shape;
    double mean, deviation;
    const char *init_key; /* the layer's key, if any, that replaces the deviation */
    const char *tie_key;  /* likewise, that names an earlier parameter to use in its place */
};

int add_parameter(struct layer_builder *b, struct parameter_spec spec, struct value **master);
/* The usual two: a weight, which reads `init` and `tie` if the kind lists them; a bias of zeros. */
int add_weight(struct layer_builder *b, struct shape shape, double mean, double default_init,
               struct value **weight);
struct value *add_bias(struct layer_builder *b, int64_t size);

/* A zeroed struct NAME_settings, for the nodes that the layer adds from here on. Set its members
 * one by one: assigning a whole struct may fill its padding. */
#define NEW_SETTINGS(b, name) \
    ((struct name##_settings *)new_settings(b, sizeof(struct name##_settings)))
void *new_settings(struct layer_builder *b, size_t bytes);

/* Appends a node, and gives its first output. NULL inputs are absent. */
#define APPLY(b, op, shape, ...) apply_op(b, op, shape, (struct value *[MAX_INPUTS]){__VA_ARGS__})
struct value *apply_op(struct layer_builder *b, const struct op *op, struct shape shape,
                       struct value *const in[MAX_INPUTS]);
/* Gives the node that made `first` one more output, named PATH:suffix. */
struct value *add_output(struct layer_builder *b, const struct value *first, const char *suffix,
                         struct shape shape);
/* Makes an output one of integers, from 0 to below `limit`. It has no gradient. */
struct value *as_integers(struct value *value, int64_t limit);
/* Renames a value that is not the layer's result to PATH:suffix. */
struct value *intermediate(struct layer_builder *b, struct value *value, const char *suffix);
struct value *statistic(struct layer_builder *b, struct value *value, const char *suffix);

#endif
