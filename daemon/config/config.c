/* Reading the YAML file: one walk over its tree, with each key looked up in the table. */
#include "daemon/config/config.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "daemon/config/shape.h"
#include "daemon/config/task.h"
#include "daemon/config/task_config.h"

#define MAX_FILE_BYTES (128 * KIB)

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
    for (yaml_node_pair_t *pair = node->data.mapping.pairs.start; pair < node->data.mapping.pairs.top;
         pair++) {
        const yaml_node_t *label = reader_label(r, pair);
        const yaml_node_t *value = yaml_document_get_node(&r->document, pair->value);
        if (!label)
            return -1;
        char name[2 * KEY_MAX_NAME];
        snprintf(name, sizeof name, "%s%s%.64s", section, *section ? "." : "", node_text(label));

        struct key key;
        if (claim_key(r, &key, name, node_line(label)))
            return reader_blame(r, label, name);
        if (key.field->type != FIELD_SECTION || value->type != YAML_MAPPING_NODE) {
            if (reader_value(r, key.field, (char *)r->config + key.offset, value))
                return reader_blame(r, label, name);
        } else if (strcmp(key.name, "tasks") == 0) {
            r->tasks = value;
        } else if (read_section(r, key.name, value)) {
            return -1;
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
    if (parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '`')
        return error_set(err, ERR_INVALID, "%s:%zu: a backtick; remove Markdown's fence, or quote the text",
                         file, line);
    if (!parser->context)
        return error_set(err, ERR_INVALID, "%s:%zu: not valid YAML: %s", file, line, parser->problem);
    return error_set(err, ERR_INVALID, "%s:%zu: not valid YAML: %s %s on line %zu", file, line,
                     parser->problem, parser->context, parser->context_mark.line + 1);
}

static int settle_generation(struct config *config, struct error *err)
{
    struct generation *settings = &config->generation;
    struct key key;
    if (key_find(&key, "generation.temperature", err))
        return -1;
    if (generation_settle(settings, &(struct generation){ 0 }, err))
        return error_prefix(err, "%s: generation", config->file);
    settings->keeps_temperature = config->lines[key.index] && (settings->schema || settings->tools);
    return 0;
}

static int check_default_task(const struct config *config, struct error *err)
{
    if (!config->generation.task || task_call(config->tasks, config->generation.task, NULL, err))
        return 0;
    error_blame(err, "generation.task");
    config_locate(config, err);
    return -1;
}

static int read_document(struct reader *r, const yaml_node_t *root, bool is_first)
{
    if (node_is_null(root))
        return 0;
    if (!is_first)
        return error_set(r->err, ERR_INVALID, "%s:%zu: a second YAML document; remove the --- above it",
                         r->config->file, node_line(root));
    if (root->type != YAML_MAPPING_NODE)
        return error_set(r->err, ERR_INVALID,
                         "%s:%zu: expected `key: value` lines, with a space after the colon", r->config->file,
                         node_line(root));
    if (read_section(r, "", root) || (r->running && config_keep_fixed(r->config, r->running, r->err)) ||
        settle_generation(r->config, r->err) || task_config_read(r))
        return -1;
    return check_default_task(r->config, r->err);
}

/* Text pasted from a web page or a word processor has these, and no editor shows them. After a key, one makes
 * the next line fail, or the section's line above. */
static void point_out_no_break_space(const char *text, size_t n_bytes, struct error *err)
{
    size_t blamed_line = err->line, found_line = 0;
    for (size_t i = 0, line = 1; i + 1 < n_bytes && line <= blamed_line + 1; line += text[i++] == '\n') {
        if (line + 1 >= blamed_line && memcmp(text + i, "\xc2\xa0", 2) == 0)
            found_line = line;
    }
    struct error cause = *err;
    if (found_line)
        error_format(err, cause.code, "%s (line %zu holds a no-break space, which YAML reads as a letter)",
                     cause.text, found_line);
}

/* libyaml takes care of byte order marks, UTF-16 and line ends. */
static int parse_text(struct config *config, const struct config *running, const char *text, size_t n_bytes,
                      struct error *err)
{
    if (config_check_shape(config->file, text, n_bytes, err))
        return -1;
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return error_set(err, ERR_MEMORY, "out of memory");
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, n_bytes);
    struct reader r = { .config = config, .running = running, .err = err };
    int result = 0;
    for (bool is_first = true, more = true; more && result == 0; is_first = false) {
        if (!yaml_parser_load(&parser, &r.document)) {
            result = describe_syntax_error(&parser, config->file, text, err);
            err->line = parser.problem_mark.line + 1;
            break;
        }
        const yaml_node_t *root = yaml_document_get_root_node(&r.document);
        more = root != NULL;
        if (root)
            result = read_document(&r, root, is_first);
        yaml_document_delete(&r.document);
    }
    yaml_parser_delete(&parser);
    if (result)
        point_out_no_break_space(text, n_bytes, err);
    return result;
}

static int read_file(struct config *config, const struct config *running, struct error *err)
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
        result = parse_text(config, running, text, n_bytes, err);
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

int config_reload(struct config *config, const char *path, const struct config *running, struct error *err)
{
    if (key_set_defaults(config, err))
        return -1;
    if (!path)
        return 0;
    config->file = config_keep(config, "%s", path);
    if (!config->file)
        return error_set(err, ERR_MEMORY, "out of memory");
    return read_file(config, running, err) ? blame_setting(err) : 0;
}

int config_load(struct config *config, const char *path, struct error *err)
{
    return config_reload(config, path, NULL, err);
}

int config_set(struct config *config, const char *key, const char *value, struct error *err)
{
    struct key found;
    if (key_find(&found, key, err) ||
        key_store(config, found.field, (char *)config + found.offset, value, NULL, err)) {
        error_format_prefix(err, "%s", key);
        return blame_setting(err);
    }
    config->lines[found.index] = 0;
    return 0;
}

int config_locate(const struct config *config, struct error *err)
{
    struct key key;
    struct error unknown;
    if (!config->file || key_find(&key, err->key, &unknown))
        return -1;
    err->line = config->lines[key.index];
    if (!err->line)
        return error_prefix(err, "%s", config->file);
    return error_prefix(err, "%s:%u", config->file, err->line);
}

int config_locate_model(const struct config *config, struct error *err)
{
    char name[KEY_MAX_NAME];
    snprintf(name, sizeof name, "model.%s", err->key);
    struct key key;
    struct error unknown;
    bool is_option = key_find(&key, name, &unknown) == 0;
    if (is_option)
        error_drop_key_prefix(err);
    error_blame(err, is_option ? name : "model.path");
    return config_locate(config, err);
}
