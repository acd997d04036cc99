/* anchor.c: the kernel's links for open descriptors. */
#include "base/anchor.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"

#define LINKS "/proc/self/fd/"
#define REMOVED " (deleted)"

const char *anchor_of(struct arena *arena, int fd)
{
    return arena_printf(arena, LINKS "%d/.", fd);
}

void anchors_resolve(char *text, size_t capacity)
{
    for (char *at = text; (at = strstr(at, LINKS)); at++) {
        char *end = at + strlen(LINKS) + strspn(at + strlen(LINKS), "0123456789");
        char path[PATH_MAX] = "";

        if (!starts_with(end, "/."))
            continue;
        *end = '\0';

        ssize_t length = readlink(at, path, sizeof path - 1);
        *end = '/';
        if (length <= 0)
            continue;
        if (ends_with(path, REMOVED))
            length -= (ssize_t)strlen(REMOVED);
        snprintf(path + length, sizeof path - (size_t)length, "%s", end + strlen("/."));
        snprintf(at, capacity - (size_t)(at - text), "%s", path);
    }
}
