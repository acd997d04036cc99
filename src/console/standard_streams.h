/* standard_streams.h: descriptors 0 to 2, and all that is printed to stdout. For standard error,
 * see console.h. */
#ifndef APT_CONSOLE_STANDARD_STREAMS_H
#define APT_CONSOLE_STANDARD_STREAMS_H

#include "base/error.h"

/* Comes before any file is opened, which would take a closed descriptor's number and get the log's
 * text. Using one that was closed still fails. */
int standard_streams_reserve(struct error *err);

/* Until stdout_finish, what is printed to stdout is escaped as escape.h says, but for newlines and
 * tabs. If it `is_data`, that holds only on a terminal, and a file or pipe gets the exact bytes. */
void stdout_start(bool is_data);
/* Fails if any of it could not be written. */
int stdout_finish(struct error *err);

#endif
