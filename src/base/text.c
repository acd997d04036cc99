/* text.c: lists of names, dotted patterns, and units. */
#include "base/text.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);

    return length >= tail && same_text(text + length - tail, suffix);
}

const char *join_texts(struct arena *arena, name_list texts, const char *separator)
{
    size_t length = 0;

    EACH (text, texts)
        length += strlen(text) + strlen(separator);

    char *joined = arena_alloc(arena, (int64_t)length + 1, 1), *end = joined;
    for (int i = 0; i < texts.count; i++)
        end = stpcpy(stpcpy(end, i ? separator : ""), texts.at[i]);
    return joined;
}

const char *join_choices(struct arena *arena, name_list names)
{
    if (names.count < 2)
        return names.count ? names.at[0] : "none";

    const char *last = names.at[--names.count];
    return arena_printf(arena, "%s or %s", join_texts(arena, names, ", "), last);
}

/* Whether one part of a pattern matches one part of a path; each ends at a dot or the end. */
static bool part_matches(const char *pattern, const char *part)
{
    const char *pattern_end = pattern + strcspn(pattern, "."), *end = part + strcspn(part, ".");
    const char *after_star = NULL, *retry = NULL;

    while (part < end) {
        if (pattern < pattern_end && *pattern == '*') {
            after_star = ++pattern;
            retry = part;
        } else if (pattern < pattern_end && *pattern == *part) {
            pattern++;
            part++;
        } else if (after_star) {
            pattern = after_star;
            part = ++retry;
        } else {
            return false;
        }
    }
    return pattern + strspn(pattern, "*") == pattern_end;
}

size_t pattern_covers(const char *pattern, const char *path)
{
    for (const char *part = path; part_matches(pattern, part); pattern++, part++) {
        pattern += strcspn(pattern, ".");
        part += strcspn(part, ".");
        if (!*pattern)
            return (size_t)(part - path);
        if (!*part)
            break;
    }
    return 0;
}

bool parse_duration(const char *text, double *seconds)
{
    static const char units[] = "smhd";
    static const double unit_seconds[] = {1, 60, 3600, 86400};

    *seconds = 0;
    do {
        char *end;
        double amount = strtod(text, &end);
        const char *unit = *end ? strchr(units, tolower((unsigned char)*end)) : NULL;

        if (end == text || !unit || !(amount >= 0))
            return false;
        *seconds += amount * unit_seconds[unit - units];
        text = end + 1;
    } while (*text);
    return isfinite(*seconds);
}

bool parse_bytes(const char *text, int64_t *bytes)
{
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"B", 1},    {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40},
                 {"kB", 1e3}, {"MB", 1e6},     {"GB", 1e9},     {"TB", 1e12}};
    char *end;
    double amount = strtod(text, &end);

    for (int i = 0; i < COUNT(units); i++) {
        double total = amount * units[i].bytes;

        if (strcasecmp(end + strspn(end, " "), units[i].name) == 0 && total >= 1 &&
            total < 0x1p62) {
            *bytes = (int64_t)total;
            return true;
        }
    }
    return false;
}

static struct label scaled(double amount, double base, const char *const units[5])
{
    struct label label;
    int unit = 0;

    for (; amount >= base && unit < 4; unit++)
        amount /= base;
    snprintf(label.text, sizeof label.text, "%.*f%s", unit > 0 && amount < 100, amount,
             units[unit]);
    return label;
}

struct label format_bytes(int64_t bytes)
{
    return scaled((double)bytes, 1024, (const char *[]){" B", " KiB", " MiB", " GiB", " TiB"});
}

struct label format_count(double count)
{
    return scaled(count, 1000, (const char *[]){"", "k", "M", "B", "T"});
}

struct label format_duration(double seconds)
{
    struct label label;
    long long whole = llround(seconds);

    if (whole >= 3600)
        snprintf(label.text, sizeof label.text, "%lldh%02lldm", whole / 3600, whole / 60 % 60);
    else if (whole >= 60)
        snprintf(label.text, sizeof label.text, "%lldm%02llds", whole / 60, whole % 60);
    else
        snprintf(label.text, sizeof label.text, "%llds", whole);
    return label;
}

struct label format_real(double value)
{
    struct label label;

    for (int digits = 15; digits <= 17; digits++) {
        snprintf(label.text, sizeof label.text, "%.*g", digits, value);
        if (strtod(label.text, NULL) == value)
            break;
    }
    return label;
}

struct label format_json_real(double value)
{
    return isfinite(value) ? format_real(value) : (struct label){"null"};
}

const char *environment_value(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}
