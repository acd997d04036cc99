/* task.h: work that may go on in a thread of its own. It must make no MPI call. */
#ifndef APT_OS_TASK_H
#define APT_OS_TASK_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"

typedef int task_fn(void *owner, struct error *err);

/* A zeroed task has succeeded. */
struct task {
    task_fn *work;
    void *owner;
    pthread_t thread;
    bool has_thread;
    atomic_bool is_running;
    int status;
    struct error err;
};

/* The work is done before this returns, unless it is for the background and a thread can be had.
 * Until task_wait, what it uses is its own. */
void task_start(struct task *task, task_fn *work, void *owner, bool in_background);
bool task_is_running(const struct task *task);
/* Gives the work's result, and leaves the task zeroed. */
int task_wait(struct task *task, struct error *err);

#endif
