/* scores.c: forward passes that score samples: together, one by one, or as DPO's pairs. */
#include <math.h>

#include "base/math/portable.h"
#include "job/exact_sums.h"
#include "job/feed/feed_state.h"
#include "ops/ops.h"
#include "report/say.h"

/* No axis splits a row's positions here. */
static void take_margins(const struct feed *feed, int64_t first_sample, const struct tensor *piece)
{
    for (int64_t i = 0; i < tensor_dim(piece, 0); i++) {
        const float *margin = (const float *)piece->data + i * piece->pitch;

        EACH (pair, feed->rows.at[first_sample + piece->box.at[0].begin + i].examples) {
            feed->margins[pair.index] += *margin;
            feed->margins[feed->pair_count + pair.index]++;
            margin += pair.length;
        }
    }
}

static const struct data_input *scored_targets(const struct job *job)
{
    EACH (input, job->plan->graph->inputs)
        if (input->is_target)
            return input;
    return NULL;
}

/* 1 if samples have no positions. */
static int64_t scored_positions(const struct job *job)
{
    return shape_count(&scored_targets(job)->value->shape);
}

/* Takes what the piece's row has of an example that starts at that position of the row. */
static void take_example_sums(const struct feed *feed, const struct tensor *piece, int64_t row,
                              struct packed_example example, int64_t start)
{
    struct range held = piece->box.ndims == 3 ? piece->box.at[1] : (struct range){0, 1};
    double(*sums)[2] = feed->sums + example.index * scored_positions(feed->job);

    for (int64_t t = MAX(held.begin, start); t < MIN(held.end, start + example.length); t++) {
        const float *own =
            (const float *)piece->data + (row * range_size(held) + t - held.begin) * piece->pitch;

        sums[t - start][0] = own[0];
        sums[t - start][1] = own[1];
    }
}

static void take_sums(const struct feed *feed, int64_t first_sample, const struct tensor *piece)
{
    for (int64_t i = 0; i < tensor_dim(piece, 0); i++) {
        int64_t index = first_sample + piece->box.at[0].begin + i, start = 0;
        struct packed_example whole = {.index = index, .length = scored_positions(feed->job)};
        struct packed_row row = {.examples = {.at = &whole, .count = 1}};

        EACH (example, (feed->rows.count ? feed->rows.at[index] : row).examples) {
            take_example_sums(feed, piece, i, example, start);
            start += example.length;
        }
    }
}

static void take_scores(void *owner, const struct value *part, int64_t first_sample,
                        const struct tensor *piece)
{
    const struct feed *feed = owner;

    if (feed->margins && same_text(part->output->name, OUTPUT_MARGINS))
        take_margins(feed, first_sample, piece);
    else if (feed->sums && same_text(part->output->name, OUTPUT_SUMS) &&
             feed_owns_some(feed->job, part))
        take_sums(feed, first_sample, piece);
    else
        feed_take_total(owner, part, first_sample, piece);
}

/* The copies of a margin are equal, and their sum is exact in a double. */
int feed_margins(struct job *job, const struct sample *pairs, int64_t count, float *margins,
                 struct error *err)
{
    struct arena arena = {0};
    struct feed feed = {.job = job,
                        .sources =
                            job->dataset.train.count ? job->dataset.train : job->dataset.valid,
                        .samples = pairs,
                        .margins = NEW_ARRAY(&arena, double, 2 * count),
                        .pair_count = count};
    struct batch batch;

    feed_start_batch(&feed, count, &batch);
    batch.take_output = take_scores;
    feed_run_batch(&feed, PASS_FORWARD, batch);
    comm_sum(job->comm, feed.margins, (int)(2 * count), "score the reference");
    for (int64_t i = 0; i < count; i++)
        margins[i] = (float)(feed.margins[i] / feed.margins[count + i]);
    arena_free(&arena);
    TRY(feed_check(job, err));
    exact_sums_finish(job, &batch.context, false);
    if (job->totals.exact && !comm_min(job->comm, !exact_sums_failed(job), "score the reference"))
        return FAIL(err, NOWHERE, "in the starting model, %s; check its weights",
                    exact_sums_describe_failure(job, NULL));
    return 0;
}

/* `sums` are the sample's OUTPUT_SUMS, added up over the ranks. */
static void score_sample(const struct feed *feed, int64_t index, double (*sums)[2], int32_t *sides,
                         struct sample_score *score)
{
    const struct job *job = feed->job;
    const struct data_input *targets = scored_targets(job);
    struct box box = box_whole(targets->value->shape.ndims, targets->value->shape.dim);

    feed_read_sample(feed, index, targets, box, job->row);
    if (job->dataset.spec.is_paired)
        feed_read_sample(feed, index, graph_input(job->plan->graph, INPUT_SIDES), box, sides);
    for (int64_t t = 0, count = scored_positions(job); t < count; t++)
        if (job->row[t] >= 0) {
            int side = sides[t] == SIDE_REJECTED;

            score->log_probability[side] += sums[t][1] - portable_log(sums[t][0]);
            score->targets[side]++;
        }
}

/* Over a split vocabulary, the ranks' sums are addends. */
static void add_up_sums(const struct feed *feed, int64_t count)
{
    enum { MOST_AT_ONCE = 1 << 24 }; /* MPI counts in an int */

    for (int64_t done = 0; done < count; done += MOST_AT_ONCE)
        comm_sum(feed->job->comm, feed->sums[done], 2 * (int)MIN(count - done, MOST_AT_ONCE),
                 "score the rows");
}

static void run_and_score_samples(struct feed *feed, struct batch batch,
                                  struct sample_score *scores)
{
    struct arena arena = {0};
    int64_t positions = scored_positions(feed->job);
    int32_t *sides = NEW_ARRAY(&arena, int32_t, positions);

    feed->sums = arena_alloc(&arena, batch.size.samples * positions, sizeof *feed->sums);
    batch.take_output = take_scores;
    feed_run_batch(feed, PASS_FORWARD, batch);
    add_up_sums(feed, batch.size.samples * positions);
    for (int64_t i = 0; i < batch.size.samples; i++)
        score_sample(feed, i, feed->sums + i * positions, sides, &scores[feed->first + i]);
    feed_confirm_reads(feed->job);
    arena_free(&arena);
}

bool feed_score(struct job *job, struct score_request request, struct batch_result *result)
{
    struct feed feed = {.job = job, .sources = request.sources, .samples = request.samples.at};
    struct batch batch;
    int64_t count = request.samples.count, targets = feed_start_batch(&feed, count, &batch);

    for (; feed.first < count; feed.first += batch.size.samples) {
        if (feed.first > 0 && request.interruption.is_due(request.interruption.owner))
            return false;
        batch.size.samples = MIN(job->config->train.batch, count - feed.first);
        if (request.scores)
            run_and_score_samples(&feed, batch, request.scores);
        else
            feed_run_batch(&feed, PASS_FORWARD, batch);
    }
    if (!comm_min(job->comm, !job->read_failed, "finish validation"))
        return false;
    exact_sums_finish(job, &batch.context, false);
    comm_sum(job->comm, job->totals.slots, job->totals.slot_count, "finish validation");
    if (exact_sums_failed(job))
        return false;
    *result = feed_result(job, targets, 0);
    if (targets == 0) {
        say(job->comm, "warning: the validation samples have no targets, so they give no loss");
        result->loss = NAN;
    }
    return true;
}
