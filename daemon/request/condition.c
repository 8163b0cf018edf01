/* Comparing a payload's values with constants and schemas. Only a value that is compared with a constant
 * becomes a tree. */
#include "daemon/request/condition.h"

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
    return equals(tree, condition->value) ? VERDICT_HOLDS : is_nan ? VERDICT_SILENT : VERDICT_FAILS;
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
