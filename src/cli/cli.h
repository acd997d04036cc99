/* cli.h: the parsed command line, and the commands. */
#ifndef APT_CLI_CLI_H
#define APT_CLI_CLI_H

#include <errno.h>

#include "comm/comm.h"
#include "config/config.h"
#include "host/stop.h"
#include "hub/inputs.h"

enum exit_status {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,     /* while running */
    EXIT_REFUSED = 2,    /* before the first step */
    EXIT_STOPPED = 3,    /* by a person */
    EXIT_RUN_AGAIN = 75, /* EX_TEMPFAIL */
};

static inline enum exit_status exit_status_of_stop(enum stop_reason reason)
{
    return reason >= STOP_INTERRUPT ? EXIT_STOPPED : EXIT_RUN_AGAIN;
}

/* Of a job that did not get to start. */
static inline enum exit_status exit_status_of_refusal(const struct error *err)
{
    return err->cause == ECANCELED ? exit_status_of_stop(stop_signalled()) : EXIT_REFUSED;
}

/* What was not given is zero, or for the sampling options their default. */
struct arguments {
    const char *path; /* the first operand */
    name_list paths;  /* all of them */
    const char *config, *out, *show, *prompt, *prompts, *tokenizer, *to, *format, *dtype, *device;
    const char *field, *from, *base, *storage, *system, *older_than;
    name_list overrides;
    int64_t stop_at, ranks, tokens, batch, top_k, seed, context, learn, step;
    double temperature, top_p;
    bool amend, fresh, json, chat, ids, labels, tensors, prune, rows;
    bool quiet, verbose, help, version, keys; /* main acts on these */
};

static inline bool arguments_ask_question(const struct arguments *arguments)
{
    return arguments->help || arguments->version || arguments->keys;
}

struct invocation {
    struct arena *arena;
    struct comm *comm;
    struct arguments arguments;
    struct fetcher fetcher;
    double launched;  /* clock time */
    struct error err; /* printed if the status is EXIT_FAILED or EXIT_REFUSED */
};

struct command {
    const char *name;
    const char *options; /* long names, each between spaces */
    enum { PATH_NONE, PATH_OPTIONAL, PATH_REQUIRED, PATH_MANY } path;
    const char *operand_advice; /* for one operand too many; may be NULL */
    bool uses_ranks;            /* else only rank 0 runs it, and MPI is not started */
    enum exit_status (*run)(struct invocation *invocation);
    bool prints_data; /* which a pipe must get exactly, and only a terminal gets escaped */
};

extern const struct command command_train, command_eval, command_preview, command_plan,
    command_sample, command_inspect, command_export, command_tokenize, command_download,
    command_report, command_selftest, command_cache;

int command_find(struct arena *arena, const char *name, const struct command **command,
                 struct error *err);

/* Each prints to standard output. */
void help_overview(void);
void help_command(struct arena *arena, const struct command *command);
void help_keys(void);

/* argv holds what follows the command's name, and *arguments starts zeroed. */
int arguments_parse(struct arena *arena, const struct command *command, int argc, char **argv,
                    struct arguments *arguments, struct error *err);

/* The word's place among the choices. Leaves *index if the option was not given. */
int argument_choice(const char *option, const char *word, const char *choices, int *index,
                    struct error *err);

/* Reads -c and -s. Collective; all ranks must come to the same settings. */
int invocation_config(struct invocation *call, struct config *config);
/* Its second half, for a command that has read the settings itself, with that status. */
int invocation_agree_on_config(struct invocation *call, int status, const struct config *config);

/* Puts the cache's folders in the place of hub ids in PATH, --base and --tokenizer. Collective. */
int invocation_fetch(struct invocation *call, enum need need);

#endif
