/* measure.h: describes the machine at hand, by timing it. */
#ifndef APT_SELFTEST_MEASURE_H
#define APT_SELFTEST_MEASURE_H

#include "comm/comm.h"
#include "cost/machine.h"

/* Collective; rank 0's result is the one to keep. All ranks work at once, as in a job. What needs
 * more ranks or nodes than there are is taken from the built-in description. */
int measure_machine(struct arena *arena, struct comm *comm, enum device device,
                    struct machine *machine, struct error *err);

#endif
