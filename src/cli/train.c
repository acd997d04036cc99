/* train.c: apt-train train. */
#include "train/train.h"

#include "cli/cli.h"
#include "os/file.h"

/* runs/NAME for NAME.cfg. */
static const char *default_run_folder(struct arena *arena, const char *config_path)
{
    const char *name = path_name(config_path), *dot = strrchr(name, '.');

    return arena_printf(arena, "runs/%.*s",
                        (int)(dot && dot > name ? (size_t)(dot - name) : strlen(name)), name);
}

static int check_arguments(const struct arguments *arguments, struct error *err)
{
    if (arguments->amend && arguments->fresh)
        return FAIL(err, NOWHERE, "--amend goes on with a run and --fresh starts anew; give one");
    if (arguments->out && !*arguments->out)
        return FAIL(err, NOWHERE, "-o is empty; name a folder");
    return 0;
}

static enum exit_status run(struct invocation *call)
{
    const struct arguments *arguments = &call->arguments;
    enum stop_reason reason = STOP_NONE;
    enum exit_status status = EXIT_DONE;
    struct config config;

    stop_catch_signals(); /* again, as some MPI libraries take SIGUSR1 for themselves */
    if (check_arguments(arguments, &call->err) != 0 || invocation_config(call, &config) != 0)
        return EXIT_REFUSED;

    struct training training = {
        .job = {.arena = call->arena, .comm = call->comm, .config = &config},
        .run = arguments->out ? arguments->out : default_run_folder(call->arena, arguments->config),
        .from = arguments->from,
        .base = arguments->base,
        .stop_at = arguments->stop_at,
        .amend = arguments->amend,
        .fresh = arguments->fresh,
        .launched = call->launched,
    };
    if (training_prepare(&training, &call->err) != 0)
        status = exit_status_of_refusal(&call->err);
    else if (training_run(&training, &reason, &call->err) != 0)
        status = EXIT_FAILED;
    else if (reason != STOP_NONE)
        status = exit_status_of_stop(reason);
    training_close(&training);
    return status;
}

const struct command command_train = {
    .name = "train",
    .options = " config set out stop-at amend fresh from base ",
    .path = PATH_NONE,
    .uses_ranks = true,
    .run = run,
};
