/* dispatch.c: in the signatures k counts a token's picks, and q and r the ranks. */
#include "ops/experts/dispatch.h"

#include "ops/ops.h"

/* picks, x > the rows of x that each rank needs. */
const struct op op_pack_tokens = {.name = "pack_tokens", .signature = "*k,*d>*rd", .splits = "*r"};

/* picks, rows > the sum of each token's rows, in the order of the ranks; zeros if it has none. */
const struct op op_sum_tokens = {.name = "sum_tokens", .signature = "*k,*rd>*d", .splits = "*r"};

/* picks > how many tokens rank r needs of those in the q-th even piece of the samples. */
const struct op op_count_tokens = {.name = "count_tokens", .signature = "*k>qr", .splits = "*"};

const struct dispatch_ops dispatch_ops = {
    .pack = &op_pack_tokens, .sum = &op_sum_tokens, .count = &op_count_tokens, .ranks_label = 'r'};

struct op_settings dispatch_settings_for(struct arena *arena, int64_t experts)
{
    struct dispatch_settings *s = NEW(arena, struct dispatch_settings);

    s->experts = experts;
    return (struct op_settings){s, sizeof *s};
}
