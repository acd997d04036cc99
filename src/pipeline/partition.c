/* partition.c: dynamic programming over (parts used, items used), once for the dearest part and
 * once for the most even. A ceiling on the cost leaves only a narrow band of the table to fill,
 * and each cell is found by branch and bound, which starts from its neighbour's answer. */
#include "pipeline/partition.h"

#include <math.h>

struct cell {
    double score;
    int begin; /* of the last part */
};

struct solver {
    const struct partition_problem *problem;
    struct cell *table; /* [parts + 1][items + 1] */
    /* Over the places where the current part can begin: the least score of the earlier parts.
     * Node 1 has them all, and nodes 2n and 2n + 1 the halves of node n. */
    double *least;
    double ceiling; /* on any part's cost */
    bool evens;     /* the score is the sum of squares, and else the dearest part */
};

static bool is_too_long(const struct solver *s, int part, int begin, int end)
{
    double bound = s->problem->bound(s->problem->context, part, begin, end);

    return isinf(bound) || bound > s->ceiling;
}

static struct cell *cell_at(const struct solver *s, int parts, int64_t items)
{
    return &s->table[parts * (s->problem->items + 1LL) + items];
}

static struct range half_of(struct range range, bool upper)
{
    int64_t middle = (range.begin + range.end) / 2;

    return upper ? (struct range){middle, range.end} : (struct range){range.begin, middle};
}

static double find_least(const struct solver *s, int part, int node, struct range begins)
{
    const struct partition_problem *p = s->problem;

    if (range_size(begins) > 1)
        return s->least[node] = fmin(find_least(s, part, 2 * node, half_of(begins, false)),
                                     find_least(s, part, 2 * node + 1, half_of(begins, true)));

    bool may_begin = begins.begin < p->items && p->may_begin(p->context, part, (int)begins.begin);
    return s->least[node] = may_begin ? cell_at(s, part, begins.begin)->score : INFINITY;
}

static double score_with(const struct solver *s, double earlier, double cost)
{
    if (cost > s->ceiling)
        return INFINITY;
    return s->evens ? earlier + cost * cost : MAX(earlier, cost);
}

/* Improves on *best if one of the node's places can. Of equal ones the latest is taken. */
static void try_begins(const struct solver *s, int part, int end, int node, struct range begins,
                       struct cell *best)
{
    const struct partition_problem *p = s->problem;
    int latest = (int)MIN(begins.end, end) - 1;
    double earlier = s->least[node];

    if (latest < begins.begin || isinf(earlier) ||
        score_with(s, earlier, p->bound(p->context, part, latest, end)) >= best->score)
        return;
    if (range_size(begins) > 1) {
        try_begins(s, part, end, 2 * node + 1, half_of(begins, true), best);
        try_begins(s, part, end, 2 * node, half_of(begins, false), best);
        return;
    }

    double score = score_with(s, earlier, p->cost(p->context, part, latest, end));
    if (score < best->score)
        *best = (struct cell){.score = score, .begin = latest};
}

/* `begins` holds all the places where the earlier parts can end. `shorter` is the cell for an item
 * fewer, whose last part will most likely do here too. */
static struct cell best_last_part(const struct solver *s, int part, struct range begins, int end,
                                  struct cell shorter)
{
    const struct partition_problem *p = s->problem;
    struct cell best = {.score = INFINITY};

    if (isfinite(shorter.score))
        best.score = nextafter(score_with(s, cell_at(s, part, shorter.begin)->score,
                                          p->cost(p->context, part, shorter.begin, end)),
                               INFINITY);
    try_begins(s, part, end, 1, begins, &best);
    return best;
}

/* How early each part can begin, if it and all after it are as long as the ceiling lets them be. */
static void find_earliest(const struct solver *s, int *earliest)
{
    earliest[s->problem->parts] = s->problem->items;
    for (int part = s->problem->parts - 1; part >= 0; part--) {
        int end = earliest[part + 1], begin = end;

        while (begin > 0 && !is_too_long(s, part, begin - 1, end))
            begin--;
        earliest[part] = begin;
    }
}

static double fill(const struct solver *s, int *earliest)
{
    const struct partition_problem *p = s->problem;
    struct range begins = {0, 1};

    find_earliest(s, earliest);
    s->table[0].score = 0;
    for (int part = 0; part < p->parts; part++) {
        struct range ends = {.begin = MAX(earliest[part + 1], begins.begin + 1)};
        struct cell cell = {.score = INFINITY};

        find_least(s, part, 1, begins);
        for (ends.end = ends.begin; ends.end <= p->items; ends.end++) {
            if (ends.end >= begins.end && is_too_long(s, part, (int)begins.end - 1, (int)ends.end))
                break;
            cell = best_last_part(s, part, begins, (int)ends.end, cell);
            *cell_at(s, part + 1, ends.end) = cell;
        }
        if (range_size(ends) == 0)
            return INFINITY;
        begins = ends;
    }
    return cell_at(s, p->parts, p->items)->score;
}

bool partition_solve(const struct partition_problem *problem, int *firsts)
{
    static const double margins[] = {1.03, 1.1, 1.3, 2, 4};
    struct arena arena = {0};
    int64_t width = problem->items + 1;
    struct solver s = {
        .problem = problem,
        .table = NEW_ARRAY(&arena, struct cell, (problem->parts + 1) * width),
        .least = NEW_ARRAY(&arena, double, 4 * width),
    };
    int *earliest = NEW_ARRAY(&arena, int, problem->parts + 1);
    double dearest = INFINITY;

    for (int i = 0; i <= COUNT(margins) && isinf(dearest); i++) {
        s.ceiling = i < COUNT(margins) ? margins[i] * problem->expected : INFINITY;
        dearest = fill(&s, earliest);
    }
    if (isfinite(dearest)) {
        s.ceiling = dearest;
        s.evens = true;
        fill(&s, earliest);
        for (int part = problem->parts - 1, end = problem->items; part >= 0; part--)
            end = firsts[part] = cell_at(&s, part + 1, end)->begin;
    }
    arena_free(&arena);
    return isfinite(dearest);
}
