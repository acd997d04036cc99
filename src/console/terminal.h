/* terminal.h: finds the terminal that a person reads standard error on, if there is one. */
#ifndef APT_CONSOLE_TERMINAL_H
#define APT_CONSOLE_TERMINAL_H

#include "base/base.h"

/* Zeroed, it is a log. */
struct terminal {
    bool present, colour, unicode;
    int fd; /* only to ask for its size; it stays open */
};

struct terminal terminal_find(void);
/* Of any kind, even one that shows no bar. */
bool stdout_is_terminal(void);
/* As it is now, since windows are resized. */
int terminal_columns(const struct terminal *terminal);

#endif
