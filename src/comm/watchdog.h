/* watchdog.h: the timeout for calls that cannot be polled. MPI and NCCL block while they connect,
 * and a kernel launch blocks once a GPU that hangs, or waits for a lost peer, has a full stream. */
#ifndef APT_COMM_WATCHDOG_H
#define APT_COMM_WATCHDOG_H

#include "comm/comm.h"

struct watchdog;

struct watchdog *watchdog_start(struct arena *arena, struct comm *comm);
void watchdog_stop(struct watchdog *watchdog);

enum { OWN_GPU = -1, NO_PEER = -2 };

/* Ends the process unless this is called again within the timeout. `subject` names what is being
 * exchanged with `peer`, or for OWN_GPU what is awaited; for NO_PEER it is the whole message. It
 * must stay valid; NULL means nothing. */
void watchdog_feed(struct watchdog *watchdog, const char *subject, int peer);

#endif
