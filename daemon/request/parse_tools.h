/* Tools, calls and results in the protocol's terms. They are read in OpenAI's form, and also without its
 * {"type": "function", "function": ...} around them, which is how a final writes a call. */
#ifndef SLMD_REQUEST_PARSE_TOOLS_H
#define SLMD_REQUEST_PARSE_TOOLS_H

#include "daemon/request/parse.h"

/* Either value may be NULL. The result points into them and into the pool. */
int tools_read(const json_t *tools, const json_t *choice, struct json_pool *pool, struct warnings *warnings,
               struct toolset *out, struct error *err);
/* Whether tools_read_history reads this member of a message. */
bool tools_is_message_key(const char *key);
/* Gives messages[first, end), which were read from the same places in `list`, their calls. The results after
 * each are named, and put in the order of the calls, since most chat formats pair them by nothing else. */
int tools_read_history(const json_t *list, size_t first, size_t end, struct message *messages,
                       struct json_pool *pool, struct error *err);

#endif
