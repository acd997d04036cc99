/* main.c: picks the command, and prints its error, once for the whole job. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/console.h"
#include "cli/cli.h"
#include "runtime/stop.h"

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

/* Else the next file to be opened would take a closed one's number, and get the log's text. The
 * stand-in is open for the wrong direction, so that using it still fails. */
static void reserve_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 &&
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd)
            exit(EXIT_REFUSED);
}

int main(int argc, char **argv)
{
    reserve_standard_descriptors();
    signal(SIGXFSZ, SIG_IGN); /* a file-size limit is then a write error, like a full disk */

    struct arena arena = {0};
    struct invocation call = {.arena = &arena, .launched = clock_seconds()};
    const struct command *named = NULL;
    bool understood = parse(&call, argc, argv, &named) == 0;
    bool asks = understood && arguments_ask_question(&call.arguments);
    const struct command *command = named ? named : &command_train;
    enum exit_status status = EXIT_DONE;

    /* With a usage error too, MPI makes the other ranks stay until rank 0 has printed it. */
    bool all_ranks = !understood || (command->uses_ranks && !asks);
    if (understood && !asks && command == &command_train)
        stop_catch_signals(); /* starting MPI may take minutes */
    call.comm = all_ranks ? comm_open(&arena) : comm_alone(&arena);
    if (comm_rank(call.comm) == 0)
        console_open(call.arguments.quiet     ? VERBOSITY_QUIET
                     : call.arguments.verbose ? VERBOSITY_VERBOSE
                                              : VERBOSITY_NORMAL);
    if (!understood)
        status = EXIT_REFUSED;
    else if (all_ranks || comm_launched_rank() == 0)
        status = asks ? answer_question(&call, named) : command->run(&call);
    if (status == EXIT_DONE && (fflush(stdout) != 0 || ferror(stdout))) {
        error_set(&call.err, NOWHERE, __FILE__, __LINE__, "cannot write to standard output");
        status = EXIT_FAILED;
    }
    if ((status == EXIT_FAILED || status == EXIT_REFUSED) && comm_rank(call.comm) == 0)
        print_error(&call);
    comm_close(call.comm);
    arena_free(&arena);
    return (int)status;
}
