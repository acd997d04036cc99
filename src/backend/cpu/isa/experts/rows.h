/* rows.h: sorts picks into rows, and moves tokens into those rows and back. */
#ifndef APT_BACKEND_CPU_ISA_EXPERTS_ROWS_H
#define APT_BACKEND_CPU_ISA_EXPERTS_ROWS_H

#include "backend/cpu/isa/isa.h"
#include "backend/exact.h"
#include "backend/experts.h"

struct sorted_picks {
    struct pick_groups groups;
    int64_t *starts;  /* [held + 1]: each group's first row */
    int64_t *sources; /* by row: the index of its pick */
    int64_t *rows; /* [tokens, top]: each token's, rising, after a -1 for each pick that has none */
};

/* Gives them room, and if that is real memory sorts them. */
struct sorted_picks ISA(sort_picks)(const struct call *call, struct carving *room);

INLINE struct range rows_of_group(const struct sorted_picks *sorted, int64_t group)
{
    return (struct range){sorted->starts[group], sorted->starts[group + 1]};
}

INLINE struct range all_rows(const struct sorted_picks *sorted)
{
    return (struct range){0, sorted->starts[range_size(sorted->groups.held)]};
}

INLINE int64_t token_of_row(const struct sorted_picks *sorted, int64_t row)
{
    return sorted->sources[row] / sorted->groups.top;
}

/* Copies those rows' tokens to the first rows of `to`, which has their type. */
void ISA(gather_tokens)(const struct backend *backend, const struct sorted_picks *sorted,
                        struct range rows, const struct tensor *tokens, struct matrix to);

/* Rows are added up in the result itself if it is fp32 or exact, and else in fp32 in the room. */
INLINE enum dtype type_of_sums(const struct tensor *result)
{
    return result->dtype == DTYPE_EXACT ? DTYPE_EXACT : DTYPE_F32;
}

struct matrix ISA(carve_sums)(const struct tensor *result, struct carving *room);
void ISA(clear_sums)(const struct backend *backend, const struct tensor *result, void *sums);
void ISA(round_sums)(const struct backend *backend, const struct tensor *result, const float *sums);

/* Adds those rows, which start `from`, to their tokens' sums. A token's go in the groups' order, so
 * that both ways of moving tokens give the same bits. What is not exact goes through the adder. */
void ISA(add_to_tokens)(const struct backend *backend, const struct sorted_picks *sorted,
                        struct range rows, struct matrix from, const struct adder *adder,
                        struct matrix sums);

#endif
