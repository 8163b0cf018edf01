/* A field's type decides how its scalars are read. Schemas, tools and messages have no table of types: they
 * become JSON by the rules of YAML 1.2, with their keys in the order of the file. */
#include "daemon/config/yaml.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "daemon/config/shape.h"

/* Aliases let a small file describe a tree without end. */
#define MAX_JSON_BYTES (8 * MIB)
/* The largest of Jansson's values is an empty object. With malloc's headers and its entry in the parent: */
#define BYTES_PER_VALUE 336

size_t node_line(const yaml_node_t *node)
{
    return node->start_mark.line + 1;
}

const char *node_text(const yaml_node_t *node)
{
    return (const char *)node->data.scalar.value;
}

static bool is_plain(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
}

bool node_is_null(const yaml_node_t *node)
{
    return is_plain(node) && (node->data.scalar.length == 0 || strcmp(node_text(node), "~") == 0 ||
                              strcasecmp(node_text(node), "null") == 0);
}

const yaml_node_t *reader_label(struct reader *r, const yaml_node_pair_t *pair)
{
    const yaml_node_t *label = yaml_document_get_node(&r->document, pair->key);
    if (label->type == YAML_SCALAR_NODE)
        return label;
    error_format(r->err, ERR_INVALID, "%s:%zu: a key must be a plain word", r->config->file,
                 node_line(label));
    return NULL;
}

int reader_blame(struct reader *r, const yaml_node_t *label, const char *name)
{
    r->err->line = r->fault_line ? r->fault_line : node_line(label);
    return error_prefix(r->err, "%s:%u: %s", r->config->file, r->err->line, name);
}

static int check_no_nul(struct reader *r, const yaml_node_t *node)
{
    if (strlen(node_text(node)) != node->data.scalar.length)
        return error_set(r->err, ERR_INVALID, "must not hold a NUL character");
    return 0;
}

/* Digits after a leading zero stay text: 0042 is a fault code, and versions of YAML disagree on its value. */
static bool looks_like_number(const char *text)
{
    const char *digits = text + (*text == '-' || *text == '+');
    bool is_hex = strncmp(digits, "0x", 2) == 0;
    if (*digits == '0' && digits[1] >= '0' && digits[1] <= '9')
        return false;
    char *end;
    (void)strtod(text, &end);
    return !*end && strspn(digits, is_hex ? "0123456789abcdefABCDEFx" : "0123456789.eE+-") == strlen(digits);
}

static int convert_number(struct reader *r, const char *text, json_t **out)
{
    char *end;
    errno = 0;
    long long whole = strtoll(text, &end, 0);
    double real = strtod(text, NULL);
    if (!isfinite(real))
        return error_set(r->err, ERR_INVALID, "%.40s is too large; quote it if it is text", text);
    *out = !*end && errno == 0 ? json_integer(whole) : json_real(real);
    return 0;
}

/* `on`, `off`, `yes` and `no` stay text, as they are common in an enum. So does the name of the type null. */
static int convert_scalar(struct reader *r, const yaml_node_t *node, bool is_type, json_t **out)
{
    const char *text = node_text(node);
    if (check_no_nul(r, node))
        return -1;
    if (node_is_null(node) && !(is_type && strcmp(text, "null") == 0))
        *out = json_null();
    else if (is_plain(node) && (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0))
        *out = json_boolean(strcasecmp(text, "true") == 0);
    else if (is_plain(node) && looks_like_number(text))
        return convert_number(r, text, out);
    else
        *out = json_string(text);
    return 0;
}

static int convert(struct reader *r, const yaml_node_t *node, int depth, bool is_type, json_t **out);

static int convert_sequence(struct reader *r, const yaml_node_t *node, int depth, bool is_type, json_t *array)
{
    for (yaml_node_item_t *item = node->data.sequence.items.start; item < node->data.sequence.items.top;
         item++) {
        json_t *value;
        if (convert(r, yaml_document_get_node(&r->document, *item), depth + 1, is_type, &value))
            return -1;
        if (json_array_append_new(array, value))
            return error_set(r->err, ERR_MEMORY, "out of memory");
    }
    return 0;
}

static int convert_mapping(struct reader *r, const yaml_node_t *node, int depth, json_t *object)
{
    for (yaml_node_pair_t *pair = node->data.mapping.pairs.start; pair < node->data.mapping.pairs.top;
         pair++) {
        const yaml_node_t *label = yaml_document_get_node(&r->document, pair->key);
        r->fault_line = node_line(label);
        if (label->type != YAML_SCALAR_NODE)
            return error_set(r->err, ERR_INVALID, "a key must be a plain word");
        const char *key = node_text(label);
        if (check_no_nul(r, label))
            return -1;
        if (is_plain(label) && strcmp(key, "<<") == 0)
            return error_set(r->err, ERR_UNSUPPORTED, "the merge key << is not supported; an alias is");
        if (json_object_get(object, key))
            return error_set(r->err, ERR_INVALID, "%.64s is given twice", key);
        r->config->json_bytes += strlen(key);
        json_t *value;
        if (convert(r, yaml_document_get_node(&r->document, pair->value), depth + 1, strcmp(key, "type") == 0,
                    &value))
            return -1;
        if (json_object_set_new(object, key, value))
            return error_set(r->err, ERR_MEMORY, "out of memory");
    }
    return 0;
}

/* On failure there is nothing to release. */
static int convert(struct reader *r, const yaml_node_t *node, int depth, bool is_type, json_t **out)
{
    r->fault_line = node_line(node);
    r->config->json_bytes +=
        BYTES_PER_VALUE + (node->type == YAML_SCALAR_NODE ? node->data.scalar.length : 0);
    if (depth > CONFIG_MAX_DEPTH)
        return error_set(r->err, ERR_INVALID, "is nested more than %d deep, or holds itself",
                         CONFIG_MAX_DEPTH);
    if (r->config->json_bytes > MAX_JSON_BYTES)
        return error_set(r->err, ERR_INVALID, "the file's schemas, tools and messages take over 8 MiB");
    if (node->type == YAML_SCALAR_NODE)
        return convert_scalar(r, node, is_type, out);
    bool is_array = node->type == YAML_SEQUENCE_NODE;
    *out = is_array ? json_array() : json_object();
    int result =
        is_array ? convert_sequence(r, node, depth, is_type, *out) : convert_mapping(r, node, depth, *out);
    if (result)
        json_decref(*out);
    return result;
}

static int read_json(struct reader *r, const json_t **target, const yaml_node_t *node)
{
    json_t *value;
    if (convert(r, node, 0, false, &value))
        return -1;
    r->fault_line = 0;
    *target = value;
    if (!r->config->trees)
        r->config->trees = json_array();
    return json_array_append_new(r->config->trees, value) ? error_set(r->err, ERR_MEMORY, "out of memory")
                                                          : 0;
}

static int read_scalar(struct reader *r, const struct field *field, void *target, const yaml_node_t *node)
{
    if (node->type != YAML_SCALAR_NODE)
        return error_set(r->err, ERR_INVALID,
                         "must be %s (quote a text that starts with { or [, or holds ': ')",
                         field->type == FIELD_LIST ? "a list of texts" : "a single value");
    if (check_no_nul(r, node))
        return -1;
    return key_store(r->config, field, target, node_text(node), r->config->file, r->err);
}

int reader_value(struct reader *r, const struct field *field, void *target, const yaml_node_t *node)
{
    if (node_is_null(node))
        return 0;
    if (field->type == FIELD_JSON)
        return read_json(r, target, node);
    if (field->type == FIELD_LIST)
        ((struct string_list *)target)->n_items = 0;
    if (node->type == YAML_SEQUENCE_NODE && field->type == FIELD_SECTION)
        return error_set(r->err, ERR_INVALID, "is a section, not a list: its keys take no leading dash");
    if (node->type != YAML_SEQUENCE_NODE || field->type != FIELD_LIST)
        return read_scalar(r, field, target, node);
    for (yaml_node_item_t *item = node->data.sequence.items.start; item < node->data.sequence.items.top;
         item++) {
        if (read_scalar(r, field, target, yaml_document_get_node(&r->document, *item)))
            return -1;
    }
    return 0;
}
