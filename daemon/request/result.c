/* Gathering a result, and writing token, done and error messages. */
#include "daemon/request/result.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "base/util.h"
#include "daemon/request/output.h"
#include "daemon/search/grounding.h"
#include "daemon/util/system.h"

static const struct {
    const char *name;
    bool retryable; /* the same request may well succeed later, or on another node */
} codes[N_RESULT_CODES] = {
    [CODE_BAD_REQUEST] = { "bad_request", false },
    [CODE_TOO_LARGE] = { "too_large", false },
    [CODE_CONTEXT_OVERFLOW] = { "context_overflow", false },
    [CODE_UNKNOWN_TASK] = { "unknown_task", false },
    [CODE_FORBIDDEN_TOPIC] = { "forbidden_topic", false },
    [CODE_NO_SOURCES] = { "no_sources", false },
    [CODE_OUT_OF_RANGE] = { "out_of_range", false },
    [CODE_INCOMPLETE] = { "incomplete", false },
    [CODE_BUSY] = { "busy", true },
    [CODE_EXPIRED] = { "expired", true },
    [CODE_CANCELLED] = { "cancelled", false },
    [CODE_SHUTTING_DOWN] = { "shutting_down", true },
    [CODE_INTERNAL] = { "internal", true },
};

const char *result_code_name(enum result_code code)
{
    return codes[code].name;
}

int result_open(struct result *result, struct request *request, const struct engine_info *info,
                size_t max_bytes, struct error *err)
{
    *result = (struct result){ request, .info = info, .max_bytes = max_bytes, .start_ms = monotonic_ms() };
    result->certainty = -1;
    result->text.text = malloc(max_bytes);
    result->thinking.text = malloc(max_bytes);
    return result->text.text && result->thinking.text ? 0 : error_set(err, ERR_MEMORY, "out of memory");
}

void result_close(struct result *result)
{
    free(result->text.text);
    free(result->thinking.text);
    free(result->calls);
    json_decref(result->confidence);
    *result = (struct result){ 0 };
}

void result_fail(struct result *result, enum result_code code, const char *fmt, ...)
{
    if (result->message[0])
        return;
    result->code = code;
    va_list args;
    va_start(args, fmt);
    vsnprintf(result->message, sizeof result->message, fmt, args);
    va_end(args);
}

enum reply_kind result_kind(const struct result *result)
{
    return result->message[0] && !result->request->clears ? REPLY_ERROR : REPLY_DONE;
}

/* The bytes that a text takes inside a JSON string. */
static size_t escaped_bytes(const char *text, size_t n_bytes)
{
    size_t total = n_bytes;
    for (size_t i = 0; i < n_bytes; i++) {
        if (text[i] && strchr("\"\\\b\f\n\r\t", text[i]))
            total += 1;
        else if ((unsigned char)text[i] < ' ')
            total += 5;
    }
    return total;
}

static void append(struct result_text *buffer, const char *text, size_t n_bytes)
{
    if (n_bytes > 0)
        memcpy(buffer->text + buffer->n_bytes, text, n_bytes);
    buffer->n_bytes += n_bytes;
}

static void add_text(struct result *result, const struct engine_event *event)
{
    result->n_escaped_bytes += escaped_bytes(event->text, event->n_text_bytes) +
                               escaped_bytes(event->thinking, event->n_thinking_bytes);
    if (result->request->generation.schema) /* the final holds it twice */
        result->n_escaped_bytes += event->n_text_bytes;
    result->is_full = result->n_escaped_bytes > result->max_bytes;
    if (result->is_full) {
        warnings_add(&result->request->warnings, "the answer was ended at its limit of %zu bytes",
                     result->max_bytes);
        return;
    }
    append(&result->thinking, event->thinking, event->n_thinking_bytes);
    append(&result->text, event->text, event->n_text_bytes);
}

static double round_probability(double probability)
{
    return round(probability * 1e4) / 1e4;
}

/* It is judged as it is published, rounded. */
static void add_certainty(struct result *result, double certainty)
{
    const struct task *task = result->request->task;
    result->certainty = round_probability(certainty);
    result->is_doubtful |= task && certainty >= 0 && result->certainty < task->min_certainty;
}

static void add_confidence(struct result *result, const struct engine_event *event)
{
    result->confidence = event->n_confidences > 0 ? json_object() : NULL;
    for (size_t i = 0, n_bytes = 0; i < event->n_confidences; i++) {
        const struct engine_confidence *field = &event->confidences[i];
        n_bytes += escaped_bytes(field->pointer, strlen(field->pointer));
        if (n_bytes > RESULT_POINTER_BYTES) {
            warnings_add(&result->request->warnings, "confidence is given for the first %zu fields only", i);
            return;
        }
        json_object_set_new(result->confidence, field->pointer,
                            json_real(round_probability(field->probability)));
    }
}

/* The arguments stay as they were written: a tree of them could be many times their size. */
static char *write_calls(const struct engine_event *event)
{
    char *text = NULL;
    size_t n_bytes;
    FILE *out = open_memstream(&text, &n_bytes);
    if (!out)
        return NULL;
    fputc('[', out);
    for (size_t i = 0; i < event->n_calls; i++)
        fprintf(out, "%s{\"id\": \"call_%zu\", \"name\": \"%s\", \"arguments\": %s}", i ? ", " : "", i,
                event->calls[i].name, event->calls[i].arguments);
    fputc(']', out);
    fclose(out);
    return text;
}

/* Whether it is JSON that is published without the final around it. */
static bool hides_finish_reason(const struct request *request)
{
    return request->subscriber && request->subscriber->output != OUTPUT_REPLY &&
           (request->generation.schema || request->generation.tools);
}

static void check_against_sources(struct result *result, struct slice answer)
{
    struct request *request = result->request;
    struct slice figure = grounding_find_unsupported(answer, request->passages, request->n_passages);
    if (figure.n_bytes > 0)
        warnings_add(&request->warnings, "no source has %.*s", (int)min_size(figure.n_bytes, 60),
                     figure.text);
    bool drops_negation = grounding_drops_negation(answer, request->passages, request->n_passages);
    if (drops_negation)
        warnings_add(&request->warnings, "a source may say the opposite");
    result->is_doubtful |= figure.n_bytes > 0 || drops_negation;
}

static void add_doubt_from_sources(struct result *result, const struct engine_event *event)
{
    if (result->request->n_passages == 0)
        return;
    if (result->request->passages[0].is_weak) {
        warnings_add(&result->request->warnings, DOCUMENTS_WEAK_WARNING);
        result->is_doubtful = true;
    }
    check_against_sources(result, (struct slice){ result->text.text, result->text.n_bytes });
    for (size_t i = 0; i < event->n_calls; i++)
        check_against_sources(result, slice_of(event->calls[i].arguments));
}

/* Where the sources fit well, a later clause that misses something in them follows a real answer. */
static bool is_refusal(const struct result *result, const struct engine_event *event)
{
    const struct request *request = result->request;
    return request->n_passages > 0 && !request->generation.schema && event->n_calls == 0 &&
           grounding_is_refusal((struct slice){ result->text.text, result->text.n_bytes },
                                request->passages[0].is_weak);
}

/* A request with both tools and a schema gets the answer of one of them. */
static void drop_unused_form(struct generation *generation, const struct engine_event *event)
{
    if (event->n_calls > 0)
        generation->schema = NULL;
    else if (generation->schema)
        generation->tools = NULL;
}

static void finish(struct result *result, const struct engine_event *event)
{
    result->end_ms = monotonic_ms();
    result->usage = event->usage;
    drop_unused_form(&result->request->generation, event);
    result->finish_reason = event->finish == FINISH_TOOL_CALLS                 ? "tool_calls"
                            : event->finish == FINISH_STOP && !result->is_full ? "stop"
                                                                               : "length";
    add_confidence(result, event);
    add_certainty(result, event->certainty);
    add_doubt_from_sources(result, event);
    result->calls = write_calls(event);
    if (event->finish == FINISH_FAILED || !result->calls)
        result_fail(result, CODE_INTERNAL, "%s", result->calls ? event->failure : "out of memory");
    else if (event->finish == FINISH_OUT_OF_RANGE)
        result_fail(result, CODE_OUT_OF_RANGE, "%s", event->failure);
    else if (event->finish == FINISH_INCOMPLETE)
        result_fail(result, CODE_INCOMPLETE, "%s", event->failure);
    else if (event->finish == FINISH_LENGTH && hides_finish_reason(result->request))
        result_fail(result, CODE_INCOMPLETE,
                    "the answer was cut short by max_tokens, the context or a maxLength");
    /* Text may end anywhere, but JSON that is cut off is no answer. */
    else if ((result->request->generation.schema && result->is_full) ||
             (event->n_calls > 0 && result->n_escaped_bytes + strlen(result->calls) > result->max_bytes))
        result_fail(result, CODE_TOO_LARGE, "the JSON answer exceeds max_answer_bytes");
    else if (is_refusal(result, event))
        result_fail(result, CODE_NO_SOURCES, "the model found no answer in the documents");
}

void result_add_event(struct result *result, const struct engine_event *event)
{
    if (result->first_token_ms == 0)
        result->first_token_ms = monotonic_ms();
    add_text(result, event);
    if (event->finish == FINISH_NONE)
        return;
    finish(result, event);
    if (result->request->route.is_task && result_kind(result) == REPLY_DONE)
        output_settle(result);
}

json_t *json_label(const char *text)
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

json_t *json_figure(double value)
{
    return json_real(round(value * 10) / 10);
}

static int compare_doubles(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

void sort_doubles(double *values, size_t n_values)
{
    qsort(values, n_values, sizeof *values, compare_doubles);
}

double percentile(double *values, size_t n_values, size_t percent)
{
    sort_doubles(values, n_values);
    return values[div_up(n_values * percent, 100) - 1];
}

/* Sets a key, unless the value is NULL. */
static void put(json_t *object, const char *key, json_t *value)
{
    if (value)
        json_object_set_new(object, key, value);
}

static json_t *text_value(struct result_text buffer)
{
    return buffer.n_bytes > 0 ? json_stringn(buffer.text, buffer.n_bytes) : NULL;
}

/* Frees the object. Unless `key` is NULL, one more member goes in, whose value is JSON text already. */
static char *write_object(json_t *object, const char *key, struct slice value)
{
    size_t n_bytes = json_dumpb(object, NULL, 0, RESULT_JSON_FLAGS);
    size_t n_more_bytes = key ? strlen(key) + value.n_bytes + 8 : 0;
    char *text = n_bytes > 0 ? malloc(n_bytes + n_more_bytes + 1) : NULL;
    if (text)
        text[json_dumpb(object, text, n_bytes, RESULT_JSON_FLAGS)] = '\0';
    if (text && key)
        snprintf(text + n_bytes - 1, n_more_bytes, ", \"%s\": %.*s}", key, (int)value.n_bytes, value.text);
    json_decref(object);
    return text;
}

char *result_write_token(const struct route *route, const char *node, uint32_t seq, bool is_thinking,
                         struct slice text)
{
    /* After a retry, two members of a pool may be streaming to one topic. */
    json_t *token = json_pack("{ss ss ss* sI ss%}", "type", "token", "id", route->id, "node",
                              route->via_pool ? node : NULL, "seq", (json_int_t)seq,
                              is_thinking ? "thinking" : "text", text.text, text.n_bytes);
    return write_object(token, NULL, (struct slice){ 0 });
}

/* The longest start of the text that is UTF-8 and takes no more than *room, which is reduced. */
static size_t fit(struct slice text, size_t *room)
{
    size_t n_bytes = 0;
    for (; n_bytes < text.n_bytes && escaped_bytes(text.text + n_bytes, 1) <= *room; n_bytes++)
        *room -= escaped_bytes(text.text + n_bytes, 1);
    return utf8_valid_bytes(text.text, n_bytes);
}

static json_t *input_value(const struct request *request)
{
    size_t room = RESULT_INPUT_BYTES - 128; /* for the keys */
    struct slice item = request_has_item(request) ? request->item : slice_of("");
    size_t n_topic_bytes = fit(slice_of(request->topic), &room), n_item_bytes = fit(item, &room);
    size_t n_bytes = fit(request->payload, &room);
    json_t *input = json_pack("{ss% ss%}", "topic", request->topic, n_topic_bytes, "payload",
                              request->payload.text, n_bytes);
    put(input, "item", item.n_bytes > 0 ? json_stringn(item.text, n_item_bytes) : NULL);
    put(input, "truncated",
        n_bytes < request->payload.n_bytes || n_item_bytes < item.n_bytes ? json_true() : NULL);
    return input;
}

json_t *result_sources(const struct request *request)
{
    json_t *list = request->n_passages > 0 ? json_array() : NULL;
    for (size_t i = 0; i < request->n_passages; i++) {
        const struct passage *passage = &request->passages[i];
        json_array_append_new(list, json_pack("{ss so* ss* ss sf}", "document", passage->document, "page",
                                              passage->page > 0 ? json_integer(passage->page) : NULL,
                                              "section", passage->section[0] ? passage->section : NULL,
                                              "text", passage->text, "score", passage->score));
    }
    return list;
}

void result_put_speeds(json_t *object, const struct engine_usage *usages, size_t n_usages)
{
    double n_prefilled = 0, prefill_ms = 0, n_decoded = 0, decode_ms = 0;
    for (const struct engine_usage *usage = usages; usage < usages + n_usages; usage++) {
        n_prefilled += usage->n_prompt_tokens - usage->n_cached_tokens;
        prefill_ms += usage->prefill_ms;
        n_decoded += usage->n_completion_tokens > 0 ? usage->n_completion_tokens - 1 : 0;
        decode_ms += usage->decode_ms;
    }
    put(object, "prefill_tok_s", json_figure(prefill_ms > 0 ? n_prefilled * 1e3 / prefill_ms : 0));
    put(object, "decode_tok_s", json_figure(decode_ms > 0 ? n_decoded * 1e3 / decode_ms : 0));
}

static json_t *usage_value(const struct engine_usage *usage)
{
    return json_pack("{sI sI sI sI sI}", "prompt_tokens", (json_int_t)usage->n_prompt_tokens, "cached_tokens",
                     (json_int_t)usage->n_cached_tokens, "completion_tokens",
                     (json_int_t)usage->n_completion_tokens, "drafted_tokens",
                     (json_int_t)usage->n_drafted_tokens, "accepted_tokens",
                     (json_int_t)usage->n_accepted_tokens);
}

static json_t *timing_value(const struct result *result)
{
    double arrival_ms = result->request->arrival_ms;
    json_t *timing = json_pack("{so so so}", "queue_ms", json_figure(result->start_ms - arrival_ms),
                               "ttft_ms", json_figure(result->first_token_ms - arrival_ms), "total_ms",
                               json_figure(result->end_ms - arrival_ms));
    result_put_speeds(timing, &result->usage, 1);
    return timing;
}

static json_t *memory_value(const struct engine_info *info)
{
    uint64_t rss_bytes, peak_rss_bytes;
    engine_read_rss(&rss_bytes, &peak_rss_bytes);
    return json_pack("{sI sI sI}", "rss_bytes", (json_int_t)rss_bytes, "peak_rss_bytes",
                     (json_int_t)peak_rss_bytes, "limit_bytes", (json_int_t)info->limit_bytes);
}

static json_t *done_value(const struct result *result, const char *node)
{
    const struct request *request = result->request;
    json_t *done =
        json_pack("{ss ss ss so ss% ss sI}", "type", "done", "id", request->route.id, "node", node, "model",
                  json_label(result->info->model_name), "text", result->text.text, result->text.n_bytes,
                  "finish_reason", result->finish_reason, "seed", (json_int_t)request->generation.seed);
    put(done, "usage", usage_value(&result->usage));
    put(done, "timing", timing_value(result));
    put(done, "memory", memory_value(result->info));
    put(done, "confidence", json_incref(result->confidence));
    put(done, "certainty", result->certainty >= 0 ? json_real(result->certainty) : NULL);
    bool is_judged = request->task && (request->task->min_certainty > 0 || request->task->documents);
    put(done, "doubtful", is_judged || result->is_doubtful ? json_boolean(result->is_doubtful) : NULL);
    put(done, "sources", result_sources(request));
    return done;
}

static json_t *error_value(const char *id, const char *node, enum result_code code, const char *message)
{
    return json_pack("{ss ss ss s{ss so sb}}", "type", "error", "id", id, "node", node, "error", "code",
                     codes[code].name, "message", json_label(message), "retryable", codes[code].retryable);
}

char *result_write_error(const char *id, const char *node, const char *task, enum result_code code,
                         const char *message)
{
    json_t *error = error_value(id, node, code, message);
    put(error, "task", json_string(task));
    put(error, "timestamp_ms", json_integer(system_unix_ms()));
    return write_object(error, NULL, (struct slice){ 0 });
}

static void put_context(json_t *final, const struct result *result)
{
    const struct request *request = result->request;
    const struct task *task = request->subscriber ? request->subscriber : request->task;
    put(final, "task", task ? json_string(task->name) : NULL);
    put(final, "revision", request->revision[0] ? json_string(request->revision) : NULL);
    put(final, "timestamp_ms", json_integer(system_unix_ms()));
    put(final, "input", request->subscriber ? input_value(request) : NULL);
    put(final, "thinking", text_value(result->thinking));
    json_t *warnings = request->warnings.n_texts > 0 ? json_array() : NULL;
    for (size_t i = 0; i < request->warnings.n_texts; i++)
        json_array_append_new(warnings, json_label(request->warnings.texts[i]));
    put(final, "warnings", warnings);
}

char *result_write_final(const struct result *result, const char *node)
{
    const struct request *request = result->request;
    struct slice text = { result->text.text, result->text.n_bytes };
    if (result_kind(result) == REPLY_ERROR) {
        json_t *error = error_value(request->route.id, node, result->code, result->message);
        put(error, "text", text_value(result->text));
        put_context(error, result);
        return write_object(error, NULL, text);
    }
    bool is_json = request->generation.schema != NULL;
    if (output_is_bare(request))
        return output_write(result);
    json_t *done = done_value(result, node);
    put_context(done, result);
    if (is_json)
        return write_object(done, "json", text);
    return write_object(done, strcmp(result->calls, "[]") != 0 ? "tool_calls" : NULL,
                        slice_of(result->calls));
}
