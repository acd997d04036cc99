/* fuzz.h: a harness defines fuzz_one, and fuzz.c calls it for libFuzzer. tests/fuzz/run has the
 * rest. Whatever the bytes are, a parser must give a result or a message. */
#ifndef APT_TESTS_FUZZ_FUZZ_H
#define APT_TESTS_FUZZ_FUZZ_H

#include "os/file.h"

struct trial {
    struct arena arena;
    struct error err;
    const char *folder; /* for the files that the parser reads */
    const char *data;
    int64_t size;
};

/* 0, or -1 with trial->err set. */
int fuzz_one(struct trial *trial);

/* Gives the path. */
const char *trial_write(struct trial *trial, const char *name, const void *data, int64_t size);

#endif
