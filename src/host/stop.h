/* stop.h: requests to save and stop: signals, the STOP file, the clock. */
#ifndef APT_HOST_STOP_H
#define APT_HOST_STOP_H

#include "base/base.h"

/* In rising order of rank. */
enum stop_reason {
    STOP_NONE,
    STOP_TIME_LIMIT, /* these two ask for the job to be run again */
    STOP_SIGNAL,
    STOP_INTERRUPT, /* these two are a person's */
    STOP_FILE,
    STOP_FOLDER_LOST, /* a failure: run_watch.h */
    STOP_REASONS,
};

/* From now on SIGUSR1, SIGTERM and SIGINT are requests. A second SIGINT ends the process. */
void stop_catch_signals(void);
/* From now on they end the process, as does one that has come already. */
void stop_release_signals(void);
/* As if the signal that another rank got had come here too. */
void stop_request(enum stop_reason reason);
/* Any thread may ask. */
enum stop_reason stop_signalled(void);
bool stop_is_signalled(void);

const char *stop_reason_text(enum stop_reason reason);

#endif
