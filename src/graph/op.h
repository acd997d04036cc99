/* op.h: what the passes may ask of an op. The definitions are in ops/, the kernels in backend/. */
#ifndef APT_GRAPH_OP_H
#define APT_GRAPH_OP_H

#include "graph/graph.h"

/* The node's settings, as the struct NAME_settings of its op's header. */
#define SETTINGS(node, name) ((const struct name##_settings *)(node)->settings.data)

/* For sets of inputs or outputs. */
#define OPERAND(index) (1U << (index))

/* In a signature: a dimension that is never split, and that matches no other. */
enum { NO_LABEL = '_' };

/* Units [a, b) of a label are an operand's elements [floor(a / share), ceil(b / share)) * size. */
struct grain {
    int64_t size, share;
};

/* What an op's grad hook is given. The hook must use each dy and give each wanted gradient, or
 * else clear that entry, to say that the one does not depend on the other. */
struct backward {
    struct graph *graph;
    const struct node *node;       /* the forward node */
    struct value *dy[MAX_OUTPUTS]; /* by output; NULL where the loss does not depend on it */
    bool wanted[MAX_INPUTS];       /* which inputs need a gradient */
    struct value *gradients[MAX_INPUTS];
};

/* What an op's fuse hook is given: a graph with all its gradients, reshards and casts. */
struct fusion {
    struct graph *graph;
    const node_list *readers; /* by value id, as they were before any hook ran */
    int value_count;
    struct binding binding;         /* the largest micro-batch */
    const struct axes *const *axes; /* by stage */
    const bool *on_gpu;             /* likewise */
    const int *segment;             /* by layer: what it is recomputed with; 0 for nothing */
    bool generates;                 /* a KV cache will copy some values */
};

static inline node_list readers_of(const struct fusion *fusion, const struct value *value)
{
    return value->id < fusion->value_count ? fusion->readers[value->id] : (node_list){0};
}

/* Its first reader with that op, or NULL. */
struct node *reader_with_op(const struct fusion *fusion, const struct value *value,
                            const struct op *op);
/* Whether the node may become one with a neighbour. In 16 bits that would spare a rounding, and
 * which nodes are neighbours depends on the layout, so train.exact forbids it. */
bool may_fuse(const struct graph *graph, const struct node *node);
/* Gives the node another op and inputs, and no outputs. */
#define BECOME(node, op, ...) node_become(node, op, (struct value *[MAX_INPUTS]){__VA_ARGS__})
void node_become(struct node *node, const struct op *op, struct value *const in[MAX_INPUTS]);

/* What an op adds to its first input, if it does nothing else. */
enum addition {
    ADDS_NOTHING,
    ADDS_BIAS,           /* its second input, to each row */
    ADDS_TENSOR,         /* its second input, of the same shape */
    ADDS_TO_ACCUMULATOR, /* what its output holds already */
    ADDS_ROUNDING,       /* the error of rounding an exact sum */
};

/* What a loss is a mean over. */
enum loss {
    LOSS_NONE,
    LOSS_OVER_TARGETS,  /* of negative log-likelihoods, so its exponential is a perplexity */
    LOSS_OVER_ELEMENTS, /* of its first input, each of which counts as a target */
    LOSS_OVER_PAIRS,    /* of a chosen and a rejected answer */
};

/* Only the name, the signature and the splits are required. An op that leaves out any other member
 * is treated correctly, if slowly, or refused by name. */
struct op {
    const char *name;
    bool has_no_kernel; /* the executor runs it: input, output and reshard */

    /* A letter for each dimension of each operand, as in "*k,nk>*n". `*` stands for the leading
     * dimensions, whose labels are the digits. rules.h derives the placement rules from it. NULL
     * if each node has its own, made from its shapes. */
    const char *signature;
    const char *splits;     /* the labels that a mesh axis may split; `*` is any digit */
    enum pending reduction; /* of outputs that lack the split label; PENDING_NONE means a sum */
    bool keeps_partial;     /* linear in all inputs together, so a pending sum may pass */
    char grained;           /* the label, if any, that splits only in the units of `grain` */
    struct grain (*grain)(const struct node *node, int operand);

    char experts_label; /* of the experts, if it has some; ep splits that, and not the samples */
    /* Such an op's first inputs are the picks and the tokens. These outputs go back to the tokens.
     */
    unsigned returned_outputs;
    /* For an op that mixes positions, but can work on any range of its results, given all of its
     * other operands: that range's label, which only cp splits; and the work on the results before
     * a position, in any unit, by which the ranks' ranges are balanced. */
    char queries_label;
    double (*work_before)(const struct node *node, int64_t position);

    /* Its output is its input's elements in their order, so the two share storage. A label whose
     * extent differs between them splits only where both can be cut. */
    bool is_view;

    /* Without either of these, training through the op is refused. */
    void (*grad)(struct backward *backward);
    bool stops_gradient; /* its outputs count as constants */

    /* Costs, for the given pieces of the operands. Without flops, the time is that of moving the
     * operands. With them it is a matrix product's, or attention's if `keys` counts the keys. */
    double (*flops)(const struct node *node, const struct box *operands);
    double (*keys)(const struct node *node, const struct box *operands);
    /* The setting for which a GPU must keep attention's scores in memory, or NULL; and then the
     * bytes that they move for each flop. */
    const char *(*unfused_for)(const struct node *node, bool drops);
    double (*unfused_bytes)(const struct node *node);
    /* Of several products: the harmonic mean of one's three sides. */
    double (*side)(const struct node *node, const struct box *operands);
    /* Of the flops: forward work done again, which is no model FLOPs. */
    double (*repeated_share)(const struct node *node);

    /* For an op whose signature shows that it mixes positions; passes/positions.h has the uses. */
    bool (*is_causal)(const struct node *node); /* padding at the end changes no other result */
    int positions_input; /* where it takes the data's positions, if its result goes by them; or 0 */
    bool (*is_random)(const struct node *node); /* it draws by an element's index in the batch */
    int origins_input; /* where it then takes INPUT_ORIGINS, which give a packed token's; or 0 */
    int lengths_input; /* where it takes INPUT_LENGTHS, to tell examples from each other; or 0 */
    unsigned cached_inputs; /* given these from position 0, it can compute later positions alone */
    int64_t (*state_floats)(const struct node *node); /* or given so many of its own: call.state */

    /* Fusion: an op that only adds is folded into a producer whose kernels can add as they write.
     */
    enum addition adds;
    int bias_input, addend_input; /* where those kernels take each; 0 if they cannot */
    int accumulates;              /* how many outputs, from the first on, obey call.accumulate */
    /* May rewrite the node and its neighbours into fewer. Nodes may then be out of order. One that
     * has handed its outputs to another gets a NULL op. */
    void (*fuse)(const struct fusion *fusion, struct node *node);
    void (*fuse_late)(const struct fusion *fusion, struct node *node); /* after the additions */
    bool reads_pending; /* made by fusion, to work on each rank's own part of a pending value */

    /* Its nodes are several products, whose operands keep their own placements. Gives the index-th
     * set of operands that its kernels take as one matrix if they lie so; empty past the last. */
    struct stack (*stack)(const struct node *node, int index);

    /* The operands whose rows may be padded or stacked on a GPU, as its kernel goes by their pitch.
     */
    unsigned pitched_inputs, pitched_outputs;
    bool is_pitched_on_cpu; /* there they may be stacked too */
    bool may_overwrite;     /* its kernels still work if the output is the first input */
    bool wants_padding;     /* those have a vocabulary's width, which is often odd */

    /* For train.exact, which refuses a model's op unless the first is set. That says that what the
     * op and its gradients give on the CPU has the same bits however they are split, threaded or
     * padded, but for their exact outputs, which add up to the same integers. */
    bool is_exact;
    unsigned exact_outputs;  /* sums that a layout could split; kernels write them as DTYPE_EXACT */
    bool rounds_sums;        /* or else round them, as the output's type says */
    const char *leaf_labels; /* that split only between leaves; parallel/exact/leaves.h */
    bool multiplies_rows;    /* its weights' gradients are products, with leaves of rows */
    char (*kept_whole)(const struct node *node); /* a label that must not split at all; or 0 */
    double (*factor)(const struct node *node);   /* if all that it does is multiply by this */

    bool rounds_within; /* its kernels round what they work on to the first real input's type */
    bool looks_up;      /* its first input holds the numbers of rows of its second, a parameter */
    enum loss loss;
};

/* Generation runs it on each text's new positions, with what it kept from the earlier ones. */
static inline bool runs_from_cache(const struct op *op)
{
    return op->cached_inputs || op->state_floats;
}

/* In each micro-batch but the one that opens an accumulator: how many outputs it adds to. */
static inline int accumulated_outputs(const struct node *node)
{
    int most = node->gradient_of ? MAX(MIN(node->op->accumulates, node->noutputs), 1) : 0;

    while (most > 1 && !node->out[most - 1]->is_accumulator)
        most--;
    return most;
}

/* It alone adds to the accumulator that is its first output. */
static inline bool accumulates_alone(const struct node *node)
{
    return node->opens_accumulator && node->out[0]->producer == node;
}

/* On each axis they split the same label. */
bool split_alike(const struct node *a, const struct node *b);
bool goes_by_pitch(const struct node *node, int operand, bool on_gpu);

/* That input only says which numbers are drawn, so it is no addend of a pending sum. */
static inline bool takes_origins_at(const struct node *node, int operand)
{
    return operand > 0 && operand < node->ninputs && operand == node->op->origins_input;
}

/* A node that runs where the forward node ran, with its settings and under its rules. Labels mean
 * the same in both, which is how the backward pass gets its collectives. NULL inputs are absent. */
#define BACKWARD_NODE(backward, op, ...) \
    backward_node(backward, op, (struct value *[MAX_INPUTS]){__VA_ARGS__})
struct node *backward_node(struct backward *backward, const struct op *op,
                           struct value *const in[MAX_INPUTS]);
/* Makes the node's next output the gradient of the forward node's input. */
void backward_yield(struct backward *backward, struct node *node, int input);

/* Both at once, if that input wants a gradient. Gives the node, or NULL. */
#define GRADIENT(backward, input, op, ...) \
    backward_emit(backward, input, op, (struct value *[MAX_INPUTS]){__VA_ARGS__})
struct node *backward_emit(struct backward *backward, int input, const struct op *op,
                           struct value *const in[MAX_INPUTS]);

/* For a gradient that would have that type. A sum over samples stays fp32, as a weight's does. */
static inline enum dtype gradient_dtype(const struct value *of, enum dtype dtype)
{
    return shape_has_samples(&of->shape) ? dtype : DTYPE_F32;
}

/* A grad hook for ops whose inputs all take dy as it is. */
void grad_passes_through(struct backward *backward);

#endif
