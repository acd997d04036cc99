/* inputs.c: fills a rank's pieces of the graph's inputs, from samples or from packed rows. */
#include <math.h>

#include "job/feed/feed_state.h"

struct sample feed_sample_at(const struct feed *feed, int64_t index)
{
    int64_t place = feed->first + index;

    return feed->samples ? feed->samples[place]
                         : dataset_training_sample(&feed->job->dataset, place);
}

void feed_confirm_reads(struct job *job)
{
    job->read_failed |= reader_confirm(&job->reader, &job->read_failure) != 0;
}

int feed_check(const struct job *job, struct error *err)
{
    if (job->read_failed)
        *err = job->read_failure;
    return comm_agree(job->comm, -job->read_failed, err, "read the data");
}

void feed_read_sample(const struct feed *feed, int64_t index, const struct data_input *input,
                      struct box box, void *out)
{
    struct job *job = feed->job;
    struct sample sample = feed_sample_at(feed, index);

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
            find_margin(job, feed_sample_at(feed, index), &margin, &job->read_failure) != 0;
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
        feed_read_sample(feed, index, input, box, out);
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

void feed_read_input(void *owner, const struct data_input *input, int64_t first_sample,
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
