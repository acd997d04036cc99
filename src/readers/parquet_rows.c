/* parquet_rows.c: runs apt-train-parquet on the file, and reads its lines of JSON from a pipe. */
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/file.h"
#include "os/program.h"
#include "os/signature.h"
#include "readers/parquet.h"
#include "readers/row_reader.h"

struct parquet_rows {
    struct row_reader reader;
    const char *path;
    int64_t bytes, rows, rows_read;
    pid_t child;   /* 0 unless it runs */
    FILE *lines;   /* its standard output */
    int stderr_fd; /* its standard error, a file in memory */
    char *line;
    size_t capacity;
};

static int check_magic(const struct parquet_rows *p, int fd, struct error *err)
{
    char head[SIGNATURE_BYTES] = "", tail[4] = "";
    struct document start = {.text = head, .size = MIN(p->bytes, COUNT(head))};

    TRY(file_read_at(fd, p->path, head, start.size, 0, err));
    if (!text_starts_with(start, text_of("PAR1"))) {
        const struct signature *signature = signature_of(start);

        return FAIL(err, IN_FILE(p->path), "this is %s, and no Parquet file; %s",
                    signature  ? signature->name
                    : p->bytes ? "text or other data"
                               : "an empty file",
                    signature ? signature->advice : "check its name and data.format");
    }
    TRY(file_read_at(fd, p->path, tail, sizeof tail, p->bytes - (int64_t)sizeof tail, err));
    if (memcmp(tail, head, sizeof tail) != 0)
        return FAIL(err, IN_FILE(p->path),
                    "this Parquet file is cut short, as it lacks its footer; fetch it again");
    return 0;
}

static int refuse_without_library(const char *path, const char *reason, struct error *err)
{
    return FAIL(
        err, IN_FILE(path),
        "reading Parquet takes libduckdb (%.300s); install it with `micromamba create -p DIR "
        "-c conda-forge libduckdb=1.5.1`, or with conda, and set APT_TRAIN_DUCKDB=DIR",
        reason);
}

/* NULL leaves it to the loader. A build folder has a link to the library's, and an installation a
 * copy. */
static int find_library(struct arena *arena, const char *path, const char **folder,
                        struct error *err)
{
    const char *named = environment_value("APT_TRAIN_DUCKDB");
    const char *conda = environment_value("CONDA_PREFIX"), *own = program_folder(arena);
    const char *const if_named[] = {named, named ? path_join(arena, named, "lib") : NULL, NULL};
    const char *const usual[] = {path_join(arena, own, "duckdb"),
                                 path_join(arena, own, "../lib/apt-train"),
                                 conda ? path_join(arena, conda, "lib") : NULL, NULL};

    for (const char *const *candidate = named ? if_named : usual; (*folder = *candidate);
         candidate++)
        if (path_exists(path_join(arena, *folder, DUCKDB_LIBRARY)))
            return 0;
    return named ? refuse_without_library(
                       path, arena_printf(arena, "APT_TRAIN_DUCKDB is %s, which lacks it", named),
                       err)
                 : 0;
}

/* Ours, with `folder` first on the loader's path, for the libstdc++ that came with the library. */
static name_list child_environment(struct arena *arena, const char *folder)
{
    const char *others = environment_value("LD_LIBRARY_PATH");
    name_list variables = {0};

    for (char **variable = environ; *variable; variable++)
        if (!folder || !starts_with(*variable, "LD_LIBRARY_PATH="))
            PUSH(arena, variables, *variable);
    if (folder)
        PUSH(arena, variables,
             arena_printf(arena, "LD_LIBRARY_PATH=%s%s%s", folder, others ? ":" : "",
                          others ? others : ""));
    PUSH(arena, variables, NULL);
    return variables;
}

/* Gives an errno. Signals to the whole job are left to us: the child ends with its pipe. */
static int spawn(struct parquet_rows *p, name_list words, name_list variables, int input,
                 int output)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all;

    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, p->stderr_fd, STDERR_FILENO);

    int problem = posix_spawn(&p->child, words.at[0], &actions, &attributes,
                              (char *const *)words.at, (char *const *)variables.at);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return problem;
}

static int start(struct arena *arena, struct parquet_rows *p, int fd, name_list columns,
                 struct error *err)
{
    const char *folder;
    name_list words = {0};
    int ends[2];

    TRY(check_magic(p, fd, err));
    TRY(find_library(arena, p->path, &folder, err));
    PUSH(arena, words, path_join(arena, program_folder(arena), PARQUET_PROGRAM));
    EACH (column, columns)
        PUSH(arena, words, column);
    PUSH(arena, words, NULL);
    p->stderr_fd = memfd_create("stderr", MFD_CLOEXEC);
    if (p->stderr_fd < 0 || pipe2(ends, O_CLOEXEC) != 0)
        return FAIL_SYSTEM(err, "read", p->path);
    fcntl(ends[0], F_SETPIPE_SZ, (int)MIB); /* so that it works while we tokenize */
    p->lines = fdopen(ends[0], "r");

    int problem = spawn(p, words, child_environment(arena, folder), fd, ends[1]);
    close(ends[1]);
    if (problem)
        return FAIL(err, IN_FILE(p->path), "cannot run %s, which reads Parquet: %s", words.at[0],
                    strerror(problem));
    return 0;
}

static void drop(char *text, const char *part)
{
    char *found = strstr(text, part);

    if (found)
        memmove(found, found + strlen(part), strlen(found + strlen(part)) + 1);
}

/* After the child's last line. */
static int finish(struct parquet_rows *p, struct error *err)
{
    char message[400] = "";
    int status = 0;

    while (waitpid(p->child, &status, 0) < 0 && errno == EINTR)
        continue;
    p->child = 0;
    if (pread(p->stderr_fd, message, sizeof message - 1, 0) == 0 && p->rows_read == p->rows)
        return 0;
    message[strcspn(message, "\n")] = '\0';
    drop(message, " \"" PARQUET_INPUT "\"");
    drop(message, " '" PARQUET_INPUT "'");
    if (WIFEXITED(status) && WEXITSTATUS(status) == PARQUET_LACKS_LIBRARY)
        return refuse_without_library(p->path, message, err);
    if (strstr(message, "Out of Memory") || strstr(message, "bad_alloc"))
        return FAIL(err, IN_FILE(p->path),
                    "the rows from %" PRId64
                    " on take more memory than there is, or than the limit "
                    "of %s; write the file with smaller row groups, or as JSONL",
                    p->rows_read + 1, format_bytes(MOST_PARQUET_MEMORY).text);
    return FAIL(err, IN_FILE(p->path), "cannot read the Parquet rows from %" PRId64 " on: %s",
                p->rows_read + 1,
                *message              ? message
                : WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                      : "its footer gives another count; it is damaged");
}

/* Its text is NULL at the end. */
static struct document read_line(struct parquet_rows *p)
{
    ssize_t length = getline(&p->line, &p->capacity, p->lines);

    if (length <= 0 || p->line[length - 1] != '\n')
        return (struct document){0};
    return (struct document){.text = p->line, .size = length - 1};
}

static int next_row(struct row_reader *reader, struct raw_row *row, struct error *err)
{
    struct parquet_rows *p = (struct parquet_rows *)reader;

    *row = (struct raw_row){.json = read_line(p),
                            .place = {.loc = IN_FILE(p->path), .number = p->rows_read + 1}};
    if (!row->json.text)
        return finish(p, err);
    p->rows_read++;
    reader->bytes_done =
        (int64_t)((double)p->bytes * (double)p->rows_read / (double)MAX(p->rows, p->rows_read));
    return 0;
}

static void close_rows(struct row_reader *reader)
{
    struct parquet_rows *p = (struct parquet_rows *)reader;

    if (p->child > 0) {
        kill(p->child, SIGKILL);
        waitpid(p->child, NULL, 0);
    }
    if (p->lines)
        fclose(p->lines);
    if (p->stderr_fd >= 0)
        close(p->stderr_fd);
    free(p->line);
}

int parquet_rows_open(struct arena *arena, const char *path, struct loc named_at, name_list columns,
                      struct row_reader **reader, struct error *err)
{
    struct parquet_rows *p = NEW(arena, struct parquet_rows);
    int fd;

    *p = (struct parquet_rows){.reader = {.next = next_row, .close = close_rows},
                               .path = path,
                               .rows = -1,
                               .stderr_fd = -1};
    *reader = &p->reader;
    TRY(file_open(path, named_at, &fd, &p->bytes, err));

    int status = start(arena, p, fd, columns, err);
    close(fd);
    TRY(status);
    if (!read_line(p).text)
        return finish(p, err);
    p->rows = strtoll(p->line, NULL, 10);
    return 0;
}
