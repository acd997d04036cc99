/* meter.c: counts the pages of device memory that a kernel reads, and those that it writes, by
 * their faults. That is its traffic if the cache keeps all within a kernel, and nothing between. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "emulated/emulator.h"

static volatile int64_t pages;
static struct sigaction usual;

bool is_metered(void)
{
    return getenv("EMULATED_METER") != NULL;
}

static void count_page(int signal, siginfo_t *fault, void *context)
{
    enum { WRITE_BIT = 2 }; /* of x86's error code */
    bool writes = ((ucontext_t *)context)->uc_mcontext.gregs[REG_ERR] & WRITE_BIT;
    char *page = (char *)fault->si_addr - (uintptr_t)fault->si_addr % PAGE_BYTES;

    pages++;
    if (!is_device_memory(fault->si_addr, 1) ||
        mprotect(page, PAGE_BYTES, writes ? PROT_READ | PROT_WRITE : PROT_READ) != 0)
        sigaction(signal, &usual, NULL); /* and it faults again */
}

void meter_start(void)
{
    const struct sigaction counting = {.sa_sigaction = count_page, .sa_flags = SA_SIGINFO};

    pages = 0;
    memory_close();
    REQUIRE(sigaction(SIGSEGV, &counting, &usual) == 0);
}

void meter_stop(void)
{
    REQUIRE(sigaction(SIGSEGV, &usual, NULL) == 0);
    memory_open(); /* so that all is closed again, as after any kernel */
    tally("bytes", (double)(pages * PAGE_BYTES));
}
