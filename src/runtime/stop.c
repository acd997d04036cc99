/* stop.c: the signal handler. */
#include "runtime/stop.h"

#include <signal.h>

static volatile sig_atomic_t requested = STOP_NONE;

static void note_request(int number)
{
    if (requested != STOP_INTERRUPT)
        requested = number == SIGINT ? STOP_INTERRUPT : STOP_SIGNAL;
}

void stop_catch_signals(void)
{
    struct sigaction action = {.sa_handler = note_request, .sa_flags = SA_RESTART};

    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    action.sa_flags |= (int)SA_RESETHAND;
    sigaction(SIGINT, &action, NULL);
    signal(SIGPIPE, SIG_IGN); /* Ctrl-C also ends the reader of a piped log */
}

enum stop_reason stop_signalled(void)
{
    return (enum stop_reason)requested;
}

const char *stop_reason_text(enum stop_reason reason)
{
    static const char *const texts[] = {"--stop-at",    "the time limit", "a signal",
                                        "an interrupt", "the STOP file",  "the loss of its folder"};

    return texts[reason];
}
