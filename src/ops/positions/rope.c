/* rope.c: turns features i and i + pairs of each head by position * frequencies[i], and multiplies
 * them by attention_factor. The position is the second input, or the index in the sample if that
 * is absent. The gradient is the opposite turn. */
#include "ops/positions/rope.h"

#include "ops/positions/rope_scaling.h"

static struct grain whole_heads(const struct node *node, int operand)
{
    (void)operand;
    return (struct grain){.size = SETTINGS(node, rope)->head_size, .share = 1};
}

/* dy, positions > dx. */
const struct op op_rope_grad = {
    .name = "rope_grad",
    .signature = "*h,*>*h",
    .splits = "*h",
    .grained = 'h',
    .grain = whole_heads,
    .pitched_outputs = OPERAND(0),
    .is_pitched_on_cpu = true,
};

static void grad(struct backward *b)
{
    GRADIENT(b, 0, &op_rope_grad, b->dy[0], b->node->in[1]);
}

const struct op op_rope = {
    .name = "rope",
    .signature = "*h,*>*h",
    .splits = "*h",
    .grained = 'h',
    .grain = whole_heads,
    .grad = grad,
    .positions_input = 1,
    .pitched_inputs = OPERAND(0),
    .pitched_outputs = OPERAND(0),
    .is_pitched_on_cpu = true,
    .may_overwrite = true,
    .is_exact = true,
};

enum { LARGEST_HEAD = 4096 };

static int read_pairs(const struct layer_builder *b, int64_t head_size, int64_t *pairs)
{
    const char *key = has_key(b, "rotary_size") ? "rotary_size" : "head_size";
    int64_t size = 0, most = MIN(head_size, LARGEST_HEAD);

    TRY(key_size(b, key, &size));
    if (size % 2 != 0 || size > most)
        return REFUSE(b, "%s is %" PRId64 "; rope needs an even one, of at most %" PRId64, key,
                      size, has_key(b, "rotary_size") ? most : LARGEST_HEAD);
    *pairs = size / 2;
    return 0;
}

static int build(struct layer_builder *b, struct value **result)
{
    int64_t head_size = 0, pairs = 0;
    struct rope_settings *settings;

    TRY(need_sequence(b, 0));
    TRY(key_size(b, "head_size", &head_size));
    TRY(need_width_divided(b, 0, "head_size", head_size));
    TRY(read_pairs(b, head_size, &pairs));
    TRY(rope_read_frequencies(b, pairs, &settings));
    settings->head_size = head_size;
    *result = APPLY(b, &op_rope, b->in[0]->shape, b->in[0]);
    return 0;
}

const struct layer_kind layer_rope = {
    .name = "rope",
    .keys = "head_size rotary_size theta scaling",
    .build = build,
};
