/* windows.h: memory that the ranks of a node share. A rank's window is cut into an outbox for each
 * of its neighbours, the node's other ranks that have one. It maps only those and the ones meant
 * for it, so twice its window is the most that becomes resident.
 *
 * They are not MPI's windows, which are files in /dev/shm, made by a call that has no deadline. */
#ifndef APT_COMM_WINDOWS_H
#define APT_COMM_WINDOWS_H

#include "comm/comm.h"
#include "comm/outbox.h"

struct neighbour {
    int rank;
    struct outbox to, from;
};

struct windows {
    int rank, bytes; /* its own */
    LIST(struct neighbour) neighbours;
};

/* Collective. A rank that asks for 0 bytes is nobody's neighbour. If any rank of a node cannot
 * share memory, no rank there has neighbours, and one prints a note. */
struct windows windows_open(struct arena *arena, struct comm *comm, int bytes);
void windows_close(struct windows *windows);
/* NULL if that rank is no neighbour. */
const struct neighbour *windows_neighbour(const struct windows *windows, int rank);

/* Memory that all members of a group map whole, for their collectives: two halves, each with a row
 * for every member to write. */
struct group_window {
    char *memory; /* NULL if it has none */
    int64_t row_bytes, half_bytes;
};

/* Collective over the group, whose ranks are those. It gets a window if all are neighbours. Each
 * member's part is as large as the first one's own window. */
struct group_window group_window_open(const struct windows *windows, struct comm_group *group,
                                      const int *ranks, int count);
void group_window_close(struct group_window *window);

#endif
