/* trial_ops.h: ops that only tests have, for what no shipped op does. A program that links them
 * wraps layer_kind_at and reference_kernel, so that they join the product's lists.
 *
 * router      t = tanh(gain * (x * scale + shift)), where scale may be absent. One node gives
 *             y = t * gate, energy = the sum of t^2 over a row, and the integer argmax of the row.
 *             The layer gives y * energy, or with `picks` the argmax.
 * prefix_sum  sums over the earlier positions, and tells the passes nothing but its signature.
 * forgetful   a router whose grad hook ignores the energy's gradient.
 * no_kernel   an op that no back end has. */
#ifndef APT_TESTS_SUPPORT_TRIAL_OPS_H
#define APT_TESTS_SUPPORT_TRIAL_OPS_H

#include <stdbool.h>

/* Models can name them only while this is set. */
extern bool trial_ops_are_listed;

/* Layers that use the router in every way, for 13 tokens. */
extern const char routed_model[];

#endif
