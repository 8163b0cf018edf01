/* Joins the tools into {"anyOf": [{"name": {"const": ...}, "arguments": ...}, ...]}. */
#include "generate/call_schema.h"

#include "base/util.h"
#include "generate/tool_calls.h"

/* A function takes the arguments that it declares, though to JSON Schema an object is open unless it says
 * otherwise. An object whose properties are spread over alternatives is left as it is. */
static int close_objects(json_t *schema)
{
    static const char *const groups[] = { "properties", "$defs", "definitions", "anyOf" };
    if (!json_is_object(schema))
        return 0;
    int result = close_objects(json_object_get(schema, "items"));
    bool is_spread = json_object_get(schema, "properties") && json_object_get(schema, "anyOf");
    for (size_t i = 0; i < COUNT_OF(groups) && !is_spread; i++) {
        json_t *group = json_object_get(schema, groups[i]), *member;
        const char *key;
        size_t index;
        json_object_foreach (group, key, member)
            result |= close_objects(member);
        json_array_foreach (group, index, member)
            result |= close_objects(member);
    }
    if (json_object_get(schema, "properties") && !is_spread && !json_object_get(schema, "$ref") &&
        !json_object_get(schema, "additionalProperties"))
        result |= json_object_set_new(schema, "additionalProperties", json_false());
    return result;
}

/* NULL without memory. */
static json_t *arguments_schema(const struct tool *tool)
{
    json_t *schema = json_object_size(tool->parameters) > 0 ? json_deep_copy(tool->parameters)
                                                            : json_pack("{s{}}", "properties");
    bool is_typed = json_object_get(schema, "$ref") || json_object_get(schema, "anyOf");
    if ((is_typed || json_object_set_new(schema, "type", json_string("object")) == 0) &&
        close_objects(schema) == 0)
        return schema;
    json_decref(schema);
    return NULL;
}

static int compile(const struct call_syntax *syntax, const struct tool *tools, size_t n_tools,
                   struct schema *out, struct error *err)
{
    const json_t *documents[TOOLS_MAX];
    const char *key = syntax->arguments_key;
    json_t *calls = json_array();
    int result = 0;
    for (size_t i = 0; i < n_tools; i++) {
        json_t *arguments = arguments_schema(&tools[i]);
        documents[i] = arguments;
        result |= json_array_append_new(calls,
                                        json_pack("{ss s{s{ss} so} s[ss] sb}", "type", "object", "properties",
                                                  "name", "const", tools[i].name, key, arguments, "required",
                                                  "name", key, "additionalProperties", false));
    }
    json_t *root = json_pack("{so}", "anyOf", calls);
    if (syntax->is_list)
        root = json_pack("{ss so si si}", "type", "array", "items", root, "minItems", 1, "maxItems",
                         TOOLS_MAX_CALLS);
    if (!root || result != 0)
        result = error_set(err, ERR_MEMORY, "out of memory for the tools' schemas");
    else
        result = schema_compile_tree(out, root, documents, n_tools, err);
    json_decref(root);
    return result;
}

/* Each alone first: an error then speaks of the user's own schema, and a tool that no arguments could satisfy
 * is not silently left out. */
static int check_parameters(const struct toolset *tools, struct schema *scratch, struct error *err)
{
    for (size_t i = 0; i < tools->n_tools; i++) {
        json_t *schema = arguments_schema(&tools->tools[i]);
        int result = schema ? schema_compile_tree(scratch, schema, NULL, 0, err)
                            : error_set(err, ERR_MEMORY, "out of memory");
        json_decref(schema);
        if (result < 0)
            return error_prefix(err, "the parameters of %s", tools->tools[i].name);
    }
    return 0;
}

int calls_constrain(const struct prompt_encoder *encoder, const struct toolset *tools, struct schema *out,
                    struct schema_frame *frame, struct error *err)
{
    const struct call_syntax *syntax = chat_call_syntax(encoder->chat);
    const struct tool *first = tools->tools;
    bool is_named = tools->choice == TOOL_CHOICE_NAMED;
    while (is_named && strcmp(first->name, tools->chosen) != 0)
        first++;
    if (check_parameters(tools, out, err) < 0)
        return -1;
    if (compile(syntax, first, is_named ? 1 : tools->n_tools, out, err) < 0)
        return error_blame(err, "tools");
    if (syntax->notation != NOTATION_JSON || tools->choice == TOOL_CHOICE_NONE)
        return 0;
    *frame = (struct schema_frame){
        .open_id = calls_marker_id(syntax, encoder->tokenizer, MARKER_OPEN),
        .close_id = calls_marker_id(syntax, encoder->tokenizer, MARKER_CLOSE),
        .before = syntax->padding,
        .after = syntax->padding,
        .is_required = tools->choice != TOOL_CHOICE_AUTO,
        .repeats = !is_named,
    };
    return 1;
}
