/* ops.h: the ops that passes refer to, and the kinds of layer that a model may declare. */
#ifndef APT_OPS_OPS_H
#define APT_OPS_OPS_H

#include "graph/op.h"

/* plumbing.c */
extern const struct op op_input, op_output, op_reshard, op_cast, op_accumulate, op_seed;
/* elementwise.c */
extern const struct op op_add;
/* embedding.c */
extern const struct op op_embedding;
/* linear.c */
extern const struct op op_linear, op_linear_input_grad, op_bias;
/* cross_entropy.c */
extern const struct op op_logit_max;

/* Whether a rope's scaling of that type has the key; false for an unknown type. */
bool rope_scaling_reads(const char *type, const char *key);

struct layer_builder;

struct layer_kind {
    const char *name;
    const char *keys;   /* beyond those that every layer has */
    const char *inputs; /* what they are, for messages; NULL for a single one */
    int min_inputs;     /* 0 means 1 */
    bool takes_more_inputs;
    enum precision_class precision;
    const char *impls;       /* the choices of `impl` after replicated... */
    const char *impl_labels; /* ...and the label that each one splits */
    int (*build)(struct layer_builder *builder, struct value **result);
};

extern const struct layer_kind layer_add; /* closes a residual group */
/* NULL ends it. */
extern const struct layer_kind *const layer_kinds[];

#endif
