/* windows.c: a node's ranks tell each other of their windows, and map their parts of them. */
#include "comm/windows.h"

#include <limits.h>
#include <unistd.h>

#include "console/console.h"
#include "os/shared_memory.h"

/* Only ints, so that a sum over the node gathers them. */
struct offer {
    int rank;
    struct shared_handle window;
};

typedef LIST(struct offer) offer_list;

/* Those of the node's ranks that have a window, in rank order. Collective. */
static offer_list gather_offers(struct arena *arena, struct comm *comm, struct offer own)
{
    int count = comm_node_size(comm);
    struct offer *all = NEW_ARRAY(arena, struct offer, count);
    offer_list offers = {0};

    all[comm_node_rank(comm)] = own;
    comm_node_sum(comm, (int *)all, count * (int)(sizeof own / sizeof(int)), "share memory");
    for (int i = 0; i < count; i++)
        if (all[i].window.bytes > 0)
            PUSH(arena, offers, all[i]);
    return offers;
}

/* `sender` and `reader` index the offers. With under a page for each reader, it stays empty. */
static int map_outbox(offer_list offers, int sender, int reader, struct outbox *outbox,
                      struct error *err)
{
    struct shared_handle window = offers.at[sender].window;
    int64_t page = sysconf(_SC_PAGESIZE), bytes = window.bytes / (offers.count - 1) / page * page;
    int64_t begin = (reader - (reader > sender)) * bytes;
    void *memory = NULL;

    if (bytes > 0)
        TRY(shared_memory_map(window, (struct range){begin, begin + bytes}, &memory, err));
    *outbox = (struct outbox){memory, bytes};
    return 0;
}

static int map_neighbours(struct arena *arena, offer_list offers, int rank, struct windows *windows,
                          struct error *err)
{
    int own = 0;

    while (own < offers.count && offers.at[own].rank != rank)
        own++;
    for (int other = 0; own < offers.count && other < offers.count; other++) {
        if (other == own)
            continue;
        PUSH(arena, windows->neighbours, (struct neighbour){.rank = offers.at[other].rank});

        struct neighbour *neighbour = &windows->neighbours.at[windows->neighbours.count - 1];
        TRY(map_outbox(offers, own, other, &neighbour->to, err));
        TRY(map_outbox(offers, other, own, &neighbour->from, err));
    }
    return 0;
}

static void note_failure(int rank, const char *who, const struct error *err)
{
    struct arena arena = {0};

    console_from_any_rank(arena_printf(&arena,
                                       "note: %s on rank %d's node exchange through MPI alone: %s",
                                       who, rank, err->message));
    arena_free(&arena);
}

/* The lowest node rank that has failed, or -1. Collective. */
static int first_failure(struct arena *arena, struct comm *comm, int status)
{
    int *failed = NEW_ARRAY(arena, int, comm_node_size(comm));

    failed[comm_node_rank(comm)] = status != 0;
    comm_node_sum(comm, failed, comm_node_size(comm), "share memory");
    for (int i = 0; i < comm_node_size(comm); i++)
        if (failed[i])
            return i;
    return -1;
}

struct windows windows_open(struct arena *arena, struct comm *comm, int bytes)
{
    struct offer own = {.rank = comm_rank(comm)};
    struct windows windows = {.rank = own.rank, .bytes = bytes};
    struct error err = {0};

    if (comm_node_size(comm) == 1)
        return windows;

    int status = bytes > 0 ? shared_memory_create("apt-train-window", bytes, &own.window, &err) : 0;
    offer_list offers = gather_offers(arena, comm, own);
    if (status == 0)
        status = map_neighbours(arena, offers, own.rank, &windows, &err);

    int failed = first_failure(arena, comm, status);
    if (own.window.bytes > 0)
        close(own.window.fd);
    if (failed == comm_node_rank(comm))
        note_failure(own.rank, "the ranks", &err);
    if (failed >= 0)
        windows_close(&windows);
    return windows;
}

void windows_close(struct windows *windows)
{
    EACH (neighbour, windows->neighbours) {
        shared_memory_unmap(neighbour.to.memory, neighbour.to.bytes);
        shared_memory_unmap(neighbour.from.memory, neighbour.from.bytes);
    }
    windows->neighbours.count = 0;
}

const struct neighbour *windows_neighbour(const struct windows *windows, int rank)
{
    for (int i = 0; i < windows->neighbours.count; i++)
        if (windows->neighbours.at[i].rank == rank)
            return &windows->neighbours.at[i];
    return NULL;
}

struct group_window group_window_open(const struct windows *windows, struct comm_group *group,
                                      const int *ranks, int count)
{
    const int row_unit = 2 * SLOT_ALIGNMENT; /* a member has a row in each half */
    int part = MIN(windows->bytes, INT_MAX / count) / row_unit * row_unit;
    struct shared_handle handle = {0};
    struct error err = {0};
    void *memory = NULL;
    int failures = 0;

    for (int i = 0; i < count; i++)
        if (ranks[i] != windows->rank && !windows_neighbour(windows, ranks[i]))
            return (struct group_window){0};

    bool is_maker = ranks[0] == windows->rank && part > 0;
    if (is_maker)
        failures = shared_memory_create("apt-train-group", count * part, &handle, &err) != 0;
    comm_group_sum(group, (int *)&handle, (int)(sizeof handle / sizeof(int)), "share memory");
    if (handle.bytes > 0)
        failures = shared_memory_map(handle, (struct range){0, handle.bytes}, &memory, &err) != 0;
    if (failures)
        note_failure(windows->rank, "some ranks", &err);
    comm_group_sum(group, &failures, 1, "share memory");
    if (is_maker && handle.bytes > 0)
        close(handle.fd);

    struct group_window window = {
        .memory = memory, .row_bytes = handle.bytes / 2 / count, .half_bytes = handle.bytes / 2};
    if (failures)
        group_window_close(&window);
    return window;
}

void group_window_close(struct group_window *window)
{
    shared_memory_unmap(window->memory, 2 * window->half_bytes);
    *window = (struct group_window){0};
}
