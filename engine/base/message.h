/* One turn of a chat, and the tools that a chat may offer. */
#ifndef SLM_BASE_MESSAGE_H
#define SLM_BASE_MESSAGE_H

#include <stdbool.h>
#include <stddef.h>

#define TOOLS_MAX 32                  /* that one request declares */
#define TOOLS_MAX_CALLS 16            /* in one answer */
#define TOOLS_MAX_VALUES 3072         /* in the JSON of all their parameters */
#define TOOLS_MAX_ARGUMENT_BYTES 8192 /* of the JSON of all calls in one answer */
#define TOOL_MAX_CALL_BYTES 8192      /* of one call, as the model writes it */
#define TOOL_MAX_NAME_BYTES 64
#define TOOL_MAX_DEPTH 32    /* of the JSON of parameters and of arguments */
#define TOOL_MAX_MEMBERS 256 /* of one object in that */

struct json_t; /* Jansson's */

struct tool {
    const char *name;                /* letters, digits, '_', '-' and '.' */
    const char *description;         /* or NULL */
    const struct json_t *parameters; /* the JSON Schema of an object; NULL if the tool takes nothing */
};

enum tool_choice { TOOL_CHOICE_AUTO, TOOL_CHOICE_NONE, TOOL_CHOICE_REQUIRED, TOOL_CHOICE_NAMED };

struct toolset {
    const struct tool *tools;
    size_t n_tools;
    enum tool_choice choice;
    const char *chosen; /* the name, with TOOL_CHOICE_NAMED */
    bool is_single;     /* the answer ends with its first call */
};

/* A call that the assistant made earlier in the chat. */
struct past_call {
    const char *name;
    const struct json_t *arguments; /* an object */
};

enum role { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL };

struct message {
    enum role role;
    const char *text; /* UTF-8; needs no terminator */
    size_t n_bytes;
    const struct past_call *calls; /* ROLE_ASSISTANT */
    size_t n_calls;
    const char *tool_name; /* ROLE_TOOL: whose result this is; NULL if not known */
};

static inline struct message message_of(enum role role, const char *text, size_t n_bytes)
{
    return (struct message){ .role = role, .text = text, .n_bytes = n_bytes };
}

#endif
