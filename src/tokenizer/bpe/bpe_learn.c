/* bpe_learn.c: a pair gains places only in the merge that makes its newer token. So no table of all
 * pairs is needed, a count in the queue is never too low, and places are listed from left to right,
 * which is how "aaa" must merge. */
#include "tokenizer/bpe/bpe_learn.h"

#include "tokenizer/bpe/bpe.h"

/* Index 0 of the places and of the pairs is not used. */
enum { NONE = 0, BYTES = 256 };

/* A token in a word. */
struct place {
    int64_t count; /* of the word */
    int32_t id;
    int32_t previous, next; /* in the word */
    int32_t pair;           /* that it makes with the next */
    int32_t earlier, later; /* among that pair's places */
};

struct pair {
    int64_t count;
    int32_t left, right;
    int32_t first, last; /* places */
};

struct candidate {
    int64_t count; /* when it was queued */
    int32_t left, right, pair;
};

struct learner {
    struct arena scratch;
    struct learned_vocabulary learned;
    struct place *places;
    LIST(struct pair) pairs;
    LIST(struct candidate) queue; /* a heap */
    int queued;                   /* pairs from this one on have formed in the merge in hand */
    int32_t *before, *after;      /* by id, its pairs with the newest token; may be stale */
};

static bool goes_first(struct candidate a, struct candidate b)
{
    if (a.count != b.count)
        return a.count > b.count;
    return a.left != b.left ? a.left < b.left : a.right < b.right;
}

static void enqueue(struct learner *l, int32_t index)
{
    struct pair pair = l->pairs.at[index];
    struct candidate fresh = {
        .count = pair.count, .left = pair.left, .right = pair.right, .pair = index};
    const struct learned_token *tokens = l->learned.tokens.at;
    int at = l->queue.count;

    if (pair.count == 0 ||
        tokens[pair.left].bytes.size + tokens[pair.right].bytes.size > MOST_LEARNED_BYTES)
        return;
    PUSH(&l->scratch, l->queue, fresh);
    for (; at > 0 && goes_first(fresh, l->queue.at[(at - 1) / 2]); at = (at - 1) / 2)
        l->queue.at[at] = l->queue.at[(at - 1) / 2];
    l->queue.at[at] = fresh;
}

static struct candidate dequeue(struct learner *l)
{
    struct candidate *heap = l->queue.at, first = heap[0], last = heap[--l->queue.count];
    int at = 0;

    for (int child = 1; child < l->queue.count; at = child, child = 2 * at + 1) {
        child += child + 1 < l->queue.count && goes_first(heap[child + 1], heap[child]);
        if (!goes_first(heap[child], last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static int32_t most_frequent_pair(struct learner *l)
{
    while (l->queued < l->pairs.count)
        enqueue(l, l->queued++);
    while (l->queue.count > 0) {
        struct candidate best = dequeue(l);

        if (best.count == l->pairs.at[best.pair].count)
            return best.pair;
        enqueue(l, best.pair);
    }
    return NONE;
}

/* Lists the place under the pair that it makes with the next. *known is where the pair's index is
 * kept, and is stale if that formed in an earlier merge. */
static void enter_pair(struct learner *l, int32_t at, int32_t *known)
{
    struct place *place = &l->places[at];

    if (*known < l->queued) {
        *known = l->pairs.count;
        PUSH(&l->scratch, l->pairs,
             (struct pair){.left = place->id, .right = l->places[place->next].id});
    }

    struct pair *pair = &l->pairs.at[*known];
    place->pair = *known;
    place->earlier = pair->last;
    place->later = NONE;
    *(pair->last ? &l->places[pair->last].later : &pair->first) = at;
    pair->last = at;
    pair->count += place->count;
}

static void leave_pair(struct learner *l, int32_t at)
{
    const struct place *place = &l->places[at];
    struct pair *pair = &l->pairs.at[place->pair];

    *(place->earlier ? &l->places[place->earlier].later : &pair->first) = place->later;
    *(place->later ? &l->places[place->later].earlier : &pair->last) = place->earlier;
    pair->count -= place->count;
}

/* The place becomes the token `id`, and the next one goes. */
static void merge_at(struct learner *l, int32_t at, int32_t id)
{
    struct place *place = &l->places[at];
    int32_t gone = place->next;

    leave_pair(l, at);
    place->id = id;
    place->next = l->places[gone].next;
    l->learned.length -= place->count;
    if (place->previous) {
        leave_pair(l, place->previous);
        enter_pair(l, place->previous, &l->before[l->places[place->previous].id]);
    }
    if (place->next) {
        leave_pair(l, gone);
        l->places[place->next].previous = at;
        enter_pair(l, at, &l->after[l->places[place->next].id]);
    }
}

static void merge_pair(struct arena *arena, struct learner *l, int32_t index)
{
    struct learned_token token = {.left = l->pairs.at[index].left,
                                  .right = l->pairs.at[index].right};
    struct document left = l->learned.tokens.at[token.left].bytes,
                    right = l->learned.tokens.at[token.right].bytes;
    char *bytes = arena_alloc(arena, left.size + right.size, 1);

    memcpy(mempcpy(bytes, left.text, (size_t)left.size), right.text, (size_t)right.size);
    token.bytes = (struct document){.text = bytes, .size = left.size + right.size};
    while (l->pairs.at[index].first)
        merge_at(l, l->pairs.at[index].first, l->learned.tokens.count);
    PUSH(arena, l->learned.tokens, token);
}

/* Those that stand for themselves come first, as in GPT-2. */
static void number_bytes(struct arena *arena, struct learner *l, int32_t ids[BYTES])
{
    for (int is_moved = 0; is_moved < 2; is_moved++)
        for (int byte = 0; byte < BYTES; byte++)
            if ((bpe_symbol(byte) != byte) == is_moved) {
                const char *text = arena_copy(arena, &(char){(char)byte}, 1, 1);

                ids[byte] = l->learned.tokens.count;
                PUSH(arena, l->learned.tokens,
                     (struct learned_token){.bytes = {.text = text, .size = 1}});
            }
}

static void place_words(struct learner *l, const struct word_counts *words,
                        const int32_t byte_ids[BYTES])
{
    int32_t *known = NEW_ARRAY(&l->scratch, int32_t, (int64_t)BYTES * BYTES), at = 1;

    for (int64_t slot = 0; slot < words->capacity; slot++) {
        struct document word = word_text(words, words->slots[slot]);
        const uint8_t *bytes = (const uint8_t *)word.text;

        for (int64_t i = 0; i < word.size; i++, at++) {
            l->places[at] = (struct place){.count = words->slots[slot].count,
                                           .id = byte_ids[bytes[i]],
                                           .previous = i > 0 ? at - 1 : NONE,
                                           .next = i + 1 < word.size ? at + 1 : NONE};
            if (i > 0)
                enter_pair(l, at - 1, &known[bytes[i - 1] * BYTES + bytes[i]]);
        }
    }
}

struct learned_vocabulary bpe_learn(struct arena *arena, const struct word_counts *words,
                                    int32_t size, bool (*must_stop)(void))
{
    struct learner l = {.learned.length = words->bytes, .queued = 1};
    int32_t byte_ids[BYTES], pair;

    l.places = NEW_ARRAY(&l.scratch, struct place, words->text.count + 1);
    l.before = NEW_ARRAY(&l.scratch, int32_t, size);
    l.after = NEW_ARRAY(&l.scratch, int32_t, size);
    PUSH(&l.scratch, l.pairs, (struct pair){0});
    number_bytes(arena, &l, byte_ids);
    place_words(&l, words, byte_ids);
    while (l.learned.tokens.count < size && !(must_stop && must_stop()) &&
           (pair = most_frequent_pair(&l)))
        merge_pair(arena, &l, pair);
    arena_free(&l.scratch);
    return l.learned;
}
