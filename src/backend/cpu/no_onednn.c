/* no_onednn.c: takes onednn.c's place in a build without the library. */
#include "backend/cpu/onednn.h"

bool onednn_is_linked(void)
{
    return false;
}

int64_t onednn_isa(void)
{
    return 0;
}

bool onednn_has_bf16(void)
{
    return false;
}

struct onednn *onednn_open(int threads, bool takes_fp32)
{
    (void)threads, (void)takes_fp32;
    return NULL;
}

void onednn_close(struct onednn *onednn)
{
    (void)onednn;
}

bool onednn_accepts(struct onednn *onednn, const struct product *product, bool accumulate)
{
    (void)onednn, (void)product, (void)accumulate;
    return false;
}

void onednn_multiply(struct onednn *onednn, const struct product *product, bool accumulate)
{
    (void)onednn, (void)product, (void)accumulate;
    assert(false && "onednn_accepts is false");
}
