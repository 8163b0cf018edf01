/* Tools and past calls in a prompt, in JSON and in Python's notation, spaced as the templates space them. All
 * of it is written as text, so nothing in a name, a schema or an argument can become a marker. */
#ifndef SLM_TEXT_TOOL_JSON_H
#define SLM_TEXT_TOOL_JSON_H

#include "base/message.h"
#include "text/transcript.h"

enum tool_layout {
    TOOL_BARE,     /* {"name": ..., "description": ..., "parameters": ...} */
    TOOL_WRAPPED,  /* that, in {"type": "function", "function": ...} */
    TOOL_INDENTED, /* wrapped, with a line for each member */
};

/* As Python's json.dumps writes it. */
void tool_json_value(struct transcript *out, const struct json_t *value);
/* `separator` is markup. */
void tool_json_declarations(struct transcript *out, const struct toolset *tools, enum tool_layout layout,
                            const char *separator);
/* The message's calls as {"name": ..., KEY: ...}. `separator` is markup. */
void tool_json_calls(struct transcript *out, const struct message *message, const char *key,
                     const char *separator);
/* The message's calls as f(a='x'), g(). */
void tool_python_calls(struct transcript *out, const struct message *message);

#endif
