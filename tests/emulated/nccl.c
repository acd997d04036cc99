/* nccl.c: NCCL on synchronous MPI sends, with no buffering, and first in and first out for each
 * peer. As in NVIDIA's:
 *
 * - A connection is made at its first use, for which the host waits for the peer. Sends, rings and
 *   trees each have their own. With NCCL_RUNTIME_CONNECT=0 the last two are made on joining.
 * - A sum goes round a ring, and ends at the member whose share it is in. Each of two channels has
 *   a ring of its own. Unless NCCL_ALGO is Ring, the order also changes from run to run.
 * - An abort waits for all members.
 *
 * A group with a send and a receive for each member, the rank itself too, is how NCCL's manual has
 * an all-to-all written, and counts as one call.
 */
#include <mpi.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm/comm.h"
#include "emulated/emulator.h"
#include "faults/calls.h"

enum { MOST_MEMBERS = 64, MOST_MESSAGES = 512 };
enum { JOINING, CONNECTING, CARRYING, LEAVING, TAGS_PER_COMMUNICATOR };
enum algorithm { POINT_TO_POINT, RING, TREE, ALGORITHMS };

struct member {
    int rank, card, index;
    char host[32]; /* NCCL_HOSTID */
};

struct ncclComm {
    int size, index, tag, chance;
    int pending; /* groups that are not yet carried */
    struct member members[MOST_MEMBERS];
    bool connected[ALGORITHMS][2][MOST_MEMBERS]; /* then by whether it sends, and by peer */
};

struct identity {
    int maker, tag, chance;
};

struct message {
    bool sends;
    int peer, bytes;
    char *device, *host;
};

/* What one ncclGroupEnd or collective launches. */
struct group {
    ncclComm_t comm;
    cudaStream_t stream;
    int count;
    struct message *messages;
    MPI_Request *requests; /* NULL until it runs */
    /* What the member keeps of its own: `bytes` to copy, or an addend of as many. */
    const char *own;
    char *result;
    int bytes;
    bool sums, has_all_shares;
};

/* NOLINTNEXTLINE(readability-redundant-declaration): the header gives no prototypes */
ncclResult_t ncclGroupStart(void), ncclGroupEnd(void);

static struct group open_group;
static int communicators;
static bool has_carried_data; /* more than a warm-up's float */

static bool variable_is(const char *name, const char *value)
{
    const char *set = getenv(name);

    return set && strcmp(set, value) == 0;
}

/* A real GPU goes on while the host waits for MPI. Not so when kernels skip their waits: whether a
 * forgotten transfer is still under way at the end would then depend on the host's load. */
int MPI_Test(MPI_Request *request, int *flag, MPI_Status *status)
{
    if (communicators > 0 && !is_planted("kernel-wait"))
        streams_advance();
    return PMPI_Test(request, flag, status);
}

/* PMPI's calls are not counted as the product's. */
static void post(ncclComm_t comm, const struct message *m, int purpose, MPI_Request *request)
{
    int rank = comm->members[m->peer].rank, bytes = purpose == CARRYING ? m->bytes : 0;

    if (m->sends)
        PMPI_Issend(m->host, bytes, MPI_BYTE, rank, comm->tag + purpose, MPI_COMM_WORLD, request);
    else
        PMPI_Irecv(m->host, bytes, MPI_BYTE, rank, comm->tag + purpose, MPI_COMM_WORLD, request);
}

static void await_all(MPI_Request *requests, int count)
{
    for (int i = 0, done = 0; i < count; i += done) {
        MPI_Test(&requests[i], &done, MPI_STATUS_IGNORE);
        if (!done)
            nap();
    }
}

static void connect_for(ncclComm_t comm, enum algorithm algorithm, const struct message *messages,
                        int count)
{
    MPI_Request greetings[MOST_MESSAGES];
    int made = 0;

    for (const struct message *m = messages; m < messages + count; m++)
        if (m->peer != comm->index && !comm->connected[algorithm][m->sends][m->peer]) {
            comm->connected[algorithm][m->sends][m->peer] = true;
            post(comm, m, CONNECTING, &greetings[made++]);
        }
    await_all(greetings, made);
    if (made > 0)
        tally(has_carried_data ? "late_connections" : "connections", made);
}

/* Both channels' neighbours. A tree has as many. */
static void connect_neighbours(ncclComm_t comm, enum algorithm algorithm)
{
    int next = (comm->index + 1) % comm->size, last = (comm->index + comm->size - 1) % comm->size;
    const struct message ways[] = {{.sends = true, .peer = next},
                                   {.peer = last},
                                   {.sends = true, .peer = last},
                                   {.peer = next}};

    connect_for(comm, algorithm, ways, COUNT(ways));
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    static int made;
    struct identity id;
    int ranks;

    MPI_Comm_rank(MPI_COMM_WORLD, &id.maker);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    id.tag = COMM_TAGS + 1 + (made++ * ranks + id.maker) * TAGS_PER_COMMUNICATOR;
    id.chance = variable_is("NCCL_ALGO", "Ring") ? 0 : getpid();
    memcpy(uniqueId, &id, sizeof id);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    struct member own = {.card = current_card(), .index = rank}, other;
    struct ncclComm *c = calloc(1, sizeof *c);
    struct identity id;

    memcpy(&id, &commId, sizeof id);
    snprintf(own.host, sizeof own.host, "%s", getenv("NCCL_HOSTID") ? getenv("NCCL_HOSTID") : "");
    REQUIRE(config->size == sizeof *config && config->maxCTAs > 0);
    REQUIRE(c && id.tag > COMM_TAGS && rank >= 0 && rank < nranks && nranks <= MOST_MEMBERS);
    MPI_Comm_rank(MPI_COMM_WORLD, &own.rank);
    *c = (struct ncclComm){.size = nranks, .index = rank, .tag = id.tag, .chance = id.chance};
    c->members[rank] = own;
    if (own.rank != id.maker) {
        MPI_Sendrecv(&own, sizeof own, MPI_BYTE, id.maker, id.tag + JOINING, c->members,
                     sizeof c->members, MPI_BYTE, id.maker, id.tag + JOINING, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    } else {
        for (int i = 1; i < nranks; i++) {
            MPI_Recv(&other, sizeof other, MPI_BYTE, MPI_ANY_SOURCE, id.tag + JOINING,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            c->members[other.index] = other;
        }
        for (int i = 0; i < nranks; i++)
            if (i != rank)
                MPI_Send(c->members, sizeof c->members, MPI_BYTE, c->members[i].rank,
                         id.tag + JOINING, MPI_COMM_WORLD);
    }
    for (int i = 0; i < nranks; i++)
        REQUIRE(c->members[i].index == i && (i == rank || c->members[i].card != own.card ||
                                             strcmp(c->members[i].host, own.host) != 0));
    for (enum algorithm a = RING; a < ALGORITHMS && variable_is("NCCL_RUNTIME_CONNECT", "0"); a++)
        connect_neighbours(c, a);
    communicators++;
    *comm = c;
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    bool every_transfer_was_awaited = comm->pending == 0;
    bool slips_away = is_planted("abort") && comm->index == comm->size - 1;
    MPI_Request farewells[2 * MOST_MEMBERS];
    int count = 0;

    REQUIRE(every_transfer_was_awaited);
    for (int i = 0; i < 2 * comm->size && !slips_away; i++)
        if (i / 2 != comm->index)
            post(comm, &(struct message){.sends = i % 2, .peer = i / 2}, LEAVING,
                 &farewells[count++]);
    await_all(farewells, count);
    has_carried_data = false;
    communicators--;
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    REQUIRE(comm);
    *asyncError = ncclSuccess;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclSuccess ? "success" : "an emulated error";
}

static void start(struct group *g)
{
    memory_open();
    REQUIRE((g->requests = calloc((size_t)g->count, sizeof(MPI_Request))));
    for (struct message *m = g->messages; m < g->messages + g->count; m++) {
        REQUIRE((m->host = malloc((size_t)MAX(m->bytes, 1))));
        if (m->sends)
            memcpy(m->host, m->device, (size_t)m->bytes);
        post(g->comm, m, CARRYING, &g->requests[m - g->messages]);
    }
}

/* The messages are a send and a receive for each other member, in order. */
static const float *addend_of(const struct group *g, int member)
{
    if (member == g->comm->index)
        return (const float *)g->own;
    return (const float *)g->messages[2 * (member - (member > g->comm->index)) + 1].host;
}

static void add_up(const struct group *g)
{
    int size = g->comm->size;
    int64_t count = g->bytes / (int)sizeof(float);

    for (int64_t i = 0; i < count; i++) {
        int step = 2 * i < count ? 1 : size - 1; /* by channel */
        int owner = g->has_all_shares ? (int)(2 * i * size / count % size) : g->comm->index;
        int member = (owner + g->comm->chance) % size;
        float sum = 0;

        for (int hop = 0; hop < size; hop++) {
            member = (member + step) % size;
            sum += addend_of(g, member)[i];
        }
        ((float *)g->result)[i] = sum;
    }
}

static bool carry(void *payload)
{
    struct group *g = payload;
    MPI_Status statuses[MOST_MESSAGES];
    int is_complete, bytes;

    if (!g->requests)
        start(g);
    MPI_Testall(g->count, g->requests, &is_complete, statuses);
    if (!is_complete)
        return false;
    memory_open();
    for (struct message *m = g->messages; m < g->messages + g->count; m++) {
        if (m->sends) {
            bool source_was_left_alone = memcmp(m->host, m->device, (size_t)m->bytes) == 0;

            REQUIRE(source_was_left_alone);
        } else {
            MPI_Get_count(&statuses[m - g->messages], MPI_BYTE, &bytes);
            REQUIRE(bytes == m->bytes);
            if (!g->sums)
                memcpy(m->device, m->host, (size_t)bytes);
        }
    }
    if (g->sums)
        add_up(g);
    else if (g->result)
        memmove(g->result, g->own, (size_t)g->bytes);
    for (int i = 0; i < g->count; i++)
        free(g->messages[i].host);
    free(g->messages);
    free(g->requests);
    g->comm->pending--;
    return true;
}

ncclResult_t ncclGroupStart(void)
{
    REQUIRE(!open_group.messages);
    REQUIRE((open_group.messages = calloc(MOST_MESSAGES, sizeof *open_group.messages)));
    return ncclSuccess;
}

static ncclResult_t launch(enum algorithm algorithm)
{
    struct group *g = &open_group;

    REQUIRE(g->count > 0);
    has_carried_data |= g->messages[0].bytes > (int)sizeof(float);
    if (algorithm == POINT_TO_POINT)
        connect_for(g->comm, algorithm, g->messages, g->count);
    else
        connect_neighbours(g->comm, algorithm);
    g->comm->pending++;
    enqueue(g->stream, carry, g, sizeof *g);
    *g = (struct group){0};
    return ncclSuccess;
}

static bool is_all_to_all(const struct group *g)
{
    bool is_listed[2][MOST_MEMBERS] = {0};
    int distinct = 0;

    for (const struct message *m = g->messages; m < g->messages + g->count; m++) {
        distinct += !is_listed[m->sends][m->peer];
        is_listed[m->sends][m->peer] = true;
    }
    return distinct == g->count && distinct == 2 * g->comm->size;
}

ncclResult_t ncclGroupEnd(void)
{
    REQUIRE(open_group.count > 0);
    for (int calls = is_all_to_all(&open_group) ? 1 : open_group.count; calls > 0; calls--)
        count_call();
    return launch(POINT_TO_POINT);
}

static ncclResult_t add(struct message m, ncclComm_t comm, cudaStream_t stream)
{
    struct group *g = &open_group;

    REQUIRE(g->messages && g->count < MOST_MESSAGES);
    REQUIRE(g->count == 0 || (g->comm == comm && g->stream == stream));
    REQUIRE(m.peer >= 0 && m.peer < comm->size);
    REQUIRE(m.bytes == 0 || is_device_memory(m.device, (size_t)m.bytes));
    g->comm = comm;
    g->stream = stream;
    g->messages[g->count++] = m;
    return ncclSuccess;
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    struct message m = {
        .sends = true, .peer = peer, .bytes = (int)count, .device = (char *)sendbuff};

    REQUIRE(datatype == ncclUint8);
    if (count > sizeof(float) && comm->index == 0 && is_planted("send"))
        add(m, comm, stream);
    return add(m, comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    REQUIRE(datatype == ncclUint8);
    return add((struct message){.peer = peer, .bytes = (int)count, .device = recvbuff}, comm,
               stream);
}

/* Collectives */

/* One share, or one for each member. */
struct buffer {
    char *start;
    bool is_one;
};

static char *share_in(struct buffer buffer, int member, size_t bytes)
{
    return buffer.start + (buffer.is_one ? 0 : (size_t)member * bytes);
}

/* The buffers must be apart, or lie just as the manual has it for working in place. */
static void open_collective(struct buffer sent, struct buffer received, size_t bytes,
                            ncclComm_t comm, cudaStream_t stream)
{
    char *own = share_in(sent, comm->index, bytes),
         *result = share_in(received, comm->index, bytes);
    bool are_apart = share_in(sent, comm->size - 1, bytes) + bytes <= received.start ||
                     share_in(received, comm->size - 1, bytes) + bytes <= sent.start;
    bool is_in_place = own == result && (sent.is_one || received.is_one);

    count_call();
    REQUIRE(bytes > 0);
    REQUIRE(are_apart || is_in_place);
    REQUIRE(is_device_memory(own, bytes) && is_device_memory(result, bytes));
    ncclGroupStart();
    for (int i = 0; i < 2 * comm->size; i++)
        if (i / 2 != comm->index)
            add((struct message){.sends = i % 2 == 0,
                                 .peer = i / 2,
                                 .bytes = (int)bytes,
                                 .device = share_in(i % 2 ? received : sent, i / 2, bytes)},
                comm, stream);
    open_group.own = own;
    open_group.result = result;
    open_group.bytes = (int)bytes;
    open_group.sums = received.is_one;
    open_group.has_all_shares = sent.is_one;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    const size_t most_for_tree = 64;

    REQUIRE(datatype == ncclFloat32 && op == ncclSum);
    open_collective((struct buffer){(char *)sendbuff, true}, (struct buffer){recvbuff, true},
                    count * sizeof(float), comm, stream);
    return launch(count > most_for_tree || variable_is("NCCL_ALGO", "Ring") ? RING : TREE);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream)
{
    REQUIRE(datatype == ncclFloat32 && op == ncclSum);
    open_collective((struct buffer){(char *)sendbuff, false}, (struct buffer){recvbuff, true},
                    recvcount * sizeof(float), comm, stream);
    return launch(RING);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    REQUIRE(datatype == ncclUint8);
    open_collective((struct buffer){(char *)sendbuff, true}, (struct buffer){recvbuff, false},
                    sendcount, comm, stream);
    return launch(RING);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
ncclResult_t ncclAlltoAll(const void *sendbuff, void *recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    REQUIRE(datatype == ncclUint8);
    open_collective((struct buffer){(char *)sendbuff, false}, (struct buffer){recvbuff, false},
                    count, comm, stream);
    return launch(POINT_TO_POINT);
}
#endif
