/* The worker's round: reload if that is asked for, end what is no longer wanted, start what there is room
 * for, and take one step of the engine. */
#include "daemon/core/worker.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/core/backlog.h"
#include "daemon/core/crashes.h"
#include "daemon/core/prepare_thread.h"
#include "daemon/core/reload.h"
#include "daemon/core/stats.h"
#include "daemon/core/stream.h"
#include "daemon/core/watchdog.h"
#include "daemon/util/wake.h"

#define BUSY_POLL_MS 50   /* while requests wait for room in the outbox, or a reload for earlier requests */
#define IDLE_POLL_MS 5000 /* between looks at the model file */

struct worker {
    struct core *core;
    struct runtime *runtime;
    pthread_t thread;
    struct prepare_thread *preparer;
    struct reload reload;
    struct stream streams[ENGINE_MAX_PARALLEL + 1], *streams_end;
    bool has_checked_pass, is_pass_sound;
};

/* For the listener, which the engine calls on the worker's thread. */
static _Thread_local struct worker *self;

/* The stream of that request; for NULL, an unused one. */
static struct stream *find_stream(struct worker *worker, const struct request *request)
{
    for (struct stream *stream = worker->streams; stream < worker->streams_end; stream++) {
        if (stream->result.request == request)
            return stream;
    }
    return NULL;
}

static size_t place_of(const struct worker *worker, const struct stream *stream)
{
    return PLACE_FIRST_STREAM + (size_t)(stream - worker->streams);
}

static bool is_any_prefilling(struct worker *worker)
{
    for (struct stream *stream = worker->streams; stream < worker->streams_end; stream++) {
        if (stream->result.request && stream->result.first_token_ms == 0)
            return true;
    }
    return false;
}

/* Nothing that a pass has computed goes out unless the model file was still the same after it. The next round
 * then stops the daemon. */
static void on_event(const struct engine_event *event)
{
    struct stream *stream = event->user;
    struct error changed;
    if (stream->is_interrupted)
        return;
    if (!self->has_checked_pass)
        self->is_pass_sound = model_file_check(self->runtime->file, &changed) == 0;
    self->has_checked_pass = true;
    if (self->is_pass_sound) {
        stream_add_event(stream, event);
    } else if (event->finish != FINISH_NONE) {
        result_fail(&stream->result, CODE_SHUTTING_DOWN,
                    "the model file was changed, and the daemon has to restart");
        stream_add_event(stream, &(struct engine_event){ .finish = FINISH_CANCELLED, .usage = event->usage });
    }
    if (event->finish != FINISH_NONE)
        crashes_leave(self->core->crashes, place_of(self, stream), true);
}

static void end_running(struct worker *worker, struct stream *stream, enum result_code code,
                        const char *message)
{
    result_fail(&stream->result, code, "%s", message);
    engine_cancel(worker->runtime->engine, stream->job);
}

static void end_unwanted(struct worker *worker)
{
    struct result why;
    for (struct request *request; (request = queue_end_unwanted(worker->core->queue, &why));)
        end_running(worker, find_stream(worker, request), why.code, why.message);
}

/* The request waits again. It will give the same text, since the same request always does. */
static void interrupt(struct worker *worker, struct stream *stream)
{
    struct request *request = stream->result.request;
    stream->is_interrupted = true;
    engine_cancel(worker->runtime->engine, stream->job);
    result_close(&stream->result);
    crashes_leave(worker->core->crashes, place_of(worker, stream), false);
    queue_put_back(worker->core->queue, request, false);
}

/* A prompt that is complete is shared, so only when none is being computed is it clear that the KV pool stays
 * full. */
static bool start(struct worker *worker, struct stream *stream, struct request *request, bool is_extra)
{
    struct queue *queue = worker->core->queue;
    struct engine *engine = worker->runtime->engine;
    struct error err;
    crashes_enter(worker->core->crashes, place_of(worker, stream), request->crash_key);
    bool failed = result_open(&stream->result, request, engine_info(engine),
                              worker->runtime->sizing.answer_bytes, &err);
    while (!failed && engine_start(engine, request->prepared, on_event, stream, &stream->job, &err)) {
        struct request *victim = queue_find_victim(queue, request);
        if (victim)
            interrupt(worker, find_stream(worker, victim));
        failed = !victim;
    }
    if (!failed) {
        queue_note_started(queue, request);
        return true;
    }
    result_close(&stream->result);
    crashes_leave(worker->core->crashes, place_of(worker, stream), false);
    queue_put_back(queue, request, !is_extra && !is_any_prefilling(worker));
    return false;
}

/* A request that does not fit yet is overtaken only by an urgent one, which may also run beyond
 * queue.parallel. */
static void start_waiting(struct worker *worker)
{
    struct core *core = worker->core;
    bool is_blocked = false;
    for (struct stream *stream; (stream = find_stream(worker, NULL));) {
        *stream = (struct stream){ .core = core };
        bool only_urgent =
            is_blocked || queue_load(core->queue).n_running >= (size_t)core->config.queue.n_parallel;
        struct request *request = queue_next_to_start(core->queue, only_urgent, &stream->sends_tokens);
        if (!request)
            return;
        if (start(worker, stream, request, only_urgent))
            continue;
        if (only_urgent)
            return;
        is_blocked = true;
    }
}

static void step(struct worker *worker)
{
    double start_ms = monotonic_ms();
    worker->has_checked_pass = false;
    engine_step(worker->runtime->engine);
    stats_add(worker->core->stats, COUNT_STEP_MS, monotonic_ms() - start_ms);
    for (struct stream *stream = worker->streams; stream < worker->streams_end; stream++) {
        if (stream->result.request && stream->result.is_full)
            engine_cancel(worker->runtime->engine, stream->job);
    }
}

static int reload_if_due(struct worker *worker, struct error *err)
{
    if (reload_is_due(&worker->reload)) {
        if (!prepare_thread_pause(worker->preparer))
            return 0;
        if (reload_advance(&worker->reload, err))
            return -1;
    }
    if (core_phase(worker->core) == PHASE_SERVING)
        prepare_thread_resume(worker->preparer);
    return 0;
}

static void wait_for_work(struct worker *worker, bool is_busy)
{
    double timeout_ms =
        fmin(is_busy ? BUSY_POLL_MS : IDLE_POLL_MS, watchdog_round_ms(worker->core->watchdog));
    poll(&(struct pollfd){ worker->core->worker_fd, POLLIN, 0 }, 1, (int)timeout_ms);
    wake_clear(worker->core->worker_fd);
}

static int serve(struct worker *worker, struct error *err)
{
    struct core *core = worker->core;
    struct runtime *runtime = worker->runtime;
    for (;;) {
        if (!prepare_thread_is_stuck(worker->preparer))
            watchdog_note_round(core->watchdog);
        if (model_file_check(runtime->file, err) || reload_if_due(worker, err))
            return -1;
        if (core_phase(core) != PHASE_SERVING)
            return 0;
        core_set_model_hash(core, model_file_sha256(runtime->file));
        end_unwanted(worker);
        start_waiting(worker);
        stats_set(core->stats, COUNT_KV_USED_BYTES, (double)engine_kv_used_bytes(runtime->engine));
        struct queue_load load = queue_load(core->queue);
        if (load.n_running > 0)
            step(worker);
        else if (load.n_waiting > 0 || !runtime_warm_next(runtime, core)) /* the cache is only for speed */
            wait_for_work(worker, load.n_waiting > 0 || runtime->settings->older);
    }
}

static void *run(void *argument)
{
    struct worker *worker = self = argument;
    struct core *core = worker->core;
    struct error err;
    pthread_setname_np(pthread_self(), "worker");
    if (prepare_thread_start(&worker->preparer, core, &err) || runtime_load(worker->runtime, core, &err) ||
        serve(worker, &err))
        core_stop(core, &err);
    worker->has_checked_pass = false;
    for (struct stream *stream = worker->streams; stream < worker->streams_end; stream++) {
        const struct request *request = stream->result.request;
        if (request && request->subscriber)
            interrupt(worker, stream);
        else if (request)
            end_running(worker, stream, CODE_SHUTTING_DOWN, SHUTTING_DOWN);
    }
    prepare_thread_stop(worker->preparer);
    queue_drain(core->queue);
    backlog_drain(core->backlog);
    model_file_close(worker->reload.file);
    model_file_close(worker->runtime->file); /* its thread may signal this one */
    worker->runtime->file = NULL;
    core_advance(core, PHASE_STOPPING, PHASE_STOPPED);
    return NULL;
}

int worker_start(struct worker **out, struct core *core, struct runtime *runtime, struct error *err)
{
    struct worker *worker = malloc(sizeof *worker);
    if (worker)
        *worker = (struct worker){ core, runtime, .reload = { .core = core, .runtime = runtime },
                                   .streams_end = worker->streams + core->config.queue.n_parallel + 1 };
    if (!worker || pthread_create(&worker->thread, NULL, run, worker) != 0) {
        free(worker);
        return error_set(err, ERR_MEMORY, "cannot start the worker's thread");
    }
    *out = worker;
    return 0;
}

void worker_join(struct worker *worker)
{
    if (worker)
        pthread_join(worker->thread, NULL);
    free(worker);
}
