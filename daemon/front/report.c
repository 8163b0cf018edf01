/* The status, info and telemetry messages. */
#include "daemon/front/report.h"

#include <math.h>
#include <sys/resource.h>

#include "base/util.h"
#include "daemon/core/reply.h"
#include "daemon/util/system.h"

static void put_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}

static void put_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, text ? reply_label(text) : json_null());
}

static void put_figure(json_t *object, const char *key, double value)
{
    json_object_set_new(object, key, reply_figure(value));
}

static void put_seconds(json_t *object, const char *key, double ms)
{
    json_object_set_new(object, key, json_real(round(ms * 10) / 1e4));
}

static json_t *identify(json_t *object, const struct service *service)
{
    put_text(object, "node", service->config->node);
    put_text(object, "boot_id", service->boot_id);
    return object;
}

static char *dump(json_t *object)
{
    char *text = json_dumps(object, REPLY_JSON_FLAGS);
    json_decref(object);
    return text;
}

char *report_status(const struct service *service, const char *status, const char *reason)
{
    json_t *object = identify(json_pack("{ss}", "status", status), service);
    if (reason)
        put_text(object, "reason", reason);
    return dump(object);
}

static json_t *model_value(const struct engine_info *info, const char *sha256)
{
    json_t *model = json_object();
    put_text(model, "name", info->model_name);
    put_text(model, "family", info->family);
    put_text(model, "quantization", info->quantization);
    put_count(model, "bytes", info->model_bytes);
    if (*sha256)
        put_text(model, "sha256", sha256);
    put_text(model, "chat_format", info->chat_format);
    json_object_set_new(model, "can_think", json_boolean(info->can_think));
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

static json_t *limits_value(const struct service *service)
{
    const struct config *config = service->settings;
    json_t *limits = json_object();
    put_count(limits, "parallel", (uint64_t)config->queue.n_parallel);
    put_count(limits, "max_waiting", (uint64_t)config->queue.max_waiting);
    put_count(limits, "max_request_bytes", service->bounds->request_bytes);
    put_count(limits, "max_answer_bytes", service->bounds->answer_bytes);
    put_count(limits, "timeout_ms", (uint64_t)config->queue.timeout_ms);
    put_count(limits, "retry_window_ms", (uint64_t)config->queue.retry_window_ms);
    return limits;
}

static json_t *tasks_value(const struct task_set *set)
{
    json_t *names = json_array();
    for (size_t i = 0; i < set->n_tasks; i++)
        json_array_append_new(names, json_string(set->tasks[i].name));
    return names;
}

char *report_info(struct service *service)
{
    service_lock(service);
    const struct engine_info *info = service->info;
    json_t *object = identify(json_pack("{ss}", "version", SLM_VERSION), service);
    json_object_set_new(object, "model", model_value(info, service->model_sha256));
    put_text(object, "cpu", info->cpu);
    put_count(object, "threads", info->n_threads);
    put_count(object, "context", info->context);
    put_count(object, "kv_pool_tokens", info->kv_pool_tokens);
    json_object_set_new(object, "memory", plan_value(info));
    json_object_set_new(object, "limits", limits_value(service));
    put_count(object, "telemetry_interval_ms", (uint64_t)service->settings->telemetry_interval_ms);
    json_object_set_new(object, "tasks", tasks_value(service->settings->tasks));
    put_text(object, "pool", service->config->pool);
    put_count(object, "reloads", service->reload.n_applied);
    if (service->reload.failure.code)
        put_text(object, "reload_error", service->reload.failure.text);
    service_unlock(service);
    return dump(object);
}

static void put_process(json_t *object, const struct service *service)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    put_count(object, "timestamp_ms", (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000);
    put_figure(object, "uptime_s", (monotonic_ms() - service->start_ms) / 1e3);

    uint64_t rss_bytes, peak_rss_bytes;
    engine_read_rss(&rss_bytes, &peak_rss_bytes);
    put_count(object, "rss_bytes", rss_bytes);
    put_count(object, "peak_rss_bytes", peak_rss_bytes);

    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    put_count(object, "major_faults", (uint64_t)usage.ru_majflt);
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    put_seconds(object, "cpu_seconds_total", (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6);
    double celsius;
    if (system_temperature(&celsius))
        put_figure(object, "temperature_c", celsius);
}

static void put_totals(json_t *object, const struct stats *stats)
{
    uint64_t n_errors = 0;
    for (enum reply_code code = 0; code < N_REPLY_CODES; code++) {
        char key[64];
        snprintf(key, sizeof key, "errors_%s_total", reply_code_name(code));
        put_count(object, key, stats->n_errors[code]);
        n_errors += stats->n_errors[code];
    }
    put_count(object, "errors_total", n_errors);
    put_count(object, "requests_total", stats->n_requests);
    put_count(object, "dropped_total", stats->n_dropped);
    put_count(object, "replayed_total", stats->n_replayed);
    put_count(object, "reconnects_total", stats->n_reconnects);
    put_count(object, "prompt_tokens_total", stats->n_prompt_tokens);
    put_count(object, "cached_tokens_total", stats->n_cached_tokens);
    put_count(object, "completion_tokens_total", stats->n_completion_tokens);
    put_count(object, "drafted_tokens_total", stats->n_drafted_tokens);
    put_count(object, "accepted_tokens_total", stats->n_accepted_tokens);
    put_seconds(object, "step_seconds_total", stats->step_ms);
    put_seconds(object, "sample_seconds_total", stats->sampling_ms);
    put_seconds(object, "publish_seconds_total", stats->publish_ms);
    put_seconds(object, "draft_wasted_seconds_total", stats->missed_draft_ms);
}

static void put_speeds(json_t *object, const struct stats *stats)
{
    if (stats->n_answers == 0)
        return;
    struct speeds speeds = stats_speeds(stats->recent, min_size(stats->n_answers, STATS_WINDOW));
    put_figure(object, "ttft_p50_ms", speeds.ttft_p50_ms);
    put_figure(object, "ttft_p95_ms", speeds.ttft_p95_ms);
    put_figure(object, "prefill_tok_s", speeds.prefill_tok_s);
    put_figure(object, "decode_tok_s", speeds.decode_tok_s);
}

char *report_telemetry(struct service *service)
{
    json_t *object = identify(json_object(), service);
    put_process(object, service);

    service_lock(service);
    const struct queue *queue = &service->queue;
    put_text(object, "model", service->info->model_name);
    put_count(object, "limit_bytes", service->info->limit_bytes);
    put_figure(object, "ready_ms", service->ready_ms);
    put_count(object, "kv_used_bytes", service->stats.kv_used_bytes);
    put_count(object, "outbox_bytes", service->outbox.used_bytes);
    put_count(object, "queue_depth", queue_count(queue, REQUEST_NEW) + queue_count(queue, REQUEST_WAITING));
    put_count(object, "active_requests", queue_count(queue, REQUEST_RUNNING));
    put_speeds(object, &service->stats);
    put_totals(object, &service->stats);
    service_unlock(service);
    return dump(object);
}
