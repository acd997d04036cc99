/* standard_streams.c: stdout is replaced by a stream of our own, so no command can forget to escape
 * or to check. */
#include "console/standard_streams.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "console/terminal.h"
#include "os/file.h"
#include "text/escape.h"

static struct {
    FILE *original;
    bool escapes;
    char unfinished[4]; /* the first bytes of a character */
    int unfinished_bytes;
    int cause; /* errno of the first failure */
} out;

int standard_streams_reserve(struct error *err)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 &&
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd)
            return FAIL_SYSTEM(err, "open", "/dev/null");
    return 0;
}

static struct document escape_more(struct arena *arena, struct document text, bool is_all)
{
    byte_list raw = {0}, escaped = {0};

    bytes_add(arena, &raw, out.unfinished, out.unfinished_bytes);
    bytes_add(arena, &raw, text.text, text.size);

    int64_t taken = escape_lines(arena, text_of_bytes(raw), is_all, &escaped);
    out.unfinished_bytes = (int)(raw.count - taken);
    memcpy(out.unfinished, raw.at + taken, (size_t)out.unfinished_bytes);
    return text_of_bytes(escaped);
}

static void put(struct document text, bool is_all)
{
    struct arena arena = {0};
    struct error err;

    if (out.escapes)
        text = escape_more(&arena, text, is_all);
    if (!out.cause && file_write_all(STDOUT_FILENO, "", text.text, text.size, &err) != 0)
        out.cause = err.cause;
    arena_free(&arena);
}

static ssize_t write_out(void *cookie, const char *data, size_t bytes)
{
    (void)cookie;
    put((struct document){.text = data, .size = (int64_t)bytes}, false);
    return out.cause ? 0 : (ssize_t)bytes;
}

void stdout_start(bool is_data)
{
    FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_out});
    bool is_terminal = stdout_is_terminal();

    assert(stream);
    if (is_terminal)
        setlinebuf(stream);
    out.escapes = is_terminal || !is_data;
    out.original = stdout;
    stdout = stream;
}

/* A network file system may report a full disk only when a descriptor is closed. */
int stdout_finish(struct error *err)
{
    fclose(stdout);
    stdout = out.original;
    put(text_of(""), true);

    int copy = dup(STDOUT_FILENO);
    if (copy >= 0 && close(copy) != 0 && !out.cause)
        out.cause = errno;
    return out.cause
               ? FAIL(err, NOWHERE, "cannot write to standard output: %s", strerror(out.cause))
               : 0;
}
