/* feed.c: reads each rank's boxes of the samples, and collects the outputs. */
#include "job/feed.h"

#include <math.h>

#include "base/clock.h"
#include "base/math/portable.h"
#include "data/packing.h"
#include "job/exact_sums.h"
#include "ops/ops.h"
#include "report/say.h"

/* Lengths are rounded up, as routes, and on a GPU kernels, are made for each one that occurs. */
enum { MOST_LENGTHS = 64, LENGTH_STEP = 8, GPU_LENGTH_STEP = 64 };

struct feed {
    struct job *job;
    source_list sources;
    const struct sample *samples; /* NULL when training */
    int64_t first;                /* the batch's first sample, among those or in training order */
    packed_rows rows;             /* of a batch with examples, while it runs; else none */
    double (*sums)[2]; /* if not NULL: this rank's addends of OUTPUT_SUMS, by sample and position */

    /* Only while the reference is scored. */
    double *margins; /* by pair: the sum of this rank's copies of it; after those, their counts */
    int64_t pair_count;
};

static bool has_kind(const struct feed *feed, enum source_kind kind)
{
    EACH (source, feed->sources)
        if (source.kind == kind)
            return true;
    return false;
}

static struct sample sample_at(const struct feed *feed, int64_t index)
{
    int64_t place = feed->first + index;

    return feed->samples ? feed->samples[place]
                         : dataset_training_sample(&feed->job->dataset, place);
}

/* Ends a run of reads. A file that has changed is the better reason for any failure in them. */
static void confirm_reads(struct job *job)
{
    job->read_failed |= reader_confirm(&job->reader, &job->read_failure) != 0;
}

int feed_check(const struct job *job, struct error *err)
{
    if (job->read_failed)
        *err = job->read_failure;
    return comm_agree(job->comm, -job->read_failed, err, "read the data");
}

static void read_sample(const struct feed *feed, int64_t index, const struct data_input *input,
                        struct box box, void *out)
{
    struct job *job = feed->job;
    struct sample sample = sample_at(feed, index);

    if (!job->read_failed)
        job->read_failed = source_read(&job->reader, sample.source, sample.index, input, box, out,
                                       &job->read_failure) != 0;
    box.at[0] = (struct range){0, 1};
    if (job->read_failed)
        memset(out, 0, (size_t)(box_count(&box) * dtype_size(input->value->dtype)));
}

static int find_margin(struct job *job, struct sample pair, float *margin, struct error *err)
{
    uint64_t key;

    TRY(source_pair_key(&job->reader, pair.source, pair.index, &key, err));
    *margin = margins_find(&job->reference, key);
    if (isnan(*margin))
        return FAIL(err, IN_FILE(pair.source->files.at[0].path),
                    "pair %" PRId64 " is none of those that the reference model has scored",
                    pair.index + 1);
    return 0;
}

static void read_reference(const struct feed *feed, int64_t index, int64_t count, float *out)
{
    struct job *job = feed->job;
    float margin = 0;

    if (!feed->margins && !job->read_failed)
        job->read_failed =
            find_margin(job, sample_at(feed, index), &margin, &job->read_failure) != 0;
    for (int64_t t = 0; t < count; t++)
        out[t] = margin;
}

static void fill(int32_t *out, int64_t count, int64_t value)
{
    for (int64_t t = 0; t < count; t++)
        out[t] = (int32_t)value;
}

/* Unless documents are masked, a sample that is no pair is one, whatever end tokens it holds. */
static void read_part(const struct feed *feed, int64_t index, const struct data_input *input,
                      struct box box, void *out)
{
    const struct job *job = feed->job;

    if (input->role == INPUT_REFERENCE)
        read_reference(feed, index, range_size(box.at[1]), out);
    else if (input->role == INPUT_LENGTHS)
        fill(out, range_size(box.at[1]), input->value->shape.dim[1]);
    else if (input->role != INPUT_POSITIONS || job->config->data.document_mask ||
             job->dataset.spec.is_paired)
        read_sample(feed, index, input, box, out);
    else
        for (int64_t t = box.at[1].begin; t < box.at[1].end; t++)
            ((int32_t *)out)[t - box.at[1].begin] = (int32_t)t;
}

static void read_example(const struct feed *feed, struct packed_example example,
                         const struct data_input *input, struct box box, int32_t *out)
{
    int64_t first = example.sorted_index * shape_count(&input->value->shape);

    if (input->role == INPUT_LENGTHS)
        fill(out, range_size(box.at[1]), example.length);
    else if (input->role != INPUT_ORIGINS)
        read_part(feed, example.index, input, box, out);
    else
        for (int64_t t = box.at[1].begin; t < box.at[1].end; t++)
            *out++ = (int32_t)(first + t);
}

/* The padding has no target. It counts as short documents, which cost attention little: one for
 * each token would each take a slot on a GPU. */
static int32_t padding_at(const struct feed *feed, const struct data_input *input, int64_t index)
{
    if (input->role == INPUT_POSITIONS || input->role == INPUT_ORIGINS)
        return (int32_t)(index % MIN(GPU_LENGTH_STEP, feed->job->dataset.spec.seq_len));
    return input->role == INPUT_TARGETS ? -1 : 0;
}

static void read_row(const struct feed *feed, const struct packed_row *row,
                     const struct data_input *input, struct box box, int32_t *out)
{
    const struct range wanted = box.at[1];
    int64_t start = 0;

    EACH (example, row->examples) {
        box.at[1] =
            (struct range){MAX(wanted.begin - start, 0), MIN(wanted.end - start, example.length)};
        if (box.at[1].begin < box.at[1].end)
            read_example(feed, example, input, box, out + start + box.at[1].begin - wanted.begin);
        start += example.length;
    }
    for (int64_t t = MAX(start, wanted.begin); t < wanted.end; t++)
        out[t - wanted.begin] = padding_at(feed, input, t - start);
}

static void read_input(void *owner, const struct data_input *input, int64_t first_sample,
                       const struct tensor *piece)
{
    const struct feed *feed = owner;
    int64_t count = tensor_count(piece), samples = tensor_dim(piece, 0);

    for (int64_t i = 0; count > 0 && i < samples; i++) {
        int64_t index = first_sample + piece->box.at[0].begin + i;
        void *out = (char *)piece->data + i * (count / samples) * dtype_size(piece->dtype);

        if (feed->rows.count)
            read_row(feed, &feed->rows.at[index], input, piece->box, out);
        else
            read_part(feed, index, input, piece->box, out);
    }
}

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

static void take_output(void *owner, const struct value *part, int64_t first_sample,
                        const struct tensor *piece)
{
    struct feed *feed = owner;
    struct box owned = plan_owned_piece(feed->job->plan, feed->job->memplan->coords, part);

    if (feed->margins && same_text(part->output->name, OUTPUT_MARGINS))
        take_margins(feed, first_sample, piece);
    else if (feed->sums && same_text(part->output->name, OUTPUT_SUMS) && box_count(&owned) > 0)
        take_sums(feed, first_sample, piece);
    else if (part->output->total == TOTAL_IMBALANCE && box_count(&owned) > 0)
        totals_add_counts(&feed->job->totals, part, piece->data);
    else if (part->dtype == DTYPE_EXACT && box_count(&owned) > 0)
        totals_add_exact(&feed->job->totals, part, *(const int64_t *)piece->data);
    else if (part->output->total != TOTAL_NONE && box_count(&owned) > 0)
        totals_add(&feed->job->totals, part->output, *(const float *)piece->data);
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
        read_sample(feed, sample, input, box_whole(shape->ndims, shape->dim), job->row);
        for (int64_t i = 0, length = shape_count(shape); i < length; i++)
            count += job->row[i] >= 0;
    }
    comm_sum(job->comm, &count, 1, "count the targets");
    return (int64_t)count;
}

/* Sets what the losses are averaged over, and gives the total of targets. */
static int64_t start_batch(struct feed *feed, int64_t samples, struct batch *batch)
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
        .read_input = read_input,
        .take_output = take_output,
        .owner = feed,
    };
    exact_sums_start(job, &batch->context);
    trace_add(&job->trace, (struct trace_span){.activity = ACTIVITY_DATA,
                                               .name = "count targets",
                                               .subject = NULL,
                                               .start = began});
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
        struct sample sample = sample_at(feed, i);

        job->read_failed = source_length(&job->reader, sample.source, sample.index, &lengths[i],
                                         &job->read_failure) != 0;
    }
    confirm_reads(job);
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
    confirm_reads(job);
    feed->rows = (packed_rows){0};
}

/* Gives the number of tokens without padding. */
static int64_t run_batch(struct feed *feed, enum pass pass, struct batch batch)
{
    struct job *job = feed->job;
    int64_t samples = batch.size.samples, tokens = 0;

    if (!has_kind(feed, SOURCE_EXAMPLES)) {
        executor_run(&job->executor, pass, &batch);
        confirm_reads(job);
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

static struct batch_result result_of(const struct job *job, int64_t targets, int64_t tokens)
{
    struct results results = totals_read(&job->totals, job->targets);

    return (struct batch_result){
        .loss = results.loss, .metrics = results.metrics, .targets = targets, .tokens = tokens};
}

struct batch_result feed_training_batch(struct job *job, struct training_batch training)
{
    struct feed feed = {.job = job, .sources = job->dataset.train, .first = training.consumed};
    struct batch batch;
    int64_t targets = start_batch(&feed, job->config->train.batch, &batch);

    batch.context.step = training.step;
    batch.context.training = plan_drops(job->plan);
    batch.context.loss_scale = training.loss_scale;
    batch.non_finite = training.non_finite;
    batch.squares = job->plan->graph->is_exact ? NULL : training.squares;

    int64_t tokens = run_batch(&feed, PASS_TRAIN, batch);
    exact_sums_finish(job, &batch.context, training.squares != NULL);
    return result_of(job, targets, tokens);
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

    start_batch(&feed, count, &batch);
    run_batch(&feed, PASS_FORWARD, batch);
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

/* `sums` are whole. */
static void score_sample(const struct feed *feed, int64_t index, double (*sums)[2], int32_t *sides,
                         struct sample_score *score)
{
    const struct job *job = feed->job;
    const struct data_input *targets = scored_targets(job);
    struct box box = box_whole(targets->value->shape.ndims, targets->value->shape.dim);

    read_sample(feed, index, targets, box, job->row);
    if (job->dataset.spec.is_paired)
        read_sample(feed, index, graph_input(job->plan->graph, INPUT_SIDES), box, sides);
    for (int64_t t = 0, count = scored_positions(job); t < count; t++)
        if (job->row[t] >= 0) {
            int side = sides[t] == SIDE_REJECTED;

            score->log_probability[side] += sums[t][1] - portable_log(sums[t][0]);
            score->targets[side]++;
        }
}

/* Over a split vocabulary, the ranks' sums are addends. */
static void run_and_score_samples(struct feed *feed, struct batch batch,
                                  struct sample_score *scores)
{
    struct arena arena = {0};
    int64_t positions = scored_positions(feed->job);
    int32_t *sides = NEW_ARRAY(&arena, int32_t, positions);

    feed->sums = arena_alloc(&arena, batch.size.samples * positions, sizeof *feed->sums);
    run_batch(feed, PASS_FORWARD, batch);
    for (int64_t i = 0; i < batch.size.samples; i++) {
        comm_sum(feed->job->comm, feed->sums[i * positions], (int)(2 * positions),
                 "score the rows");
        score_sample(feed, i, feed->sums + i * positions, sides, &scores[feed->first + i]);
    }
    confirm_reads(feed->job);
    arena_free(&arena);
}

bool feed_score(struct job *job, struct score_request request, struct batch_result *result)
{
    struct feed feed = {.job = job, .sources = request.sources, .samples = request.samples.at};
    struct batch batch;
    int64_t count = request.samples.count, targets = start_batch(&feed, count, &batch);

    for (; feed.first < count; feed.first += batch.size.samples) {
        if (feed.first > 0 && request.interruption.is_due(request.interruption.owner))
            return false;
        batch.size.samples = MIN(job->config->train.batch, count - feed.first);
        if (request.scores)
            run_and_score_samples(&feed, batch, request.scores);
        else
            run_batch(&feed, PASS_FORWARD, batch);
    }
    if (!comm_min(job->comm, !job->read_failed, "finish validation"))
        return false;
    exact_sums_finish(job, &batch.context, false);
    comm_sum(job->comm, job->totals.slots, job->totals.slot_count, "finish validation");
    if (exact_sums_failed(job))
        return false;
    *result = result_of(job, targets, 0);
    if (targets == 0) {
        say(job->comm, "warning: the validation samples have no targets, so they give no loss");
        result->loss = NAN;
    }
    return true;
}
