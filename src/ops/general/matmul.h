/* matmul.h: the op of matmul, and of its gradients. */
#ifndef APT_OPS_GENERAL_MATMUL_H
#define APT_OPS_GENERAL_MATMUL_H

#include "graph/op.h"

/* The product of two inputs, summed over the labels that the output lacks. Each operand has two of
 * the letters m, n and k, one of them last, and any digits. */
extern const struct op op_matmul;

#define MATMUL_LETTERS "mnk"

#endif
