/* commands.c: the table of commands, and the help that is made from it. */
#include <stdio.h>

#include "cli/options.h"
#include "config/keys.h"

static const struct command_row {
    const struct command *command;
    const char *usage; /* what must be given, beside the options */
    const char *summary, *more;
    const char *example;
} rows[] = {
    {.command = &command_train,
     .usage = "-c FILE",
     .summary = "train the run file's model, or resume its run",
     .more = "Run it again to resume from the run folder's newest checkpoint, under any\n"
             "layout. The word train may be left out.",
     .example = "mpirun -n 4 apt-train -c gpt.cfg -s parallel.pp=2 -o runs/piped"},
    {.command = &command_eval,
     .usage = "[PATH] [-c FILE]",
     .summary = "score a model on validation data, or multiple choice",
     .more = "Without PATH, it scores model.load. Without -c, a run has its own settings;\n"
             "-s data.valid=FILE names other data.",
     .example = "apt-train eval runs/gpt"},
    {.command = &command_preview,
     .usage = "-c FILE",
     .summary = "show a step's samples, with their targets marked",
     .example = "apt-train preview -c gpt.cfg --step 3"},
    {.command = &command_plan,
     .usage = "-c FILE -n RANKS",
     .summary = "show a job's layout, memory and time",
     .more = "It runs nothing, and needs no MPI, device or token files.",
     .example = "apt-train plan -c gpt.cfg -n 4 -s parallel.pp=4 --show schedule"},
    {.command = &command_sample,
     .usage = "PATH --prompt TEXT",
     .summary = "continue a text with a trained model, or chat with it",
     .more = "With --chat and no prompt, each line of the standard input is a message.",
     .example = "apt-train sample runs/gpt --prompt \"static int \" --tokens 80"},
    {.command = &command_export,
     .usage = "PATH --to DIR|NAME.gguf",
     .summary = "write a model for other programs to load",
     .example = "apt-train export runs/gpt --to exported --dtype bf16"},
    {.command = &command_tokenize,
     .usage = "--tokenizer PATH INPUT...",
     .summary = "turn text or rows into token files, or learn a tokenizer",
     .more = "Give one of --to, --ids and --labels. To learn a tokenizer from the inputs,\n"
             "give --learn SIZE and --to DIR, and no --tokenizer.",
     .example = "apt-train tokenize --tokenizer bytes corpus.txt --to tokens"},
    {.command = &command_cache,
     .usage = "",
     .summary = "list or prune the cache of tokenized text",
     .more = "Pruning leaves what running jobs use. APT_TRAIN_CACHE names the folder.",
     .example = "apt-train cache --prune --older-than 30d"},
    {.command = &command_download,
     .usage = "[NAME...]",
     .summary = "fill the hub's cache, for nodes without a network",
     .more = "A NAME is ORG/NAME, or hf://datasets/ORG/NAME/GLOB. With -c, it gets all that\n"
             "the run file names. Other commands download what they need by themselves.",
     .example = "apt-train download -c gpt.cfg"},
    {.command = &command_inspect,
     .usage = "PATH",
     .summary = "describe a checkpoint, and verify its files",
     .example = "apt-train inspect runs/gpt"},
    {.command = &command_report,
     .usage = "DIR...",
     .summary = "draw runs on one HTML page",
     .more = "Each DIR is a run folder, whose job may still be running.",
     .example = "apt-train report runs/gpt runs/piped --to both.html"},
    {.command = &command_selftest,
     .usage = "",
     .summary = "check and measure this machine",
     .example = "apt-train selftest --device cpu"},
};

static const char about_paths[] =
    "PATH is a run folder, one checkpoint, a Hugging Face folder, a PEFT folder, or\n"
    "a model on the Hugging Face hub, as ORG/NAME or ORG/NAME@REVISION.";

/* Commands of TRL, axolotl and LLaMA-Factory. */
static const struct {
    const char *name, *advice;
} foreign_commands[] = {
    {"sft", "apt-train -c FILE trains, and man apt-train-finetune has a run file"},
    {"dpo", "apt-train -c FILE -s objective.type=dpo trains on pairs"},
    {"chat", "use apt-train sample PATH --chat"},
    {"generate", "use apt-train sample PATH --prompt TEXT"},
    {"inference", "use apt-train sample PATH --prompt TEXT"},
    {"merge-lora", "apt-train export PATH --to DIR merges an adapter"},
};

int command_find(struct arena *arena, const char *name, const struct command **command,
                 struct error *err)
{
    name_list names = {0};

    for (int i = 0; i < COUNT(rows); i++) {
        *command = rows[i].command;
        if (same_text(name, rows[i].command->name))
            return 0;
        PUSH(arena, names, rows[i].command->name);
    }
    if (ends_with(name, ".cfg"))
        return FAIL(err, NOWHERE, "a run file follows -c: apt-train -c %s", name);

    const char *advice = suggest(arena, name, names);
    for (int i = 0; i < COUNT(foreign_commands); i++)
        if (same_text(name, foreign_commands[i].name))
            advice = foreign_commands[i].advice;
    return FAIL(err, NOWHERE, "unknown command \"%s\"; %s", name, advice);
}

static void print_usage(const struct command_row *row, const char *lead)
{
    printf("%s%sapt-train %s %s%s[OPTION]...\n", lead,
           row->command->uses_ranks ? "[mpirun -n N] " : "", row->command->name, row->usage,
           *row->usage ? " " : "");
}

void help_overview(void)
{
    for (int i = 0; i < COUNT(rows); i++)
        print_usage(&rows[i], i ? "       " : "Usage: ");
    puts("       apt-train [COMMAND] --help | --version | --keys\n\nCommands:");
    for (int i = 0; i < COUNT(rows); i++)
        printf("  %-10s%s\n", rows[i].command->name, rows[i].summary);
    printf("\n%s\nFor a first run, see man apt-train; for the run file, man apt-train.cfg.\n",
           about_paths);
}

static void print_option(struct arena *arena, const struct option_row *option)
{
    enum { HELP_COLUMN = 28 };
    int column = printf("  %s --%s%s%s",
                        option->letter ? arena_printf(arena, "-%c,", option->letter) : "   ",
                        option->name, option->value ? " " : "", option->value ? option->value : "");

    if (column > HELP_COLUMN - 2) {
        putchar('\n');
        column = 0;
    }
    printf("%*s%s%s\n", HELP_COLUMN - column, "", option->help,
           option->dflt ? arena_printf(arena, " (%s)", option->dflt) : "");
}

void help_command(struct arena *arena, const struct command *command)
{
    const struct command_row *row = rows;
    option_list options = options_of(arena, command);

    while (row->command != command)
        row++;
    print_usage(row, "Usage: ");
    printf("\n%s: %s.\n", command->name, row->summary);
    if (starts_with(row->usage + (*row->usage == '['), "PATH"))
        puts(about_paths);
    if (row->more)
        puts(row->more);
    puts("\nOptions:");
    EACH (option, options)
        print_option(arena, option);
    printf("\nExample:\n  %s\n", row->example);
}

void help_keys(void)
{
    for (const struct key *key = config_keys; key < config_keys + config_key_count; key++) {
        const char *choices = key->type == KEY_BOOL ? "false true" : key->choices;

        if (choices)
            printf("%-26s%s\n", key->path, choices);
        else
            puts(key->path);
    }
}
