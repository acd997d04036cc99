/* mix_resume.c: finds each source's place in a checkpoint, and carries it over what has changed. */
#include <math.h>

#include "base/name_table.h"
#include "data/mix.h"

enum { MOST_NOTICES = 8 };
enum likeness { SAME_CONTENTS = 1, SAME_NAME = 2 };

struct pairing {
    struct arena *arena;
    const struct mix *saved, *wanted;
    int *match;     /* for each wanted source: its saved place, or NOT_FOUND */
    bool *is_taken; /* for each saved place */
};

static const char *key_of(struct arena *arena, const struct place *place, int likeness)
{
    return arena_printf(arena, "%" PRIx64 " %s", likeness & SAME_CONTENTS ? place->contents : 0,
                        likeness & SAME_NAME ? place->name : "");
}

/* Sources that are alike, such as one file that is named twice, pair off in their order. */
static void pair_by(struct pairing *p, int likeness)
{
    struct name_table first = {0};
    int *next = NEW_ARRAY(p->arena, int, p->saved->places.count);

    for (int i = p->saved->places.count - 1; i >= 0; i--)
        if (!p->is_taken[i]) {
            const char *key = key_of(p->arena, &p->saved->places.at[i], likeness);

            next[i] = name_table_find(&first, key);
            name_table_set(p->arena, &first, key, i);
        }
    for (int i = 0; i < p->wanted->places.count; i++) {
        if (p->match[i] != NOT_FOUND)
            continue;

        const char *key = key_of(p->arena, &p->wanted->places.at[i], likeness);
        p->match[i] = name_table_find(&first, key);
        if (p->match[i] == NOT_FOUND)
            continue;
        p->is_taken[p->match[i]] = true;
        name_table_set(p->arena, &first, key, next[p->match[i]]);
    }
}

static struct pairing pair_places(struct arena *arena, const struct mix *saved,
                                  const struct mix *wanted)
{
    struct pairing p = {.arena = arena,
                        .saved = saved,
                        .wanted = wanted,
                        .match = NEW_ARRAY(arena, int, wanted->places.count),
                        .is_taken = NEW_ARRAY(arena, bool, saved->places.count)};

    for (int i = 0; i < wanted->places.count; i++)
        p.match[i] = NOT_FOUND;
    pair_by(&p, SAME_CONTENTS | SAME_NAME);
    pair_by(&p, SAME_CONTENTS);
    pair_by(&p, SAME_NAME);
    return p;
}

static bool same_samples(const struct place *old, const struct place *now)
{
    return old->samples == now->samples && old->span == now->span;
}

static bool same_order(const struct place *old, const struct place *now)
{
    struct epoch_order last = old->orders.at[old->orders.count - 1];

    return last.shuffle == now->orders.at[0].shuffle && last.seed == now->orders.at[0].seed;
}

/* How many there are up to the last with a weight. */
static int places_in_use(const struct mix *mix)
{
    int count = mix->places.count;

    while (count > 0 && mix->places.at[count - 1].weight == 0)
        count--;
    return count;
}

/* Then the saved mix draws what the wanted one would, and keeps its start. */
static bool draws_the_same(const struct pairing *p)
{
    bool same_weights = true;
    int in_use = places_in_use(p->saved);

    if (in_use != places_in_use(p->wanted))
        return false;
    for (int i = 0; i < in_use; i++) {
        const struct place *old = &p->saved->places.at[i], *now = &p->wanted->places.at[i];

        if (p->match[i] != i || !same_samples(old, now) || !same_order(old, now))
            return false;
        same_weights &= old->weight == now->weight;
    }
    return same_weights || mix_same_shares(p->arena, p->saved, p->wanted);
}

static bool is_shuffled(const struct place *place)
{
    EACH (order, place->orders)
        if (order.shuffle)
            return true;
    return false;
}

/* With other samples, a shuffled epoch has no rest to go on with. One in the files' order goes on
 * from the same token or row. */
static const char *carry_to_other_samples(struct arena *arena, const struct place *old,
                                          struct place *now)
{
    bool starts_anew = old->taken > 0 && is_shuffled(old);
    double passed = ceil((double)old->taken * (double)old->span / (double)now->span);

    if (starts_anew || passed >= (double)now->samples) {
        now->epoch++;
        now->taken = 0;
    } else {
        struct epoch_order order = now->orders.at[0];

        now->taken = order.from = (int64_t)passed;
        now->orders = (order_list){0};
        if (now->taken > 0)
            PUSH(arena, now->orders, (struct epoch_order){.shuffle = false});
        PUSH(arena, now->orders, order);
    }
    return arena_printf(arena,
                        "%s %s had %" PRId64 " samples, of which this epoch took %" PRId64
                        ", and now has %" PRId64 "; it %s",
                        starts_anew ? "warning:" : "note:", now->name, old->samples, old->taken,
                        now->samples,
                        now->epoch > old->epoch ? "starts a new epoch, in which those come again"
                                                : "goes on after them");
}

/* Gives a line for the user, or NULL. */
static const char *carry_over(struct arena *arena, struct place old, struct place *now)
{
    if (old.samples == 0) {
        old.epoch += old.taken / now->samples;
        old.taken %= now->samples;
        old.samples = now->samples;
        old.span = now->span;
    }
    now->stream = old.stream;
    now->epoch = old.epoch;
    if (!same_samples(&old, now))
        return carry_to_other_samples(arena, &old, now);

    struct epoch_order order = now->orders.at[0];
    bool is_reordered = !same_order(&old, now);
    now->taken = order.from = old.taken;
    now->orders = (order_list){0};
    EACH (earlier, old.orders)
        if (!is_reordered || earlier.from < order.from)
            PUSH(arena, now->orders, earlier);
    if (is_reordered)
        PUSH(arena, now->orders, order);
    if (!old.contents || old.contents == now->contents)
        return NULL;
    return arena_printf(
        arena, "note: %s has other contents but as many samples, so it keeps its place", now->name);
}

struct mix mix_resume(struct arena *arena, const struct mix *saved, const struct mix *wanted,
                      int64_t consumed, name_list *notices)
{
    struct pairing pairing = pair_places(arena, saved, wanted);
    struct mix old = draws_the_same(&pairing) ? *saved : mix_advance(arena, saved, consumed);
    struct mix mix = {.start = old.start};
    int64_t streams = 0;
    int told = 0;

    EACH (place, old.places)
        streams = MAX(streams, place.stream + 1);
    EACH (place, wanted->places) {
        int match = pairing.match[place_index];
        const char *notice;

        if (match == NOT_FOUND) {
            place.stream = streams++;
            notice = arena_printf(arena, "note: %s is new to this run, and starts its first epoch",
                                  place.name);
        } else {
            notice = carry_over(arena, old.places.at[match], &place);
        }
        if (notice && told++ < MOST_NOTICES)
            PUSH(arena, *notices, notice);
        PUSH(arena, mix.places, place);
    }
    if (told > MOST_NOTICES)
        PUSH(arena, *notices,
             arena_printf(arena, "note: %d more sources are new or have changed",
                          told - MOST_NOTICES));
    EACH (place, old.places) {
        place.weight = 0;
        if (!pairing.is_taken[place_index])
            PUSH(arena, mix.places, place);
    }
    return mix;
}
