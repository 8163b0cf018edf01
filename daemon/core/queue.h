/* The accepted requests, from their admission to their finals. Every request that is handed in gets exactly
 * one final, which the queue puts in the outbox. A thread may use a request that it has been given, until it
 * gives that back; its route, priority and deadline stay the queue's. */
#ifndef SLMD_CORE_QUEUE_H
#define SLMD_CORE_QUEUE_H

#include "daemon/core/core.h"
#include "daemon/request/result.h"

#define SHUTTING_DOWN "the daemon is shutting down"

/* NULL if there is no memory. */
struct queue *queue_new(struct core *core);
void queue_free(struct queue *queue);
void queue_set_sizing(struct queue *queue, const struct sizing *sizing);

/* Copies the request and queues it, or joins it to the one that it retries, or answers it at once. */
void queue_admit(struct queue *queue, struct request *request, struct settings *settings);
/* Likewise for a job of the backlog, which stays there if the queue has no room: then this returns false. The
 * queue takes only a few of each task and each topic. */
bool queue_add_job(struct queue *queue, struct request *request, struct settings *settings);
bool queue_wants_job(struct queue *queue, const struct task *task);
/* Each topic of a task takes turns as a client of its own, under this key. */
uint64_t queue_topic_key(const struct task *task, const char *topic);
/* Answers a request that is not to be admitted. */
void queue_refuse(struct queue *queue, struct request *request, enum result_code code, const char *message);
/* Marks every request with that client and id. */
void queue_cancel(struct queue *queue, const struct route *route);
/* From now on, newcomers are told `shutting_down`. */
void queue_close(struct queue *queue);

/* The most urgent request that is yet to be prepared, with its settings; or NULL. */
struct request *queue_next_to_prepare(struct queue *queue, struct settings **settings);
/* Gives it back. `refusal` is NULL after a success. */
void queue_end_preparing(struct queue *queue, struct request *request, const struct error *refusal);

/* Takes the prepared request whose turn it is, if the outbox has room for its answer; or NULL. The order is
 * by priority; then the client with the fewest running; then the clients' turns; then arrival. After a few
 * overtakes priority counts for nothing once, so nobody starves. An urgent request is one that should not
 * wait for a running one to end. */
struct request *queue_next_to_start(struct queue *queue, bool only_urgent, bool *streams);
/* The running request that is to make way for that one, if it is urgent; or NULL. */
struct request *queue_find_victim(struct queue *queue, const struct request *urgent);
/* Gives it back, since the engine has no room or it was interrupted. If waiting will not make any soon, the
 * places of requests that cannot run must not lengthen the queue, and `sheds` tells the surplus `busy`. */
void queue_put_back(struct queue *queue, struct request *request, bool sheds);
void queue_note_started(struct queue *queue, struct request *request);
/* Ends the waiting requests that are cancelled or past their deadlines. If one that runs is, returns it, and
 * makes *why its error. */
struct request *queue_end_unwanted(struct queue *queue, struct result *why);
/* Returns the id of the outbox's entry, or 0 if there is no room now. The last ones always have room. */
uint64_t queue_post_token(struct queue *queue, struct request *request, uint32_t seq, bool is_thinking,
                          struct slice text, bool is_last);
/* Posts the final of a running request, and frees that. */
void queue_finish(struct queue *queue, const struct result *result);
/* Tells all requests `shutting_down`, except the jobs that the backlog keeps for the next start. None may be
 * in a thread's hands. */
void queue_drain(struct queue *queue);

struct queue_load {
    size_t n_waiting, n_running, n_bytes;
};

struct queue_load queue_load(struct queue *queue);

#endif
