/* Writing replies. Their trees are made in a pool, so that no state of the heap can lose one. */
#include "daemon/core/reply.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/utf8.h"
#include "base/util.h"
#include "daemon/request/result.h"
#include "daemon/util/log.h"
#include "daemon/util/wake.h"

static const struct {
    const char *name;
    bool retryable; /* the same request may well succeed later, or on another node */
} codes[N_REPLY_CODES] = {
    [CODE_BAD_REQUEST] = { "bad_request", false },
    [CODE_TOO_LARGE] = { "too_large", false },
    [CODE_CONTEXT_OVERFLOW] = { "context_overflow", false },
    [CODE_UNKNOWN_TASK] = { "unknown_task", false },
    [CODE_FORBIDDEN_TOPIC] = { "forbidden_topic", false },
    [CODE_NO_SOURCES] = { "no_sources", false },
    [CODE_BUSY] = { "busy", true },
    [CODE_EXPIRED] = { "expired", true },
    [CODE_CANCELLED] = { "cancelled", false },
    [CODE_SHUTTING_DOWN] = { "shutting_down", true },
    [CODE_INTERNAL] = { "internal", true },
};

const char *reply_code_name(enum reply_code code)
{
    return codes[code].name;
}

size_t reply_spelt_bytes(const char *text, size_t n_bytes)
{
    size_t total = n_bytes;
    for (size_t i = 0; i < n_bytes; i++) {
        if (strchr("\"\\\b\f\n\r\t", text[i]))
            total += 1;
        else if ((unsigned char)text[i] < ' ')
            total += 5;
    }
    return total;
}

json_t *reply_label(const char *text)
{
    char clean[512];
    snprintf(clean, sizeof clean, "%s", text);
    size_t n_bytes = strlen(clean);
    for (size_t at = 0; (at += utf8_valid_bytes(clean + at, n_bytes - at)) < n_bytes;)
        clean[at] = '?';
    for (size_t i = 0; i < n_bytes; i++) {
        if ((unsigned char)clean[i] < ' ')
            clean[i] = '?';
    }
    return json_string(clean);
}

json_t *reply_figure(double value)
{
    return json_real(round(value * 10) / 10);
}

static json_t *text_value(struct slice text)
{
    return json_stringn(text.n_bytes ? text.text : "", text.n_bytes);
}

/* Enters the pool, which `post` leaves. */
static json_t *begin(struct service *service, const char *type, const char *id)
{
    json_pool_enter(&service->reply_pool);
    return json_pack("{ss ss}", "type", type, "id", id);
}

/* A letter whose payload the caller fills before it lets go of the lock; NULL if there is no room. */
static struct letter *add_letter(struct service *service, const struct route *route, enum reply_kind kind,
                                 size_t n_bytes)
{
    char topic[TOPIC_SIZE];
    route_reply_topic(route, service->config, kind, topic);
    struct mqtt_message message = {
        .topic = topic,
        .n_bytes = n_bytes,
        .qos = kind != REPLY_TOKEN,
        .correlation = route->correlation,
        .n_correlation_bytes = route->n_correlation_bytes,
    };
    struct letter *letter = outbox_add(&service->outbox, &message, route->id);
    if (letter)
        wake_signal(service->wake_fd);
    return letter;
}

/* The parsed answer or the calls: written unless text is NULL, and measured. */
static size_t write_result(const struct outcome *outcome, char *text)
{
    if (!outcome->is_json)
        return findings_write_calls(outcome->calls, outcome->n_calls, text);
    if (text)
        memcpy(text, outcome->text.text, outcome->text.n_bytes);
    return outcome->text.n_bytes;
}

/* The result of a done message is JSON text already, and goes in before the closing brace. */
static struct letter *post(struct service *service, const struct route *route, enum reply_kind kind,
                           const json_t *reply, const struct outcome *outcome)
{
    bool has_result = kind == REPLY_DONE && (outcome->is_json || outcome->n_calls > 0);
    const char *key = has_result && outcome->is_json ? ", \"json\": " : ", \"tool_calls\": ";
    size_t n_tree_bytes = json_dumpb(reply, NULL, 0, REPLY_JSON_FLAGS);
    size_t n_bytes = n_tree_bytes + (has_result ? strlen(key) + write_result(outcome, NULL) : 0);
    struct letter *letter = add_letter(service, route, kind, n_bytes);
    if (letter)
        json_dumpb(reply, letter_payload(letter), n_tree_bytes, REPLY_JSON_FLAGS);
    if (letter && has_result) {
        write_result(outcome, mempcpy(letter_payload(letter) + n_tree_bytes - 1, key, strlen(key)));
        letter_payload(letter)[n_bytes - 1] = '}';
    }
    json_pool_leave();
    return letter;
}

uint64_t reply_token(struct service *service, const struct route *route, uint32_t seq, bool is_thinking,
                     struct slice text)
{
    json_t *reply = begin(service, "token", route->id);
    if (route->via_pool) /* after a retry, two members may be streaming to one topic */
        json_object_set_new(reply, "node", json_string(service->config->node));
    json_object_set_new(reply, "seq", json_integer(seq));
    json_object_set_new(reply, is_thinking ? "thinking" : "text", text_value(text));
    const struct letter *letter = post(service, route, REPLY_TOKEN, reply, NULL);
    return letter ? letter->ticket : 0;
}

/* The longest start of the text that is UTF-8 and takes no more than *room, which is reduced. */
static struct slice fit(struct slice text, size_t *room)
{
    size_t n_bytes = 0;
    for (; n_bytes < text.n_bytes && reply_spelt_bytes(text.text + n_bytes, 1) <= *room; n_bytes++)
        *room -= reply_spelt_bytes(text.text + n_bytes, 1);
    return (struct slice){ text.text, utf8_valid_bytes(text.text, n_bytes) };
}

static json_t *input_value(const struct route *route)
{
    size_t room = REPLY_INPUT_BYTES - 128; /* for the keys */
    struct slice topic = fit((struct slice){ route->input_topic, strlen(route->input_topic) }, &room);
    struct slice payload = fit(route->input, &room);
    json_t *input = json_pack("{so so}", "topic", text_value(topic), "payload", text_value(payload));
    if (payload.n_bytes < route->input.n_bytes)
        json_object_set_new(input, "truncated", json_true());
    return input;
}

static struct letter *post_final(struct service *service, const struct route *route, enum reply_kind kind,
                                 json_t *reply, const struct outcome *outcome)
{
    const struct task *task = outcome && outcome->task ? outcome->task : route->subscriber;
    if (task)
        json_object_set_new(reply, "task", json_string(task->name));
    if (route->subscriber)
        json_object_set_new(reply, "input", input_value(route));
    if (outcome && outcome->thinking.n_bytes > 0)
        json_object_set_new(reply, "thinking", text_value(outcome->thinking));
    if (outcome && outcome->warnings && outcome->warnings->n_texts > 0) {
        json_t *list = json_array();
        for (size_t i = 0; i < outcome->warnings->n_texts; i++)
            json_array_append_new(list, reply_label(outcome->warnings->texts[i]));
        json_object_set_new(reply, "warnings", list);
    }
    struct letter *letter = post(service, route, kind, reply, outcome);
    if (!letter) {
        service->stats.n_dropped++;
        log_seldom(&service->next_drop_log_ms,
                   "requests arrive faster than they can be refused; some get no reply");
    }
    return letter;
}

static json_t *usage_value(const struct engine_usage *usage)
{
    return json_pack("{sI sI sI sI sI}", "prompt_tokens", (json_int_t)usage->n_prompt_tokens, "cached_tokens",
                     (json_int_t)usage->n_cached_tokens, "completion_tokens",
                     (json_int_t)usage->n_completion_tokens, "drafted_tokens",
                     (json_int_t)usage->n_drafted_tokens, "accepted_tokens",
                     (json_int_t)usage->n_accepted_tokens);
}

static json_t *timing_value(const struct outcome *outcome)
{
    struct speeds speeds = stats_speeds(&outcome->sample, 1);
    json_t *timing = json_object();
    json_object_set_new(timing, "queue_ms", reply_figure(outcome->queue_ms));
    json_object_set_new(timing, "ttft_ms", reply_figure(outcome->sample.ttft_ms));
    json_object_set_new(timing, "total_ms", reply_figure(outcome->total_ms));
    json_object_set_new(timing, "prefill_tok_s", reply_figure(speeds.prefill_tok_s));
    json_object_set_new(timing, "decode_tok_s", reply_figure(speeds.decode_tok_s));
    return timing;
}

static json_t *memory_value(const struct engine_info *info)
{
    uint64_t rss_bytes, peak_rss_bytes;
    engine_read_rss(&rss_bytes, &peak_rss_bytes);
    return json_pack("{sI sI sI}", "rss_bytes", (json_int_t)rss_bytes, "peak_rss_bytes",
                     (json_int_t)peak_rss_bytes, "limit_bytes", (json_int_t)info->limit_bytes);
}

static void post_bare(struct service *service, const struct route *route, struct outcome outcome)
{
    outcome.is_json |= route->subscriber->output == OUTPUT_TEXT; /* either way, the text as it is */
    struct letter *letter = add_letter(service, route, REPLY_DONE, write_result(&outcome, NULL));
    assert(letter); /* its room was promised */
    write_result(&outcome, letter_payload(letter));
    letter->bare_task = route->subscriber;
}

void reply_done(struct service *service, const struct route *route, const struct outcome *outcome)
{
    stats_add_answer(&service->stats, &outcome->sample);
    if (route_is_bare(route)) {
        post_bare(service, route, *outcome);
        return;
    }
    json_t *reply = begin(service, "done", route->id);
    json_object_set_new(reply, "node", json_string(service->config->node));
    json_object_set_new(reply, "model", reply_label(service->info->model_name));
    json_object_set_new(reply, "text", text_value(outcome->text));
    json_object_set_new(reply, "finish_reason", json_string(outcome->finish_reason));
    json_object_set_new(reply, "seed", json_integer(outcome->seed));
    json_object_set_new(reply, "usage", usage_value(&outcome->sample.usage));
    json_object_set_new(reply, "timing", timing_value(outcome));
    json_object_set_new(reply, "memory", memory_value(service->info));
    if (outcome->n_confidences > 0)
        json_object_set_new(reply, "confidence",
                            findings_confidence(outcome->confidences, outcome->n_confidences));
    if (outcome->n_passages > 0)
        json_object_set_new(reply, "sources", findings_sources(outcome->passages, outcome->n_passages));
    struct letter *letter = post_final(service, route, REPLY_DONE, reply, outcome);
    if (letter && route->has_own_id && !outcome->is_outdated)
        store_add(&service->store, route, (struct slice){ letter_payload(letter), letter->n_payload_bytes },
                  monotonic_ms());
}

bool reply_replay(struct service *service, const struct route *route, struct slice done)
{
    static const char ending[] = ", \"replayed\": true}"; /* in place of the closing brace */
    size_t n_kept_bytes = done.n_bytes - 1, n_ending_bytes = sizeof ending - 1;
    if (!outbox_can_promise(&service->outbox,
                            outbox_envelope_bytes(route->n_correlation_bytes) + done.n_bytes))
        return false;
    struct letter *letter = add_letter(service, route, REPLY_DONE, n_kept_bytes + n_ending_bytes);
    memcpy(mempcpy(letter_payload(letter), done.text, n_kept_bytes), ending, n_ending_bytes);
    service->stats.n_replayed++;
    return true;
}

static json_t *begin_error(struct service *service, const char *id, enum reply_code code, const char *message)
{
    json_t *reply = begin(service, "error", id);
    json_object_set_new(reply, "node", json_string(service->config->node));
    json_object_set_new(reply, "error",
                        json_pack("{ss so sb}", "code", codes[code].name, "message", reply_label(message),
                                  "retryable", codes[code].retryable));
    return reply;
}

void reply_error(struct service *service, const struct route *route, enum reply_code code,
                 const char *message, const struct outcome *outcome)
{
    service->stats.n_errors[code]++;
    json_t *reply = begin_error(service, route->id, code, message);
    if (outcome && outcome->text.n_bytes > 0)
        json_object_set_new(reply, "text", text_value(outcome->text));
    post_final(service, route, REPLY_ERROR, reply, outcome);
}

void reply_dismiss(struct service *service, struct request *request, enum reply_code code,
                   const char *message, const struct question *question)
{
    struct outcome outcome = { .warnings = question ? &question->warnings : NULL,
                               .task = question ? question->task : request->task };
    outbox_redeem(&service->outbox, request->promised_bytes);
    reply_error(service, &request->route, code, message, &outcome);
    queue_remove(&service->queue, request);
}

bool reply_shorten(struct service *service, struct letter *letter, const char *message)
{
    json_t *reply = begin_error(service, letter_id(letter), CODE_TOO_LARGE, message);
    size_t n_bytes = json_dumpb(reply, NULL, 0, REPLY_JSON_FLAGS);
    bool is_shorter = n_bytes < letter->n_payload_bytes;
    if (is_shorter) {
        letter->n_payload_bytes =
            (uint32_t)json_dumpb(reply, letter_payload(letter), n_bytes, REPLY_JSON_FLAGS);
        service->stats.n_errors[CODE_TOO_LARGE]++;
    }
    json_pool_leave();
    return is_shorter;
}

void reply_disown(struct service *service, struct letter *letter)
{
    struct route route = { .via_pool = service->config->pool != NULL };
    snprintf(route.client, sizeof route.client, "%s", letter->bare_task->name);
    snprintf(route.id, sizeof route.id, "%s", letter_id(letter));
    struct error err;
    error_format(&err, ERR_LIMIT, "the answer is too large for the broker; it was meant for %s",
                 letter_message(letter).topic);
    reply_error(service, &route, CODE_TOO_LARGE, err.text, &(struct outcome){ .task = letter->bare_task });
}
