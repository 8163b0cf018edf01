/* Whose turn it is in the queue: to be prepared, to start, to make way, and to end early. */
#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/core/entry.h"
#include "daemon/core/outbox.h"
#include "daemon/util/wake.h"

#define MAX_OVERTAKES 8     /* in a row, after which priority counts for nothing once */
#define MAX_INTERRUPTIONS 3 /* of one request, which starts again each time */

static bool is_unwanted(const struct entry *entry, double now_ms)
{
    return entry->is_cancelled || now_ms >= entry->request.deadline_ms;
}

/* A prepared request can be larger than its place. Past what the plan allows for that, the others wait. */
static bool has_room_to_prepare(const struct queue *queue)
{
    size_t excess_bytes = 0;
    bool has_prepared = false;
    for (const struct entry *e = queue->first; e; e = e->next) {
        const struct request *request = &e->request;
        size_t room = request->subscriber
                          ? request->payload.n_bytes + request->item.n_bytes + SIZING_JOB_BYTES
                          : queue->sizing.request_bytes + ROUTE_FREE_CORRELATION_BYTES;
        excess_bytes += e->stage != STAGE_NEW ? max_size(e->n_bytes, room) - room : 0;
        has_prepared |= e->stage == STAGE_PREPARED;
    }
    return excess_bytes <= SIZING_PREPARED_BYTES || !has_prepared;
}

/* Within a priority jobs go first, or a queue full of slow searches would keep an alarm from its start. */
static int preparing_rank(const struct entry *entry)
{
    return 2 * entry->request.priority + (entry->request.subscriber && !entry->request.subscriber->documents);
}

/* A suspect waits until no other request is in work, and then the others wait for it. */
static bool must_wait_for_others(const struct queue *queue, const struct entry *entry)
{
    for (const struct entry *e = queue->first; e; e = e->next) {
        if (e->stage != STAGE_NEW && e->stage != STAGE_FINISHED && (e->is_suspect || entry->is_suspect))
            return true;
    }
    return false;
}

struct request *queue_next_to_prepare(struct queue *queue, struct settings **settings)
{
    double now_ms = monotonic_ms();
    pthread_mutex_lock(&queue->lock);
    struct entry *best = NULL, *oldest = NULL;
    for (struct entry *e = has_room_to_prepare(queue) ? queue->first : NULL; e; e = e->next) {
        if (e->stage != STAGE_NEW || e->earlier || is_unwanted(e, now_ms) || !e->settings->preparer.engine)
            continue;
        oldest = oldest ? oldest : e;
        if (!best || e->is_suspect ||
            (preparing_rank(e) > preparing_rank(best) && queue->n_preparing_overtakes < MAX_OVERTAKES))
            best = e;
        if (e->is_suspect)
            break;
    }
    if (best && must_wait_for_others(queue, best))
        best = NULL;
    if (best) {
        queue->n_preparing_overtakes = best == oldest ? 0 : queue->n_preparing_overtakes + 1;
        best->stage = STAGE_PREPARING;
        *settings = best->settings;
    }
    pthread_mutex_unlock(&queue->lock);
    return (struct request *)best;
}

static bool is_alarm(const struct request *request)
{
    return request->subscriber && !task_is_command(request->subscriber);
}

static void note_prepared(struct queue *queue, struct entry *entry)
{
    struct request *request = &entry->request;
    entry->stage = STAGE_PREPARED;
    request->priority = (int)request->generation.priority;
    if (request->generation.timeout_ms > 0 && !is_alarm(request))
        request->deadline_ms = fmin(request->deadline_ms, request->arrival_ms - request->away_ms +
                                                              (double)request->generation.timeout_ms);
    size_t n_bytes = entry->n_bytes + (request->prepared ? engine_prepared_bytes(request->prepared) : 0) +
                     (request->passages ? (size_t)request->task->max_passages * sizeof(struct passage) : 0);
    if (!request->subscriber && !(request->task && request->task->history_ms > 0)) { /* else it is quoted */
        n_bytes -= request->payload.n_bytes;
        free((char *)request->payload.text);
        request->payload = (struct slice){ 0 };
    }
    queue->load.n_bytes += n_bytes - entry->n_bytes;
    entry->n_bytes = n_bytes;
}

void queue_end_preparing(struct queue *queue, struct request *request, const struct error *refusal)
{
    pthread_mutex_lock(&queue->lock);
    if (refusal)
        reply_dismiss(queue, (struct entry *)request, request->refusal, refusal->text);
    else if (request->clears)
        reply_finish(queue, &(struct result){ .request = request });
    else
        note_prepared(queue, (struct entry *)request);
    pthread_mutex_unlock(&queue->lock);
    wake_signal(queue->core->worker_fd);
}

/* Whether it should not wait for a running request to end: a job whose task has none running, and a request
 * that outranks all that run. With queue.parallel 1, callers have asked to go one by one. */
static bool is_urgent(const struct queue *queue, const struct entry *entry)
{
    const struct task *task = entry->request.subscriber;
    for (const struct entry *e = queue->first; e; e = e->next) {
        if (e != entry && e->stage == STAGE_RUNNING &&
            (task ? e->request.subscriber == task : e->request.priority >= entry->request.priority))
            return false;
    }
    return task || queue->core->config.queue.n_parallel > 1;
}

static bool starts_before(const struct entry *a, const struct entry *b, bool by_priority)
{
    if (by_priority && a->request.priority != b->request.priority)
        return a->request.priority > b->request.priority;
    if (a->client->n_running != b->client->n_running)
        return a->client->n_running < b->client->n_running;
    return a->client->turn < b->client->turn;
}

static struct entry *find_first_to_start(const struct queue *queue, bool by_priority, bool only_urgent)
{
    double now_ms = monotonic_ms();
    struct entry *best = NULL;
    for (struct entry *e = queue->first; e; e = e->next) {
        if (e->stage == STAGE_PREPARED && !is_unwanted(e, now_ms) &&
            (!best || starts_before(e, best, by_priority)) && (!only_urgent || is_urgent(queue, e)))
            best = e;
    }
    return best;
}

struct request *queue_next_to_start(struct queue *queue, bool only_urgent, bool *streams)
{
    pthread_mutex_lock(&queue->lock);
    struct entry *best =
        find_first_to_start(queue, only_urgent || queue->n_overtakes < MAX_OVERTAKES, only_urgent);
    size_t n_bytes = best ? sizing_answer_room(&queue->sizing, best->correlation_room) : 0;
    if (best && outbox_reserve(queue->core->outbox, n_bytes, 0)) {
        const struct request *request = &best->request;
        bool has_other_topic = request->route.response_topic[0] || request->subscriber;
        *streams = has_other_topic ? request->generation.stream_asked : request->generation.stream;
        best->reserved_bytes += n_bytes;
        entry_set_stage(queue, best, STAGE_RUNNING);
    } else {
        best = NULL;
    }
    pthread_mutex_unlock(&queue->lock);
    return (struct request *)best;
}

/* An alarm may wait for as long as its task allows; its timeout is only for running. */
void queue_note_started(struct queue *queue, struct request *request)
{
    struct entry *entry = (struct entry *)request;
    pthread_mutex_lock(&queue->lock);
    entry->start_ms = monotonic_ms();
    if (is_alarm(request))
        request->deadline_ms =
            entry->start_ms + task_timeout_ms(request->subscriber, &entry->settings->config);
    bool overtakes = false;
    for (const struct entry *e = queue->first; e; e = e->next)
        overtakes |= e->stage == STAGE_PREPARED && e->request.priority < request->priority;
    queue->n_overtakes = overtakes ? queue->n_overtakes + 1 : 0;
    pthread_mutex_unlock(&queue->lock);
    wake_signal(queue->core->preparer_fd);
}

struct request *queue_find_victim(struct queue *queue, const struct request *urgent)
{
    pthread_mutex_lock(&queue->lock);
    struct entry *victim = NULL;
    for (struct entry *e = is_urgent(queue, (const struct entry *)urgent) ? queue->first : NULL; e;
         e = e->next) {
        bool yields =
            e->request.subscriber ? urgent->subscriber && e->request.priority < urgent->priority : true;
        if (e->stage == STAGE_RUNNING && &e->request != urgent && yields &&
            e->n_interruptions < MAX_INTERRUPTIONS && (!victim || e->start_ms > victim->start_ms))
            victim = e;
    }
    if (victim)
        victim->n_interruptions++;
    pthread_mutex_unlock(&queue->lock);
    return (struct request *)victim;
}

void queue_put_back(struct queue *queue, struct request *request, bool sheds)
{
    struct entry *entry = (struct entry *)request;
    pthread_mutex_lock(&queue->lock);
    size_t n_bytes = sizing_answer_room(&queue->sizing, entry->correlation_room), n_waiting = 0;
    outbox_release(queue->core->outbox, n_bytes);
    entry->reserved_bytes -= n_bytes;
    entry_set_stage(queue, entry, STAGE_PREPARED);
    if (is_alarm(request))
        request->deadline_ms = request->arrival_ms + (double)request->subscriber->max_age_ms;
    for (const struct entry *e = queue->first; e; e = e->next) {
        n_waiting += !e->request.subscriber && e->stage != STAGE_RUNNING;
        sheds &= e->stage != STAGE_PREPARING; /* it may be the newest, and cannot be shed yet */
    }
    for (; sheds && n_waiting > (size_t)queue->core->config.queue.max_waiting; n_waiting--)
        reply_dismiss(queue, entry_least_entitled(queue, NULL), CODE_BUSY,
                      "the queue is full, and so is the KV pool");
    pthread_mutex_unlock(&queue->lock);
}

static void explain_end(const struct entry *entry, struct result *why)
{
    const struct request *request = &entry->request;
    if (entry->is_cancelled)
        result_fail(why, CODE_CANCELLED, "the request was cancelled");
    else if (request->away_ms > fmax(0, request->deadline_ms - request->arrival_ms) &&
             entry->stage != STAGE_RUNNING)
        result_fail(why, CODE_EXPIRED,
                    "the request may have waited past its timeout while slmd was away or the link stalled");
    else
        result_fail(why, CODE_EXPIRED, "the deadline of %.0f ms passed while the request was %s",
                    request->deadline_ms - request->arrival_ms,
                    entry->stage == STAGE_RUNNING ? "running" : "waiting");
}

struct request *queue_end_unwanted(struct queue *queue, struct result *why)
{
    double now_ms = monotonic_ms();
    pthread_mutex_lock(&queue->lock);
    struct entry *e = queue->first;
    while (e) {
        if (e->stage == STAGE_PREPARING || e->stage == STAGE_FINISHED || !is_unwanted(e, now_ms)) {
            e = e->next;
            continue;
        }
        *why = (struct result){ .request = &e->request };
        explain_end(e, why);
        if (e->stage == STAGE_RUNNING)
            break;
        reply_finish(queue, why);
        e = queue->first; /* later ones may have left with it */
    }
    pthread_mutex_unlock(&queue->lock);
    return (struct request *)e;
}
