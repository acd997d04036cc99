/* job_inputs.c: what a job is given: its model, its data and its starting weights. */
#include "job/job_inputs.h"

#include "job/identity.h"
#include "job/job_data.h"
#include "model/vocabulary.h"
#include "os/file.h"
#include "report/say.h"

/* With starting weights, job_load tells what grows. */
static int fit_vocabulary(struct job *job, const struct stored_weights *start, struct error *err)
{
    const char *notice;
    int status =
        vocabulary_fit(job->arena, job->config, &job->dataset.spec, &job->model, &notice, err);

    TRY(comm_agree(job->comm, status, err, "read the model"));
    if (notice && !start)
        say(job->comm, "note: %s", notice);
    return 0;
}

static int settle_model(struct job *job, const struct stored_weights *start, struct error *err)
{
    job->weights = start;
    TRY(comm_agree(job->comm,
                   weights_settle_model(job->arena, job->config, start, &job->model, err), err,
                   "read the model"));
    if (start)
        EACH (notice, start->notices)
            say(job->comm, "warning: %s", notice);
    if (start && start->note)
        say(job->comm, "note: %s", start->note);
    return 0;
}

static int fit_to_data(struct job *job, const struct stored_weights *start, struct error *err)
{
    const char *note = weights_note_seq_len(job->arena, start, job->dataset.spec.seq_len);

    if (note)
        say(job->comm, "note: %s", note);
    TRY(fit_vocabulary(job, start, err));
    return comm_agree(job->comm,
                      weights_settle_adapter(job->arena, job->config, start, &job->dataset.spec,
                                             &job->model, err),
                      err, "read the model");
}

int job_read_from(struct job *job, const struct stored_weights *start, struct error *err)
{
    TRY(settle_model(job, start, err));
    TRY(job_open_data(job, start ? &start->tokenizer : NULL, err));
    return fit_to_data(job, start, err);
}

int job_read_model(struct job *job, const struct stored_weights *start, struct error *err)
{
    TRY(settle_model(job, start, err));
    return fit_to_data(job, start, err);
}

attachment_list job_attachments(const struct job *job, const struct stored_weights *start)
{
    return weights_attachments(job->arena, start, &job->dataset.tokenizer);
}

/* Where the job's model differs from the weights' own under these vars, or NULL. */
static const char *difference(const struct job *job, const struct stored_weights *weights,
                              const struct setting *vars)
{
    struct arena arena = {0};
    struct model_source stored;
    struct graph *own, *other;
    struct error no_model;
    const char *layer = "its vars", *grown;

    if (weights_own_model(&arena, weights, &stored, &no_model) == 0) {
        model_set_vars(&arena, &stored, vars);
        if (vocabulary_fit(&arena, job->config, &job->dataset.spec, &stored, &grown, &no_model) ==
                0 &&
            model_build_plain(&arena, &job->model, &job->dataset.spec, &own, &no_model) == 0 &&
            model_build_plain(&arena, &stored, &job->dataset.spec, &other, &no_model) == 0)
            layer = model_difference(own, other);
    }
    layer = layer ? arena_strdup(job->arena, layer) : NULL;
    arena_free(&arena);
    return layer;
}

text_table job_saved_identity(const struct job *job, const struct stored_weights *saved)
{
    bool same = saved->is_checkpoint && !difference(job, saved, job->model.vars);
    text_table identity = {0};

    EACH (entry, saved->manifest.identity)
        if (!same || !same_text(entry.name, "model.layers"))
            PUSH(job->arena, identity, entry);
    return identity;
}

/* Examples may all be shorter than data.seq_len. Other samples fill it. */
static int check_positions(const struct job *job, source_list sources, struct error *err)
{
    int64_t most = job->plan->graph->most_positions;

    if (!most || job->dataset.spec.seq_len <= most)
        return 0;
    EACH (source, sources) {
        struct cut_counts longer;

        source.seq_len = most;
        TRY(source_count_cuts(&source, &longer, err));
        if (source.kind != SOURCE_EXAMPLES || longer.rows > 0)
            return FAIL(err, config_loc(job->config, "data.seq_len"),
                        "dynamic RoPE is supported only within max_position_embeddings, %" PRId64
                        ", and %s has longer samples; lower data.seq_len to that",
                        most, source.files.at[0].path);
    }
    return 0;
}

int job_check_data(struct job *job, struct error *err)
{
    bool training = job->plan->purpose == PURPOSE_TRAIN;

    if (training)
        TRY(check_positions(job, job->dataset.train, err));
    TRY(check_positions(job, job->dataset.valid, err));
    return dataset_check(&job->dataset, job->plan->graph, training, comm_rank(job->comm),
                         comm_size(job->comm), err);
}

static void tell_growth(const struct job *job, struct range new_tokens)
{
    name_list tables = {0};

    EACH (parameter, job->plan->graph->parameters)
        if (parameter->has_token_rows)
            PUSH(job->arena, tables, parameter->name);
    say(job->comm,
        "note: the vocabulary grows from %" PRId64 " to %" PRId64
        "; the new rows of %s start as the mean of the old",
        new_tokens.begin, new_tokens.end, join_texts(job->arena, tables, " and "));
}

static void tell_changes(const struct job *job, const struct stored_weights *weights,
                         struct range new_tokens)
{
    const struct config *config = job->config;
    text_table saved = job_saved_identity(job, weights), untold = {0};

    if (range_size(new_tokens))
        tell_growth(job, new_tokens);
    EACH (entry, saved)
        if (!range_size(new_tokens) || !ends_with(entry.name, "vocab"))
            PUSH(job->arena, untold, entry);

    const char *changes = identity_changes(job->arena, untold, identity_of_model(job));
    if (changes)
        say(job->comm, "warning: the model differs from the one that %s was trained in: %s",
            weights->manifest.folder, changes);
    if (!weights->is_hugging_face)
        return;

    const char *layer = difference(job, weights, config->model.layers ? NULL : config->model.vars);
    if (layer)
        say(job->comm, "warning: the model differs at %s from the one that %s describes", layer,
            weights->pieces.source);
}

static bool is_fresh(const struct config *config, const struct parameter *parameter)
{
    EACH (pattern, config->model.fresh)
        if (pattern_covers(pattern->text, parameter->name))
            return true;
    return false;
}

/* The weights' tensors, and from the seed those of a new adapter and of model.fresh. A checkpoint
 * that was opened as it is has trained those already. */
static struct pieces with_drawn(const struct job *job, const struct stored_weights *weights)
{
    struct pieces all = {.source = weights->pieces.source};

    EACH (piece, weights->pieces.sorted)
        PUSH(job->arena, all.sorted, piece);
    EACH (parameter, job->plan->graph->parameters)
        if ((is_fresh(job->config, parameter) &&
             !pieces_first(&weights->pieces, parameter->name)) ||
            (parameter->owner->adapts && !weights->adapter))
            PUSH(job->arena, all.sorted,
                 stored_drawn(
                     job->arena, parameter->name,
                     shape_bind(&parameter->master->shape, (struct binding){0}),
                     weights_distribution(job->plan->graph, parameter, job->config->train.seed)));
    pieces_sort(&all);
    return all;
}

/* Rows that stayed at the mean could not be told apart, and neither base nor adapter has them. */
static int check_growth(const struct job *job, struct range new_tokens, struct error *err)
{
    EACH (parameter, job->plan->graph->parameters)
        if (range_size(new_tokens) && parameter->has_token_rows && parameter->in_base)
            return FAIL(err, config_loc(job->config, "lora.train"),
                        "the vocabulary grows from %" PRId64 " to %" PRId64
                        ", so %s must train in full; %sadd it to lora.train",
                        new_tokens.begin, new_tokens.end, parameter->name,
                        job->config->lora.rank
                            ? ""
                            : "merge the adapter with apt-train export, start a new one, and ");
    return 0;
}

int job_load(struct job *job, const struct stored_weights *weights, struct error *err)
{
    const char *contents = arena_printf(job->arena, "%" PRIx64, weights->pieces.fingerprint);
    int other = comm_first_differing(job->comm, contents, "load the weights");

    if (other)
        return FAIL(
            err, NOWHERE, "ranks 0 and %d found different %s", other,
            weights->is_checkpoint
                ? "checkpoints in the run folder that is to be loaded; if that run is still "
                  "going, name one of its checkpoints"
                : "weights under one path; give every node the same files, and try again");

    struct pieces pieces = with_drawn(job, weights);
    struct range new_tokens = weights_new_tokens(job->plan->graph, &pieces);
    TRY(check_growth(job, new_tokens, err));
    TRY(comm_agree(job->comm, weights_load(&job->executor, &pieces, &job->originals, err), err,
                   "load the weights"));
    pieces_release(&pieces);
    tell_changes(job, weights, new_tokens);
    return 0;
}

int job_fill(struct job *job, const struct stored_weights *weights, struct error *err)
{
    if (weights)
        return job_load(job, weights, err);
    return comm_agree(job->comm,
                      weights_initialise(&job->executor, job->config->train.seed,
                                         job->resources.threads, &job->originals, err),
                      err, "draw the weights");
}
