/* Sizing the daemon from its configuration. */
#include "daemon/request/sizing.h"

#include <string.h>

#include "base/machine.h"
#include "base/util.h"
#include "daemon/mqtt/client.h"
#include "daemon/request/input.h"
#include "daemon/request/result.h"
#include "daemon/search/models.h"
#include "daemon/store/store.h"
#include "daemon/util/system.h"

/* A chat of nothing but {"role":"user","content":""} is the largest tree that a valid request needs: 17 times
 * its text, with the list of messages. */
#define JSON_BYTES_PER_BYTE 18
/* A task's texts are copied twice, and its messages and tools become lists. */
#define JSON_BYTES_PER_ADDED_BYTE 4
#define REPLY_TREE_BYTES (96 * KIB) /* beside its texts; most of it is for confidences */
/* Real text has about 4; an answer that needs more than this for a whole context ends early, and says so. */
#define ANSWER_BYTES_PER_TOKEN 16
#define AUTO_CONTEXT 4096
#define REPLAY_BYTES (512 * KIB) /* some 750 short answers */
/* A reply without the answer: names, figures, a message and eight warnings, with every character escaped. */
#define FRAME_BYTES (4 * KIB)
#define OUTAGE_BYTES (256 * KIB) /* for the finals that gather while the broker is away */
#define MAX_RERANKER_THREADS 4   /* each takes some 4 MiB */

/* Left to spare, so that most reloads need no new plan. */
#define SPARE_TEXT_BYTES (8 * KIB)
#define SPARE_SLOT_TOKENS 64 /* of the KV pool beyond one context, without which a slot more is of no use */
#define SPARE_SETTINGS_BYTES (256 * KIB)

/* Measured on Debian 12, and about doubled. */
#define START_HEAP_BYTES (768 * KIB) /* stdio, OpenMP, and the libraries for name lookup */
#define STACK_BYTES MIB              /* touched by all threads; the deepest JSON takes a quarter of it */
#define TLS_BYTES (3 * MIB)          /* OpenSSL, with the system's bundle of authorities as ca_file */

size_t sizing_envelope_bytes(size_t n_correlation_bytes)
{
    return SIZING_OUTBOX_ENTRY_BYTES + TOPIC_SIZE + NAME_SIZE + FRAME_BYTES +
           max_size(n_correlation_bytes, ROUTE_FREE_CORRELATION_BYTES);
}

size_t sizing_answer_room(const struct sizing *sizing, size_t n_correlation_bytes)
{
    return 2 * (sizing_envelope_bytes(n_correlation_bytes) + sizing->final_bytes);
}

static size_t tree_text_bytes(const json_t *tree)
{
    return tree ? json_dumpb(tree, NULL, 0, JSON_ENCODE_ANY) : 0;
}

static size_t added_bytes(const struct generation *generation)
{
    return (generation->system ? strlen(generation->system) : 0) + tree_text_bytes(generation->schema) +
           tree_text_bytes(generation->tools);
}

size_t sizing_settings_bytes(const struct config *config)
{
    return config_bytes(config) + config->tasks->n_filters * TOPIC_SIZE;
}

size_t sizing_count_indexes(const struct config *config)
{
    size_t count = 0;
    for (size_t i = 0; i < config->tasks->n_tasks; i++)
        count += config->tasks->tasks[i].documents != NULL;
    return count;
}

size_t sizing_adapter_bytes(const struct config *config)
{
    size_t n_bytes = 0;
    for (size_t i = 0; i < config->tasks->n_tasks; i++)
        if (config->tasks->tasks[i].adapter)
            n_bytes += engine_adapter_file_bytes(config->tasks->tasks[i].adapter);
    return n_bytes;
}

/* After a reload the earlier settings, their indexes and their adapters stay, for the requests that they
 * accepted. */
static void size_for_tasks(struct sizing *sizing, const struct config *config, size_t spare_bytes)
{
    const struct task_set *set = config->tasks;
    size_t most_bytes = added_bytes(&config->generation);
    for (const struct task *task = set->tasks; task < set->tasks + set->n_tasks; task++) {
        size_t n_passages = task->documents ? (size_t)task->max_passages : 0;
        size_t n_bytes =
            added_bytes(&task->settings) + strlen(task->prompt) + tree_text_bytes(task->messages);
        most_bytes = max_size(most_bytes, n_bytes + TOPIC_SIZE + DOCUMENTS_PROMPT_BYTES(n_passages));
        sizing->n_passages = max_size(sizing->n_passages, n_passages);
    }
    sizing->text_bytes = sizing->request_bytes + most_bytes + spare_bytes;
    sizing->json_bytes += JSON_BYTES_PER_ADDED_BYTE * (most_bytes + spare_bytes);
    sizing->settings_bytes = 2 * sizing_settings_bytes(config) + SPARE_SETTINGS_BYTES;
    sizing->adapter_bytes = 2 * sizing_adapter_bytes(config);
    sizing->n_indexes = 2 * sizing_count_indexes(config);
}

static void size_for_replies(struct sizing *sizing, const struct config *config)
{
    sizing->answer_bytes = ANSWER_BYTES_PER_TOKEN * max_size((size_t)config->model.context, AUTO_CONTEXT);
    sizing->final_bytes =
        sizing->answer_bytes + RESULT_CONFIDENCE_BYTES + sizing->n_passages * RESULT_SOURCE_BYTES;
    size_t n_parallel = (size_t)config->queue.n_parallel, n_jobs = SIZING_MAX_JOBS(n_parallel);
    /* Beside the answers that can run, one for an urgent request, and one that admission always keeps room
     * for. */
    sizing->outbox_bytes = SIZING_REFUSALS_BYTES + OUTAGE_BYTES +
                           (sizing->n_places + n_jobs) * sizing_envelope_bytes(0) +
                           n_jobs * RESULT_INPUT_BYTES + (n_parallel + 2) * sizing_answer_room(sizing, 0);
    if (config->queue.retry_window_ms > 0)
        sizing->replay_bytes = max_size(REPLAY_BYTES, sizing->final_bytes + sizing_envelope_bytes(0));
}

/* A row is in memory once more while it is written or read. */
size_t sizing_sqlite_bytes(size_t request_bytes)
{
    return STORE_HEAP_BYTES + SIZING_MEMORY_STORE_BYTES + 4 * request_bytes;
}

/* While tasks subscribe, the backlog takes its bytes from the queue's, and leaves callers at least one
 * place's worth. Returns what it needs beyond them. */
static size_t size_for_backlog(struct sizing *sizing, size_t n_parallel)
{
    size_t place_bytes = ROUTE_FREE_CORRELATION_BYTES + sizing->request_bytes;
    size_t n_bytes = sizing_sqlite_bytes(sizing->request_bytes) + 2 * SIZING_CHANGES_BYTES +
                     SIZING_JOB_PAYLOADS_BYTES + 2 * sizing->request_bytes +
                     SIZING_MAX_JOBS(n_parallel) * (SIZING_QUEUE_ENTRY_BYTES + SIZING_JOB_BYTES);
    size_t lent_bytes = min_size(n_bytes - STORE_HEAP_BYTES / 2, (sizing->n_places - 1) * place_bytes);
    sizing->caller_bytes = sizing->n_places * place_bytes - lent_bytes;
    return n_bytes - lent_bytes;
}

static void make_plan(struct sizing *sizing, const struct config *config)
{
    struct plan *plan = &sizing->plan;
    size_t place_bytes = SIZING_QUEUE_ENTRY_BYTES + ROUTE_FREE_CORRELATION_BYTES + sizing->request_bytes;
    size_t running_bytes = 2 * sizing->answer_bytes + sizing->n_passages * sizeof(struct passage);
    size_t outgoing_bytes = MQTT_WINDOW_BYTES + sizing->final_bytes + sizing_envelope_bytes(UINT16_MAX);
    size_t program_bytes = system_code_bytes() + START_HEAP_BYTES;
    plan_add(plan, "program", program_bytes);
    plan_add(plan, "tasks", sizing->settings_bytes);
    if (sizing->n_indexes > 0)
        plan_add(plan, "documents", documents_heap_bytes(sizing->n_indexes));
    if (sizing->adapter_bytes > 0)
        plan_add(plan, "adapters", sizing->adapter_bytes);
    if (sizing->input_bytes > 0)
        plan_add(plan, "inputs", sizing->input_bytes);
    plan_add(plan, "stacks", STACK_BYTES);
    plan_add(plan, "queue", sizing->n_places * place_bytes + SIZING_PREPARED_BYTES);
    plan_add(plan, "backlog", size_for_backlog(sizing, (size_t)config->queue.n_parallel));
    plan_add(plan, "json", sizing->json_bytes + sizing->final_bytes + RESULT_INPUT_BYTES + REPLY_TREE_BYTES);
    plan_add(plan, "answers", ((size_t)config->queue.n_parallel + 1) * running_bytes);
    plan_add(plan, "outbox", sizing->outbox_bytes);
    plan_add(plan, "retries", sizing->replay_bytes);
    plan_add(plan, "mqtt", mqtt_heap_bytes(&config->mqtt, sizing->packet_bytes) + outgoing_bytes);
    if (broker_uses_tls(config->mqtt.broker))
        plan_add(plan, "tls", TLS_BYTES);
    sizing->heap_bytes =
        plan_total(plan) - program_bytes - STACK_BYTES - sizing->json_bytes + ENGINE_HEAP_BYTES;
}

/* Above the limit for requests, so that one which is merely too large still gets its error. */
size_t sizing_packet_bytes(const struct config *config)
{
    return max_size(4 * (size_t)config->queue.max_request_bytes, 256 * KIB);
}

static void measure(struct sizing *sizing, const struct config *config, size_t spare_bytes)
{
    size_t request_bytes = (size_t)config->queue.max_request_bytes;
    *sizing = (struct sizing){
        .n_places = (size_t)(config->queue.max_waiting + config->queue.n_parallel),
        .request_bytes = request_bytes,
        .json_bytes = JSON_BYTES_PER_BYTE * request_bytes + 64 * KIB,
        .packet_bytes = sizing_packet_bytes(config),
        .input_bytes = input_reader_bytes(config),
    };
    size_for_tasks(sizing, config, spare_bytes);
    size_for_replies(sizing, config);
}

void sizing_init(struct sizing *sizing, const struct config *config)
{
    measure(sizing, config, SPARE_TEXT_BYTES);
    make_plan(sizing, config);
}

/* The other sizes follow from these. */
bool sizing_suffices(const struct sizing *sizing, const struct config *config)
{
    struct sizing least;
    measure(&least, config, 0);
    return least.text_bytes <= sizing->text_bytes && least.n_passages <= sizing->n_passages &&
           least.input_bytes <= sizing->input_bytes && least.outbox_bytes <= sizing->outbox_bytes;
}

uint64_t sizing_memory_limit(const struct config *config)
{
    uint64_t stated_bytes = (uint64_t)config->memory.limit_bytes;
    return stated_bytes ? min_size(stated_bytes, engine_cgroup_limit()) : engine_machine_limit();
}

/* Where tasks subscribe, the engine gets a slot more, for an alarm that finds all others taken; but only if
 * the limit has room to spare. */
static int open_with_spare_slot(struct engine **engine, const struct config *config,
                                struct engine_options options, struct error *err)
{
    if (config->tasks->n_filters > 0 && options.n_parallel < ENGINE_MAX_PARALLEL) {
        options.n_parallel++;
        if (engine_open(engine, &options, err))
            return -1;
        if (engine_info(*engine)->kv_pool_tokens > engine_info(*engine)->context + SPARE_SLOT_TOKENS)
            return 0;
        engine_close(*engine);
        *engine = NULL;
        options.n_parallel--;
    }
    return engine_open(engine, &options, err);
}

int sizing_open_search_models(struct search_models **models, const struct config *config, struct error *err)
{
    size_t n_threads = config->model.n_threads ? (size_t)config->model.n_threads : machine_cores();
    const struct search_model_options options = { config->search.encoder, config->search.reranker, 1,
                                                  (uint32_t)min_size(n_threads, MAX_RERANKER_THREADS) };
    if (search_models_open(models, &options, err) == 0)
        return 0;
    error_format_prefix(err, "%s", err->key);
    return config_locate(config, err);
}

static int plan_search(struct plan *plan, const struct config *config, struct error *err)
{
    struct search_models *models;
    if (!config->search.encoder && !config->search.reranker)
        return 0;
    if (sizing_open_search_models(&models, config, err))
        return -1;
    plan_add(plan, "search", search_models_bytes(models));
    search_models_close(models);
    return 0;
}

int sizing_open_engine(struct engine **engine, const char *path, const struct config *config,
                       const struct sizing *sizing, struct error *err)
{
    if (!path) {
        error_format(err, ERR_SETTING, "is required");
        error_blame(err, "model.path");
        return config_locate(config, err);
    }
    struct plan host = sizing->plan;
    if (plan_search(&host, config, err))
        return -1;
    struct engine_options options = {
        .model_path = path,
        .chat_format = config->model.chat_format,
        .context = (uint32_t)config->model.context,
        .kv_type = strcasecmp(config->model.kv_type, "q8_0") == 0 ? KV_TYPE_Q8_0 : KV_TYPE_F16,
        .n_threads = (uint32_t)config->model.n_threads,
        .n_parallel = (uint32_t)config->queue.n_parallel,
        .max_text_bytes = sizing->text_bytes,
        .limit_bytes = sizing_memory_limit(config),
        .lock = config->memory.lock,
        .host = &host,
    };
    int result = open_with_spare_slot(engine, config, options, err);
    if (result && err->code == ERR_SETTING && config->generation.raw && !options.chat_format) {
        options.raw_only = true; /* a base model has no chat format, and raw prompts need none */
        result = engine_open(engine, &options, err);
    }
    return result ? config_locate_model(config, err) : 0;
}
