/* What the daemon's threads share. paho's threads put requests in the queue (intake), the worker turns them
 * into letters in the outbox, and the main thread publishes those (link). paho holds its own lock during
 * callbacks, which take this one, so nobody calls paho while holding this one. */
#ifndef SLMD_CORE_SERVICE_H
#define SLMD_CORE_SERVICE_H

#include <pthread.h>

#include "daemon/core/outbox.h"
#include "daemon/core/queue.h"
#include "daemon/core/replay_cache.h"
#include "daemon/core/sizing.h"
#include "daemon/core/stats.h"
#include "daemon/core/watchdog.h"
#include "daemon/util/json_pool.h"

enum phase {
    PHASE_LOADING, /* requests are accepted, and wait */
    PHASE_SERVING,
    PHASE_STOPPING, /* requests are refused */
    PHASE_STOPPED,  /* and every accepted one has its final in the outbox */
};

/* The state of SIGHUP. */
struct reload_state {
    bool is_asked, is_running;
    uint64_t n_applied;
    struct error failure; /* of the last one, or ERR_NONE */
};

struct service {
    const struct config *config; /* only for the keys that a reload does not change */
    const struct bounds *bounds; /* changed by the main thread alone, while the worker waits for that */
    char boot_id[17];            /* new at every start */
    double start_ms;
    int wake_fd; /* wakes the main thread */
    struct watchdog *watchdog;

    /* Held while a message is admitted, and taken before `lock`. The worker changes `settings` under both. */
    pthread_mutex_t settings_lock;
    const struct config *settings; /* that new requests get */

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t work;  /* wakes the worker; on the monotonic clock */
    enum phase phase;
    struct error failure;           /* what stopped the service; ERR_NONE if it was asked to stop */
    double ready_ms;                /* from the start until it could answer; 0 before that */
    const struct engine_info *info; /* changed by the worker alone */
    char model_sha256[65];          /* empty until it is known */
    struct reload_state reload;
    uint64_t n_changes;               /* of the settings and of those three */
    const struct bounds *next_bounds; /* what the worker waits for, or NULL */
    struct queue queue;
    struct outbox outbox;
    struct store store;
    struct json_pool reply_pool;
    struct stats stats;
    double next_drop_log_ms;

    /* What `bounds` and `info` point to. They outlive an engine. */
    struct bounds own_bounds;
    struct engine_info own_info;
    char model_name[128], quantization[16];
};

/* Call service_close whatever the outcome. */
int service_open(struct service *service, const struct config *config, const struct bounds *bounds,
                 const struct engine_info *info, struct error *err);
void service_close(struct service *service);
void service_lock(struct service *service);
void service_unlock(struct service *service);
/* The caller of these two holds the lock. The first has `info` published anew. */
void service_note_change(struct service *service);
void service_set_info(struct service *service, const struct engine_info *info);

/* These take the lock themselves. */
enum phase service_phase(struct service *service);
/* Sets the phase, if it is `from`. */
void service_advance(struct service *service, enum phase from, enum phase to);
/* Starts the shutdown, if it has not begun. `failure` is NULL for an orderly one. */
void service_stop(struct service *service, const struct error *failure);
/* The worker's call for larger buffers, which returns when the main thread has answered it. */
void service_await_bounds(struct service *service, const struct bounds *bounds);
bool service_wants_bounds(struct service *service);
/* The answer, since only the main thread may move letters. If memory is short, it stops the service. */
void service_grant_bounds(struct service *service);

#endif
