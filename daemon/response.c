/* From the engine's events to stream messages and the final. */
#include "daemon/response.h"

#include <string.h>

#include "base/util.h"

/* Over all streams. Hosted brokers discard what exceeds 100 publishes a second. */
#define STREAM_MESSAGES_PER_S 80

void response_begin(struct response *response, struct request *request, const struct question *question)
{
    *response = (struct response){
        .service = response->service,
        .text = { .text = response->text.text },
        .thinking = { .text = response->thinking.text },
        .request = request,
        .warnings = question->warnings,
        .seed = question->settings.seed,
        .start_ms = monotonic_ms(),
        .streams = request->route.response_topic[0] ? question->stream_asked : question->settings.stream,
    };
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
    struct payload news = { channel->text + channel->n_streamed_bytes,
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

static void finish(struct response *response, const struct engine_event *event)
{
    struct service *service = response->service;
    struct request *request = response->request;
    struct outcome outcome = {
        .text = { response->text.text, response->text.n_bytes },
        .thinking = { response->thinking.text, response->thinking.n_bytes },
        .warnings = &response->warnings,
        .finish_reason = event->finish == FINISH_STOP && !response->is_full ? "stop" : "length",
        .seed = response->seed,
        .sample = { response->first_token_ms - request->arrival_ms, event->usage },
        .queue_ms = response->start_ms - request->arrival_ms,
        .total_ms = monotonic_ms() - request->arrival_ms,
    };
    stats_add_tokens(&service->stats, &event->usage);
    if (event->finish == FINISH_FAILED)
        reply_error(service, &request->route, CODE_INTERNAL, event->failure, &outcome);
    else if (response->end_message)
        reply_error(service, &request->route, response->end_code, response->end_message, &outcome);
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
    double start_ms = monotonic_ms();
    if (response->first_token_ms == 0)
        response->first_token_ms = start_ms;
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
    service->stats.publish_ms += monotonic_ms() - start_ms;
    service_unlock(service);
}
