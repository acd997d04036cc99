/* lineage.c: follows each record's parent, and adds up what was spent before a branch began. */
#include "report/lineage.h"

#include "os/file.h"
#include "text/json_text.h"

enum { MOST_PARENTS = 16 }; /* beyond the folders asked for */

struct fork {
    const char *folder; /* the parent's; NULL if the run is no branch */
    int64_t step;
};

/* The record has a full path. A neighbour is named as the user named the branch. */
static const char *short_name(struct arena *arena, const char *branch, const char *parent)
{
    const char *neighbour = path_join(arena, path_folder(arena, branch), path_name(parent));

    return same_text(path_resolved(arena, neighbour), parent) ? neighbour : parent;
}

static struct fork fork_of(struct arena *arena, const struct history *run)
{
    const json_t *parent = json_object_get(run->record, RECORD_PARENT);

    return (struct fork){.folder = json_lossless_text(arena, json_object_get(parent, "folder")),
                         .step = json_integer_value(json_object_get(parent, "step"))};
}

static int find_or_read(struct arena *arena, const char *folder, history_list *runs,
                        const struct history **found, struct error *err)
{
    for (*found = runs->at; *found < runs->at + runs->count; ++*found)
        if (same_text(path_resolved(arena, (*found)->folder), path_resolved(arena, folder)))
            return 0;
    if (runs->count == runs->capacity)
        return FAIL(err, IN_FILE(folder), "at most %d parents are added unasked", MOST_PARENTS);
    if (history_read(arena, folder, &runs->at[runs->count], err) != 0) {
        history_close(&runs->at[runs->count]);
        memset(&runs->at[runs->count], 0, sizeof *runs->at);
        return -1;
    }
    runs->count++;
    return 0;
}

static int join_parent(struct arena *arena, struct fork fork, struct history *run,
                       history_list *runs, struct error *err)
{
    TRY(history_spent_by(arena, fork.folder, fork.step, &run->before, err));
    TRY(find_or_read(arena, short_name(arena, run->folder, fork.folder), runs, &run->parent, err));
    run->branch_step = fork.step;
    return 0;
}

/* Steps must fall from each branch to the next, so that records that name each other end too. */
static struct spent spent_before(const struct history *run)
{
    struct spent all = run->before;

    for (; run->parent && run->parent->branch_step < run->branch_step; run = run->parent)
        all = spent_sum(all, run->parent->before);
    return all;
}

int lineage_read(struct arena *arena, name_list folders, history_list *runs, struct error *err)
{
    runs->capacity = folders.count + MOST_PARENTS;
    runs->at = NEW_ARRAY(arena, struct history, runs->capacity);
    EACH (folder, folders)
        TRY(history_read(arena, folder, &runs->at[runs->count++], err));
    for (struct history *run = runs->at; run < runs->at + runs->count; run++) {
        struct fork fork = fork_of(arena, run);

        if (fork.folder && join_parent(arena, fork, run, runs, err) != 0)
            PUSH(arena, run->notices,
                 arena_printf(arena, "%s is drawn without its parent: %s", run->folder,
                              err->message));
    }

    struct spent *before = NEW_ARRAY(arena, struct spent, runs->count);
    for (int i = 0; i < runs->count; i++)
        before[i] = spent_before(&runs->at[i]);
    for (int i = 0; i < runs->count; i++)
        runs->at[i].before = before[i];
    return 0;
}
