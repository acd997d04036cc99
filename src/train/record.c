/* record.c: writes run.json at the start, and adds to it as measurements come. */
#include "train/record.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "eval/run_settings.h"
#include "job/summary.h"
#include "os/file.h"
#include "pipeline/cuts.h"
#include "plan/estimate.h"
#include "report/history.h"
#include "report/say.h"
#include "report/show/show.h"
#include "text/json_text.h"
#include "train/train_scores.h"

enum { TIMED_STEP = 3 }; /* of a launch; the first ones still fault pages in and make connections */

/* Takes the record. */
static int store(const struct training *t, json_t *record, struct error *err)
{
    char *text = json_dumps(record, JSON_REAL_PRECISION(7));
    int status = file_replace(path_join(t->job.arena, t->folder.path, RECORD_NAME), text,
                              (int64_t)strlen(text), err);

    free(text);
    json_decref(record);
    return status;
}

/* Takes the value. The run is worth more than its record, so a failure is a warning. */
static void add_member(const struct training *t, const char *name, json_t *value)
{
    json_t *record = NULL;
    struct error err;

    if (comm_rank(t->job.comm) == 0)
        history_read_record(t->job.arena, t->folder.path, &record, &err);
    json_object_set_new(record, name, value);
    if (record && store(t, record, &err) != 0)
        say(t->job.comm, "warning: %s", err.message);
}

static json_t *meshes_json(const struct layout *layout)
{
    json_t *meshes = json_array();

    for (int m = 0; m < layout->pp; m++)
        json_array_append_new(meshes, mesh_json(&layout->meshes[m]));
    return meshes;
}

static json_t *stages_json(const struct plan *plan)
{
    json_t *stages = json_array();

    for (int stage = 0; stage < layout_stages(&plan->layout); stage++) {
        json_int_t parameters = 0;

        EACH (parameter, plan->graph->parameters)
            if (parameter->master->stage == stage)
                parameters += shape_count(&parameter->master->shape);
        json_array_append_new(stages, json_pack("{s:o, s:i, s:I}", "first",
                                                json_legible(stage_first_layer(plan->graph, stage)),
                                                "mesh", layout_mesh_index(&plan->layout, stage),
                                                "parameters", parameters));
    }
    return stages;
}

/* Every rank's `count` numbers, in rank order. */
static const json_int_t *gather(const struct job *job, const json_int_t *own, int count)
{
    json_int_t *all = NEW_ARRAY(job->arena, json_int_t, (int64_t)count * comm_size(job->comm));

    comm_gather(job->comm, own, count * (int)sizeof *own, all, "record the run");
    return all;
}

static json_t *ranks_json(const struct job *job)
{
    const struct memplan *m = job->memplan;
    const json_int_t own[] = {estimate_peak_bytes(m), m->parameter_bytes, m->gradient_bytes,
                              m->state_bytes, m->activation_bytes};
    const json_int_t *bytes = gather(job, own, COUNT(own));
    json_t *ranks = json_array();

    for (int rank = 0; rank < comm_size(job->comm); rank++, bytes += COUNT(own))
        json_array_append_new(ranks,
                              json_pack("{s:I, s:I, s:I, s:I, s:I}", "peak_bytes", bytes[0],
                                        "parameter_bytes", bytes[1], "gradient_bytes", bytes[2],
                                        "state_bytes", bytes[3], "activation_bytes", bytes[4]));
    return ranks;
}

int record_start(const struct training *t, text_table summary, struct error *err)
{
    const struct job *job = &t->job;
    resolved_list settings = summary_settings(job, t->control.steps);
    json_t *lines = json_object(), *values = json_object();
    int status = 0;

    EACH (line, summary)
        json_object_set_new(lines, line.name, json_legible(line.text));
    EACH (setting, settings)
        json_object_set_new(values, setting.key,
                            json_pack("{s:o, s:s}", "value", json_legible(setting.value), "origin",
                                      setting.origin));

    json_t *record = json_pack("{s:s, s:I, s:s, s:o, s:o, s:o, s:o, s:o}", "version",
                               PACKAGE_VERSION, "steps", (json_int_t)t->control.steps, "unit",
                               job->dataset.spec.seq_len ? "tokens" : "samples", "summary", lines,
                               "settings", values, "meshes", meshes_json(&job->plan->layout),
                               "stages", stages_json(job->plan), "ranks", ranks_json(job));
    json_object_set_new(record, RECORD_GIVEN, run_settings_json(job->arena, job->config->root));
    if (t->parent.path)
        json_object_set_new(record, RECORD_PARENT,
                            json_pack("{s:o, s:I}", "folder",
                                      json_lossless(path_folder(job->arena, t->parent.path)),
                                      "step", (json_int_t)t->parent.step));
    if (comm_rank(job->comm) == 0 && t->progress.step < training_last_step(t) &&
        !training_is_done(t))
        status = store(t, json_incref(record), err);
    json_decref(record);
    return comm_agree(job->comm, status, err, "record the run");
}

static bool is_traced(const struct training *t, int64_t step)
{
    EACH (traced, t->traced_steps)
        if (traced == step)
            return true;
    return false;
}

static bool is_timed(const struct training *t, int64_t step)
{
    int64_t begun = t->job.trace.steps;

    return begun == TIMED_STEP || (begun < TIMED_STEP && step == training_last_step(t));
}

void record_before_step(struct training *t)
{
    struct trace *trace = &t->job.trace;
    int64_t step = t->progress.step + 1;

    trace->steps++;
    trace->outline_only = !is_traced(t, step);
    if (is_traced(t, step) || is_timed(t, step))
        trace_start(trace, t->job.comm);
}

/* The ranks of a mesh move in step, so its first one stands for it. */
static void add_timeline(const struct training *t)
{
    const struct layout *layout = &t->job.plan->layout;
    json_t *meshes = json_array();

    for (int mesh = 0; mesh < layout->pp; mesh++)
        json_array_append_new(
            meshes, trace_outline(&t->job.trace, t->job.comm, layout->meshes[mesh].ranks[0]));
    add_member(t, "timeline",
               json_pack("{s:I, s:o}", "step", (json_int_t)t->progress.step, "meshes", meshes));
}

int record_after_step(struct training *t, struct error *err)
{
    struct job *job = &t->job;
    int64_t step = t->progress.step;

    if (is_timed(t, step))
        add_timeline(t);
    if (!is_traced(t, step)) {
        trace_stop(&job->trace);
        return 0;
    }

    const char *name = arena_printf(job->arena, "trace-%08" PRId64 ".json", step);
    return trace_write(&job->trace, job->comm, t->folder.path, name, err);
}

void record_end(const struct training *t)
{
    struct rusage usage = {0};

    if (t->job.trace.steps == 0)
        return;
    getrusage(RUSAGE_SELF, &usage);

    const json_int_t *bytes = gather(&t->job, &(json_int_t){usage.ru_maxrss * KIB}, 1);
    json_t *resident = json_array();
    for (int rank = 0; rank < comm_size(t->job.comm); rank++)
        json_array_append_new(resident, json_integer(bytes[rank]));
    add_member(t, "resident_bytes", resident);
}
