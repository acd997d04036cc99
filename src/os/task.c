/* task.c: task.h on POSIX threads. */
#include "os/task.h"

static void *run(void *argument)
{
    struct task *task = argument;

    task->status = task->work(task->owner, &task->err);
    atomic_store(&task->is_running, false);
    return NULL;
}

void task_start(struct task *task, task_fn *work, void *owner, bool in_background)
{
    *task = (struct task){.work = work, .owner = owner, .is_running = true};
    task->has_thread = in_background && pthread_create(&task->thread, NULL, run, task) == 0;
    if (!task->has_thread)
        run(task);
}

bool task_is_running(const struct task *task)
{
    return atomic_load(&task->is_running);
}

int task_wait(struct task *task, struct error *err)
{
    if (task->has_thread)
        pthread_join(task->thread, NULL);

    int status = task->status;
    if (status != 0)
        *err = task->err;
    *task = (struct task){0};
    return status;
}
