/* members.h: a row's members, which CSV and Parquet files often hold in another type than JSONL. */
#ifndef APT_ROWS_MEMBERS_H
#define APT_ROWS_MEMBERS_H

#include "text/json.h"

/* Null, or a string of white space. */
bool json_is_blank(const json_t *value);

/* Tables keep lists and objects as JSON text. If the member is a string, it becomes what that
 * spells; if it is blank, it goes. */
int member_parse_text(json_t *holder, const char *key, struct error *err);
/* The reverse: the member becomes its JSON text, as a chat template's tojson writes it. */
int member_dump_text(struct arena *arena, json_t *holder, const char *key, struct error *err);
/* If the member is a number, it becomes its text. */
void member_spell_number(struct arena *arena, json_t *holder, const char *key);

#endif
