/* calls.c: stands in front of each function with which the product starts a transfer. */
#include "calls.h"

#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "comm/comm.h"

static long calls;

void count_call(void)
{
    calls++;
}

#define COUNTED(name, parameters, arguments) \
    int name parameters                      \
    {                                        \
        count_call();                        \
        return P##name arguments;            \
    }

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
COUNTED(MPI_Isend,
        (const void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
         MPI_Request *request),
        (data, count, type, peer, tag, comm, request))
COUNTED(MPI_Issend,
        (const void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
         MPI_Request *request),
        (data, count, type, peer, tag, comm, request))
COUNTED(MPI_Irecv,
        (void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
         MPI_Request *request),
        (data, count, type, peer, tag, comm, request))
COUNTED(MPI_Ibcast,
        (void *data, int count, MPI_Datatype type, int root, MPI_Comm comm, MPI_Request *request),
        (data, count, type, root, comm, request))
COUNTED(MPI_Iallreduce,
        (const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
         MPI_Request *request),
        (from, to, count, type, op, comm, request))
COUNTED(MPI_Iallgather,
        (const void *from, int sent, MPI_Datatype from_type, void *to, int count, MPI_Datatype type,
         MPI_Comm comm, MPI_Request *request),
        (from, sent, from_type, to, count, type, comm, request))
COUNTED(MPI_Iallgatherv,
        (const void *from, int sent, MPI_Datatype from_type, void *to, const int *counts,
         const int *starts, MPI_Datatype type, MPI_Comm comm, MPI_Request *request),
        (from, sent, from_type, to, counts, starts, type, comm, request))
COUNTED(MPI_Ialltoallv,
        (const void *from, const int *sent, const int *from_starts, MPI_Datatype from_type,
         void *to, const int *counts, const int *starts, MPI_Datatype type, MPI_Comm comm,
         MPI_Request *request),
        (from, sent, from_starts, from_type, to, counts, starts, type, comm, request))
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(comm_set_step) __real_comm_set_step, __wrap_comm_set_step;

void __wrap_comm_set_step(struct comm *comm, int64_t step)
{
    const char *folder = getenv("COUNTED_CALLS");
    char path[PATH_MAX];

    __real_comm_set_step(comm, step);
    if (!folder)
        return;
    snprintf(path, sizeof path, "%s/%d", folder, comm_rank(comm));

    FILE *file = fopen(path, "w");
    if (!file || fprintf(file, "%ld\n", calls) < 0 || fclose(file) != 0)
        abort();
    calls = 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */
