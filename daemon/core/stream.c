/* From the engine's events to stream messages and the final. */
#include "daemon/core/stream.h"

#include <string.h>

#include "base/util.h"
#include "daemon/request/result.h"
#include "daemon/util/system.h"

/* Over all streams. Hosted brokers discard what exceeds 100 publishes a second, and each wakes three threads.
 */
#define STREAM_MESSAGES_PER_S 50

size_t response_buffer_bytes(const struct bounds *bounds)
{
    return bounds->n_passages * sizeof(struct passage) + 2 * bounds->answer_bytes; /* text and thoughts */
}

void response_init(struct response *response, struct service *service, char *buffer)
{
    char *text = buffer + service->bounds->n_passages * sizeof(struct passage);
    *response = (struct response){ .service = service,
                                   .passages = (struct passage *)buffer,
                                   .text.text = text,
                                   .thinking.text = text + service->bounds->answer_bytes };
}

void response_begin(struct response *response, struct request *request, const struct question *question)
{
    const struct generation *settings = &question->settings;
    response_init(response, response->service, (char *)response->passages);
    response->request = request;
    response->is_json = settings->schema != NULL;
    response->warnings = question->warnings;
    response->seed = settings->seed;
    response->start_ms = monotonic_ms();
    bool has_other_topic = request->route.response_topic[0] || request->route.subscriber;
    response->streams = has_other_topic ? settings->stream_asked : settings->stream;
    for (; response->n_passages < question->n_passages; response->n_passages++)
        response->passages[response->n_passages] = question->passages[response->n_passages];
}

static void append(struct channel *channel, const char *text, size_t n_bytes)
{
    if (n_bytes > 0)
        memcpy(channel->text + channel->n_bytes, text, n_bytes);
    channel->n_bytes += n_bytes;
}

static void record(struct response *response, const struct engine_event *event)
{
    size_t limit_bytes = response->service->bounds->answer_bytes;
    response->n_spelt_bytes += reply_spelt_bytes(event->text, event->n_text_bytes) +
                               reply_spelt_bytes(event->thinking, event->n_thinking_bytes);
    response->n_spelt_bytes += response->is_json ? event->n_text_bytes : 0;
    response->is_full = response->n_spelt_bytes > limit_bytes;
    if (response->is_full) {
        warnings_add(&response->warnings, "the answer was ended at its limit of %zu bytes", limit_bytes);
        return;
    }
    append(&response->thinking, event->thinking, event->n_thinking_bytes);
    append(&response->text, event->text, event->n_text_bytes);
}

/* Sends all that is new as one message. What finds no room stays for the next. */
static void stream(struct response *response, struct channel *channel)
{
    struct service *service = response->service;
    struct slice news = { channel->text + channel->n_streamed_bytes,
                          channel->n_bytes - channel->n_streamed_bytes };
    if (news.n_bytes == 0)
        return;
    uint64_t ticket = reply_token(service, &response->request->route, response->n_stream_messages,
                                  channel == &response->thinking, news);
    if (ticket == 0)
        return;
    channel->n_streamed_bytes = channel->n_bytes;
    response->last_tickets[response->n_stream_messages++ % 2] = ticket;
    size_t n_running = queue_count(&service->queue, REQUEST_RUNNING);
    response->next_stream_ms = monotonic_ms() + (double)n_running * 1e3 / STREAM_MESSAGES_PER_S;
}

/* Text gathers while two messages are still on their way. Not one: paho's sender can miss a wake-up, and then
 * sleeps until the next publish. */
static bool link_keeps_up(const struct response *response)
{
    uint64_t second_last = response->last_tickets[response->n_stream_messages % 2];
    return monotonic_ms() >= response->next_stream_ms &&
           !outbox_find(&response->service->outbox, second_last);
}

static const char *finish_reason(const struct response *response, const struct engine_event *event)
{
    if (event->finish == FINISH_TOOL_CALLS)
        return "tool_calls";
    return event->finish == FINISH_STOP && !response->is_full ? "stop" : "length";
}

/* Text may end anywhere, but JSON that is cut off is no answer. */
static bool has_lost_json(const struct response *response, const struct engine_event *event)
{
    size_t n_bytes = response->n_spelt_bytes + findings_write_calls(event->calls, event->n_calls, NULL);
    return (response->is_json && response->is_full) ||
           (event->n_calls > 0 && n_bytes > response->service->bounds->answer_bytes);
}

static size_t count_fitting_confidences(struct response *response, const struct engine_event *event)
{
    size_t n_bytes = 0;
    for (size_t i = 0; i < event->n_confidences; i++) {
        const char *pointer = event->confidences[i].pointer;
        n_bytes += reply_spelt_bytes(pointer, strlen(pointer));
        if (n_bytes > FINDINGS_POINTER_BYTES) {
            warnings_add(&response->warnings, "confidence is given for the first %zu fields only", i);
            return i;
        }
    }
    return event->n_confidences;
}

static void finish(struct response *response, const struct engine_event *event)
{
    struct service *service = response->service;
    struct request *request = response->request;
    struct outcome outcome = {
        .text = { response->text.text, response->text.n_bytes },
        .thinking = { response->thinking.text, response->thinking.n_bytes },
        .warnings = &response->warnings,
        .finish_reason = finish_reason(response, event),
        .task = request->task,
        .seed = response->seed,
        .sample = { response->first_token_ms - request->arrival_ms, event->usage },
        .queue_ms = response->start_ms - request->arrival_ms,
        .total_ms = monotonic_ms() - request->arrival_ms,
        .is_outdated = request->settings && request->settings != service->settings,
        .is_json = response->is_json,
        .calls = event->calls,
        .n_calls = event->n_calls,
        .confidences = event->confidences,
        .n_confidences = count_fitting_confidences(response, event),
        .passages = response->passages,
        .n_passages = response->n_passages,
    };
    if (event->call_fault)
        warnings_add(&response->warnings, "not a valid tool call: %s", event->call_fault);
    stats_add_tokens(&service->stats, &event->usage);
    if (event->finish == FINISH_FAILED)
        reply_error(service, &request->route, CODE_INTERNAL, event->failure, &outcome);
    else if (response->end_message)
        reply_error(service, &request->route, response->end_code, response->end_message, &outcome);
    else if (has_lost_json(response, event))
        reply_error(service, &request->route, CODE_TOO_LARGE, "the JSON answer exceeds max_answer_bytes",
                    &outcome);
    else
        reply_done(service, &request->route, &outcome);
    queue_remove(&service->queue, request);
    response->request = NULL;
}

void response_on_event(const struct engine_event *event)
{
    struct response *response = event->user;
    struct service *service = response->service;
    bool is_last = event->finish != FINISH_NONE;
    /* Not the wall clock: the threads that a letter wakes may run first, and they count their own time. */
    double start_cpu_ms = system_thread_cpu_ms();
    if (response->first_token_ms == 0)
        response->first_token_ms = monotonic_ms();
    record(response, event);

    service_lock(service);
    if (is_last)
        outbox_redeem(&service->outbox, response->request->promised_bytes);
    if (response->streams && (is_last || link_keeps_up(response))) {
        stream(response, &response->thinking);
        stream(response, &response->text);
    }
    if (is_last)
        finish(response, event);
    service->stats.publish_ms += system_thread_cpu_ms() - start_cpu_ms;
    service_unlock(service);
}
