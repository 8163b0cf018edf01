/* Setting up the shared parts, and the daemon's own state behind its lock. */
#include "daemon/core/core.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/core/backlog.h"
#include "daemon/core/crashes.h"
#include "daemon/core/outbox.h"
#include "daemon/core/queue.h"
#include "daemon/core/stats.h"
#include "daemon/core/watchdog.h"
#include "daemon/util/system.h"
#include "daemon/util/wake.h"

struct locked_state {
    pthread_mutex_t lock;
    struct state state;
    struct settings *settings;
};

int core_open(struct core *core, struct settings *settings, const struct sizing *sizing, double start_ms,
              struct error *err)
{
    *core = (struct core){
        .start_ms = start_ms, .main_fd = wake_open(), .worker_fd = wake_open(), .preparer_fd = wake_open()
    };
    snprintf(core->boot_id, sizeof core->boot_id, "%016" PRIx64, system_random());
    if (core->main_fd < 0 || core->worker_fd < 0 || core->preparer_fd < 0)
        return error_set(err, ERR_IO, "eventfd: %s", strerror(errno));
    if (config_load(&core->config, NULL, err) || config_keep_fixed(&core->config, &settings->config, err))
        return -1;
    core->state = malloc(sizeof *core->state);
    core->stats = stats_new();
    core->outbox = outbox_new(core);
    core->queue = queue_new(core);
    if (!core->state || !core->stats || !core->outbox || !core->queue)
        return error_set(err, ERR_MEMORY, "out of memory");
    *core->state = (struct locked_state){ .lock = PTHREAD_MUTEX_INITIALIZER };
    core_set_settings(core, settings);
    core_set_model(core, engine_info(settings->preparer.engine), sizing);
    if (backlog_open(&core->backlog, core, err))
        return -1;
    core->crashes = crashes_open(core->config.state.directory);
    if (crashes_has_barred(core->crashes))
        core_set_trouble(core, TROUBLE_CRASH, "an input that crashes slmd gets an error until the next stop");
    return 0;
}

void core_close(struct core *core)
{
    watchdog_stop(core->watchdog);
    backlog_close(core->backlog);
    crashes_close(core->crashes);
    core->backlog = NULL;
    queue_free(core->queue);
    outbox_free(core->outbox);
    free(core->stats);
    free(core->state);
    config_free(&core->config);
    close(core->main_fd);
    close(core->worker_fd);
    close(core->preparer_fd);
}

static struct state *lock(struct core *core)
{
    pthread_mutex_lock(&core->state->lock);
    return &core->state->state;
}

static void unlock(struct core *core)
{
    pthread_mutex_unlock(&core->state->lock);
}

/* The main thread then publishes the status and the info anew. */
static void unlock_changed(struct core *core)
{
    core->state->state.n_changes++;
    unlock(core);
    wake_signal(core->main_fd);
}

void core_read_state(struct core *core, struct state *copy)
{
    *copy = *lock(core);
    unlock(core);
    copy->info.model_name = copy->model_name;
    copy->info.quantization = copy->quantization;
}

enum phase core_phase(struct core *core)
{
    enum phase phase = lock(core)->phase;
    unlock(core);
    return phase;
}

void core_advance(struct core *core, enum phase from, enum phase to)
{
    size_t heap_bytes = system_heap_bytes();
    heap_bytes -= min_size(heap_bytes, queue_load(core->queue).n_bytes);
    struct state *state = lock(core);
    if (state->phase == from)
        state->phase = to;
    if (to == PHASE_SERVING && state->ready_ms == 0)
        state->ready_ms = monotonic_ms() - core->start_ms;
    state->max_heap_bytes = heap_bytes + state->sizing.heap_bytes;
    unlock(core);
    wake_signal(core->main_fd);
}

void core_stop(struct core *core, const struct error *failure)
{
    queue_close(core->queue);
    struct state *state = lock(core);
    if (state->phase < PHASE_STOPPING) {
        state->phase = PHASE_STOPPING;
        state->failure = failure ? *failure : (struct error){ 0 };
    }
    unlock(core);
    wake_signal(core->worker_fd);
    wake_signal(core->main_fd);
}

void core_set_trouble(struct core *core, enum trouble trouble, const char *text)
{
    struct state *state = lock(core);
    bool is_new = strncmp(state->troubles[trouble], text, sizeof state->troubles[trouble] - 1) != 0;
    snprintf(state->troubles[trouble], sizeof state->troubles[trouble], "%s", text);
    (is_new ? unlock_changed : unlock)(core);
}

void core_set_model(struct core *core, const struct engine_info *info, const struct sizing *sizing)
{
    queue_set_sizing(core->queue, sizing);
    struct state *state = lock(core);
    state->info = *info;
    state->sizing = *sizing;
    snprintf(state->model_name, sizeof state->model_name, "%s", info->model_name);
    snprintf(state->quantization, sizeof state->quantization, "%s", info->quantization);
    state->model_sha256[0] = '\0';
    unlock_changed(core);
}

void core_set_model_hash(struct core *core, const char *sha256)
{
    struct state *state = lock(core);
    bool is_new = strcmp(state->model_sha256, sha256) != 0;
    snprintf(state->model_sha256, sizeof state->model_sha256, "%s", sha256);
    (is_new ? unlock_changed : unlock)(core);
}

struct settings *core_hold_settings(struct core *core)
{
    lock(core);
    struct settings *settings = core->state->settings;
    settings->n_users++;
    unlock(core);
    return settings;
}

void core_set_settings(struct core *core, struct settings *settings)
{
    stats_set_tasks(core->stats, settings->config.tasks);
    lock(core);
    core->state->settings = settings;
    unlock_changed(core);
    backlog_wake(core->backlog);
}

void core_ask_reload(struct core *core)
{
    lock(core)->is_reload_asked = true;
    unlock(core);
    wake_signal(core->worker_fd);
}

bool core_wants_reload(struct core *core)
{
    bool is_asked = lock(core)->is_reload_asked;
    unlock(core);
    return is_asked;
}

void core_begin_reload(struct core *core)
{
    struct state *state = lock(core);
    state->is_reload_asked = false;
    state->is_reloading = true;
    unlock(core);
}

void core_end_reload(struct core *core, const struct error *failure)
{
    struct state *state = lock(core);
    state->is_reloading = false;
    state->n_reloads += !failure;
    snprintf(state->troubles[TROUBLE_RELOAD], sizeof state->troubles[0], "%s", failure ? failure->text : "");
    unlock_changed(core);
}
