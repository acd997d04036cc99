/* amx_emulator.c: the six instructions that the product uses, on registers of full size. */
#include "amx_emulator.h"

#include "backend/cpu/cpu.h"

bool amx_is_emulated;

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's names */
__typeof__(cpu_has_amx) __real_cpu_has_amx, __wrap_cpu_has_amx;

#if defined HAVE_AMX

#include <assert.h>
#include <pmmintrin.h>
#include <signal.h>
#include <stdlib.h>
#include <ucontext.h>

#include "base/dtype.h"

enum { REGISTERS = 8, ROWS = 16, WORDS = 16, ROW_BYTES = 4 * WORDS };

/* The opcode, and then the two bits that stand for a prefix. */
enum operation {
    CONFIGURE_OR_RELEASE = 0x490,
    ZERO = 0x493,
    STORE = 0x4b2,
    LOAD = 0x4b3,
    MULTIPLY_ADD = 0x5c2,
};

typedef uint32_t words __attribute__((vector_size(ROW_BYTES)));
typedef float floats __attribute__((vector_size(ROW_BYTES)));

static _Thread_local words tiles[REGISTERS][ROWS];
static _Thread_local bool is_configured;

struct instruction {
    enum operation operation;
    int c, a, b; /* tile registers */
    char *memory;
    int64_t stride; /* the scaled index, which is not part of a tile's address */
    const uint8_t *next;
};

static greg_t general_register(const greg_t *saved, int number)
{
    static const int places[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                 REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                 REG_R12, REG_R13, REG_R14, REG_R15};

    return saved[places[number]];
}

/* Three bytes of VEX, the opcode and ModRM; then perhaps SIB and a displacement. */
static struct instruction decode(const greg_t *saved)
{
    enum { VEX = 0xc4, HAS_SIB = 4, NO_INDEX = 4, NO_BASE = 5, IN_REGISTER = 3 };
    const uint8_t *code = (const uint8_t *)saved[REG_RIP];
    int mode = code[4] >> 6, base = code[4] & 7;
    struct instruction in = {.operation = code[3] << 4 | (code[2] & 3),
                             .c = code[4] >> 3 & 7,
                             .a = base,
                             .b = ~code[2] >> 3 & 7,
                             .next = code + 5};

    assert(code[0] == VEX);
    if (mode == IN_REGISTER)
        return in;
    if (base == HAS_SIB) {
        int sib = *in.next++, index = (sib >> 3 & 7) | (~code[1] >> 3 & 8);

        in.stride = index == NO_INDEX ? 0 : general_register(saved, index) << (sib >> 6);
        base = sib & 7;
    }
    assert(mode > 0 || base != NO_BASE);
    in.memory = (char *)general_register(saved, base | (~code[1] >> 2 & 8));
    if (mode == 1) {
        in.memory += (int8_t)*in.next++;
    } else if (mode == 2) {
        int32_t displacement;

        memcpy(&displacement, in.next, sizeof displacement);
        in.memory += displacement;
        in.next += sizeof displacement;
    }
    return in;
}

static void configure(const char *shapes)
{
    enum { PALETTE = 0, ROW_BYTES_OF = 16, ROWS_OF = 48 };

    assert(shapes[PALETTE] == 1);
    for (int r = 0; r < REGISTERS; r++)
        assert(shapes[ROW_BYTES_OF + 2 * r] == ROW_BYTES && shapes[ROWS_OF + r] == ROWS);
    memset(tiles, 0, sizeof tiles);
}

/* The lower and the upper halves of words have a sum each, as Intel's manual says. */
__attribute__((target("avx512f"))) static void multiply_add(words *c, const words *a,
                                                            const words *b)
{
    const uint32_t upper_half = 0xffff0000;

    _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); /* until we return */
    for (int row = 0; row < ROWS; row++) {
        floats lower = {0}, upper = {0};

        for (int k = 0; k < WORDS; k++) {
            lower += bits_float(a[row][k] << 16) * (floats)(b[k] << 16);
            upper += bits_float(a[row][k] & upper_half) * (floats)(b[k] & upper_half);
        }
        c[row] = (words)((floats)c[row] + (lower + upper));
    }
}

static void carry_out(const struct instruction *in)
{
    words *tile = tiles[in->c];

    assert(is_configured || in->operation == CONFIGURE_OR_RELEASE);
    switch (in->operation) {
    case CONFIGURE_OR_RELEASE:
        is_configured = in->memory != NULL;
        if (is_configured)
            configure(in->memory + in->stride);
        return;
    case ZERO:
        memset(tile, 0, sizeof tiles[0]);
        return;
    case LOAD:
        assert(in->memory);
        for (int row = 0; row < ROWS; row++)
            memcpy(&tile[row], in->memory + row * in->stride, ROW_BYTES);
        return;
    case STORE:
        assert(in->memory);
        for (int row = 0; row < ROWS; row++)
            memcpy(in->memory + row * in->stride, &tile[row], ROW_BYTES);
        return;
    case MULTIPLY_ADD:
        multiply_add(tile, tiles[in->a], tiles[in->b]);
        return;
    }
    abort();
}

static void trap(int number, siginfo_t *info, void *context)
{
    greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
    const struct instruction in = decode(saved);

    (void)number;
    (void)info;
    carry_out(&in);
    saved[REG_RIP] = (greg_t)in.next;
}

bool __wrap_cpu_has_amx(enum isa isa)
{
    const struct sigaction action = {.sa_sigaction = trap, .sa_flags = SA_SIGINFO};

    return __real_cpu_has_amx(isa) || ((amx_is_emulated || getenv("EMULATE_AMX")) &&
                                       isa == ISA_AVX512 && sigaction(SIGILL, &action, NULL) == 0);
}

#else

bool __wrap_cpu_has_amx(enum isa isa)
{
    return __real_cpu_has_amx(isa);
}

#endif
