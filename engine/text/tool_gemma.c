/* Gemma's notation for values, and the part of JSON Schema that its declarations show. */
#include "text/tool_gemma.h"

#include <ctype.h>
#include <jansson.h>
#include <strings.h>

#include "text/tool_json.h"

struct writer {
    struct transcript *out;
    const char *quote;
};

/* A place in an object's members, sorted by key without regard to case; equal keys keep their order. */
struct member {
    const char *key; /* NULL before the first */
    const json_t *value;
    size_t index;
};

static bool precedes(const struct member *a, const struct member *b)
{
    int order = strcasecmp(a->key, b->key);
    return order < 0 || (order == 0 && a->index < b->index);
}

/* A search for each member, in place of memory to sort in: objects have at most TOOL_MAX_MEMBERS. */
static bool next_member(const json_t *object, struct member *at)
{
    struct member next = { 0 }, other = { 0 };
    json_object_foreach ((json_t *)object, other.key, other.value) {
        if ((!at->key || precedes(at, &other)) && (!next.key || precedes(&other, &next)))
            next = other;
        other.index++;
    }
    *at = next;
    return next.key != NULL;
}

static void put(const struct writer *w, const char *text)
{
    transcript_text(w->out, slice_of(text));
}

static void put_string(const struct writer *w, const char *text)
{
    transcript_enclose(w->out, w->quote, slice_of(text), w->quote);
}

/* After a comma, unless it is the first. */
static void put_key(const struct writer *w, const char *key, bool is_quoted, size_t *n_keys)
{
    put(w, (*n_keys)++ > 0 ? "," : "");
    if (is_quoted)
        put_string(w, key);
    else
        put(w, key);
    put(w, ":");
}

static void put_value(const struct writer *w, const json_t *value, bool quotes_keys)
{
    if (json_is_string(value)) {
        put_string(w, json_string_value(value));
    } else if (json_is_array(value)) {
        put(w, "[");
        for (size_t i = 0; i < json_array_size(value); i++) {
            put(w, i > 0 ? "," : "");
            put_value(w, json_array_get(value, i), quotes_keys);
        }
        put(w, "]");
    } else if (json_is_object(value)) {
        size_t n_keys = 0;
        put(w, "{");
        for (struct member member = { 0 }; next_member(value, &member);) {
            put_key(w, member.key, quotes_keys, &n_keys);
            put_value(w, member.value, quotes_keys);
        }
        put(w, "}");
    } else {
        tool_json_value(w->out, value);
    }
}

static void put_type(const struct writer *w, const char *type)
{
    char upper[16] = "";
    for (size_t i = 0; i + 1 < sizeof upper && isalpha((unsigned char)type[i]); i++)
        upper[i] = (char)toupper((unsigned char)type[i]);
    put_string(w, upper);
}

/* The one type that the notation has room for: the first of a list that is not null, or an enum's. */
static const char *type_of(const json_t *schema, bool *is_nullable)
{
    const json_t *types = json_object_get(schema, "type");
    const char *type = json_string_value(types);
    for (size_t i = json_array_size(types); i-- > 0;) {
        const char *listed = json_string_value(json_array_get(types, i));
        if (listed && strcmp(listed, "null") == 0)
            *is_nullable = true;
        else
            type = listed;
    }
    if (!type && json_is_string(json_array_get(json_object_get(schema, "enum"), 0)))
        return "string";
    return type ? type : "";
}

static void put_properties(const struct writer *w, const json_t *properties);

/* Only here does the template keep every keyword. */
static void put_items(const struct writer *w, const json_t *items)
{
    size_t n_keys = 0;
    put(w, "{");
    for (struct member member = { 0 }; next_member(items, &member);) {
        if (json_is_null(member.value))
            continue;
        put_key(w, member.key, false, &n_keys);
        if (strcmp(member.key, "properties") == 0)
            put_properties(w, member.value);
        else if (strcmp(member.key, "type") == 0)
            put_type(w, type_of(items, &(bool){ false }));
        else
            put_value(w, member.value, true);
    }
    put(w, "}");
}

/* A keyword whose value is a list, unless that is empty. */
static void put_list(const struct writer *w, const json_t *schema, const char *keyword, size_t *n_keys)
{
    const json_t *list = json_object_get(schema, keyword);
    if (json_array_size(list) == 0)
        return;
    put_key(w, keyword, false, n_keys);
    put_value(w, list, true);
}

static void put_property(const struct writer *w, const json_t *schema)
{
    const json_t *description = json_object_get(schema, "description");
    const json_t *items = json_object_get(schema, "items");
    bool is_nullable = json_is_true(json_object_get(schema, "nullable"));
    const char *type = type_of(schema, &is_nullable);
    size_t n_keys = 0;
    put(w, "{");
    if (json_string_length(description) > 0) {
        put_key(w, "description", false, &n_keys);
        put_value(w, description, true);
    }
    if (strcmp(type, "string") == 0)
        put_list(w, schema, "enum", &n_keys);
    if (strcmp(type, "array") == 0 && json_object_size(items) > 0) {
        put_key(w, "items", false, &n_keys);
        put_items(w, items);
    }
    if (is_nullable) {
        put_key(w, "nullable", false, &n_keys);
        put(w, "true");
    }
    if (strcmp(type, "object") == 0) {
        put_key(w, "properties", false, &n_keys);
        put_properties(w, json_object_get(schema, "properties"));
        put_list(w, schema, "required", &n_keys);
    }
    put_key(w, "type", false, &n_keys);
    put_type(w, type);
    put(w, "}");
}

static void put_properties(const struct writer *w, const json_t *properties)
{
    size_t n_keys = 0;
    put(w, "{");
    for (struct member member = { 0 }; next_member(properties, &member);) {
        put_key(w, member.key, false, &n_keys);
        put_property(w, member.value);
    }
    put(w, "}");
}

static void put_parameters(const struct writer *w, const json_t *schema)
{
    const json_t *properties = json_object_get(schema, "properties");
    size_t n_keys = 0;
    put(w, ",parameters:{");
    if (json_object_size(properties) > 0) {
        put_key(w, "properties", false, &n_keys);
        put_properties(w, properties);
    }
    put_list(w, schema, "required", &n_keys);
    put_key(w, "type", false, &n_keys);
    put_type(w, "object");
    put(w, "}");
}

static struct writer writer_for(struct transcript *out, const struct gemma_markers *markers)
{
    return (struct writer){ out, markers->calls->markers[MARKER_QUOTE] };
}

void tool_gemma_declarations(struct transcript *out, const struct gemma_markers *markers,
                             const struct toolset *tools)
{
    struct writer w = writer_for(out, markers);
    for (size_t i = 0; i < tools->n_tools; i++) {
        const struct tool *tool = &tools->tools[i];
        transcript_markup(out, markers->open_tool);
        transcript_enclose(out, "declaration:", slice_of(tool->name), "{description:");
        put_string(&w, tool->description ? tool->description : "");
        if (json_object_size(tool->parameters) > 0)
            put_parameters(&w, tool->parameters);
        put(&w, "}");
        transcript_markup(out, markers->close_tool);
    }
}

void tool_gemma_calls(struct transcript *out, const struct gemma_markers *markers,
                      const struct message *message)
{
    struct writer w = writer_for(out, markers);
    for (size_t i = 0; i < message->n_calls; i++) {
        transcript_markup(out, markers->calls->markers[MARKER_OPEN]);
        transcript_enclose(out, "call:", slice_of(message->calls[i].name), "");
        put_value(&w, message->calls[i].arguments, false);
        transcript_markup(out, markers->calls->markers[MARKER_CLOSE]);
    }
}

void tool_gemma_result(struct transcript *out, const struct gemma_markers *markers, const char *name,
                       struct slice result)
{
    const char *quote = markers->calls->markers[MARKER_QUOTE];
    transcript_markup(out, markers->open_result);
    transcript_enclose(out, "response:", slice_of(name), "{value:");
    transcript_enclose(out, quote, result, quote);
    transcript_enclose(out, "", slice_of("}"), markers->close_result);
}
