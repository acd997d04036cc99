/* sampling.c: a draw seldom goes far down the order, so a heap yields only as much of it as is
 * needed. Sorting a whole vocabulary would take as long as a small model's pass. */
#include "generate/sampling.h"

#include <math.h>

/* The heap is tokens[0, left). Those taken from it follow, the likeliest last. */
struct ranking {
    struct scored_token *tokens;
    int64_t count, left;
};

static bool likelier(struct scored_token a, struct scored_token b)
{
    return a.score != b.score ? a.score > b.score : a.id < b.id;
}

/* Puts the token at or below `at`, which is vacant. */
static void sift_down(struct ranking *r, int64_t at, struct scored_token token)
{
    for (int64_t child; (child = 2 * at + 1) < r->left; at = child) {
        child += child + 1 < r->left && likelier(r->tokens[child + 1], r->tokens[child]);
        if (!likelier(r->tokens[child], token))
            break;
        r->tokens[at] = r->tokens[child];
    }
    r->tokens[at] = token;
}

static struct scored_token ranked(struct ranking *r, int64_t rank)
{
    while (r->count - r->left <= rank) {
        struct scored_token top = r->tokens[0];

        r->left--;
        sift_down(r, 0, r->tokens[r->left]);
        r->tokens[r->left] = top;
    }
    return r->tokens[r->count - 1 - rank];
}

static double weight(const struct sampling *sampling, struct scored_token token, double highest)
{
    return exp((token.score - highest) / sampling->temperature);
}

int32_t sampling_draw(const struct sampling *sampling, struct scored_token *tokens, int64_t count,
                      double uniform)
{
    struct ranking r = {.tokens = tokens, .count = count, .left = count};
    int64_t kept = sampling->top_k ? MIN(count, sampling->top_k) : count, drawn = 0;
    double total = 0;

    for (int64_t i = count / 2 - 1; i >= 0; i--)
        sift_down(&r, i, tokens[i]);

    double highest = ranked(&r, 0).score;
    if (sampling->temperature == 0)
        return ranked(&r, 0).id;
    for (int64_t i = 0; i < kept; i++)
        total += weight(sampling, kept < count ? ranked(&r, i) : tokens[i], highest);
    if (sampling->top_p < 1) {
        double wanted = sampling->top_p * total;
        int64_t most = kept;

        for (kept = 0, total = 0; kept < most && total < wanted; kept++)
            total += weight(sampling, ranked(&r, kept), highest);
    }
    for (double left = uniform * total; drawn + 1 < kept; drawn++) {
        left -= weight(sampling, ranked(&r, drawn), highest);
        if (left < 0)
            break;
    }
    return ranked(&r, drawn).id;
}
