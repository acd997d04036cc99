/* trace.c: counts and records spans, and writes them for Perfetto. */
#include "report/trace.h"

#include <stdlib.h>

#include "base/clock.h"
#include "os/file.h"
#include "report/say.h"

static const char *const activity_names[] = {
    "compute", "communication", "bubble",      "optimizer",
    "data",    "validation",    "checkpoints", [ACTIVITY_ACTION] = "action",
    "transfer"};

static bool is_in_outline(const struct trace_span *span)
{
    return span->activity == ACTIVITY_ACTION || span->activity == ACTIVITY_OPTIMIZER;
}

double trace_add(struct trace *trace, struct trace_span span)
{
    span.end = clock_seconds();
    if (span.activity < ACTIVITIES && !trace->paused)
        trace->seconds[span.activity] += span.end - span.start;
    if (trace->recording && (!trace->outline_only || is_in_outline(&span)))
        PUSH(&trace->arena, trace->spans, span);
    return span.end;
}

void trace_start(struct trace *trace, struct comm *comm)
{
    comm_min(comm, 0, "time a step"); /* ranks' clocks differ, so each counts from here */
    trace->origin = clock_seconds();
    trace->recording = true;
}

void trace_stop(struct trace *trace)
{
    arena_free(&trace->arena);
    memset(&trace->spans, 0, sizeof trace->spans);
    trace->recording = trace->outline_only = false;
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

/* Takes `own`, which only that rank has, and gives it to rank 0. The others get NULL. */
static json_t *collect(struct comm *comm, int rank, json_t *own)
{
    struct arena arena = {0};
    int size = own ? (int)json_dumpb(own, NULL, 0, JSON_COMPACT) : 0;

    comm_broadcast(comm, &size, sizeof size, rank, "pass on their timings");

    char *text = arena_alloc(&arena, size, 1);
    if (own)
        json_dumpb(own, text, size, JSON_COMPACT);
    comm_broadcast(comm, text, size, rank, "pass on their timings");

    json_t *copy = comm_rank(comm) == 0 ? json_loadb(text, size, 0, NULL) : NULL;
    json_decref(own);
    arena_free(&arena);
    return copy;
}

int trace_write(struct trace *trace, struct comm *comm, const char *folder, const char *name,
                struct error *err)
{
    json_t *all = json_array();
    json_t *root = json_pack("{s:o, s:s}", "traceEvents", all, "displayTimeUnit", "ms");
    int status = 0;

    for (int rank = 0; rank < comm_size(comm); rank++) {
        json_t *events =
            collect(comm, rank, rank == comm_rank(comm) ? own_events(trace, rank) : NULL);

        json_array_extend(all, events);
        json_decref(events);
    }
    if (comm_rank(comm) == 0) {
        char *text = json_dumps(root, JSON_COMPACT | JSON_REAL_PRECISION(12));

        status =
            file_replace(path_join(&trace->arena, folder, name), text, (int64_t)strlen(text), err);
        free(text);
    }
    json_decref(root);
    trace_stop(trace);
    return comm_agree(comm, status, err, "write a trace");
}

static json_t *own_outline(const struct trace *trace)
{
    json_t *outline = json_array();

    EACH (span, trace->spans)
        if (is_in_outline(&span))
            json_array_append_new(
                outline, json_pack("[s, i, i, f, f]",
                                   span.activity == ACTIVITY_ACTION ? span.name : "update",
                                   span.stage, span.micro, (span.start - trace->origin) * 1e3,
                                   (span.end - trace->origin) * 1e3));
    return outline;
}

json_t *trace_outline(const struct trace *trace, struct comm *comm, int rank)
{
    return collect(comm, rank, rank == comm_rank(comm) ? own_outline(trace) : NULL);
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
