/* base.h: the few macros and size helpers that every file uses. */
#ifndef APT_BASE_BASE_H
#define APT_BASE_BASE_H

#include <assert.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PRINTF_LIKE(format_index, first_index) \
    __attribute__((format(printf, format_index, first_index)))

#define KIB ((int64_t)1 << 10)
#define MIB ((int64_t)1 << 20)
#define GIB ((int64_t)1 << 30)

/* The half-open interval [begin, end). */
struct range {
    int64_t begin, end;
};

static inline int64_t range_size(struct range r)
{
    return r.end - r.begin;
}

/* May be empty. */
static inline struct range range_overlap(struct range a, struct range b)
{
    struct range both = {MAX(a.begin, b.begin), MIN(a.end, b.end)};

    both.end = MAX(both.begin, both.end);
    return both;
}

static inline bool range_holds(struct range r, int64_t n)
{
    return r.begin <= n && n < r.end;
}

static inline int64_t ceil_div(int64_t n, int64_t divisor)
{
    return (n + divisor - 1) / divisor;
}

static inline int64_t round_up(int64_t n, int64_t multiple)
{
    return ceil_div(n, multiple) * multiple;
}

static inline int64_t gcd(int64_t a, int64_t b)
{
    while (b) {
        int64_t rest = a % b;

        a = b;
        b = rest;
    }
    return a;
}

/* Piece `index` of [0, total) cut into `parts`. The first pieces take the remainder, so no piece
 * shrinks when total grows: a buffer planned for the largest total fits every smaller one. */
static inline struct range even_piece(int64_t total, int64_t parts, int64_t index)
{
    int64_t size = total / parts, extra = total % parts;
    int64_t begin = index * size + MIN(index, extra);

    return (struct range){begin, begin + size + (index < extra)};
}

/* False when the product does not fit. */
static inline bool checked_mul(int64_t a, int64_t b, int64_t *product)
{
    return !__builtin_mul_overflow(a, b, product);
}

#endif
