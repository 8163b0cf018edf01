/* From the engine's events to token messages and the final. */
#include "daemon/core/stream.h"

#include "base/util.h"
#include "daemon/core/outbox.h"
#include "daemon/core/stats.h"
#include "daemon/util/system.h"

/* Over all streams. Hosted brokers discard what exceeds 100 publishes a second, and each wakes three threads.
 */
#define MESSAGES_PER_S 50

/* Sends all that is new as one message. What finds no room stays for the next. */
static void send_new_text(struct stream *stream, bool is_thinking, bool is_last)
{
    struct queue *queue = stream->core->queue;
    struct request *request = stream->result.request;
    struct result_text all = is_thinking ? stream->result.thinking : stream->result.text;
    if (all.n_bytes <= request->n_streamed_bytes[is_thinking])
        return;
    struct slice text =
        slice_from((struct slice){ all.text, all.n_bytes }, request->n_streamed_bytes[is_thinking]);
    uint64_t id = queue_post_token(queue, request, request->n_token_messages, is_thinking, text, is_last);
    if (id == 0)
        return;
    request->n_streamed_bytes[is_thinking] = all.n_bytes;
    stream->last_ids[request->n_token_messages++ % 2] = id;
    stream->next_message_ms = monotonic_ms() + (double)queue_load(queue).n_running * 1e3 / MESSAGES_PER_S;
}

/* Text gathers while two messages are still on their way. Not one: paho's sender can miss a wake-up, and then
 * sleeps until the next publish. */
static bool broker_keeps_up(const struct stream *stream)
{
    return monotonic_ms() >= stream->next_message_ms &&
           !outbox_holds(stream->core->outbox,
                         stream->last_ids[stream->result.request->n_token_messages % 2]);
}

void stream_add_event(struct stream *stream, const struct engine_event *event)
{
    bool is_last = event->finish != FINISH_NONE;
    /* Not the wall clock: the threads that a message wakes may run first, and they count their own time. */
    double start_cpu_ms = system_thread_cpu_ms();
    result_add_event(&stream->result, event);
    if (stream->sends_tokens && (is_last || broker_keeps_up(stream))) {
        send_new_text(stream, true, is_last);
        send_new_text(stream, false, is_last);
    }
    if (is_last) {
        queue_finish(stream->core->queue, &stream->result);
        result_close(&stream->result);
    }
    stats_add(stream->core->stats, COUNT_PUBLISH_MS, system_thread_cpu_ms() - start_cpu_ms);
}
