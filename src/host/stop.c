/* stop.c: the signal handler. */
#include "host/stop.h"

#include <signal.h>

static _Atomic enum stop_reason requested = STOP_NONE;

void stop_request(enum stop_reason reason)
{
    if (requested < reason)
        requested = reason;
}

static void note_request(int number)
{
    stop_request(number == SIGINT ? STOP_INTERRUPT : STOP_SIGNAL);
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

void stop_release_signals(void)
{
    signal(SIGUSR1, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    signal(SIGINT, SIG_DFL);
    signal(SIGPIPE, SIG_DFL);
    if (requested != STOP_NONE)
        raise(requested == STOP_INTERRUPT ? SIGINT : SIGTERM);
}

enum stop_reason stop_signalled(void)
{
    return requested;
}

bool stop_is_signalled(void)
{
    return requested != STOP_NONE;
}

const char *stop_reason_text(enum stop_reason reason)
{
    static const char *const texts[] = {"--stop-at",    "the time limit", "a signal",
                                        "an interrupt", "the STOP file",  "the loss of its folder"};

    return texts[reason];
}
