/* options.c: every option. A test checks that apt-train(1) describes each. */
#include "cli/options.h"

/* Offset and type come from one member, so they cannot disagree. */
/* clang-format off */
#define OPTION(name_, m) .name = (name_), .offset = offsetof(struct arguments, m), \
    .type = _Generic(((struct arguments *)0)->m, \
                     bool: OPTION_FLAG, const char *: OPTION_TEXT, name_list: OPTION_TEXTS, \
                     int64_t: OPTION_INT, double: OPTION_REAL)
/* clang-format on */

static const struct option_row rows[] = {
    {OPTION("config", config), .letter = 'c', .value = "FILE", .help = "the run file"},
    {OPTION("set", overrides), .letter = 's', .value = "KEY=VALUE",
     .help = "override one key; the last one wins"},
    {OPTION("out", out), .letter = 'o', .value = "DIR",
     .help = "the run folder (runs/NAME for NAME.cfg)"},
    {OPTION("stop-at", stop_at), .value = "STEP", .min = 1, .max = INT32_MAX,
     .help = "save and stop after that step"},
    {OPTION("amend", amend), .help = "go on with a run whose settings have changed"},
    {OPTION("fresh", fresh), .owns_prefixes = true,
     .help = "move the earlier run aside, and start again"},
    {OPTION("from", from), .value = "CHECKPOINT",
     .help = "branch a new run from there, with its state"},
    {OPTION("base", base), .value = "PATH", .help = "where an adapter's base model is now"},

    {OPTION("ranks", ranks), .letter = 'n', .value = "RANKS", .min = 1, .max = MOST_RANKS,
     .help = "the job's rank count"},
    {OPTION("show", show), .value = "placements|program|schedule",
     .help = "print that in place of the summary"},
    {OPTION("json", json), .help = "print JSON"},
    {OPTION("rows", rows), .help = "print each row's log-probability, as JSONL"},
    {OPTION("step", step), .value = "N", .min = 1, .max = INT32_MAX,
     .help = "the step to show (the first)"},
    {OPTION("tensors", tensors), .help = "print only each tensor's checksum"},

    {OPTION("prompt", prompt), .value = "TEXT", .owns_prefixes = true,
     .help = "the text to continue"},
    {OPTION("prompts", prompts), .value = "FILE", .help = "JSONL of prompts; - is standard input"},
    {OPTION("batch", batch), .value = "N", .min = 1, .max = 128,
     .help = "the prompts to continue together (16)"},
    {OPTION("chat", chat), .owns_prefixes = true,
     .help = "answer the prompt; without one, hold a conversation"},
    {OPTION("system", system), .value = "TEXT", .help = "the chat's system message"},
    {OPTION("context", context), .value = "N", .min = 2, .max = INT32_MAX,
     .help = "the tokens that a conversation keeps (4096)"},
    {OPTION("tokens", tokens), .value = "N", .min = 1, .max = 1 << 24, .dflt = "200",
     .help = "the most tokens to write"},
    {OPTION("temperature", temperature), .value = "T", .min = 0, .max = 1e6, .dflt = "0.8",
     .help = "divides the logits; 0 is greedy"},
    {OPTION("top-k", top_k), .value = "K", .min = 0, .max = INT32_MAX, .dflt = "0",
     .help = "draw among the K likeliest; 0 is all"},
    {OPTION("top-p", top_p), .value = "P", .min = 1e-9, .max = 1, .dflt = "1",
     .help = "and among the fewest that add up to P"},
    {OPTION("seed", seed), .value = "S", .min = 0, .max = 9e18, .dflt = "1", .owns_prefixes = true,
     .help = "the same seed gives the same text"},
    {OPTION("storage", storage), .value = "f32|bf16|f16|int8|nf4",
     .help = "the type to keep the weights in"},

    {OPTION("to", to), .value = "PATH", .command = "export",
     .help = "a new or empty folder, or NAME.gguf"},
    {OPTION("to", to), .value = "PREFIX", .command = "tokenize",
     .help = "write PREFIX.bin and PREFIX.idx, or --learn's folder"},
    {OPTION("to", to), .value = "FILE", .command = "report",
     .help = "the page (report.html in the first DIR)"},
    {OPTION("to", to), .value = "FILE", .command = "selftest",
     .help = "write a description of this machine"},
    {OPTION("format", format), .value = "hf|safetensors|peft|gguf",
     .help = "for transformers, for us, for PEFT or llama.cpp"},
    {OPTION("dtype", dtype), .value = "f32|bf16|f16|q8_0",
     .help = "the weights' type (as loaded, else f32)"},
    {OPTION("tokenizer", tokenizer), .value = "PATH",
     .help = "a tokenizer's file or folder, or bytes"},
    {OPTION("ids", ids), .help = "print each document's ids as a JSON array"},
    {OPTION("labels", labels), .owns_prefixes = true,
     .help = "print each example's input_ids and labels"},
    {OPTION("learn", learn), .value = "SIZE", .min = 257, .max = 1 << 20,
     .help = "learn a byte-level BPE of that many tokens"},
    {OPTION("field", field), .value = "KEY", .help = "the rows' key for documents (text)"},
    {OPTION("prune", prune), .help = "remove the entries that no job is using"},
    {OPTION("older-than", older_than), .value = "TIME",
     .help = "only those unused for that long, such as 30d"},
    {OPTION("device", device), .value = "cpu|cuda", .help = "the device to check"},

    {OPTION("quiet", quiet), .letter = 'q', .command = "*",
     .help = "say only notes, warnings and errors"},
    {OPTION("verbose", verbose), .letter = 'v', .command = "*", .help = "say more"},
    {OPTION("help", help), .letter = 'h', .command = "*", .help = "print this help"},
    {OPTION("version", version), .command = "*", .help = "print the version"},
    {OPTION("keys", keys), .command = "*", .help = "list the run file's keys"},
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
