/* Sizing the daemon's buffers from its configuration. */
#include "daemon/core/sizing.h"

#include <string.h>

#include "base/util.h"
#include "daemon/core/outbox.h"
#include "daemon/core/queue.h"
#include "daemon/core/stream.h"
#include "daemon/mqtt/url.h"
#include "daemon/request/result.h"
#include "daemon/util/system.h"

/* A chat of nothing but {"role":"user","content":""} is the largest tree that a valid request needs: 17 times
 * its text, with the list of messages. */
#define JSON_BYTES_PER_BYTE 18
/* A task's texts are copied twice, and its messages and tools become lists. */
#define JSON_BYTES_PER_ADDED_BYTE 4
#define CONFIDENCE_TREE_BYTES (64 * KIB)
/* Real text has about 4; an answer that needs more than this for a whole context ends early, and says so. */
#define ANSWER_BYTES_PER_TOKEN 16
#define AUTO_CONTEXT 4096
#define STORE_BYTES MIB /* some 1,500 short answers */

/* Left to spare, so that most reloads need no new plan. */
#define SPARE_TEXT_BYTES (8 * KIB)
#define SPARE_SETTINGS_BYTES (256 * KIB)
#define SPARE_INPUTS 72 /* of subscribed tasks */

/* Measured on Debian 12, and about doubled. */
#define START_HEAP_BYTES MIB /* the configuration, stdio, OpenMP, and the libraries for name lookup */
#define STACK_BYTES MIB      /* touched by four threads; the deepest JSON takes a quarter of it */
#define TLS_BYTES (3 * MIB)  /* OpenSSL, with the system's bundle of authorities as ca_file */

static size_t text_bytes(const char *text)
{
    return text ? strlen(text) : 0;
}

static size_t tree_text_bytes(const json_t *tree)
{
    return tree ? json_dumpb(tree, NULL, 0, JSON_ENCODE_ANY) : 0;
}

static size_t settings_bytes(const struct generation *settings)
{
    return text_bytes(settings->system) + tree_text_bytes(settings->schema) +
           tree_text_bytes(settings->tools);
}

size_t bounds_settings_bytes(const struct config *config)
{
    return config_bytes(config) + config->tasks->n_filters * SHARED_FILTER_SIZE;
}

size_t bounds_count_indexes(const struct config *config)
{
    size_t count = 0;
    for (size_t i = 0; i < config->tasks->n_tasks; i++)
        count += config->tasks->tasks[i].documents != NULL;
    return count;
}

/* After a reload the earlier settings and their indexes stay, for the requests that they accepted. */
static void allow_for_tasks(struct bounds *bounds, const struct config *config, size_t spare_bytes)
{
    const struct task_set *set = config->tasks;
    size_t added_bytes = settings_bytes(&config->generation);
    for (const struct task *task = set->tasks; task < set->tasks + set->n_tasks; task++) {
        size_t n_passages = task->documents ? (size_t)task->max_passages : 0;
        size_t n_bytes =
            settings_bytes(&task->settings) + strlen(task->prompt) + tree_text_bytes(task->messages);
        added_bytes = max_size(added_bytes, n_bytes + TOPIC_SIZE + DOCUMENTS_PROMPT_BYTES(n_passages));
        bounds->n_passages = max_size(bounds->n_passages, n_passages);
    }
    added_bytes += spare_bytes;
    bounds->text_bytes = bounds->request_bytes + added_bytes;
    bounds->json_bytes += JSON_BYTES_PER_ADDED_BYTE * added_bytes;
    size_t own_bytes = bounds_settings_bytes(config);
    bounds->settings_bytes = 2 * own_bytes + SPARE_SETTINGS_BYTES;
    bounds->n_indexes = 2 * bounds_count_indexes(config);
    size_t documents_bytes = documents_heap_bytes(bounds->n_indexes);
    bounds->heap_bytes = documents_bytes + bounds->settings_bytes - own_bytes;
    plan_add(&bounds->plan, "tasks", bounds->settings_bytes);
    if (documents_bytes > 0)
        plan_add(&bounds->plan, "documents", documents_bytes);
}

static void measure(struct bounds *bounds, const struct config *config, const struct bounds *before,
                    size_t spare_bytes)
{
    size_t n_parallel = (size_t)config->queue.n_parallel;
    size_t request_bytes = (size_t)config->queue.max_request_bytes;
    *bounds = (struct bounds){
        .n_slots = (size_t)config->queue.max_waiting + n_parallel,
        .request_bytes = request_bytes,
        .json_bytes = JSON_BYTES_PER_BYTE * request_bytes + 64 * KIB,
        .answer_bytes = ANSWER_BYTES_PER_TOKEN * max_size((size_t)config->model.context, AUTO_CONTEXT),
        /* Above the limit for requests, so that one which is merely too large still gets its error. */
        .packet_bytes = max_size(4 * request_bytes, 256 * KIB),
    };
    plan_add(&bounds->plan, "program", system_code_bytes() + START_HEAP_BYTES);
    allow_for_tasks(bounds, config, spare_bytes);
    bounds->final_bytes =
        bounds->answer_bytes + FINDINGS_CONFIDENCE_BYTES + bounds->n_passages * FINDINGS_SOURCE_BYTES;
    size_t n_inputs =
        config->tasks->n_filters > 0 ? bounds->n_slots : min_size(bounds->n_slots, SPARE_INPUTS);
    bounds->reply_bytes = max_size(bounds->final_bytes + REPLY_INPUT_BYTES + CONFIDENCE_TREE_BYTES + 32 * KIB,
                                   before->reply_bytes);
    bounds->outbox_bytes =
        max_size(outbox_size(bounds->n_slots, n_parallel, bounds->final_bytes) + n_inputs * REPLY_INPUT_BYTES,
                 before->outbox_bytes);
    if (config->queue.retry_window_ms > 0)
        bounds->store_bytes = max_size(STORE_BYTES, bounds->reply_bytes);
    size_t mqtt_bytes = mqtt_heap_bytes(&config->mqtt, bounds->packet_bytes) + MQTT_WINDOW_BYTES +
                        bounds->final_bytes + outbox_envelope_bytes(UINT16_MAX);
    size_t tls_bytes = broker_uses_tls(config->mqtt.broker) ? TLS_BYTES : 0;
    bounds->heap_bytes += mqtt_bytes + tls_bytes + ENGINE_HEAP_BYTES;

    plan_add(&bounds->plan, "stacks", STACK_BYTES);
    plan_add(&bounds->plan, "queue", queue_size(bounds->n_slots, request_bytes));
    plan_add(&bounds->plan, "json", bounds->json_bytes + bounds->reply_bytes);
    plan_add(&bounds->plan, "answers", n_parallel * response_buffer_bytes(bounds));
    plan_add(&bounds->plan, "outbox", bounds->outbox_bytes);
    plan_add(&bounds->plan, "retries", bounds->store_bytes);
    plan_add(&bounds->plan, "mqtt", mqtt_bytes);
    if (tls_bytes)
        plan_add(&bounds->plan, "tls", tls_bytes);
}

void bounds_init(struct bounds *bounds, const struct config *config)
{
    bounds_revise(bounds, config, &(struct bounds){ 0 });
}

void bounds_revise(struct bounds *bounds, const struct config *config, const struct bounds *before)
{
    measure(bounds, config, before, SPARE_TEXT_BYTES);
}

/* The other sizes follow from these. */
bool bounds_suffice(const struct bounds *bounds, const struct config *config)
{
    struct bounds least;
    measure(&least, config, bounds, 0);
    return least.text_bytes <= bounds->text_bytes && least.n_passages <= bounds->n_passages &&
           least.outbox_bytes <= bounds->outbox_bytes;
}
