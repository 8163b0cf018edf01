/* Tools for a model that has no format for them: declarations in the system message, calls as JSON, and
 * results as the user's words. A small model follows examples far better than instructions, so the chat opens
 * with an exchange that needs no tool, and then a made-up call of each; in the other order it seldom calls.
 * docs/schemas.md has the measurement. */
#include <jansson.h>

#include "base/util.h"
#include "text/chat_format.h"
#include "text/tool_json.h"

struct writer {
    struct transcript *out;
    const struct plain_turns *turns;
    const char *open; /* the turn that is being written, or NULL */
};

/* Messages of one speaker share a turn. */
static void begin_message(struct writer *w, enum role role)
{
    const char *turn = role == ROLE_ASSISTANT                    ? w->turns->assistant
                       : role == ROLE_SYSTEM && w->turns->system ? w->turns->system
                                                                 : w->turns->user;
    if (w->open && turn != w->open)
        transcript_markup(w->out, w->turns->end);
    transcript_markup(w->out, turn == w->open ? "\n\n" : turn);
    w->open = turn;
}

/* The first of its alternatives, and what that refers to if it is a definition. */
static const json_t *simplest_form(const json_t *parameters, const json_t *schema)
{
    if (json_array_size(json_object_get(schema, "anyOf")) > 0)
        schema = json_array_get(json_object_get(schema, "anyOf"), 0);
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    if (!reference || !strchr(reference, '/'))
        return schema;
    const json_t *definitions =
        json_object_get(parameters, strstr(reference, "$defs") ? "$defs" : "definitions");
    const json_t *definition = json_object_get(definitions, strrchr(reference, '/') + 1);
    return definition ? definition : schema;
}

static bool is_required(const json_t *parameters, const char *key)
{
    const json_t *required = json_object_get(parameters, "required");
    for (size_t i = 0; i < json_array_size(required); i++)
        if (json_is_string(json_array_get(required, i)) &&
            strcmp(json_string_value(json_array_get(required, i)), key) == 0)
            return true;
    return false;
}

/* The values of an enum or the name of a simple type, and else the schema itself. */
static void put_type(struct transcript *out, const json_t *schema)
{
    const json_t *values = json_object_get(schema, "enum");
    const char *type = json_string_value(json_object_get(schema, "type"));
    for (size_t i = 0; i < json_array_size(values); i++) {
        transcript_markup(out, i > 0 ? "|" : "");
        tool_json_value(out, json_array_get(values, i));
    }
    if (values)
        return;
    if (type && strcmp(type, "array") != 0 && strcmp(type, "object") != 0)
        transcript_text(out, slice_of(type));
    else
        tool_json_value(out, schema);
}

/* set_valve(valve: integer (its number), state?: "open"|"closed"): Open or close a valve */
static void put_signature(struct transcript *out, const struct tool *tool)
{
    const char *key, *separator = "";
    json_t *schema;
    transcript_enclose(out, "", slice_of(tool->name), "(");
    json_object_foreach (json_object_get(tool->parameters, "properties"), key, schema) {
        const char *description = json_string_value(json_object_get(schema, "description"));
        transcript_enclose(out, separator, slice_of(key), is_required(tool->parameters, key) ? ": " : "?: ");
        put_type(out, simplest_form(tool->parameters, schema));
        if (description)
            transcript_enclose(out, " (", slice_of(description), ")");
        separator = ", ";
    }
    transcript_enclose(out, tool->description ? "): " : ")",
                       slice_of(tool->description ? tool->description : ""), "\n");
}

static void put_instructions(struct writer *w, const struct chat_input *in)
{
    struct slice system = chat_system_text(in);
    begin_message(w, ROLE_SYSTEM);
    transcript_text(w->out, system);
    if (in->tools.n_tools == 0)
        return;
    transcript_markup(w->out, system.n_bytes > 0 ? "\n\n" : "");
    transcript_markup(w->out, "You can call these functions:\n");
    for (size_t i = 0; i < in->tools.n_tools; i++)
        put_signature(w->out, &in->tools.tools[i]);
    transcript_markup(w->out, "If none fits, answer in words.");
}

/* A value of the right kind. It need not be valid: the model's own are constrained. */
static void put_sample(struct transcript *out, const json_t *schema, bool as_json)
{
    static const char *const samples[][2] = {
        { "integer", "1" }, { "number", "1" }, { "boolean", "true" }, { "array", "[]" }, { "object", "{}" }
    };
    const json_t *value = json_object_get(schema, "const"), *type = json_object_get(schema, "type");
    if (!value)
        value = json_array_get(json_object_get(schema, "enum"), 0);
    if (json_is_string(value) && !as_json) {
        transcript_text(out, slice_of(json_string_value(value)));
        return;
    }
    if (value) {
        tool_json_value(out, value);
        return;
    }
    const char *name = json_string_value(json_is_array(type) ? json_array_get(type, 0) : type);
    const char *sample = as_json ? "\"...\"" : "...";
    for (size_t i = 0; name && i < COUNT_OF(samples); i++)
        if (strcmp(name, samples[i][0]) == 0)
            sample = samples[i][1];
    transcript_markup(out, sample);
}

/* The required ones, as `, pump 1, state open` or as `"pump": 1, "state": "open"`. */
static void put_sample_arguments(struct transcript *out, const json_t *parameters, bool as_json)
{
    const char *key, *separator = as_json ? "" : ", ";
    json_t *schema;
    json_object_foreach (json_object_get(parameters, "properties"), key, schema) {
        if (!is_required(parameters, key))
            continue;
        transcript_markup(out, separator);
        (as_json ? transcript_json_string : transcript_text)(out, slice_of(key));
        transcript_markup(out, as_json ? ": " : " ");
        put_sample(out, simplest_form(parameters, schema), as_json);
        separator = ", ";
    }
}

/* The request is the description's first sentence. */
static void put_example_call(struct writer *w, const struct tool *tool)
{
    struct slice request = utf8_trim(slice_of(tool->description ? tool->description : ""));
    request.n_bytes = min_size(slice_find(request, ". "), slice_find(request, "\n"));
    begin_message(w, ROLE_USER);
    transcript_text(w->out, request.n_bytes > 0 ? request : slice_of(tool->name));
    put_sample_arguments(w->out, tool->parameters, false);
    begin_message(w, ROLE_ASSISTANT);
    transcript_enclose(w->out, "{\"name\": \"", slice_of(tool->name), "\", \"arguments\": {");
    put_sample_arguments(w->out, tool->parameters, true);
    transcript_markup(w->out, "}}");
}

static void put_examples(struct writer *w, const struct toolset *tools)
{
    begin_message(w, ROLE_USER);
    transcript_markup(w->out, "Hello");
    begin_message(w, ROLE_ASSISTANT);
    transcript_markup(w->out, "Hello! How can I help?");
    for (size_t i = 0; i < tools->n_tools; i++)
        put_example_call(w, &tools->tools[i]);
}

static void put_message(struct writer *w, const struct message *message)
{
    begin_message(w, message->role);
    if (message->role == ROLE_TOOL)
        transcript_enclose(w->out, "Result of ",
                           slice_of(message->tool_name ? message->tool_name : "the call"), ": ");
    transcript_enclose(w->out, "", message_text(message),
                       message->n_bytes > 0 && message->n_calls > 0 ? "\n" : "");
    tool_json_calls(w->out, message, "arguments", "\n");
}

void chat_render_plain(struct transcript *out, const struct chat_input *in, const struct plain_turns *turns)
{
    struct writer w = { out, turns, NULL };
    if (chat_system_text(in).n_bytes > 0 || in->tools.n_tools > 0)
        put_instructions(&w, in);
    if (in->tools.n_tools > 0)
        put_examples(&w, &in->tools);
    for (size_t i = chat_first_turn(in); i < in->n_messages; i++)
        put_message(&w, &in->messages[i]);
    /* Or it would follow the examples, and call again. */
    if (chat_has_role(in, in->n_messages - 1, ROLE_TOOL))
        transcript_markup(out, "\nTell me this in words.");
    transcript_markup(out, w.turns->end);
    transcript_markup(out, w.turns->assistant);
}
