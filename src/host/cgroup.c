/* cgroup.c: a limit may stand on the process's own group or on any above it. */
#include "host/cgroup.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "os/file.h"

/* The file's first number, over the second if there is one; INFINITY for "max", -1 or no file. */
static double read_limit(const char *path)
{
    FILE *file = fopen(path, "re");
    char line[64] = "", *rest;

    if (file && !fgets(line, sizeof line, file))
        line[0] = '\0';
    if (file)
        fclose(file);

    double limit = strtod(line, &rest), period = strtod(rest, NULL);
    return limit > 0 ? limit / fmax(period, 1) : INFINITY;
}

/* Lines are ID:CONTROLLERS:PATH, and version 2 lists no controller. */
static const char *own_group(struct arena *arena, const char *root, const char *controller)
{
    FILE *file = fopen(arena_printf(arena, "%s/proc/self/cgroup", root), "re");
    const char *wanted = arena_printf(arena, ",%s,", controller), *group = "/";
    char line[4096];

    while (file && fgets(line, sizeof line, file)) {
        char *rest = line;

        strsep(&rest, ":");

        const char *controllers = strsep(&rest, ":");
        if (rest && rest[0] == '/' && strstr(arena_printf(arena, ",%s,", controllers), wanted))
            group = arena_strdup(arena, strsep(&rest, "\n"));
    }
    if (file)
        fclose(file);
    return group;
}

/* `divisor` names a second file, or is NULL. */
static double lowest_limit(const char *root, const char *controller, const char *name,
                           const char *divisor)
{
    struct arena arena = {0};
    const char *group = own_group(&arena, root, controller);
    double lowest = INFINITY;

    for (bool at_top = false; !at_top; group = path_folder(&arena, group)) {
        const char *folder = arena_printf(&arena, "%s/sys/fs/cgroup/%s%s", root, controller, group);
        double limit = read_limit(path_join(&arena, folder, name));

        if (divisor && isfinite(limit))
            limit /= read_limit(path_join(&arena, folder, divisor));
        lowest = fmin(lowest, limit);
        at_top = same_text(group, "/");
    }
    arena_free(&arena);
    return lowest;
}

double cgroup_memory(const char *root)
{
    return fmin(lowest_limit(root, "", "memory.max", NULL),
                lowest_limit(root, "memory", "memory.limit_in_bytes", NULL));
}

double cgroup_cores(const char *root)
{
    return fmin(lowest_limit(root, "", "cpu.max", NULL),
                lowest_limit(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"));
}
