/* The rules for a task's input, conditions, templates and topics. */
#include "daemon/config/task_io.h"

#include <iconv.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/config/keys.h"
#include "daemon/config/task_graph.h"

#define refuse(key, ...) (error_format(err, ERR_INVALID, __VA_ARGS__), task_blame(config, task, key, err))

/* Whether the task has all that a template refers to. */
static int check_needs(const struct task *task, const struct template_needs *needs, bool has_result,
                       struct error *err)
{
    if (needs->result && !has_result)
        return error_set(err, ERR_INVALID,
                         "refers to the result, as only output may; the message is {payload}");
    if ((needs->uses[SOURCE_ITEM] || needs->uses[SOURCE_KEY]) && !task->each)
        return error_set(err, ERR_INVALID, "refers to an item, but the task has no each");
    if (needs->uses[SOURCE_JSON] && !task->settings.schema)
        return error_set(err, ERR_INVALID, "has {json}, which needs a schema");
    if (needs->uses[SOURCE_TOOL_CALLS] && !task->settings.tools)
        return error_set(err, ERR_INVALID, "has {tool_calls}, which needs tools");
    if (needs->uses[SOURCE_SOURCES] && !task->documents)
        return error_set(err, ERR_INVALID, "has {sources}, which needs documents");
    if ((needs->uses[SOURCE_TOPIC] || needs->n_wildcards > 0) && task->subscribe.n_items == 0)
        return error_set(err, ERR_INVALID, "refers to the message's topic, but the task subscribes to none");
    for (size_t i = 0; i < task->subscribe.n_items; i++) {
        const char *filter = task->subscribe.items[i];
        if (filter_count_wildcards(filter) < needs->n_wildcards)
            return error_set(err, ERR_INVALID, "has {%zu}, but %.128s has not that many wildcards",
                             needs->n_wildcards, filter);
    }
    return 0;
}

static int settle_template(struct task *task, const char *template, bool has_result,
                           struct template_needs *needs, struct error *err)
{
    if (template_check(template, needs, err) || check_needs(task, needs, has_result, err))
        return -1;
    if (task->each)
        template_list_names(template, SOURCE_PAYLOAD, task->payload_names);
    task->uses_key |= needs->uses[SOURCE_KEY];
    task->shows_doubt |= needs->uses[SOURCE_DOUBTFUL];
    return 0;
}

static int settle_topic(const struct config *config, struct task *task, const char *template,
                        struct error *err)
{
    struct template_needs needs;
    if (settle_template(task, template, false, &needs, err))
        return -1;
    if (strcasecmp(template, "none") == 0)
        return error_set(err, ERR_INVALID, "would be a topic named none; leave the key out");
    if (needs.uses[SOURCE_TOPIC])
        return error_set(err, ERR_INVALID, "cannot hold {topic}; {1} to {9} stand for its parts");
    if (strstr(template, ", ") || strstr(template, "/*") || template[0] == '*')
        return error_set(err, ERR_INVALID,
                         "must be one topic; {1} stands for what the first wildcard of subscribe matched");
    struct template_values values = { .sources[SOURCE_NODE] = value_of_text(config->node), .stand_in = "x" };
    for (size_t i = 0; i < FILTER_MAX_WILDCARDS; i++)
        values.captures.texts[i] = slice_of("x");
    char topic[TOPIC_SIZE];
    return task_fill_topic(template, &values, topic, err);
}

/* A misspelt field would be null in every result. */
static int check_answer_fields(const struct task *task, const char *template, struct error *err)
{
    json_t *properties = json_object_get(task->settings.schema, "properties"), *names = json_object(), *value;
    const char *name, *property;
    template_list_names(template, SOURCE_JSON, names);
    int result = 0;
    json_object_foreach (names, name, value) {
        bool is_known = json_object_size(properties) == 0 || !starts_with(name, "json.");
        json_object_foreach (properties, property, value)
            is_known = is_known || (starts_with(name + strlen("json."), property) &&
                                    strchr(".[", name[strlen("json.") + strlen(property)]));
        if (!is_known)
            result = error_set(err, ERR_INVALID, "{%.64s} is none of the schema's properties", name);
    }
    json_decref(names);
    return result;
}

static int settle_output_tree(struct task *task, const json_t *tree, struct error *err)
{
    const char *key, *template = json_string_value(tree);
    struct template_needs needs;
    if (template &&
        (settle_template(task, template, true, &needs, err) || check_answer_fields(task, template, err)))
        return -1;
    json_t *member;
    json_object_foreach ((json_t *)tree, key, member) {
        if (settle_output_tree(task, member, err))
            return -1;
    }
    for (size_t i = 0; i < json_array_size(tree); i++) {
        if (settle_output_tree(task, json_array_get(tree, i), err))
            return -1;
    }
    return 0;
}

static int settle_output(struct task *task, struct error *err)
{
    static const char *const names[] = {
        [OUTPUT_REPLY] = "reply", [OUTPUT_JSON] = "json", [OUTPUT_TEXT] = "text"
    };
    const json_t *value = task->output_value;
    const char *name = json_string_value(value);
    while (value && task->output < OUTPUT_TEMPLATE && !(name && strcasecmp(name, names[task->output]) == 0))
        task->output++;
    bool is_template = name ? strchr(name, '{') != NULL : json_is_object(value) || json_is_array(value);
    if (task->output == OUTPUT_TEMPLATE && !is_template)
        return error_set(err, ERR_INVALID,
                         "must be reply, json or text, or a text or mapping with placeholders");
    if (name && strchr(name, '"'))
        return error_set(err, ERR_INVALID,
                         "a text does not escape its values, so one could end the quotes; write a mapping");
    if (task->output != OUTPUT_REPLY && !task->topics[TOPIC_PUBLISH])
        return error_set(err, ERR_INVALID, "needs publish, the topic for the bare %s",
                         task->output == OUTPUT_TEMPLATE ? "result" : name);
    if (task->output == OUTPUT_JSON && !task->settings.schema && !task->settings.tools)
        return error_set(err, ERR_INVALID, "json needs a schema or tools");
    if (task->output == OUTPUT_TEXT && task->settings.tools)
        return error_set(err, ERR_INVALID, "text would lose the calls of tools; use json or reply");
    return task->output == OUTPUT_TEMPLATE ? settle_output_tree(task, value, err) : 0;
}

static void note_keyword(void *unknown, const char *keyword)
{
    *(const char **)unknown = keyword;
}

static int compile_condition(struct task_set *set, struct condition *condition, struct error *err)
{
    const char *unknown = NULL;
    engine_visit_unknown_keywords(condition->value, note_keyword, &unknown);
    if (unknown)
        return error_set(err, ERR_INVALID,
                         "%.64s is no keyword of JSON Schema; a field's name goes after a dot", unknown);
    char *text = json_dumps(condition->value, JSON_COMPACT);
    size_t n_bytes = 0;
    int result = text ? engine_compile_schema(text, &condition->schema, &n_bytes, err)
                      : error_set(err, ERR_MEMORY, "out of memory");
    free(text);
    set->n_condition_bytes += n_bytes;
    return result;
}

static int settle_conditions(struct task_set *set, struct task *task, struct error *err)
{
    size_t n_conditions = json_object_size(task->when);
    if (!json_is_object(task->when))
        return error_set(err, ERR_INVALID, "must be a mapping, such as {payload.active: true}");
    if (!(task->conditions = calloc(n_conditions + 1, sizeof *task->conditions)))
        return error_set(err, ERR_MEMORY, "out of memory");
    set->n_condition_bytes += (n_conditions + 1) * sizeof *task->conditions;
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)task->when, name, value) {
        struct template_needs needs;
        if (template_check_name(name, &needs, err) || check_needs(task, &needs, false, err))
            return -1;
        struct condition *condition = &task->conditions[task->n_conditions++];
        *condition = (struct condition){ .name = name,
                                         .value = value,
                                         .is_of_item = needs.uses[SOURCE_ITEM] || needs.uses[SOURCE_KEY] };
        if (json_is_array(value))
            return error_set(err, ERR_INVALID, "%.64s: write {enum: [...]} for any one of a list", name);
        if (json_is_object(value) && compile_condition(set, condition, err))
            return error_prefix(err, "%.64s", name);
    }
    return 0;
}

static int check_each(const char *each, struct error *err)
{
    for (const char *path = each; path; path = strchr(path, '|') ? strchr(path, '|') + 1 : NULL) {
        size_t n_bytes = strcspn(path, "|");
        if (!starts_with(path, "payload") || !strchr(".[|", path[strlen("payload")]) ||
            strchr(". ", path[n_bytes - 1]))
            return error_set(err, ERR_INVALID,
                             "must be payload or a field of it, such as payload.*.Messages");
    }
    for (const char *star = each; (star = strchr(star, '*')); star++) {
        if (star[-1] == '[' ? star[1] != ']' : star[-1] != '.' || !strchr(".[|", star[1]))
            return error_set(err, ERR_INVALID, "has a * that is not a whole step, as in payload.*.Messages");
    }
    return 0;
}

static bool is_encoding(const char *name)
{
    iconv_t converter = iconv_open("UTF-8", name);
    return (intptr_t)converter != -1 && iconv_close(converter) == 0;
}

static int check_input(const struct config *config, const struct task *task, struct error *err)
{
    if (task->each && check_each(task->each, err))
        return task_blame(config, task, "each", err);
    if (task->encoding && task->input == INPUT_SPARKPLUG)
        return refuse("encoding", "cannot be used with Sparkplug B, whose texts are UTF-8");
    if (task->rebirth && task->input != INPUT_SPARKPLUG)
        return refuse("rebirth", "needs input: sparkplug");
    if (task->encoding && !is_encoding(task->encoding))
        return refuse("encoding", "%.64s is none of the names that `iconv --list` prints", task->encoding);
    if (task->retained && task->settings.tools)
        return refuse("retained",
                      "must be false with tools, or an old command would run again at each start");
    if (config->pool && task->retained)
        return refuse("retained", "cannot be used with mqtt.pool, since a broker replays nothing to a pool");
    if (config->pool && task->dedupe_ms > 0)
        return refuse("dedupe", "cannot be used with mqtt.pool, whose members each miss some changes");
    if (config->pool && task->input == INPUT_SPARKPLUG)
        return refuse("input", "cannot be used with mqtt.pool, whose members each miss some births");
    return 0;
}

static int check_presence(const struct config *config, const struct task *task, struct error *err)
{
    static const char *const keys[] = { "publish", "input",  "encoding", "retained", "each",
                                        "when",    "dedupe", "retain",   "review",   "errors" };
    for (size_t i = 0; task->subscribe.n_items == 0 && i < COUNT_OF(keys); i++) {
        if (task_sets(task, keys[i]))
            return refuse(keys[i], "needs subscribe; a call by name is answered to its caller");
    }
    if (task->retain && !task->topics[TOPIC_PUBLISH])
        return refuse("retain", "needs publish");
    if (task->retain && !config->mqtt.may_retain)
        return refuse("retain", "cannot be used while mqtt.retain is false");
    if (task->retain && task->settings.tools)
        return refuse("retain",
                      "must be false with tools, or a call would run again for each new subscriber");
    if (task->topics[TOPIC_REVIEW] && task->min_certainty == 0 && !task->documents)
        return refuse("review", "needs min_certainty or documents, which tell what is doubtful");
    return 0;
}

int task_settle_io(struct config *config, struct task *task, struct error *err)
{
    if (check_presence(config, task, err) || check_input(config, task, err))
        return -1;
    if (task->each && json_array_append_new(config->values, task->payload_names = json_object()))
        return error_set(err, ERR_MEMORY, "out of memory");
    if (task->each && !task_sets(task, "prompt"))
        task->prompt = "{item}";
    struct template_needs needs;
    if (settle_template(task, task->prompt, false, &needs, err))
        return task_blame(config, task, "prompt", err);
    for (enum task_topic i = 0; i < N_TASK_TOPICS; i++) {
        if (task->topics[i] && settle_topic(config, task, task->topics[i], err))
            return task_blame(config, task, task_topic_keys[i], err);
    }
    if (task->when && settle_conditions(config->tasks, task, err))
        return task_blame(config, task, "when", err);
    if (settle_output(task, err))
        return task_blame(config, task, "output", err);
    task->shows_doubt |= task->output == OUTPUT_REPLY;
    if (!task->shows_doubt && task->min_certainty > 0 && !task->topics[TOPIC_REVIEW])
        return refuse("min_certainty", "needs review, since this output cannot show doubt");
    return 0;
}
