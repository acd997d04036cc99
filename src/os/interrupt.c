/* interrupt.c: other threads pass the signal on to the one that asked. So tidying never runs beside
 * that thread's work, and the thread's own mask is enough to hold a signal back. */
#include "os/interrupt.h"

#include <pthread.h>

#include "base/base.h"

static const int endings[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGPIPE, SIGALRM,
                              SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};

static struct {
    pthread_t thread;
    tidy_fn *tidy;
    const void *owner;
} asked;

static sigset_t ending_set(void)
{
    sigset_t set;

    sigemptyset(&set);
    for (int i = 0; i < COUNT(endings); i++)
        sigaddset(&set, endings[i]);
    return set;
}

static void end_tidily(int number)
{
    if (!pthread_equal(pthread_self(), asked.thread)) {
        pthread_kill(asked.thread, number);
        return;
    }
    if (asked.tidy)
        asked.tidy(asked.owner);
    signal(number, SIG_DFL);
    raise(number);
}

void interrupt_tidy_with(tidy_fn *tidy, const void *owner)
{
    struct sigaction action = {
        .sa_handler = end_tidily, .sa_mask = ending_set(), .sa_flags = SA_RESTART};
    sigset_t held = interrupt_hold();

    asked.thread = pthread_self();
    asked.tidy = tidy;
    asked.owner = owner;
    for (int i = 0; i < COUNT(endings); i++) {
        struct sigaction before;

        if (sigaction(endings[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(endings[i], &action, NULL);
    }
    interrupt_release(&held);
}

sigset_t interrupt_hold(void)
{
    sigset_t set = ending_set(), before;

    pthread_sigmask(SIG_BLOCK, &set, &before);
    return before;
}

void interrupt_release(const sigset_t *held)
{
    pthread_sigmask(SIG_SETMASK, held, NULL);
}
