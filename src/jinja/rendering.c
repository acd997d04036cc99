/* rendering.c: failures, and the limits on work, memory and depth. */
#include "jinja/rendering.h"

#include <stdarg.h>
#include <stdio.h>

/* Some real templates look at every other message for each message. These steps, which take about a
 * second, allow that for 2,000 of them. */
static const int64_t MOST_STEPS = 1 << 26, STEPS_PER_VALUE = 1024, BYTES_PER_STEP = 8;
static const int64_t MOST_BYTES = 128 * MIB, BYTES_PER_VALUE = 4 * KIB, BYTES_PER_BYTE = 32;
static const int64_t MOST_BYTES_EVER = 3 * GIB / 2; /* so that every count fits an int */
enum { MOST_DEPTH = 1000 };

struct rendering rendering_start(struct arena *arena, const char *file, struct error *err)
{
    return (struct rendering){.arena = arena,
                              .err = err,
                              .loc = IN_FILE(file),
                              .steps_left = MOST_STEPS,
                              .bytes_left = MOST_BYTES,
                              .turn = NO_MESSAGE};
}

void rendering_allow(struct rendering *r, int64_t text_bytes)
{
    r->steps_left += STEPS_PER_VALUE + 8 * text_bytes;
    r->bytes_left =
        MIN(r->bytes_left + BYTES_PER_VALUE + BYTES_PER_BYTE * text_bytes, MOST_BYTES_EVER);
}

void rendering_fail(struct rendering *r, const char *format, ...)
{
    char text[512];
    va_list args;

    if (r->failed)
        return;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    (void)FAIL(r->err, r->loc, "the chat template stops: %s", text);
    r->failed = true;
}

bool rendering_step(struct rendering *r, int64_t steps)
{
    if (steps > r->steps_left)
        rendering_fail(r, "it does too much work for one conversation");
    else
        r->steps_left -= steps;
    return !r->failed;
}

bool rendering_scan(struct rendering *r, struct document text)
{
    return rendering_step(r, 1 + text.size / BYTES_PER_STEP);
}

bool rendering_reserve(struct rendering *r, int64_t bytes)
{
    if (bytes > r->bytes_left)
        rendering_fail(r, "it takes too much memory for one conversation");
    else
        r->bytes_left -= bytes;
    return !r->failed;
}

bool rendering_enter(struct rendering *r)
{
    if (r->depth == MOST_DEPTH)
        rendering_fail(r, "it nests too deeply");
    if (!rendering_step(r, 1))
        return false;
    r->depth++;
    return true;
}

void rendering_leave(struct rendering *r)
{
    r->depth--;
}
