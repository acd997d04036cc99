/* trace.c: counts and records spans, and writes them for Perfetto. */
#include "report/trace.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "report/progress.h"

static const char *const activity_names[] = {
    "compute", "communication", "bubble",      "optimizer",
    "data",    "validation",    "checkpoints", [ACTIVITY_ACTION] = "action",
    "transfer"};

double trace_add(struct trace *trace, struct trace_span span)
{
    span.end = clock_seconds();
    if (span.activity < ACTIVITIES && !trace->paused)
        trace->seconds[span.activity] += span.end - span.start;
    if (trace->recording)
        PUSH(&trace->arena, trace->spans, span);
    return span.end;
}

void trace_start(struct trace *trace, struct comm *comm)
{
    comm_min(comm, 0, "start a trace"); /* ranks' clocks differ, so each counts from here */
    trace->origin = clock_seconds();
    trace->recording = true;
}

static json_t *event(const struct trace *trace, const struct trace_span *span, int rank,
                     const char *phase, double time)
{
    json_t *name = span->activity == ACTIVITY_ACTION
                       ? json_sprintf("%s %d, stage %d", span->name, span->micro, span->stage)
                   : span->subject ? json_sprintf("%s %s", span->name, span->subject)
                                   : json_string(span->name);

    return json_pack("{s:o, s:s, s:s, s:i, s:i, s:f}", "name", name, "cat",
                     activity_names[span->activity], "ph", phase, "pid", rank, "tid", 0, "ts",
                     (time - trace->origin) * 1e6);
}

/* Transfers overlap each other and the ops, so they are asynchronous events: a begin and an end. */
static json_t *own_events(const struct trace *trace, int rank)
{
    json_t *events = json_pack("[{s:s, s:s, s:i, s:{s:o}}]", "name", "process_name", "ph", "M",
                               "pid", rank, "args", "name", json_sprintf("rank %d", rank));

    for (int i = 0; i < trace->spans.count; i++) {
        const struct trace_span *span = &trace->spans.at[i];
        bool overlaps = span->activity == ACTIVITY_TRANSFER;
        json_t *first = event(trace, span, rank, overlaps ? "b" : "X", span->start);

        json_array_append_new(events, first);
        if (overlaps) {
            json_t *last = event(trace, span, rank, "e", span->end);

            json_object_set_new(first, "id", json_sprintf("%d.%d", rank, i));
            json_object_set(last, "id", json_object_get(first, "id"));
            json_array_append_new(events, last);
        } else {
            json_object_set_new(first, "dur", json_real((span->end - span->start) * 1e6));
        }
    }
    return events;
}

/* Adds that rank's events to `all`, on rank 0. */
static void collect(struct comm *comm, int rank, const char *own, json_t *all)
{
    struct arena arena = {0};
    int size = (int)strlen(own) + 1;

    comm_broadcast(comm, &size, sizeof size, rank, "write a trace");

    char *text = rank == comm_rank(comm) ? arena_strdup(&arena, own) : arena_alloc(&arena, size, 1);
    comm_broadcast(comm, text, size, rank, "write a trace");
    if (comm_rank(comm) == 0) {
        json_t *events = json_loads(text, 0, NULL);

        json_array_extend(all, events);
        json_decref(events);
    }
    arena_free(&arena);
}

int trace_write(struct trace *trace, struct comm *comm, const char *path, struct error *err)
{
    json_t *events = own_events(trace, comm_rank(comm)), *all = json_array();
    json_t *root = json_pack("{s:o, s:s}", "traceEvents", all, "displayTimeUnit", "ms");
    char *own = json_dumps(events, JSON_COMPACT);
    int status = 0;

    for (int rank = 0; rank < comm_size(comm); rank++)
        collect(comm, rank, own, all);
    if (comm_rank(comm) == 0) {
        char *text = json_dumps(root, JSON_COMPACT | JSON_REAL_PRECISION(12));

        status = file_replace(path, text, (int64_t)strlen(text), err);
        free(text);
    }
    free(own);
    json_decref(events);
    json_decref(root);
    arena_free(&trace->arena);
    trace->recording = false;
    memset(&trace->spans, 0, sizeof trace->spans);
    return comm_agree(comm, status, err, "write a trace");
}

void trace_summarise(const struct trace *trace, struct comm *comm)
{
    struct arena arena = {0};
    double seconds[ACTIVITIES], total = 0;
    const char *text = "";

    memcpy(seconds, trace->seconds, sizeof seconds);
    comm_sum(comm, seconds, ACTIVITIES, "finish");
    for (int i = 0; i < ACTIVITIES; i++)
        total += seconds[i];
    for (int i = 0; i < ACTIVITIES && total > 0; i++)
        text = arena_printf(&arena, "%s%s %s %.0f%%", text, i ? "," : "", activity_names[i],
                            100 * seconds[i] / total);
    if (total > 0)
        say(comm, "time:%s", text);
    arena_free(&arena);
}
