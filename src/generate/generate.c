/* generate.c: draws the tokens, and keeps the predictor's places filled. */
#include "generate/generate.h"

int prompt_fill(struct arena *arena, const struct tokenizer *tokenizer, struct prompt *prompt,
                struct error *err)
{
    int32_t start = tokenizer_end(tokenizer);

    if (prompt->length > 0)
        return 0;
    if (start == NO_TOKEN)
        return FAIL(err, prompt->loc, "the prompt is empty; give at least one character");
    prompt->ids = arena_copy(arena, &start, 1, sizeof start);
    prompt->length = 1;
    return 0;
}

static int check_ids(const struct data_input *tokens, struct prompt prompt, struct error *err)
{
    for (int64_t i = 0; i < prompt.length; i++)
        if (tokens->limit && prompt.ids[i] >= tokens->limit)
            return FAIL(err, prompt.loc, "it holds the id %d, but %s has %" PRId64 " entries",
                        prompt.ids[i], tokens->limited_by->path, tokens->limit);
    return 0;
}

/* Past that length transformers turns the positions otherwise, where we would move the window. */
static int check_length(const struct graph *graph, int64_t length, int64_t most_tokens,
                        struct error *err)
{
    if (graph->most_positions && length + most_tokens - 1 > graph->most_positions)
        return FAIL(err, IN_FILE("--tokens"),
                    "%" PRId64 " tokens after a prompt of %" PRId64
                    " pass max_position_embeddings, %" PRId64
                    ", and dynamic RoPE is supported only within that; ask for fewer",
                    most_tokens, length, graph->most_positions);
    return 0;
}

int generation_check(const struct graph *graph, const struct generation *g, struct error *err)
{
    EACH (node, graph->nodes)
        EACH_INPUT (i, node)
            if (node->in[i]->input && node->in[i]->input->role == INPUT_TARGETS)
                return FAIL(err, node->layer->loc,
                            "%s reads the input \"targets\", which sample cannot feed, as those "
                            "are the tokens that it is to write",
                            node->layer->path);
    EACH (prompt, g->prompts) {
        TRY(check_ids(graph_input(graph, INPUT_TOKENS), prompt, err));
        TRY(check_length(graph, prompt.length, g->most_tokens, err));
    }
    return 0;
}

/* A prompt that is being continued. */
struct continuation {
    struct arena arena;
    int prompt;
    int32_t *ids;
    int64_t written; /* tokens */
    struct decoder decoder;
};

static void begin(const struct job *job, const struct generation *g, struct prompt prompt,
                  int index, struct continuation *c, struct predicted_text *text)
{
    *c = (struct continuation){
        .prompt = index,
        .decoder = {.tokenizer = &job->dataset.tokenizer, .is_at_start = prompt.opens_text}};
    c->ids = NEW_ARRAY(&c->arena, int32_t, prompt.length + g->most_tokens);
    memcpy(c->ids, prompt.ids, (size_t)prompt.length * sizeof *c->ids);
    *text = (struct predicted_text){.ids = c->ids, .length = prompt.length, .next = text->next};
}

/* Leaves the text idle if it has ended. False if the generation is to end. */
static bool advance(const struct generation *g, int64_t choices, struct continuation *c,
                    struct predicted_text *text)
{
    uint32_t word;

    random_words(random_stream(g->sampling.seed, "sample", c->prompt), c->written, 1, &word);

    int32_t id = sampling_draw(&g->sampling, text->next, choices, word * 0x1p-32);
    if (!id_list_has(g->ends, id)) {
        c->ids[text->length++] = id;
        if (!g->write(g->owner, c->prompt, decoder_next(&c->arena, &c->decoder, id), false))
            return false;
        if (++c->written < g->most_tokens)
            return true;
    }
    text->ids = NULL;
    return g->write(g->owner, c->prompt, decoder_next(&c->arena, &c->decoder, NO_TOKEN), true);
}

void generation_run(struct job *job, const struct generation *g)
{
    struct predictor p = predictor_start(job);
    struct continuation *all = NEW_ARRAY(job->arena, struct continuation, p.count);
    int begun = 0, ended = 0;

    for (bool goes_on = true; goes_on && ended < g->prompts.count;) {
        for (int i = 0; i < p.count && begun < g->prompts.count; i++)
            if (!p.texts[i].ids) {
                arena_free(&all[i].arena);
                begin(job, g, g->prompts.at[begun], begun, &all[i], &p.texts[i]);
                begun++;
            }
        predictor_run(&p);
        for (int i = 0; i < p.count && goes_on; i++)
            if (p.texts[i].ids) {
                goes_on = advance(g, p.choices, &all[i], &p.texts[i]);
                ended += !p.texts[i].ids;
            }
    }
    for (int i = 0; i < p.count; i++)
        arena_free(&all[i].arena);
}

int64_t generation_run_turn(struct predictor *p, const struct generation *g, int index,
                            token_list *cached)
{
    struct predicted_text *text = p->texts;
    struct continuation c;

    begin(p->job, g, g->prompts.at[0], index, &c, text);
    /* A recurrent state cannot go back, so it is all of the cache or none. */
    if (cached->count > 0 && cached->count < text->length &&
        text->length <= p->job->dataset.spec.seq_len &&
        memcmp(cached->at, c.ids, (size_t)cached->count * sizeof *c.ids) == 0)
        text->cached.end = cached->count;
    do
        predictor_run(p);
    while (advance(g, p->choices, &c, text) && text->ids);
    cached->count = 0;
    if (text->cached.begin == 0)
        ids_add(p->job->arena, cached, c.ids, (int)text->cached.end);
    arena_free(&c.arena);
    return c.written;
}
