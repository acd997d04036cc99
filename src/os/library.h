/* library.h: shared libraries that are loaded only when needed, and then stay. */
#ifndef APT_OS_LIBRARY_H
#define APT_OS_LIBRARY_H

#include "base/error.h"

struct symbol {
    const char *name;
    void *pointer; /* to the function pointer that gets it */
};

/* For a list of a library's functions, as X(name) X(name)...: a struct's members, and rows that
 * fill the struct that `functions` names. */
#define FUNCTION_MEMBER(name) __typeof__(name) *(name);
#define FUNCTION_SYMBOL(name) {#name, &functions.name},

#define STRING_OF(macro) STRING_OF_TOKENS(macro)
#define STRING_OF_TOKENS(tokens) #tokens

/* Looks where the system does, and then in `folder`. */
int library_load(const char *file, const char *folder, const struct symbol *symbols, int count,
                 struct error *err);

#endif
