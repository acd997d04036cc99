/* nccl.c: NCCL on synchronous MPI sends: no buffering, first in and first out for each peer, and a
 * host that blocks at its first exchange with one. */
#include <mpi.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "emulated/emulator.h"

enum { MOST_MEMBERS = 64, MOST_MESSAGES = 512 };
enum { JOINING, CONNECTING, CARRYING, TAGS_PER_COMMUNICATOR };

struct member {
    int rank, card, index;
    char host[32]; /* NCCL_HOSTID */
};

struct ncclComm {
    int size, index, tag;
    int pending; /* groups that are not yet carried */
    struct member members[MOST_MEMBERS];
    bool connected[2][MOST_MEMBERS]; /* by whether it sends, and by peer */
};

struct identity {
    int maker, tag;
};

struct message {
    bool sends;
    int peer, bytes;
    char *device, *host;
};

/* What one ncclGroupEnd or ncclAllReduce launches. */
struct group {
    ncclComm_t comm;
    cudaStream_t stream;
    int count;
    struct message *messages;
    MPI_Request *requests; /* NULL until it runs */
    const float *addend;   /* an all-reduce's own */
    float *sums;
};

/* NOLINTNEXTLINE(readability-redundant-declaration): the header gives no prototypes */
ncclResult_t ncclGroupStart(void), ncclGroupEnd(void);

static struct group open_group;
static int communicators;

/* A real GPU goes on while the host waits for MPI. Not so when kernels skip their waits: whether a
 * forgotten transfer is still under way at the end would then depend on the host's load. */
int MPI_Test(MPI_Request *request, int *flag, MPI_Status *status)
{
    if (communicators > 0 && !is_planted("kernel-wait"))
        streams_advance();
    return PMPI_Test(request, flag, status);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    static int made;
    struct identity id;
    int ranks;

    MPI_Comm_rank(MPI_COMM_WORLD, &id.maker);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    id.tag = COMM_TAGS + 1 + (made++ * ranks + id.maker) * TAGS_PER_COMMUNICATOR;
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
    *c = (struct ncclComm){.size = nranks, .index = rank, .tag = id.tag};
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
    communicators++;
    *comm = c;
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    bool every_transfer_was_awaited = comm->pending == 0;

    REQUIRE(every_transfer_was_awaited);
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

static void post(const struct group *g, const struct message *m, int purpose, MPI_Request *request)
{
    int rank = g->comm->members[m->peer].rank, bytes = purpose == CARRYING ? m->bytes : 0;

    if (m->sends)
        MPI_Issend(m->host, bytes, MPI_BYTE, rank, g->comm->tag + purpose, MPI_COMM_WORLD, request);
    else
        MPI_Irecv(m->host, bytes, MPI_BYTE, rank, g->comm->tag + purpose, MPI_COMM_WORLD, request);
}

static void start(struct group *g)
{
    memory_open();
    REQUIRE((g->requests = calloc((size_t)g->count, sizeof(MPI_Request))));
    for (struct message *m = g->messages; m < g->messages + g->count; m++) {
        REQUIRE((m->host = malloc((size_t)m->bytes)));
        if (m->sends)
            memcpy(m->host, m->device, (size_t)m->bytes);
        post(g, m, CARRYING, &g->requests[m - g->messages]);
    }
}

/* The messages are a send and a receive for each other member, in order. */
static void add_up(const struct group *g)
{
    for (size_t i = 0; i < (size_t)g->messages[0].bytes / sizeof(float); i++) {
        const struct message *received = &g->messages[1];
        float sum = 0;

        for (int member = 0; member < g->comm->size; member++) {
            sum += member == g->comm->index ? g->addend[i] : ((const float *)received->host)[i];
            received += member == g->comm->index ? 0 : 2;
        }
        g->sums[i] = sum;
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
    if (g->sums)
        add_up(g);
    for (struct message *m = g->messages; m < g->messages + g->count; m++) {
        if (m->sends) {
            bool source_was_left_alone =
                g->sums || memcmp(m->host, m->device, (size_t)m->bytes) == 0;

            REQUIRE(source_was_left_alone);
        } else {
            MPI_Get_count(&statuses[m - g->messages], MPI_BYTE, &bytes);
            REQUIRE(bytes == m->bytes);
            if (!g->sums)
                memcpy(m->device, m->host, (size_t)bytes);
        }
        free(m->host);
    }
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

ncclResult_t ncclGroupEnd(void)
{
    MPI_Request greetings[MOST_MESSAGES];
    struct group *g = &open_group;
    int count = 0;

    REQUIRE(g->count > 0);
    for (const struct message *m = g->messages; m < g->messages + g->count; m++)
        if (!g->comm->connected[m->sends][m->peer]) {
            g->comm->connected[m->sends][m->peer] = true;
            post(g, m, CONNECTING, &greetings[count++]);
        }
    for (int i = 0, done = 0; i < count; i += done)
        MPI_Test(&greetings[i], &done, MPI_STATUS_IGNORE);
    g->comm->pending++;
    enqueue(g->stream, carry, g, sizeof *g);
    *g = (struct group){0};
    return ncclSuccess;
}

static ncclResult_t add(struct message m, ncclComm_t comm, cudaStream_t stream)
{
    struct group *g = &open_group;

    REQUIRE(g->messages && g->count < MOST_MESSAGES);
    REQUIRE(g->count == 0 || (g->comm == comm && g->stream == stream));
    REQUIRE(m.peer >= 0 && m.peer < comm->size && m.peer != comm->index);
    REQUIRE(m.bytes > 0 && is_device_memory(m.device, (size_t)m.bytes));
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

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    int bytes = (int)(count * sizeof(float));

    REQUIRE(datatype == ncclFloat32 && op == ncclSum);
    ncclGroupStart();
    for (int peer = 0; peer < comm->size; peer++)
        if (peer != comm->index) {
            add(
                (struct message){
                    .sends = true, .peer = peer, .bytes = bytes, .device = (char *)sendbuff},
                comm, stream);
            add((struct message){.peer = peer, .bytes = bytes, .device = recvbuff}, comm, stream);
        }
    open_group.addend = sendbuff;
    open_group.sums = recvbuff;
    return ncclGroupEnd();
}
