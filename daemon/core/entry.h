/* The inside of the queue, for queue.c, schedule.c and reply.c. Its lock covers all of it. */
#ifndef SLMD_CORE_ENTRY_H
#define SLMD_CORE_ENTRY_H

#include <pthread.h>

#include "daemon/core/queue.h"
#include "daemon/core/replay_cache.h"

enum stage { STAGE_NEW, STAGE_PREPARING, STAGE_PREPARED, STAGE_RUNNING, STAGE_FINISHED };

/* What one caller, or one topic of a task, holds of the queue. */
struct client {
    uint64_t key;
    size_t n_waiting, n_running; /* both 0 while this is unused */
    uint64_t turn;               /* its place in the rotation, lowest first */
};

struct entry {
    struct request request; /* owns its payload, item, topic and Correlation Data */
    struct entry *next;
    struct entry *earlier; /* has the same client and id, and must end before this one is looked at */
    struct client *client;
    struct settings *settings;
    enum stage stage;
    bool is_cancelled;
    bool is_suspect; /* of a crash, so it runs alone */
    int n_interruptions;
    double start_ms;
    uint64_t digest;         /* of the payload, with has_own_id */
    size_t n_bytes;          /* of the heap, beside the entry */
    size_t reserved_bytes;   /* of the outbox, for its replies */
    size_t correlation_room; /* that those allow for */
    enum reply_kind kind;    /* of the final, once it is finished */
    char *final;
};

struct queue {
    pthread_mutex_t lock;
    struct core *core;
    struct sizing sizing;
    struct entry *first;
    struct queue_load load;
    struct replay_cache replays;
    bool is_closed;
    uint64_t last_turn;
    int n_overtakes;           /* by priority, since one of a lower priority has started */
    int n_preparing_overtakes; /* since the oldest was prepared */
    double next_drop_log_ms;
    struct client clients[]; /* one for each entry that there can be */
};

void entry_set_stage(struct queue *queue, struct entry *entry, enum stage stage);
void entry_remove(struct queue *queue, struct entry *entry);
/* Of the caller with the most waiting, the newest of its lowest priority. With a newcomer, only one that has
 * to yield to that. NULL if there is none. */
struct entry *entry_least_entitled(const struct queue *queue, const struct request *newcomer);

/* Each of these ends a request: with its result, or with an error in or outside the queue. */
void reply_finish(struct queue *queue, const struct result *result);
void reply_dismiss(struct queue *queue, struct entry *entry, enum result_code code, const char *message);
void reply_refuse(struct queue *queue, struct request *request, enum result_code code, const char *message);
/* Returns whether the request was a retry of one that is done, and has been answered. */
bool reply_replay(struct queue *queue, struct request *request, uint64_t digest,
                  const struct settings *settings);

#define OUTBOX_FULL "too many replies are waiting for the broker"

#endif
