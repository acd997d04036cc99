/* packing.c: copies and sums of boxes, in a GPU's queue. */
#include "transfer/packing.h"

enum { PARCEL_ALIGNMENT = 256 };

static int64_t bytes_of(const struct route *route, const struct region *region)
{
    return box_count(&region->box) * dtype_size(route->dtype);
}

static bool needs_spare(const struct packing *p, const struct region *region)
{
    return p->to_host || !box_is_run(&region->array, &region->box);
}

/* An all-gather sends one box to every peer. */
static bool repeats(const struct message *messages, int index)
{
    return index > 0 && box_equal(&messages[index].region.box, &messages[index - 1].region.box);
}

int64_t packing_need(const struct packing *p, const struct route *route, int round)
{
    const struct round *r = &route->rounds[round];
    int64_t bytes = 0;

    EACH (send, r->sends)
        if (needs_spare(p, &send.region) && !repeats(r->sends.at, send_index))
            bytes += round_up(bytes_of(route, &send.region), PARCEL_ALIGNMENT);
    EACH (receive, r->receives)
        if (needs_spare(p, &receive.region))
            bytes += round_up(bytes_of(route, &receive.region), PARCEL_ALIGNMENT);
    return bytes;
}

void packing_reserve(struct packing *p, int64_t bytes)
{
    const struct gpu *gpu = p->backend->gpu;

    if (bytes <= p->spare_bytes)
        return;
    /* Queued work may still use the old one, so it stays; doubling bounds the waste. */
    p->spare_bytes = MAX(bytes, 2 * p->spare_bytes);
    p->spare = (p->to_host ? gpu->new_pinned : gpu->new_buffer)(p->backend, p->spare_bytes);
}

static struct arrays array_of(const struct route *route, const struct region *region,
                              void *const buffers[ROUTE_BUFFERS])
{
    return (struct arrays){region_array(route, region, buffers), &region->array, 1};
}

static char *first_element(const struct route *route, struct arrays array, const struct box *box)
{
    return (char *)array.first + box_offset(array.box, box) * dtype_size(route->dtype);
}

static void copy_box(const struct packing *p, const struct route *route, const struct box *box,
                     struct arrays to, struct arrays from)
{
    if (box_is_run(to.box, box) && box_is_run(from.box, box)) {
        char *target = first_element(route, to, box), *source = first_element(route, from, box);

        if (target != source)
            p->backend->gpu->copy(p->queue, target, source,
                                  box_count(box) * dtype_size(route->dtype));
        return;
    }
    p->backend->gpu->sum_boxes(p->queue,
                               &(struct box_sum){box, route->dtype, PENDING_NONE, to, {from}});
}

static struct parcel place(const struct packing *p, const struct route *route,
                           const struct message *message, void *const buffers[ROUTE_BUFFERS],
                           int64_t *used)
{
    const struct region *region = &message->region;
    struct parcel parcel = {message->peer, NULL, bytes_of(route, region)};

    if (!needs_spare(p, region)) {
        parcel.data = first_element(route, array_of(route, region, buffers), &region->box);
        return parcel;
    }
    parcel.data = p->spare + *used;
    *used += round_up(parcel.bytes, PARCEL_ALIGNMENT);
    return parcel;
}

void pack_round(struct packing *p, const struct route *route, int round,
                void *const buffers[ROUTE_BUFFERS])
{
    const struct round *r = &route->rounds[round];
    struct parcel parcel = {0};
    int64_t used = 0;

    packing_reserve(p, packing_need(p, route, round));
    p->sends.count = p->receives.count = 0;
    EACH (send, r->sends) {
        if (!repeats(r->sends.at, send_index)) {
            parcel = place(p, route, &send, buffers, &used);
            copy_box(p, route, &send.region.box, (struct arrays){parcel.data, &send.region.box, 1},
                     array_of(route, &send.region, buffers));
        }
        parcel.peer = send.peer;
        PUSH(p->arena, p->sends, parcel);
    }
    EACH (receive, r->receives)
        PUSH(p->arena, p->receives, place(p, route, &receive, buffers, &used));
}

/* Received terms lie one after another, before and after the rank's own. */
static void combine(const struct packing *p, const struct route *route, const struct combination *c,
                    void *const buffers[ROUTE_BUFFERS])
{
    struct box_sum sum = {&c->target.box, route->dtype, route->reduction,
                          array_of(route, &c->target, buffers)};
    int runs = 0;

    for (const struct region *term = c->terms.at; term && term < c->terms.at + c->terms.count;
         term++) {
        if (runs > 0 && term->buffer == ROUTE_STAGING && term[-1].buffer == ROUTE_STAGING) {
            sum.terms[runs - 1].count++;
            continue;
        }
        assert(runs < MOST_TERM_RUNS);
        sum.terms[runs] = array_of(route, term, buffers);
        sum.terms[runs++].step = bytes_of(route, term);
    }
    if (box_count(sum.box) == 0)
        return;
    if (c->terms.count == 1)
        copy_box(p, route, sum.box, sum.target, sum.terms[0]);
    else
        p->backend->gpu->sum_boxes(p->queue, &sum);
}

void unpack_round(const struct packing *p, const struct route *route, int round,
                  void *const buffers[ROUTE_BUFFERS])
{
    const struct round *r = &route->rounds[round];

    EACH (receive, r->receives)
        copy_box(p, route, &receive.region.box, array_of(route, &receive.region, buffers),
                 (struct arrays){p->receives.at[receive_index].data, &receive.region.box, 1});
    for (int i = 0; i < r->combinations.count; i++)
        combine(p, route, &r->combinations.at[i], buffers);
}
