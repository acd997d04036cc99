/* say.c: one line for the whole job. */
#include "report/say.h"

#include <stdarg.h>
#include <stdio.h>

#include "console/console.h"

void say(const struct comm *comm, const char *format, ...)
{
    char line[2048];
    va_list args;

    if (comm_rank(comm) != 0)
        return;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    console_line(line);
}
