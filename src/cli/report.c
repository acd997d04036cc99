/* report.c: apt-train report. */
#include <stdio.h>

#include "cli/cli.h"
#include "os/file.h"
#include "report/lineage.h"
#include "report/page/page.h"
#include "report/say.h"

/* The name guards against a slip that would put the page over a run's own file. */
static int choose_page(struct invocation *call, const char **path)
{
    const struct arguments *a = &call->arguments;

    if (a->paths.count == 0)
        return FAIL(&call->err, NOWHERE, "report needs a run folder, such as runs/NAME");
    if (a->to && !ends_with(a->to, ".html") && !ends_with(a->to, ".htm"))
        return FAIL(&call->err, NOWHERE, "--to is \"%s\"; name a file that ends in .html", a->to);
    *path = a->to ? a->to : path_join(call->arena, a->path, "report.html");
    return 0;
}

static int draw(struct invocation *call, history_list *runs)
{
    const char *path;

    TRY(choose_page(call, &path));
    TRY(lineage_read(call->arena, call->arguments.paths, runs, &call->err));
    for (int i = 0; i < runs->count; i++)
        EACH (notice, runs->at[i].notices)
            say(call->comm, "warning: %s", notice);
    TRY(page_write(call->arena, runs->at, runs->count, path, &call->err));
    puts(path);
    return 0;
}

static enum exit_status run(struct invocation *call)
{
    history_list runs = {0};
    int status = draw(call, &runs);

    for (int i = 0; i < runs.count; i++)
        history_close(&runs.at[i]);
    return status == 0 ? EXIT_DONE : EXIT_REFUSED;
}

const struct command command_report = {
    .name = "report", .options = " to ", .path = PATH_MANY, .run = run, .prints_data = true};
