/* arguments.c: reads the command line by the table of options. */
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>

#include "cli/options.h"
#include "config/foreign.h"

enum { FIRST_LONG_ONLY = 256 };

/* What getopt gives for the option. */
static int code_of(option_list options, int index)
{
    return options.at[index]->letter ? options.at[index]->letter : FIRST_LONG_ONLY + index;
}

/* getopt takes any abbreviation that fits only one name, and an exact match before all others. */
static const struct option *long_options(struct arena *arena, option_list options)
{
    LIST(struct option) longs = {0};

    EACH (row, options) {
        size_t whole = strlen(row->name);

        for (size_t length = row->owns_prefixes ? 1 : whole; length <= whole; length++)
            PUSH(arena, longs,
                 (struct option){.name = arena_strndup(arena, row->name, length),
                                 .has_arg = row->value != NULL,
                                 .val = code_of(options, row_index)});
    }
    PUSH(arena, longs, (struct option){0});
    return longs.at;
}

static int read_number(const struct option_row *row, const char *text, void *member,
                       struct error *err)
{
    char *end;
    double value;

    errno = 0;
    if (row->type == OPTION_INT)
        value = (double)(*(int64_t *)member = strtoll(text, &end, 10));
    else
        value = *(double *)member = strtod(text, &end);
    if (end == text || *end || errno || !(value >= row->min && value <= row->max))
        return FAIL(err, NOWHERE, "--%s is \"%s\"; it must be a %snumber from %.10g to %.10g",
                    row->name, text, row->type == OPTION_INT ? "whole " : "", row->min, row->max);
    return 0;
}

int argument_choice(const char *option, const char *word, const char *choices, int *index,
                    struct error *err)
{
    struct setting given = {.name = option, .type = SETTING_TEXT, .text = word};

    return word ? setting_choice(&given, choices, index, err) : 0;
}

static int store(struct arena *arena, const struct option_row *row, const char *text,
                 struct arguments *arguments, struct error *err)
{
    void *member = (char *)arguments + row->offset;

    switch (row->type) {
    case OPTION_FLAG:
        *(bool *)member = true;
        return 0;
    case OPTION_TEXTS:
        PUSH(arena, *(name_list *)member, text);
        return 0;
    case OPTION_TEXT:
        if (*(const char **)member)
            return FAIL(err, NOWHERE, "--%s is given twice; keep one", row->name);
        *(const char **)member = text;
        return 0;
    default:
        return read_number(row, text, member, err);
    }
}

/* Other trainers take as options what are keys here. NULL if the word is none of those. */
static const char *foreign_advice(struct arena *arena, const struct command *command,
                                  name_list options, const char *word)
{
    struct guess guess = guess_setting(arena, word);
    bool takes_keys = strstr(command->options, " set ");

    if (guess.meant.count && starts_with(guess.meant.at[0], "--"))
        return guess_format(
            arena, (struct guess){.meant = nearest_names(arena, guess.meant.at[0], options)});
    EACH (key, guess.meant)
        guess.meant.at[key_index] = arena_printf(arena, "-s %s=VALUE", key);
    return takes_keys ? guess_format(arena, guess) : NULL;
}

/* `word` is the argument that getopt stopped at. */
static int unknown_option(struct arena *arena, const struct command *command, option_list options,
                          const char *word, struct error *err)
{
    name_list known = {0};

    EACH (row, options) {
        if (code_of(options, row_index) == optopt)
            return FAIL(err, NOWHERE, "--%s takes no value", row->name);
        PUSH(arena, known, arena_printf(arena, "--%s", row->name));
    }
    word = optopt ? arena_printf(arena, "-%c", optopt)
                  : arena_strndup(arena, word, strcspn(word, "="));

    const char *advice = nearest_names(arena, word, known).count
                             ? NULL
                             : foreign_advice(arena, command, known, word);
    return FAIL(err, NOWHERE, "%s has no option %s; %s", command->name, word,
                advice ? advice : suggest(arena, word, known));
}

static int read_operands(const struct command *command, int count, char **operands,
                         struct arguments *arguments, struct error *err)
{
    int most = command->path == PATH_MANY ? count : command->path != PATH_NONE;

    if (count > most && ends_with(operands[most], ".cfg") && strstr(command->options, " config "))
        return FAIL(err, NOWHERE, "a run file follows -c: apt-train %s -c %s", command->name,
                    operands[most]);
    if (count > most && strchr(operands[most], '=') && strstr(command->options, " set "))
        return FAIL(err, NOWHERE, "a setting follows -s: -s %s", operands[most]);
    if (count > most && command->operand_advice)
        return FAIL(err, NOWHERE, "%s does not expect \"%s\"; %s", command->name, operands[most],
                    command->operand_advice);
    if (count > most)
        return FAIL(err, NOWHERE, "%s does not expect \"%s\"; see apt-train %s --help",
                    command->name, operands[most], command->name);
    if (count == 0 && command->path == PATH_REQUIRED)
        return FAIL(err, NOWHERE, "%s needs a run folder, a checkpoint or a Hugging Face folder",
                    command->name);
    arguments->path = count ? operands[0] : NULL;
    arguments->paths =
        (name_list){.at = (const char **)operands, .count = count, .capacity = count};
    return 0;
}

int arguments_parse(struct arena *arena, const struct command *command, int argc, char **argv,
                    struct arguments *arguments, struct error *err)
{
    option_list options = options_of(arena, command);
    const struct option *longs = long_options(arena, options);
    const char *shorts = ":";

    EACH (row, options) {
        if (row->letter)
            shorts = arena_printf(arena, "%s%c%s", shorts, row->letter, row->value ? ":" : "");
        if (row->dflt)
            TRY(store(arena, row, row->dflt, arguments, err));
    }
    argc++, argv--; /* getopt skips the first word */
    for (int code; (code = getopt_long(argc, argv, shorts, longs, NULL)) != -1;) {
        if (code == ':')
            return FAIL(err, NOWHERE, "%s needs a value", argv[optind - 1]);
        if (code == '?')
            return unknown_option(arena, command, options, argv[optind - 1], err);
        EACH (row, options)
            if (code_of(options, row_index) == code)
                TRY(store(arena, row, optarg, arguments, err));
        if (arguments_ask_question(arguments))
            return 0;
    }
    if (arguments->quiet && arguments->verbose)
        return FAIL(err, NOWHERE, "--quiet says less and --verbose says more; give one");
    return read_operands(command, argc - optind, argv + optind, arguments, err);
}
