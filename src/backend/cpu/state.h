/* state.h: what the CPU kernels share: the instruction set, and oneDNN. */
#ifndef APT_BACKEND_CPU_STATE_H
#define APT_BACKEND_CPU_STATE_H

#include "backend/product.h"

enum { CACHE_LINE = 64 };

/* What one instruction set's files provide. */
struct isa_kernels {
    const char *name;
    int peak_fmas;
    const struct kernel *const *tables; /* as kernel_find takes them */
    void (*install_updates)(struct backend *backend);
};

struct cpu_state {
    const struct isa_kernels *isa;
    int64_t cache_bytes;   /* of a core's second level */
    bool bf16_pairs;       /* as isa/words.h describes them */
    bool uses_amx;         /* for large products, as isa/amx/ describes */
    bool is_exact;         /* products go by leaves, as backend/exact.h says */
    struct onednn *onednn; /* NULL: every product is built in */
};

#endif
