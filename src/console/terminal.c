/* terminal.c: a launcher gives its ranks pipes and pseudo-terminals whatever the user redirected,
 * so a rank asks where the launcher's own stream goes. If the launcher is on another node,
 * the answer is a log. */
#include "console/terminal.h"

#include <fcntl.h>
#include <langinfo.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

/* The parent of a launcher's process; 0 for any other process. */
static pid_t launcher_parent(pid_t pid)
{
    static const char *const launchers[] = {"(mpirun", "(mpiexec", "(orterun", "(prterun",
                                            "(hydra_pmi"};
    char path[64], line[256] = ""; /* "PID (NAME) STATE PARENT ..." */

    snprintf(path, sizeof path, "/proc/%d/stat", pid);

    FILE *file = fopen(path, "re");
    const char *name_end = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    if (file)
        fclose(file);
    for (int i = 0; name_end && i < COUNT(launchers); i++)
        if (strstr(line, launchers[i]))
            return (pid_t)strtol(name_end + strlen(") S "), NULL, 10);
    return 0;
}

/* Standard output or error; -1 if it is certainly no terminal. */
static int open_users(int stream)
{
    pid_t launcher = 0;
    struct stat own, theirs;
    char path[64];

    for (pid_t pid = getppid(), parent; (parent = launcher_parent(pid)) != 0; pid = parent)
        launcher = pid;
    if (!launcher)
        return dup(stream);
    snprintf(path, sizeof path, "/proc/%d/fd/%d", launcher, stream);
    if (fstat(stream, &own) != 0 || S_ISREG(own.st_mode) || stat(path, &theirs) != 0 ||
        !S_ISCHR(theirs.st_mode))
        return -1;
    return open(path, O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
}

/* The process keeps the C locale, since its parsers rely on it. */
static bool locale_is_utf8(void)
{
    locale_t users = newlocale(LC_CTYPE_MASK, "", (locale_t)0);

    if (!users) /* it is not installed */
        return false;

    bool is_utf8 = same_text(nl_langinfo_l(CODESET, users), "UTF-8");
    freelocale(users);
    return is_utf8;
}

struct terminal terminal_find(void)
{
    const char *kind = environment_value("TERM");
    int fd = kind && !same_text(kind, "dumb") ? open_users(STDERR_FILENO) : -1;

    if (fd >= 0 && isatty(fd))
        return (struct terminal){.present = true,
                                 .colour = !environment_value("NO_COLOR"),
                                 .unicode = locale_is_utf8(),
                                 .fd = fd};
    if (fd >= 0)
        close(fd);
    return (struct terminal){0};
}

bool stdout_is_terminal(void)
{
    int fd = open_users(STDOUT_FILENO);
    bool is_terminal = fd >= 0 && isatty(fd);

    if (fd >= 0)
        close(fd);
    return is_terminal;
}

int terminal_columns(const struct terminal *terminal)
{
    struct winsize size;

    return ioctl(terminal->fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}
