/* no_nccl.c: stands in for nccl.c in a build without NCCL. Only the first two are called. */
#include "comm/nccl.h"

void nccl_set_defaults(bool deterministic)
{
    (void)deterministic;
}

int nccl_load(struct error *err)
{
    return FAIL(err, NOWHERE, "this apt-train was built without NCCL");
}

int nccl_make_id(struct nccl_id *id, struct error *err)
{
    (void)id;
    return nccl_load(err);
}

int nccl_join(const struct nccl_id *id, int size, int index, int most_blocks,
              struct nccl_comm **comm, struct error *err)
{
    (void)id, (void)size, (void)index, (void)most_blocks, (void)comm;
    return nccl_load(err);
}

void nccl_leave(struct nccl_comm *comm)
{
    (void)comm;
}

int nccl_exchange(struct nccl_comm *comm, struct gpu_stream *stream, flat_message_list sends,
                  flat_message_list receives, struct error *err)
{
    (void)comm, (void)stream, (void)sends, (void)receives;
    return nccl_load(err);
}

int nccl_collective(struct nccl_comm *comm, struct gpu_stream *stream, struct flat_collective call,
                    struct error *err)
{
    (void)comm, (void)stream, (void)call;
    return nccl_load(err);
}

int nccl_check(struct nccl_comm *comm, struct error *err)
{
    (void)comm;
    return nccl_load(err);
}
