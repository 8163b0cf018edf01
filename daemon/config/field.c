/* The fields that a request may set and the configuration gives defaults for, and the checking of bounds. */
#include "daemon/config/field.h"

#include <string.h>

#include "base/util.h"
#include "daemon/config/config.h"

_Static_assert(CONFIG_MAX_LIST <= ENGINE_MAX_STOPS, "any list of stop strings must suit the engine");

const struct field generation_fields[N_GENERATION_FIELDS] = {
    GENERATION_FIELDS("", 0),
    { GENERATION_FIELD("", 0, task, FIELD_TEXT), .min = 1, .max = 64 * MIB },
    { GENERATION_FIELD("", 0, document, FIELD_TEXT), .min = 1, .max = 4096 },
};

static const json_t *any_object(void)
{
    static json_t *schema;
    if (!schema)
        schema = json_pack("{ss}", "type", "object");
    return schema;
}

static int read_response_format(const json_t *format, const json_t **schema, struct error *err)
{
    const char *type = json_string_value(json_object_get(format, "type"));
    if (type && strcmp(type, "text") == 0) {
        *schema = NULL;
        return 0;
    }
    if (type && strcmp(type, "json_object") == 0) {
        *schema = json_object_get(format, "schema"); /* as llama-server has it */
        if (!json_is_object(*schema))
            *schema = any_object();
        return *schema ? 0 : error_set(err, ERR_MEMORY, "out of memory");
    }
    if (!type || strcmp(type, "json_schema") != 0)
        return error_set(err, ERR_INVALID, "response_format.type must be text, json_object or json_schema");
    *schema = json_object_get(json_object_get(format, "json_schema"), "schema");
    return *schema ? 0 : error_set(err, ERR_INVALID, "response_format.json_schema.schema is missing");
}

int generation_settle(struct generation *settings, const struct generation *below, struct error *err)
{
    if (settings->response_format && settings->schema != below->schema)
        return error_set(err, ERR_INVALID, "give either schema or response_format, not both");
    if (settings->response_format && read_response_format(settings->response_format, &settings->schema, err))
        return -1;
    settings->response_format = NULL;
    if (settings->schema && !json_is_object(settings->schema) && !json_is_boolean(settings->schema))
        return error_set(err, ERR_INVALID, "schema must be an object");
    bool has_own_schema = settings->schema && settings->schema != below->schema;
    bool has_own_tools = settings->tools != below->tools;
    if (has_own_schema && settings->stop.items[0] == below->stop.items[0])
        settings->stop.n_items = 0;
    if ((has_own_schema || has_own_tools) && settings->tool_choice == below->tool_choice)
        settings->tool_choice = NULL;
    if (has_own_schema && !has_own_tools)
        settings->tools = NULL;
    if (json_is_array(settings->tools) && json_array_size(settings->tools) == 0)
        settings->tools = NULL;
    if (has_own_tools && settings->tools && !has_own_schema)
        settings->schema = NULL;
    return 0;
}

static void format_bound(const struct field *field, double value, char text[UNITS_MAX_TEXT])
{
    if (field->type == FIELD_SIZE || field->type == FIELD_DURATION)
        units_format(field->type == FIELD_SIZE ? size_units : duration_units, (int64_t)value, text);
    else
        snprintf(text, UNITS_MAX_TEXT, "%.16g", value);
}

int field_check_number(const struct field *field, double value, struct error *err)
{
    if (value >= field->min && value <= field->max)
        return 0;
    char min[UNITS_MAX_TEXT], max[UNITS_MAX_TEXT];
    format_bound(field, field->min, min);
    format_bound(field, field->max, max);
    return error_set(err, ERR_INVALID, "must be %sfrom %s to %s", field->automatic ? "auto, or " : "", min,
                     max);
}

int field_check_text(const struct field *field, const char *text, struct error *err)
{
    double n_bytes = (double)strlen(text);
    if (n_bytes < field->min)
        return error_set(err, ERR_INVALID, "must not be empty");
    if (n_bytes > field->max)
        return error_set(err, ERR_INVALID, "must not be longer than %.0f bytes", field->max);
    return field->check ? field->check(text, err) : 0;
}
