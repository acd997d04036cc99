/* program.h: where the running program lies. */
#ifndef APT_OS_PROGRAM_H
#define APT_OS_PROGRAM_H

#include "base/arena.h"

/* Absolute; the root if /proc does not tell. */
const char *program_folder(struct arena *arena);

#endif
