/* options.c: every option. A test checks that apt-train(1) describes each. */
#include "cli/options.h"

/* Offset and type come from one member, so they cannot disagree. */
/* clang-format off */
#define AT(m) _Generic(((struct arguments *)0)->m, \
                       bool: OPTION_FLAG, const char *: OPTION_TEXT, name_list: OPTION_TEXTS, \
                       int64_t: OPTION_INT, double: OPTION_REAL), offsetof(struct arguments, m)
/* clang-format on */

static const struct option_row rows[] = {
    {"config", 'c', AT(config), "FILE", "the run file"},
    {"set", 's', AT(overrides), "KEY=VALUE", "override one key; the last one wins"},
    {"out", 'o', AT(out), "DIR", "the run folder (runs/NAME for NAME.cfg)"},
    {"stop-at", 0, AT(stop_at), "STEP", "save and stop after that step", 1, INT32_MAX},
    {"amend", 0, AT(amend), NULL, "go on with a run whose settings have changed"},
    {"fresh", 0, AT(fresh), NULL, "move the earlier run aside, and start again"},

    {"ranks", 'n', AT(ranks), "RANKS", "the job's rank count", 1, MOST_RANKS},
    {"show", 0, AT(show), "placements|program|schedule", "print that in place of the summary"},
    {"json", 0, AT(json), NULL, "print JSON"},

    {"prompt", 0, AT(prompt), "TEXT", "the text to continue"},
    {"chat", 0, AT(chat), NULL, "take the prompt as a user's message, and answer"},
    {"tokens", 0, AT(tokens), "N", "the most tokens to write", 1, 1 << 24, "200"},
    {"temperature", 0, AT(temperature), "T", "divides the logits; 0 is greedy", 0, 1e6, "0.8"},
    {"top-k", 0, AT(top_k), "K", "draw among the K likeliest; 0 is all", 0, INT32_MAX, "0"},
    {"top-p", 0, AT(top_p), "P", "and among the fewest that add up to P", 1e-9, 1, "1"},
    {"seed", 0, AT(seed), "S", "the same seed gives the same text", 0, 9e18, "1"},

    {"to", 0, AT(to), "DIR", "a new or empty folder", .command = "export"},
    {"to", 0, AT(to), "PREFIX", "write PREFIX.bin and PREFIX.idx", .command = "tokenize"},
    {"to", 0, AT(to), "FILE", "the page (report.html in the first DIR)", .command = "report"},
    {"to", 0, AT(to), "FILE", "write a description of this machine", .command = "selftest"},
    {"format", 0, AT(format), "hf|safetensors", "a Hugging Face folder, or our own names"},
    {"dtype", 0, AT(dtype), "f32|bf16|f16", "the weights' type (as loaded, else f32)"},
    {"tokenizer", 0, AT(tokenizer), "PATH", "a tokenizer's file or folder, or bytes"},
    {"ids", 0, AT(ids), NULL, "print each document's ids as a JSON array"},
    {"labels", 0, AT(labels), NULL, "print each example's input_ids and labels"},
    {"field", 0, AT(field), "KEY", "the rows' key for documents (text)"},
    {"device", 0, AT(device), "cpu|cuda", "the device to check"},

    {"quiet", 'q', AT(quiet), NULL, "say only notes, warnings and errors", .command = "*"},
    {"verbose", 'v', AT(verbose), NULL, "say more", .command = "*"},
    {"help", 'h', AT(help), NULL, "print this help", .command = "*"},
    {"version", 0, AT(version), NULL, "print the version", .command = "*"},
    {"keys", 0, AT(keys), NULL, "list the run file's keys", .command = "*"},
};

static bool takes(struct arena *arena, const struct command *command, const struct option_row *row)
{
    if (row->command && !same_text(row->command, command->name))
        return same_text(row->command, "*");
    return strstr(command->options, arena_printf(arena, " %s ", row->name));
}

option_list options_of(struct arena *arena, const struct command *command)
{
    option_list options = {0};

    for (const struct option_row *row = rows; row < rows + COUNT(rows); row++)
        if (takes(arena, command, row))
            PUSH(arena, options, row);
    return options;
}
