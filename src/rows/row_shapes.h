/* row_shapes.h: tells the shapes of rows apart, and turns Alpaca's and ShareGPT's into messages. */
#ifndef APT_ROWS_ROW_SHAPES_H
#define APT_ROWS_ROW_SHAPES_H

#include "config/setting.h"
#include "rows/tally.h"
#include "text/json.h"

/* If a row has several, the first counts. */
enum row_shape {
    SHAPE_MESSAGES,
    SHAPE_COMPLETION,
    SHAPE_TEXT,
    SHAPE_IDS,
    SHAPE_SHAREGPT,
    SHAPE_ALPACA,
    SHAPES,
    SHAPE_EMPTY, /* it has a shape's key, as null */
    SHAPE_UNKNOWN,
};

struct column {
    const char *ours, *theirs;
    struct loc loc;
};

typedef LIST(struct column) column_list;

/* From data.columns. */
int columns_read(struct arena *arena, const struct setting *setting, column_list *columns,
                 struct error *err);

/* Ours, and the file's that the columns name. */
name_list columns_keys(struct arena *arena, column_list columns);

/* Gives the row's keys our names. A shape that the columns name comes before the others. */
enum row_shape row_find_shape(json_t *row, column_list columns, struct row_outcome *outcome);

/* The key that shows the shape, and holds its answer. */
const char *row_shape_key(enum row_shape shape);

/* With `role` and `content`, or ShareGPT's `from` and `value`. */
bool is_message(const json_t *value);
/* A list, or as in a CSV, the JSON text of a list of messages. */
bool is_message_list(const json_t *value);
/* A prompt and a completion are one if both are lists of messages. */
bool row_is_chat(const json_t *row, enum row_shape shape);

/* Whether it has something to train on that its shape has no place for. */
bool row_has_unread_key(const json_t *row, enum row_shape shape, bool is_chat, column_list columns);

/* For a chat. The row gets `messages`, of which those from *first_answer on may count in the loss.
 */
int row_make_messages(struct arena *arena, json_t *row, enum row_shape shape, size_t *first_answer,
                      struct error *err);

/* row_ids.c: appends an example that is tokenized already, with ANSWER_BIT in its targets. */
int row_add_ids(struct arena *arena, json_t *row, token_list *ids, struct error *err);

#endif
