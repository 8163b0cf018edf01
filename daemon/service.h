/* What the daemon's threads share. paho's threads put requests in the queue (intake), the worker turns them
 * into letters in the outbox, and the main thread publishes those (link). paho holds its own lock during
 * callbacks, which take this one, so nobody calls paho while holding this one. */
#ifndef SLMD_SERVICE_H
#define SLMD_SERVICE_H

#include <pthread.h>

#include "daemon/bounds.h"
#include "daemon/json_pool.h"
#include "daemon/outbox.h"
#include "daemon/queue.h"
#include "daemon/stats.h"
#include "daemon/store.h"
#include "daemon/watchdog.h"

enum phase {
    PHASE_LOADING, /* requests are accepted, and wait */
    PHASE_SERVING,
    PHASE_STOPPING, /* requests are refused */
    PHASE_STOPPED,  /* and every accepted one has its final in the outbox */
};

struct service {
    const struct config *config;
    const struct bounds *bounds;
    const struct engine_info *info;
    char boot_id[17]; /* new at every start */
    double start_ms;
    int wake_fd; /* wakes the main thread */
    struct watchdog *watchdog;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t work;  /* wakes the worker; on the monotonic clock */
    enum phase phase;
    struct error failure; /* what stopped the service; ERR_NONE if it was asked to stop */
    double ready_ms;      /* from the start until it could answer; 0 before that */
    struct queue queue;
    struct outbox outbox;
    struct store store;
    struct json_pool reply_pool;
    struct stats stats;
    double next_drop_log_ms;
};

/* Call service_close whatever the outcome. */
int service_open(struct service *service, const struct config *config, const struct bounds *bounds,
                 const struct engine_info *info, struct error *err);
void service_close(struct service *service);
void service_lock(struct service *service);
void service_unlock(struct service *service);

/* These two take the lock themselves. */
enum phase service_phase(struct service *service);
/* Starts the shutdown, if it has not begun. `failure` is NULL for an orderly one. */
void service_stop(struct service *service, const struct error *failure);

#endif
