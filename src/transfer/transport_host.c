/* transport_host.c: MPI on the host's memory. Boxes are sent and received where they lie. */
#include "transfer/mpi_rounds.h"

struct host_transfer {
    struct mpi_transfer mpi;
    /* Room to work in, with an item for each term of a combination. */
    LIST(const void *) terms;
    LIST(struct box_walk) walks;
};

static struct strided data_of(const struct transfer_request *request, const struct region *region)
{
    return (struct strided){
        .array_start = region_array(request->route, region, request->buffers),
        .array = &region->array,
        .box = &region->box,
        .element_size = dtype_size(request->route->dtype),
    };
}

static void post_round(struct mpi_transfer *t, int tag)
{
    const struct round *round = current_round(t);

    for (int i = 0; i < round->receives.count; i++)
        exchange_receive(t->exchange, round->receives.at[i].peer, tag,
                         data_of(&t->base.request, &round->receives.at[i].region));
    for (int i = 0; i < round->sends.count; i++)
        exchange_send(t->exchange, round->sends.at[i].peer, tag,
                      data_of(&t->base.request, &round->sends.at[i].region));
}

/* The array that breaks the cell into the shortest runs. */
static const struct box *widest_array(const struct combination *c)
{
    const struct box *cell = &c->target.box, *widest = &c->target.array;

    for (int i = 0; i < c->terms.count; i++) {
        const struct box *array = &c->terms.at[i].array;

        if (box_walk_start(cell, array, array).runs > box_walk_start(cell, widest, widest).runs)
            widest = array;
    }
    return widest;
}

static void combine(struct host_transfer *t, const struct combination *c)
{
    const struct transfers *all = t->mpi.base.transport->all;
    const struct route *route = t->mpi.base.request.route;
    void *const *buffers = t->mpi.base.request.buffers;
    const struct box *widest = widest_array(c);
    struct box_walk target = box_walk_start(&c->target.box, &c->target.array, widest);
    int64_t element = dtype_size(route->dtype);

    t->terms.count = t->walks.count = 0;
    EACH (term, c->terms) {
        PUSH(all->arena, t->walks, box_walk_start(&term.box, &term.array, widest));
        PUSH(all->arena, t->terms, NULL);
    }
    while (box_walk_next(&target)) {
        char *out = region_array(route, &c->target, buffers) + target.offset[0] * element;

        for (int i = 0; i < c->terms.count; i++) {
            box_walk_next(&t->walks.at[i]);
            t->terms.at[i] =
                region_array(route, &c->terms.at[i], buffers) + t->walks.at[i].offset[0] * element;
        }
        if (c->terms.count == 0)
            memset(out, 0, (size_t)(target.length * element));
        else if (c->terms.count > 1)
            all->backend->combine(out, t->terms.at, c->terms.count, target.length, route->dtype,
                                  route->reduction);
        else if (out != t->terms.at[0])
            memcpy(out, t->terms.at[0], (size_t)(target.length * element));
    }
}

static void finish_round(struct mpi_transfer *t)
{
    const struct round *round = current_round(t);

    for (int i = 0; i < round->combinations.count; i++)
        combine((struct host_transfer *)t, &round->combinations.at[i]);
}

static struct transfer *new_transfer(struct transport *transport)
{
    const struct transfers *all = transport->all;
    struct host_transfer *t = NEW(all->arena, struct host_transfer);

    t->mpi = (struct mpi_transfer){.exchange = exchange_new(all->arena, all->comm),
                                   .post_round = post_round,
                                   .finish_round = finish_round};
    return &t->mpi.base;
}

int host_transport_open(struct transfers *all, const struct traffic *traffic, struct error *err)
{
    (void)traffic, (void)err;
    if (all->backend->gpu)
        return 0;

    struct transport *transport = NEW(all->arena, struct transport);
    *transport = mpi_transport(all);
    transport->new_transfer = new_transfer;
    PUSH(all->arena, all->transports, transport);
    return 0;
}
