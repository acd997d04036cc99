/* graph.h: the model as values and nodes. Every pass reads and rewrites this one structure. */
#ifndef APT_GRAPH_GRAPH_H
#define APT_GRAPH_GRAPH_H

#include "base/error.h"
#include "base/name_table.h"
#include "base/storage.h"
#include "graph/placement.h"

enum { MAX_INPUTS = 16, MAX_OUTPUTS = 6 }; /* of a node; either may be raised, up to 32 */

/* When a node runs within a step. */
enum phase {
    PHASE_PROLOGUE,    /* once: casts and gathers of parameters */
    PHASE_FORWARD,     /* each micro-batch */
    PHASE_INPUT_GRAD,  /* each micro-batch: what earlier stages wait for */
    PHASE_WEIGHT_GRAD, /* each micro-batch: what a schedule may defer */
    PHASE_REDUCE,      /* among the weight gradients of the last micro-batch */
    PHASE_EPILOGUE,    /* once: gradients of weights tied across stages */
    PHASE_UPDATE,      /* once, when the gradient's norm is known: the optimizer */
    PHASES,
};

enum lifetime { LIVES_MICRO_BATCH, LIVES_STEP, LIVES_RUN };

struct value {
    int id;
    const char *name;
    struct shape shape;
    enum dtype dtype;
    int stage;
    struct placement placement;
    enum lifetime lifetime;
    struct node *producer;       /* NULL for a persistent value or a data input */
    struct parameter *parameter; /* set on the master weight alone, and on its blocks */
    struct data_input *input;    /* set on a data input, and on every form of it */
    int64_t limit;               /* integers that a node makes are from 0 to below this */
    struct graph_output *output; /* set on a value that is reported, and on no other form of it */
    bool is_statistic;           /* stays fp32 at every level */
    bool is_gradient, is_accumulator;
    /* What it holds depends on the routing, so it is no addend, and differs even between ranks on
     * which it counts as replicated. Only nodes with its producer's rules may read it. */
    bool is_local;
    double spare_share; /* of its room, which only a worse routing than an even one fills */
    struct value
        *row_counts; /* if a reshard sends only those rows of it; parallel/experts/dispatch.h */
    bool pads_rows;  /* in memory, as value_pitch says */
    /* Likewise: the values whose rows lie side by side with its own; passes/stacking.h. Or NULL. */
    const struct stack *stack;
};

typedef LIST(struct value *) value_list;

/* Values that one product takes as one matrix. */
enum { MOST_STACKED = 3 };
struct stack {
    struct value *at[MOST_STACKED];
    int count;
};

/* How an output's parts add up: over its values, micro-batches, ranks and batches alike. */
enum total {
    TOTAL_SUM,       /* of addends that are already weighted, as a mean's are */
    TOTAL_SHARE,     /* of counts, over the number of targets; exact in any order */
    TOTAL_MAXIMUM,   /* the largest */
    TOTAL_IMBALANCE, /* of vectors of counts, each summed alone: the largest over its one's mean */
    TOTAL_NONE,      /* the caller takes each piece as it comes, as with logits */
};

#define OUTPUT_LOSS "loss"
#define OUTPUT_ACCURACY "accuracy"
#define OUTPUT_LOGITS "logits"
#define OUTPUT_MARGINS "margins" /* [samples, positions]: each pair's, at its first position */

/* A named result of the graph. Several layers, on any stages, may each give a part. */
struct graph_output {
    const char *name;
    int index;
    enum total total;
    bool forward_only; /* a training pass does not compute it */
    value_list parts;
    const double *factors;                   /* of an exact TOTAL_SUM, by part; else NULL */
    LIST(const struct data_input *) counted; /* TOTAL_SHARE: the targets of each part */
};

/* Under amp, a white layer reads and writes 16 bits. A black one keeps fp32 weights, and at O1
 * writes fp32. The others follow their widest input at O1, and are 16 bits throughout at O2. */
enum precision_class { PRECISION_FOLLOWS, PRECISION_WHITE, PRECISION_BLACK };

/* A parameter as one layer has it. If it is tied, another layer owns it. */
struct layer_parameter {
    const char *role; /* such as "weight": the last part of its name, and its key in `shard` */
    struct parameter *parameter;
    const struct annotation *annotation; /* or NULL */
};

/* A declared layer with an op, the addition that closes a residual group, or part of an adapter. */
struct layer {
    int index;
    const char *path;
    const char *opens; /* the path of the largest group that starts here, or the layer's own */
    const char *op_name;
    struct loc loc;
    bool is_router;             /* experts pick by its result */
    bool closes_group;          /* no cut may come before it */
    const struct layer *adapts; /* if it is part of an adapter: the layer that has that */
    enum precision_class precision;
    int pinned_stage; /* -1: none */
    struct loc pinned_at;
    int stage;
    struct value *result;
    struct value *logits; /* of a loss that takes their softmax; else NULL */
    LIST(struct layer_parameter) parameters;
    unsigned freed_roles; /* bits: `in` or `out` puts dp, ep or cp where it would not go unasked */
    bool has_impl;
    char impl_label; /* what `impl` splits over mp; 0 for replicated */
};

/* parallel/zero.h sets these. */
struct parameter_placements {
    struct placement state; /* of the master, the optimizer's state and the final gradient */
    struct placement
        accumulator;           /* on an axis where it is partial, gradients add up as they come */
    struct placement compute;  /* in which the layers find the weight */
    bool gathers_for_each_use; /* what a layer needs beyond that is not kept through the step */
};

struct parameter {
    const char *name;
    int index;
    struct value *master;   /* as it is kept: fp32 if it trains, and placed as its state is */
    struct value *blocks;   /* of a quantized master, as base/storage.h describes them; or NULL */
    enum storage storage;   /* of a frozen one, if that was asked for */
    value_list state;       /* the optimizer's, if it gets a gradient */
    struct value *gradient; /* reduced, placed as the master; NULL if it gets none */
    struct parameter_placements placed;
    const struct parameter_group *group; /* how it is updated */
    const struct layer *owner;
    double init_mean, init_deviation;
    double init_bound; /* if not 0, it starts uniform within this of the mean, and not normal */
    bool frozen;
    bool in_base;         /* of an adapter's frozen base, which checkpoints name and do not hold */
    bool is_read_as_kept; /* it is narrow, and no lasting cast is made of it */
    bool has_token_rows;  /* dimension 0 is the vocabulary, so it grows with that */
};

/* A value that outlives the steps: a parameter's master, or a tensor of its optimizer state. */
struct persistent {
    struct value *value; /* a checkpoint stores it under its name */
    const struct parameter *parameter;
};

/* The value that has its bytes. */
static inline struct value *persistent_bytes(struct persistent kept)
{
    return kept.value->dtype == DTYPE_QUANTIZED ? kept.parameter->blocks : kept.value;
}

/* What an input is to the data. All but a tensor are [samples, positions]. */
enum input_role {
    INPUT_TENSOR,    /* a file's tensor of the input's name */
    INPUT_TOKENS,    /* ids */
    INPUT_TARGETS,   /* the id that follows each token; negative where it does not count */
    INPUT_POSITIONS, /* how many tokens of its own document come before each, in the sample */
    INPUT_ORIGINS,   /* each token's index in the batch if that were padded and not packed */
    INPUT_LENGTHS,   /* of each token's whole example, with all its documents; 0 in the padding */
    INPUT_SIDES,     /* of preference pairs: an enum side */
    INPUT_REFERENCE, /* reals: the reference model's margin of the pair that each token is in */
};

/* A pair lies as two documents: the prompt and the chosen answer, then the prompt and the rejected
 * one. Its first token is marked, since a sample may hold several pairs. */
enum side { SIDE_PADDING, SIDE_FIRST, SIDE_CHOSEN, SIDE_REJECTED, SIDES };

/* A tensor that the data offers, with one row per sample. */
struct data_input {
    const char *name;
    int index;
    enum input_role role;
    struct value *value;
    bool is_id;     /* negative values are errors */
    bool is_target; /* negative values are ignored, and the rest are counted */
    int64_t limit;  /* integers must be below it; 0 for no limit */
    const struct layer *limited_by;
    double counted_share; /* of targets: about how many are not negative, out of 1 */
};

/* A struct from the op's header. It holds no pointer and its padding is zero, so equal settings
 * have equal bytes. It never changes once the layer is built, so nodes share it. */
struct op_settings {
    const void *data; /* NULL for an op that has none */
    int64_t bytes;
};

/* A node's choice on one mesh axis; rules.h gives its meaning. All zero is replicated. */
struct rule {
    char label;
    bool keeps_partial;
    const struct ranges *ranges; /* in the label's units; NULL is even */
};

enum { MOST_LEAF = 256, MOST_LEAF_LABELS = 2 };

/* How train.exact cuts a node's sums; parallel/exact/leaves.h. */
struct leaves {
    int64_t most; /* terms in any leaf */
    char labels[MOST_LEAF_LABELS];
    int64_t sizes[MOST_LEAF_LABELS]; /* of the leaves along those */
};

struct node {
    int id;
    const struct op *op;
    const char *signature; /* if not NULL, in place of the op's */
    const struct layer *layer;
    struct op_settings settings;
    struct value *in[MAX_INPUTS], *out[MAX_OUTPUTS]; /* an input that is absent is NULL */
    int ninputs, noutputs; /* ninputs counts as far as the last that is present */
    enum phase phase;
    int stage;

    const struct annotation *pin; /* on a reshard that `in` or `out` asked for */
    struct rule rule[MAX_AXES];
    bool has_works_in; /* it has no rules, and all its operands lie in one placement */
    struct placement works_in;
    enum dtype operand_type; /* what activations are cast to; f32 leaves them as they are */
    enum dtype weight_type;
    const struct leaves *leaves; /* under train.exact, on the model's nodes and their gradients' */
    int fellow_addends;          /* and the other nodes whose results join the same exact sum */

    struct parameter *gradient_of; /* on a node that adds to this parameter's accumulator */
    bool opens_accumulator;        /* it overwrites in the step's first micro-batch */
    bool in_place;                 /* the output may share the first input's storage */
    bool recomputes;
    bool forward_only;  /* only such outputs need it, so a training pass skips it */
    const char *reason; /* why a reshard is there */
};

typedef LIST(struct node *) node_list;

struct graph {
    struct arena *arena;
    node_list nodes; /* in an order that can run */
    int node_ids;    /* given so far, also to nodes that have since been dropped */
    value_list values;
    LIST(struct layer *) layers;
    LIST(struct parameter *) parameters;
    LIST(struct persistent) persistent;
    LIST(struct data_input *) inputs;
    LIST(struct graph_output *) outputs; /* what is reported */
    LIST(struct stack) stacks;           /* to lie together in memory; passes/stacking.h */
    value_list objective;                /* scalars, on any stages, whose sum is differentiated */
    int64_t most_positions;  /* within which a dynamic rope is a plain one; 0 if there is none */
    int64_t short_positions; /* a LongRoPE's original context, if seq_len is past it; or 0 */
    bool is_exact;           /* no pass may let the layout change a bit */

    struct name_table layer_indices, parameter_indices; /* by path, and by name */
};

struct value *graph_value(struct graph *graph, const char *name, struct shape shape,
                          enum dtype dtype);
/* A value of the same name, type and placement, with no producer. */
struct value *graph_value_like(struct graph *graph, const struct value *model);

/* Of the whole value, not of a rank's piece. */
double value_bytes(const struct value *value, struct binding binding);

/* Elements from one row of a piece to the next in memory, and the bytes that the piece takes. */
int64_t value_pitch(const struct value *value, const struct box *piece);
int64_t value_storage(const struct value *value, const struct box *piece);

/* Appends a copy of `node`, without its outputs. */
struct node *graph_append(struct graph *graph, struct node node);
/* Makes `value` the node's next output, and returns it. */
struct value *node_produce(struct node *node, struct value *value);

/* Inputs first, then outputs. */
static inline struct value *node_operand(const struct node *node, int operand)
{
    return operand < node->ninputs ? node->in[operand] : node->out[operand - node->ninputs];
}

static inline int node_operand_count(const struct node *node)
{
    return node->ninputs + node->noutputs;
}

/* The first operand from this one on that is present, or else the count of operands. */
static inline int node_next_operand(const struct node *node, int operand)
{
    while (operand < node->ninputs && !node->in[operand])
        operand++;
    return operand;
}

/* The first operand that has samples, or -1. */
int node_operand_with_samples(const struct node *node);

/* Loops over the indices of those that are present. */
#define EACH_INPUT(i, node) EACH_PRESENT(i, node, (node)->ninputs)
#define EACH_OPERAND(i, node) EACH_PRESENT(i, node, node_operand_count(node))
#define EACH_PRESENT(i, node, end) \
    for (int i = node_next_operand(node, 0); (i) < (end); (i) = node_next_operand(node, (i) + 1))

/* Along that label; 0 if the node does not cut it into leaves. */
static inline int64_t node_leaf(const struct node *node, char label)
{
    for (int i = 0; node->leaves && i < MOST_LEAF_LABELS; i++)
        if (node->leaves->labels[i] == label)
            return node->leaves->sizes[i];
    return 0;
}

static inline bool phase_is_per_step(enum phase phase)
{
    return phase == PHASE_PROLOGUE || phase >= PHASE_REDUCE;
}

/* NULL if it has none. */
struct parameter *layer_find_parameter(const struct layer *layer, const char *role);

/* The type in which the node reads this value. */
enum dtype node_reads_as(const struct node *node, const struct value *value);

/* How many times each value is read, by id. */
int *graph_count_readers(const struct graph *graph);
/* Removes the nodes that no output, gradient or update depends on, and sets forward_only. */
void graph_prune(struct graph *graph);

/* Each sets the index, and makes the name known. */
void graph_add_layer(struct graph *graph, struct layer *layer);
void graph_add_parameter(struct graph *graph, struct parameter *parameter);
struct data_input *graph_add_input(struct graph *graph, const char *name, enum input_role role,
                                   struct shape shape, enum dtype dtype);
/* A further tensor of the parameter's state, named ROLE/PARAMETER. It starts at zero. */
struct value *graph_add_state(struct graph *graph, struct parameter *parameter, const char *role);
/* Makes the value a part of the output of that name, which the first part declares. Without a
 * value it only declares it. */
struct graph_output *graph_report(struct graph *graph, struct graph_output declared,
                                  struct value *part);
struct graph_output *graph_find_output(const struct graph *graph, const char *name); /* or NULL */
/* Each takes constant time, and gives NULL if there is none. */
struct layer *graph_find_layer(const struct graph *graph, const char *path);
struct parameter *graph_find_parameter(const struct graph *graph, const char *name);
/* The first with that role, or NULL. */
struct data_input *graph_input(const struct graph *graph, enum input_role role);
int64_t graph_parameter_count(const struct graph *graph);

#endif
