/* The keys of a task, the rules between them, and finding a task for a caller. */
#include "daemon/config/task.h"

#include <limits.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/config/keys.h"
#include "daemon/config/task_graph.h"
#include "daemon/config/task_io.h"
#include "daemon/config/template.h"
#include "daemon/search/documents.h"

#define DEFAULT_PASSAGES 3
#define DAY_MS 86400e3
#define AT(member) .offset = offsetof(struct task, member)
/* Refuses the task that is at hand, naming one of its keys. */
#define refuse(key, ...) (error_format(err, ERR_INVALID, __VA_ARGS__), task_blame(config, task, key, err))

static int check_client(const char *name, struct error *err)
{
    if (strchr(name, '*'))
        return error_set(err, ERR_INVALID, "takes no wildcard; name each client");
    return key_check_level(name, err);
}

static const struct choices inputs = {
    "text, json or sparkplug",
    { { "text", INPUT_TEXT }, { "json", INPUT_TEXT }, { "sparkplug", INPUT_SPARKPLUG } }
};

const char *const task_topic_keys[N_TASK_TOPICS] = { "publish", "review", "errors" };

static const struct field keys[] = {
    { "prompt", FIELD_TEXT, AT(prompt), .min = 1, .max = MIB, .is_free_text = true },
    { "messages", FIELD_JSON, AT(messages), .other_names = "examples" },
    { "subscribe", FIELD_LIST, AT(subscribe), .min = 1, .max = 256, .holds_names = true, .needs_value = true,
      .other_names = "topic topics" },
    { "input", FIELD_CHOICE, AT(input), .choices = &inputs, .other_names = "format" },
    { "rebirth", FIELD_FLAG, AT(rebirth) },
    { "encoding", FIELD_TEXT, AT(encoding), .min = 1, .max = 64, .other_names = "charset" },
    { "retained", FIELD_FLAG, AT(retained) },
    { "each", FIELD_TEXT, AT(each), .min = 1, .max = 512, .other_names = "foreach split" },
    { "when", FIELD_JSON, AT(when), .other_names = "if filter where", .holds_conditions = true },
    { "dedupe", FIELD_DURATION, AT(dedupe_ms), .max = MAX_EXACT_INTEGER },
    { "publish", FIELD_TEXT, AT(topics[TOPIC_PUBLISH]), .min = 1, .max = 256 },
    { "review", FIELD_TEXT, AT(topics[TOPIC_REVIEW]), .min = 1, .max = 256 },
    { "errors", FIELD_TEXT, AT(topics[TOPIC_ERRORS]), .min = 1, .max = 256 },
    { "output", FIELD_JSON, AT(output_value), .is_data = true },
    { "retain", FIELD_FLAG, AT(retain) },
    { "documents", FIELD_PATH, AT(documents), .min = 1, .max = PATH_MAX },
    { "adapter", FIELD_PATH, AT(adapter), .min = 1, .max = PATH_MAX },
    { "document", FIELD_TEXT, AT(settings.document), .min = 1, .max = PATH_MAX },
    { "max_passages", FIELD_INTEGER, AT(max_passages), .min = 1, .max = DOCUMENTS_MAX_PASSAGES },
    { "min_certainty", FIELD_REAL, AT(min_certainty), .max = 1, .other_names = "min_confidence threshold" },
    { "max_age", FIELD_DURATION, AT(max_age_ms), .min = 1, .max = 366 * DAY_MS },
    { "history", FIELD_DURATION, AT(history_ms), .max = 3660 * DAY_MS },
    { "clients", FIELD_LIST, AT(clients), .min = 1, .max = TOPIC_MAX_LEVEL_BYTES, .check = check_client,
      .holds_names = true, .needs_value = true },
    GENERATION_FIELDS("", offsetof(struct task, settings)),
    { "id", FIELD_REFUSED, .advice = "belongs in a request, not in a task" },
    { "task", FIELD_REFUSED, .advice = "belongs in a request, not in a task" },
    { 0 },
};
_Static_assert(COUNT_OF(keys) <= TASK_MAX_KEYS, "task.lines has an entry for each key");

const struct task *task_find(const struct task_set *set, const char *name)
{
    for (size_t i = 0; i < set->n_tasks; i++) {
        if (strcmp(set->tasks[i].name, name) == 0)
            return &set->tasks[i];
    }
    return NULL;
}

double task_timeout_ms(const struct task *task, const struct config *config)
{
    int64_t own_ms = task->settings.timeout_ms;
    return (double)(own_ms > 0 && own_ms < config->queue.timeout_ms ? own_ms : config->queue.timeout_ms);
}

static bool admits(const struct task *task, const char *client)
{
    bool found = task->is_public || !client;
    for (size_t i = 0; !found && i < task->clients.n_items; i++)
        found = strcmp(task->clients.items[i], client) == 0;
    return found;
}

const struct task *task_call(const struct task_set *set, const char *name, const char *client,
                             struct error *err)
{
    const struct task *task = task_find(set, name);
    if (task && admits(task, client))
        return task;
    if (task) {
        error_format(err, ERR_INVALID, "client %s is not among the clients of task %s", client, name);
        return NULL;
    }
    char names[320] = "";
    for (size_t i = 0; i < set->n_tasks; i++) {
        if (admits(&set->tasks[i], client))
            list_append(names, sizeof names, set->tasks[i].name);
    }
    error_format(err, ERR_INVALID, "there is no task '%.128s'%s%s", name, *names ? "; there are: " : "",
                 names);
    return NULL;
}

/* 0 if the task does not set it. */
static unsigned line_of_key(const struct task *task, const char *key)
{
    return key_line(keys, task->lines, key);
}

bool task_sets(const struct task *task, const char *key)
{
    return line_of_key(task, key) > 0;
}

int task_blame(const struct config *config, const struct task *task, const char *key, struct error *err)
{
    unsigned line = key ? line_of_key(task, key) : 0;
    error_format_prefix(err, "tasks.%.128s%s%s", task->name, key ? "." : "", key ? key : "");
    return config_blame_line(config, line ? line : task->line, err);
}

int task_locate(const struct config *config, const struct task *task, struct error *err)
{
    if (!line_of_key(task, err->key))
        return task_blame(config, task, NULL, err);
    error_drop_key_prefix(err);
    return task_blame(config, task, err->key, err);
}

/* The wildcard of shells and of other brokers is a letter to MQTT. */
static int refuse_star(const char *filter, struct error *err)
{
    char spelling[FILTER_MAX_BYTES], *out = spelling;
    for (const char *level = filter; *level; level += *level == '/') {
        size_t n_bytes = strcspn(level, "/");
        if (memchr(level, '*', n_bytes))
            *out++ = strcmp(level, "**") == 0 ? '#' : '+';
        else
            out = mempcpy(out, level, n_bytes);
        level += n_bytes;
        if (*level)
            *out++ = '/';
    }
    return error_set(err, ERR_INVALID,
                     "* is no wildcard in MQTT, where + is one level and # all the rest; write %.*s",
                     (int)(out - spelling), spelling);
}

static int settle_filter(struct config *config, const char **filter, struct error *err)
{
    struct template_needs needs;
    if (template_check(*filter, &needs, err))
        return -1;
    if (needs.payload || needs.result || needs.uses[SOURCE_TOPIC] || needs.n_wildcards > 0)
        return error_set(err, ERR_INVALID, "may hold {node}, but no other braces");
    if (strchr(*filter, '*'))
        return refuse_star(*filter, err);
    char text[FILTER_MAX_BYTES + 1];
    size_t n_bytes;
    struct template_values values = { .sources[SOURCE_NODE] = value_of_text(config->node) };
    if (template_fill(*filter, &values, text, sizeof text, &n_bytes, err))
        return -1;
    if (filter_fault(text))
        return error_set(err, ERR_INVALID, "%.128s %s", text, filter_fault(text));
    return config_keep(config, filter, text, err);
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
    if (task->subscribe.n_items == 0 && line_of_key(task, "max_age"))
        return refuse("max_age", "needs subscribe; a call by name has timeout_ms");
    if (!task->documents && line_of_key(task, "max_passages"))
        return refuse("max_passages", "needs documents");
    if (task->min_certainty > 0 && !task->settings.schema && !task->settings.tools)
        return refuse("min_certainty", "needs a schema or tools, without which an answer has no certainty");
    if (!task->documents && task->settings.document)
        return refuse("document", "names one manual of an index, and needs documents, the index's path");
    return 0;
}

static int settle(struct config *config, struct task *task, struct error *err)
{
    struct generation *settings = &task->settings;
    task->is_public = !line_of_key(task, "clients") && task->subscribe.n_items == 0;
    settings->keeps_temperature |= line_of_key(task, "temperature") > 0;
    settings->stream_asked = settings->stream && line_of_key(task, "stream");
    if (generation_settle(settings, &config->generation, err))
        return task_blame(config, task, NULL, err);
    for (size_t i = 0; i < task->subscribe.n_items; i++) {
        if (settle_filter(config, &task->subscribe.items[i], err))
            return task_blame(config, task, "subscribe", err);
    }
    return check_chat(config, task, err);
}

static int check_entry(const struct task_set *set, const struct yaml_node *name, struct error *err)
{
    const char *fault = topic_level_fault(name->text, strlen(name->text));
    const struct task *earlier = task_find(set, name->text);
    if (fault)
        return error_set(err, ERR_INVALID, "a task's name must be usable as one topic level, but %s", fault);
    if (earlier)
        return error_set(err, ERR_INVALID, "is given twice, first on line %u", earlier->line);
    if (set->n_tasks == TASKS_MAX)
        return error_set(err, ERR_INVALID, "there must not be more than %d tasks", TASKS_MAX);
    if (name->next->kind != NODE_MAP)
        return error_set(err, ERR_INVALID,
                         "is a task: its keys go on indented lines below it, as `key: value`");
    return 0;
}

static int read_task(struct config *config, const struct yaml_node *name, uint64_t defaults_digest,
                     struct error *err)
{
    struct task task = { .settings = config->generation,
                         .prompt = "{payload}",
                         .max_passages = DEFAULT_PASSAGES,
                         .max_age_ms = (int64_t)DAY_MS,
                         .line = name->line };
    if (config_keep(config, &task.name, name->text, err))
        return -1;
    if (check_entry(config->tasks, name, err))
        return task_blame(config, &task, NULL, err);
    char prefix[sizeof "tasks.." + TOPIC_MAX_LEVEL_BYTES];
    snprintf(prefix, sizeof prefix, "tasks.%s.", task.name);
    if (keys_read(config, &(struct key_target){ keys, &task, task.lines, prefix }, name->next, err) ||
        settle(config, &task, err))
        return -1;
    task.digest = yaml_digest(name->next, "") + defaults_digest;
    config->tasks->tasks[config->tasks->n_tasks++] = task;
    return task_settle_io(config, &config->tasks->tasks[config->tasks->n_tasks - 1], err);
}

/* A task that subscribes is the client of its own requests, and gets its errors on that client's topics. */
static int check_clients(const struct config *config, const struct task *task, struct error *err)
{
    for (size_t i = 0; i < task->clients.n_items; i++) {
        const struct task *namesake = task_find(config->tasks, task->clients.items[i]);
        if (namesake && namesake->subscribe.n_items > 0)
            return refuse(
                "clients",
                "%s is also a task that subscribes, whose topics that client would share; rename one of them",
                namesake->name);
    }
    return 0;
}

int tasks_read(struct config *config, const struct yaml_node *map, uint64_t defaults_digest,
               struct error *err)
{
    FOR_EACH_KEY (name, map) {
        if (read_task(config, name, defaults_digest, err))
            return -1;
    }
    for (size_t i = 0; i < config->tasks->n_tasks; i++) {
        if (check_clients(config, &config->tasks->tasks[i], err))
            return -1;
    }
    return task_graph_connect(config, config->tasks, err);
}

void tasks_free(struct task_set *set)
{
    for (size_t i = 0; set && i < set->n_tasks; i++) {
        for (size_t j = 0; j < set->tasks[i].n_conditions; j++)
            free(set->tasks[i].conditions[j].schema);
        free(set->tasks[i].conditions);
    }
    free(set);
}
