/* engine.c: the AMX engine. A group is one panel of a, which meets the block's panels in turn. */
#include "backend/cpu/isa/gemm/engine.h"

#include "backend/cpu/isa/amx/terms.h"

enum {
    DEPTH_OF_PIECES = 384, /* of a block, unless both operands are bf16 */
    DEPTH_OF_BF16 = 1024,
    MOST_RUNS = 8 * PANEL, /* for one tile to fetch */
};

/* In cycles, roughly, on a shared core of Sapphire Rapids: to multiply two pieces, and to pack an
 * element of a or of b. */
static const double MULTIPLY = 1.5 / (LANES * STEP), PACK_A = 1, PACK_B = 1.2;

_Static_assert(DEPTH_OF_PIECES *MOST_PIECES *PANEL * 2 <= GROUP_BYTES, "a group must fit");
_Static_assert(DEPTH_OF_BF16 *PANEL * 2 <= GROUP_BYTES, "a group must fit");

INLINE float *floats_at(struct matrix m, int64_t row, int64_t column)
{
    return (float *)m.data + row * m.stride + column;
}

/* c = sums + bias + addend, from column j on. */
INLINE void write_sums(const struct product *p, int64_t j, int64_t columns,
                       float sums[PANEL][PANEL])
{
    static const float zeros[PANEL];
    const float *bias = p->bias.data ? floats_at(p->bias, 0, j) : zeros;

    for (int64_t i = 0; i < p->m; i++) {
        const float *addend = p->addend.data ? floats_at(p->addend, i, j) : zeros;
        float *c = floats_at(p->c, i, j);

#pragma omp simd
        for (int64_t column = 0; column < columns; column++)
            c[column] = sums[i][column] + bias[column] + addend[column];
    }
}

/* First what the tile ends with, and then its share of what comes after the group. */
static int64_t list_runs(const struct product *p, int64_t j, struct lookaheads *ahead,
                         const char **runs)
{
    bool starts_run = j * (int64_t)sizeof(float) % RUN_BYTES == 0;
    int64_t count = 0;

    for (int64_t i = 0; starts_run && i < p->m; i++) {
        runs[count++] = (const char *)floats_at(p->c, i, j);
        if (p->addend.data && p->addend.data != p->c.data)
            runs[count++] = (const char *)floats_at(p->addend, i, j);
    }
    for (int which = 0; which < ahead->count; which++)
        count += lookahead_take(&ahead->at[which], MOST_RUNS - count, runs + count);
    return count;
}

static void multiply_group(const struct product *p, struct group a, const float *panels,
                           int64_t first, struct lookaheads *ahead)
{
    const struct product own = *p; /* which no store to c can change */
    bool only_multiplies = own.m == PANEL && !own.bias.data && !own.addend.data;
    float sums[PANEL][PANEL] __attribute__((aligned(CACHE_LINE)));
    const char *runs[MOST_RUNS];

    for (int64_t j = 0; j < own.n; j += PANEL) {
        bool is_whole = j + PANEL <= own.n, is_direct = is_whole && only_multiplies;

        amx_multiply_tile(
            &(struct amx_tile){.a = a.data,
                               .b = panels + (first + j) / PANEL * panel_words(own.b.dtype, own.k),
                               .a_pieces = pieces_of(own.a.dtype),
                               .b_pieces = pieces_of(own.b.dtype),
                               .steps = ceil_div(own.k, STEP),
                               .c = is_direct ? floats_at(own.c, 0, j) : sums[0],
                               .c_row = is_direct ? own.c.stride : PANEL,
                               .ahead = runs,
                               .ahead_count = list_runs(&own, j, ahead, runs)});
        if (!is_whole)
            write_sums(&own, j, own.n - j, sums);
        else if (!is_direct)
            write_sums(&own, j, PANEL, sums);
    }
}

static void add_up_rows(const struct product *p, float *row_sums)
{
    const struct tensor a = {.data = p->a.data, .dtype = p->a.dtype};
    float sums[PANEL] = {0}, spare[PANEL];

    for (int64_t k = 0; k < p->k; k++)
        add_floats(sums, read_floats(&a, k * p->a.stride, p->m, spare), p->m);
    add_floats(row_sums, sums, p->m);
}

static struct group pack_group(const struct product *p, float *spare, float *row_sums)
{
    amx_pack_a(p, spare);
    if (row_sums)
        add_up_rows(p, row_sums);
    return (struct group){.data = spare};
}

/* Not where most of a tile would be padding. A linear layer's outputs do not count: siblings are
 * one product only where their memory allows (backend/siblings.h), and that must move no rounding.
 */
bool amx_takes(const struct product *p)
{
    return p->k >= PANEL && (p->m >= PANEL || p->a.transposed) &&
           (p->n >= PANEL || p->b.transposed);
}

struct engine amx_engine(const struct cpu_state *state, const struct product *p)
{
    int64_t b_bytes = pieces_of(p->b.dtype) * (int64_t)sizeof(uint16_t);
    int terms = amx_term_count(pieces_of(p->a.dtype), pieces_of(p->b.dtype));

    return (struct engine){.tile_rows = PANEL,
                           .tile_columns = PANEL,
                           .group_rows = PANEL,
                           .most_depth = terms == 1 ? DEPTH_OF_BF16 : DEPTH_OF_PIECES,
                           .depth_multiple = STEP,
                           .block_elements = MIN(state->cache_bytes / 2, BLOCK_BYTES) / b_bytes,
                           .multiply_cost = terms * MULTIPLY,
                           .a_cost = PACK_A,
                           .b_cost = PACK_B,
                           .pack_block = amx_pack_b,
                           .pack_group = pack_group,
                           .multiply_group = multiply_group,
                           .start = amx_take_registers,
                           .finish = amx_release_registers};
}
