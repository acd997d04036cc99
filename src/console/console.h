/* console.h: standard error as a person reads it: whole lines, and on a terminal a bar below them.
 * A process has one standard error, so this state is not passed around. Use it from one thread.
 * Every line is escaped as escape.h says, so it may quote anything. */
#ifndef APT_CONSOLE_CONSOLE_H
#define APT_CONSOLE_CONSOLE_H

#include "base/base.h"

enum verbosity { VERBOSITY_QUIET = -1, VERBOSITY_NORMAL, VERBOSITY_VERBOSE };

/* Called on the one rank that speaks for the job. On the others, bars draw nothing. */
void console_open(enum verbosity verbosity);
bool console_is_verbose(void);
bool console_is_terminal(void);

/* --quiet drops a line, unless it starts with "warning:" or "note:". */
void console_line(const char *line);
/* Never dropped. It takes the bar away. */
void console_error(const char *line);
/* Never dropped or styled, and for any thread of any rank. */
void console_from_any_rank(const char *line);

/* The caller sets label and total. */
struct bar {
    const char *label; /* "tokenizing" */
    int64_t total;     /* in any unit */
    double started, shown;
};

/* For a task that may turn out long: nothing for its first second, and then its share and the time
 * left, live on a terminal and as lines in a log. It is cheap enough to call for each document. */
void bar_advance(struct bar *bar, int64_t done);
/* Takes the bar off a terminal. */
void bar_end(void);

/* The two halves of bar_advance, for a task with more to tell. A terminal is due ten times a
 * second, and a log ever more seldom. `detail` is ASCII. */
bool bar_is_due(struct bar *bar);
void bar_show(const struct bar *bar, int64_t done, const char *detail);

#endif
