/* What can be decided about a message from its topic, its properties and its size. */
#include "daemon/front/intake.h"

#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/core/backlog.h"
#include "daemon/core/crashes.h"
#include "daemon/core/outbox.h"
#include "daemon/core/queue.h"
#include "daemon/core/stats.h"
#include "daemon/request/peek.h"

#define MAX_OWN_FILTERS 9
#define FILTER_SIZE (sizeof "$share/" + NAME_SIZE + TOPIC_SIZE)

struct filter_list {
    struct mqtt_filter *filters;
    char *texts;
    size_t n_filters;
};

/* `pool` names those who share the subscription, or is NULL. */
static struct mqtt_filter *add_filter(struct filter_list *list, const char *pool, const char *text,
                                      const char *end, bool is_optional)
{
    char *copy = list->texts + list->n_filters * FILTER_SIZE;
    snprintf(copy, FILTER_SIZE, "%s%s%s%s%s", pool ? "$share/" : "", pool ? pool : "", pool ? "/" : "", text,
             end);
    list->filters[list->n_filters] =
        (struct mqtt_filter){ .text = copy, .is_optional = is_optional, .skips_retained = true };
    return &list->filters[list->n_filters++];
}

/* "#" also matches the bare topic, except on AWS IoT Core; elsewhere a second filter would bring a message
 * twice. Cancels come first, so that no request can outrun them. Every member of a pool hears its cancels,
 * since only the broker knows which of them has the request. */
static void add_own_filters(struct filter_list *list, const struct config *config, bool of_pool)
{
    static const enum topic_leaf leaves[] = { LEAF_CANCEL, LEAF_REQUEST };
    for (size_t i = 0; i < COUNT_OF(leaves); i++) {
        char topic[TOPIC_SIZE];
        route_own_topic(config, of_pool, leaves[i], topic);
        const char *pool = of_pool && leaves[i] == LEAF_REQUEST ? config->pool : NULL;
        add_filter(list, pool, topic, "/#", false);
        if (broker_is_aws(config->mqtt.broker))
            add_filter(list, pool, topic, "", true);
    }
}

static bool wants_retained(const struct task_set *set, const char *filter)
{
    for (const struct task *task = set->tasks; task < set->tasks + set->n_tasks; task++) {
        for (size_t i = 0; task->retained && i < task->subscribe.n_items; i++) {
            if (filter_overlaps(task->subscribe.items[i], filter))
                return true;
        }
    }
    return false;
}

struct mqtt_filter *intake_filters(const struct config *config, size_t *n_filters)
{
    const struct task_set *set = config->tasks;
    size_t max_filters = MAX_OWN_FILTERS + set->n_filters;
    struct filter_list list = { .filters = malloc(max_filters * (sizeof *list.filters + FILTER_SIZE)) };
    if (!list.filters)
        return NULL;
    list.texts = (char *)(list.filters + max_filters);
    add_own_filters(&list, config, false);
    /* Two daemons of one name evict each other, unless they were given different client ids. Then only the
     * status topic shows the other. Its echo also dates other messages. A second subscription to it would
     * bring a task each message twice. */
    char status[TOPIC_SIZE];
    route_own_topic(config, false, LEAF_STATUS, status);
    bool watches_status = config->mqtt.client_id != NULL || config->state.session_expiry_ms > 0;
    for (const struct task *task = set->tasks; task < set->tasks + set->n_tasks; task++)
        watches_status |= task_is_command(task) && task->subscribe.n_items > 0;
    for (size_t i = 0; i < set->n_filters; i++) {
        add_filter(&list, config->pool, set->filters[i], "", true)->skips_retained =
            !wants_retained(set, set->filters[i]);
        watches_status = watches_status && !filter_overlaps(set->filters[i], status);
    }
    if (watches_status)
        add_filter(&list, NULL, status, "", true);
    if (config->pool)
        add_own_filters(&list, config, true);
    *n_filters = list.n_filters;
    return list.filters;
}

static void make_id(struct core *core, struct route *route)
{
    snprintf(route->id, sizeof route->id, "%.8s-%.0f", core->boot_id,
             stats_add(core->stats, COUNT_REQUESTS, 1));
}

static struct request describe(struct core *core, const struct config *config,
                               const struct mqtt_message *message, bool via_pool)
{
    struct request request = {
        .payload = payload_unwrap(message->payload, message->n_bytes),
        .route = { .via_pool = via_pool,
                   .correlation = { message->correlation, message->n_correlation_bytes } },
        .arrival_ms = monotonic_ms(),
        .away_ms = message->away_ms,
    };
    request.deadline_ms = request.arrival_ms + fmin(message->expires ? message->expiry_s * 1e3 : INFINITY,
                                                    (double)config->queue.timeout_ms - message->away_ms);
    make_id(core, &request.route);
    return request;
}

static size_t request_bytes(const struct request *request, const struct mqtt_message *message)
{
    size_t n_bytes = request->payload.n_bytes +
                     max_size(message->n_correlation_bytes, ROUTE_FREE_CORRELATION_BYTES) -
                     ROUTE_FREE_CORRELATION_BYTES;
    if (request->payload.text + request->payload.n_bytes == message->payload + message->n_bytes)
        n_bytes += message->n_cut_bytes; /* or it was only padding */
    return n_bytes;
}

static bool is_starting(struct core *core)
{
    struct state state;
    core_read_state(core, &state);
    return state.phase == PHASE_LOADING && state.ready_ms == 0;
}

static void take_request(struct core *core, struct settings *settings, const struct mqtt_message *message,
                         const char *client_part, bool via_pool)
{
    const struct config *config = &settings->config;
    struct request request = describe(core, config, message, via_pool);
    request.priority = payload_find_priority(request.payload, (int)config->generation.priority);
    request.has_own_id = payload_find_id(request.payload, request.route.id);
    struct slice response_topic = { message->response_topic, message->n_response_topic_bytes };
    struct error err;
    if (route_set_client(&request.route, config, client_part, &err))
        queue_refuse(core->queue, &request, CODE_BAD_REQUEST, err.text);
    else if (response_topic.text && route_set_response_topic(&request.route, config, response_topic, &err))
        queue_refuse(core->queue, &request, CODE_FORBIDDEN_TOPIC, err.text);
    else if (via_pool && is_starting(core)) /* another member may be ready for a retry */
        queue_refuse(core->queue, &request, CODE_BUSY, "the model is still loading");
    else if (input_check_size(config, request_bytes(&request, message), &err))
        queue_refuse(core->queue, &request, CODE_TOO_LARGE, err.text);
    else
        queue_admit(core->queue, &request, settings);
}

/* A message that the tasks are reading. */
struct arrival {
    struct core *core;
    struct settings *settings;
    const struct mqtt_message *message;
};

/* Neither the payload nor a Response Topic can choose a topic outside those that the task names. */
static void take_job(void *context, struct request *request)
{
    const struct arrival *arrival = context;
    const struct mqtt_message *message = arrival->message;
    struct core *core = arrival->core;
    make_id(core, &request->route);
    struct job job = { .task = request->subscriber->name,
                       .topic = request->topic,
                       .id = request->route.id,
                       .payload = request->payload,
                       .item = request->item,
                       .clears = request->clears,
                       .away_ms = (int64_t)message->unconfirmed_ms,
                       .expiry_ms = message->expires
                                        ? (int64_t)fmax(0, message->expiry_s * 1e3 - message->stalled_ms)
                                        : -1 };
    if (!job.clears) /* which was counted as filtered */
        stats_count_task(core->stats, job.task, TASK_RECEIVED);
    if (strlen(job.topic) <= TOPIC_MAX_BYTES) {
        request->job = backlog_add_job(core->backlog, &job, message->packet_id, message->is_duplicate);
        return;
    }
    request->route.via_pool = core->config.pool != NULL;
    route_set_task(&request->route, request->subscriber);
    queue_refuse(core->queue, request, CODE_BAD_REQUEST, "the topic is longer than 1024 bytes");
}

static bool is_unanswered(void *context, int64_t job)
{
    return backlog_is_unanswered(((const struct arrival *)context)->core->backlog, job);
}

static void count_filtered(void *context, const struct task *task)
{
    const struct arrival *arrival = context;
    stats_count_task(arrival->core->stats, task->name, TASK_RECEIVED);
    stats_count_task(arrival->core->stats, task->name, TASK_FILTERED);
}

static void post_command(void *context, const char *topic, const char *payload)
{
    const struct arrival *arrival = context;
    struct outbox_entry command = { .kind = ENTRY_TOKEN, .topic = topic, .payload = strdup(payload) };
    outbox_add(arrival->core->outbox, &command, true);
}

static void configure_reader(struct intake *intake, const struct settings *settings)
{
    if (!intake->reader.config || intake->settings_number != settings->number)
        input_reader_configure(&intake->reader, &settings->config);
    intake->settings_number = settings->number;
}

void intake_note_gap(struct intake *intake, struct core *core)
{
    struct settings *settings = core_hold_settings(core);
    configure_reader(intake, settings);
    input_reader_note_gap(&intake->reader, post_command, &(struct arrival){ .core = core });
    settings_release(settings);
}

static void take_task_input(struct intake *intake, struct arrival *arrival)
{
    const struct mqtt_message *message = arrival->message;
    configure_reader(intake, arrival->settings);
    struct crashes *crashes = arrival->core->crashes;
    struct slice payload = { message->payload, message->n_bytes };
    uint64_t key = crashes_key(crashes, "", message->topic, payload, slice_of(""));
    crashes_enter(crashes, PLACE_INTAKE, key);
    input_read(&intake->reader, &(struct input_message){ .topic = message->topic,
                                                         .payload = payload,
                                                         .is_barred = crashes_is_barred(crashes, key),
                                                         .is_retained = message->retained,
                                                         .n_cut_bytes = message->n_cut_bytes,
                                                         .context = arrival,
                                                         .on_job = take_job,
                                                         .is_unanswered = is_unanswered,
                                                         .on_filtered = count_filtered,
                                                         .on_command = post_command });
    crashes_leave(crashes, PLACE_INTAKE, true);
}

/* A cancel has no reply of its own, so one that names no living request has no effect. */
static void take_cancel(struct core *core, const struct config *config, const struct mqtt_message *message,
                        const char *client_part)
{
    struct route route = { 0 };
    struct error ignored;
    struct slice payload = payload_trim(payload_unwrap(message->payload, message->n_bytes));
    if (route_set_client(&route, config, client_part, &ignored))
        return;
    if (!payload_find_id(payload, route.id) && payload.n_bytes < sizeof route.id)
        memcpy(route.id, payload.text, payload.n_bytes);
    queue_cancel(core->queue, &route);
}

/* What follows that level in the node's topic or the pool's, or NULL if it is another topic. */
static const char *part_after(const struct config *config, bool of_pool, enum topic_leaf leaf,
                              const char *topic)
{
    char start[TOPIC_SIZE];
    route_own_topic(config, of_pool, leaf, start);
    size_t n_bytes = strlen(start);
    return strncmp(topic, start, n_bytes) == 0 && (!topic[n_bytes] || topic[n_bytes] == '/') ? topic + n_bytes
                                                                                             : NULL;
}

void intake_message(struct intake *intake, struct core *core, const struct mqtt_message *message)
{
    struct settings *settings = core_hold_settings(core);
    const struct config *config = &settings->config;
    for (int via_pool = 0; !message->retained && via_pool <= (config->pool != NULL); via_pool++) {
        const char *requester = part_after(config, via_pool, LEAF_REQUEST, message->topic);
        const char *canceller = part_after(config, via_pool, LEAF_CANCEL, message->topic);
        if (requester)
            take_request(core, settings, message, requester, via_pool);
        else if (canceller)
            take_cancel(core, config, message, canceller);
    }
    take_task_input(intake, &(struct arrival){ core, settings, message });
    settings_release(settings);
}
