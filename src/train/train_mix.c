/* train_mix.c: rank 0 settles the mix, and sends it to the other ranks. */
#include "train/train_mix.h"

#include <stdlib.h>

#include "base/name_table.h"
#include "config/keys.h"
#include "data/phases.h"
#include "job/identity.h"
#include "os/file.h"
#include "report/history.h"
#include "report/say.h"

/* Before format 3 a checkpoint had one count of samples for the whole mix, and of the mix only a
 * checksum. The weights that it stands for are in the record of the run. */
static source_list recorded_sources(struct arena *arena, const char *run)
{
    struct error absent;
    struct setting *group;
    json_t *record = NULL;
    const char *value;
    source_list sources = {0};

    if (history_read_record(arena, run, &record, &absent) == 0 &&
        json_unpack(record, "{s:{s:{s:s}}}", "settings", "data.train", "value", &value) == 0 &&
        setting_parse(arena, arena_printf(arena, "train = %s;", value), "", &group, &absent) == 0)
        sources = sources_named(arena, setting_find(group, "train"));
    json_decref(record);
    EACH (source, sources)
        if (!(source.weight > 0 && source.weight <= 1e18))
            return (source_list){0};
    return sources.count <= MOST_SOURCES ? sources : (source_list){0};
}

static bool is_saved_data(struct arena *arena, source_list sources, const struct manifest *saved)
{
    const char *text = table_find(saved->identity, "data.train");

    return text && same_text(text, identity_of_sources(arena, sources));
}

static source_list with_weights_of(struct arena *arena, source_list sources, source_list recorded)
{
    source_list weighted = {0};

    for (int i = 0; i < MIN(sources.count, recorded.count); i++) {
        PUSH(arena, weighted, sources.at[i]);
        weighted.at[i].weight = recorded.at[i].weight;
    }
    return weighted;
}

/* Those that are no longer in the settings stay without files. Gives whether there are any. */
static bool find_by_name(struct arena *arena, source_list sources, source_list recorded)
{
    struct name_table names = {0};
    bool lacks_some = false;

    EACH (source, sources)
        name_table_set(arena, &names, source.name, source_index);
    EACH (source, recorded) {
        int found = name_table_find(&names, source.name);

        lacks_some |= found == NOT_FOUND;
        if (found != NOT_FOUND)
            recorded.at[source_index] = sources.at[found];
        recorded.at[source_index].weight = source.weight;
    }
    return lacks_some;
}

static source_list earlier_sources(const struct training *t, const struct manifest *saved)
{
    struct arena *arena = t->job.arena;
    source_list sources = t->job.dataset.train;

    if (is_saved_data(arena, sources, saved))
        return sources;

    source_list recorded =
        recorded_sources(arena, t->branches ? path_join(arena, saved->folder, "..") : t->run);
    source_list reweighted = with_weights_of(arena, sources, recorded);
    if (is_saved_data(arena, reweighted, saved))
        return reweighted;
    if (!find_by_name(arena, sources, recorded) && !is_saved_data(arena, recorded, saved))
        say(t->job.comm,
            "warning: this checkpoint is from before each source had its own place, so some "
            "samples may be repeated or skipped");
    return recorded.count ? recorded : sources;
}

static const char *saved_setting(const struct manifest *saved, const char *key)
{
    const char *text = table_find(saved->identity, key);

    return text ? text : "";
}

/* The mix of a checkpoint that has none: it began with the run, under the saved settings. */
static struct mix earlier_mix(const struct training *t, const struct manifest *saved)
{
    struct arena *arena = t->job.arena;
    source_list sources = earlier_sources(t, saved);
    double holdout = strtod(saved_setting(saved, "data.holdout"), NULL);
    int64_t seed = strtoll(saved_setting(saved, "train.seed"), NULL, 10);
    bool shuffle = same_text(saved_setting(saved, "data.shuffle"), "true");
    struct mix mix = {0};

    EACH (source, sources) {
        source.seq_len = MAX(saved->seq_len, 1);
        if (source.files.count && holdout >= 0 && holdout < 1)
            source.units.end = source_kept_units(&source, holdout);
        PUSH(arena, mix.places,
             source_first_place(arena, &source, source_index, shuffle, MAX(seed, 0)));
    }
    return mix;
}

static int settle(const struct training *t, const struct manifest *saved, struct mix *mix,
                  struct error *err)
{
    struct arena *arena = t->job.arena;
    const struct mix_phase *phase = phase_at(t->job.config, t->progress.step + 1);
    name_list notices = {0};

    *mix = dataset_first_mix(arena, &t->job.dataset);
    if (phase)
        *mix = mix_reweight(arena, mix, phase->weights, 0);
    if (!saved)
        return 0;

    struct mix old = saved->mix.places.count ? saved->mix : earlier_mix(t, saved);
    *mix = mix_resume(arena, &old, mix, saved->progress.samples, &notices);
    EACH (place, mix->places)
        if (place.stream >= MOST_SOURCES)
            return FAIL(err, config_loc(t->job.config, "data.train"),
                        "with these the run would have had over %d sources; start a new one from "
                        "its weights, with model.load",
                        MOST_SOURCES);
    EACH (notice, notices)
        say(t->job.comm, "%s", notice);
    return 0;
}

/* Every rank takes the mix from its text, as a job that resumes will. */
static int share(struct job *job, const struct mix *mix, struct error *err)
{
    json_t *sent = schema_write(&mix_schema, mix);
    int bytes = (int)json_dumpb(sent, NULL, 0, JSON_COMPACT);

    comm_broadcast(job->comm, &bytes, sizeof bytes, 0, "share the mix");

    char *text = arena_alloc(job->arena, bytes, 1);
    json_dumpb(sent, text, (size_t)bytes, JSON_COMPACT);
    json_decref(sent);
    comm_broadcast(job->comm, text, bytes, 0, "share the mix");

    json_t *received = json_loadb(text, (size_t)bytes, JSON_ALLOW_NUL, NULL);
    struct mix shared = {0};
    int status = schema_read(job->arena, &mix_schema, received, "data.train", &shared, err);
    json_decref(received);
    TRY(status);
    dataset_set_mix(job->arena, &job->dataset, shared);
    return 0;
}

int train_mix_settle(struct training *t, const struct manifest *saved, struct error *err)
{
    struct job *job = &t->job;
    struct mix mix = {0};
    int status = comm_rank(job->comm) == 0 ? settle(t, saved, &mix, err) : 0;

    TRY(comm_agree(job->comm, status, err, "share the mix"));
    return share(job, &mix, err);
}

/* A job that starts with the phase has these weights already, and they then change nothing. */
void train_mix_follow_phases(struct training *t)
{
    struct job *job = &t->job;
    const struct mix_phase *phase = phases_follow(job->arena, job->config, t->progress.step + 1,
                                                  t->progress.samples, &job->dataset);

    if (phase)
        say(job->comm, "from step %" PRId64 " the mix has the weights %s", phase->from,
            weights_format(job->arena, phase->weights));
}
