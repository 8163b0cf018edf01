/* Writing the status, info and telemetry messages, and choosing when each goes out. */
#include "daemon/front/status.h"

#include <math.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/json_text.h"
#include "base/util.h"
#include "daemon/core/outbox.h"
#include "daemon/core/queue.h"
#include "daemon/core/stats.h"
#include "daemon/util/log.h"
#include "daemon/util/system.h"
#include "daemon/util/wake.h"

#define BARRED_MS 600000

static void put_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}

static void put_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, text ? json_label(text) : json_null());
}

static json_t *identify(json_t *object, const struct core *core)
{
    put_text(object, "node", core->config.node);
    put_text(object, "boot_id", core->boot_id);
    return object;
}

static char *dump(json_t *object)
{
    char *text = json_dumps(object, RESULT_JSON_FLAGS);
    json_decref(object);
    return text;
}

/* The numbers are for databases that take no text. */
static json_t *status_value(const struct core *core, const char *word, const char *trouble)
{
    json_t *object = identify(json_pack("{ss}", "status", word), core);
    put_text(object, "trouble", trouble);
    put_count(object, "up", strcmp(word, "up") == 0);
    put_count(object, "in_trouble", *trouble != '\0');
    return object;
}

static char *write_down(const struct core *core, const char *reason)
{
    json_t *object = status_value(core, "down", "");
    put_text(object, "reason", reason);
    return dump(object);
}

char *status_write_will(const struct core *core)
{
    return write_down(core, "connection lost");
}

static char *write_status(const struct core *core, const struct state *state, int64_t clock_ms)
{
    if (state->phase == PHASE_STOPPED)
        return write_down(core, state->failure.code ? state->failure.text : "stopped");
    char trouble[sizeof state->troubles] = "";
    for (size_t i = 0, used = 0; i < N_TROUBLES && used < sizeof trouble; i++) {
        if (state->troubles[i][0])
            used += (size_t)snprintf(trouble + used, sizeof trouble - used, "%s%s%s", used ? "; " : "",
                                     i == TROUBLE_RELOAD ? "reload failed: " : "", state->troubles[i]);
    }
    json_t *object = status_value(core, state->phase == PHASE_LOADING ? "loading" : "up", trouble);
    put_count(object, "clock_ms", (uint64_t)clock_ms);
    return dump(object);
}

bool status_has_trouble(const struct state *state)
{
    for (size_t i = 0; i < N_TROUBLES; i++) {
        if (state->troubles[i][0])
            return true;
    }
    return false;
}

static json_t *model_value(const struct state *state)
{
    json_t *model = json_object();
    put_text(model, "name", state->info.model_name);
    put_text(model, "family", state->info.family);
    put_text(model, "quantization", state->info.quantization);
    put_count(model, "bytes", state->info.model_bytes);
    if (state->model_sha256[0])
        put_text(model, "sha256", state->model_sha256);
    put_text(model, "chat_format", state->info.chat_format);
    json_object_set_new(model, "can_think", json_boolean(state->info.can_think));
    return model;
}

static json_t *plan_value(const struct engine_info *info)
{
    json_t *plan = json_object();
    for (size_t i = 0; i < info->plan.n_items; i++) {
        char key[64];
        snprintf(key, sizeof key, "%s_bytes", info->plan.items[i].name);
        put_count(plan, key, info->plan.items[i].n_bytes);
    }
    put_count(plan, "total_bytes", plan_total(&info->plan));
    put_count(plan, "limit_bytes", info->limit_bytes);
    return plan;
}

static json_t *limits_value(const struct config *config, const struct sizing *sizing)
{
    json_t *limits = json_object();
    put_count(limits, "parallel", (uint64_t)config->queue.n_parallel);
    put_count(limits, "max_waiting", (uint64_t)config->queue.max_waiting);
    put_count(limits, "max_request_bytes", sizing->request_bytes);
    put_count(limits, "max_answer_bytes", sizing->answer_bytes);
    put_count(limits, "timeout_ms", (uint64_t)config->queue.timeout_ms);
    put_count(limits, "retry_window_ms", (uint64_t)config->queue.retry_window_ms);
    return limits;
}

static char *write_info(const struct core *core, const struct state *state, const struct config *config)
{
    const struct engine_info *info = &state->info;
    json_t *object = identify(json_pack("{ss}", "version", SLM_VERSION), core), *tasks = json_array();
    json_object_set_new(object, "model", model_value(state));
    put_text(object, "cpu", info->cpu);
    put_count(object, "threads", info->n_threads);
    put_count(object, "context", info->context);
    put_count(object, "kv_pool_tokens", info->kv_pool_tokens);
    json_object_set_new(object, "memory", plan_value(info));
    json_object_set_new(object, "limits", limits_value(config, &state->sizing));
    put_count(object, "telemetry_interval_ms", (uint64_t)config->telemetry_interval_ms);
    for (size_t i = 0; i < config->tasks->n_tasks; i++)
        json_array_append_new(tasks, json_string(config->tasks->tasks[i].name));
    json_object_set_new(object, "tasks", tasks);
    put_text(object, "pool", config->pool);
    put_count(object, "reloads", state->n_reloads);
    if (state->troubles[TROUBLE_RELOAD][0])
        put_text(object, "reload_error", state->troubles[TROUBLE_RELOAD]);
    return dump(object);
}

static void put_process(json_t *object, const struct core *core)
{
    put_count(object, "timestamp_ms", (uint64_t)system_unix_ms());
    json_object_set_new(object, "uptime_s", json_figure((monotonic_ms() - core->start_ms) / 1e3));

    uint64_t rss_bytes, peak_rss_bytes;
    engine_read_rss(&rss_bytes, &peak_rss_bytes);
    put_count(object, "rss_bytes", rss_bytes);
    put_count(object, "peak_rss_bytes", peak_rss_bytes);

    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    put_count(object, "major_faults", (uint64_t)usage.ru_majflt);
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    json_object_set_new(object, "cpu_seconds_total",
                        json_real((double)now.tv_sec + round((double)now.tv_nsec / 1e5) / 1e4));
    double celsius;
    if (system_temperature("/sys/class/thermal", &celsius))
        json_object_set_new(object, "temperature_c", json_figure(celsius));
}

json_t *status_telemetry(const struct core *core, const struct state *state)
{
    json_t *object = identify(json_object(), core);
    struct queue_load load = queue_load(core->queue);
    put_process(object, core);
    put_text(object, "model", state->info.model_name);
    put_count(object, "limit_bytes", state->info.limit_bytes);
    json_object_set_new(object, "ready_ms", json_figure(state->ready_ms));
    put_count(object, "outbox_bytes", outbox_load(core->outbox).n_bytes);
    put_count(object, "queue_depth", load.n_waiting);
    put_count(object, "active_requests", load.n_running);
    stats_write(core->stats, object);
    return object;
}

void status_note_connected(struct status *status)
{
    status->reports[LEAF_STATUS].is_current = status->reports[LEAF_INFO].is_current = false;
    status->longest_bytes = 0;
}

static bool holds(const struct mqtt_message *message, const char *text)
{
    return slice_contains((struct slice){ message->payload, message->n_bytes }, text);
}

int64_t status_read_echo(const struct status *status, const struct mqtt_message *message)
{
    struct slice payload = { message->payload, message->n_bytes };
    struct error ignored;
    if (!holds(message, status->core->boot_id) || json_text_check(payload, &ignored))
        return 0;
    struct slice clock = json_text_find(payload, slice_of(".clock_ms"));
    return clock.text ? strtoll(clock.text, NULL, 10) : 0;
}

int64_t status_acknowledged_ms(struct status *status)
{
    if (!outbox_holds(status->core->outbox, status->reports[LEAF_STATUS].id))
        status->acknowledged_ms = status->clock_ms;
    return status->acknowledged_ms;
}

/* Only another daemon's `down` is put right, or two that are both up would answer each other for ever. */
void status_note_message(struct status *status, const struct mqtt_message *message)
{
    if (!holds(message, "\"boot_id\"") || holds(message, status->core->boot_id))
        return;
    if (holds(message, "\"status\": \"down\"")) {
        status->is_overwritten = true;
        wake_signal(status->core->main_fd);
    } else {
        log_seldom(&status->next_twin_log_ms,
                   "another daemon has this node name, and answers the same requests");
    }
}

const char *status_bar(struct status *status, uint64_t id)
{
    enum topic_leaf leaf = LEAF_STATUS;
    while (leaf < LEAF_TELEMETRY && status->reports[leaf].id != id)
        leaf++;
    if (leaf != LEAF_STATUS) /* without which the node is of no use */
        status->reports[leaf].barred_until_ms = monotonic_ms() + BARRED_MS;
    return topic_leaves[leaf];
}

static bool is_due(struct status *status, enum topic_leaf leaf)
{
    const struct report *report = &status->reports[leaf];
    return !report->is_current && monotonic_ms() >= report->barred_until_ms &&
           !outbox_holds(status->core->outbox, report->id);
}

/* A mere repeat is not retained. */
static void post(struct status *status, enum topic_leaf leaf, char *payload, int qos)
{
    char topic[TOPIC_SIZE];
    route_own_topic(&status->core->config, false, leaf, topic);
    struct outbox_entry entry = { .kind = ENTRY_REPORT,
                                  .qos = qos,
                                  .retained = leaf != LEAF_TELEMETRY && !status->reports[leaf].is_current,
                                  .topic = topic,
                                  .payload = payload };
    status->reports[leaf].id = outbox_add(status->core->outbox, &entry, false);
    status->reports[leaf].is_current = status->reports[leaf].id != 0;
}

/* Under 3.1.1 the longest so far goes at QoS 1, or nothing would show that the broker hangs up over it.
 * Status and info are repeated where no broker retains them, and trouble always, since some brokers give
 * nothing retained to a wildcard. */
static double post_telemetry(struct status *status, const struct state *state, double interval_ms,
                             struct mqtt_limits limits)
{
    double now_ms = monotonic_ms();
    if (status->telemetry_ms == 0 || now_ms >= status->telemetry_ms + interval_ms) {
        bool is_on_time = status->telemetry_ms > 0 && now_ms < status->telemetry_ms + 2 * interval_ms;
        if (status->telemetry_ms > 0) {
            status->reports[LEAF_INFO].is_current &= limits.may_retain;
            status->reports[LEAF_STATUS].is_current &= limits.may_retain && !status_has_trouble(state);
        }
        status->telemetry_ms = is_on_time ? status->telemetry_ms + interval_ms : now_ms;
        status->reports[LEAF_TELEMETRY].is_current = false;
    }
    if (is_due(status, LEAF_TELEMETRY)) {
        char *payload = dump(status_telemetry(status->core, state));
        size_t n_bytes = payload ? strlen(payload) : 0;
        post(status, LEAF_TELEMETRY, payload, limits.version != MQTT_5 && n_bytes > status->longest_bytes);
        status->longest_bytes = max_size(status->longest_bytes, n_bytes);
    }
    return status->telemetry_ms + interval_ms;
}

/* Returns when a repeat is due, unless that waits for the broker. */
static double post_status(struct status *status, const struct state *state, int64_t repeat_ms)
{
    int64_t now_ms = system_boot_ms();
    bool repeats = repeat_ms > 0 && state->phase != PHASE_STOPPED;
    if (outbox_holds(status->core->outbox, status->reports[LEAF_STATUS].id))
        return INFINITY;
    if (is_due(status, LEAF_STATUS) || (repeats && now_ms >= status->clock_ms + repeat_ms)) {
        status->acknowledged_ms = status->clock_ms;
        status->clock_ms = now_ms;
        post(status, LEAF_STATUS, write_status(status->core, state, now_ms), 1);
    }
    return repeats ? monotonic_ms() + (double)(status->clock_ms + repeat_ms - now_ms) : INFINITY;
}

/* A polite disconnect discards the will, so the daemon says `down` itself, behind its last final. */
double status_post(struct status *status, const struct state *state, struct mqtt_limits limits,
                   int64_t repeat_ms)
{
    struct core *core = status->core;
    if (state->phase == PHASE_STOPPING)
        return INFINITY;
    if (atomic_exchange(&status->is_overwritten, false))
        status_note_connected(status);
    status->reports[LEAF_INFO].is_current &= state->n_changes == status->n_changes;
    status->reports[LEAF_STATUS].is_current &=
        state->n_changes == status->n_changes && state->phase == status->phase;
    status->n_changes = state->n_changes;
    status->phase = state->phase;

    struct settings *settings = core_hold_settings(core);
    double interval_ms = (double)settings->config.telemetry_interval_ms;
    if (state->phase != PHASE_STOPPED && is_due(status, LEAF_INFO))
        post(status, LEAF_INFO, write_info(core, state, &settings->config), 1);
    settings_release(settings);
    double next_ms = post_status(status, state, repeat_ms);
    return state->phase == PHASE_SERVING ? fmin(next_ms, post_telemetry(status, state, interval_ms, limits))
                                         : next_ms;
}

bool status_has_signed_off(const struct status *status)
{
    return status->phase == PHASE_STOPPED && status->reports[LEAF_STATUS].is_current;
}
