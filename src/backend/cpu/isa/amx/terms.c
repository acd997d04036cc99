/* terms.c: the inner loop on AMX. Registers 0 to 3 hold the sums, 4 and 5 a piece of a, and 6 and 7
 * one of b. The instructions are named by hand, so that the compiler may use them nowhere else. */
#include "backend/cpu/isa/amx/terms.h"

/* While the core's other thread is busy, AMX instructions with fewer than eight others between them
 * take 1.6 times as long, as measured on Sapphire Rapids. On an idle core the gaps cost nothing. */
#define SPACED(instruction) instruction "\n.rept 8\nnop\n.endr"

#define ON_MEMORY(instruction, at, row_bytes) \
    __asm__ volatile(SPACED(instruction)::"r"(at), "r"(row_bytes) : "memory")

#define LOAD(r, from) ON_MEMORY("tileloadd (%0,%1), %%tmm" #r, from, sizeof(vector))
#define STORE(r, to, row_bytes) ON_MEMORY("tilestored %%tmm" #r ", (%0,%1)", to, row_bytes)
#define ZERO(r) __asm__ volatile(SPACED("tilezero %tmm" #r))
#define MULTIPLY_ADD(c, a, b) __asm__ volatile(SPACED("tdpbf16ps %tmm" #b ", %tmm" #a ", %tmm" #c))

/* Which pieces of a and b meet. The other three products of two fp32 numbers' pieces are about as
 * small as an FMA's rounding. In this order, each term keeps one operand of the last. */
static const struct term {
    int64_t a, b;
} TERMS[] = {{2, 0}, {0, 0}, {1, 0}, {1, 1}, {0, 1}, {0, 2}};

INLINE int count_terms(int a_pieces, int b_pieces)
{
    int count = 0;

#pragma GCC unroll 6
    for (int i = 0; i < COUNT(TERMS); i++)
        count += TERMS[i].a < a_pieces && TERMS[i].b < b_pieces;
    return count;
}

int amx_term_count(int a_pieces, int b_pieces)
{
    return count_terms(a_pieces, b_pieces);
}

void amx_take_registers(void)
{
    enum { REGISTERS = 8 };
    struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {.palette = 1};

    for (int r = 0; r < REGISTERS; r++) {
        shapes.row_bytes[r] = sizeof(vector);
        shapes.rows[r] = LANES;
    }
    __asm__ volatile("ldtilecfg %0" ::"m"(shapes));
}

void amx_release_registers(void)
{
    __asm__ volatile("tilerelease");
}

/* The next step's pieces. They go to the first-level cache in parts, one after each multiplication:
 * all at once, they would hold up the loads. */
struct next_step {
    const float *a, *b;
    int a_pieces, b_pieces, part;
};

INLINE void prefetch_part(const float *step, int pieces, int part, int parts)
{
    int lines = pieces * PIECE_WORDS / LANES;

#pragma GCC unroll 8
    for (int64_t line = lines * part / parts; line < lines * (part + 1) / parts; line++)
        __builtin_prefetch(step + line * LANES);
}

INLINE void prefetch_more(struct next_step *next)
{
    int parts = 4 * count_terms(next->a_pieces, next->b_pieces);

    prefetch_part(next->a, next->a_pieces, next->part, parts);
    prefetch_part(next->b, next->b_pieces, next->part++, parts);
}

/* Each load comes as late as it can, since it must wait for the register's last reader. */
INLINE void add_term(const float *a, const float *b, struct term term, struct term held,
                     struct next_step *next)
{
    a += term.a * PIECE_WORDS;
    b += term.b * PIECE_WORDS;
    if (term.a != held.a)
        LOAD(4, a);
    if (term.b != held.b)
        LOAD(6, b);
    MULTIPLY_ADD(0, 4, 6);
    prefetch_more(next);
    if (term.b != held.b)
        LOAD(7, b + REGISTER_WORDS);
    MULTIPLY_ADD(1, 4, 7);
    prefetch_more(next);
    if (term.a != held.a)
        LOAD(5, a + REGISTER_WORDS);
    MULTIPLY_ADD(2, 5, 6);
    prefetch_more(next);
    MULTIPLY_ADD(3, 5, 7);
    prefetch_more(next);
}

/* The counts of pieces are constants, so that a step unrolls into straight code. */
INLINE void add_steps(const struct amx_tile t, int a_pieces, int b_pieces)
{
    int64_t a_step = (int64_t)a_pieces * PIECE_WORDS, b_step = (int64_t)b_pieces * PIECE_WORDS;
    int64_t runs_per_term = ceil_div(t.ahead_count, t.steps * count_terms(a_pieces, b_pieces));

    for (int64_t step = 0, run = 0; step < t.steps; step++) {
        /* The next tile has the same panel of a, and the next of b. */
        struct next_step next = {.a = t.a + (step + 1 < t.steps ? step + 1 : 0) * a_step,
                                 .b = t.b + (step + 1) * b_step,
                                 .a_pieces = a_pieces,
                                 .b_pieces = b_pieces};
        struct term held = {-1, -1};

#pragma GCC unroll 6
        for (int i = 0; i < COUNT(TERMS); i++) {
            if (TERMS[i].a >= a_pieces || TERMS[i].b >= b_pieces)
                continue;
            add_term(t.a + step * a_step, t.b + step * b_step, TERMS[i], held, &next);
            held = TERMS[i];
            for (int64_t end = MIN(run + runs_per_term, t.ahead_count); run < end; run++)
                fetch_run(t.ahead[run]);
        }
    }
}

INLINE void add_steps_of_a(const struct amx_tile *t, int a_pieces)
{
    if (t->b_pieces == 1)
        add_steps(*t, a_pieces, 1);
    else if (t->b_pieces == 2)
        add_steps(*t, a_pieces, 2);
    else
        add_steps(*t, a_pieces, MOST_PIECES);
}

void amx_multiply_tile(const struct amx_tile *t)
{
    int64_t row_bytes = t->c_row * (int64_t)sizeof *t->c;
    float *lower = t->c + LANES * t->c_row;

    ZERO(0);
    ZERO(1);
    ZERO(2);
    ZERO(3);
    if (t->a_pieces == 1)
        add_steps_of_a(t, 1);
    else if (t->a_pieces == 2)
        add_steps_of_a(t, 2);
    else
        add_steps_of_a(t, MOST_PIECES);
    STORE(0, t->c, row_bytes);
    STORE(1, t->c + LANES, row_bytes);
    STORE(2, lower, row_bytes);
    STORE(3, lower + LANES, row_bytes);
}
