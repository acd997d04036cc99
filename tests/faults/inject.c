/*
 * inject.c: linked with the product to make apt-train-faulty. The linker routes some calls through
 * here, and the last rank suffers what the environment asks for:
 *
 *   FAULT_KILL=N      it is killed at the Nth change to the disk, of the training loop or an export
 *   FAULT_FAIL=N      that change fails instead, as on a full disk
 *   FAULT_RUN=N       the shell runs FAULT_COMMAND just before that change
 *   FAULT_OPENING=N   or just after its Nth reading of a manifest
 *   FAULT_LOADING=1   or once it has opened its weights, and before any rank reads them
 *   FAULT_FULL=1      the disk has no free block at the start
 *   FAULT_SLOW=N      no tensor is written before it has made N updates
 *   FAULT_FLIP=N      after its Nth update, a bit flips in its piece of FAULT_PARAMETER
 *   FAULT_FREEZE=N    it freezes after its Nth update, from when on the timeout is 2 s
 *   FAULT_SIGNAL=N    it gets SIGUSR1 in its Nth batch of validation
 *
 * With FAULT_LOG=PATH, every rank appends its process id and the name of each tensor file it opens.
 */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "export/gguf/gguf.h"
#include "job/optimizer.h"
#include "os/output.h"
#include "train/train.h"

static bool is_victim;
static atomic_long changes, manifests, updates, validation_batches;

static long number_in(const char *name)
{
    const char *number = getenv(name);

    return number ? strtol(number, NULL, 10) : 0;
}

/* 0 if that fault is not this rank's. */
static long asked(const char *name)
{
    return is_victim ? number_in(name) : 0;
}

static void run_command(void)
{
    const char *command = getenv("FAULT_COMMAND");

    if (!command || system(command) != 0) /* NOLINT(cert-env33-c) */
        abort();
}

static bool change_fails(void)
{
    long number = is_victim ? ++changes : -1;

    if (number == asked("FAULT_KILL"))
        raise(SIGKILL);
    if (number == asked("FAULT_RUN"))
        run_command();
    if (number != asked("FAULT_FAIL"))
        return false;
    errno = ENOSPC;
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define WRAP(name, ...)                            \
    __typeof__(name) __real_##name, __wrap_##name; \
    __VA_ARGS__

WRAP(write, ssize_t __wrap_write(int fd, const void *data, size_t bytes))
{
    return change_fails() ? -1 : __real_write(fd, data, bytes);
}

WRAP(fsync, int __wrap_fsync(int fd))
{
    if (number_in("FAULT_FREEZE"))
        return 0; /* a slow disk would look like a second frozen rank */
    return change_fails() ? -1 : __real_fsync(fd);
}

WRAP(rename, int __wrap_rename(const char *from, const char *to))
{
    return change_fails() ? -1 : __real_rename(from, to);
}

WRAP(mkdir, int __wrap_mkdir(const char *path, mode_t mode))
{
    return change_fails() ? -1 : __real_mkdir(path, mode);
}

WRAP(unlink, int __wrap_unlink(const char *path))
{
    return change_fails() ? -1 : __real_unlink(path);
}

WRAP(rmdir, int __wrap_rmdir(const char *path))
{
    return change_fails() ? -1 : __real_rmdir(path);
}

WRAP(statvfs, int __wrap_statvfs(const char *path, struct statvfs *disk))
{
    int status = __real_statvfs(path, disk);

    if (getenv("FAULT_FULL"))
        disk->f_bavail = 0;
    return status;
}

WRAP(training_run,
     int __wrap_training_run(struct training *t, enum stop_reason *reason, struct error *err))
{
    is_victim = comm_rank(t->job.comm) == comm_size(t->job.comm) - 1;
    return __real_training_run(t, reason, err);
}

WRAP(output_open_folder,
     int __wrap_output_open_folder(struct output *output, const char *folder, struct error *err))
{
    is_victim = true;
    return __real_output_open_folder(output, folder, err);
}

WRAP(gguf_prepare, int __wrap_gguf_prepare(struct gguf_export *export, struct error *err))
{
    is_victim = true;
    return __real_gguf_prepare(export, err);
}

WRAP(manifest_read,
     int __wrap_manifest_read(struct arena *arena, const char *folder, struct manifest *manifest,
                              bool *too_new, struct error *err))
{
    int status = __real_manifest_read(arena, folder, manifest, too_new, err);

    if (++manifests == number_in("FAULT_OPENING"))
        run_command();
    return status;
}

WRAP(job_start, int __wrap_job_start(struct job *job, struct error *err))
{
    if (getenv("FAULT_LOADING") && comm_rank(job->comm) == comm_size(job->comm) - 1)
        run_command();
    return __real_job_start(job, err);
}

WRAP(file_hold, int __wrap_file_hold(struct arena *arena, const char *path, struct loc named_at,
                                     struct held_file **file, struct error *err))
{
    const char *name = getenv("FAULT_LOG");
    FILE *log = name ? fopen(name, "ae") : NULL;

    if (log) {
        fprintf(log, "%d %s\n", getpid(), path_name(path));
        fclose(log);
    }
    return __real_file_hold(arena, path, named_at, file, err);
}

WRAP(safetensors_write,
     int __wrap_safetensors_write(const char *path, const struct tensor_to_save *tensors, int count,
                                  struct file_digest *digest, struct error *err))
{
    while (updates < asked("FAULT_SLOW"))
        usleep(1000);
    return __real_safetensors_write(path, tensors, count, digest, err);
}

WRAP(optimizer_update, void __wrap_optimizer_update(struct executor *executor, int64_t *counts,
                                                    double lr, double scale))
{
    const char *name = getenv("FAULT_PARAMETER");

    __real_optimizer_update(executor, counts, lr, scale);
    if (++updates == number_in("FAULT_FREEZE"))
        comm_set_timeout(executor->transfers.comm, 2);
    if (updates == asked("FAULT_FREEZE"))
        raise(SIGSTOP);
    if (updates != asked("FAULT_FLIP"))
        return;
    EACH (kept, executor->plan->graph->persistent) {
        struct tensor piece = executor_tensor(executor, kept.value);

        if (tensor_count(&piece) > 0 && name && same_text(kept.value->name, name))
            *(char *)piece.data ^= 1;
    }
}

WRAP(executor_run,
     void __wrap_executor_run(struct executor *executor, enum pass pass, const struct batch *batch))
{
    if (pass == PASS_FORWARD && ++validation_batches == asked("FAULT_SIGNAL"))
        raise(SIGUSR1);
    __real_executor_run(executor, pass, batch);
}
/* NOLINTEND(bugprone-reserved-identifier) */
