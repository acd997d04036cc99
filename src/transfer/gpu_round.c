/* gpu_round.c: copies and sums of boxes, on a GPU's stream. */
#include "transfer/gpu_round.h"

enum { MESSAGE_ALIGNMENT = 256 };

static int64_t bytes_of(const struct route *route, const struct region *region)
{
    return box_count(&region->box) * dtype_size(route->dtype);
}

static bool bounces(const struct gpu_round *g, const struct region *region)
{
    return g->through_host || !box_is_run(&region->array, &region->box);
}

/* An all-gather sends one box to every peer. */
static bool repeats(const struct message *messages, int index)
{
    return index > 0 && box_equal(&messages[index].region.box, &messages[index - 1].region.box);
}

int64_t gpu_round_bounce_bytes(const struct gpu_round *g, const struct route *route, int round)
{
    const struct round *r = &route->rounds[round];
    int64_t bytes = 0;

    EACH (send, r->sends)
        if (bounces(g, &send.region) && !repeats(r->sends.at, send_index))
            bytes += round_up(bytes_of(route, &send.region), MESSAGE_ALIGNMENT);
    EACH (receive, r->receives)
        if (bounces(g, &receive.region))
            bytes += round_up(bytes_of(route, &receive.region), MESSAGE_ALIGNMENT);
    return bytes;
}

void gpu_round_reserve(struct gpu_round *g, int64_t bytes)
{
    const struct gpu *gpu = g->backend->gpu;

    if (bytes <= g->bounce_bytes)
        return;
    /* Earlier work on the stream may still use the old one, so it stays. Doubling bounds that. */
    g->bounce_bytes = MAX(bytes, 2 * g->bounce_bytes);
    g->bounce = (g->through_host ? gpu->new_pinned : gpu->new_buffer)(g->backend, g->bounce_bytes);
}

static struct arrays array_of(const struct route *route, const struct region *region,
                              const struct tensor_buffers *buffers)
{
    return (struct arrays){
        .first = region_array(route, region, buffers), .box = &region->array, .count = 1};
}

static struct arrays array_in(struct flat_message flat, const struct box *box)
{
    return (struct arrays){.first = flat.data, .box = box, .count = 1};
}

static char *first_element(const struct route *route, struct arrays array, const struct box *box)
{
    return (char *)array.first + box_offset(array.box, box) * dtype_size(route->dtype);
}

static void copy_box(const struct gpu_round *g, const struct route *route, const struct box *box,
                     struct arrays to, struct arrays from)
{
    if (box_is_run(to.box, box) && box_is_run(from.box, box)) {
        char *target = first_element(route, to, box), *source = first_element(route, from, box);

        if (target != source)
            g->backend->gpu->copy(g->stream, target, source,
                                  box_count(box) * dtype_size(route->dtype));
        return;
    }
    g->backend->gpu->sum_boxes(
        g->stream,
        &(struct box_sum){.box = box, .dtype = route->dtype, .target = to, .terms = {from}});
}

static struct flat_message place(const struct gpu_round *g, const struct route *route,
                                 const struct message *message,
                                 const struct tensor_buffers *buffers, int64_t *used)
{
    const struct region *region = &message->region;
    struct flat_message flat = {.peer = message->peer, .bytes = bytes_of(route, region)};

    if (!bounces(g, region)) {
        flat.data = first_element(route, array_of(route, region, buffers), &region->box);
        return flat;
    }
    flat.data = g->bounce + *used;
    *used += round_up(flat.bytes, MESSAGE_ALIGNMENT);
    return flat;
}

/* Received terms are evenly spaced, before and after the rank's own. */
static void combine(const struct gpu_round *g, const struct route *route,
                    const struct combination *c, const struct tensor_buffers *buffers)
{
    struct box_sum sum = {.box = &c->target.box,
                          .dtype = route->dtype,
                          .reduction = route->reduction,
                          .target = array_of(route, &c->target, buffers)};
    int runs = 0;

    for (const struct region *term = c->terms.at; term && term < c->terms.at + c->terms.count;
         term++) {
        if (runs > 0 && term->buffer == ROUTE_STAGING && term[-1].buffer == ROUTE_STAGING) {
            sum.terms[runs - 1].count++;
            sum.terms[runs - 1].step = (term->offset - term[-1].offset) * dtype_size(route->dtype);
            continue;
        }
        assert(runs < MOST_TERM_RUNS);
        sum.terms[runs++] = array_of(route, term, buffers);
    }
    if (box_count(sum.box) == 0)
        return;
    if (c->terms.count == 1)
        copy_box(g, route, sum.box, sum.target, sum.terms[0]);
    else
        g->backend->gpu->sum_boxes(g->stream, &sum);
}

void gpu_round_begin(struct gpu_round *g, const struct route *route, int round,
                     const struct tensor_buffers *buffers)
{
    const struct round *r = &route->rounds[round];
    struct flat_message flat = {0};
    int64_t used = 0;

    gpu_round_reserve(g, gpu_round_bounce_bytes(g, route, round));
    for (int i = 0; i < r->packs.count; i++)
        combine(g, route, &r->packs.at[i], buffers);
    g->sends.count = g->receives.count = 0;
    EACH (send, r->sends) {
        if (!repeats(r->sends.at, send_index)) {
            flat = place(g, route, &send, buffers, &used);
            copy_box(g, route, &send.region.box, array_in(flat, &send.region.box),
                     array_of(route, &send.region, buffers));
        }
        flat.peer = send.peer;
        PUSH(g->arena, g->sends, flat);
    }
    EACH (receive, r->receives)
        PUSH(g->arena, g->receives, place(g, route, &receive, buffers, &used));
}

void gpu_round_finish(const struct gpu_round *g, const struct route *route, int round,
                      const struct tensor_buffers *buffers)
{
    const struct round *r = &route->rounds[round];

    EACH (receive, r->receives)
        copy_box(g, route, &receive.region.box, array_of(route, &receive.region, buffers),
                 array_in(g->receives.at[receive_index], &receive.region.box));
    for (int i = 0; i < r->combinations.count; i++)
        combine(g, route, &r->combinations.at[i], buffers);
}
