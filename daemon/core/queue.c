/* The request queue: a list in order of arrival, short enough to be searched for each decision. */
#include "daemon/core/queue.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

static size_t slot_bytes(size_t max_request_bytes)
{
    return round_up(sizeof(struct request) + max_request_bytes + ROUTE_FREE_CORRELATION_BYTES, 64);
}

size_t queue_size(size_t n_slots, size_t max_request_bytes)
{
    return n_slots * (slot_bytes(max_request_bytes) + sizeof(struct share));
}

int queue_open(struct queue *queue, size_t n_slots, size_t max_request_bytes, struct error *err)
{
    *queue = (struct queue){ .slot_bytes = slot_bytes(max_request_bytes), .n_slots = n_slots };
    queue->slots = malloc(n_slots * queue->slot_bytes);
    queue->shares = calloc(n_slots, sizeof *queue->shares);
    return queue->slots && queue->shares ? 0 : error_set(err, ERR_MEMORY, "out of memory for the queue");
}

void queue_close(struct queue *queue)
{
    free(queue->slots);
    free(queue->shares);
    *queue = (struct queue){ 0 };
}

static size_t correlation_room(const struct route *route)
{
    return max_size(route->n_correlation_bytes, ROUTE_FREE_CORRELATION_BYTES);
}

size_t queue_request_size(const struct route *route, struct slice payload)
{
    return payload.n_bytes + correlation_room(route) - ROUTE_FREE_CORRELATION_BYTES;
}

static bool has_same_name(const struct request *request, const struct route *route)
{
    return strcmp(request->route.id, route->id) == 0 && strcmp(request->route.client, route->client) == 0;
}

static void set_route(struct request *request, const struct route *route)
{
    request->route = *route;
    request->route.input = request->payload;
    if (route->correlation)
        request->route.correlation =
            memcpy(request->data + request->payload.n_bytes, route->correlation, route->n_correlation_bytes);
}

/* The slot freed last comes first, which keeps the resident part of the queue small. */
static struct request *take_slot(struct queue *queue)
{
    struct request *slot = queue->unused;
    if (slot)
        queue->unused = slot->next;
    else if (queue->n_touched < queue->n_slots)
        slot = (struct request *)(queue->slots + queue->n_touched++ * queue->slot_bytes);
    return slot;
}

static struct share *find_share(const struct queue *queue, const char *client)
{
    for (const struct request *r = queue->first; r; r = r->next) {
        if (strcmp(r->route.client, client) == 0)
            return r->share;
    }
    return NULL;
}

/* A client that had no request joins the rotation at its end. */
static struct share *take_share(struct queue *queue, const char *client)
{
    struct share *share = find_share(queue, client);
    if (share)
        return share;
    for (share = queue->shares; share->n_waiting + share->n_running > 0;)
        share++;
    share->turn = ++queue->last_turn;
    return share;
}

struct request *queue_add(struct queue *queue, const struct route *route, struct slice payload)
{
    assert(sizeof(struct request) + payload.n_bytes + correlation_room(route) <= queue->slot_bytes);
    struct request *request = take_slot(queue);
    if (!request)
        return NULL;
    *request = (struct request){ .correlation_room = correlation_room(route) };
    request->payload =
        (struct slice){ memcpy(request->data, payload.text, payload.n_bytes), payload.n_bytes };
    set_route(request, route);
    request->share = take_share(queue, route->client);
    request->share->n_waiting++;

    struct request **end = &queue->first;
    for (; *end; end = &(*end)->next) {
        if (has_same_name(*end, route))
            request->earlier = *end;
    }
    *end = request;
    return request;
}

void queue_remove(struct queue *queue, struct request *request)
{
    for (struct request **link = &queue->first; *link;) {
        if ((*link)->earlier == request)
            (*link)->earlier = request->earlier;
        if (*link == request)
            *link = request->next;
        else
            link = &(*link)->next;
    }
    if (request->state == REQUEST_RUNNING) {
        request->share->n_running--;
        request->share->turn = ++queue->last_turn;
    } else {
        request->share->n_waiting--;
    }
    if (queue->held == request)
        queue->held = NULL;
    request->next = queue->unused;
    queue->unused = request;
}

void queue_set_running(struct request *request, bool running)
{
    assert(running != (request->state == REQUEST_RUNNING));
    request->state = running ? REQUEST_RUNNING : REQUEST_WAITING;
    request->share->n_running += running ? 1 : -1;
    request->share->n_waiting -= running ? 1 : -1;
}

bool queue_join(struct queue *queue, const struct route *route, struct slice payload)
{
    for (struct request *r = queue->first; r; r = r->next) {
        if (r->cancelled || r->route.subscriber != route->subscriber || !has_same_name(r, route) ||
            r->payload.n_bytes != payload.n_bytes || route->n_correlation_bytes > r->correlation_room ||
            memcmp(r->payload.text, payload.text, payload.n_bytes) != 0)
            continue;
        set_route(r, route);
        return true;
    }
    return false;
}

void queue_cancel(struct queue *queue, const struct route *route)
{
    for (struct request *r = queue->first; r; r = r->next)
        r->cancelled = r->cancelled || has_same_name(r, route);
}

size_t queue_count(const struct queue *queue, enum request_state state)
{
    size_t count = 0;
    for (const struct request *r = queue->first; r; r = r->next)
        count += r->state == state;
    return count;
}

struct request *queue_next_to_read(const struct queue *queue)
{
    struct request *r = queue->first;
    while (r &&
           (r->state != REQUEST_NEW || r->earlier || (queue->deferred && r->settings == queue->deferred)))
        r = r->next;
    return r;
}

static bool starts_before(const struct request *a, const struct request *b)
{
    if (a->priority != b->priority)
        return a->priority > b->priority;
    if (a->share->n_running != b->share->n_running)
        return a->share->n_running < b->share->n_running;
    return a->share->turn < b->share->turn;
}

struct request *queue_next_to_start(const struct queue *queue)
{
    struct request *best = NULL;
    for (struct request *r = queue->first; r; r = r->next) {
        if (r->state == REQUEST_WAITING && (!best || starts_before(r, best)))
            best = r;
    }
    return best;
}

/* Whether a request has no better right to stay than an older one. */
static bool leaves_before(const struct request *newer, const struct request *older)
{
    if (newer->share->n_waiting != older->share->n_waiting)
        return newer->share->n_waiting > older->share->n_waiting;
    return newer->priority <= older->priority;
}

struct request *queue_next_to_shed(const struct queue *queue)
{
    struct request *worst = NULL;
    for (struct request *r = queue->first; r; r = r->next) {
        if (r->state != REQUEST_RUNNING && (!worst || leaves_before(r, worst)))
            worst = r;
    }
    return worst;
}

/* A place changes hands if that evens the shares out, or if it is wanted more urgently and they get no less
 * even. So no priority takes a place from a client that has fewer. `share` is NULL if the newcomer has none.
 */
static bool yields(const struct request *request, const struct share *share, int priority)
{
    size_t n_theirs = request->share->n_waiting, n_own = share ? share->n_waiting : 0;
    if (n_theirs > n_own + 1)
        return true;
    return priority > request->priority && (n_theirs > n_own || request->share == share);
}

struct request *queue_find_displaced(const struct queue *queue, const char *client, int priority)
{
    const struct share *share = find_share(queue, client);
    struct request *worst = NULL;
    for (struct request *r = queue->first; r; r = r->next) {
        if (r->state != REQUEST_RUNNING && r != queue->held && yields(r, share, priority) &&
            (!worst || leaves_before(r, worst)))
            worst = r;
    }
    return worst;
}

struct request *queue_next_unwanted(const struct queue *queue, double now_ms)
{
    struct request *r = queue->first;
    while (r && !r->cancelled && now_ms < r->deadline_ms)
        r = r->next;
    return r;
}
