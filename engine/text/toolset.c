/* What the renderers rely on: plain names, and trees that are quick to walk. */
#include "text/toolset.h"

#include <jansson.h>

#include "base/utf8.h"

bool tool_is_name_byte(char byte)
{
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || (byte >= '0' && byte <= '9') ||
           byte == '_' || byte == '-' || byte == '.';
}

static int check_name(const char *name, struct error *err)
{
    size_t n_bytes = 0;
    while (name && tool_is_name_byte(name[n_bytes]))
        n_bytes++;
    if (n_bytes == 0 || n_bytes > TOOL_MAX_NAME_BYTES || name[n_bytes])
        return error_set(err, ERR_INVALID, "a tool's name must be 1 to %d letters, digits, '_', '-' or '.'",
                         TOOL_MAX_NAME_BYTES);
    return 0;
}

static int check_tree(const json_t *value, const char *what, int depth, struct error *err)
{
    if (depth == 1 && !json_is_object(value))
        return error_set(err, ERR_INVALID, "%s must be an object", what);
    if (depth > TOOL_MAX_DEPTH && (json_is_object(value) || json_is_array(value)))
        return error_set(err, ERR_INVALID, "%s are nested more than %d deep", what, TOOL_MAX_DEPTH);
    if (json_object_size(value) > TOOL_MAX_MEMBERS)
        return error_set(err, ERR_INVALID, "%s hold an object of %zu members; the limit is %d", what,
                         json_object_size(value), TOOL_MAX_MEMBERS);
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)value, key, member)
        if (check_tree(member, what, depth + 1, err) < 0)
            return -1;
    for (size_t i = 0; i < json_array_size(value); i++)
        if (check_tree(json_array_get(value, i), what, depth + 1, err) < 0)
            return -1;
    return 0;
}

static bool is_declared(const struct tool *tools, size_t n_tools, const char *name)
{
    for (size_t i = 0; i < n_tools; i++)
        if (strcmp(tools[i].name, name) == 0)
            return true;
    return false;
}

static int check_tool(const struct tool *tools, size_t index, struct error *err)
{
    const struct tool *tool = &tools[index];
    if (check_name(tool->name, err) < 0)
        return -1;
    if (is_declared(tools, index, tool->name))
        return error_set(err, ERR_INVALID, "%s is declared twice", tool->name);
    struct slice description = slice_of(tool->description ? tool->description : "");
    if (utf8_valid_bytes(description.text, description.n_bytes) < description.n_bytes)
        return error_set(err, ERR_INVALID, "the description is not valid UTF-8");
    const json_t *type = json_object_get(tool->parameters, "type");
    if (type && !(json_is_string(type) && strcmp(json_string_value(type), "object") == 0))
        return error_set(err, ERR_INVALID, "parameters must have the type object");
    return tool->parameters ? check_tree(tool->parameters, "parameters", 1, err) : 0;
}

static size_t count_values(const json_t *value)
{
    const char *key;
    json_t *member;
    size_t index, n_values = 1;
    json_object_foreach ((json_t *)value, key, member)
        n_values += count_values(member);
    json_array_foreach (value, index, member)
        n_values += count_values(member);
    return n_values;
}

static int check_size(const struct toolset *tools, struct error *err)
{
    size_t n_values = 0;
    for (size_t i = 0; i < tools->n_tools; i++)
        n_values += count_values(tools->tools[i].parameters);
    if (n_values > TOOLS_MAX_VALUES)
        return error_set(err, ERR_INVALID, "the tools' parameters hold %zu JSON values; the limit is %d",
                         n_values, TOOLS_MAX_VALUES);
    return 0;
}

static int check_choice(const struct toolset *tools, struct error *err)
{
    if (tools->choice == TOOL_CHOICE_REQUIRED && tools->n_tools == 0)
        return error_set_about(err, ERR_INVALID, "tool_choice",
                               "tool_choice is required, but there are no tools");
    if (tools->choice == TOOL_CHOICE_NAMED && !is_declared(tools->tools, tools->n_tools, tools->chosen))
        return error_set_about(err, ERR_INVALID, "tool_choice",
                               "tool_choice names %.*s, which is not among the tools", TOOL_MAX_NAME_BYTES,
                               tools->chosen);
    return 0;
}

static int check_message(const struct message *message, struct error *err)
{
    if (message->tool_name && check_name(message->tool_name, err) < 0)
        return -1;
    if (message->n_calls == 0)
        return 0;
    if (message->role != ROLE_ASSISTANT)
        return error_set(err, ERR_INVALID, "only the assistant calls tools");
    for (size_t i = 0; i < message->n_calls; i++)
        if (check_name(message->calls[i].name, err) < 0 ||
            check_tree(message->calls[i].arguments, "a call's arguments", 1, err) < 0)
            return -1;
    return 0;
}

int toolset_check(const struct toolset *tools, const struct message *messages, size_t n_messages,
                  struct error *err)
{
    if (tools->n_tools > TOOLS_MAX)
        return error_set(err, ERR_INVALID, "there are %zu tools; the limit is %d", tools->n_tools, TOOLS_MAX);
    for (size_t i = 0; i < tools->n_tools; i++)
        if (check_tool(tools->tools, i, err) < 0) {
            error_format_prefix(err, "tools[%zu]", i);
            return error_about(err, "tools");
        }
    for (size_t i = 0; i < n_messages; i++)
        if (check_message(&messages[i], err) < 0)
            return error_prefix(err, "message %zu", i + 1);
    return check_size(tools, err) < 0 ? -1 : check_choice(tools, err);
}
