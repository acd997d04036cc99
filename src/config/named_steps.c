/* named_steps.c: the keys that name steps of the run: data.phases and train.skip. */
#include <ctype.h>
#include <stdlib.h>

#include "config/keys.h"

static int read_weights(struct arena *arena, const struct setting *setting, weight_list *weights,
                        struct error *err)
{
    setting_list items = setting_items(arena, setting);
    double sum = 0;

    EACH (item, items) {
        double weight;

        TRY(setting_real(item, &weight, err));
        if (weight < 0 || weight > 1e18)
            return FAIL(err, item->loc, "data.phases: a weight is %g; it must be from 0 to 1e18",
                        weight);
        PUSH(arena, *weights, weight);
        sum += weight;
    }
    if (sum == 0)
        return FAIL(err, setting->loc, "data.phases: a phase needs a weight above 0");
    return 0;
}

int phases_read(struct arena *arena, struct data_config *data, struct error *err)
{
    int64_t earlier = 0;

    EACH (setting, data->phases) {
        const struct setting *from = setting_find(setting, "from");
        const struct setting *weights = setting_find(setting, "weights");
        struct mix_phase phase = {.loc = setting->loc};

        TRY(setting_check_keys(setting, "from weights", err));
        if (!from || !weights)
            return FAIL(err, setting->loc,
                        "data.phases: a phase needs its first step and its weights, as in "
                        "{ from = 9000; weights = [1, 1]; }");
        TRY(setting_int(from, &phase.from, err));
        if (phase.from < 1 || phase.from > INT32_MAX)
            return FAIL(err, from->loc,
                        "data.phases: from is %" PRId64 "; steps go from 1 to 2147483647",
                        phase.from);
        if (phase.from <= earlier)
            return FAIL(err, from->loc,
                        "data.phases: the phase from step %" PRId64
                        " follows the one from step %" PRId64 "; each must start later",
                        phase.from, earlier);
        TRY(read_weights(arena, weights, &phase.weights, err));
        PUSH(arena, data->parsed_phases, phase);
        earlier = phase.from;
    }
    return 0;
}

const char *weights_format(struct arena *arena, weight_list weights)
{
    name_list texts = {0};

    EACH (weight, weights)
        PUSH(arena, texts, arena_strdup(arena, format_real(weight).text));
    return arena_printf(arena, "(%s)", join_texts(arena, texts, ", "));
}

const char *phases_format(struct arena *arena, const struct config *config)
{
    name_list texts = {0};

    EACH (phase, config->data.parsed_phases)
        PUSH(arena, texts,
             arena_printf(arena, "{ from = %" PRId64 "; weights = %s; }", phase.from,
                          weights_format(arena, phase.weights)));
    return arena_printf(arena, "(%s)", join_texts(arena, texts, ", "));
}

static bool parse_span(const char *text, int64_t *first, int64_t *last)
{
    char *end;

    *first = *last = strtoll(text, &end, 10);
    if (end > text && end[0] == '-' && isdigit((unsigned char)end[1]))
        *last = strtoll(end + 1, &end, 10);
    return end > text && !*end;
}

/* A step, or "FIRST-LAST". */
static int read_span(const struct setting *setting, struct range *steps, struct error *err)
{
    int64_t first = 0, last = 0;
    bool is_read = setting->type == SETTING_TEXT ? parse_span(setting->text, &first, &last)
                                                 : setting_int(setting, &first, err) == 0;

    if (setting->type != SETTING_TEXT)
        last = first;
    if (!is_read || first < 1 || last < first || last > INT32_MAX)
        return FAIL(err, setting->loc,
                    "train.skip takes steps, which count from 1, and ranges such as \"500-699\"");
    *steps = (struct range){first, last + 1};
    return 0;
}

static int by_first_step(const void *left, const void *right)
{
    const struct range *a = left, *b = right;

    return (a->begin > b->begin) - (a->begin < b->begin);
}

int skip_read(struct arena *arena, setting_list settings, range_list *skipped, struct error *err)
{
    range_list spans = {0};

    EACH (setting, settings) {
        struct range span;

        TRY(read_span(setting, &span, err));
        PUSH(arena, spans, span);
    }
    if (spans.count)
        qsort(spans.at, (size_t)spans.count, sizeof *spans.at, by_first_step);
    EACH (span, spans) {
        struct range *last = skipped->count ? &skipped->at[skipped->count - 1] : NULL;

        if (last && span.begin <= last->end)
            last->end = MAX(last->end, span.end);
        else
            PUSH(arena, *skipped, span);
    }
    return 0;
}

const char *skip_format(struct arena *arena, const struct config *config)
{
    name_list texts = {0};

    EACH (span, config->train.skipped_steps)
        PUSH(arena, texts,
             range_size(span) == 1
                 ? arena_printf(arena, "%" PRId64, span.begin)
                 : arena_printf(arena, "\"%" PRId64 "-%" PRId64 "\"", span.begin, span.end - 1));
    return arena_printf(arena, "(%s)", join_texts(arena, texts, ", "));
}
