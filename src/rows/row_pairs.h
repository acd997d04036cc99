/*
 * row_pairs.h: turns a preference pair into two rows of the ordinary shapes.
 *
 *     prompt                answers    each side is
 *     a string              strings    a prompt and a completion
 *     none                  strings    a text, whose answer starts where the two differ
 *     an instruction        strings    Alpaca's chat
 *     messages              either     a prompt and a completion of messages
 *     a string, or none     messages   the same; the messages that both start with are the prompt
 */
#ifndef APT_ROWS_ROW_PAIRS_H
#define APT_ROWS_ROW_PAIRS_H

#include "rows/chat.h"
#include "rows/row_shapes.h"

enum { CHOSEN, REJECTED, PAIR };

struct pair_rows {
    json_t *sides[PAIR];  /* the caller releases them, also after a failure */
    enum row_shape shape; /* of both; SHAPE_EMPTY if an answer is null */
};

/* Once its keys have our names. */
bool row_is_pair(const json_t *row);

/* Changes the row. */
int pair_split(struct arena *arena, json_t *row, struct pair_rows *pair,
               struct row_outcome *outcome, struct error *err);

/* Takes the two sides' ids, of which seq_len + 1 will be kept. It marks the answers of texts, and
 * makes the outcome a pair, or skips the row if a side would keep no target. */
void pair_settle_ids(token_list sides[PAIR], int64_t seq_len, struct row_outcome *outcome);

#endif
