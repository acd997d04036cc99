/* kinds.c: every op that a model may name. */
#include "ops/ops.h"

const struct layer_kind *const layer_kinds[] = {
    &layer_embedding,     &layer_position, &layer_linear, &layer_layer_norm,
    &layer_rms_norm,      &layer_gelu,     &layer_relu,   &layer_silu,
    &layer_tanh,          &layer_add,      &layer_mul,    &layer_scale,
    &layer_mean,          &layer_dropout,  &layer_rope,   &layer_attention,
    &layer_cross_entropy, &layer_mse,      NULL,
};
