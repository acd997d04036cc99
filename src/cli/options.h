/* options.h: the table of options, which drives parsing, --help and through it completion. */
#ifndef APT_CLI_OPTIONS_H
#define APT_CLI_OPTIONS_H

#include "cli/cli.h"

enum option_type { OPTION_FLAG, OPTION_TEXT, OPTION_TEXTS, OPTION_INT, OPTION_REAL };

struct option_row {
    const char *name;
    char letter;
    enum option_type type;
    size_t offset;     /* in struct arguments */
    const char *value; /* "FILE", or choices as "a|b"; NULL for a flag */
    const char *help;
    double min, max;
    const char *dflt; /* of a number, as it would be typed */
    /* NULL: the commands that list the name. Else the one that this row is for, or "*" for all. */
    const char *command;
    bool owns_prefixes; /* a later option starts alike, and released abbreviations mean this one */
};

typedef LIST(const struct option_row *) option_list;

/* Those that the command takes, in the table's order. */
option_list options_of(struct arena *arena, const struct command *command);

#endif
