/* fixture.h: run files as text, turned into settings, plans and running jobs. */
#ifndef APT_TESTS_SUPPORT_FIXTURE_H
#define APT_TESTS_SUPPORT_FIXTURE_H

#include "job/feed.h"

/* Holds all that a test allocates, and a temporary folder that run files are read from. */
struct fixture {
    struct arena arena;
    struct error err;
    const char *folder;
    uint64_t draws;
    LIST(struct job *) jobs;
};

void fixture_open(struct fixture *f);
void fixture_close(struct fixture *f);
/* Closes the jobs and frees the arena, and keeps the folder. */
void fixture_reset(struct fixture *f);

/* Gives the path. */
const char *fixture_write(struct fixture *f, const char *name, const void *data, int64_t bytes);
/* tokens.u16: `count` random ids below `vocab`. */
void fixture_write_tokens(struct fixture *f, int count, int vocab);

/* Repeatable: the sequence depends on f->draws alone. */
int draw_int(struct fixture *f, int lowest, int highest);
float draw_real(struct fixture *f); /* in [-1, 1) */

/* `settings` are KEY=VALUE words between spaces. Each gives NULL on failure, with f->err set. */
struct config *fixture_config(struct fixture *f, const char *text, const char *settings);
struct plan *fixture_plan(struct fixture *f, const char *text, const char *settings, int ranks);
/* With weights drawn from the seed, and all memory that a step owns filled with NaN. */
struct job *fixture_job(struct fixture *f, const char *text, const char *settings,
                        struct comm *comm);

#endif
