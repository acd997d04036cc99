/* main.c: picks the command, and prints its error, once for the whole job. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "cli/cli.h"
#include "comm/launcher.h"
#include "console/console.h"
#include "console/standard_streams.h"
#include "host/stop.h"
#include "report/say.h"

static bool sets_verbosity(const char *word)
{
    return same_text(word, "-q") || same_text(word, "--quiet") || same_text(word, "-v") ||
           same_text(word, "--verbose");
}

/* *named is NULL if the line starts with an option, which means train. */
static int parse(struct invocation *call, int argc, char **argv, const struct command **named)
{
    int skipped = 1;

    if (argc > 2 && sets_verbosity(argv[1]) && argv[2][0] != '-') {
        char *command = argv[2];

        argv[2] = argv[1];
        argv[1] = command;
    }
    if (argc > skipped && same_text(argv[skipped], "help")) {
        call->arguments.help = true;
        skipped++;
    }
    if (argc > skipped && argv[skipped][0] != '-')
        TRY(command_find(call->arena, argv[skipped++], named, &call->err));
    if (call->arguments.help)
        return 0;
    return arguments_parse(call->arena, *named ? *named : &command_train, argc - skipped,
                           argv + skipped, &call->arguments, &call->err);
}

static enum exit_status answer_question(struct invocation *call, const struct command *named)
{
    if (call->arguments.version)
        puts("apt-train " PACKAGE_VERSION);
    else if (call->arguments.keys)
        help_keys();
    else if (named)
        help_command(call->arena, named);
    else
        help_overview();
    return EXIT_DONE;
}

static void print_error(struct invocation *call)
{
    const struct error *err = &call->err;

    console_error(
        arena_printf(call->arena, "%s%s", err->has_place ? "" : "apt-train: ", err->message));
    if (call->arguments.verbose || getenv("APT_TRAIN_VERBOSE"))
        fprintf(stderr, "  found at %s\n", err->origin);
}

static int check_launch(struct invocation *call, const struct command *command)
{
    const char *warning = NULL;

    if (command->uses_ranks && comm_size(call->comm) == 1)
        TRY(launcher_check_alone(call->arena, &warning, &call->err));
    if (warning)
        say(call->comm, "warning: %s", warning);
    return 0;
}

/* `named` is as parse leaves it. Output that was lost is the failure to tell, if it is the only
 * one. */
static enum exit_status run(struct invocation *call, const struct command *named)
{
    const struct command *command = named ? named : &command_train;
    enum exit_status status = EXIT_REFUSED;
    struct error unwritten;

    stdout_start(command->prints_data);
    if (arguments_ask_question(&call->arguments))
        status = answer_question(call, named);
    else if (check_launch(call, command) == 0)
        status = command->run(call);
    if (stdout_finish(&unwritten) == 0 || status != EXIT_DONE)
        return status;
    call->err = unwritten;
    return EXIT_FAILED;
}

int main(int argc, char **argv)
{
    struct arena arena = {0};
    struct invocation call = {.arena = &arena, .launched = clock_seconds()};
    const struct command *named = NULL;
    bool understood =
        standard_streams_reserve(&call.err) == 0 && parse(&call, argc, argv, &named) == 0;
    bool asks = understood && arguments_ask_question(&call.arguments);
    const struct command *command = named ? named : &command_train;
    enum exit_status status = EXIT_DONE;

    signal(SIGXFSZ, SIG_IGN); /* a file-size limit is then a write error, like a full disk */

    /* With a usage error too, MPI makes the other ranks stay until rank 0 has printed it. */
    bool all_ranks = !understood || (command->uses_ranks && !asks);
    if (understood && !asks && command == &command_train)
        stop_catch_signals(); /* starting MPI may take minutes */
    call.comm = all_ranks ? comm_open(&arena) : comm_alone(&arena);
    call.fetcher = (struct fetcher){.arena = &arena, .comm = call.comm};
    if (comm_rank(call.comm) == 0)
        console_open(call.arguments.quiet     ? VERBOSITY_QUIET
                     : call.arguments.verbose ? VERBOSITY_VERBOSE
                                              : VERBOSITY_NORMAL);
    if (!understood)
        status = EXIT_REFUSED;
    else if (all_ranks || launcher_rank() == 0)
        status = run(&call, named);
    if ((status == EXIT_FAILED || status == EXIT_REFUSED) && comm_rank(call.comm) == 0)
        print_error(&call);
    comm_close(call.comm);
    arena_free(&arena);
    return (int)status;
}
