/*
 * labels.h: nodes whose signatures are made from their shapes.
 *
 * A digit follows a dimension from operand to operand, and so a split does:
 *
 *     transpose, order = [0, 2, 1]          012>021
 *     add of [samples, 9, 4] and [1, 4]     012,_2>012
 *     reduce, axis = 1, keep = true         012>0_2
 *     matmul, transpose_b = true            01mk,01nk>01mn
 *
 * The signature also tells the kernels what to do, and a gradient is mostly the same entries in
 * another order: 021>012, and 01mn,01nk>01mk.
 */
#ifndef APT_OPS_GENERAL_LABELS_H
#define APT_OPS_GENERAL_LABELS_H

#include "ops/builder.h"

/* An operand's entry in a signature. */
struct entry {
    char labels[MAX_DIMS + 1];
};

struct labelled {
    struct value *value;
    struct entry entry;
};

/* "012" for three dimensions. */
struct entry entry_in_order(int ndims);
struct entry entry_of(const struct node *node, int operand);
struct labelled labelled_in_order(struct value *value);
struct labelled labelled_input(const struct node *node, int input);
/* The gradient of the forward node's output, labelled as that is. */
struct labelled labelled_dy(const struct backward *backward);

/* A list of inputs ends at the first that has no value. */
#define LABELLED(...) ((const struct labelled[MAX_INPUTS]){__VA_ARGS__})

/* Gives the node those inputs, and the signature for them and one output. */
void node_label(struct arena *arena, struct node *node, const struct labelled *in,
                struct entry out);
/* As apply_op. */
struct value *apply_labelled(struct layer_builder *b, const struct op *op,
                             const struct labelled *in, struct shape shape, struct entry out);
/* As backward_node and backward_emit. */
struct node *backward_labelled(struct backward *backward, const struct op *op,
                               const struct labelled *in, struct entry out);
struct node *gradient_labelled(struct backward *backward, int input, const struct op *op,
                               const struct labelled *in);

#endif
