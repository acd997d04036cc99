/* signature.h: names a file's format by its first bytes, for telling users what they have given. */
#ifndef APT_OS_SIGNATURE_H
#define APT_OS_SIGNATURE_H

#include "base/buffer.h"

enum { SIGNATURE_BYTES = 512 }; /* as many as are looked at */

/* For "this is NAME; ADVICE". */
struct signature {
    const char *name;   /* "a zip archive" */
    const char *advice; /* "unpack it"; never NULL */
    bool is_text;       /* so a file of text may rightly start like this */
    bool is_short;      /* its magic number is, so bare token ids may start like this */
};

/* NULL for plain text, JSON, and all that is not known. Safetensors files are named too. */
const struct signature *signature_of(struct document head);
/* The same; NULL also if the file cannot be read. */
const struct signature *signature_of_file(const char *path);

#endif
