/* validation.c: one pass for each set. Questions are judged from their choices' scores. */
#include "eval/validation.h"

#include <math.h>

/* A tie goes to the first, as with NumPy's argmax. -1 if any score is NaN. */
static int likeliest(const struct scored_row *scored, bool by_length)
{
    double highest = -INFINITY;
    int best = 0;

    for (int i = 0; i < scored->row.samples; i++) {
        double score = scored->scores[i].log_probability[0];

        if (isnan(score))
            return -1;
        score /= by_length ? (double)scored->row.listed->characters[i] : 1;
        if (score > highest) {
            highest = score;
            best = i;
        }
    }
    return best;
}

/* Adds to the loss, which is divided later. */
static void judge(struct scored_row *scored, struct set_score *score)
{
    int answer = scored->row.listed->answer;

    scored->choice = likeliest(scored, false);
    scored->choice_by_length = likeliest(scored, true);
    score->questions++;
    score->right += scored->choice == answer;
    score->right_by_length += scored->choice_by_length == answer;
    score->loss -= scored->scores[answer].log_probability[0];
    score->targets += scored->scores[answer].targets[0];
}

static void review_rows(valid_rows rows, const struct sample_score *scores,
                        struct validation_request request, struct set_score *score)
{
    struct set_score judged = {.name = score->name};

    EACH (row, rows) {
        struct scored_row scored = {.set = score->name, .row = row, .scores = scores};

        if (valid_row_is_question(row))
            judge(&scored, &judged);
        if (request.take_row)
            request.take_row(&scored);
        scores += row.samples;
    }
    if (judged.questions > 0) {
        judged.loss /= (double)judged.targets;
        *score = judged;
    }
}

const struct set_selection *validation_select(const struct job *job)
{
    return valid_sets_select(job->arena, &job->dataset, job->config->eval.samples);
}

static bool score_set(struct arena *arena, struct job *job, int index,
                      struct validation_request request, struct set_score *score)
{
    struct valid_set set = job->dataset.valid_sets.at[index];
    valid_rows rows = request.selections[index].rows;
    struct score_request scoring = {.sources = valid_set_sources(&job->dataset, set),
                                    .samples = request.selections[index].samples,
                                    .interruption = request.interruption};
    struct batch_result result;

    if (request.take_row || valid_row_is_question(rows.at[0]))
        scoring.scores = NEW_ARRAY(arena, struct sample_score, scoring.samples.count);
    if (!feed_score(job, scoring, &result))
        return false;
    *score = (struct set_score){.name = set.name,
                                .loss = result.loss,
                                .metrics = result.metrics,
                                .targets = result.targets,
                                .pairs = job->dataset.spec.is_paired ? scoring.samples.count : 0};
    if (scoring.scores)
        review_rows(rows, scoring.scores, request, score);
    return true;
}

static double weight_of(const struct set_score *score)
{
    return (double)(score->pairs ? score->pairs : score->targets);
}

/* All sets but those of questions have the same metrics. */
static struct set_score combine(struct validation validation)
{
    struct set_score whole = {0};
    double measured = 0;

    EACH (set, validation.named) {
        if (set.targets == 0)
            continue;
        whole.loss += weight_of(&set) * set.loss;
        whole.targets += set.targets;
        whole.pairs += set.pairs;
        whole.questions += set.questions;
        whole.right += set.right;
        whole.right_by_length += set.right_by_length;
        whole.metrics.count = MAX(whole.metrics.count, set.metrics.count);
        measured += set.metrics.count ? weight_of(&set) : 0;
        EACH (metric, set.metrics) {
            whole.metrics.at[metric_index].name = metric.name;
            whole.metrics.at[metric_index].value += weight_of(&set) * metric.value;
        }
    }
    whole.loss = whole.targets ? (float)(whole.loss / weight_of(&whole)) : NAN;
    for (int i = 0; i < whole.metrics.count; i++)
        whole.metrics.at[i].value /= measured;
    return whole;
}

bool validation_run(struct job *job, struct validation_request request,
                    struct validation *validation)
{
    const struct interruption *interruption = &request.interruption;

    validation->named.count = 0;
    EACH (set, job->dataset.valid_sets) {
        struct arena arena = {0};

        if (set_index > 0 && interruption->is_due(interruption->owner))
            return false;

        bool is_whole = score_set(&arena, job, set_index, request, &validation->whole);
        arena_free(&arena);
        if (!is_whole)
            return false;
        if (set.name)
            validation->named.at[validation->named.count++] = validation->whole;
    }
    if (validation->named.count > 1)
        validation->whole = combine(*validation);
    validation->whole.name = NULL;
    return true;
}
