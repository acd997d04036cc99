/* watchdog.c: a thread that sleeps. It may not call MPI, so it leaves the other ranks to the
 * launcher, which ends a job when one rank exits. */
#include "comm/watchdog.h"

#include <pthread.h>
#include <unistd.h>

#include "base/clock.h"
#include "console/console.h"

struct watchdog {
    struct comm *comm;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t stopping;
    bool stopped;
    double fed; /* clock time */
    const char *subject;
    int peer;
};

static const char *last_words(struct arena *arena, const struct watchdog *w)
{
    if (w->peer == NO_PEER)
        return w->subject;
    return comm_timeout_message(
        arena, w->comm,
        w->peer == OWN_GPU
            ? arena_printf(arena, "the GPU to %s", w->subject)
            : arena_printf(arena, "rank %d or another to exchange %s", w->peer, w->subject));
}

static void *watch(void *argument)
{
    const double grace = 2; /* seconds, so that a rank that can still poll speaks first */
    struct watchdog *w = argument;

    pthread_mutex_lock(&w->lock);
    while (!w->stopped) {
        if (w->subject && clock_seconds() - w->fed > comm_timeout(w->comm) + grace) {
            struct arena arena = {0};

            console_from_any_rank(last_words(&arena, w));
            _exit(1);
        }
        pthread_cond_timedwait(&w->stopping, &w->lock,
                               &(struct timespec){.tv_sec = time(NULL) + 2});
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

struct watchdog *watchdog_start(struct arena *arena, struct comm *comm)
{
    struct watchdog *w = NEW(arena, struct watchdog);

    w->comm = comm;
    pthread_mutex_init(&w->lock, NULL);
    pthread_cond_init(&w->stopping, NULL);
    if (pthread_create(&w->thread, NULL, watch, w) != 0)
        comm_abort(comm, "apt-train: cannot start a thread; raise the limit on processes");
    return w;
}

void watchdog_stop(struct watchdog *w)
{
    pthread_mutex_lock(&w->lock);
    w->stopped = true;
    pthread_cond_signal(&w->stopping);
    pthread_mutex_unlock(&w->lock);
    pthread_join(w->thread, NULL);
}

void watchdog_feed(struct watchdog *w, const char *subject, int peer)
{
    pthread_mutex_lock(&w->lock);
    w->fed = clock_seconds();
    w->subject = subject;
    w->peer = peer;
    pthread_mutex_unlock(&w->lock);
}
