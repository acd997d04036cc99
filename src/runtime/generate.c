/* generate.c: a sliding window over the tokens so far, and temperature, top-k and top-p. */
#include "runtime/generate.h"

#include <math.h>
#include <stdlib.h>

static int likeliest_first(const void *left, const void *right)
{
    const struct scored_token *a = left, *b = right;

    return a->score != b->score ? (a->score < b->score) - (a->score > b->score) : a->id - b->id;
}

int32_t sampling_draw(const struct sampling *sampling, struct scored_token *tokens, int64_t count,
                      double uniform)
{
    double total = 0, nucleus = 0;
    int64_t kept = 0, drawn = 0;

    qsort(tokens, (size_t)count, sizeof *tokens, likeliest_first);
    if (sampling->temperature == 0)
        return tokens[0].id;
    if (sampling->top_k)
        count = MIN(count, sampling->top_k);
    for (int64_t i = count - 1; i >= 0; i--) {
        tokens[i].score = exp((tokens[i].score - tokens[0].score) / sampling->temperature);
        total += tokens[i].score;
    }
    while (kept < count && nucleus < sampling->top_p * total)
        nucleus += tokens[kept++].score;
    for (double left = uniform * nucleus; drawn + 1 < kept && left >= tokens[drawn].score; drawn++)
        left -= tokens[drawn].score;
    return tokens[drawn].id;
}

struct window {
    const int32_t *ids;
    struct scored_token *next;
    int64_t choices; /* a model's vocabulary may be padded beyond its tokenizer's */
};

static void read_window(void *owner, const struct data_input *input, int64_t first_sample,
                        const struct tensor *piece)
{
    (void)input, (void)first_sample;
    memcpy(piece->data, ((const struct window *)owner)->ids,
           (size_t)tensor_count(piece) * sizeof(int32_t));
}

static void take_last_logits(void *owner, const struct value *result, const struct tensor *logits)
{
    struct window *window = owner;
    int64_t last_row = tensor_count(logits) - tensor_width(logits);

    (void)result;
    for (int32_t id = 0; id < window->choices; id++)
        window->next[id] =
            (struct scored_token){element_get(logits->data, logits->dtype, last_row + id), id};
}

static int encode_prompt(struct job *job, const char *prompt, int32_t **ids, int64_t *length,
                         struct error *err)
{
    const struct data_input *tokens = job->plan->graph->inputs.at[0];

    if (!*prompt)
        return FAIL(err, IN_FILE("--prompt"), "the prompt is empty; give at least one character");
    TRY(tokenizer_encode(job->arena, &job->dataset.tokenizer,
                         (struct document){"--prompt", prompt, (int64_t)strlen(prompt)}, ids,
                         length, err));
    for (int64_t i = 0; i < *length; i++)
        if (tokens->limit && (*ids)[i] >= tokens->limit)
            return FAIL(err, IN_FILE("--prompt"),
                        "it holds the id %d, but %s has %" PRId64 " entries", (*ids)[i],
                        tokens->limited_by->path, tokens->limit);
    return 0;
}

int generate_text(struct job *job, const char *prompt, int64_t count,
                  const struct sampling *sampling, FILE *out, struct error *err)
{
    const struct graph *graph = job->plan->graph;
    int64_t choices =
        MIN(tokenizer_size(&job->dataset.tokenizer), shape_width(&graph->result->shape));
    struct window window = {.next = NEW_ARRAY(job->arena, struct scored_token, choices),
                            .choices = choices};
    struct batch batch = {
        .read_input = read_window, .take_output = take_last_logits, .owner = &window};
    int32_t *prompt_ids;
    int64_t length;

    TRY(encode_prompt(job, prompt, &prompt_ids, &length, err));
    if (graph->inputs.at[0]->limit)
        window.choices = MIN(choices, graph->inputs.at[0]->limit);

    int32_t *ids = NEW_ARRAY(job->arena, int32_t, length + count);
    memcpy(ids, prompt_ids, (size_t)length * sizeof *ids);
    fputs(prompt, out);
    for (int64_t i = 0; i < count; i++, length++) {
        char bytes[4];
        uint32_t word;

        batch.size = (struct binding){1, MIN(length, job->dataset.spec.seq_len)};
        window.ids = ids + length - batch.size.positions;
        executor_run(&job->executor, PASS_FORWARD, &batch);
        random_words(random_stream(sampling->seed, "sample", 0), i, 1, &word);
        ids[length] = sampling_draw(sampling, window.next, window.choices, word * 0x1p-32);
        fwrite(bytes, 1, (size_t)tokenizer_decode(&job->dataset.tokenizer, ids[length], bytes),
               out);
        fflush(out);
    }
    fputc('\n', out);
    return 0;
}
