/* launcher.h: what the program that started this one says in the environment. */
#ifndef APT_COMM_LAUNCHER_H
#define APT_COMM_LAUNCHER_H

#include "base/arena.h"
#include "base/error.h"

/* Whether there is a launcher that MPI may be able to talk to. */
bool launcher_is_present(void);
/* This process's rank as its launcher numbers it, known without starting MPI; else 0. */
int launcher_rank(void);

/* For a job that has come out as one rank, in case it was started as one of several. Under another
 * MPI's launcher that is a failure. Others may mean to start separate jobs, so it is a *warning. */
int launcher_check_alone(struct arena *arena, const char **warning, struct error *err);

#endif
