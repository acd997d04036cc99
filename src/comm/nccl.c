/* nccl.c: nccl.h on NVIDIA's library. */
#include "comm/nccl.h"

#include <nccl.h>
#include <stdlib.h>

#include "os/library.h"

/* clang-format off */
#define FUNCTIONS(X) \
    X(ncclGetUniqueId) X(ncclCommInitRankConfig) X(ncclCommAbort) X(ncclCommGetAsyncError) \
    X(ncclGroupStart) X(ncclGroupEnd) X(ncclSend) X(ncclRecv) X(ncclAllReduce) \
    X(ncclAllGather) X(ncclReduceScatter) X(ncclGetErrorString)
/* clang-format on */

static struct {
    FUNCTIONS(FUNCTION_MEMBER)
    __typeof__(ncclAllGather) *ncclAlltoAll; /* NULL before NCCL 2.28 */
} functions;

static_assert(sizeof(struct nccl_id) == sizeof(ncclUniqueId), "an id is passed on as bytes");

static int check(ncclResult_t result, const char *what, struct error *err)
{
    if (result == ncclSuccess)
        return 0;
    return FAIL(err, NOWHERE, "NCCL could not %s: %s; NCCL_DEBUG=WARN shows more", what,
                functions.ncclGetErrorString(result));
}

void nccl_set_defaults(bool deterministic)
{
    /* Kernels of different communicators then start in the order of their launches. */
    setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);

    /* An NVSwitch does not promise repeatable sums, and NCCL's tuning may change the algorithm.
     * With only one, the warm-up also makes every connection; else NCCL is to make them at once. */
    if (deterministic) {
        setenv("NCCL_NVLS_ENABLE", "0", 0);
        setenv("NCCL_ALGO", "Ring", 0);
    } else {
        setenv("NCCL_RUNTIME_CONNECT", "0", 0);
    }
}

int nccl_load(struct error *err)
{
    const char *file = "libnccl.so." STRING_OF(NCCL_MAJOR);
    const struct symbol symbols[] = {FUNCTIONS(FUNCTION_SYMBOL)};
    const struct symbol recent[] = {FUNCTION_SYMBOL(ncclAlltoAll)};

    library_load(file, NCCL_LIBRARY_DIR, recent, COUNT(recent), &(struct error){0});
    return library_load(file, NCCL_LIBRARY_DIR, symbols, COUNT(symbols), err);
}

int nccl_make_id(struct nccl_id *id, struct error *err)
{
    return check(functions.ncclGetUniqueId((ncclUniqueId *)id), "start", err);
}

int nccl_join(const struct nccl_id *id, int size, int index, int most_blocks,
              struct nccl_comm **comm, struct error *err)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t joined = NULL;

    config.maxCTAs = most_blocks;
    TRY(check(
        functions.ncclCommInitRankConfig(&joined, size, *(const ncclUniqueId *)id, index, &config),
        "connect the ranks", err));
    *comm = (struct nccl_comm *)joined;
    return 0;
}

/* Unlike ncclCommDestroy, this does not wait for work that a lost peer has left unfinished. */
void nccl_leave(struct nccl_comm *comm)
{
    functions.ncclCommAbort((ncclComm_t)comm);
}

int nccl_exchange(struct nccl_comm *comm, struct gpu_stream *stream, flat_message_list sends,
                  flat_message_list receives, struct error *err)
{
    TRY(check(functions.ncclGroupStart(), "start an exchange", err));
    EACH (message, sends)
        TRY(check(functions.ncclSend(message.data, (size_t)message.bytes, ncclUint8, message.peer,
                                     (ncclComm_t)comm, (cudaStream_t)stream),
                  "send", err));
    EACH (message, receives)
        TRY(check(functions.ncclRecv(message.data, (size_t)message.bytes, ncclUint8, message.peer,
                                     (ncclComm_t)comm, (cudaStream_t)stream),
                  "receive", err));
    return check(functions.ncclGroupEnd(), "start an exchange", err);
}

/* As ncclAlltoAll does it, which takes only equal shares. An empty one is sent all the same, so
 * that no member skips the group. */
static int send_to_all(ncclComm_t comm, cudaStream_t stream, struct flat_collective call,
                       struct error *err)
{
    TRY(check(functions.ncclGroupStart(), "start an all-to-all", err));
    for (int peer = 0; peer < call.members; peer++) {
        size_t sent = (size_t)(call.bytes * (call.sent_counts ? call.sent_counts[peer] : 1));
        size_t received =
            (size_t)(call.bytes * (call.received_counts ? call.received_counts[peer] : 1));

        TRY(check(functions.ncclSend(call.sent, sent, ncclUint8, peer, comm, stream), "send", err));
        TRY(check(functions.ncclRecv(call.received, received, ncclUint8, peer, comm, stream),
                  "receive", err));
        call.sent += sent;
        call.received += received;
    }
    return check(functions.ncclGroupEnd(), "start an all-to-all", err);
}

static ncclResult_t launch(ncclComm_t comm, cudaStream_t stream, struct flat_collective call)
{
    size_t bytes = (size_t)call.bytes, floats = bytes / sizeof(float);

    switch (call.kind) {
    case COLLECTIVE_ALL_REDUCE:
        return functions.ncclAllReduce(call.sent, call.received, floats, ncclFloat32, ncclSum, comm,
                                       stream);
    case COLLECTIVE_REDUCE_SCATTER:
        return functions.ncclReduceScatter(call.sent, call.received, floats, ncclFloat32, ncclSum,
                                           comm, stream);
    case COLLECTIVE_ALL_GATHER:
        return functions.ncclAllGather(call.received + call.own * call.bytes, call.received, bytes,
                                       ncclUint8, comm, stream);
    default:
        return functions.ncclAlltoAll(call.sent, call.received, bytes, ncclUint8, comm, stream);
    }
}

int nccl_collective(struct nccl_comm *comm, struct gpu_stream *stream, struct flat_collective call,
                    struct error *err)
{
    if (call.kind == COLLECTIVE_ALL_TO_ALL && (call.sent_counts || !functions.ncclAlltoAll))
        return send_to_all((ncclComm_t)comm, (cudaStream_t)stream, call, err);
    return check(launch((ncclComm_t)comm, (cudaStream_t)stream, call), "start a collective", err);
}

int nccl_check(struct nccl_comm *comm, struct error *err)
{
    ncclResult_t result = ncclSuccess;

    TRY(check(functions.ncclCommGetAsyncError((ncclComm_t)comm, &result), "be asked", err));
    return check(result, "finish an exchange", err);
}
