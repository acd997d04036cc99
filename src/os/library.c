/* library.c: dlopen and dlsym, with errors that say what to do. */
#include "os/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

int library_load(const char *file, const char *folder, const struct symbol *symbols, int count,
                 struct error *err)
{
    void *library = dlopen(file, RTLD_LAZY);
    char path[PATH_MAX];

    if (!library) {
        (void)FAIL(err, NOWHERE, "%s; add its folder to LD_LIBRARY_PATH", dlerror());
        snprintf(path, sizeof path, "%s/%s", folder, file);
        library = dlopen(path, RTLD_LAZY);
    }
    if (!library)
        return -1;
    for (int i = 0; i < count; i++) {
        void *function = dlsym(library, symbols[i].name);

        if (!function)
            return FAIL(err, NOWHERE, "%s has no %s; install a newer one", file, symbols[i].name);
        memcpy(symbols[i].pointer, &function, sizeof function);
    }
    return 0;
}
