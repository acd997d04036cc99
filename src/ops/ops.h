/* ops.h: all that the passes know of ops, beyond graph/op.h, and the kinds of layer. */
#ifndef APT_OPS_OPS_H
#define APT_OPS_OPS_H

#include "config/config.h"
#include "graph/op.h"

/* The only ops that the passes and the executor may name. */
extern const struct op op_input, op_output, op_reshard;

/* What else a pass may insert. Each gives `node`, which says where and when it runs, its op and its
 * inputs. The pass appends it and gives it an output. */
struct node as_cast(struct node node, struct value *x);       /* to the output's type */
struct node as_rounding(struct node node, struct value *sum); /* likewise, of an exact sum */
struct node as_dequantization(struct arena *arena, struct node node,
                              const struct parameter *parameter);
struct node as_sum(struct node node, struct value *a, struct value *b);
/* Adds one micro-batch's gradient to the parameter's accumulator, which is its output. */
struct node as_accumulation(struct node node, struct value *gradient, struct parameter *parameter);
struct node as_seed(struct node node); /* the gradient of the loss, which is the loss scale */

/* Whether a rope's scaling of that type has the key; false for an unknown type. */
bool rope_scaling_reads(const char *type, const char *key);

/* What a rope's theta and scaling come to, with all defaults filled in. */
struct rope_description {
    const char *type; /* the scaling's */
    double theta, factor, original_context, attention_factor;
    double beta_slow, beta_fast; /* YaRN's, as is the next */
    bool truncates;
    float *divisors[2]; /* [pairs], of each frequency. A LongRoPE's long ones are second. */
};

struct scope;

/* `keys` has theta and scaling as a rope layer has. */
int rope_describe(struct arena *arena, const struct scope *scope, const struct setting *keys,
                  int64_t pairs, struct rope_description *rope, struct error *err);

/* Whether the node takes the log of what it reads. */
bool node_needs_positive_inputs(const struct node *node);
/* Whether the node gives a mean of negative log-likelihoods alone, with a perplexity. */
bool loss_is_likelihood(const struct node *node);

/* The value that gives each target's log-probability, as sums[1] - log sums[0]. Its dimensions are
 * the samples, any positions, and those two. */
#define OUTPUT_SUMS "sums"
int loss_find_sums(const struct graph *graph, struct value **sums, struct error *err);

/* Puts DPO's loss in the place of the model's cross_entropy, with the inputs and the outputs that
 * it brings. It comes before the passes. */
int dpo_replace_loss(struct graph *graph, double beta, struct error *err);

/* Its settings are the run's, but for those that parameter->group has. */
struct optimizer_kind {
    int (*state_count)(const struct optimizer_config *config); /* tensors like the master */
    void (*build)(struct graph *graph, struct parameter *parameter,
                  const struct optimizer_config *config);
};

const struct optimizer_kind *optimizer_kind_of(enum optimizer_type type);
/* Matrices do, unless their group has its own. */
bool takes_run_weight_decay(const struct parameter *parameter);

struct layer_builder;

struct layer_kind {
    const char *name;
    const char *keys;       /* beyond those that every layer has */
    const char *parameters; /* the roles of those that it may add, as in "weight bias" */
    const char *inputs;     /* what they are, for messages; NULL for a single one */
    int min_inputs;         /* 0 means 1 */
    bool takes_more_inputs, takes_no_input;
    enum precision_class precision;
    const char *impls;       /* the choices of `impl` after replicated... */
    const char *impl_labels; /* ...and the label that each one splits */
    int (*build)(struct layer_builder *builder, struct value **result);
};

extern const struct layer_kind *const residual_kind; /* closes a residual group */

/* Each expert's product by its matrix in the stack gains factor * B A dropout(x). */
struct stack_adapter {
    const struct value *stack;
    struct value *a, *b; /* [experts, rank, inputs] and [experts, outputs, rank] */
    double factor, dropout;
};

/* What a low-rank adapter is made of. It adapts layers of the first kind. A mixture's products are
 * within its node, so that takes the adapter as further inputs. */
extern const struct adapter_kinds {
    const struct layer_kind *product, *dropout, *scale, *sum, *mixture;
    void (*adapt_stack)(struct graph *graph, struct stack_adapter adapter);
} adapter_kinds;

/* What an all-to-all of tokens is made of; ops/experts/dispatch.h. All take the same settings. */
extern const struct dispatch_ops {
    const struct op *pack, *sum, *count;
    char ranks_label;
} dispatch_ops;
struct op_settings dispatch_settings_for(struct arena *arena, int64_t experts);

/* Those that a model may name, from 0 on; NULL after the last. */
const struct layer_kind *layer_kind_at(int index);

#endif
