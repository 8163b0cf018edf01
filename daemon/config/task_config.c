/* Reading tasks: a table of their own keys beside the fields of a request, and the rules between the keys. */
#include "daemon/config/task_config.h"

#include <limits.h>
#include <string.h>

#include "base/util.h"
#include "daemon/config/task_graph.h"
#include "daemon/config/template.h"
#include "daemon/search/documents.h"

#define DEFAULT_PASSAGES 3
#define AT(member) .offset = offsetof(struct task, member)
/* Refuses the task that is at hand, naming one of its keys. */
#define refuse(key, ...) (error_format(err, ERR_INVALID, __VA_ARGS__), task_blame(config, task, key, err))

static const char *const output_names[] = {
    [OUTPUT_REPLY] = "reply", [OUTPUT_JSON] = "json", [OUTPUT_TEXT] = "text"
};

/* The fields of a request follow these. */
static const struct field own_fields[] = {
    { "prompt", FIELD_TEXT, AT(prompt), .min = 1, .max = MIB },
    { "messages", FIELD_JSON, AT(messages) },
    { "subscribe", FIELD_LIST, AT(subscribe), .min = 1, .max = 256 },
    { "publish", FIELD_TEXT, AT(publish), .min = 1, .max = 256 },
    { "output", FIELD_TEXT, AT(output_name), .max = 64 },
    { "documents", FIELD_PATH, AT(documents), .min = 1, .max = PATH_MAX },
    { "max_passages", FIELD_INTEGER, AT(max_passages), .min = 1, .max = DOCUMENTS_MAX_PASSAGES },
    { "clients", FIELD_LIST, AT(clients), .min = 1, .max = TOPIC_MAX_LEVEL_BYTES, .check = key_check_level },
};

#define N_KEYS (COUNT_OF(own_fields) + N_GENERATION_FIELDS)
_Static_assert(N_KEYS <= TASK_MAX_KEYS, "task.lines has an entry for each key");

static const struct field *field_at(size_t index)
{
    return index < COUNT_OF(own_fields) ? &own_fields[index]
                                        : &generation_fields[index - COUNT_OF(own_fields)];
}

/* 0 if the task does not set it. */
static size_t line_of_key(const struct task *task, const char *key)
{
    for (size_t i = 0; i < N_KEYS; i++) {
        if (strcmp(key, field_at(i)->name) == 0)
            return task->lines[i];
    }
    return 0;
}

int task_blame(const struct config *config, const struct task *task, const char *key, struct error *err)
{
    size_t line = key ? line_of_key(task, key) : 0;
    err->line = line ? line : task->line;
    return error_prefix(err, "%s:%u: tasks.%s%s%s", config->file, err->line, task->name, key ? "." : "",
                        key ? key : "");
}

int task_locate(const struct config *config, const struct task *task, struct error *err)
{
    if (!line_of_key(task, err->key))
        return task_blame(config, task, NULL, err);
    error_drop_key_prefix(err);
    return task_blame(config, task, err->key, err);
}

static int find_key(const char *name, size_t *index, struct error *err)
{
    if (strcmp(name, "id") == 0 || strcmp(name, "task") == 0)
        return error_set(err, ERR_INVALID, "belongs in a request, not in a task");
    size_t nearest = 0;
    for (*index = 0; *index < N_KEYS; ++*index) {
        if (strcmp(name, field_at(*index)->name) == 0)
            return 0;
        if (key_distance(name, field_at(*index)->name) < key_distance(name, field_at(nearest)->name))
            nearest = *index;
    }
    return error_set(err, ERR_INVALID, "unknown key; the nearest known key is %s", field_at(nearest)->name);
}

static int read_key(struct reader *r, struct task *task, const yaml_node_t *label, const yaml_node_t *value)
{
    size_t index;
    if (find_key(node_text(label), &index, r->err))
        return -1;
    if (task->lines[index])
        return error_set(r->err, ERR_INVALID, "is given twice, first on line %zu", task->lines[index]);
    task->lines[index] = node_is_null(value) ? 0 : node_line(label);
    char *base = index < COUNT_OF(own_fields) ? (char *)task : (char *)&task->settings;
    return reader_value(r, field_at(index), base + field_at(index)->offset, value);
}

static int settle_filter(struct config *config, const char **filter, struct error *err)
{
    struct template_needs needs;
    if (template_check(*filter, &needs, err))
        return -1;
    if (needs.payload || needs.topic || needs.n_wildcards > 0)
        return error_set(err, ERR_INVALID, "may hold {node}, but no other braces");
    char text[FILTER_MAX_BYTES + 1];
    size_t n_bytes;
    if (template_fill(*filter, &(struct template_values){ .node = config->node }, text, sizeof text, &n_bytes,
                      err))
        return -1;
    if (filter_fault(text))
        return error_set(err, ERR_INVALID, "%.128s %s", text, filter_fault(text));
    *filter = config_keep(config, "%s", text);
    return *filter ? 0 : error_set(err, ERR_MEMORY, "out of memory");
}

static int check_template(const struct task *task, const char *template, struct template_needs *needs,
                          struct error *err)
{
    if (template_check(template, needs, err))
        return -1;
    if ((needs->topic || needs->n_wildcards > 0) && task->subscribe.n_items == 0)
        return error_set(err, ERR_INVALID, "refers to the message's topic, but the task subscribes to none");
    for (size_t i = 0; i < task->subscribe.n_items; i++) {
        const char *filter = task->subscribe.items[i];
        if (filter_count_wildcards(filter) < needs->n_wildcards)
            return error_set(err, ERR_INVALID, "has {%zu}, but %.128s has not that many wildcards",
                             needs->n_wildcards, filter);
    }
    return 0;
}

static int check_publish(const struct config *config, const struct task *task, struct error *err)
{
    struct template_needs needs;
    if (task->subscribe.n_items == 0)
        return error_set(err, ERR_INVALID, "needs subscribe; a call by name is answered to its caller");
    if (check_template(task, task->publish, &needs, err))
        return -1;
    if (needs.payload || needs.topic)
        return error_set(err, ERR_INVALID, "may hold {node} and {1} to {9}; a payload cannot choose a topic");
    char input[FILTER_MAX_BYTES], output[TOPIC_MAX_BYTES + 1];
    snprintf(input, sizeof input, "%s", task->subscribe.items[0]);
    for (char *c = input; (c = strpbrk(c, "+#"));)
        *c = 'x';
    return task_output_topic(task, config->node, input, output, err);
}

static int settle_output(const struct config *config, struct task *task, struct error *err)
{
    size_t i = 0;
    while (i < COUNT_OF(output_names) && strcasecmp(task->output_name, output_names[i]) != 0)
        i++;
    if (i == COUNT_OF(output_names))
        return refuse("output", "must be reply, json or text, not '%.40s'", task->output_name);
    task->output = (enum task_output)i;
    task->output_name = output_names[i];
    if (task->output != OUTPUT_REPLY && !task->publish)
        return refuse("output", "needs publish, the topic for the bare %s", task->output_name);
    if (task->output == OUTPUT_JSON && !task->settings.schema && !task->settings.tools)
        return refuse("output", "json needs a schema or tools");
    if (task->output == OUTPUT_TEXT && task->settings.tools)
        return refuse("output", "text would lose the calls of tools; use json or reply");
    return 0;
}

static int check_chat(const struct config *config, const struct task *task, struct error *err)
{
    if (task->messages && !json_is_array(task->messages))
        return refuse("messages", "must be a list of messages");
    for (size_t i = 0; i < json_array_size(task->messages); i++) {
        const char *role = json_string_value(json_object_get(json_array_get(task->messages, i), "role"));
        if (role && strcmp(role, "system") == 0)
            return refuse("messages", "takes no system message; put its text under system");
    }
    if (task->settings.raw && (task->messages || line_of_key(task, "system")))
        return refuse("raw", "completes the prompt alone, and cannot be used with system or messages");
    if (task->settings.raw && (task->subscribe.n_items > 0 || task->documents))
        return refuse("raw", "must be false, or text in a %s could act as a chat marker",
                      task->documents ? "document" : "payload");
    if (!task->documents && line_of_key(task, "max_passages"))
        return refuse("max_passages", "needs documents");
    return 0;
}

static int settle(struct config *config, struct task *task, struct error *err)
{
    struct generation *settings = &task->settings;
    task->is_public = !line_of_key(task, "clients");
    settings->keeps_temperature |= line_of_key(task, "temperature") > 0;
    settings->stream_asked = settings->stream && line_of_key(task, "stream");
    if (generation_settle(settings, &config->generation, err))
        return task_blame(config, task, NULL, err);
    for (size_t i = 0; i < task->subscribe.n_items; i++) {
        if (settle_filter(config, &task->subscribe.items[i], err))
            return task_blame(config, task, "subscribe", err);
    }
    struct template_needs needs;
    if (check_template(task, task->prompt, &needs, err))
        return task_blame(config, task, "prompt", err);
    if (task->publish && check_publish(config, task, err))
        return task_blame(config, task, "publish", err);
    return settle_output(config, task, err) || check_chat(config, task, err) ? -1 : 0;
}

static int check_entry(const struct task_set *set, const yaml_node_t *label, const yaml_node_t *body,
                       struct error *err)
{
    const char *fault = topic_level_fault(node_text(label), label->data.scalar.length);
    const struct task *earlier = task_find(set, node_text(label));
    if (fault)
        return error_set(err, ERR_INVALID, "a task's name must be usable as one topic level, but %s", fault);
    if (earlier)
        return error_set(err, ERR_INVALID, "is given twice, first on line %zu", earlier->line);
    if (set->n_tasks == TASKS_MAX)
        return error_set(err, ERR_INVALID, "there must not be more than %d tasks", TASKS_MAX);
    if (body->type != YAML_MAPPING_NODE)
        return error_set(err, ERR_INVALID,
                         "is a task: its keys go on indented lines below it, as `key: value`");
    return 0;
}

static int blame_label(struct reader *r, const yaml_node_t *task_label, const yaml_node_t *key_label)
{
    char name[256];
    snprintf(name, sizeof name, "tasks.%.128s%s%.64s", node_text(task_label), key_label ? "." : "",
             key_label ? node_text(key_label) : "");
    return reader_blame(r, key_label ? key_label : task_label, name);
}

static int read_task(struct reader *r, const yaml_node_t *label, const yaml_node_t *body)
{
    struct task_set *set = r->config->tasks;
    if (check_entry(set, label, body, r->err))
        return blame_label(r, label, NULL);
    struct task *task = &set->tasks[set->n_tasks++];
    *task = (struct task){ .name = config_keep(r->config, "%s", node_text(label)),
                           .settings = r->config->generation,
                           .prompt = "{payload}",
                           .max_passages = DEFAULT_PASSAGES,
                           .output_name = output_names[OUTPUT_REPLY],
                           .line = node_line(label) };
    if (!task->name)
        return error_set(r->err, ERR_MEMORY, "out of memory");
    for (yaml_node_pair_t *pair = body->data.mapping.pairs.start; pair < body->data.mapping.pairs.top;
         pair++) {
        const yaml_node_t *key = reader_label(r, pair);
        if (!key)
            return -1;
        if (read_key(r, task, key, yaml_document_get_node(&r->document, pair->value)))
            return blame_label(r, label, key);
    }
    return settle(r->config, task, r->err);
}

int task_config_read(struct reader *r)
{
    const yaml_node_t *section = r->tasks;
    if (!section)
        return 0;
    for (yaml_node_pair_t *pair = section->data.mapping.pairs.start; pair < section->data.mapping.pairs.top;
         pair++) {
        const yaml_node_t *label = reader_label(r, pair);
        if (!label || read_task(r, label, yaml_document_get_node(&r->document, pair->value)))
            return -1;
    }
    return task_graph_connect(r->config, r->config->tasks, r->err);
}
