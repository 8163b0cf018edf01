/* Reading a checkpoint's text and JSON files as editors save them, and checking their fields. */
#include "tools/slmctl/convert/documents.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/bom.h"
#include "base/utf8.h"
#include "base/util.h"
#include "tools/slmctl/cli.h"

#define MAX_DOCUMENT_BYTES (128 * MIB) /* four times Gemma's tokenizer.json */

int document_path(char path[PATH_MAX], const char *directory, const char *name, struct error *err)
{
    size_t n_bytes = strlen(directory);
    const char *slash = n_bytes > 0 && directory[n_bytes - 1] == '/' ? "" : "/";
    if (snprintf(path, PATH_MAX, "%s%s%s", directory, slash, name) >= PATH_MAX)
        return error_set(err, ERR_INVALID, "the path of %s is too long", name);
    return 0;
}

/* A dangling link exists, so that it is reported instead of being passed over. */
bool document_exists(const char *directory, const char *name)
{
    char path[PATH_MAX];
    struct error ignored;
    struct stat status;
    return document_path(path, directory, name, &ignored) == 0 && lstat(path, &status) == 0;
}

static void drop_bom_and_crlf(char *text)
{
    char *to = text;
    for (const char *from = text + bom_bytes(text, strlen(text)); *from; from++)
        if (from[0] != '\r' || from[1] != '\n')
            *to++ = *from;
    *to = '\0';
}

int document_read_text(const char *directory, const char *name, char **text, struct error *err)
{
    char path[PATH_MAX];
    size_t n_bytes;
    if (document_path(path, directory, name, err) < 0 ||
        cli_read_file(path, MAX_DOCUMENT_BYTES, text, &n_bytes, err) < 0)
        return -1;
    const char *problem = NULL;
    if (strlen(*text) != n_bytes || utf8_valid_bytes(*text, n_bytes) != n_bytes)
        problem = "not UTF-8 text; save it as UTF-8";
    else if (strstr(*text, "version https://git-lfs") == *text)
        problem = "a git-lfs pointer, not the file itself; run `git lfs pull`";
    if (problem) {
        free(*text);
        *text = NULL;
        return error_set(err, ERR_INVALID, "%s: %s", path, problem);
    }
    drop_bom_and_crlf(*text);
    return 0;
}

int document_read_json(const char *directory, const char *name, bool required, json_t **out,
                       struct error *err)
{
    if (!required && !document_exists(directory, name))
        return (*out = json_object()) ? 0 : error_set(err, ERR_MEMORY, "out of memory");
    char *text;
    if (document_read_text(directory, name, &text, err) < 0)
        return -1;
    json_error_t problem;
    /* model_max_length is often 1e30 written out, which overflows Jansson's integers. */
    *out = json_loads(text, JSON_DECODE_INT_AS_REAL, &problem);
    free(text);
    if (!*out)
        return error_set(err, ERR_INVALID, "%s, line %d: invalid JSON: %s", name, problem.line, problem.text);
    if (!json_is_object(*out)) {
        json_decref(*out);
        *out = NULL;
        return error_set(err, ERR_INVALID, "%s: expected a JSON object", name);
    }
    return 0;
}

json_t *member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

const char *member_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(member(object, key));
    return text ? text : "";
}

bool member_is(const json_t *object, const char *key, const char *text)
{
    return strcmp(member_text(object, key), text) == 0;
}

bool as_whole_number(const json_t *value, uint32_t max, uint32_t *out)
{
    double number = json_number_value(value);
    if (!json_is_number(value) || number < 0 || number > max || number != floor(number))
        return false;
    *out = (uint32_t)number;
    return true;
}

void fields_complain(struct fields fields, enum error_code code, const char *fmt, ...)
{
    if (fields.err->code != ERR_NONE)
        return;
    va_list args;
    va_start(args, fmt);
    vsnprintf(fields.err->text, sizeof fields.err->text, fmt, args);
    va_end(args);
    fields.err->code = code;
}

uint32_t field_size(struct fields fields, const char *key, uint32_t fallback, uint32_t max)
{
    const json_t *value = member(fields.object, key);
    uint32_t size = fallback;
    if (!value && size == 0)
        fields_complain(fields, ERR_INVALID, "%s is missing", key);
    else if (value ? !as_whole_number(value, max, &size) || size == 0 : size > max)
        fields_complain(fields, ERR_INVALID, "%s must be a whole number from 1 to %u", key, max);
    return size >= 1 && size <= max ? size : 1;
}

uint32_t field_count(struct fields fields, const char *key, uint32_t fallback, uint32_t max)
{
    const json_t *value = member(fields.object, key);
    uint32_t count = fallback;
    if (value && !as_whole_number(value, max, &count))
        fields_complain(fields, ERR_INVALID, "%s must be a whole number from 0 to %u", key, max);
    return count;
}

double field_positive(struct fields fields, const char *key, double fallback)
{
    const json_t *value = member(fields.object, key);
    double number = value ? json_number_value(value) : fallback;
    if (number >= FLT_MIN && number <= FLT_MAX)
        return number;
    fields_complain(fields, ERR_INVALID, "%s %s", key, value ? "must be a positive number" : "is missing");
    return 1;
}

bool field_flag(struct fields fields, const char *key, bool fallback)
{
    const json_t *value = member(fields.object, key);
    if (value && !json_is_boolean(value))
        fields_complain(fields, ERR_INVALID, "%s must be true or false", key);
    return value ? json_is_true(value) : fallback;
}

const char *field_text(struct fields fields, const char *key, const char *fallback)
{
    const json_t *value = member(fields.object, key);
    if (value && !json_is_string(value))
        fields_complain(fields, ERR_INVALID, "%s must be a string", key);
    return json_is_string(value) ? json_string_value(value) : fallback;
}

struct fields field_object(struct fields fields, const char *key)
{
    const json_t *value = member(fields.object, key);
    if (value && !json_is_object(value))
        fields_complain(fields, ERR_INVALID, "%s must be an object", key);
    return (struct fields){ value, fields.err };
}
