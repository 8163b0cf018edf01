/* Totals, and speeds over the latest answers. */
#include "daemon/core/stats.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

static const char *const names[N_COUNTERS] = {
    [COUNT_REQUESTS] = "requests_total",
    [COUNT_DROPPED] = "dropped_total",
    [COUNT_LOST] = "lost_total",
    [COUNT_REPLAYED] = "replayed_total",
    [COUNT_RECONNECTS] = "reconnects_total",
    [COUNT_PROMPT_TOKENS] = "prompt_tokens_total",
    [COUNT_CACHED_TOKENS] = "cached_tokens_total",
    [COUNT_COMPLETION_TOKENS] = "completion_tokens_total",
    [COUNT_DRAFTED_TOKENS] = "drafted_tokens_total",
    [COUNT_ACCEPTED_TOKENS] = "accepted_tokens_total",
    [COUNT_KV_USED_BYTES] = "kv_used_bytes",
    [COUNT_BACKLOG] = "backlog",
    [COUNT_STEP_MS] = "step_seconds_total",
    [COUNT_SAMPLE_MS] = "sample_seconds_total",
    [COUNT_PUBLISH_MS] = "publish_seconds_total",
    [COUNT_MISSED_DRAFT_MS] = "draft_wasted_seconds_total",
};

static const char *const task_counter_names[N_TASK_COUNTERS] = { "received", "filtered", "done",
                                                                 "doubtful", "failed",   "lost" };

struct task_stats {
    char name[NAME_SIZE];
    json_int_t counts[N_TASK_COUNTERS];
};

struct stats {
    pthread_mutex_t lock;
    double counts[N_COUNTERS];
    json_int_t n_errors[N_RESULT_CODES];
    struct task_stats tasks[TASKS_MAX];
    size_t n_tasks, n_answers;
    double ttft_ms[STATS_WINDOW]; /* two rings of the latest answers */
    struct engine_usage usages[STATS_WINDOW];
};

struct stats *stats_new(void)
{
    struct stats *stats = calloc(1, sizeof *stats);
    if (stats)
        pthread_mutex_init(&stats->lock, NULL);
    return stats;
}

double stats_add(struct stats *stats, enum counter counter, double amount)
{
    pthread_mutex_lock(&stats->lock);
    double total = stats->counts[counter] += amount;
    pthread_mutex_unlock(&stats->lock);
    return total;
}

void stats_set(struct stats *stats, enum counter counter, double value)
{
    pthread_mutex_lock(&stats->lock);
    stats->counts[counter] = value;
    pthread_mutex_unlock(&stats->lock);
}

void stats_add_error(struct stats *stats, enum result_code code)
{
    pthread_mutex_lock(&stats->lock);
    stats->n_errors[code]++;
    pthread_mutex_unlock(&stats->lock);
}

static struct task_stats *find_task(struct stats *stats, const char *name)
{
    for (size_t i = 0; i < stats->n_tasks; i++) {
        if (strcmp(stats->tasks[i].name, name) == 0)
            return &stats->tasks[i];
    }
    return NULL;
}

void stats_count_task(struct stats *stats, const char *task, enum task_counter counter)
{
    pthread_mutex_lock(&stats->lock);
    struct task_stats *found = find_task(stats, task);
    if (found)
        found->counts[counter]++;
    stats->counts[COUNT_LOST] += counter == TASK_LOST;
    pthread_mutex_unlock(&stats->lock);
}

void stats_set_tasks(struct stats *stats, const struct task_set *set)
{
    struct task_stats tasks[TASKS_MAX] = { 0 };
    pthread_mutex_lock(&stats->lock);
    for (size_t i = 0; i < set->n_tasks; i++) {
        const struct task_stats *earlier = find_task(stats, set->tasks[i].name);
        if (earlier)
            tasks[i] = *earlier;
        snprintf(tasks[i].name, sizeof tasks[i].name, "%s", set->tasks[i].name);
    }
    memcpy(stats->tasks, tasks, sizeof tasks);
    stats->n_tasks = set->n_tasks;
    pthread_mutex_unlock(&stats->lock);
}

void stats_add_result(struct stats *stats, const struct result *result)
{
    const struct engine_usage *usage = &result->usage;
    if (result->request->clears && result_kind(result) == REPLY_DONE)
        return;
    pthread_mutex_lock(&stats->lock);
    stats->counts[COUNT_PROMPT_TOKENS] += usage->n_prompt_tokens;
    stats->counts[COUNT_CACHED_TOKENS] += usage->n_cached_tokens;
    stats->counts[COUNT_COMPLETION_TOKENS] += usage->n_completion_tokens;
    stats->counts[COUNT_DRAFTED_TOKENS] += usage->n_drafted_tokens;
    stats->counts[COUNT_ACCEPTED_TOKENS] += usage->n_accepted_tokens;
    stats->counts[COUNT_SAMPLE_MS] += usage->sampling_ms;
    stats->counts[COUNT_MISSED_DRAFT_MS] += usage->missed_draft_ms;
    if (result_kind(result) == REPLY_ERROR) {
        stats->n_errors[result->code]++;
    } else {
        stats->ttft_ms[stats->n_answers % STATS_WINDOW] =
            result->first_token_ms - result->request->arrival_ms;
        stats->usages[stats->n_answers++ % STATS_WINDOW] = *usage;
    }
    pthread_mutex_unlock(&stats->lock);
    const struct request *request = result->request;
    const struct task *task = request->subscriber ? request->subscriber : request->task;
    if (task && !request->subscriber)
        stats_count_task(stats, task->name, TASK_RECEIVED);
    if (task)
        stats_count_task(stats, task->name, result_kind(result) == REPLY_ERROR ? TASK_FAILED : TASK_DONE);
    if (task && result_kind(result) == REPLY_DONE && result->is_doubtful)
        stats_count_task(stats, task->name, TASK_DOUBTFUL);
}

static void write_speeds(const struct stats *stats, json_t *object)
{
    size_t n_answers = min_size(stats->n_answers, STATS_WINDOW);
    double ttft_ms[STATS_WINDOW];
    memcpy(ttft_ms, stats->ttft_ms, sizeof ttft_ms);
    json_object_set_new(object, "ttft_p50_ms", json_figure(percentile(ttft_ms, n_answers, 50)));
    json_object_set_new(object, "ttft_p95_ms", json_figure(percentile(ttft_ms, n_answers, 95)));
    result_put_speeds(object, stats->usages, n_answers);
}

static void write_task(const struct task_stats *task, json_t *object)
{
    for (enum task_counter i = 0; i < N_TASK_COUNTERS; i++) {
        char key[NAME_SIZE + 32];
        snprintf(key, sizeof key, "task_%s_%s_total", task->name, task_counter_names[i]);
        json_object_set_new(object, key, json_integer(task->counts[i]));
    }
}

void stats_write(struct stats *stats, json_t *object)
{
    pthread_mutex_lock(&stats->lock);
    if (stats->n_answers > 0)
        write_speeds(stats, object);
    json_int_t n_errors = 0;
    for (enum result_code code = 0; code < N_RESULT_CODES; code++) {
        char key[64];
        snprintf(key, sizeof key, "errors_%s_total", result_code_name(code));
        json_object_set_new(object, key, json_integer(stats->n_errors[code]));
        n_errors += stats->n_errors[code];
    }
    json_object_set_new(object, "errors_total", json_integer(n_errors));
    for (enum counter i = 0; i < N_COUNTERS; i++)
        json_object_set_new(object, names[i],
                            i < COUNT_STEP_MS ? json_integer((json_int_t)stats->counts[i])
                                              : json_real(round(stats->counts[i] * 10) / 1e4));
    for (size_t i = 0; i < stats->n_tasks; i++)
        write_task(&stats->tasks[i], object);
    pthread_mutex_unlock(&stats->lock);
}
