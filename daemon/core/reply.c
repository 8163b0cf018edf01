/* From the queue to the outbox: token messages, and finals in the order that each needs. */
#include <stdlib.h>

#include "base/util.h"
#include "daemon/core/backlog.h"
#include "daemon/core/entry.h"
#include "daemon/core/outbox.h"
#include "daemon/core/stats.h"
#include "daemon/util/log.h"
#include "daemon/util/system.h"
#include "daemon/util/wake.h"

/* Takes the payload. */
static uint64_t post(struct queue *queue, const struct request *request, enum reply_kind kind, char *payload,
                     bool must_fit)
{
    const struct route *route = &request->route;
    char topic[TOPIC_SIZE], error_topic[TOPIC_SIZE];
    route_reply_topic(request, &queue->core->config, kind, topic);
    struct outbox_entry reply = { .kind = kind == REPLY_TOKEN ? ENTRY_TOKEN : ENTRY_FINAL,
                                  .qos = kind != REPLY_TOKEN,
                                  .retained = route_retains(request, kind),
                                  .topic = topic,
                                  .payload = payload,
                                  .correlation = route->correlation,
                                  .request_id = route->id };
    if (request->subscriber && kind != REPLY_TOKEN) {
        reply.task = route->client;
        reply.job = request->job;
    }
    if (request->subscriber && kind == REPLY_DONE) {
        route_reply_topic(request, &queue->core->config, REPLY_ERROR, error_topic);
        reply.error_topic = strcmp(error_topic, topic) != 0 ? error_topic : NULL;
        reply.deadline_ms =
            task_is_command(request->subscriber) && !request->clears ? request->deadline_ms : 0;
    }
    uint64_t id = outbox_add(queue->core->outbox, &reply, must_fit);
    if (id == 0 && kind != REPLY_TOKEN) {
        stats_add(queue->core->stats, COUNT_DROPPED, 1);
        if (reply.task)
            backlog_count_loss(queue->core->backlog, reply.task, reply.job);
        backlog_end_job(queue->core->backlog, reply.job);
        log_seldom(&queue->next_drop_log_ms,
                   "requests arrive faster than they can be refused; some get no reply");
    }
    return id;
}

uint64_t queue_post_token(struct queue *queue, struct request *request, uint32_t seq, bool is_thinking,
                          struct slice text, bool is_last)
{
    pthread_mutex_lock(&queue->lock);
    char *token = result_write_token(&request->route, queue->core->config.node, seq, is_thinking, text);
    uint64_t id = post(queue, request, REPLY_TOKEN, token, !is_last);
    pthread_mutex_unlock(&queue->lock);
    return id;
}

static void keep_history(struct queue *queue, const struct task *task, const struct result *result)
{
    const struct request *request = result->request;
    bool is_error = result_kind(result) == REPLY_ERROR, has_calls = request->generation.tools != NULL;
    struct history_entry entry = {
        .time_ms = system_unix_ms(),
        .task = task->name,
        .id = request->route.id,
        .revision = request->revision,
        .topic = request->topic,
        .input = request->payload,
        .item = request->item,
        .kind = is_error                     ? result_code_name(result->code)
                : has_calls                  ? "tool_calls"
                : request->generation.schema ? "json"
                                             : "text",
        .answer = is_error    ? slice_of(result->message)
                  : has_calls ? slice_of(result->calls)
                              : (struct slice){ result->text.text, result->text.n_bytes },
        .certainty = is_error ? -1 : result->certainty,
        .is_doubtful = result->is_doubtful,
    };
    entry.until_ms = entry.time_ms + task->history_ms;
    backlog_add_history(queue->core->backlog, &entry);
}

/* Other settings may give another answer. */
static uint64_t replay_key(uint64_t digest, const struct settings *settings)
{
    return digest + settings->number;
}

static void post_final(struct queue *queue, struct entry *entry)
{
    post(queue, &entry->request, entry->kind, entry->final, false);
    entry->final = NULL;
    entry_remove(queue, entry);
}

/* The jobs of one topic run side by side, but their finals leave in the order of arrival. */
static void post_in_order(struct queue *queue, const struct client *topic)
{
    for (struct entry *e = queue->first, *next; e; e = next) {
        next = e->next;
        if (e->client == topic && e->stage != STAGE_FINISHED)
            return;
        if (e->client == topic)
            post_final(queue, e);
    }
}

void reply_finish(struct queue *queue, const struct result *result)
{
    struct entry *entry = (struct entry *)result->request;
    const struct request *request = &entry->request;
    const struct task *task = request->subscriber ? request->subscriber : request->task;
    entry->kind = result_kind(result);
    entry->final = result_write_final(result, queue->core->config.node);
    if (entry->final && request->has_own_id && entry->kind == REPLY_DONE)
        replay_cache_add(&queue->replays, &request->route, replay_key(entry->digest, entry->settings),
                         entry->final, monotonic_ms());
    stats_add_result(queue->core->stats, result);
    if (entry->kind == REPLY_ERROR && (result->code == CODE_EXPIRED || result->code == CODE_INTERNAL))
        backlog_note_unanswered(queue->core->backlog, request->job);
    if (task && task->history_ms > 0 && !request->clears)
        keep_history(queue, task, result);
    if (!request->subscriber) {
        post_final(queue, entry);
        return;
    }
    size_t n_bytes =
        min_size(entry->reserved_bytes, sizing_envelope_bytes(0) + (entry->final ? strlen(entry->final) : 0));
    outbox_release(queue->core->outbox, entry->reserved_bytes - n_bytes);
    entry->reserved_bytes = n_bytes;
    entry_set_stage(queue, entry, STAGE_FINISHED);
    wake_signal(queue->core->preparer_fd);
    post_in_order(queue, entry->client);
}

void queue_finish(struct queue *queue, const struct result *result)
{
    pthread_mutex_lock(&queue->lock);
    reply_finish(queue, result);
    pthread_mutex_unlock(&queue->lock);
}

void reply_dismiss(struct queue *queue, struct entry *entry, enum result_code code, const char *message)
{
    struct result result = { .request = &entry->request };
    result_fail(&result, code, "%s", message);
    reply_finish(queue, &result);
}

void reply_refuse(struct queue *queue, struct request *request, enum result_code code, const char *message)
{
    struct result result = { .request = request };
    result_fail(&result, code, "%s", message);
    stats_add_result(queue->core->stats, &result);
    post(queue, request, REPLY_ERROR, result_write_final(&result, queue->core->config.node), true);
}

void queue_refuse(struct queue *queue, struct request *request, enum result_code code, const char *message)
{
    pthread_mutex_lock(&queue->lock);
    reply_refuse(queue, request, code, message);
    pthread_mutex_unlock(&queue->lock);
}

bool reply_replay(struct queue *queue, struct request *request, uint64_t digest,
                  const struct settings *settings)
{
    const char *done =
        replay_cache_find(&queue->replays, &request->route, replay_key(digest, settings), monotonic_ms());
    if (!done)
        return false;
    size_t n_bytes = sizing_envelope_bytes(request->route.correlation.n_bytes) + strlen(done);
    char *payload;
    if (outbox_reserve(queue->core->outbox, 0, n_bytes) &&
        asprintf(&payload, "%.*s, \"replayed\": true}", (int)strlen(done) - 1, done) >= 0) {
        stats_add(queue->core->stats, COUNT_REPLAYED, 1);
        post(queue, request, REPLY_DONE, payload, false);
    } else {
        reply_refuse(queue, request, CODE_BUSY, OUTBOX_FULL);
    }
    return true;
}
