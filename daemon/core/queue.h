/* The accepted requests, waiting and running, in a fixed number of slots. The caller does the locking. */
#ifndef SLMD_CORE_QUEUE_H
#define SLMD_CORE_QUEUE_H

#include "daemon/front/route.h"

enum request_state {
    REQUEST_NEW,     /* not read yet, so its own deadline is unknown, and its priority a first look */
    REQUEST_WAITING, /* valid */
    REQUEST_RUNNING,
};

/* What one client holds of the queue. */
struct share {
    size_t n_waiting, n_running; /* both 0 while this is unused */
    uint64_t turn;               /* its place in the rotation, lowest first */
};

/* A waiting request is kept as its payload and read again when it starts, since its tree is far larger. */
struct request {
    struct request *next;    /* in order of arrival */
    struct request *earlier; /* has the same client and id, and must end before this one is looked at */
    struct share *share;     /* its client's */
    enum request_state state;
    bool cancelled;
    uint64_t next_try; /* the KV pool has no room for it before the worker has counted so many events */
    int priority;
    const struct config *settings; /* that it was accepted under */
    const struct task *task;       /* or NULL; known once it is read */
    double arrival_ms, deadline_ms;
    size_t promised_bytes; /* of the outbox, for its replies */
    size_t correlation_room;
    struct route route;
    struct slice payload; /* does not change while the request lives */
    char data[];          /* the payload, then the Correlation Data */
};

struct queue {
    char *slots;
    size_t slot_bytes, n_slots;
    size_t n_touched; /* slots beyond these have never been used, and are not resident */
    struct request *first, *unused;
    const struct request *held;    /* the worker is using it without the lock, so it must stay */
    const struct config *deferred; /* requests with these settings are not read yet; or NULL */
    struct share *shares;          /* [n_slots] */
    uint64_t last_turn;
};

size_t queue_size(size_t n_slots, size_t max_request_bytes);
int queue_open(struct queue *queue, size_t n_slots, size_t max_request_bytes, struct error *err);
void queue_close(struct queue *queue);

/* What a request takes of max_request_bytes. */
size_t queue_request_size(const struct route *route, struct slice payload);
/* Copies both, which must not exceed max_request_bytes. NULL if every slot is taken. */
struct request *queue_add(struct queue *queue, const struct route *route, struct slice payload);
void queue_remove(struct queue *queue, struct request *request);
/* From waiting to running, or back. */
void queue_set_running(struct request *request, bool running);
/* If this is a retry of a living request, sends that one's replies the retry's way and returns true. */
bool queue_join(struct queue *queue, const struct route *route, struct slice payload);
/* Marks every request with that client and id. */
void queue_cancel(struct queue *queue, const struct route *route);

size_t queue_count(const struct queue *queue, enum request_state state);
/* Each of these returns NULL if there is none. */
struct request *queue_next_to_read(const struct queue *queue);
/* By priority; then of the client with the fewest running; then by the clients' turns; then by arrival. */
struct request *queue_next_to_start(const struct queue *queue);
/* Of the client with the most waiting, the newest of its lowest priority. */
struct request *queue_next_to_shed(const struct queue *queue);
/* The waiting request that has to leave a full queue for a newcomer with a better right to it. */
struct request *queue_find_displaced(const struct queue *queue, const char *client, int priority);
/* One that is cancelled or past its deadline. */
struct request *queue_next_unwanted(const struct queue *queue, double now_ms);

#endif
