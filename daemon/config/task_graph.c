/* Tasks as a graph, with an edge wherever one may publish to a topic that another subscribes to. A fleet
 * shares its configuration, so the daemon's own topics are taken to be those of any node or pool. */
#include "daemon/config/task_graph.h"

#include <string.h>

#include "base/util.h"
#include "daemon/config/keys.h"

#define PATTERN_SIZE (TOPIC_MAX_BYTES + 1)

struct walk {
    const struct task_set *set;
    const uint64_t *feeders; /* of each task, a bit for each that feeds it */
    bool seen[TASKS_MAX];
    char way[256]; /* the tasks on a loop */
};

bool task_match(const struct task *task, const char *topic, struct captures *captures)
{
    for (size_t i = 0; i < task->subscribe.n_items; i++) {
        if (filter_match(task->subscribe.items[i], topic, captures))
            return true;
    }
    return false;
}

void task_topic_values(const struct task *task, const char *node, const char *topic,
                       struct template_values *values)
{
    *values = (struct template_values){ .sources[SOURCE_NODE] = value_of_text(node),
                                        .sources[SOURCE_TOPIC] = value_of_text(topic) };
    if (topic && !task_match(task, topic, &values->captures))
        values->captures = (struct captures){ 0 };
}

int task_fill_topic(const char *template, const struct template_values *values, char topic[TOPIC_SIZE],
                    struct error *err)
{
    struct template_values levels = *values;
    size_t n_bytes;
    levels.is_topic = true;
    if (template_fill(template, &levels, topic, TOPIC_SIZE, &n_bytes, err))
        return error_prefix(err, "the topic to publish to");
    const char *fault = topic_fault(topic, n_bytes);
    if (!fault && topic[0] == '$' && template[0] != '$')
        fault = "starts with $";
    return fault ? error_set(err, ERR_INVALID, "the topic to publish to %s", fault) : 0;
}

/* The topics that a template gives for the messages of one filter. */
static void output_pattern(const struct config *config, const char *template, const char *filter,
                           char pattern[PATTERN_SIZE])
{
    struct template_values values = { .sources[SOURCE_NODE] = value_of_text(config->node),
                                      .stand_in = PATTERN_IN_LEVEL };
    for (const char *c = filter; *c; c++) {
        if (*c == '+' || *c == '#')
            values.captures.texts[values.captures.n_texts++] =
                (struct slice){ *c == '+' ? PATTERN_IN_LEVEL : PATTERN_ANY_LEVELS, 1 };
    }
    size_t n_bytes;
    struct error impossible; /* it has all its values */
    template_fill(template, &values, pattern, PATTERN_SIZE, &n_bytes, &impossible);
}

/* The first of the task's topics that can match the filter, or N_TASK_TOPICS. */
static enum task_topic find_topic(const struct config *config, const struct task *task, const char *filter)
{
    for (enum task_topic topic = 0; topic < N_TASK_TOPICS; topic++) {
        for (size_t i = 0; task->topics[topic] && i < task->subscribe.n_items; i++) {
            char pattern[PATTERN_SIZE];
            output_pattern(config, task->topics[topic], task->subscribe.items[i], pattern);
            if (filter_meets_pattern(filter, pattern))
                return topic;
        }
    }
    return N_TASK_TOPICS;
}

/* Errors, streams and results without `publish` go to B/response/<task>/<id>, where a made-up id has a dash.
 */
static bool replies_to(const struct config *config, const struct task *task, const char *filter)
{
    char pattern[PATTERN_SIZE];
    int n_bytes = snprintf(pattern, sizeof pattern,
                           "%s/" PATTERN_IN_LEVEL "/%s/%s/" PATTERN_IN_LEVEL "-" PATTERN_IN_LEVEL "/stream",
                           config->prefix, topic_leaves[LEAF_RESPONSE], task->name);
    if (task->settings.stream_asked && filter_meets_pattern(filter, pattern))
        return true;
    pattern[(size_t)n_bytes - strlen("/stream")] = '\0';
    return filter_meets_pattern(filter, pattern);
}

static bool feeds(const struct config *config, const struct task *from, const struct task *to)
{
    for (size_t i = 0; from->subscribe.n_items > 0 && i < to->subscribe.n_items; i++) {
        const char *filter = to->subscribe.items[i];
        if (find_topic(config, from, filter) < N_TASK_TOPICS || replies_to(config, from, filter))
            return true;
    }
    return false;
}

/* Searches backwards from `to`, so that the way is noted in the order of the flow. */
static bool leads(struct walk *walk, const struct task *from, const struct task *to)
{
    for (size_t i = 0; i < walk->set->n_tasks; i++) {
        const struct task *before = &walk->set->tasks[i];
        if (walk->seen[i] || !(walk->feeders[to - walk->set->tasks] >> i & 1))
            continue;
        walk->seen[i] = true;
        if (before == from || leads(walk, from, before)) {
            size_t used = strlen(walk->way);
            snprintf(walk->way + used, sizeof walk->way - used, "%s -> ", before->name);
            return true;
        }
    }
    return false;
}

static int check_loop(const struct config *config, const struct task_set *set, const uint64_t *feeders,
                      const struct task *task, struct error *err)
{
    struct walk walk = { .set = set, .feeders = feeders };
    if (!leads(&walk, task, task))
        return 0;
    error_format(err, ERR_INVALID, "its own results or errors would come back as its input (%s%s)", walk.way,
                 task->name);
    return task_blame(config, task, "subscribe", err);
}

/* Requests and cancellations come in, on topics with further levels. */
static bool is_input(enum topic_leaf leaf)
{
    return leaf == LEAF_REQUEST || leaf == LEAF_CANCEL;
}

static void own_filter(const struct config *config, enum topic_leaf leaf, char filter[FILTER_MAX_BYTES])
{
    snprintf(filter, FILTER_MAX_BYTES, "%s/+/%s%s", config->prefix, topic_leaves[leaf],
             is_input(leaf) ? "/#" : "");
}

/* A task may publish among the responses, to a client's fixed topic. */
static int check_output(const struct config *config, const struct task *task, struct error *err)
{
    for (enum topic_leaf leaf = 0; leaf < N_LEAVES; leaf++) {
        char own[FILTER_MAX_BYTES];
        own_filter(config, leaf, own);
        enum task_topic topic = find_topic(config, task, own);
        if (leaf == LEAF_RESPONSE || topic == N_TASK_TOPICS)
            continue;
        error_format(err, ERR_INVALID, "can be one of the daemon's own topics, %s, and so feed it its output",
                     own);
        return task_blame(config, task, task_topic_keys[topic], err);
    }
    return 0;
}

static int check_input(const struct config *config, const char *filter, struct error *err)
{
    for (enum topic_leaf leaf = 0; leaf < N_LEAVES; leaf++) {
        char own[FILTER_MAX_BYTES];
        own_filter(config, leaf, own);
        if (is_input(leaf) && filter_overlaps(filter, own))
            return error_set(err, ERR_INVALID,
                             "a subscription to %s would also get the daemon's own topics, %s; start it with "
                             "a level of its own",
                             filter, own);
    }
    return 0;
}

/* Of overlapping subscriptions, one broker sends a message once and another once for each; in a pool the
 * copies even go to different members. So those become one that covers them. */
static int add_filter(struct config *config, struct task_set *set, const char *filter, struct error *err)
{
    for (size_t i = 0; i < set->n_filters;) {
        if (!filter_overlaps(filter, set->filters[i++]))
            continue;
        char cover[2 * FILTER_MAX_BYTES];
        filter_cover(filter, set->filters[i - 1], cover);
        if (config_keep(config, &filter, cover, err))
            return -1;
        set->filters[i - 1] = set->filters[--set->n_filters];
        i = 0; /* being wider, it may overlap those that it did not */
    }
    if (set->n_filters == COUNT_OF(set->filters))
        return error_set(err, ERR_INVALID, "the tasks need more than %zu subscriptions", set->n_filters);
    set->filters[set->n_filters++] = filter;
    return check_input(config, filter, err);
}

/* Sparkplug's data and commands, of a node or a device, are read with the help of its birth. */
static int add_birth_filter(struct config *config, struct task_set *set, const char *filter,
                            struct error *err)
{
    struct slice type = topic_level(filter, 2);
    if (type.n_bytes < 2 || !strchr("ND", type.text[0]))
        return 0;
    char births[FILTER_MAX_BYTES + sizeof "BIRTH"];
    snprintf(births, sizeof births, "%.*sBIRTH%s", (int)(type.text + 1 - filter), filter,
             type.text + type.n_bytes);
    return config_keep(config, &filter, births, err) ? -1 : add_filter(config, set, filter, err);
}

int task_graph_connect(struct config *config, struct task_set *set, struct error *err)
{
    _Static_assert(TASKS_MAX <= 64, "a task is a bit of a word");
    uint64_t feeders[TASKS_MAX] = { 0 };
    for (size_t to = 0; to < set->n_tasks; to++) {
        for (size_t from = 0; from < set->n_tasks; from++)
            feeders[to] |= (uint64_t)feeds(config, &set->tasks[from], &set->tasks[to]) << from;
    }
    for (const struct task *task = set->tasks; task < set->tasks + set->n_tasks; task++) {
        if (check_loop(config, set, feeders, task, err) || check_output(config, task, err))
            return -1;
        for (size_t i = 0; i < task->subscribe.n_items; i++) {
            const char *filter = task->subscribe.items[i];
            if (add_filter(config, set, filter, err) ||
                (task->input == INPUT_SPARKPLUG && add_birth_filter(config, set, filter, err)))
                return task_blame(config, task, "subscribe", err);
        }
    }
    return 0;
}
