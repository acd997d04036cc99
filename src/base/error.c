/* error.c: formats FILE:LINE: message. */
#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/anchor.h"

void error_set(struct error *err, struct loc loc, const char *file, int line, const char *format,
               ...)
{
    char text[sizeof err->message] = ""; /* a copy: the arguments may include err->message */
    int cause = errno;
    va_list args;

    if (loc.file && loc.line > 0)
        snprintf(text, sizeof text, "%.500s:%d: ", loc.file, loc.line);
    else if (loc.file)
        snprintf(text, sizeof text, "%.500s: ", loc.file);

    size_t used = strlen(text);
    va_start(args, format);
    vsnprintf(text + used, sizeof text - used, format, args);
    va_end(args);
    anchors_resolve(text, sizeof text);
    memcpy(err->message, text, sizeof text);
    err->cause = 0;
    err->has_place = loc.file != NULL;
    snprintf(err->origin, sizeof err->origin, "%s:%d", file, line);
    errno = cause;
}
