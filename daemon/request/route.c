/* Reply topics. Replies are published with the daemon's rights, so a requester's say in them is kept narrow.
 */
#include "daemon/request/route.h"

#include <string.h>

#include "daemon/config/task_graph.h"
#include "daemon/request/peek.h"
#include "daemon/request/request.h"

int route_set_client(struct route *route, const struct config *config, const char *rest, struct error *err)
{
    rest += *rest == '/';
    size_t n_bytes = strcspn(rest, "/");
    const char *fault = topic_level_fault(rest, n_bytes);
    snprintf(route->client, sizeof route->client, "%.*s", (int)n_bytes, rest);
    const struct task *task = task_find(config->tasks, route->client);
    if (task && task->subscribe.n_items > 0) /* it would share the task's topics, queue and cached prompts */
        fault = "is that of a task; choose another";
    if (fault)
        snprintf(route->client, sizeof route->client, "default");
    if (rest[n_bytes])
        return error_set(err, ERR_INVALID,
                         "the client's name in the topic must be one level, but holds a slash");
    return fault && n_bytes > 0 ? error_set(err, ERR_INVALID, "the client's name in the topic %s", fault) : 0;
}

void route_set_task(struct route *route, const struct task *task)
{
    route->is_task = true;
    snprintf(route->client, sizeof route->client, "%s", task->name);
}

/* Moves *text past `start`, if it begins with that. */
static bool take(const char **text, const char *start)
{
    bool found = strncmp(*text, start, strlen(start)) == 0;
    *text += found ? strlen(start) : 0;
    return found;
}

/* Whole levels only, or the prefix for client "a" would cover the topics of client "ab". */
static bool lies_under(const char *topic, const char *pattern, const char *client, const char *node)
{
    bool matches = true;
    while (*pattern && matches) {
        if (take(&pattern, "{client}"))
            matches = take(&topic, client);
        else if (take(&pattern, "{node}"))
            matches = take(&topic, node);
        else
            matches = *topic++ == *pattern++;
    }
    return matches && (pattern[-1] == '/' || *topic == '/' || *topic == '\0');
}

/* Whether it is one of any node's own topics, where a reply would make a loop or a false status. */
static bool is_reserved(const char *topic, const struct config *config)
{
    if (!take(&topic, config->prefix) || !take(&topic, "/") || !(topic = strchr(topic, '/')))
        return false;
    struct slice level = { topic + 1, strcspn(topic + 1, "/") };
    for (enum topic_leaf leaf = 0; leaf < N_LEAVES; leaf++) {
        if (slice_is(level, topic_leaves[leaf]))
            return true;
    }
    return false;
}

static bool is_allowed(const char *topic, const char *own_prefix, const char *client,
                       const struct config *config)
{
    if (take(&topic, own_prefix))
        return true;
    if (topic[0] == '$' || is_reserved(topic, config))
        return false;
    for (size_t i = 0; i < config->response_prefixes.n_items; i++) {
        if (lies_under(topic, config->response_prefixes.items[i], client, config->node))
            return true;
    }
    return false;
}

static const char *addressee(const struct route *route, const struct config *config)
{
    return route->via_pool ? config->pool : config->node;
}

int route_set_response_topic(struct route *route, const struct config *config, struct slice topic,
                             struct error *err)
{
    const char *fault = topic_fault(topic.text, topic.n_bytes);
    if (fault)
        return error_set(err, ERR_INVALID, "the Response Topic %s", fault);
    char own_prefix[TOPIC_SIZE];
    snprintf(own_prefix, sizeof own_prefix, "%s/%s/response/%s/", config->prefix, addressee(route, config),
             route->client);
    snprintf(route->response_topic, sizeof route->response_topic, "%.*s", (int)topic.n_bytes, topic.text);
    if (is_allowed(route->response_topic, own_prefix, route->client, config))
        return 0;
    route->response_topic[0] = '\0';
    return error_set(err, ERR_INVALID,
                     "the Response Topic must lie under %s or one of mqtt.response_prefixes", own_prefix);
}

void route_job_values(const struct request *job, const char *node, struct template_values *values)
{
    task_topic_values(job->subscriber, node, job->topic, values);
    if (job->payload.n_bytes == 0 || job->is_barred || (job->item.n_bytes > 0 && !request_has_item(job)))
        return;
    struct value payload = value_of_payload(payload_trim(job->payload));
    if (!request_has_item(job)) {
        values->sources[SOURCE_PAYLOAD] = payload;
    } else if (payload.is_json) { /* both are checked again, since they may come from the disk */
        values->extract = payload.text;
        values->sources[SOURCE_ITEM] = value_of_payload(job->item);
    }
}

/* The template of the task's topic for that reply, or NULL. A plant's topic gets nothing but what its task
 * promises. */
static const char *job_topic(const struct request *job, enum reply_kind kind)
{
    const struct task *task = job->subscriber;
    if (kind == REPLY_DONE)
        return task->topics[job->route.is_for_review ? TOPIC_REVIEW : TOPIC_PUBLISH];
    if (kind == REPLY_ERROR && task->topics[TOPIC_ERRORS])
        return task->topics[TOPIC_ERRORS];
    return kind == REPLY_ERROR && task->output == OUTPUT_REPLY ? task->topics[TOPIC_PUBLISH] : NULL;
}

void route_reply_topic(const struct request *request, const struct config *config, enum reply_kind kind,
                       char topic[TOPIC_SIZE])
{
    const struct route *route = &request->route;
    const char *template = request->subscriber ? job_topic(request, kind) : NULL;
    if (template) {
        struct template_values values;
        struct error ignored;
        route_job_values(request, config->node, &values);
        if (task_fill_topic(template, &values, topic, &ignored) == 0)
            return;
    }
    if (route->response_topic[0])
        memcpy(topic, route->response_topic, TOPIC_SIZE);
    else
        snprintf(topic, TOPIC_SIZE, "%s/%s/response/%s/%s%s", config->prefix, addressee(route, config),
                 route->client, route->id, kind == REPLY_TOKEN ? "/stream" : "");
}

bool route_retains(const struct request *request, enum reply_kind kind)
{
    return kind == REPLY_DONE && request->subscriber && request->subscriber->retain &&
           !request->route.is_for_review;
}

void route_own_topic(const struct config *config, bool of_pool, enum topic_leaf leaf, char topic[TOPIC_SIZE])
{
    snprintf(topic, TOPIC_SIZE, "%s/%s/%s", config->prefix, of_pool ? config->pool : config->node,
             topic_leaves[leaf]);
}
