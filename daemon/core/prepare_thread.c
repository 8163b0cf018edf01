/* Preparing requests one by one, and watching the indexes that have failed. */
#include "daemon/core/prepare_thread.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/core/crashes.h"
#include "daemon/core/queue.h"
#include "daemon/util/wake.h"

#define CHECK_MS 1000 /* between tries of an index that has failed */
#define PATIENCE_MS 60000

struct prepare_thread {
    struct core *core;
    pthread_t thread;
    atomic_bool is_paused, is_stopped;
    _Atomic double busy_since_ms; /* 0 while it uses no preparer */
};

/* Returns whether one is still unusable. */
static bool check_indexes(struct core *core)
{
    struct settings *settings = core_hold_settings(core);
    struct error err;
    bool failed = settings->preparer.engine && preparer_check_indexes(&settings->preparer, &err);
    settings_release(settings);
    core_set_trouble(core, TROUBLE_DOCUMENTS, failed ? err.text : "");
    return failed;
}

static bool prepare_next(struct core *core, bool *has_trouble)
{
    struct settings *settings;
    struct request *request = queue_next_to_prepare(core->queue, &settings);
    if (!request)
        return false;
    struct error err;
    crashes_enter(core->crashes, PLACE_PREPARE, request->crash_key);
    bool failed = request_prepare(request, &settings->preparer, &err) != 0;
    bool ends = failed || request->clears;
    if (!ends) /* before the worker can have it too */
        crashes_leave(core->crashes, PLACE_PREPARE, false);
    *has_trouble |= failed && err.code == ERR_IO;
    queue_end_preparing(core->queue, request, failed ? &err : NULL);
    crashes_leave(core->crashes, PLACE_PREPARE, ends);
    return true;
}

static void *run(void *argument)
{
    struct prepare_thread *thread = argument;
    struct core *core = thread->core;
    pthread_setname_np(pthread_self(), "prepare");
    bool has_trouble = false;
    for (double check_ms = 0; !thread->is_stopped;) {
        /* Set before the flag is read, so that a pause either is seen here or sees this. */
        thread->busy_since_ms = monotonic_ms();
        bool is_paused = thread->is_paused, has_worked = !is_paused && prepare_next(core, &has_trouble);
        if (!is_paused && has_trouble && monotonic_ms() >= check_ms) {
            has_trouble = check_indexes(core);
            check_ms = monotonic_ms() + CHECK_MS;
        }
        thread->busy_since_ms = 0;
        if (thread->is_paused)
            wake_signal(core->worker_fd);
        if (!has_worked) {
            poll(&(struct pollfd){ core->preparer_fd, POLLIN, 0 }, 1, has_trouble ? CHECK_MS : -1);
            wake_clear(core->preparer_fd);
        }
    }
    return NULL;
}

int prepare_thread_start(struct prepare_thread **out, struct core *core, struct error *err)
{
    struct prepare_thread *thread = malloc(sizeof *thread);
    if (thread)
        *thread = (struct prepare_thread){ core, .is_paused = true };
    if (!thread || pthread_create(&thread->thread, NULL, run, thread) != 0) {
        free(thread);
        return error_set(err, ERR_MEMORY, "cannot start the thread that prepares requests");
    }
    *out = thread;
    return 0;
}

void prepare_thread_stop(struct prepare_thread *thread)
{
    if (!thread)
        return;
    thread->is_stopped = true;
    wake_signal(thread->core->preparer_fd);
    pthread_join(thread->thread, NULL);
    free(thread);
}

bool prepare_thread_pause(struct prepare_thread *thread)
{
    thread->is_paused = true;
    return thread->busy_since_ms == 0;
}

void prepare_thread_resume(struct prepare_thread *thread)
{
    if (atomic_exchange(&thread->is_paused, false))
        wake_signal(thread->core->preparer_fd);
}

bool prepare_thread_is_stuck(struct prepare_thread *thread)
{
    double since_ms = thread->busy_since_ms;
    return since_ms > 0 && monotonic_ms() - since_ms > PATIENCE_MS;
}
