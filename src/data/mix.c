/* mix.c: from a count of samples to the next one. Checkpoints rest on every rounding here. */
#include "data/mix.h"

#include <math.h>
#include <stdio.h>

#include "base/random.h"

/* Each sum runs forward from its own source. One running sum from the end would round otherwise,
 * and so break some ties the other way. */
share_list mix_shares(struct arena *arena, const struct mix *mix)
{
    share_list shares = {0};

    EACH (place, mix->places)
        while (place.weight > 0 && shares.count <= place_index)
            PUSH(arena, shares, 0);

    double *sums = shares.at;
    for (int last = 0; last < shares.count; last++) {
        double weight = mix->places.at[last].weight;

#pragma omp simd
        for (int i = 0; i <= last; i++)
            sums[i] += weight;
    }
    for (int i = 0; i < shares.count; i++)
        shares.at[i] = mix->places.at[i].weight / sums[i];
    return shares;
}

bool mix_same_shares(struct arena *arena, const struct mix *a, const struct mix *b)
{
    share_list shares[] = {mix_shares(arena, a), mix_shares(arena, b)};

    if (shares[0].count != shares[1].count)
        return false;
    for (int i = 0; i < shares[0].count; i++)
        if (shares[0].at[i] != shares[1].at[i])
            return false;
    return true;
}

/* What a source gives of the first `count` samples that the sources before it have left. */
static int64_t given_of(double share, int64_t count)
{
    return llround(share * (double)count);
}

/* Each order rearranges what the one before it had left, so they are undone from the last. */
static int64_t index_of(const struct place *place, int64_t given)
{
    int64_t epoch = place->epoch + (place->taken + given) / place->samples;
    int64_t index = (place->taken + given) % place->samples;
    char name[32];

    snprintf(name, sizeof name, "data:%" PRId64, place->stream);
    for (int k = place->orders.count - 1;; k--) {
        struct epoch_order order = place->orders.at[k];
        int64_t from = epoch == place->epoch ? order.from : 0;

        if (order.shuffle)
            index = from + random_permute(random_stream(order.seed, name, epoch),
                                          place->samples - from, index - from);
        if (from == 0)
            return index;
    }
}

struct draw mix_draw(const struct mix *mix, share_list shares, int64_t consumed)
{
    int64_t count = consumed - mix->start;
    int source = 0;

    for (; source + 1 < shares.count; source++) {
        int64_t before = given_of(shares.at[source], count);

        if (given_of(shares.at[source], count + 1) > before) {
            count = before;
            break;
        }
        count -= before;
    }
    return (struct draw){.source = source, .index = index_of(&mix->places.at[source], count)};
}

static void move_on(struct arena *arena, struct place *place, int64_t given)
{
    struct epoch_order last = place->orders.at[place->orders.count - 1];

    place->taken += given;
    if (place->samples == 0 || place->taken < place->samples)
        return;
    place->epoch += place->taken / place->samples;
    place->taken %= place->samples;
    place->orders = (order_list){0};
    last.from = 0;
    PUSH(arena, place->orders, last);
}

struct mix mix_advance(struct arena *arena, const struct mix *mix, int64_t consumed)
{
    share_list shares = mix_shares(arena, mix);
    struct mix advanced = {.start = consumed};
    int64_t left = consumed - mix->start;

    EACH (place, mix->places) {
        int64_t given =
            place_index < shares.count ? MIN(given_of(shares.at[place_index], left), left) : 0;

        move_on(arena, &place, given);
        left -= given;
        PUSH(arena, advanced.places, place);
    }
    return advanced;
}

struct mix mix_reweight(struct arena *arena, const struct mix *mix, weight_list weights,
                        int64_t consumed)
{
    struct mix reweighted = mix_advance(arena, mix, consumed);

    assert(weights.count <= reweighted.places.count);
    EACH (weight, weights)
        reweighted.places.at[weight_index].weight = weight;
    return mix_same_shares(arena, mix, &reweighted) ? *mix : reweighted;
}
