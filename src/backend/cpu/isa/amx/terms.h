/* terms.h: a tile of a product on AMX, as the sum of the products of its operands' pieces. */
#ifndef APT_BACKEND_CPU_ISA_AMX_TERMS_H
#define APT_BACKEND_CPU_ISA_AMX_TERMS_H

#include "backend/cpu/isa/amx/pieces.h"

/* c[PANEL, PANEL] = a b, from a panel of each. */
struct amx_tile {
    const float *a, *b;
    int a_pieces, b_pieces;
    int64_t steps;
    float *c;
    int64_t c_row;
    const char *const *ahead; /* runs of RUN_BYTES to fetch meanwhile */
    int64_t ahead_count;
};

/* A thread multiplies only between these two. */
void amx_take_registers(void);
void amx_release_registers(void);
void amx_multiply_tile(const struct amx_tile *tile);

/* How many products of pieces make one product of such numbers: from 1 to 6. */
int amx_term_count(int a_pieces, int b_pieces);

#endif
