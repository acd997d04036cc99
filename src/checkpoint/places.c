/* places.c: the members of a mix, and their limits. */
#include "checkpoint/places.h"

enum { MOST_ORDERS = 1 << 16, LONGEST_SPAN = 1 << 24 };

#define ORDER(m) .name = #m, .offset = offsetof(struct epoch_order, m)
static const struct member order_members[] = {
    {ORDER(from), .type = MEMBER_COUNT, .most = MOST_SAMPLES},
    {ORDER(shuffle), .type = MEMBER_BOOL},
    {ORDER(seed), .type = MEMBER_COUNT, .most = INT64_MAX},
};
static const struct schema order_schema = SCHEMA(struct epoch_order, order_members);

#define PLACE(m) .name = #m, .offset = offsetof(struct place, m)
static const struct member place_members[] = {
    {PLACE(name), .type = MEMBER_TEXT},
    {PLACE(contents), .type = MEMBER_CHECKSUM},
    {PLACE(weight), .type = MEMBER_REAL},
    {PLACE(stream), .type = MEMBER_COUNT, .most = MOST_SOURCES},
    {PLACE(samples), .type = MEMBER_COUNT, .most = MOST_SAMPLES},
    {PLACE(span), .type = MEMBER_COUNT, .most = LONGEST_SPAN},
    {PLACE(epoch), .type = MEMBER_COUNT, .most = MOST_SAMPLES},
    {PLACE(taken), .type = MEMBER_COUNT, .most = MOST_SAMPLES},
    {PLACE(orders), .type = MEMBER_LIST, .most = MOST_ORDERS, .items = &order_schema},
};
static const struct schema place_schema = SCHEMA(struct place, place_members);

static const struct member mix_members[] = {
    {MEMBER("mix_start", COUNT, offsetof(struct mix, start)), .most = MOST_SAMPLES,
     .optional = true},
    {MEMBER("sources", LIST, offsetof(struct mix, places)), .most = MOST_SOURCES, .optional = true,
     .items = &place_schema},
};
const struct schema mix_schema = SCHEMA(struct mix, mix_members);

static bool place_is_sound(const struct place *place)
{
    int64_t from = 0;

    if (place->orders.count == 0 || place->orders.at[0].from != 0)
        return false;
    EACH (order, place->orders) {
        if (order.from < from)
            return false;
        from = order.from;
    }
    if (place->samples == 0)
        return place->weight == 0 && from == 0;
    return from <= place->taken && place->taken < place->samples;
}

bool mix_is_sound(const struct mix *mix, int64_t consumed)
{
    EACH (place, mix->places)
        if (!place_is_sound(&place) || place.weight < 0 || place.weight > 1e18)
            return false;
    return mix->start <= consumed;
}
