/*
 * rules.h: an op's placement rules, derived from its signature.
 *
 * On each mesh axis a node splits one label, or none. Operands that have the label are split
 * along it. Inputs that lack it are replicated, and outputs that lack it are partial. So for
 * linear, "*k,nk>*n":
 *
 *     label    x           weight      y
 *     none     replicated  replicated  replicated
 *     0        split 0     replicated  split 0       data parallel
 *     1        split 1     replicated  split 1       sequence parallel
 *     n        replicated  split 0     split last    column parallel
 *     k        split last  split 1     partial       row parallel
 *
 * Where ranges overlap, values are copies and gradients are partial among the holders.
 */
#ifndef APT_GRAPH_RULES_H
#define APT_GRAPH_RULES_H

#include "graph/op.h"

char operand_label(const struct node *node, int operand, int dim);
/* -1 if the operand lacks the label. */
int operand_dim(const struct node *node, int operand, char label);
/* Whether it splits only in units of several elements, which operand_grain then gives. */
bool label_is_grained(const struct node *node, char label);
struct grain operand_grain(const struct node *node, int operand, char label);
/* Whether the node can compute any range of the label from that range alone. */
bool label_is_independent(const struct node *node, char label);

/* The first operand that has the label, or -1. */
int operand_with_label(const struct node *node, char label);
/* How many the node has; 0 for most ops. */
int64_t node_expert_count(const struct node *node);

struct axis_placement rule_places(struct arena *arena, const struct node *node, struct rule rule,
                                  int operand);

/* The rule that gives an operand this split, or the nearest in whole units. False if the op
 * cannot split that dimension. */
bool rule_following(struct arena *arena, const struct node *node, int operand,
                    struct axis_placement split, int degree, struct rule *rule);

/* Whether the axis may take this rule, given the node's rules on the other axes. Where it would lie
 * inside one of them, the rule loses its ranges. cp must be the last axis to get its rule. */
bool rule_nests(const struct node *node, const struct axes *axes, int axis, struct rule *rule);

/* Sets the placements of the node's outputs from its rules. */
void node_apply_rules(struct arena *arena, struct node *node);
/* The same for an elementwise node that works in the given placement. */
void node_work_in(struct node *node, struct placement placement);
/* The placement in which the node reads or writes that operand, after either of those. */
struct placement node_wants(struct arena *arena, const struct node *node, int operand);

#endif
