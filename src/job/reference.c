/* reference.c: finds the pairs that lack a margin, and scores them. */
#include "job/reference.h"

#include <errno.h>
#include <math.h>
#include <xxhash.h>

#include "console/console.h"
#include "data/valid_sets.h"
#include "hub/inputs.h"
#include "job/job_inputs.h"
#include "report/say.h"

enum { KEYS_PER_RANK = 1024 }; /* between two exchanges */

uint64_t reference_checksum(const struct config *config, const struct stored_weights *weights)
{
    bool draws = !weights || config->model.fresh.count; /* a new adapter adds nothing */
    const uint64_t parts[] = {weights ? weights->pieces.fingerprint : 0,
                              draws ? (uint64_t)config->train.seed : 0};

    return XXH3_64bits(parts, sizeof parts) | 1;
}

uint64_t reference_checksum_as_saved(const struct stored_weights *checkpoint)
{
    return XXH3_64bits(&checkpoint->pieces.fingerprint, sizeof(uint64_t)) | 1;
}

int reference_restore(struct job *job, const struct stored_weights *weights, struct error *err)
{
    const struct attachment *file = attachment_find(weights->manifest.attachments, MARGINS_FILE);
    int status = file ? margins_read(&job->reference, file, weights->manifest.folder, err) : 0;

    return comm_agree(job->comm, status, err, "read the reference's margins");
}

static int read_keys(struct job *job, sample_list samples, int64_t first, uint64_t *keys,
                     struct error *err)
{
    for (int64_t i = first; i < MIN(first + KEYS_PER_RANK, samples.count); i++)
        TRY(source_pair_key(&job->reader, samples.at[i].source, samples.at[i].index,
                            &keys[i - first], err));
    return reader_confirm(&job->reader, err);
}

/* The ranks share the reading. */
static int add_unscored(struct arena *scratch, struct job *job, sample_list samples,
                        struct unscored *unscored, struct error *err)
{
    int64_t round = (int64_t)comm_size(job->comm) * KEYS_PER_RANK;
    int64_t own_start = (int64_t)comm_rank(job->comm) * KEYS_PER_RANK;
    uint64_t own[KEYS_PER_RANK] = {0}, *keys = NEW_ARRAY(scratch, uint64_t, round);

    for (int64_t first = 0; first < samples.count; first += round) {
        TRY(comm_agree(job->comm, read_keys(job, samples, first + own_start, own, err), err,
                       "read the pairs"));
        comm_gather(job->comm, own, sizeof own, keys, "read the pairs");
        for (int64_t i = 0; i < MIN(round, samples.count - first); i++)
            if (margins_await(&job->reference, keys[i])) {
                PUSH(job->arena, unscored->pairs, samples.at[first + i]);
                PUSH(job->arena, unscored->keys, keys[i]);
            }
    }
    return 0;
}

int reference_find_unscored(struct job *job, sample_list training, struct unscored *unscored,
                            struct error *err)
{
    struct arena scratch = {0};
    const struct set_selection *sets =
        valid_sets_select(&scratch, &job->dataset, job->config->eval.samples);

    *unscored = (struct unscored){0};

    int status = add_unscored(&scratch, job, training, unscored, err);
    unscored->training = unscored->pairs.count;
    for (int set = 0; status == 0 && set < job->dataset.valid_sets.count; set++)
        status = add_unscored(&scratch, job, sets[set].samples, unscored, err);
    arena_free(&scratch);
    return status;
}

/* Where the adapter of a DPO run has found its base, which may have moved; else NULL. */
static const char *known_base(const struct job *job)
{
    const struct stored_weights *trained = job->weights;

    return job->reference.model && trained->base.loaded.count ? trained->base.path : NULL;
}

static int open_on_all(const struct job *job, const struct config *config, const char *base,
                       struct stored_weights **weights, struct error *err)
{
    int status = weights_open_configured(job->arena, job->comm, config, base, weights, err);

    return comm_agree(job->comm, status, err, "open the weights");
}

/* `fetched` is the base that fetch_start gave, or NULL. */
static int open_start(const struct job *job, struct config config, const char *fetched,
                      struct stored_weights **weights, struct error *err)
{
    const char *base = known_base(job);
    const struct setting moved = {.type = SETTING_TEXT, .text = base, .folder = "."};

    if (base && config.lora.rank)
        config.model.load = &moved;
    if (open_on_all(job, &config, fetched, weights, err) == 0)
        return 0;
    return base && !config.lora.rank ? open_on_all(job, &config, base, weights, err) : -1;
}

/* Whether model.load names the checkpoint at which the run turned to DPO. That holds its adapter
 * and its fresh parameters already, so *config then loses the keys that would draw them anew. */
static bool open_turning_point(const struct job *job, const struct config **config,
                               const char *fetched, struct stored_weights **weights)
{
    struct config *as_saved = arena_copy(job->arena, *config, 1, sizeof **config);
    struct error told_later;

    as_saved->lora = (struct lora_config){0};
    as_saved->model.fresh.count = 0;
    if (open_start(job, *as_saved, fetched, weights, &told_later) != 0 || !*weights)
        return false;
    if (!comm_min(job->comm, reference_checksum_as_saved(*weights) == job->reference.model,
                  "open the weights")) {
        pieces_release(&(*weights)->pieces);
        return false;
    }
    *config = as_saved;
    return true;
}

/* *config is the settings of the starting model. */
static int open_same_model(struct job *job, const struct config **config, const char *fetched,
                           struct stored_weights **weights, struct error *err)
{
    uint64_t *model = &job->reference.model;

    if (!*config)
        return FAIL(err, NOWHERE, "the run file has no model");
    if (*model && open_turning_point(job, config, fetched, weights))
        return 0;
    TRY(open_start(job, **config, fetched, weights, err));
    if (*model && *model != reference_checksum(*config, *weights))
        return FAIL(err, NOWHERE, "%s gives other weights than those that scored the earlier pairs",
                    *weights ? (*weights)->pieces.source : "train.seed");
    *model = reference_checksum(*config, *weights);
    return 0;
}

/* At the commits that this job, or the run that it scores, has used. A base that is known needs no
 * fetching. Collective. */
static int fetch_reference(const struct job *job, const struct config **config, const char **base,
                           struct error *err)
{
    struct fetcher fetcher = {.arena = job->arena, .comm = job->comm};
    const char *known = known_base(job);

    if (!*config || (known && (*config)->lora.rank))
        return 0;
    EACH (commit, job->commits)
        PUSH(job->arena, fetcher.commits, commit);
    if (job->weights)
        fetcher.recorded = job->weights->manifest.identity;

    struct config *local = arena_copy(job->arena, *config, 1, sizeof *local);
    *config = local;
    return fetch_start(&fetcher, NEED_MODEL, local, known ? &known : base, err);
}

static int open_reference(struct job *job, const struct config **config,
                          const struct unscored *unscored, struct stored_weights **weights,
                          struct error *err)
{
    int count = unscored->pairs.count;
    const char *base = NULL;

    if (fetch_reference(job, config, &base, err) == 0 &&
        comm_agree(job->comm, open_same_model(job, config, base, weights, err), err,
                   "open the reference model") == 0)
        return 0;
    if (err->cause == ECANCELED)
        return -1;
    return FAIL(err, NOWHERE,
                "DPO needs the starting model, to score %d new pair%s: %s. Name it in model.load, "
                "or keep to the pairs that it has scored",
                count, count == 1 ? "" : "s", err->message);
}

int reference_load(struct job *job, const struct unscored *unscored, struct error *err)
{
    const struct config *config = job->config;
    struct originals kept = job->originals;
    struct stored_weights *weights = NULL;

    TRY(open_reference(job, &config, unscored, &weights, err));
    job->originals = (struct originals){0}; /* no checkpoint will hold these weights */

    int status = job_fill(job, weights, err);
    job->originals = kept;
    return status;
}

static int score_batch(struct job *job, struct unscored *unscored, float *margins,
                       struct error *err)
{
    int first = unscored->done;
    int end = first < unscored->training ? unscored->training : unscored->pairs.count;
    int count = (int)MIN(job->config->train.batch, end - first);

    TRY(feed_margins(job, unscored->pairs.at + first, count, margins, err));
    for (int i = 0; i < count; i++) {
        struct sample pair = unscored->pairs.at[first + i];

        if (!isfinite(margins[i]))
            return FAIL(err, IN_FILE(pair.source->files.at[0].path),
                        "the starting model gives pair %" PRId64
                        " no finite log-probability; check its weights, or leave out fp16",
                        pair.source->units.begin + pair.index + 1);
        margins_set(&job->reference, unscored->keys.at[first + i], margins[i]);
    }
    unscored->done += count;
    return 0;
}

int reference_score(struct job *job, struct unscored *unscored, struct interruption interruption,
                    struct error *err)
{
    float *margins = NEW_ARRAY(job->arena, float, job->config->train.batch);
    struct bar bar = {.label = "scoring the reference", .total = unscored->pairs.count};
    int status = 0;

    if (bar.total == 0)
        return 0;
    say(job->comm, "scoring %" PRId64 " pair%s with the starting model, DPO's reference", bar.total,
        bar.total == 1 ? "" : "s");
    do {
        status = score_batch(job, unscored, margins, err);
        bar_advance(&bar, unscored->done);
    } while (status == 0 && unscored->done < bar.total &&
             !(interruption.is_due && interruption.is_due(interruption.owner)));
    bar_end();
    return status;
}

static int run_scorer(struct job *scorer, const struct stored_weights *weights,
                      struct unscored *unscored, struct error *err)
{
    TRY(job_read_model(scorer, weights, err));
    TRY(job_compile(scorer, PURPOSE_SCORE, err));
    TRY(job_start(scorer, err));
    TRY(job_fill(scorer, weights, err));
    return reference_score(scorer, unscored, (struct interruption){0}, err);
}

int reference_score_apart(struct job *job, const struct config *config, struct unscored *unscored,
                          struct error *err)
{
    struct job scorer = {
        .arena = job->arena, .comm = job->comm, .config = config, .dataset = job->dataset};
    struct stored_weights *weights = NULL;

    if (unscored->pairs.count == 0)
        return 0;
    TRY(open_reference(job, &scorer.config, unscored, &weights, err));

    int status = run_scorer(&scorer, weights, unscored, err);
    EACH (key, unscored->keys)
        margins_set(&job->reference, key, margins_find(&scorer.reference, key));
    job_close(&scorer);
    return status;
}
