/* Reading tools and earlier calls. Only the shape of the JSON is checked here. Names, schemas and limits are
 * the engine's business. */
#include <string.h>

#include "base/util.h"
#include "daemon/request/parse.h"

static bool is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

/* The object that has the name, inside the wrapper if there is one. */
static int unwrap(const json_t *object, const json_t **function, const char **name, struct error *err)
{
    const json_t *type = parse_member(object, "type"); /* Anthropic's are "custom" and, in a choice, "tool" */
    if (type && !is_text(type, "function") &&
        !((is_text(type, "custom") || is_text(type, "tool")) && parse_member(object, "name")))
        return error_set(err, ERR_UNSUPPORTED, "type must be function");
    *function = parse_member(object, "function") ? parse_member(object, "function") : object;
    *name = json_string_value(parse_member(*function, "name"));
    return *name ? 0 : error_set(err, ERR_INVALID, "must be an object that gives a function's name");
}

static const char *const parameter_keys[] = { "parameters", "input_schema", "inputSchema", NULL };

const json_t *parse_tool_parameters(const json_t *function)
{
    const json_t *parameters = NULL;
    for (const char *const *key = parameter_keys; *key && !parameters; key++)
        parameters = parse_member(function, *key);
    return parameters;
}

/* A schema under a wrong key, or beside `function`, would leave the tool to be called without arguments. */
static int check_keys(const json_t *object, const json_t *function, struct warnings *warnings,
                      struct error *err)
{
    /* Arguments are always held to their schema, so `strict` changes nothing. The rest is for other hosts. */
    static const char *const known[] = { "type",   "function",  "name",        "description",
                                         "strict", "title",     "annotations", "outputSchema",
                                         "icons",  "execution", "_meta",       "cache_control",
                                         NULL };
    const json_t *parameters = parse_tool_parameters(function);
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        if (json_is_null(value) || value == parameters || parse_is_among(key, known))
            continue;
        if (!parameters && (json_is_object(value) || json_is_array(value)))
            return error_set(
                err, ERR_INVALID,
                "%.64s is not read here; the schema of the arguments goes in parameters, beside name", key);
        warnings_add(warnings, "unknown field: tools[].%s", key);
    }
    return 0;
}

static int read_tool(const json_t *object, struct warnings *warnings, struct tool *tool, struct error *err)
{
    const json_t *function;
    if (unwrap(object, &function, &tool->name, err) || check_keys(function, function, warnings, err) ||
        check_keys(object, function, warnings, err))
        return -1;
    tool->parameters = parse_tool_parameters(function);
    parse_warn_of_keywords(tool->parameters, warnings);
    tool->description = json_string_value(parse_member(function, "description"));
    if (parse_member(function, "description") && !tool->description)
        return error_set(err, ERR_INVALID, "description must be a string");
    return 0;
}

static bool read_mode(const json_t *word, enum tool_choice *choice)
{
    *choice = is_text(word, "auto")   ? TOOL_CHOICE_AUTO
              : is_text(word, "none") ? TOOL_CHOICE_NONE
                                      : TOOL_CHOICE_REQUIRED;
    return *choice != TOOL_CHOICE_REQUIRED || is_text(word, "required") || is_text(word, "any");
}

/* Leaves only the tools that are named. */
static int read_allowed(const json_t *allowed, struct tool *tools, struct toolset *out, struct error *err)
{
    const json_t *list = parse_member(allowed, "tools"), *function;
    if (!read_mode(parse_member(allowed, "mode"), &out->choice) || !json_is_array(list))
        return error_set(err, ERR_INVALID, "it needs a mode, auto or required, and a list of tools");
    if (json_array_size(list) > TOOLS_MAX)
        return error_set(err, ERR_INVALID, "it names more than %d tools", TOOLS_MAX);
    size_t n_kept = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name;
        size_t k = 0;
        if (unwrap(json_array_get(list, i), &function, &name, err))
            return error_prefix(err, "tools[%zu]", i);
        while (k < out->n_tools && strcmp(tools[k].name, name) != 0)
            k++;
        if (k == out->n_tools)
            return error_set(err, ERR_INVALID, "%.64s is not among the tools", name);
        if (k >= n_kept) {
            struct tool kept = tools[k];
            tools[k] = tools[n_kept];
            tools[n_kept++] = kept;
        }
    }
    out->n_tools = n_kept;
    return 0;
}

static int read_choice(const json_t *choice, struct tool *tools, struct toolset *out, struct error *err)
{
    const json_t *type = parse_member(choice, "type"), *allowed = parse_member(choice, "allowed_tools"),
                 *function;
    out->is_single = json_is_true(parse_member(choice, "disable_parallel_tool_use"));
    if (read_mode(type ? type : choice, &out->choice))
        return 0;
    if (is_text(type, "allowed_tools")) {
        if (read_allowed(allowed ? allowed : choice, tools, out, err) == 0)
            return 0;
        error_format_prefix(err, "tool_choice: allowed_tools");
        return error_about(err, "tool_choice");
    }
    out->choice = TOOL_CHOICE_NAMED;
    if (unwrap(choice, &function, &out->chosen, err) == 0)
        return 0;
    return error_set_about(err, ERR_INVALID, "tool_choice",
                           "tool_choice must be auto, none, required or "
                           "{\"type\": \"function\", \"function\": {\"name\": ...}}");
}

int parse_tools(const json_t *tools, const json_t *choice, struct json_pool *pool, struct warnings *warnings,
                struct toolset *out, struct error *err)
{
    if (tools && !json_is_array(tools))
        return error_set_about(err, ERR_INVALID, "tools", "tools must be a list");
    struct tool *list = parse_take(pool, json_array_size(tools) * sizeof *list, err);
    if (!list)
        return -1;
    *out = (struct toolset){ .tools = list, .n_tools = json_array_size(tools) };
    for (size_t i = 0; i < out->n_tools; i++)
        if (read_tool(json_array_get(tools, i), warnings, &list[i], err)) {
            error_format_prefix(err, "tools[%zu]", i);
            return error_about(err, "tools");
        }
    return choice ? read_choice(choice, list, out, err) : 0;
}

/* OpenAI has the arguments as JSON inside a string. */
static int read_call(const json_t *object, struct json_pool *pool, struct past_call *call, struct error *err)
{
    const json_t *function;
    if (unwrap(object, &function, &call->name, err))
        return -1;
    call->arguments = parse_member(function, "arguments");
    if (!call->arguments || json_is_string(call->arguments)) {
        const char *text =
            json_string_length(call->arguments) > 0 ? json_string_value(call->arguments) : "{}";
        call->arguments = parse_json(pool, slice_of(text), JSON_REJECT_DUPLICATES, err);
    }
    if (pool->exhausted)
        return -1;
    if (!json_is_object(call->arguments))
        return error_set(err, ERR_INVALID, "arguments must be a JSON object, or a string that holds one");
    return 0;
}

static int read_calls(const json_t *list, struct json_pool *pool, struct message *message, struct error *err)
{
    if (!json_is_array(list) || json_array_size(list) > TOOLS_MAX_CALLS)
        return error_set(err, ERR_INVALID, "tool_calls must be a list of at most %d calls", TOOLS_MAX_CALLS);
    struct past_call *calls = parse_take(pool, json_array_size(list) * sizeof *calls, err);
    if (!calls)
        return -1;
    message->calls = calls;
    message->n_calls = json_array_size(list);
    for (size_t i = 0; i < message->n_calls; i++)
        if (read_call(json_array_get(list, i), pool, &calls[i], err))
            return error_prefix(err, "tool_calls[%zu]", i);
    return 0;
}

/* The first call without a result that has this id, or with no id any. The number of calls if none. */
static size_t find_unanswered(const json_t *calls, const struct message *results, const json_t *id)
{
    size_t i = 0;
    while (i < json_array_size(calls) &&
           (results[i].tool_name || (id && !json_equal(id, parse_member(json_array_get(calls, i), "id")))))
        i++;
    return i;
}

/* Pairs the calls of messages[*index] with the results after it, and leaves *index at the last of those. An
 * example may have none. */
static int pair_results(const json_t *list, struct message *messages, size_t *index, size_t end,
                        struct error *err)
{
    struct message *caller = &messages[*index], results[TOOLS_MAX_CALLS] = { 0 };
    const json_t *calls = parse_member(json_array_get(list, *index), "tool_calls");
    size_t caller_index = *index;
    while (*index + 1 < end && messages[*index + 1].role == ROLE_TOOL) {
        const json_t *id = parse_member(json_array_get(list, ++*index), "tool_call_id");
        size_t k = find_unanswered(calls, results, id);
        if (k == caller->n_calls)
            return error_set_about(err, ERR_INVALID, "messages",
                                   "messages[%zu]: %s no call of messages[%zu] that lacks a result", *index,
                                   id ? "tool_call_id names" : "there is", caller_index);
        results[k] = messages[*index];
        results[k].tool_name = caller->calls[k].name;
    }
    if (*index == caller_index)
        return 0;
    size_t k = find_unanswered(calls, results, NULL);
    if (k < caller->n_calls)
        return error_set_about(err, ERR_INVALID, "messages",
                               "messages[%zu]: no tool message follows with the result of tool_calls[%zu]",
                               caller_index, k);
    memcpy(caller + 1, results, caller->n_calls * sizeof *results);
    return 0;
}

int parse_past_calls(const json_t *list, size_t first, size_t end, struct message *messages,
                     struct json_pool *pool, struct error *err)
{
    for (size_t i = first; i < end; i++) {
        const json_t *object = json_array_get(list, i), *calls = parse_member(object, "tool_calls");
        if (parse_member(object, "tool_call_id"))
            return error_set_about(
                err, ERR_INVALID, "messages",
                "messages[%zu]: tool_call_id belongs in a tool message that follows a call", i);
        if (calls && read_calls(calls, pool, &messages[i], err)) {
            error_format_prefix(err, "messages[%zu]", i);
            return error_about(err, "messages");
        }
        if (messages[i].n_calls > 0 && pair_results(list, messages, &i, end, err))
            return -1;
    }
    return 0;
}
