/* interrupt.h: tidies up when a signal such as SIGINT, SIGTERM or SIGHUP ends the process. */
#ifndef APT_OS_INTERRUPT_H
#define APT_OS_INTERRUPT_H

#include <signal.h>

/* It runs in a signal handler, so it may neither allocate nor use stdio. */
typedef void tidy_fn(const void *owner);

/* From now on such a signal first calls `tidy`, on the calling thread. NULL calls nothing. Signals
 * that are ignored or caught already stay so. */
void interrupt_tidy_with(tidy_fn *tidy, const void *owner);

/* Between the two, such a signal to this thread waits. */
sigset_t interrupt_hold(void);
void interrupt_release(const sigset_t *held);

#endif
