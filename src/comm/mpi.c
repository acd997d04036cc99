/* mpi.c: comm.h on MPI-3. Every operation is non-blocking, so that it can be given a deadline. */
#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/text.h"
#include "comm/comm.h"
#include "comm/launcher.h"
#include "comm/watchdog.h"
#include "console/console.h"

struct comm {
    struct arena *arena;
    bool launched, unbuffered;
    int rank, size, node_rank, node_size;
    MPI_Comm node;
    MPI_Comm roll; /* for roll calls alone */
    double timeout;
    int64_t step;
};

struct comm_group {
    struct comm *comm;
    MPI_Comm handle;
    int size;
    char *tokens; /* a byte for each member, for exchange_meet */
};

struct posting {
    MPI_Request request;
    int peer;
    int64_t bytes;
    bool *is_short; /* or NULL */
};

struct exchange {
    struct arena *arena;
    const struct comm *comm;
    LIST(struct posting) postings;
    int done; /* the postings before this one are complete */
};

struct comm *comm_alone(struct arena *arena)
{
    struct comm *comm = NEW(arena, struct comm);

    *comm = (struct comm){.arena = arena, .size = 1, .node_size = 1, .timeout = 600};
    return comm;
}

/* MPI starts before the run file is read, so train.timeout is not yet known. */
static struct watchdog *watch_the_start(struct arena *arena)
{
    const char *asked = environment_value("APT_TRAIN_START_TIMEOUT");
    struct comm *alone = comm_alone(arena);

    if (asked && (!parse_duration(asked, &alone->timeout) || alone->timeout == 0))
        comm_abort(alone, "apt-train: APT_TRAIN_START_TIMEOUT: write a time above 0, such as 20m");

    struct watchdog *watchdog = watchdog_start(arena, alone);
    watchdog_feed(watchdog,
                  arena_printf(arena,
                               "apt-train: rank %d waited %g s for MPI to start on all ranks; if "
                               "one is only slow, raise APT_TRAIN_START_TIMEOUT",
                               launcher_rank(), alone->timeout),
                  NO_PEER);
    return watchdog;
}

struct comm *comm_open(struct arena *arena)
{
    struct comm *comm = comm_alone(arena);
    int provided;

    if (!launcher_is_present())
        return comm;

    struct watchdog *watchdog = watch_the_start(arena);
    comm->launched = true;
    comm->unbuffered = getenv("APT_TRAIN_UNBUFFERED") != NULL;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &comm->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &comm->size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm->node);
    MPI_Comm_rank(comm->node, &comm->node_rank);
    MPI_Comm_size(comm->node, &comm->node_size);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm->roll);
    watchdog_stop(watchdog);
    return comm;
}

void comm_close(struct comm *comm)
{
    if (!comm->launched)
        return;
    comm_min(comm, 0, "finish"); /* MPI_Finalize has no deadline */
    MPI_Comm_free(&comm->node);
    MPI_Comm_free(&comm->roll);
    MPI_Finalize();
}

void comm_abort(struct comm *comm, const char *format, ...)
{
    char message[2048];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    console_from_any_rank(message);
    if (comm->launched)
        MPI_Abort(MPI_COMM_WORLD, 1);
    _exit(1);
}

int comm_rank(const struct comm *comm)
{
    return comm->rank;
}

int comm_size(const struct comm *comm)
{
    return comm->size;
}

int comm_node_rank(const struct comm *comm)
{
    return comm->node_rank;
}

int comm_node_size(const struct comm *comm)
{
    return comm->node_size;
}

void comm_set_timeout(struct comm *comm, double seconds)
{
    comm->timeout = seconds;
}

double comm_timeout(const struct comm *comm)
{
    return comm->timeout;
}

void comm_set_step(struct comm *comm, int64_t step)
{
    comm->step = step;
}

enum roll_tag { ROLL_CALL, ROLL_ANSWER };

static void roll_send(const struct comm *comm, int peer, enum roll_tag tag)
{
    MPI_Request request;

    MPI_Isend(NULL, 0, MPI_BYTE, peer, tag, comm->roll, &request);
    MPI_Request_free(&request);
}

/* The rank that has sent such a message, or -1. */
static int roll_receive(const struct comm *comm, enum roll_tag tag)
{
    MPI_Status status;
    int has_come = 0;

    if (comm->size > 1)
        MPI_Iprobe(MPI_ANY_SOURCE, tag, comm->roll, &has_come, &status);
    if (!has_come)
        return -1;
    MPI_Recv(NULL, 0, MPI_BYTE, status.MPI_SOURCE, tag, comm->roll, MPI_STATUS_IGNORE);
    return status.MPI_SOURCE;
}

/* The awaited rank is often just waiting too. All that wait answer, so the silent are the cause. */
static const char *call_the_roll(struct comm *comm)
{
    enum { MOST_NAMED = 16 };
    const double patience = 1; /* seconds */
    bool *answered = NEW_ARRAY(comm->arena, bool, comm->size);
    name_list silent = {0};

    for (int peer = 0; peer < comm->size; peer++)
        if (peer != comm->rank)
            roll_send(comm, peer, ROLL_CALL);
    for (double began = clock_seconds(), now = began; now < began + patience;) {
        comm_keep_waiting(comm, began);
        now = clock_seconds(); /* first, so that no answer that came in time is left unread */
        for (int peer; (peer = roll_receive(comm, ROLL_ANSWER)) >= 0;)
            answered[peer] = true;
    }
    for (int peer = 0; peer < comm->size && silent.count < MOST_NAMED; peer++)
        if (peer != comm->rank && !answered[peer])
            PUSH(comm->arena, silent, arena_printf(comm->arena, "%d", peer));
    return silent.count ? arena_printf(comm->arena, ", and got no answer from rank %s",
                                       join_choices(comm->arena, silent))
                        : "";
}

/* A waiting rank naps, since its peer may be waiting for this core. sched_yield would put it behind
 * every busy process on the host. */
bool comm_keep_waiting(const struct comm *comm, double since)
{
    const double spin_seconds = 100e-6, roll_seconds = 0.05;
    double waited = clock_seconds() - since;

    for (int caller; waited > roll_seconds && (caller = roll_receive(comm, ROLL_CALL)) >= 0;)
        roll_send(comm, caller, ROLL_ANSWER);
    if (waited > spin_seconds)
        nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL); /* Linux adds about 50 us */
    return waited < comm->timeout;
}

const char *comm_timeout_message(struct arena *arena, const struct comm *comm, const char *awaited)
{
    return arena_printf(
        arena,
        "apt-train: at step %" PRId64
        ", rank %d waited %g s for %s; if the peer is only slow, raise train.timeout",
        comm->step, comm->rank, comm->timeout, awaited);
}

void comm_timed_out(struct comm *comm, const char *awaited)
{
    awaited = arena_printf(comm->arena, "%s%s", awaited, call_the_roll(comm));
    comm_abort(comm, "%s", comm_timeout_message(comm->arena, comm, awaited));
}

static void complete(struct comm *comm, MPI_Request *request, const char *what)
{
    double since = clock_seconds();

    for (int done = 0; MPI_Test(request, &done, MPI_STATUS_IGNORE), !done;)
        if (!comm_keep_waiting(comm, since))
            comm_timed_out(comm, arena_printf(comm->arena, "the other ranks to %s", what));
}

static void reduce(struct comm *comm, void *values, int count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm among, const char *what)
{
    MPI_Request request;

    if (comm->size == 1)
        return;
    MPI_Iallreduce(MPI_IN_PLACE, values, count, type, op, among, &request);
    complete(comm, &request, what);
}

void comm_sum(struct comm *comm, double *values, int count, const char *what)
{
    reduce(comm, values, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, what);
}

int64_t comm_min(struct comm *comm, int64_t value, const char *what)
{
    reduce(comm, &value, 1, MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD, what);
    return value;
}

void comm_sum_checksums(struct comm *comm, uint64_t *values, int count, const char *what)
{
    reduce(comm, values, count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD, what);
}

void comm_node_sum(struct comm *comm, int *values, int count, const char *what)
{
    reduce(comm, values, count, MPI_INT, MPI_SUM, comm->node, what);
}

void comm_broadcast(struct comm *comm, void *data, int bytes, int root, const char *what)
{
    MPI_Request request;

    if (comm->size == 1)
        return;
    MPI_Ibcast(data, bytes, MPI_BYTE, root, MPI_COMM_WORLD, &request);
    complete(comm, &request, what);
}

void comm_gather(struct comm *comm, const void *own, int bytes, void *all, const char *what)
{
    MPI_Request request;

    if (comm->size == 1) {
        memcpy(all, own, (size_t)bytes);
        return;
    }
    MPI_Iallgather(own, bytes, MPI_BYTE, all, bytes, MPI_BYTE, MPI_COMM_WORLD, &request);
    complete(comm, &request, what);
}

int comm_agree(struct comm *comm, int status, struct error *err, const char *what)
{
    int first_failed = (int)comm_min(comm, status != 0 ? comm->rank : comm->size, what);

    if (first_failed == comm->size)
        return 0;
    comm_broadcast(comm, err, sizeof *err, first_failed, what);
    return -1;
}

int comm_first_differing(struct comm *comm, const char *text, const char *what)
{
    uint64_t own = XXH3_64bits(text, strlen(text)), first = own;

    comm_broadcast(comm, &first, sizeof first, 0, what);
    return (int)comm_min(comm, own != first ? comm->rank : comm->size, what) % comm->size;
}

struct exchange *exchange_new(struct arena *arena, const struct comm *comm)
{
    struct exchange *exchange = NEW(arena, struct exchange);

    exchange->arena = arena;
    exchange->comm = comm;
    return exchange;
}

/* MPI's counts are ints, so a long run is whole blocks and a rest. */
static MPI_Datatype run_type(int64_t bytes)
{
    int lengths[] = {(int)(bytes / GIB), (int)(bytes % GIB)};
    MPI_Aint places[] = {0, bytes - bytes % GIB};
    MPI_Datatype parts[] = {MPI_DATATYPE_NULL, MPI_BYTE}, run;

    MPI_Type_contiguous((int)GIB, MPI_BYTE, &parts[0]);
    MPI_Type_create_struct(2, lengths, places, parts, &run);
    MPI_Type_free(&parts[0]);
    return run;
}

/* Gives the count of *type that covers the data. The caller frees any type but MPI_BYTE. */
static int describe(struct strided data, MPI_Datatype *type)
{
    struct box_walk walk = box_walk_start(data.box, data.array, data.array);
    int64_t run_bytes = walk.length * data.element_size, stride = data.element_size;

    *type = MPI_BYTE;
    if (walk.runs == 1 && run_bytes < GIB)
        return (int)run_bytes;
    if (run_bytes < GIB)
        MPI_Type_contiguous((int)run_bytes, MPI_BYTE, type);
    else
        *type = run_type(run_bytes);
    for (int dim = data.box->ndims - 1; dim >= 0; stride *= range_size(data.array->at[dim--])) {
        MPI_Datatype inner = *type;

        if (dim >= walk.outer_dims)
            continue;
        MPI_Type_create_hvector((int)range_size(data.box->at[dim]), 1, stride, inner, type);
        MPI_Type_free(&inner);
    }
    MPI_Type_commit(type);
    return 1;
}

static MPI_Request *new_request(struct exchange *exchange, int peer)
{
    PUSH(exchange->arena, exchange->postings, (struct posting){.peer = peer});
    return &exchange->postings.at[exchange->postings.count - 1].request;
}

static void post(struct exchange *exchange, bool sends, int peer, int tag, struct strided data)
{
    char *first = (char *)data.array_start + box_offset(data.array, data.box) * data.element_size;
    MPI_Request *request = new_request(exchange, peer);
    MPI_Datatype type;
    int count = describe(data, &type);

    if (!sends)
        MPI_Irecv(first, count, type, peer, tag, MPI_COMM_WORLD, request);
    else if (exchange->comm->unbuffered)
        MPI_Issend(first, count, type, peer, tag, MPI_COMM_WORLD, request);
    else
        MPI_Isend(first, count, type, peer, tag, MPI_COMM_WORLD, request);
    if (type != MPI_BYTE)
        MPI_Type_free(&type);
}

void exchange_send(struct exchange *exchange, int peer, int tag, struct strided data)
{
    post(exchange, true, peer, tag, data);
}

void exchange_receive(struct exchange *exchange, int peer, int tag, struct strided data)
{
    post(exchange, false, peer, tag, data);
}

void exchange_receive_up_to(struct exchange *exchange, int peer, int tag, struct strided data,
                            bool *is_short)
{
    post(exchange, false, peer, tag, data);

    struct posting *posting = &exchange->postings.at[exchange->postings.count - 1];
    posting->bytes = box_count(data.box) * data.element_size;
    posting->is_short = is_short;
}

bool exchange_test(struct exchange *exchange, int *peer)
{
    for (; exchange->done < exchange->postings.count; exchange->done++) {
        struct posting *posting = &exchange->postings.at[exchange->done];
        MPI_Status status;
        int is_complete, bytes;

        MPI_Test(&posting->request, &is_complete, &status);
        if (!is_complete) {
            *peer = posting->peer;
            return false;
        }
        if (posting->is_short) {
            MPI_Get_count(&status, MPI_BYTE, &bytes);
            *posting->is_short = bytes < posting->bytes;
        }
    }
    exchange->done = exchange->postings.count = 0;
    return true;
}

/* Groups */

struct comm_group *comm_group_open(struct comm *comm, const int *ranks, int count)
{
    struct comm_group *group = NEW(comm->arena, struct comm_group);
    MPI_Group all, members;

    *group = (struct comm_group){
        .comm = comm, .size = count, .tokens = NEW_ARRAY(comm->arena, char, count)};
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Group_incl(all, count, ranks, &members);
    MPI_Comm_create_group(MPI_COMM_WORLD, members, COMM_TAGS, &group->handle);
    MPI_Group_free(&members);
    MPI_Group_free(&all);
    return group;
}

void comm_group_close(struct comm_group *group)
{
    MPI_Comm_free(&group->handle);
}

void comm_group_sum(struct comm_group *group, int *values, int count, const char *what)
{
    reduce(group->comm, values, count, MPI_INT, MPI_SUM, group->handle, what);
}

/* The caller frees it. */
static MPI_Datatype unit_type(struct member_shares shares)
{
    MPI_Datatype type;

    MPI_Type_contiguous((int)shares.unit_bytes, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    return type;
}

void exchange_all_gather(struct exchange *exchange, struct comm_group *group,
                         struct member_shares shares)
{
    MPI_Datatype unit = unit_type(shares);

    MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, shares.start, shares.counts, shares.starts,
                    unit, group->handle, new_request(exchange, WHOLE_GROUP));
    MPI_Type_free(&unit);
}

/* Two buffers may start at one address if either is empty, which MPI would take for aliasing. */
void exchange_all_to_all(struct exchange *exchange, struct comm_group *group,
                         struct member_shares sent, struct member_shares received)
{
    MPI_Datatype unit = unit_type(sent);
    bool sends = false;

    for (int member = 0; member < group->size; member++)
        sends |= sent.counts[member] > 0;
    if (sent.start == received.start)
        *(sends ? &received.start : &sent.start) = group->tokens;
    MPI_Ialltoallv(sent.start, sent.counts, sent.starts, unit, received.start, received.counts,
                   received.starts, unit, group->handle, new_request(exchange, WHOLE_GROUP));
    MPI_Type_free(&unit);
}

void exchange_sum_floats(struct exchange *exchange, struct comm_group *group, const void *addends,
                         void *sums, int count)
{
    MPI_Iallreduce(addends, sums, count, MPI_FLOAT, MPI_SUM, group->handle,
                   new_request(exchange, WHOLE_GROUP));
}

/* A barrier passes word from rank to rank, and so waits for those that are back in a kernel. */
void exchange_meet(struct exchange *exchange, struct comm_group *group)
{
    MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, group->tokens, 1, MPI_BYTE, group->handle,
                   new_request(exchange, WHOLE_GROUP));
}
