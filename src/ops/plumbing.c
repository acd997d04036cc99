/* plumbing.c: the ops that passes insert, and that no model declares. */
#include "ops/plumbing.h"

#include "ops/ops.h"

/* This rank's piece of a data input. */
const struct op op_input = {
    .name = "input",
    .has_no_kernel = true,
    .signature = ">*",
    .splits = "*",
};

/* Hands a part of one of the graph's outputs to the caller. */
const struct op op_output = {
    .name = "output",
    .has_no_kernel = true,
    .signature = "*>",
    .splits = "*",
};

/* The same value in another placement, or on another stage. */
const struct op op_reshard = {
    .name = "reshard",
    .has_no_kernel = true,
    .signature = "*>*",
    .splits = "*",
    .grad = grad_passes_through,
    .is_exact = true,
};

const struct op op_cast = {.name = "cast", .signature = "*>*", .splits = "*"};

struct node as_cast(struct node node, struct value *x)
{
    node.op = &op_cast;
    node.in[0] = x;
    return node;
}

/* An exact sum to fp32, and from that to the output's type. */
const struct op op_round = {
    .name = "round", .signature = "*>*", .splits = "*", .adds = ADDS_ROUNDING};

struct node as_rounding(struct node node, struct value *sum)
{
    node.op = &op_round;
    node.in[0] = sum;
    return node;
}

const struct op op_accumulate = {
    .name = "accumulate",
    .signature = "*>*",
    .splits = "*",
    .adds = ADDS_TO_ACCUMULATOR,
};

struct node as_accumulation(struct node node, struct value *gradient, struct parameter *parameter)
{
    node.op = &op_accumulate;
    node.in[0] = gradient;
    node.gradient_of = parameter;
    return node;
}

const struct op op_seed = {.name = "seed", .signature = ">", .splits = ""};

struct node as_seed(struct node node)
{
    node.op = &op_seed;
    return node;
}
