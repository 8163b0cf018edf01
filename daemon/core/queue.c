/* The queue: a list in order of arrival, short enough to be searched for each decision. */
#include "daemon/core/queue.h"

#include <assert.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/core/outbox.h"
#include "daemon/core/replay_cache.h"
#include "daemon/core/stats.h"
#include "daemon/request/peek.h"
#include "daemon/util/log.h"
#include "daemon/util/wake.h"

#define OUTBOX_FULL "too many replies are waiting for the broker"

enum stage { STAGE_NEW, STAGE_PREPARING, STAGE_PREPARED, STAGE_RUNNING };

/* What one client holds of the queue. */
struct client {
    size_t n_waiting, n_running; /* both 0 while this is unused */
    uint64_t turn;               /* its place in the rotation, lowest first */
};

struct entry {
    struct request request; /* owns its payload, topic and Correlation Data */
    struct entry *next;
    struct entry *earlier; /* has the same client and id, and must end before this one is looked at */
    struct client *client;
    struct settings *settings;
    enum stage stage;
    bool is_cancelled;
    uint64_t digest;         /* of the payload, with has_own_id */
    size_t n_bytes;          /* of the heap, beside the entry */
    size_t reserved_bytes;   /* of the outbox, for its replies */
    size_t correlation_room; /* that those allow for */
};

static_assert(sizeof(struct entry) + sizeof(struct client) <= SIZING_QUEUE_ENTRY_BYTES, "as planned");

struct queue {
    pthread_mutex_t lock;
    struct core *core;
    struct sizing sizing;
    struct entry *first;
    struct queue_load load;
    struct replay_cache replays;
    bool is_closed;
    uint64_t last_turn;
    double next_drop_log_ms;
    struct client clients[]; /* one for each place */
};

struct queue *queue_new(struct core *core)
{
    size_t n_places = (size_t)(core->config.queue.max_waiting + core->config.queue.n_parallel);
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

static void set_bytes(struct queue *queue, struct entry *entry, size_t n_bytes)
{
    queue->load.n_bytes += n_bytes - entry->n_bytes;
    entry->n_bytes = n_bytes;
}

/* `change` is 1 or -1. */
static void count(struct queue *queue, struct entry *entry, int change)
{
    bool runs = entry->stage == STAGE_RUNNING;
    *(runs ? &entry->client->n_running : &entry->client->n_waiting) += (size_t)change;
    *(runs ? &queue->load.n_running : &queue->load.n_waiting) += (size_t)change;
}

static void set_stage(struct queue *queue, struct entry *entry, enum stage stage)
{
    count(queue, entry, -1);
    entry->stage = stage;
    count(queue, entry, 1);
}

static void free_entry(struct entry *entry)
{
    request_release(&entry->request);
    free((char *)entry->request.payload.text);
    free((char *)entry->request.topic);
    free((char *)entry->request.item.text);
    free((char *)entry->request.route.correlation.text);
    free(entry);
}

static void remove_entry(struct queue *queue, struct entry *entry)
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
    if (entry->stage == STAGE_RUNNING)
        entry->client->turn = ++queue->last_turn;
    set_bytes(queue, entry, 0);
    outbox_release(queue->core->outbox, entry->reserved_bytes);
    settings_release(entry->settings);
    free_entry(entry);
    wake_signal(queue->core->preparer_fd);
}

void queue_free(struct queue *queue)
{
    if (!queue)
        return;
    while (queue->first)
        remove_entry(queue, queue->first);
    replay_cache_close(&queue->replays);
    free(queue);
}

/* Takes the payload. */
static uint64_t post(struct queue *queue, const struct request *request, enum reply_kind kind, char *payload,
                     bool must_fit)
{
    const struct route *route = &request->route;
    char topic[TOPIC_SIZE], error_topic[TOPIC_SIZE];
    route_reply_topic(request, &queue->core->config, kind, topic);
    struct outbox_entry reply = { .kind = kind == REPLY_TOKEN ? ENTRY_TOKEN : ENTRY_FINAL,
                                  .qos = kind != REPLY_TOKEN,
                                  .retained = route_retains(request, kind),
                                  .topic = topic,
                                  .payload = payload,
                                  .correlation = route->correlation,
                                  .request_id = route->id };
    if (request->subscriber && kind == REPLY_DONE) {
        route_reply_topic(request, &queue->core->config, REPLY_ERROR, error_topic);
        reply.error_topic = strcmp(error_topic, topic) != 0 ? error_topic : NULL;
        reply.task = route->client;
    }
    uint64_t id = outbox_add(queue->core->outbox, &reply, must_fit);
    if (id == 0 && kind != REPLY_TOKEN) {
        stats_add(queue->core->stats, COUNT_DROPPED, 1);
        log_seldom(&queue->next_drop_log_ms,
                   "requests arrive faster than they can be refused; some get no reply");
    }
    return id;
}

/* Other settings may give another answer. */
static uint64_t replay_key(uint64_t digest, const struct settings *settings)
{
    return digest + settings->number;
}

static void finish(struct queue *queue, const struct result *result)
{
    struct entry *entry = (struct entry *)result->request;
    const struct route *route = &entry->request.route;
    char *final = result_write_final(result, queue->core->config.node);
    if (final && entry->request.has_own_id && result_kind(result) == REPLY_DONE)
        replay_cache_add(&queue->replays, route, replay_key(entry->digest, entry->settings), final,
                         monotonic_ms());
    stats_add_result(queue->core->stats, result);
    post(queue, &entry->request, result_kind(result), final, false);
    remove_entry(queue, entry);
}

static void dismiss(struct queue *queue, struct entry *entry, enum result_code code, const char *message)
{
    struct result result = { .request = &entry->request };
    result_fail(&result, code, "%s", message);
    finish(queue, &result);
}

static void refuse(struct queue *queue, struct request *request, enum result_code code, const char *message)
{
    struct result result = { .request = request };
    result_fail(&result, code, "%s", message);
    stats_add_error(queue->core->stats, code);
    post(queue, request, REPLY_ERROR, result_write_final(&result, queue->core->config.node), true);
}

void queue_refuse(struct queue *queue, struct request *request, enum result_code code, const char *message)
{
    pthread_mutex_lock(&queue->lock);
    refuse(queue, request, code, message);
    pthread_mutex_unlock(&queue->lock);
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

static void replay(struct queue *queue, struct request *request, const char *done)
{
    size_t n_bytes = sizing_envelope_bytes(request->route.correlation.n_bytes) + strlen(done);
    char *payload;
    if (!outbox_reserve(queue->core->outbox, 0, n_bytes) ||
        asprintf(&payload, "%.*s, \"replayed\": true}", (int)strlen(done) - 1, done) < 0) {
        refuse(queue, request, CODE_BUSY, OUTBOX_FULL);
        return;
    }
    stats_add(queue->core->stats, COUNT_REPLAYED, 1);
    post(queue, request, REPLY_DONE, payload, false);
}

/* NULL if it has no request. */
static struct client *find_client(const struct queue *queue, const char *name)
{
    for (const struct entry *e = queue->first; e; e = e->next) {
        if (strcmp(e->request.route.client, name) == 0)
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

/* Of the client with the most waiting, the newest of its lowest priority. With a newcomer, only one that has
 * to yield to that. */
static struct entry *find_least_entitled(const struct queue *queue, const struct request *newcomer)
{
    const struct client *client = newcomer ? find_client(queue, newcomer->route.client) : NULL;
    struct entry *worst = NULL;
    for (struct entry *e = queue->first; e; e = e->next) {
        if (e->stage == STAGE_RUNNING || e->stage == STAGE_PREPARING ||
            (newcomer && !yields(e, client, newcomer->priority)))
            continue;
        if (!worst || e->client->n_waiting > worst->client->n_waiting ||
            (e->client->n_waiting == worst->client->n_waiting &&
             e->request.priority <= worst->request.priority))
            worst = e;
    }
    return worst;
}

static bool find_place(struct queue *queue, const struct request *request)
{
    if (queue->load.n_waiting + queue->load.n_running < queue->sizing.n_places)
        return true;
    struct entry *displaced = find_least_entitled(queue, request);
    if (displaced)
        dismiss(queue, displaced, CODE_BUSY,
                "the queue is full, and the place went to a more urgent request or a client with fewer");
    return displaced != NULL;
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
    if (copy->payload.text && !copy->topic == !request->topic &&
        !copy->route.correlation.text == !request->route.correlation.text)
        return entry;
    free_entry(entry);
    return NULL;
}

/* A client that had no request joins the rotation at its end. */
static void append(struct queue *queue, struct entry *entry)
{
    entry->client = find_client(queue, entry->request.route.client);
    if (!entry->client) {
        for (entry->client = queue->clients; entry->client->n_waiting + entry->client->n_running > 0;)
            entry->client++;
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
    set_bytes(queue, entry, entry->correlation_room + entry->request.payload.n_bytes);
    wake_signal(queue->core->preparer_fd);
}

static void enqueue(struct queue *queue, struct request *request, struct settings *settings, uint64_t digest)
{
    /* What is reserved for waiting requests must leave room for any one of them to run. */
    size_t n_bytes = sizing_envelope_bytes(request->route.correlation.n_bytes) +
                     (request->subscriber ? RESULT_INPUT_BYTES : 0);
    if (!outbox_reserve(queue->core->outbox, n_bytes, sizing_answer_room(&queue->sizing, UINT16_MAX))) {
        refuse(queue, request, CODE_BUSY, OUTBOX_FULL);
        return;
    }
    struct entry *entry = find_place(queue, request) ? copy_request(request) : NULL;
    if (!entry) {
        char message[80];
        snprintf(message, sizeof message, "the queue is full (queue.max_waiting is %d)",
                 (int)queue->core->config.queue.max_waiting);
        outbox_release(queue->core->outbox, n_bytes);
        refuse(queue, request, CODE_BUSY, message);
        return;
    }
    entry->settings = settings;
    entry->digest = digest;
    entry->reserved_bytes = n_bytes;
    append(queue, entry);
}

void queue_admit(struct queue *queue, struct request *request, struct settings *settings)
{
    uint64_t digest = request->has_own_id ? payload_digest(request->payload) : 0;
    pthread_mutex_lock(&queue->lock);
    if (!request->has_own_id || !join(queue, &request->route, digest)) {
        const char *done = request->has_own_id
                               ? replay_cache_find(&queue->replays, &request->route,
                                                   replay_key(digest, settings), monotonic_ms())
                               : NULL;
        if (done)
            replay(queue, request, done);
        else if (queue->is_closed)
            refuse(queue, request, CODE_SHUTTING_DOWN, "the daemon is shutting down");
        else
            enqueue(queue, request, settings, digest);
    }
    pthread_mutex_unlock(&queue->lock);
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

static bool is_unwanted(const struct entry *entry, double now_ms)
{
    return entry->is_cancelled || now_ms >= entry->request.deadline_ms;
}

/* A prepared request can be larger than its place. Past what the plan allows for that, the others wait. */
struct request *queue_next_to_prepare(struct queue *queue, struct settings **settings)
{
    pthread_mutex_lock(&queue->lock);
    size_t place_bytes = queue->sizing.request_bytes + ROUTE_FREE_CORRELATION_BYTES, excess_bytes = 0;
    struct entry *best = NULL;
    for (struct entry *e = queue->first; e; e = e->next) {
        excess_bytes += e->stage == STAGE_PREPARED ? max_size(e->n_bytes, place_bytes) - place_bytes : 0;
        if (e->stage == STAGE_NEW && !e->earlier && !e->is_cancelled && e->settings->preparer.engine &&
            (!best || e->request.priority > best->request.priority))
            best = e;
    }
    if (excess_bytes > SIZING_PREPARED_BYTES)
        best = NULL;
    if (best) {
        best->stage = STAGE_PREPARING;
        *settings = best->settings;
    }
    pthread_mutex_unlock(&queue->lock);
    return (struct request *)best;
}

static void note_prepared(struct queue *queue, struct entry *entry)
{
    struct request *request = &entry->request;
    entry->stage = STAGE_PREPARED;
    request->priority = (int)request->generation.priority;
    if (request->generation.timeout_ms > 0)
        request->deadline_ms =
            fmin(request->deadline_ms, request->arrival_ms + (double)request->generation.timeout_ms);
    if (!request->subscriber) { /* whose final quotes it */
        free((char *)request->payload.text);
        request->payload = (struct slice){ 0 };
    }
    set_bytes(queue, entry,
              entry->correlation_room + request->payload.n_bytes + engine_prepared_bytes(request->prepared) +
                  (request->passages ? (size_t)request->task->max_passages * sizeof(struct passage) : 0));
}

void queue_end_preparing(struct queue *queue, struct request *request, const struct error *refusal)
{
    pthread_mutex_lock(&queue->lock);
    if (refusal)
        dismiss(queue, (struct entry *)request, request->refusal, refusal->text);
    else if (request->clears)
        finish(queue, &(struct result){ .request = request });
    else
        note_prepared(queue, (struct entry *)request);
    pthread_mutex_unlock(&queue->lock);
    wake_signal(queue->core->worker_fd);
}

static bool starts_before(const struct entry *a, const struct entry *b)
{
    if (a->request.priority != b->request.priority)
        return a->request.priority > b->request.priority;
    if (a->client->n_running != b->client->n_running)
        return a->client->n_running < b->client->n_running;
    return a->client->turn < b->client->turn;
}

struct request *queue_next_to_start(struct queue *queue, bool *streams)
{
    double now_ms = monotonic_ms();
    pthread_mutex_lock(&queue->lock);
    struct entry *best = NULL;
    for (struct entry *e = queue->first; e; e = e->next) {
        if (e->stage == STAGE_PREPARED && !is_unwanted(e, now_ms) && (!best || starts_before(e, best)))
            best = e;
    }
    size_t n_bytes = best ? sizing_answer_room(&queue->sizing, best->correlation_room) : 0;
    if (best && outbox_reserve(queue->core->outbox, n_bytes, 0)) {
        const struct request *request = &best->request;
        bool has_other_topic = request->route.response_topic[0] || request->subscriber;
        *streams = has_other_topic ? request->generation.stream_asked : request->generation.stream;
        best->reserved_bytes += n_bytes;
        set_stage(queue, best, STAGE_RUNNING);
    } else {
        best = NULL;
    }
    pthread_mutex_unlock(&queue->lock);
    return (struct request *)best;
}

void queue_put_back(struct queue *queue, struct request *request, bool sheds)
{
    struct entry *entry = (struct entry *)request;
    pthread_mutex_lock(&queue->lock);
    size_t n_bytes = sizing_answer_room(&queue->sizing, entry->correlation_room);
    outbox_release(queue->core->outbox, n_bytes);
    entry->reserved_bytes -= n_bytes;
    set_stage(queue, entry, STAGE_PREPARED);
    /* One that is being prepared may be the newest, and cannot be shed until it is done. */
    for (const struct entry *e = queue->first; e; e = e->next)
        sheds &= e->stage != STAGE_PREPARING;
    while (sheds && queue->load.n_waiting > (size_t)queue->core->config.queue.max_waiting)
        dismiss(queue, find_least_entitled(queue, NULL), CODE_BUSY,
                "the queue is full, and so is the KV pool");
    pthread_mutex_unlock(&queue->lock);
}

void queue_note_started(struct queue *queue, struct request *request)
{
    struct entry *entry = (struct entry *)request;
    pthread_mutex_lock(&queue->lock);
    set_bytes(queue, entry, entry->n_bytes - engine_prepared_bytes(request->prepared));
    pthread_mutex_unlock(&queue->lock);
    engine_prepared_free(request->prepared);
    request->prepared = NULL;
    wake_signal(queue->core->preparer_fd);
}

struct request *queue_end_unwanted(struct queue *queue, struct result *why)
{
    double now_ms = monotonic_ms();
    pthread_mutex_lock(&queue->lock);
    struct entry *e = queue->first;
    for (struct entry *next; e; e = next) {
        next = e->next;
        if (e->stage == STAGE_PREPARING || !is_unwanted(e, now_ms))
            continue;
        *why = (struct result){ .request = &e->request };
        if (e->is_cancelled)
            result_fail(why, CODE_CANCELLED, "the request was cancelled");
        else
            result_fail(why, CODE_EXPIRED, "the deadline of %.0f ms passed while the request was %s",
                        e->request.deadline_ms - e->request.arrival_ms,
                        e->stage == STAGE_RUNNING ? "running" : "waiting");
        if (e->stage == STAGE_RUNNING)
            break;
        finish(queue, why);
    }
    pthread_mutex_unlock(&queue->lock);
    return (struct request *)e;
}

uint64_t queue_post_token(struct queue *queue, struct request *request, uint32_t seq, bool is_thinking,
                          struct slice text, bool is_last)
{
    pthread_mutex_lock(&queue->lock);
    char *token = result_write_token(&request->route, queue->core->config.node, seq, is_thinking, text);
    uint64_t id = post(queue, request, REPLY_TOKEN, token, !is_last);
    pthread_mutex_unlock(&queue->lock);
    return id;
}

void queue_finish(struct queue *queue, const struct result *result)
{
    pthread_mutex_lock(&queue->lock);
    finish(queue, result);
    pthread_mutex_unlock(&queue->lock);
}

void queue_drain(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    while (queue->first)
        dismiss(queue, queue->first, CODE_SHUTTING_DOWN, "the daemon is shutting down");
    pthread_mutex_unlock(&queue->lock);
}

struct queue_load queue_load(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    struct queue_load load = queue->load;
    pthread_mutex_unlock(&queue->lock);
    return load;
}
