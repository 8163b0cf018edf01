/* Admission: what can be decided about a request from its topic, its properties and its size. */
#include "daemon/front/intake.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/util.h"
#include "daemon/config/task_graph.h"
#include "daemon/core/reply.h"

#define OUTBOX_FULL "too many replies are waiting for the broker"

struct arrival {
    const struct mqtt_message *message;
    const char *client_part; /* what follows B/request in the topic */
    struct slice payload;
    struct route route;
    int priority;
    double at_ms;
    enum reply_code code; /* with err, why it is refused */
    struct error err;
};

#define refuse(arrival, why, ...)                                                                            \
    ((arrival)->code = (why), error_set(&(arrival)->err, ERR_INVALID, __VA_ARGS__))

/* Neither the payload nor a Response Topic has a say in where a task's result goes. */
static int find_task_route(const struct config *config, struct arrival *arrival)
{
    struct route *route = &arrival->route;
    const char *topic = arrival->message->topic;
    snprintf(route->client, sizeof route->client, "%s", route->subscriber->name);
    snprintf(route->input_topic, sizeof route->input_topic, "%s", topic);
    if (strlen(topic) > TOPIC_MAX_BYTES)
        return refuse(arrival, CODE_BAD_REQUEST, "the topic is longer than %d bytes", TOPIC_MAX_BYTES);
    if (!route->subscriber->publish ||
        task_output_topic(route->subscriber, config->node, topic, route->response_topic, &arrival->err) == 0)
        return 0;
    route->response_topic[0] = '\0';
    arrival->code = CODE_FORBIDDEN_TOPIC;
    return -1;
}

static int find_route(const struct service *service, struct arrival *arrival)
{
    const struct mqtt_message *message = arrival->message;
    if (arrival->route.subscriber)
        return find_task_route(service->config, arrival);
    arrival->code = CODE_BAD_REQUEST;
    if (route_set_client(&arrival->route, arrival->client_part, &arrival->err))
        return -1;
    arrival->code = CODE_FORBIDDEN_TOPIC;
    if (!message->response_topic)
        return 0;
    return route_set_response_topic(&arrival->route, service->settings, message->response_topic,
                                    message->n_response_topic_bytes, &arrival->err);
}

/* In a full queue, a newcomer with a better right takes another request's place. */
static struct request *find_place(struct service *service, const struct arrival *arrival)
{
    struct queue *queue = &service->queue;
    struct request *request = queue_add(queue, &arrival->route, arrival->payload);
    struct request *displaced =
        request ? NULL : queue_find_displaced(queue, arrival->route.client, arrival->priority);
    if (!displaced)
        return request;
    reply_dismiss(service, displaced, CODE_BUSY,
                  "the queue is full, and the place went to a more urgent request or a client with fewer",
                  NULL);
    return queue_add(queue, &arrival->route, arrival->payload);
}

static int enqueue(struct service *service, struct arrival *arrival)
{
    /* What is promised to waiting requests must leave room for any one of them to run. */
    size_t n_bytes = outbox_envelope_bytes(arrival->route.n_correlation_bytes) +
                     (arrival->route.subscriber ? REPLY_INPUT_BYTES : 0);
    if (!outbox_promise(&service->outbox, n_bytes,
                        outbox_answer_bytes(UINT16_MAX, service->bounds->final_bytes)))
        return refuse(arrival, CODE_BUSY, OUTBOX_FULL);
    struct request *request = find_place(service, arrival);
    if (!request) {
        outbox_redeem(&service->outbox, n_bytes);
        return refuse(arrival, CODE_BUSY, "the queue is full (queue.max_waiting is %" PRId64 ")",
                      service->config->queue.max_waiting);
    }
    request->settings = service->settings;
    request->promised_bytes = n_bytes;
    request->priority = arrival->priority;
    double expiry_ms = arrival->message->expires ? arrival->message->expiry_s * 1e3 : INFINITY;
    request->arrival_ms = arrival->at_ms;
    request->deadline_ms = arrival->at_ms + fmin(expiry_ms, (double)service->settings->queue.timeout_ms);
    pthread_cond_signal(&service->work);
    return 0;
}

static int admit(struct service *service, struct arrival *arrival)
{
    if (find_route(service, arrival))
        return -1;
    if (payload_is_utf16(arrival->message->payload, arrival->message->n_bytes))
        return refuse(arrival, CODE_BAD_REQUEST, "the payload looks like UTF-16; send it as UTF-8");
    size_t size = queue_request_size(&arrival->route, arrival->payload);
    if (arrival->payload.text + arrival->payload.n_bytes ==
        arrival->message->payload + arrival->message->n_bytes)
        size += arrival->message->n_cut_bytes; /* or it was only padding */
    if (size > service->bounds->request_bytes)
        return refuse(arrival, CODE_TOO_LARGE, "the request has %zu bytes; the limit is %zu", size,
                      service->bounds->request_bytes);
    if (queue_join(&service->queue, &arrival->route, arrival->payload))
        return 0;
    struct slice done = store_find(&service->store, &arrival->route, arrival->at_ms);
    if (done.text)
        return reply_replay(service, &arrival->route, done) ? 0 : refuse(arrival, CODE_BUSY, OUTBOX_FULL);
    /* Another member may be ready for a retry; but nobody sends a task's message again. */
    if (service->phase == PHASE_LOADING && service->ready_ms == 0 && arrival->route.via_pool &&
        !arrival->route.subscriber)
        return refuse(arrival, CODE_BUSY, "the model is still loading");
    if (service->phase >= PHASE_STOPPING)
        return refuse(arrival, CODE_SHUTTING_DOWN, "the daemon is shutting down");
    return enqueue(service, arrival);
}

static struct arrival describe_arrival(const struct mqtt_message *message, bool via_pool)
{
    return (struct arrival){
        .message = message,
        .payload = payload_unwrap(message->payload, message->n_bytes),
        .route = { .via_pool = via_pool,
                   .correlation = message->correlation,
                   .n_correlation_bytes = message->n_correlation_bytes },
        .at_ms = monotonic_ms(),
    };
}

static void receive(struct service *service, struct arrival *arrival)
{
    service_lock(service);
    service->stats.n_requests++;
    if (!arrival->route.has_own_id)
        snprintf(arrival->route.id, sizeof arrival->route.id, "%.8s-%" PRIu64, service->boot_id,
                 service->stats.n_requests);
    if (admit(service, arrival))
        reply_error(service, &arrival->route, arrival->code, arrival->err.text, NULL);
    service_unlock(service);
}

static void take_request(struct service *service, const struct mqtt_message *message, const char *client_part,
                         bool via_pool)
{
    struct arrival arrival = describe_arrival(message, via_pool);
    arrival.client_part = client_part;
    arrival.priority = payload_find_priority(arrival.payload, (int)service->settings->generation.priority);
    arrival.route.has_own_id = payload_find_id(arrival.payload, arrival.route.id);
    if (arrival.route.has_own_id)
        arrival.route.digest = payload_digest(arrival.payload);
    receive(service, &arrival);
}

/* An empty message is how a retained one is cleared, and how a PLC says that it has nothing. */
static void take_task_input(struct service *service, const struct mqtt_message *message,
                            const struct task *task)
{
    struct arrival arrival = describe_arrival(message, service->config->pool != NULL);
    if (payload_trim(arrival.payload).n_bytes == 0 && !payload_is_utf16(message->payload, message->n_bytes))
        return;
    arrival.priority = (int)task->settings.priority;
    arrival.route.subscriber = task;
    arrival.route.input = arrival.payload;
    receive(service, &arrival);
}

/* A cancel has no reply of its own, so one that names no living request has no effect. */
static void take_cancel(struct service *service, const struct mqtt_message *message, const char *client_part)
{
    struct route route = { 0 };
    struct error ignored;
    struct slice payload = payload_trim(payload_unwrap(message->payload, message->n_bytes));
    if (route_set_client(&route, client_part, &ignored))
        return;
    if (!payload_find_id(payload, route.id) && payload.n_bytes < sizeof route.id)
        memcpy(route.id, payload.text, payload.n_bytes);
    service_lock(service);
    queue_cancel(&service->queue, &route);
    pthread_cond_signal(&service->work);
    service_unlock(service);
}

/* What follows <leaf> in the node's topic or the pool's, or NULL if it is another topic. */
static const char *part_after(const struct config *config, bool of_pool, const char *leaf, const char *topic)
{
    char start[TOPIC_SIZE];
    (of_pool ? route_pool_topic : route_node_topic)(config, leaf, start);
    return strncmp(topic, start, strlen(start)) == 0 ? topic + strlen(start) : NULL;
}

static void take_message(struct service *service, const struct mqtt_message *message, bool via_pool)
{
    const char *requester = part_after(service->config, via_pool, "request", message->topic);
    const char *canceller = part_after(service->config, via_pool, "cancel", message->topic);
    if (requester)
        take_request(service, message, requester, via_pool);
    else if (canceller)
        take_cancel(service, message, canceller);
}

void intake_message(struct service *service, const struct mqtt_message *message)
{
    pthread_mutex_lock(&service->settings_lock);
    take_message(service, message, false);
    if (service->config->pool)
        take_message(service, message, true);
    const struct task_set *set = service->settings->tasks;
    struct captures captures;
    for (const struct task *task = set->tasks; task < set->tasks + set->n_tasks; task++) {
        if (task_match(task, message->topic, &captures))
            take_task_input(service, message, task);
    }
    pthread_mutex_unlock(&service->settings_lock);
}
