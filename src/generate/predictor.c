/* predictor.c: feeds the model only the positions that its cache of keys and values lacks. */
#include "generate/predictor.h"

#include "passes/positions.h"

static void read_segments(void *owner, const struct data_input *input, int64_t first_sample,
                          const struct tensor *piece)
{
    const struct predictor *p = owner;
    int32_t *out = piece->data;

    (void)first_sample;
    memset(out, 0, (size_t)tensor_bytes(piece)); /* any padding */
    EACH (segment, p->job->executor.cache.segments) {
        const struct predicted_text *text = &p->texts[segment.text];

        for (int64_t t = segment.positions.begin; t < segment.positions.end; t++)
            *out++ =
                input->role == INPUT_POSITIONS ? (int32_t)t : text->ids[text->cached.begin + t];
    }
}

static void take_last_logits(void *owner, const struct value *result, int64_t first_sample,
                             const struct tensor *logits)
{
    const struct predictor *p = owner;
    int64_t rows = 0;

    (void)result;
    (void)first_sample;
    EACH (segment, p->job->executor.cache.segments) {
        rows += range_size(segment.positions);

        int64_t at = (rows - 1) * logits->pitch;
        for (int32_t id = 0; id < p->choices; id++)
            p->texts[segment.text].next[id] =
                (struct scored_token){element_get(logits->data, logits->dtype, at + id), id};
    }
}

struct predictor predictor_start(struct job *job)
{
    const struct graph *graph = job->plan->graph;
    int64_t limits[] = {graph_input(graph, INPUT_TOKENS)->limit, job->dataset.spec.vocab};
    struct predictor p = {
        .job = job,
        .choices = shape_width(&graph_find_output(graph, OUTPUT_LOGITS)->parts.at[0]->shape),
        .count = MAX(job->texts, 1),
        .pads = !positions_may_be_fewer(graph)};

    for (int i = 0; i < COUNT(limits); i++)
        if (limits[i])
            p.choices = MIN(p.choices, limits[i]);
    p.texts = NEW_ARRAY(job->arena, struct predicted_text, p.count);
    for (int i = 0; i < p.count; i++)
        p.texts[i].next = NEW_ARRAY(job->arena, struct scored_token, p.choices);
    return p;
}

/* Cached positions cannot be renumbered, so a full window is computed anew. It then drops its
 * oldest quarter, which makes that cost three positions for each token. */
static void move_window(const struct job *job, struct predicted_text *text)
{
    int64_t room = job->dataset.spec.seq_len, length = text->length;

    if (plan_caches_keys(job->plan) && length - text->cached.begin <= room)
        return;

    int64_t kept = plan_caches_keys(job->plan) && range_size(text->cached) ? room - room / 4
                                                                           : MIN(room, length);
    text->cached = (struct range){length - kept, length - kept};
}

/* Gives the positions that it takes. A model without a cache takes one whole text at a time. */
static int64_t choose_segments(const struct predictor *p, segment_list *segments)
{
    const struct job *job = p->job;
    int64_t room = plan_caches_keys(job->plan) ? job->plan->layout.positions
                                               : job->dataset.spec.seq_len,
            used = 0;

    segments->count = 0;
    for (int i = 0; i < p->count && used < room && (plan_caches_keys(job->plan) || used == 0);
         i++) {
        const struct predicted_text *text = &p->texts[i];
        int64_t first = range_size(text->cached);
        int64_t count = text->ids ? MIN(text->length - text->cached.end, room - used) : 0;

        if (count > 0)
            PUSH(job->arena, *segments, (struct segment){i, {first, first + count}});
        used += count;
    }
    return used;
}

void predictor_run(struct predictor *p)
{
    struct executor *executor = &p->job->executor;
    struct batch batch = {.size = {.samples = 1},
                          .read_input = read_segments,
                          .take_output = take_last_logits,
                          .owner = p};

    for (int i = 0; i < p->count; i++)
        if (p->texts[i].ids)
            move_window(p->job, &p->texts[i]);
    while ((batch.size.positions = choose_segments(p, &executor->cache.segments)) > 0) {
        if (p->pads)
            batch.size.positions = 0;
        executor_run(executor, PASS_FORWARD, &batch);
        EACH (segment, executor->cache.segments)
            p->texts[segment.text].cached.end += range_size(segment.positions);
    }
}
