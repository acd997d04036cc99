/* onednn.h: products on oneDNN, which can use the bf16 and AMX instructions. It is optional. */
#ifndef APT_BACKEND_CPU_ONEDNN_H
#define APT_BACKEND_CPU_ONEDNN_H

#include "backend/cpu/state.h"

bool onednn_is_linked(void);
/* The instruction set that it chose for this processor, by its own numbers. */
int64_t onednn_isa(void);
/* Whether it is linked and the processor multiplies bf16 itself. */
bool onednn_has_bf16(void);

/* NULL if the library cannot start. */
struct onednn *onednn_open(int threads, bool takes_fp32);
void onednn_close(struct onednn *onednn); /* takes NULL */

/* c = a b, or c += a b; the product's bias and addend are not looked at. */
bool onednn_accepts(struct onednn *onednn, const struct product *product, bool accumulate);
void onednn_multiply(struct onednn *onednn, const struct product *product, bool accumulate);

#endif
