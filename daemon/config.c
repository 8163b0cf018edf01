/* Reading the YAML file: one walk over its tree, with each key looked up in the table. */
#include "daemon/config.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "base/util.h"
#include "daemon/config_keys.h"

#define MAX_FILE_BYTES (128 * KIB)

struct reader {
    struct config *config;
    yaml_document_t document;
    struct error *err;
};

static size_t line_of(const yaml_node_t *node)
{
    return node->start_mark.line + 1;
}

static const char *text_of(const yaml_node_t *node)
{
    return (const char *)node->data.scalar.value;
}

static bool is_null(const yaml_node_t *node)
{
    if (node->type != YAML_SCALAR_NODE || node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return false;
    return node->data.scalar.length == 0 || strcmp(text_of(node), "~") == 0 ||
           strcasecmp(text_of(node), "null") == 0;
}

static int read_scalar(struct reader *r, const struct key *key, const yaml_node_t *node)
{
    if (node->type != YAML_SCALAR_NODE)
        return error_set(r->err, ERR_INVALID,
                         "must be %s (quote a text that starts with { or [, or holds ': ')",
                         key->field->type == FIELD_LIST ? "a list of texts" : "a single value");
    if (strlen(text_of(node)) != node->data.scalar.length)
        return error_set(r->err, ERR_INVALID, "must not hold a NUL character");
    return key_set(r->config, key, text_of(node), r->config->file, r->err);
}

static int read_value(struct reader *r, const struct key *key, const yaml_node_t *node)
{
    if (node->type != YAML_SEQUENCE_NODE)
        return is_null(node) ? 0 : read_scalar(r, key, node);
    if (key->field->type == FIELD_SECTION)
        return error_set(r->err, ERR_INVALID, "is a section, not a list: its keys take no leading dash");
    if (key->field->type != FIELD_LIST)
        return read_scalar(r, key, node);
    for (yaml_node_item_t *item = node->data.sequence.items.start; item < node->data.sequence.items.top;
         item++) {
        if (read_scalar(r, key, yaml_document_get_node(&r->document, *item)))
            return -1;
    }
    return 0;
}

static int claim_key(struct reader *r, struct key *key, const char *name, size_t line)
{
    if (key_find(key, name, r->err))
        return -1;
    size_t *first_line = &r->config->lines[key->index];
    if (*first_line)
        return error_set(r->err, ERR_INVALID, "is given twice, first on line %zu", *first_line);
    *first_line = line;
    return 0;
}

/* Recursion follows the table's sections, so no file can make it deep. */
static int read_section(struct reader *r, const char *section, const yaml_node_t *node)
{
    const char *file = r->config->file;
    for (yaml_node_pair_t *pair = node->data.mapping.pairs.start; pair < node->data.mapping.pairs.top;
         pair++) {
        const yaml_node_t *label = yaml_document_get_node(&r->document, pair->key);
        const yaml_node_t *value = yaml_document_get_node(&r->document, pair->value);
        if (label->type != YAML_SCALAR_NODE)
            return error_set(r->err, ERR_INVALID, "%s:%zu: a key must be a plain word", file, line_of(label));
        char name[2 * KEY_MAX_NAME];
        snprintf(name, sizeof name, "%s%s%.64s", section, *section ? "." : "", text_of(label));

        struct key key;
        if (claim_key(r, &key, name, line_of(label)))
            return error_prefix(r->err, "%s:%zu: %s", file, line_of(label), name);
        if (key.field->type == FIELD_SECTION && value->type == YAML_MAPPING_NODE) {
            if (read_section(r, key.name, value))
                return -1;
        } else if (read_value(r, &key, value)) {
            return error_prefix(r->err, "%s:%zu: %s", file, line_of(label), name);
        }
    }
    return 0;
}

static int describe_syntax_error(const yaml_parser_t *parser, const char *file, const char *text,
                                 struct error *err)
{
    if (parser->error == YAML_MEMORY_ERROR)
        return error_set(err, ERR_MEMORY, "%s: out of memory", file);
    if (parser->error == YAML_READER_ERROR) { /* it has an offset, but no line */
        size_t line = 1;
        for (size_t i = 0; i < parser->problem_offset; i++)
            line += text[i] == '\n';
        return error_set(err, ERR_INVALID, "%s:%zu: %s; save the file as UTF-8 text", file, line,
                         parser->problem);
    }
    size_t line = parser->problem_mark.line + 1;
    if (parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '\t')
        return error_set(err, ERR_INVALID, "%s:%zu: a tab; YAML is indented with spaces", file, line);
    if (!parser->context)
        return error_set(err, ERR_INVALID, "%s:%zu: not valid YAML: %s", file, line, parser->problem);
    return error_set(err, ERR_INVALID, "%s:%zu: not valid YAML: %s %s on line %zu", file, line,
                     parser->problem, parser->context, parser->context_mark.line + 1);
}

static int read_document(struct reader *r, const yaml_node_t *root, bool is_first)
{
    if (is_null(root))
        return 0;
    if (!is_first)
        return error_set(r->err, ERR_INVALID, "%s:%zu: a second YAML document; remove the --- above it",
                         r->config->file, line_of(root));
    if (root->type != YAML_MAPPING_NODE)
        return error_set(r->err, ERR_INVALID,
                         "%s:%zu: expected `key: value` lines, with a space after the colon", r->config->file,
                         line_of(root));
    return read_section(r, "", root);
}

/* libyaml takes care of byte order marks, UTF-16 and line ends. */
static int parse_text(struct config *config, const char *text, size_t n_bytes, struct error *err)
{
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return error_set(err, ERR_MEMORY, "out of memory");
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, n_bytes);
    struct reader r = { .config = config, .err = err };
    int result = 0;
    for (bool is_first = true, more = true; more && result == 0; is_first = false) {
        if (!yaml_parser_load(&parser, &r.document)) {
            result = describe_syntax_error(&parser, config->file, text, err);
            break;
        }
        const yaml_node_t *root = yaml_document_get_root_node(&r.document);
        more = root != NULL;
        if (root)
            result = read_document(&r, root, is_first);
        yaml_document_delete(&r.document);
    }
    yaml_parser_delete(&parser);
    return result;
}

static int read_file(struct config *config, struct error *err)
{
    char *text = malloc(MAX_FILE_BYTES + 1);
    FILE *file = text ? fopen(config->file, "rbe") : NULL;
    size_t n_bytes = file ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
    int result;
    if (!file || ferror(file))
        result = error_set(err, ERR_IO, "cannot read %s: %s", config->file, strerror(errno));
    else if (n_bytes > MAX_FILE_BYTES)
        result = error_set(err, ERR_INVALID, "%s: larger than 128 KiB, so not a configuration", config->file);
    else
        result = parse_text(config, text, n_bytes, err);
    if (file)
        fclose(file);
    free(text);
    return result;
}

static int blame_setting(struct error *err)
{
    if (err->code == ERR_INVALID || err->code == ERR_UNSUPPORTED)
        err->code = ERR_SETTING;
    return -1;
}

int config_load(struct config *config, const char *path, struct error *err)
{
    if (key_set_defaults(config, err))
        return -1;
    if (!path)
        return 0;
    config->file = config_keep(config, "%s", path);
    if (!config->file)
        return error_set(err, ERR_MEMORY, "out of memory");
    return read_file(config, err) ? blame_setting(err) : 0;
}

int config_set(struct config *config, const char *key, const char *value, struct error *err)
{
    struct key found;
    if (key_find(&found, key, err) || key_set(config, &found, value, NULL, err)) {
        error_format_prefix(err, "%s", key);
        return blame_setting(err);
    }
    config->lines[found.index] = 0;
    return 0;
}

void config_locate(const struct config *config, struct error *err)
{
    char name[KEY_MAX_NAME];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(err->text, ":"), err->text);
    struct key key;
    struct error unknown;
    if (!config->file || key_find(&key, name, &unknown))
        return;
    if (config->lines[key.index])
        error_format_prefix(err, "%s:%zu", config->file, config->lines[key.index]);
    else
        error_format_prefix(err, "%s", config->file);
}
