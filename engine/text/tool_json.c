/* Walks Jansson's trees itself: its encoder allocates, and writes 0.1 with seventeen digits. */
#include "text/tool_json.h"

#include <jansson.h>
#include <stdio.h>

#include "jinja/jinja.h"

#define ONE_LINE (-1) /* in place of a depth of indentation */

static void put(struct transcript *out, const char *text)
{
    transcript_text(out, slice_of(text));
}

static int deeper(int depth)
{
    return depth == ONE_LINE ? ONE_LINE : depth + 1;
}

static void break_line(struct transcript *out, int depth)
{
    if (depth != ONE_LINE)
        put(out, "\n");
    for (int i = 0; i < depth; i++)
        put(out, "    ");
}

/* `key` is NULL in an array. */
static void begin_member(struct transcript *out, bool is_first, const char *key, int depth)
{
    if (!is_first)
        put(out, depth == ONE_LINE ? ", " : ",");
    break_line(out, depth);
    if (key) {
        transcript_json_string(out, slice_of(key));
        put(out, ": ");
    }
}

static void put_scalar(struct transcript *out, const json_t *value)
{
    char digits[JINJA_REAL_BYTES];
    if (json_is_string(value)) {
        transcript_json_string(out, (struct slice){ json_string_value(value), json_string_length(value) });
    } else if (json_is_real(value)) {
        jinja_format_real(digits, json_real_value(value));
        put(out, digits);
    } else if (json_is_integer(value)) {
        snprintf(digits, sizeof digits, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
        put(out, digits);
    } else {
        put(out, json_is_null(value) ? "null" : json_is_true(value) ? "true" : "false");
    }
}

static void put_value(struct transcript *out, const json_t *value, int depth)
{
    if (out->failed) /* a definition may be written many times over, long after there is room */
        return;
    if (!json_is_object(value) && !json_is_array(value)) {
        put_scalar(out, value);
        return;
    }
    const char *key;
    json_t *member;
    size_t n_members;
    put(out, json_is_object(value) ? "{" : "[");
    json_array_foreach (value, n_members, member) {
        begin_member(out, n_members == 0, NULL, deeper(depth));
        put_value(out, member, deeper(depth));
    }
    json_object_foreach ((json_t *)value, key, member) {
        begin_member(out, n_members++ == 0, key, deeper(depth));
        put_value(out, member, deeper(depth));
    }
    if (n_members > 0)
        break_line(out, depth);
    put(out, json_is_object(value) ? "}" : "]");
}

void tool_json_value(struct transcript *out, const json_t *value)
{
    put_value(out, value, ONE_LINE);
}

static void put_function(struct transcript *out, const struct tool *tool, int depth)
{
    put(out, "{");
    begin_member(out, true, "name", deeper(depth));
    transcript_json_string(out, slice_of(tool->name));
    if (tool->description) {
        begin_member(out, false, "description", deeper(depth));
        transcript_json_string(out, slice_of(tool->description));
    }
    if (tool->parameters) {
        begin_member(out, false, "parameters", deeper(depth));
        put_value(out, tool->parameters, deeper(depth));
    }
    break_line(out, depth);
    put(out, "}");
}

static void put_wrapped(struct transcript *out, const struct tool *tool, int depth)
{
    put(out, "{");
    begin_member(out, true, "type", deeper(depth));
    put(out, "\"function\"");
    begin_member(out, false, "function", deeper(depth));
    put_function(out, tool, deeper(depth));
    break_line(out, depth);
    put(out, "}");
}

void tool_json_declarations(struct transcript *out, const struct toolset *tools, enum tool_layout layout,
                            const char *separator)
{
    for (size_t i = 0; i < tools->n_tools; i++) {
        transcript_markup(out, i > 0 ? separator : "");
        if (layout == TOOL_BARE)
            put_function(out, &tools->tools[i], ONE_LINE);
        else
            put_wrapped(out, &tools->tools[i], layout == TOOL_INDENTED ? 0 : ONE_LINE);
    }
}

void tool_json_calls(struct transcript *out, const struct message *message, const char *key,
                     const char *separator)
{
    for (size_t i = 0; i < message->n_calls; i++) {
        transcript_markup(out, i > 0 ? separator : "");
        put(out, "{\"name\": ");
        transcript_json_string(out, slice_of(message->calls[i].name));
        begin_member(out, false, key, ONE_LINE);
        tool_json_value(out, message->calls[i].arguments);
        put(out, "}");
    }
}

static void put_python_string(struct transcript *out, const char *text)
{
    static const char special[] = "\\'\n\r", letters[] = "\\'nr";
    put(out, "'");
    while (*text) {
        size_t n_plain = strcspn(text, special);
        transcript_text(out, (struct slice){ text, n_plain });
        text += n_plain;
        if (*text)
            put(out, (char[]){ '\\', letters[strchr(special, *text++) - special], '\0' });
    }
    put(out, "'");
}

/* Inside a list or a dictionary, LFM's template keeps to JSON. */
static void put_python_value(struct transcript *out, const json_t *value)
{
    if (json_is_string(value))
        put_python_string(out, json_string_value(value));
    else if (json_is_boolean(value) || json_is_null(value))
        put(out, json_is_null(value) ? "None" : json_is_true(value) ? "True" : "False");
    else
        tool_json_value(out, value);
}

void tool_python_calls(struct transcript *out, const struct message *message)
{
    for (size_t i = 0; i < message->n_calls; i++) {
        const char *key, *separator = "";
        json_t *value;
        put(out, i > 0 ? ", " : "");
        transcript_enclose(out, "", slice_of(message->calls[i].name), "(");
        json_object_foreach ((json_t *)message->calls[i].arguments, key, value) {
            transcript_enclose(out, separator, slice_of(key), "=");
            put_python_value(out, value);
            separator = ", ";
        }
        put(out, ")");
    }
}
