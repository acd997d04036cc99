/* batch.c: counts a batch's targets, packs its examples, and runs it. */
#include <math.h>

#include "base/clock.h"
#include "job/exact_sums.h"
#include "job/feed/feed_state.h"
#include "ops/ops.h"

static bool has_kind(const struct feed *feed, enum source_kind kind)
{
    EACH (source, feed->sources)
        if (source.kind == kind)
            return true;
    return false;
}

void feed_take_total(void *owner, const struct value *part, int64_t first_sample,
                     const struct tensor *piece)
{
    struct job *job = ((struct feed *)owner)->job;

    (void)first_sample;
    if (!feed_owns_some(job, part))
        return;
    if (part->output->total == TOTAL_IMBALANCE)
        totals_add_counts(&job->totals, part, piece->data);
    else if (part->dtype == DTYPE_EXACT)
        totals_add_exact(&job->totals, part, *(const int64_t *)piece->data);
    else if (part->output->total != TOTAL_NONE)
        totals_add(&job->totals, part->output, *(const float *)piece->data);
}

/* Each rank counts a share of the samples. Token streams have no ignored targets. */
static int64_t count_targets(const struct feed *feed, const struct data_input *input,
                             int64_t samples)
{
    struct job *job = feed->job;
    const struct shape *shape = &input->value->shape;
    struct range share = even_piece(samples, comm_size(job->comm), comm_rank(job->comm));
    double count = 0;

    if (!has_kind(feed, SOURCE_EXAMPLES) && !has_kind(feed, SOURCE_TENSORS))
        return samples * job->dataset.spec.seq_len;
    for (int64_t sample = share.begin; sample < share.end; sample++) {
        feed_read_sample(feed, sample, input, box_whole(shape->ndims, shape->dim), job->row);
        for (int64_t i = 0, length = shape_count(shape); i < length; i++)
            count += job->row[i] >= 0;
    }
    comm_sum(job->comm, &count, 1, "count the targets");
    return (int64_t)count;
}

int64_t feed_start_batch(struct feed *feed, int64_t samples, struct batch *batch)
{
    struct job *job = feed->job;
    double began = clock_seconds();
    int64_t total = 0;

    EACH (input, job->plan->graph->inputs)
        if (input->is_target)
            total += job->targets[input->index] = count_targets(feed, input, samples);
        else if (input->role == INPUT_SIDES)
            job->targets[input->index] = samples;
    EACH (node, job->plan->graph->nodes)
        if (node->op->loss == LOSS_OVER_ELEMENTS && !node->recomputes)
            total += samples * shape_count(&node->in[0]->shape);
    totals_clear(&job->totals, !feed->samples);
    *batch = (struct batch){
        .context = {.seed = job->config->train.seed, .samples = samples, .targets = job->targets},
        .size = {.samples = samples},
        .read_input = feed_read_input,
        .take_output = feed_take_total,
        .owner = feed,
    };
    exact_sums_start(job, &batch->context);
    trace_add(&job->trace, (struct trace_span){
                               .activity = ACTIVITY_DATA, .name = "count targets", .start = began});
    return total;
}

static int64_t padded_length(const struct job *job, int64_t longest)
{
    int64_t most = data_spec_positions(&job->dataset.spec);
    int64_t step =
        round_up(ceil_div(most, MOST_LENGTHS), job->backend.gpu ? GPU_LENGTH_STEP : LENGTH_STEP);

    return MIN(round_up(MAX(longest, 1), step), most);
}

/* False on every rank if a read failed on any, as the ranks would then differ on the lengths. */
static bool measure_samples(const struct feed *feed, int64_t samples, int64_t *lengths)
{
    struct job *job = feed->job;

    for (int64_t i = 0; !job->read_failed && i < samples; i++) {
        struct sample sample = feed_sample_at(feed, i);

        job->read_failed = source_length(&job->reader, sample.source, sample.index, &lengths[i],
                                         &job->read_failure) != 0;
    }
    feed_confirm_reads(job);
    return comm_min(job->comm, !job->read_failed, "read the data");
}

/* Rows come longest first, so a micro-batch is as long as its first. */
static const int64_t *micro_batch_lengths(struct arena *arena, const struct job *job,
                                          packed_rows rows)
{
    int count = job->plan->layout.micro_batches;
    int64_t *lengths = NEW_ARRAY(arena, int64_t, count);

    for (int m = 0; m < count; m++) {
        int64_t first = even_piece(rows.count, count, m).begin;

        lengths[m] = padded_length(job, first < rows.count ? rows.at[first].length : 0);
    }
    return lengths;
}

/* What the number of rows is to be a multiple of. Where an example lies in its row moves roundings,
 * so under train.exact the batch alone decides: a power of two that leaves a row a few examples. */
static int64_t row_multiple(const struct plan *plan, int64_t examples)
{
    enum { LEAST_IN_A_ROW = 4 };

    if (plan->graph->is_exact)
        return (int64_t)1 << ilogb((double)MAX(examples / LEAST_IN_A_ROW, 1));
    return (int64_t)plan->layout.micro_batches * layout_replicas(&plan->layout);
}

static void run_examples(struct arena *arena, struct feed *feed, enum pass pass, struct batch batch,
                         const int64_t *lengths)
{
    struct job *job = feed->job;
    const struct plan *plan = job->plan;

    feed->rows = plan->batching == BATCHING_PACKED
                     ? pack_examples(arena, lengths, batch.size.samples,
                                     data_spec_positions(&job->dataset.spec),
                                     row_multiple(plan, batch.size.samples))
                     : sort_examples(arena, lengths, batch.size.samples);
    batch.size.samples = feed->rows.count;
    if (plan->batching != BATCHING_WHOLE)
        batch.positions = micro_batch_lengths(arena, job, feed->rows);
    executor_run(&job->executor, pass, &batch);
    feed_confirm_reads(job);
    feed->rows = (packed_rows){0};
}

int64_t feed_run_batch(struct feed *feed, enum pass pass, struct batch batch)
{
    struct job *job = feed->job;
    int64_t samples = batch.size.samples, tokens = 0;

    if (!has_kind(feed, SOURCE_EXAMPLES)) {
        executor_run(&job->executor, pass, &batch);
        feed_confirm_reads(job);
        return samples * MAX(job->dataset.spec.seq_len, 1);
    }

    struct arena arena = {0};
    int64_t *lengths = NEW_ARRAY(&arena, int64_t, samples);
    if (measure_samples(feed, samples, lengths)) {
        for (int64_t i = 0; i < samples; i++)
            tokens += lengths[i];
        run_examples(&arena, feed, pass, batch, lengths);
    }
    arena_free(&arena);
    return tokens;
}

struct batch_result feed_result(const struct job *job, int64_t targets, int64_t tokens)
{
    struct results results = totals_read(&job->totals, job->targets);

    return (struct batch_result){
        .loss = results.loss, .metrics = results.metrics, .targets = targets, .tokens = tokens};
}

struct batch_result feed_training_batch(struct job *job, struct training_batch training)
{
    struct feed feed = {.job = job, .sources = job->dataset.train, .first = training.consumed};
    struct batch batch;
    int64_t targets = feed_start_batch(&feed, job->config->train.batch, &batch);

    batch.context.step = training.step;
    batch.context.training = plan_drops(job->plan);
    batch.context.loss_scale = training.loss_scale;
    batch.non_finite = training.non_finite;
    batch.squares = job->plan->graph->is_exact ? NULL : training.squares;

    int64_t tokens = feed_run_batch(&feed, PASS_TRAIN, batch);
    exact_sums_finish(job, &batch.context, training.squares != NULL);
    return feed_result(job, targets, tokens);
}
