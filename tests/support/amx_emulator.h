/* amx_emulator.h: AMX for a processor that has only AVX-512. A program that links it wraps
 * cpu_has_amx. The product's own instructions then trap, and a signal handler carries them out. */
#ifndef APT_TESTS_SUPPORT_AMX_EMULATOR_H
#define APT_TESTS_SUPPORT_AMX_EMULATOR_H

#include <stdbool.h>

/* It acts while this is set, or EMULATE_AMX in the environment, unless the real one is there. */
extern bool amx_is_emulated;

#endif
