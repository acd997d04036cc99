/* program.c: asks /proc for the program's path. */
#include "os/program.h"

#include <limits.h>
#include <unistd.h>

#include "os/file.h"

const char *program_folder(struct arena *arena)
{
    char binary[PATH_MAX] = "";

    return readlink("/proc/self/exe", binary, sizeof binary - 1) > 0 ? path_folder(arena, binary)
                                                                     : "/";
}
