/* partition.c: two rounds of dynamic programming over (parts used, items used). */
#include "pipeline/partition.h"

#include <math.h>

struct cell {
    double score;
    int begin; /* of the last part */
};

/* With an infinite ceiling the score is the dearest part, and else the sum of squares. */
static struct cell best_last_part(const struct partition_problem *p, const struct cell *before,
                                  int part, int end, double ceiling)
{
    struct cell best = {INFINITY, 0};

    for (int begin = end - 1; begin >= part; begin--) {
        if (isinf(before[begin].score))
            continue;
        if (p->bound(p->context, part, begin, end) > (isinf(ceiling) ? best.score : ceiling))
            break;

        double cost = p->cost(p->context, part, begin, end);
        double score =
            isinf(ceiling) ? fmax(before[begin].score, cost) : before[begin].score + cost * cost;
        if (cost <= ceiling && score < best.score)
            best = (struct cell){score, begin};
    }
    return best;
}

static double fill(const struct partition_problem *p, struct cell *table, double ceiling)
{
    int64_t width = p->items + 1;

    for (int end = 0; end <= p->items; end++)
        table[end].score = end == 0 ? 0 : INFINITY;
    for (int part = 0; part < p->parts; part++)
        for (int end = 0; end <= p->items; end++)
            table[(part + 1) * width + end] =
                best_last_part(p, &table[part * width], part, end, ceiling);
    return table[p->parts * width + p->items].score;
}

bool partition_solve(const struct partition_problem *problem, int *firsts)
{
    struct arena arena = {0};
    int64_t width = problem->items + 1;
    struct cell *table = NEW_ARRAY(&arena, struct cell, (problem->parts + 1) * width);
    double dearest = fill(problem, table, INFINITY);

    if (isfinite(dearest)) {
        fill(problem, table, dearest);
        for (int part = problem->parts - 1, end = problem->items; part >= 0; part--)
            end = firsts[part] = table[(part + 1) * width + end].begin;
    }
    arena_free(&arena);
    return isfinite(dearest);
}
