/* test_schedules.c: the generators, the verifiers and the simulator, on a plain chain of stages. */
#include "unit/unit.h"

struct pipeline {
    struct layout layout;
    struct programs programs;
    struct schedule schedule;
};

/* Each stage sends to the next, and the first and last share a weight. */
static void add_link(struct fixture *f, struct pipeline *p, int from, enum action_kind from_kind,
                     int to, enum action_kind to_kind)
{
    if (layout_mesh(&p->layout, from) != layout_mesh(&p->layout, to))
        PUSH(&f->arena, p->programs.links,
             (struct link){.node = NULL,
                           .from = program_index(from, from_kind),
                           .to = program_index(to, to_kind),
                           .per_step = to_kind == ACTION_PROLOGUE || to_kind == ACTION_EPILOGUE});
}

static struct pipeline *make(struct fixture *f, enum schedule_kind kind, int pp, int chunks,
                             int micro_batches)
{
    struct pipeline *p = NEW(&f->arena, struct pipeline);
    int stages = pp * chunks;

    p->layout = (struct layout){.ranks = pp,
                                .pp = pp,
                                .meshes = NEW_ARRAY(&f->arena, struct mesh, pp),
                                .schedule = kind,
                                .chunks = chunks,
                                .micro_batches = micro_batches};
    p->programs.count = stages * ACTION_KINDS;
    p->programs.at = NEW_ARRAY(&f->arena, struct program, p->programs.count);
    for (int i = 0; i < p->programs.count; i++)
        p->programs.at[i] = (struct program){.stage = i / ACTION_KINDS,
                                             .kind = (enum action_kind)(i % ACTION_KINDS)};
    for (int stage = 1; stage < stages; stage++) {
        add_link(f, p, stage - 1, ACTION_FORWARD, stage, ACTION_FORWARD);
        add_link(f, p, stage, ACTION_BACKWARD, stage - 1, ACTION_BACKWARD);
    }
    add_link(f, p, 0, ACTION_PROLOGUE, stages - 1, ACTION_PROLOGUE);
    add_link(f, p, stages - 1, schedule_defers_weights(kind) ? ACTION_WEIGHT : ACTION_BACKWARD, 0,
             ACTION_EPILOGUE);
    p->schedule = schedule_generate(&f->arena, &p->layout, false);
    return p;
}

/* The forward pass, the input gradients and the weight gradients of a whole mesh take 1 each. */
static double *program_costs(struct fixture *f, const struct pipeline *p)
{
    int micros = p->layout.micro_batches, count = p->programs.count * micros;
    double *costs = NEW_ARRAY(&f->arena, double, count);
    double by_kind[ACTION_KINDS] = {0, 1, schedule_defers_weights(p->layout.schedule) ? 1 : 2, 1,
                                    0};

    for (int i = 0; i < count; i++)
        costs[i] = by_kind[p->programs.at[i / micros].kind] / p->layout.chunks;
    return costs;
}

static struct simulation simulate(struct fixture *f, struct pipeline *p)
{
    double *costs = program_costs(f, p);
    struct simulation simulation;

    if (schedule_verify(&p->schedule, &f->err) != 0)
        FAIL_TEST("%s", f->err.message);

    struct timeline timeline = timeline_build(&f->arena, &p->schedule, &p->programs);
    if (timeline_simulate(&f->arena, &timeline, (struct unit_costs){.programs = costs}, &simulation,
                          &f->err) != 0)
        FAIL_TEST("%s", f->err.message);
    return simulation;
}

TEST(every_schedule_of_every_size_verifies)
{
    for (enum schedule_kind kind = 0; kind <= SCHEDULE_ZB_V; kind++)
        for (int size = 0; size < 16 * 4 * 40; size++) {
            fixture_reset(f);

            int micro_batches = 1 + size / 64;
            struct pipeline *p = make(f, kind, 1 + size % 16, 1 + size / 16 % 4, micro_batches);
            assert_near(simulate(f, p).busy[0], 3 * micro_batches, 1e-9);
            p->schedule = schedule_generate(&f->arena, &p->layout, true);
            assert_near(simulate(f, p).busy[0], micro_batches, 1e-9);
        }
}

static double idle_time(struct fixture *f, enum schedule_kind kind, int pp, int chunks,
                        int micro_batches)
{
    return simulate(f, make(f, kind, pp, chunks, micro_batches)).seconds - 3 * micro_batches;
}

TEST(idle_times_are_the_published_ones)
{
    const double forward = 1, backward = 2, weight = 1;

    for (int p = 1; p <= 8; p++)
        for (int m = p; m <= 4 * p; m += p) {
            assert_near(idle_time(f, SCHEDULE_1F1B, p, 1, m), (p - 1) * (forward + backward), 1e-9);
            assert_near(idle_time(f, SCHEDULE_GPIPE, p, 1, m), (p - 1) * (forward + backward),
                        1e-9);
            assert_near(idle_time(f, SCHEDULE_ZB_H1, p, 1, m),
                        (p - 1) * (forward + backward - 2 * weight), 1e-9);
            for (int v = 2; v <= 4; v++)
                assert_near(idle_time(f, SCHEDULE_INTERLEAVED, p, v, m),
                            (p - 1) * (forward + backward) / v, 1e-9);
            if (m >= 2 * p) /* only the first forward's way to the last mesh */
                assert_near(idle_time(f, SCHEDULE_ZB_V, p, 2, m), (p - 1) * forward / 2, 1e-9);
        }
}

TEST(transfers_cost_gpipe_only_on_the_way_there_and_back)
{
    struct pipeline *p = make(f, SCHEDULE_GPIPE, 2, 1, 20);
    double *programs = program_costs(f, p), links[] = {0.5, 0.5, 0, 0};
    struct simulation simulation;

    assert_int_equal(schedule_verify(&p->schedule, &f->err), 0);

    struct timeline timeline = timeline_build(&f->arena, &p->schedule, &p->programs);
    assert_int_equal(timeline_simulate(&f->arena, &timeline, (struct unit_costs){programs, links},
                                       &simulation, &f->err),
                     0);
    assert_near(simulation.seconds, 21 * 3 + 2 * 0.5, 1e-9);
}

TEST(no_mesh_holds_more_than_pp_micro_batches)
{
    const enum schedule_kind kinds[] = {SCHEDULE_1F1B, SCHEDULE_ZB_H1, SCHEDULE_ZB_V};

    for (int k = 0; k < COUNT(kinds); k++)
        for (int pp = 1; pp <= 16; pp++) {
            int chunks = kinds[k] == SCHEDULE_ZB_V ? 2 : 1;
            enum action_kind frees = kinds[k] == SCHEDULE_1F1B ? ACTION_BACKWARD : ACTION_WEIGHT;
            const struct pipeline *p = make(f, kinds[k], pp, chunks, 40);

            for (int mesh = 0, held = 0; mesh < pp; mesh++)
                EACH (action, p->schedule.actions[mesh]) {
                    held += (action.kind == ACTION_FORWARD) - (action.kind == frees);
                    assert_in_range(held, 0, pp * chunks);
                }
        }
}

#define SWAP(list, i, j)                            \
    do {                                            \
        __typeof__(*(list).at) kept = (list).at[i]; \
        (list).at[i] = (list).at[j];                \
        (list).at[j] = kept;                        \
    } while (0)

/* Mesh 0 runs P F0 F1 B0 F2 B1 B2 E, and mesh 1 P F0 B0 F1 B1 F2 B2 E. */
TEST(planted_faults_in_a_schedule_are_found)
{
    struct schedule *s[5];

    for (int i = 0; i < COUNT(s); i++)
        s[i] = &make(f, SCHEDULE_1F1B, 2, 1, 3)->schedule;
    SWAP(s[0]->actions[0], 1, 2);
    assert_refused(f, schedule_verify(s[0], &f->err), "forward 1|out of order");
    SWAP(s[1]->actions[1], 1, 2);
    assert_refused(f, schedule_verify(s[1], &f->err), "waits for ever");
    SWAP(s[2]->actions[0], 2, 3); /* each is sound alone, and together they wait in a circle */
    SWAP(s[2]->actions[1], 2, 3);
    assert_refused(f, schedule_verify(s[2], &f->err), "waits for ever");
    s[3]->actions[1].count--;
    assert_refused(f, schedule_verify(s[3], &f->err), "epilogue|missing");
    s[4]->actions[1].at[1].stage = 0;
    assert_refused(f, schedule_verify(s[4], &f->err), "another mesh");
}

TEST(planted_faults_in_a_timeline_are_found)
{
    struct pipeline *p = make(f, SCHEDULE_1F1B, 2, 1, 3);
    struct simulation simulation;
    int starts[2] = {0}, found = 0;

    assert_int_equal(schedule_verify(&p->schedule, &f->err), 0);

    struct timeline t = timeline_build(&f->arena, &p->schedule, &p->programs);
    for (int e = 0; e < t.events[0].count && found < 2; e++)
        if (t.events[0].at[e].kind == EVENT_START && t.events[0].at[e].unit == 0)
            starts[found++] = e;
    SWAP(t.events[0], starts[0], starts[1]);
    assert_refused(f,
                   timeline_simulate(&f->arena, &t, (struct unit_costs){0}, &simulation, &f->err),
                   "invalid schedule");

    t = timeline_build(&f->arena, &p->schedule, &p->programs);
    t.events[0].at[starts[0]].kind = EVENT_FINISH; /* a send that never starts */
    assert_refused(f,
                   timeline_simulate(&f->arena, &t, (struct unit_costs){0}, &simulation, &f->err),
                   "for ever");
}

SUITE(schedules, CASE(every_schedule_of_every_size_verifies),
      CASE(idle_times_are_the_published_ones),
      CASE(transfers_cost_gpipe_only_on_the_way_there_and_back),
      CASE(no_mesh_holds_more_than_pp_micro_batches), CASE(planted_faults_in_a_schedule_are_found),
      CASE(planted_faults_in_a_timeline_are_found));
