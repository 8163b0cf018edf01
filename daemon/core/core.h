/* What the daemon's threads share. paho's thread admits requests to the queue and jobs to the backlog, which
 * passes them on to the queue. One thread prepares them, the worker runs them and puts replies in the outbox,
 * and the main thread publishes those. Each part keeps its state private and takes its own lock. Locks are
 * taken in the order queue, outbox, backlog, and then the counters or the state. */
#ifndef SLMD_CORE_CORE_H
#define SLMD_CORE_CORE_H

#include <stdatomic.h>

#include "daemon/request/prepare.h"
#include "daemon/request/sizing.h"

/* Nothing here changes after core_open. */
struct core {
    struct config config; /* only for the keys that a reload does not change */
    char boot_id[17];     /* new at every start */
    double start_ms;
    int main_fd, worker_fd, preparer_fd; /* each wakes that thread */
    struct queue *queue;
    struct backlog *backlog;
    struct crashes *crashes;
    struct outbox *outbox;
    struct stats *stats;
    struct watchdog *watchdog;
    struct locked_state *state;
};

/* One reading of the configuration. A request is answered under the settings that accepted it, so earlier
 * ones live on beside the newest until they have no user left. */
struct settings {
    struct config config;
    struct preparer preparer; /* zeroed while they wait for their engine */
    uint64_t number;
    atomic_size_t n_users;
    struct settings *older;
};

enum phase {
    PHASE_LOADING, /* requests are accepted, and wait */
    PHASE_SERVING,
    PHASE_STOPPING, /* requests are refused */
    PHASE_STOPPED,  /* and every accepted one has its final in the outbox */
};

/* What an operator should know of, though the daemon goes on serving. */
enum trouble {
    TROUBLE_RELOAD,
    TROUBLE_DOCUMENTS,
    TROUBLE_SUBSCRIPTION,
    TROUBLE_REFUSAL,
    TROUBLE_QUOTA,
    TROUBLE_TEXTFILE,
    TROUBLE_STATE,
    TROUBLE_SLOW_DISK,
    TROUBLE_LOSS,
    TROUBLE_GROWTH,
    TROUBLE_CRASH,
    N_TROUBLES
};

struct state {
    enum phase phase;
    struct error failure;    /* what stopped the daemon; ERR_NONE if it was asked to stop */
    double ready_ms;         /* from the start until it could answer; 0 before that */
    struct engine_info info; /* its texts are those below, or static */
    char model_name[128], quantization[16];
    char model_sha256[65]; /* empty until it is known */
    struct sizing sizing;
    size_t max_heap_bytes; /* more than this in use is a leak */
    bool is_reload_asked, is_reloading;
    uint64_t n_reloads;
    char troubles[N_TROUBLES][512]; /* each a sentence, or empty */
    uint64_t n_changes;             /* of the settings, the model, its hash, the reloads and the troubles */
};

/* Call core_close whatever the outcome. */
int core_open(struct core *core, struct settings *settings, const struct sizing *sizing, double start_ms,
              struct error *err);
void core_close(struct core *core);

void core_read_state(struct core *core, struct state *copy);
enum phase core_phase(struct core *core);
/* Sets the phase, if it is `from`. On PHASE_SERVING all that serving needs must be allocated. */
void core_advance(struct core *core, enum phase from, enum phase to);
/* Starts the shutdown, if it has not begun. `failure` is NULL for an orderly one. */
void core_stop(struct core *core, const struct error *failure);
/* An empty text ends the trouble. */
void core_set_trouble(struct core *core, enum trouble trouble, const char *text);
void core_set_model(struct core *core, const struct engine_info *info, const struct sizing *sizing);
void core_set_model_hash(struct core *core, const char *sha256);

/* The settings that new requests get, with one more user until settings_release. */
struct settings *core_hold_settings(struct core *core);
void core_set_settings(struct core *core, struct settings *settings);

static inline void settings_release(struct settings *settings)
{
    settings->n_users--;
}

void core_ask_reload(struct core *core);
/* Whether one has been asked for since the last core_begin_reload. */
bool core_wants_reload(struct core *core);
void core_begin_reload(struct core *core);
/* `failure` is NULL after a success. */
void core_end_reload(struct core *core, const struct error *failure);

#endif
