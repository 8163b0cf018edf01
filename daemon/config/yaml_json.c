/* An unquoted scalar has its type by the rules of YAML 1.2, except where only a string can be meant: there it
 * is the text that was typed. So `content: 900` and `{type: string, enum: [404, 1E3]}` hold strings. */
#include "daemon/config/yaml_json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config/keys.h"

/* What the keys above a node make of it. */
enum place {
    PLACE_KEYWORDS, /* a schema, a tool or a message */
    PLACE_NAMES,    /* a map from any names to schemas */
    PLACE_TEXT,
    PLACE_TYPE, /* where null is the name of a type */
    PLACE_DATA, /* a value of the user's, of the type that is in force */
};

struct context {
    enum place place;
    unsigned kinds; /* a bit for each kind of scalar that the schema's `type` allows; 0 if it has none */
};

static struct context context_of(const char *key, struct context outer)
{
    if (outer.place == PLACE_DATA)
        return (struct context){ PLACE_DATA, 0 };
    if (outer.place == PLACE_NAMES)
        return (struct context){ PLACE_KEYWORDS, 0 };
    if (is_word_of(key, "enum const"))
        return (struct context){ PLACE_DATA, outer.kinds };
    if (is_word_of(key, "anyOf oneOf allOf"))
        return (struct context){ PLACE_KEYWORDS, outer.kinds };
    if (is_word_of(key, "arguments default examples"))
        return (struct context){ PLACE_DATA, 0 };
    if (is_word_of(key, "properties patternProperties dependentSchemas $defs definitions"))
        return (struct context){ PLACE_NAMES, 0 };
    if (is_word_of(key, "content text name id tool_call_id title description pattern required"))
        return (struct context){ PLACE_TEXT, 0 };
    return (struct context){ strcmp(key, "type") == 0 ? PLACE_TYPE : PLACE_KEYWORDS, 0 };
}

/* `type` is a name or a list of names. */
static unsigned kinds_of(const struct yaml_node *type)
{
    static const char *const names[] = { [NODE_NULL] = "null",
                                         [NODE_BOOLEAN] = "boolean",
                                         [NODE_INTEGER] = "integer number",
                                         [NODE_REAL] = "integer number",
                                         [NODE_STRING] = "string" };
    unsigned kinds = 0;
    for (const struct yaml_node *item = type->kind == NODE_LIST ? type->first : NULL; item; item = item->next)
        kinds |= kinds_of(item);
    for (int kind = 0; type->kind < NODE_LIST && kind < NODE_LIST; kind++)
        kinds |= (unsigned)is_word_of(type->text, names[kind]) << kind;
    return kinds;
}

static bool stands_for_string(const struct yaml_node *node, struct context context)
{
    if (!node->is_plain || node->kind == NODE_STRING)
        return node->kind == NODE_STRING;
    if (context.place == PLACE_DATA)
        return (context.kinds >> NODE_STRING & 1) && !(context.kinds >> node->kind & 1);
    if (node->kind == NODE_NULL)
        return context.place == PLACE_TYPE && strcmp(node->text, "null") == 0;
    return context.place == PLACE_TEXT;
}

static int convert_scalar(const struct yaml_node *node, struct context context, json_t **out,
                          struct error *err)
{
    if (stands_for_string(node, context)) {
        if (node->kind == NODE_NULL && context.place == PLACE_DATA)
            return yaml_refuse(node, err, "null is no string; quote it, or write type: [string, null]");
        if (context.place != PLACE_TYPE && yaml_check_whole(node, err))
            return -1;
        *out = json_string(node->text);
    } else if (node->kind == NODE_REAL) {
        if (!isfinite(strtod(node->text, NULL)))
            return yaml_refuse(node, err, "%.40s is too large; quote it if it is text", node->text);
        *out = json_real(strtod(node->text, NULL));
    } else if (node->kind == NODE_INTEGER) {
        *out = json_integer(strtoll(node->text, NULL, 0));
    } else {
        *out = node->kind == NODE_NULL ? json_null() : json_boolean(strcasecmp(node->text, "true") == 0);
    }
    return 0;
}

static int convert(const struct yaml_node *node, struct context context, json_t **out, struct error *err);

static int fill_array(const struct yaml_node *list, struct context context, json_t *array, struct error *err)
{
    for (const struct yaml_node *item = list->first; item; item = item->next) {
        json_t *value;
        if (convert(item, context, &value, err))
            return -1;
        if (json_array_append_new(array, value))
            return error_set(err, ERR_MEMORY, "out of memory");
    }
    return 0;
}

static int fill_object(const struct yaml_node *map, struct context context, json_t *object, struct error *err)
{
    FOR_EACH_KEY (key, map) {
        if (strcmp(key->text, "type") == 0)
            context.kinds = kinds_of(key->next);
    }
    FOR_EACH_KEY (key, map) {
        if (json_object_get(object, key->text))
            return yaml_refuse(key, err, "%.64s is given twice", key->text);
        json_t *value;
        if (convert(key->next, context_of(key->text, context), &value, err))
            return -1;
        if (json_object_set_new(object, key->text, value))
            return error_set(err, ERR_MEMORY, "out of memory");
    }
    return 0;
}

static int convert(const struct yaml_node *node, struct context context, json_t **out, struct error *err)
{
    if (node->kind < NODE_LIST)
        return convert_scalar(node, context, out, err);
    bool is_list = node->kind == NODE_LIST;
    *out = is_list ? json_array() : json_object();
    int result = is_list ? fill_array(node, context, *out, err) : fill_object(node, context, *out, err);
    if (result)
        json_decref(*out);
    return result;
}

int yaml_to_json(const struct yaml_node *node, bool is_data, json_t **out, struct error *err)
{
    return convert(node, (struct context){ is_data ? PLACE_DATA : PLACE_KEYWORDS, 0 }, out, err);
}
