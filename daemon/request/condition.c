/* Comparing a payload's values with constants and schemas. Only a value that is compared with a constant
 * becomes a tree. */
#include "daemon/request/condition.h"

#include <math.h>
#include <stdlib.h>

#include "base/util.h"

/* Its text is NULL if it is too large. */
static struct slice write_value(struct value value, struct json_pool *pool)
{
    struct writer writer = { 0 };
    value_write_json(&writer, value);
    writer = (struct writer){ .text = json_pool_take(pool, writer.n_bytes), .capacity = writer.n_bytes };
    if (writer.text)
        value_write_json(&writer, value);
    return (struct slice){ writer.text, writer.n_bytes };
}

/* An integer past 64 bits becomes a real. */
static const json_t *parse_value(struct slice json, struct json_pool *pool)
{
    const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL;
    const json_t *tree = json_pool_parse(pool, json.text, json.n_bytes, flags, NULL);
    return tree ? tree
                : json_pool_parse(pool, json.text, json.n_bytes, flags | JSON_DECODE_INT_AS_REAL, NULL);
}

static bool equals(const json_t *a, const json_t *b)
{
    if (json_is_number(a) && json_is_number(b) && json_typeof(a) != json_typeof(b))
        return json_number_value(a) == json_number_value(b);
    return json_equal(a, b);
}

/* The number that a person would read it as, with 1 for true; or NaN. */
static double loose_value(const json_t *value)
{
    static const char *const truths[] = { "false", "true", "no", "yes", "off", "on" };
    if (!json_is_string(value))
        return json_is_number(value)    ? json_number_value(value)
               : json_is_boolean(value) ? (double)json_is_true(value)
                                        : NAN;
    char text[40], *end;
    size_t n_bytes = (size_t)snprintf(text, sizeof text, "%s", json_string_value(value));
    while (n_bytes > 0 && n_bytes < sizeof text && strchr(" .,;", text[n_bytes - 1]))
        text[--n_bytes] = '\0';
    for (size_t i = 0; i < COUNT_OF(truths); i++) {
        if (strcasecmp(text, truths[i]) == 0)
            return (double)(i % 2);
    }
    if (strchr(text, ','))
        *strchr(text, ',') = '.';
    double number = strtod(text, &end);
    return end > text && !*end ? number : NAN;
}

static const char *type_name(const json_t *value)
{
    return json_is_string(value) ? "a text" : json_is_number(value) ? "a number" : "true or false";
}

/* A constant that differs only in its type is most likely a slip, which would filter out every alarm. */
static enum verdict compare(const struct condition *condition, const json_t *value, struct error *err)
{
    if (equals(value, condition->value))
        return VERDICT_HOLDS;
    if (json_is_null(value))
        return VERDICT_SILENT;
    if (strcmp(type_name(value), type_name(condition->value)) == 0 ||
        loose_value(value) != loose_value(condition->value))
        return VERDICT_FAILS;
    return error_set(err, ERR_INVALID, "%.128s is %s, but the task's when spells that value as %s",
                     condition->name, type_name(value), type_name(condition->value));
}

static enum verdict judge(const struct condition *condition, const struct template_values *values,
                          struct json_pool *pool, struct error *err)
{
    struct value value;
    if (template_find(slice_of(condition->name), values, &value, err))
        return VERDICT_ERROR;
    if (!value.text.text && json_is_null(condition->value))
        return VERDICT_HOLDS;
    if (!value.text.text)
        return value.is_json ? VERDICT_FAILS : VERDICT_SILENT;
    if (!condition->schema && value.is_json && json_text_is_container(value.text))
        return VERDICT_FAILS;
    if (!value.is_json && !condition->schema && !json_is_string(condition->value))
        value = value_of_payload(value.text); /* a topic's level has no type of its own */
    struct slice json = write_value(value, pool);
    bool is_nan = json.text && slice_is(json, "null");
    if (json.text && condition->schema && !is_nan) {
        if (engine_validate_json(condition->schema, json.text, json.n_bytes, err) == 0)
            return VERDICT_HOLDS;
        return err->code == ERR_INVALID ? VERDICT_FAILS : error_prefix(err, "%.128s", condition->name);
    }
    const json_t *tree = json.text ? parse_value(json, pool) : NULL;
    if (!tree)
        return error_set(err, ERR_LIMIT, "%.128s is too large for the task's when", condition->name);
    return compare(condition, tree, err);
}

enum verdict conditions_judge(const struct task *task, bool of_item, const struct template_values *values,
                              const struct json_pool *pool, struct error *err)
{
    enum verdict lowest = VERDICT_HOLDS;
    for (size_t i = 0; lowest > VERDICT_FAILS && i < task->n_conditions; i++) {
        struct json_pool rest = *pool;
        if (task->conditions[i].is_of_item == of_item)
            lowest = verdict_of_both(lowest, judge(&task->conditions[i], values, &rest, err));
    }
    return lowest;
}
