/* plumbing.c: the ops that passes insert, and that no model declares. */
#include "ops/ops.h"

/* This rank's piece of a data input. */
const struct op op_input = {.name = "input", .signature = ">*", .splits = "*"};

/* Hands the graph's result to the caller. */
const struct op op_output = {.name = "output", .signature = "*>", .splits = "*"};

/* The same value in another placement, or on another stage. */
const struct op op_reshard = {
    .name = "reshard",
    .signature = "*>*",
    .splits = "*",
    .grad = grad_passes_through,
};

const struct op op_cast = {
    .name = "cast", .kernel = KERNEL_COPY, .signature = "*>*", .splits = "*"};

/* Adds one micro-batch's gradient to a parameter's accumulator. */
const struct op op_accumulate = {
    .name = "accumulate",
    .kernel = KERNEL_COPY,
    .signature = "*>*",
    .splits = "*",
};

/* The gradient of the loss: the loss scale. */
const struct op op_seed = {.name = "seed", .kernel = KERNEL_SEED, .signature = ">", .splits = ""};
