/* results.c: a named set's fields end in /NAME, as in metrics.jsonl. */
#include "eval/results.h"

#include <math.h>
#include <stdio.h>

#include "ops/ops.h"
#include "text/json_text.h"

/* Only a plain cross-entropy has one, and else it is NaN. */
static double perplexity_of(const struct job *job, struct set_score score)
{
    const struct graph_output *loss = graph_find_output(job->plan->graph, OUTPUT_LOSS);
    bool is_one_term = loss->parts.count == 1 && (!loss->factors || loss->factors[0] == 1);

    return is_one_term && loss_is_likelihood(loss->parts.at[0]->producer) ? exp(score.loss) : NAN;
}

static double share_of(int64_t part, int64_t whole)
{
    return (double)part / (double)whole;
}

static const char *describe(const struct job *job, struct set_score score)
{
    struct arena *arena = job->arena;
    double perplexity = perplexity_of(job, score);
    name_list parts = {0};

    PUSH(arena, parts,
         arena_printf(arena, "%s%svalid loss %.6f over %" PRId64 " %s",
                      score.name ? score.name : "", score.name ? ": " : "", score.loss,
                      score.pairs ? score.pairs : score.targets,
                      score.pairs ? "pairs" : "targets"));
    if (!isnan(perplexity))
        PUSH(arena, parts, arena_printf(arena, "perplexity %.4g", perplexity));
    EACH (metric, score.metrics)
        PUSH(arena, parts, arena_printf(arena, "%s %.4g", metric.name, metric.value));

    const char *text = join_texts(arena, parts, ", ");
    if (score.questions == 0)
        return text;
    return arena_printf(arena, "%s; on %" PRId64 " question%s, accuracy %.4f, or %.4f by length",
                        text, score.questions, score.questions == 1 ? "" : "s",
                        share_of(score.right, score.questions),
                        share_of(score.right_by_length, score.questions));
}

name_list results_describe(const struct job *job, struct validation validation)
{
    name_list lines = {0};

    PUSH(job->arena, lines, describe(job, validation.whole));
    EACH (set, validation.named)
        PUSH(job->arena, lines, describe(job, set));
    return lines;
}

static void print_field(struct set_score score, const char *prefix, const char *name, double value)
{
    printf("\"%s%s%s%s\": %s", prefix, name, score.name ? "/" : "", score.name ? score.name : "",
           format_json_real(value).text);
}

static void add_field(struct set_score score, const char *prefix, const char *name, double value)
{
    fputs(", ", stdout);
    print_field(score, prefix, name, value);
}

static void print_fields(const struct job *job, struct set_score score)
{
    print_field(score, "valid_", "loss", score.loss);
    add_field(score, "", "perplexity", perplexity_of(job, score));
    add_field(score, "", "targets", (double)score.targets);
    if (score.pairs)
        add_field(score, "", "pairs", (double)score.pairs);
    EACH (metric, score.metrics)
        add_field(score, "valid_", metric.name, metric.value);
    if (score.questions) {
        add_field(score, "", "questions", (double)score.questions);
        add_field(score, "", "accuracy", share_of(score.right, score.questions));
        add_field(score, "", "accuracy_by_length",
                  share_of(score.right_by_length, score.questions));
    }
}

void results_print_json(const struct job *job, struct validation validation)
{
    putchar('{');
    print_fields(job, validation.whole);
    EACH (set, validation.named) {
        fputs(", ", stdout);
        print_fields(job, set);
    }
    puts("}");
}

static void print_place(const struct scored_row *scored)
{
    const struct listed_row *listed = scored->row.listed;
    struct sample_place place =
        listed
            ? (struct sample_place){.path = listed->path, .unit = "row", .number = listed->number}
            : source_place(scored->row.first.source, scored->row.first.index);
    json_t *path = json_legible(place.path);

    if (scored->set)
        printf("\"set\": \"%s\", ", scored->set);
    fputs("\"file\": ", stdout);
    json_dumpf(path, stdout, JSON_ENCODE_ANY);
    json_decref(path);
    printf(", \"%s\": %" PRId64, place.unit, place.number);
}

/* Of one side of these samples together. A row that was skipped has no samples. */
static void print_sum(const char *prefix, const struct sample_score *scores, int count, int side)
{
    double sum = count ? 0 : NAN;
    int64_t targets = 0;

    for (int i = 0; i < count; i++) {
        sum += scores[i].log_probability[side];
        targets += scores[i].targets[side];
    }
    printf(", \"%slog_probability\": %s, \"%stargets\": %" PRId64, prefix,
           format_json_real(sum).text, prefix, targets);
}

static void print_question(const struct scored_row *scored)
{
    int answer = scored->row.listed->answer;

    print_sum("", &scored->scores[answer], 1, 0);
    printf(", \"answer\": %d, \"choice\": %d, \"choice_by_length\": %d, \"log_probabilities\": [",
           answer, scored->choice, scored->choice_by_length);
    for (int i = 0; i < scored->row.samples; i++)
        printf("%s%s", i ? ", " : "", format_json_real(scored->scores[i].log_probability[0]).text);
    putchar(']');
}

void results_print_row(const struct scored_row *scored)
{
    putchar('{');
    print_place(scored);
    if (valid_row_is_question(scored->row))
        print_question(scored);
    else
        print_sum("", scored->scores, scored->row.samples, 0);
    if (scored->row.first.source->is_paired)
        print_sum("rejected_", scored->scores, scored->row.samples, 1);
    puts("}");
}
