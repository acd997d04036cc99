/* nccl.c: nccl.h on NVIDIA's library. */
#include "comm/nccl.h"

#include <nccl.h>
#include <stdlib.h>

#include "os/library.h"

/* clang-format off */
#define FUNCTIONS(X) \
    X(ncclGetUniqueId) X(ncclCommInitRankConfig) X(ncclCommAbort) X(ncclCommGetAsyncError) \
    X(ncclGroupStart) X(ncclGroupEnd) X(ncclSend) X(ncclRecv) X(ncclAllReduce) \
    X(ncclGetErrorString)
/* clang-format on */

static struct {
    FUNCTIONS(FUNCTION_MEMBER)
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
    const struct symbol symbols[] = {FUNCTIONS(FUNCTION_SYMBOL)};

    return library_load("libnccl.so." STRING_OF(NCCL_MAJOR), NCCL_LIBRARY_DIR, symbols,
                        COUNT(symbols), err);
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

/* Unlike ncclCommDestroy, this ends even if a peer has gone. */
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

int nccl_sum_floats(struct nccl_comm *comm, struct gpu_stream *stream, const void *from, void *to,
                    int64_t count, struct error *err)
{
    return check(functions.ncclAllReduce(from, to, (size_t)count, ncclFloat32, ncclSum,
                                         (ncclComm_t)comm, (cudaStream_t)stream),
                 "start an all-reduce", err);
}

int nccl_check(struct nccl_comm *comm, struct error *err)
{
    ncclResult_t result = ncclSuccess;

    TRY(check(functions.ncclCommGetAsyncError((ncclComm_t)comm, &result), "be asked", err));
    return check(result, "finish an exchange", err);
}
