/* The worker's round: end what is no longer wanted, read what is new, start what there is room for, and take
 * one step of the engine. No other thread removes a request that is running or that this one has picked last,
 * so it may use those unlocked. */
#include "daemon/core/worker.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "daemon/core/loading.h"
#include "daemon/core/stream.h"
#include "daemon/core/warm.h"

#define READING_MS 50      /* in one round, so that a flood of large requests cannot stall the streams */
#define OUTBOX_POLL_MS 50  /* while requests wait for room in the outbox */
#define IDLE_CHECK_MS 5000 /* between looks at the model file */

struct worker {
    struct service *service;
    struct stage *stage;
    pthread_t thread;
    struct reload reload;
    struct model_hash *hash;
    size_t n_cold_prompts; /* of the newest edition, still to be warmed */
    char *buffers;
    struct response responses[ENGINE_MAX_PARALLEL];
    size_t n_responses;
    uint64_t n_started;
    double step_ms;
};

/* For the listener, which the engine calls on the worker's thread. */
static _Thread_local const struct model_watch *model;

/* The response to that request; for NULL, an unused one. */
static struct response *find_response(struct worker *worker, const struct request *request)
{
    for (size_t i = 0; i < worker->n_responses; i++) {
        if (worker->responses[i].request == request)
            return &worker->responses[i];
    }
    return NULL;
}

static size_t count_running(const struct worker *worker)
{
    size_t count = 0;
    for (size_t i = 0; i < worker->n_responses; i++)
        count += worker->responses[i].request != NULL;
    return count;
}

static size_t count_prefilling(const struct worker *worker)
{
    size_t count = 0;
    for (size_t i = 0; i < worker->n_responses; i++)
        count += worker->responses[i].request && worker->responses[i].first_token_ms == 0;
    return count;
}

/* The first and last events so far. Either may leave more of the KV pool: a prompt that is complete is
 * shared.
 */
static uint64_t count_milestones(const struct worker *worker)
{
    return 2 * worker->n_started - count_running(worker) - count_prefilling(worker);
}

static struct request *pick(struct worker *worker, struct request *(*choose)(const struct queue *queue))
{
    service_lock(worker->service);
    struct request *request = choose(&worker->service->queue);
    worker->service->queue.held = request;
    service_unlock(worker->service);
    return request;
}

static void let_go(struct service *service)
{
    service_lock(service);
    service->queue.held = NULL;
    service_unlock(service);
}

/* Ends a request, whether it runs or not. `question` may be NULL. */
static void end_with_error(struct worker *worker, struct request *request, enum reply_code code,
                           const char *message, const struct question *question)
{
    struct service *service = worker->service;
    struct response *response = find_response(worker, request);
    if (response) {
        response->end_code = code;
        response->end_message = message;
        engine_cancel(worker->stage->engine, response->job);
        return;
    }
    service_lock(service);
    reply_dismiss(service, request, code, message, question);
    service_unlock(service);
}

static void end_unwanted(struct worker *worker)
{
    for (;;) {
        service_lock(worker->service);
        struct request *request = queue_next_unwanted(&worker->service->queue, monotonic_ms());
        worker->service->queue.held = request;
        bool cancelled = request && request->cancelled;
        service_unlock(worker->service);
        if (!request)
            return;
        char message[96] = "the request was cancelled";
        if (!cancelled)
            snprintf(message, sizeof message, "the deadline of %.0f ms passed while the request was %s",
                     request->deadline_ms - request->arrival_ms,
                     request->state == REQUEST_RUNNING ? "running" : "waiting");
        end_with_error(worker, request, cancelled ? CODE_CANCELLED : CODE_EXPIRED, message, NULL);
    }
}

static int translate_request(struct worker *worker, const struct request *request, struct translation *out,
                             struct error *err)
{
    service_lock(worker->service); /* a retry may be rewriting the route */
    struct route route = request->route;
    service_unlock(worker->service);
    struct source source = { request->payload, route.client, route.subscriber,
                             .topic = route.subscriber ? route.input_topic : NULL };
    return translate(&edition_find(worker->stage->edition, request->settings)->translator, &source, out, err);
}

static void refuse(struct worker *worker, struct request *request, const struct translation *translation,
                   const struct error *err)
{
    end_with_error(worker, request, translation_refusal(translation, err), err->text, &translation->question);
}

static void read_request(struct worker *worker, struct request *request)
{
    struct translation translation;
    struct error err;
    if (translate_request(worker, request, &translation, &err) ||
        engine_validate(worker->stage->engine, &translation.request, &err)) {
        refuse(worker, request, &translation, &err);
        return;
    }
    const struct generation *settings = &translation.question.settings;
    service_lock(worker->service);
    request->state = REQUEST_WAITING;
    request->task = translation.question.task;
    request->priority = (int)settings->priority;
    if (settings->timeout_ms > 0)
        request->deadline_ms = fmin(request->deadline_ms, request->arrival_ms + (double)settings->timeout_ms);
    service_unlock(worker->service);
}

static void read_new(struct worker *worker)
{
    double end_ms = monotonic_ms() + READING_MS;
    for (struct request *request; monotonic_ms() < end_ms && (request = pick(worker, queue_next_to_read));)
        read_request(worker, request);
}

/* Makes the request a running one, with room in the outbox for its answer, or makes it wait again. */
static bool set_running(struct service *service, struct request *request, bool running)
{
    size_t n_bytes = outbox_answer_bytes(request->correlation_room, service->bounds->final_bytes);
    if (running && !outbox_promise(&service->outbox, n_bytes, 0))
        return false;
    if (!running)
        outbox_redeem(&service->outbox, n_bytes);
    request->promised_bytes = running ? request->promised_bytes + n_bytes : request->promised_bytes - n_bytes;
    queue_set_running(request, running);
    return true;
}

/* Nothing that a pass has computed goes out unless the model file was still the same after it. The next round
 * then ends the service. */
static void on_event(const struct engine_event *event)
{
    struct error changed;
    struct response *response = event->user;
    if (model_watch_check(model, &changed) == 0) {
        response_on_event(event);
    } else if (event->finish != FINISH_NONE) {
        response->end_code = CODE_SHUTTING_DOWN;
        response->end_message = "the model file was changed, and the daemon has to restart";
        response_on_event(&(struct engine_event){ .user = response,
                                                  .text = "",
                                                  .thinking = "",
                                                  .finish = FINISH_CANCELLED,
                                                  .usage = event->usage });
    }
}

/* False if the request has to go on waiting. */
static bool start(struct worker *worker, struct request *request, struct response *response)
{
    struct service *service = worker->service;
    struct translation translation;
    struct error err;
    if (translate_request(worker, request, &translation, &err)) { /* its documents have changed */
        refuse(worker, request, &translation, &err);
        return true;
    }
    service_lock(service);
    bool has_room = set_running(service, request, true);
    if (has_room)
        response_begin(response, request, &translation.question);
    service_unlock(service);
    if (!has_room)
        return false;
    translation.request.user = response;
    if (engine_submit(worker->stage->engine, &translation.request, on_event, &response->job, &err) == 0) {
        worker->n_started++;
        return true;
    }

    response->request = NULL;
    if (err.code != ERR_BUSY) {
        refuse(worker, request, &translation, &err);
        return true;
    }
    service_lock(service);
    set_running(service, request, false);
    service_unlock(service);
    request->next_try = count_milestones(worker) + 1;
    return false;
}

/* The slots of requests that the KV pool has no room to run must not lengthen the queue. */
static void shed_surplus(struct service *service)
{
    service_lock(service);
    const struct queue *queue = &service->queue;
    size_t n_waiting = queue_count(queue, REQUEST_NEW) + queue_count(queue, REQUEST_WAITING);
    for (; n_waiting > (size_t)service->config->queue.max_waiting; n_waiting--)
        reply_dismiss(service, queue_next_to_shed(queue), CODE_BUSY,
                      "the queue is full, and so is the KV pool", NULL);
    service_unlock(service);
}

/* Until the next milestone, trying it again would only tokenize it. */
static bool lacks_kv_room(const struct worker *worker, const struct request *request)
{
    return request->next_try > count_milestones(worker);
}

/* Strictly in order: a request that does not fit yet is not overtaken by smaller ones. */
static void start_waiting(struct worker *worker)
{
    for (struct response *response; (response = find_response(worker, NULL));) {
        struct request *request = pick(worker, queue_next_to_start);
        if (!request)
            return;
        if (!lacks_kv_room(worker, request) && start(worker, request, response))
            continue;
        if (lacks_kv_room(worker, request) && count_prefilling(worker) == 0)
            shed_surplus(worker->service);
        return;
    }
}

static void step(struct worker *worker)
{
    double start_ms = monotonic_ms();
    engine_step(worker->stage->engine);
    worker->step_ms += monotonic_ms() - start_ms;
    for (struct response *response = worker->responses; response < worker->responses + worker->n_responses;
         response++) {
        if (response->request && response->is_full)
            engine_cancel(worker->stage->engine, response->job);
    }
}

/* Sleeps while nothing is running and nothing is new. Returns whether to go on. */
static bool await_work(struct worker *worker, bool was_idle)
{
    struct service *service = worker->service;
    service_lock(service);
    service->stats.kv_used_bytes = engine_kv_used_bytes(worker->stage->engine);
    service->stats.step_ms = worker->step_ms;
    if (was_idle && service->phase == PHASE_SERVING && !queue_next_to_read(&service->queue) &&
        (!service->reload.is_asked || worker->reload.is_switching)) {
        double until_ms =
            monotonic_ms() +
            fmin(service->queue.first || worker->reload.is_switching ? OUTBOX_POLL_MS : IDLE_CHECK_MS,
                 watchdog_round_ms(service->watchdog));
        struct timespec until = { (time_t)(until_ms / 1e3), (long)(fmod(until_ms, 1e3) * 1e6) };
        pthread_cond_timedwait(&service->work, &service->lock, &until);
    }
    bool serving = service->phase == PHASE_SERVING;
    service_unlock(service);
    return serving;
}

/* The bounds may have changed with the model. */
static int make_responses(struct worker *worker, struct error *err)
{
    size_t n_bytes = response_buffer_bytes(worker->service->bounds);
    worker->buffers = malloc(worker->n_responses * n_bytes);
    if (!worker->buffers)
        return error_set(err, ERR_MEMORY, "out of memory for the worker");
    for (size_t i = 0; i < worker->n_responses; i++)
        response_init(&worker->responses[i], worker->service, worker->buffers + i * n_bytes);
    return 0;
}

static int tend_reload(struct worker *worker, struct error *err)
{
    enum reload_news news = reload_tend(&worker->reload);
    if (news == RELOAD_APPLIED)
        worker->n_cold_prompts = warm_count_prompts(&worker->stage->edition->translator);
    if (worker->reload.is_switching)
        worker->n_cold_prompts = 0;
    if (news != RELOAD_SWITCH_DUE)
        return 0;
    free(worker->buffers);
    worker->buffers = NULL;
    if (loading_switch(&worker->reload, &worker->hash, err) || make_responses(worker, err))
        return -1;
    loading_finish(worker->service);
    return 0;
}

/* Only while nothing else is to be done: the cache is a matter of speed alone. */
static bool warm_next(struct worker *worker)
{
    service_lock(worker->service);
    bool is_due = worker->n_cold_prompts > 0 && !worker->service->queue.first;
    service_unlock(worker->service);
    if (is_due)
        warm_prompt(worker->service, &worker->stage->edition->translator, --worker->n_cold_prompts);
    return is_due;
}

static int serve(struct worker *worker, struct error *err)
{
    for (bool was_idle = false; await_work(worker, was_idle);) {
        watchdog_note_round(worker->service->watchdog);
        if (model_watch_check(model, err) || tend_reload(worker, err))
            return -1;
        if (service_phase(worker->service) != PHASE_SERVING)
            break;
        read_new(worker);
        end_unwanted(worker);
        start_waiting(worker);
        let_go(worker->service);
        if (count_running(worker) > 0) {
            step(worker);
            was_idle = false;
        } else {
            was_idle = !warm_next(worker);
        }
    }
    return 0;
}

static struct request *oldest(const struct queue *queue)
{
    return queue->first;
}

static void *run(void *argument)
{
    struct worker *worker = argument;
    struct service *service = worker->service;
    struct error err;
    pthread_setname_np(pthread_self(), "worker");
    model = &worker->stage->watch;
    bool failed = loading_start(service, worker->stage, &worker->hash, &err) || make_responses(worker, &err);
    if (!failed)
        loading_finish(service);
    if (failed || serve(worker, &err))
        service_stop(service, &err);
    for (struct request *request; (request = pick(worker, oldest));)
        end_with_error(worker, request, CODE_SHUTTING_DOWN, "the daemon is shutting down", NULL);
    model_hash_stop(worker->hash);
    service_advance(service, PHASE_STOPPING, PHASE_STOPPED);
    return NULL;
}

int worker_start(struct worker **out, struct service *service, struct stage *stage, struct error *err)
{
    struct worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return error_set(err, ERR_MEMORY, "out of memory for the worker");
    worker->service = worker->reload.service = service;
    worker->stage = worker->reload.stage = stage;
    worker->n_responses = (size_t)service->config->queue.n_parallel;
    int code = pthread_create(&worker->thread, NULL, run, worker);
    if (code) {
        free(worker);
        return error_set(err, ERR_MEMORY, "cannot start a thread: %s", strerror(code));
    }
    *out = worker;
    return 0;
}

void worker_join(struct worker *worker)
{
    if (!worker)
        return;
    pthread_join(worker->thread, NULL);
    model_watch_close(&worker->reload.watch);
    free(worker->buffers);
    free(worker);
}
