/* JSON fields with their types, ranges and defaults. */
#include "tools/slmctl/convert/fields.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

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
