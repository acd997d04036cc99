/*
 * conversation.h: answers each line of the standard input, with the chat so far.
 *
 * On a terminal, an interrupt ends only the answer in hand, and a message that cannot be answered
 * is a warning. From a pipe or a file, each of the two ends the command.
 */
#ifndef APT_GENERATE_CONVERSATION_H
#define APT_GENERATE_CONVERSATION_H

#include "generate/chat_history.h"

/* The job is for one text, and `settings` has no prompts and no `write`. The oldest exchanges are
 * forgotten so that prompts stay within `context` tokens. */
int conversation_run(struct job *job, struct generation settings, struct chat_history *history,
                     int64_t context, struct error *err);

#endif
