/* generate.c: feeds the model only the positions that its cache of keys and values lacks. */
#include "generate/generate.h"

static void read_fed(void *owner, const struct data_input *input, int64_t first_sample,
                     const struct tensor *piece)
{
    (void)input, (void)first_sample;
    memcpy(piece->data, ((const struct predictor *)owner)->fed,
           (size_t)tensor_count(piece) * sizeof(int32_t));
}

static void take_last_logits(void *owner, const struct value *result, const struct tensor *logits)
{
    struct predictor *p = owner;
    int64_t last_row = (tensor_rows(logits) - 1) * logits->pitch;

    (void)result;
    for (int32_t id = 0; id < p->choices; id++)
        p->next[id] =
            (struct scored_token){element_get(logits->data, logits->dtype, last_row + id), id};
}

struct predictor predictor_start(struct job *job)
{
    const struct graph *graph = job->plan->graph;
    int64_t limits[] = {graph_input(graph, INPUT_TOKENS)->limit, job->dataset.spec.vocab};
    int64_t choices = shape_width(&graph_find_output(graph, OUTPUT_LOGITS)->parts.at[0]->shape);

    for (int i = 0; i < COUNT(limits); i++)
        if (limits[i])
            choices = MIN(choices, limits[i]);
    return (struct predictor){.job = job,
                              .next = NEW_ARRAY(job->arena, struct scored_token, choices),
                              .choices = choices};
}

/* Cached positions cannot be renumbered, so a full window is computed anew. It then drops its
 * oldest quarter, which makes that cost three positions for each token. */
static void move_window(struct predictor *p, int64_t length)
{
    int64_t room = p->job->dataset.spec.seq_len;
    bool has_cache = p->job->plan->layout.positions > 0;

    if (has_cache && length - p->cached.begin <= room)
        return;

    int64_t kept = has_cache && range_size(p->cached) ? room - room / 4 : MIN(room, length);
    p->cached = (struct range){length - kept, length - kept};
}

void predictor_run(struct predictor *p, const int32_t *ids, int64_t length)
{
    struct batch batch = {.read_input = read_fed, .take_output = take_last_logits, .owner = p};
    int64_t most = p->job->plan->layout.positions;

    move_window(p, length);
    while (p->cached.end < length) {
        batch.size = (struct binding){1, MIN(length - p->cached.end, most ? most : length)};
        batch.context.first_position = range_size(p->cached);
        p->fed = ids + p->cached.end;
        executor_run(&p->job->executor, PASS_FORWARD, &batch);
        p->cached.end += batch.size.positions;
    }
}

static int check_prompt(const struct data_input *tokens, const struct generation *g,
                        struct error *err)
{
    for (int64_t i = 0; i < g->prompt_length; i++)
        if (tokens->limit && g->prompt[i] >= tokens->limit)
            return FAIL(err, IN_FILE("--prompt"),
                        "it holds the id %d, but %s has %" PRId64 " entries", g->prompt[i],
                        tokens->limited_by->path, tokens->limit);
    return 0;
}

/* Past that length transformers turns the positions otherwise, where we would move the window. */
static int check_length(const struct graph *graph, const struct generation *g, struct error *err)
{
    if (graph->most_positions && g->prompt_length + g->most_tokens - 1 > graph->most_positions)
        return FAIL(err, IN_FILE("--tokens"),
                    "%" PRId64 " tokens after a prompt of %" PRId64
                    " pass max_position_embeddings, %" PRId64
                    ", and dynamic RoPE is supported only within that; ask for fewer",
                    g->most_tokens, g->prompt_length, graph->most_positions);
    return 0;
}

static void write_token(struct arena *arena, struct decoder *decoder, int32_t id, FILE *out)
{
    struct document text = decoder_next(arena, decoder, id);

    fwrite(text.text, 1, (size_t)text.size, out);
    fflush(out);
}

int generate_text(struct job *job, const struct generation *g, FILE *out, struct error *err)
{
    struct predictor predictor = predictor_start(job);
    struct decoder decoder = {.tokenizer = &job->dataset.tokenizer, .is_at_start = !*g->echo};
    int32_t *ids = NEW_ARRAY(job->arena, int32_t, g->prompt_length + g->most_tokens);

    TRY(check_prompt(graph_input(job->plan->graph, INPUT_TOKENS), g, err));
    TRY(check_length(job->plan->graph, g, err));
    memcpy(ids, g->prompt, (size_t)g->prompt_length * sizeof *ids);
    fputs(g->echo, out);
    for (int64_t i = 0, length = g->prompt_length; i < g->most_tokens && !ferror(out);
         i++, length++) {
        uint32_t word;

        predictor_run(&predictor, ids, length);
        random_words(random_stream(g->sampling.seed, "sample", 0), i, 1, &word);
        ids[length] =
            sampling_draw(&g->sampling, predictor.next, predictor.choices, word * 0x1p-32);
        if (id_list_has(g->ends, ids[length]))
            break;
        write_token(job->arena, &decoder, ids[length], out);
    }
    write_token(job->arena, &decoder, NO_TOKEN, out);
    fputc('\n', out);
    return 0;
}
