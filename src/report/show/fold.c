/* fold.c: a block is the lines of one repetition; it is compared with the last one printed. */
#include "report/show/fold.h"

/* The length of "block.12" in "block.12.mlp.up", or 0 outside any repeat. */
static size_t repetition_length(const char *path)
{
    for (const char *dot = strchr(path, '.'); dot; dot = strchr(dot + 1, '.')) {
        const char *end = dot + 1 + strspn(dot + 1, "0123456789");

        if (end > dot + 1 && (*end == '.' || !*end))
            return (size_t)(end - path);
    }
    return 0;
}

/* Whether the texts differ at most in the numbers that follow dots, and in padding. */
static bool alike(const char *a, const char *b)
{
    while (*a && *a == *b) {
        const char *free_run = *a == '.' ? "0123456789" : *a == ' ' ? " " : "";

        a += 1 + strspn(a + 1, free_run);
        b += 1 + strspn(b + 1, free_run);
    }
    return *a == *b;
}

static int block_end(line_list lines, int first)
{
    size_t length = repetition_length(lines.at[first].path);
    int end = first + 1;

    while (length && end < lines.count && repetition_length(lines.at[end].path) == length &&
           strncmp(lines.at[end].path, lines.at[first].path, length) == 0)
        end++;
    return end;
}

static bool repeats(line_list lines, struct range block, struct range model)
{
    if (range_size(block) != range_size(model) || !repetition_length(lines.at[block.begin].path))
        return false;
    for (int64_t i = 0; i < range_size(block); i++)
        if (!alike(lines.at[block.begin + i].text, lines.at[model.begin + i].text))
            return false;
    return true;
}

void print_folded(FILE *out, line_list lines)
{
    for (int first = 0; first < lines.count;) {
        struct range printed = {first, block_end(lines, first)};
        const char *last = NULL;

        for (; first < printed.end; first++)
            fprintf(out, "%s\n", lines.at[first].text);
        while (first < lines.count &&
               repeats(lines, (struct range){first, block_end(lines, first)}, printed)) {
            last = lines.at[first].path;
            first = block_end(lines, first);
        }
        if (last)
            fprintf(out, "  ... and the same through %.*s\n", (int)repetition_length(last), last);
    }
}
