/* Reading a payload. Tools, calls and their results are read in OpenAI's form, and also without its
 * {"type": "function", "function": ...} around them, which is how a final writes a call. Tools and
 * tool_choice may also have Anthropic's and MCP's forms. */
#ifndef SLMD_REQUEST_PARSE_H
#define SLMD_REQUEST_PARSE_H

#include "daemon/request/peek.h"
#include "daemon/request/request.h"
#include "daemon/util/json_pool.h"

/* Its texts lie in the payload, the configuration or the pool. */
struct conversation {
    struct message *messages; /* with the system prompt, if there is one, and the task's */
    size_t n_messages;
    size_t first_own; /* where those of the payload begin */
};

/* Empties the pool, and sets the request's task, warnings, refusal and generation. ERR_LIMIT: the tree does
 * not fit the pool. Other errors name the field. A task's prompt template is not applied yet. */
int parse_request(struct request *request, struct conversation *conversation, const struct config *config,
                  struct json_pool *pool, struct error *err);
/* Adds a tree to the pool; NULL after a failure. */
json_t *parse_json(struct json_pool *pool, struct slice text, size_t flags, struct error *err);
/* Room in the pool; NULL after a failure. */
void *parse_take(struct json_pool *pool, size_t n_bytes, struct error *err);
/* NULL for a member that is absent or null. */
json_t *parse_member(const json_t *object, const char *name);
/* `names` ends with NULL. */
bool parse_is_among(const char *name, const char *const *names);

/* The schema of a tool's arguments, under any of its names, in the object that names the tool; or NULL. */
const json_t *parse_tool_parameters(const json_t *function);
/* Either value may be NULL. The result points into them and into the pool. */
int parse_tools(const json_t *tools, const json_t *choice, struct json_pool *pool, struct warnings *warnings,
                struct toolset *out, struct error *err);
/* Gives messages[first, end), which were read from the same places in `list`, their calls. The results after
 * each are named, and put in the order of the calls, since most chat formats pair them by nothing else. */
int parse_past_calls(const json_t *list, size_t first, size_t end, struct message *messages,
                     struct json_pool *pool, struct error *err);
/* JSON Schema ignores a keyword that it does not know, so a misspelt one would lift a bound in silence. */
void parse_warn_of_keywords(const json_t *schema, struct warnings *warnings);

#endif
