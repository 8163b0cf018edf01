/* Admission to the queue, which is a list in order of arrival, short enough to be searched for each decision.
 */
#include <assert.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/core/backlog.h"
#include "daemon/core/crashes.h"
#include "daemon/core/entry.h"
#include "daemon/core/outbox.h"
#include "daemon/request/peek.h"
#include "daemon/util/wake.h"

static_assert(sizeof(struct entry) + sizeof(struct client) <= SIZING_QUEUE_ENTRY_BYTES, "as planned");

struct queue *queue_new(struct core *core)
{
    size_t n_places = (size_t)(core->config.queue.max_waiting + core->config.queue.n_parallel +
                               SIZING_MAX_JOBS(core->config.queue.n_parallel));
    struct queue *queue = calloc(1, sizeof *queue + n_places * sizeof(struct client));
    if (queue)
        *queue = (struct queue){ PTHREAD_MUTEX_INITIALIZER, core,
                                 .replays.window_ms = (double)core->config.queue.retry_window_ms };
    return queue;
}

void queue_set_sizing(struct queue *queue, const struct sizing *sizing)
{
    pthread_mutex_lock(&queue->lock);
    queue->sizing = *sizing;
    queue->replays.max_bytes = sizing->replay_bytes;
    outbox_set_size(queue->core->outbox, sizing->outbox_bytes);
    pthread_mutex_unlock(&queue->lock);
}

/* `change` is 1 or -1. */
static void count(struct queue *queue, struct entry *entry, int change)
{
    bool runs = entry->stage == STAGE_RUNNING;
    *(runs ? &entry->client->n_running : &entry->client->n_waiting) += (size_t)change;
    *(runs ? &queue->load.n_running : &queue->load.n_waiting) += (size_t)change;
}

void entry_set_stage(struct queue *queue, struct entry *entry, enum stage stage)
{
    count(queue, entry, -1);
    entry->stage = stage;
    count(queue, entry, 1);
}

static void free_entry(struct entry *entry)
{
    request_release(&entry->request);
    free((char *)entry->request.payload.text);
    free((char *)entry->request.item.text);
    free((char *)entry->request.topic);
    free(entry->final);
    free((char *)entry->request.route.correlation.text);
    free(entry);
}

void entry_remove(struct queue *queue, struct entry *entry)
{
    for (struct entry **link = &queue->first; *link;) {
        if ((*link)->earlier == entry)
            (*link)->earlier = entry->earlier;
        if (*link == entry)
            *link = entry->next;
        else
            link = &(*link)->next;
    }
    count(queue, entry, -1);
    if (entry->stage >= STAGE_RUNNING)
        entry->client->turn = ++queue->last_turn;
    queue->load.n_bytes -= entry->n_bytes;
    outbox_release(queue->core->outbox, entry->reserved_bytes);
    settings_release(entry->settings);
    if (entry->request.subscriber)
        backlog_wake(queue->core->backlog);
    free_entry(entry);
    wake_signal(queue->core->preparer_fd);
}

void queue_free(struct queue *queue)
{
    if (!queue)
        return;
    while (queue->first)
        entry_remove(queue, queue->first);
    replay_cache_close(&queue->replays);
    free(queue);
}

static bool has_same_name(const struct entry *entry, const struct route *route)
{
    const struct route *own = &entry->request.route;
    return strcmp(own->id, route->id) == 0 && strcmp(own->client, route->client) == 0;
}

/* NULL for NULL, and if there is no memory. */
static const char *copy_bytes(struct slice bytes)
{
    char *copy = bytes.text ? malloc(bytes.n_bytes + 1) : NULL;
    if (copy)
        *(char *)mempcpy(copy, bytes.text, bytes.n_bytes) = '\0';
    return copy;
}

/* If this is a retry of a living request, that one's replies go the retry's way. */
static bool join(struct queue *queue, const struct route *route, uint64_t digest)
{
    for (struct entry *e = queue->first; e; e = e->next) {
        if (e->is_cancelled || e->digest != digest || !has_same_name(e, route) ||
            route->correlation.n_bytes > e->correlation_room)
            continue;
        struct route *own = &e->request.route;
        free((char *)own->correlation.text);
        own->correlation.text = copy_bytes(route->correlation);
        own->correlation.n_bytes = own->correlation.text ? route->correlation.n_bytes : 0;
        own->via_pool = route->via_pool;
        memcpy(own->response_topic, route->response_topic, TOPIC_SIZE);
        return true;
    }
    return false;
}

uint64_t queue_topic_key(const struct task *task, const char *topic)
{
    return payload_digest(slice_of(task->name)) * 3 + payload_digest(slice_of(topic));
}

/* NULL if it has no request. */
static struct client *find_client(const struct queue *queue, const struct request *request, uint64_t *key)
{
    *key = request->subscriber ? queue_topic_key(request->subscriber, request->topic)
                               : payload_digest(slice_of(request->route.client));
    for (const struct entry *e = queue->first; e; e = e->next) {
        if (e->client->key == *key)
            return e->client;
    }
    return NULL;
}

/* A place changes hands if that evens the shares out, or if it is wanted more urgently and they get no less
 * even. So no priority takes a place from a client that has fewer. */
static bool yields(const struct entry *entry, const struct client *client, int priority)
{
    size_t n_theirs = entry->client->n_waiting, n_own = client ? client->n_waiting : 0;
    if (n_theirs > n_own + 1)
        return true;
    return priority > entry->request.priority && (n_theirs > n_own || entry->client == client);
}

struct entry *entry_least_entitled(const struct queue *queue, const struct request *newcomer)
{
    uint64_t key;
    const struct client *client = newcomer ? find_client(queue, newcomer, &key) : NULL;
    struct entry *worst = NULL;
    for (struct entry *e = queue->first; e; e = e->next) {
        if (e->request.subscriber || e->stage == STAGE_RUNNING || e->stage == STAGE_PREPARING ||
            (newcomer && !yields(e, client, newcomer->priority)))
            continue;
        if (!worst || e->client->n_waiting > worst->client->n_waiting ||
            (e->client->n_waiting == worst->client->n_waiting &&
             e->request.priority <= worst->request.priority))
            worst = e;
    }
    return worst;
}

static bool has_place(const struct queue *queue, const struct request *request, const struct config *config)
{
    size_t n_callers = 0, n_bytes = request->payload.n_bytes;
    for (const struct entry *e = queue->first; e; e = e->next) {
        n_callers += !e->request.subscriber;
        n_bytes += e->request.subscriber ? 0 : e->n_bytes;
    }
    return n_callers < queue->sizing.n_places &&
           (config->tasks->n_filters == 0 || n_callers == 0 || n_bytes <= queue->sizing.caller_bytes);
}

static bool find_place(struct queue *queue, const struct request *request, const struct config *config)
{
    while (!has_place(queue, request, config)) {
        struct entry *displaced = entry_least_entitled(queue, request);
        if (!displaced)
            return false;
        reply_dismiss(
            queue, displaced, CODE_BUSY,
            "the queue is full, and the place went to a more urgent request or a client with fewer");
    }
    return true;
}

static struct entry *copy_request(const struct request *request)
{
    struct entry *entry = calloc(1, sizeof *entry);
    if (!entry)
        return NULL;
    struct request *copy = &entry->request;
    *copy = *request;
    copy->payload.text = copy_bytes(request->payload);
    copy->item.text = copy_bytes(request->item);
    copy->topic = request->topic ? strdup(request->topic) : NULL;
    copy->route.correlation.text = copy_bytes(request->route.correlation);
    entry->correlation_room = max_size(request->route.correlation.n_bytes, ROUTE_FREE_CORRELATION_BYTES);
    if (copy->payload.text && !copy->item.text == !request->item.text && !copy->topic == !request->topic &&
        !copy->route.correlation.text == !request->route.correlation.text)
        return entry;
    free_entry(entry);
    return NULL;
}

static void look_up_crashes(const struct crashes *crashes, struct entry *entry)
{
    struct request *request = &entry->request;
    request->crash_key =
        crashes_key(crashes, request->route.client, request->topic, request->payload, request->item);
    request->is_barred = crashes_is_barred(crashes, request->crash_key);
    request->clears &= !request->is_barred;
    entry->is_suspect = crashes_is_suspect(crashes, request->crash_key);
}

/* A client that had no request joins the rotation at its end. */
static void append(struct queue *queue, struct entry *entry, struct settings *settings, size_t reserved_bytes)
{
    uint64_t key;
    look_up_crashes(queue->core->crashes, entry);
    entry->settings = settings;
    entry->reserved_bytes = reserved_bytes;
    entry->client = find_client(queue, &entry->request, &key);
    if (!entry->client) {
        for (entry->client = queue->clients; entry->client->n_waiting + entry->client->n_running > 0;)
            entry->client++;
        entry->client->key = key;
        entry->client->turn = ++queue->last_turn;
    }
    struct entry **end = &queue->first;
    for (; *end; end = &(*end)->next) {
        if (has_same_name(*end, &entry->request.route))
            entry->earlier = *end;
    }
    *end = entry;
    entry->settings->n_users++;
    count(queue, entry, 1);
    entry->n_bytes = entry->correlation_room + entry->request.payload.n_bytes + entry->request.item.n_bytes;
    queue->load.n_bytes += entry->n_bytes;
    wake_signal(queue->core->preparer_fd);
    if (entry->request.deadline_ms <= monotonic_ms())
        wake_signal(queue->core->worker_fd);
}

/* What is reserved for waiting requests must leave room for any one of them to run. */
static bool reserve_replies(struct queue *queue, size_t n_bytes)
{
    return outbox_reserve(queue->core->outbox, n_bytes, sizing_answer_room(&queue->sizing, UINT16_MAX));
}

static void enqueue(struct queue *queue, struct request *request, struct settings *settings, uint64_t digest)
{
    size_t n_bytes = sizing_envelope_bytes(request->route.correlation.n_bytes);
    if (!reserve_replies(queue, n_bytes)) {
        reply_refuse(queue, request, CODE_BUSY, OUTBOX_FULL);
        return;
    }
    struct entry *entry = find_place(queue, request, &settings->config) ? copy_request(request) : NULL;
    if (!entry) {
        char message[80];
        snprintf(message, sizeof message, "the queue is full (queue.max_waiting is %d)",
                 (int)queue->core->config.queue.max_waiting);
        outbox_release(queue->core->outbox, n_bytes);
        reply_refuse(queue, request, CODE_BUSY, message);
        return;
    }
    entry->digest = digest;
    append(queue, entry, settings, n_bytes);
}

void queue_admit(struct queue *queue, struct request *request, struct settings *settings)
{
    uint64_t digest = request->has_own_id ? payload_digest(request->payload) : 0;
    pthread_mutex_lock(&queue->lock);
    bool is_retry = request->has_own_id &&
                    (join(queue, &request->route, digest) || reply_replay(queue, request, digest, settings));
    if (!is_retry && queue->is_closed)
        reply_refuse(queue, request, CODE_SHUTTING_DOWN, SHUTTING_DOWN);
    else if (!is_retry)
        enqueue(queue, request, settings, digest);
    pthread_mutex_unlock(&queue->lock);
}

static size_t job_bytes(const struct request *job)
{
    return job->payload.n_bytes + job->item.n_bytes;
}

/* Twice what can run keeps a batch full from one topic. A task may have a little more, so that its other
 * topics need not wait, and all tasks twice as much again. `topic` may be NULL.
 * The largest job has room of its own. Each other must leave as many bytes as it takes, for smaller ones. */
static bool has_room_for_job(const struct queue *queue, const struct task *task, const struct client *topic,
                             size_t n_new_bytes)
{
    size_t n_parallel = (size_t)queue->core->config.queue.n_parallel, n_jobs = 0, n_of_task = 0;
    size_t n_bytes = 0, largest_bytes = 0;
    for (const struct entry *e = queue->first; e; e = e->next) {
        if (!e->request.subscriber)
            continue;
        n_jobs++;
        n_of_task += strcmp(e->request.route.client, task->name) == 0;
        n_bytes += job_bytes(&e->request);
        largest_bytes = max_size(largest_bytes, job_bytes(&e->request));
    }
    return n_jobs < SIZING_MAX_JOBS(n_parallel) && n_of_task < 2 * n_parallel + 2 &&
           n_bytes - largest_bytes + 2 * min_size(n_new_bytes, largest_bytes) <= SIZING_JOB_PAYLOADS_BYTES &&
           (!topic || topic->n_waiting + topic->n_running < 2 * n_parallel);
}

/* Jobs that would not outlive the daemon are told so, after the earlier ones that the queue holds. */
static bool refuses_jobs(const struct queue *queue)
{
    return !queue->first && !backlog_is_on_disk(queue->core->backlog);
}

bool queue_wants_job(struct queue *queue, const struct task *task)
{
    pthread_mutex_lock(&queue->lock);
    bool wants = queue->is_closed ? refuses_jobs(queue) : has_room_for_job(queue, task, NULL, 0);
    pthread_mutex_unlock(&queue->lock);
    return wants;
}

static bool enqueue_job(struct queue *queue, const struct request *request, struct settings *settings)
{
    uint64_t key;
    size_t n_bytes = sizing_envelope_bytes(0) + RESULT_INPUT_BYTES;
    if (!has_room_for_job(queue, request->subscriber, find_client(queue, request, &key),
                          job_bytes(request)) ||
        !reserve_replies(queue, n_bytes))
        return false;
    struct entry *entry = copy_request(request);
    if (entry)
        append(queue, entry, settings, n_bytes);
    else
        outbox_release(queue->core->outbox, n_bytes);
    return entry != NULL;
}

bool queue_add_job(struct queue *queue, struct request *request, struct settings *settings)
{
    pthread_mutex_lock(&queue->lock);
    bool is_taken = queue->is_closed ? refuses_jobs(queue) : enqueue_job(queue, request, settings);
    if (is_taken && queue->is_closed)
        reply_refuse(queue, request, CODE_SHUTTING_DOWN, SHUTTING_DOWN);
    pthread_mutex_unlock(&queue->lock);
    return is_taken;
}

void queue_cancel(struct queue *queue, const struct route *route)
{
    pthread_mutex_lock(&queue->lock);
    for (struct entry *e = queue->first; e; e = e->next)
        e->is_cancelled |= has_same_name(e, route);
    pthread_mutex_unlock(&queue->lock);
    wake_signal(queue->core->worker_fd);
}

void queue_close(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->is_closed = true;
    pthread_mutex_unlock(&queue->lock);
}

void queue_drain(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    bool keeps_jobs = backlog_is_on_disk(queue->core->backlog);
    for (struct entry *oldest; (oldest = queue->first);) {
        if (oldest->request.subscriber && keeps_jobs)
            entry_remove(queue, oldest);
        else
            reply_dismiss(queue, oldest, CODE_SHUTTING_DOWN, SHUTTING_DOWN);
    }
    pthread_mutex_unlock(&queue->lock);
}

struct queue_load queue_load(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    struct queue_load load = queue->load;
    pthread_mutex_unlock(&queue->lock);
    return load;
}
